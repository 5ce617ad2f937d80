//! The process's one enumeration of a database. It shares nothing with the lookups.

use std::sync::{Mutex, MutexGuard, TryLockError};

use nsscache_common::{Enumeration, Map, MapFile};

use crate::entry::{Destination, Entry};
use crate::environment::places;
use crate::guest::{Outcome, Refusal, without_cancellation};

#[allow(clippy::large_enum_variant, reason = "one static per database, and boxing can abort")]
enum Cursor {
    Closed,
    Open(Enumeration),
    Ended,
}

pub struct Listing {
    map: Map,
    cursor: Mutex<Cursor>,
}

impl Listing {
    pub const fn new(map: Map) -> Self {
        Self { map, cursor: Mutex::new(Cursor::Closed) }
    }

    #[inline(never)]
    pub fn rewind(&self) -> Outcome {
        let mut cursor = self.cursor()?;
        *cursor = Cursor::Closed;
        match self.open() {
            Ok(open) => *cursor = open,
            // This call has no `errnop`, so glibc would pass on a stale errno, even 0. The first
            // `next` tries again, and can say what is wrong.
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    #[inline(never)]
    pub fn close(&self) -> Outcome {
        *self.cursor()? = Cursor::Closed;
        Ok(())
    }

    #[inline]
    pub fn next<E: Entry>(&self, destination: &Destination<E>) -> Outcome {
        let mut cursor = self.cursor()?;
        if matches!(*cursor, Cursor::Closed) {
            *cursor = self.open()?;
        } else if E::MAP.is_secret()
            // The host may have dropped root since the enumeration began.
            && let Err(error) = without_cancellation(|| self.file()?.open().map(drop))
        {
            if !error.is_transient() {
                *cursor = Cursor::Ended;
            }
            return Err(error.into());
        }
        if let Cursor::Open(lines) = &mut *cursor
            && lines.next_with(|line| destination.fill(line, None).transpose())?.is_some()
        {
            return Ok(());
        }
        *cursor = Cursor::Ended;
        Err(Refusal::Ended)
    }

    fn file(&self) -> nsscache_common::Result<MapFile<'static>> {
        Ok(MapFile::new(self.map, places()?))
    }

    fn open(&self) -> nsscache_common::Result<Cursor> {
        without_cancellation(|| Enumeration::start(&self.file()?)).map(Cursor::Open)
    }

    /// glibc lets one thread at a time enumerate a database. So this lock can be taken only by a
    /// thread that a fork has left behind, and waiting for it would never end.
    #[inline]
    fn cursor(&self) -> Result<MutexGuard<'_, Cursor>, Refusal> {
        match self.cursor.try_lock() {
            Ok(cursor) => Ok(cursor),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Refusal::TryAgain),
        }
    }
}
