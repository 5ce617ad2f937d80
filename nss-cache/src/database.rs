//! One NSS database: lookups by key, and the process's one enumeration, which share nothing.

use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard, TryLockError};

use nsscache_common::{Enumeration, Key, MapFile, Store};

use crate::entry::{Destination, Entry};
use crate::environment::places;
use crate::guest::{Outcome, Refusal, without_cancellation};

#[allow(clippy::large_enum_variant, reason = "one static per database, and boxing can abort")]
enum Cursor {
    Closed,
    Open(Enumeration),
    Ended,
}

pub struct Database<E> {
    store: Store,
    cursor: Mutex<Cursor>,
    entry: PhantomData<fn() -> E>,
}

impl<E: Entry> Database<E> {
    pub const fn new() -> Self {
        Self { store: Store::new(E::MAP), cursor: Mutex::new(Cursor::Closed), entry: PhantomData }
    }

    pub fn find(&self, key: Key<'_>, destination: &Destination<E>) -> Outcome {
        let fill = |line: &[u8]| destination.fill(line, Some(key));
        let filled = match self.store.first_at_once(key, &fill) {
            Some(filled) => filled,
            None => {
                let filled = without_cancellation(|| self.store.first(places()?, key, &fill))?;
                if matches!(filled, Some(Err(Refusal::BufferTooSmall))) {
                    self.store.pace.expect_repeat();
                }
                filled
            }
        };
        filled.unwrap_or(Err(Refusal::NotFound))
    }

    pub fn gids_of(&self, user: &[u8]) -> Result<Vec<u32>, Refusal> {
        Ok(without_cancellation(|| self.store.gids_of(places()?, user))?)
    }

    pub fn rewind(&self) -> Outcome {
        let mut cursor = self.cursor()?;
        *cursor = Cursor::Closed;
        match Self::open() {
            Ok(open) => *cursor = open,
            // This call has no `errnop`, so glibc would pass on a stale errno, even 0. The first
            // `next` tries again, and can say what is wrong.
            Err(error) if error.is_passing() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    pub fn close(&self) -> Outcome {
        *self.cursor()? = Cursor::Closed;
        Ok(())
    }

    #[inline]
    pub fn next(&self, destination: &Destination<E>) -> Outcome {
        let mut cursor = self.cursor()?;
        if matches!(*cursor, Cursor::Closed) {
            *cursor = Self::open()?;
        } else if E::MAP.is_secret()
            // The host may have dropped root since the enumeration began.
            && let Err(error) = without_cancellation(|| Self::file()?.open().map(drop))
        {
            if !error.is_passing() {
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

    fn file() -> nsscache_common::Result<MapFile<'static>> {
        Ok(MapFile::new(E::MAP, places()?))
    }

    fn open() -> nsscache_common::Result<Cursor> {
        without_cancellation(|| Enumeration::start(&Self::file()?)).map(Cursor::Open)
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
