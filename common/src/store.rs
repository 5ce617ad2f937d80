//! What a process remembers of one map, and which of the three methods answers a lookup.

use std::process;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use std::time::Duration;

use nix::time::ClockId;

use crate::activity::Activity;
use crate::image::{self, Image, Unusable};
use crate::index::{self, Index};
use crate::stamp::now;
use crate::versions::Versions;
use crate::{Buffer, Key, Map, MapFile, Places, Result, Stamp, Text, scan};

/// How long a check of the files stays valid. A replaced file must show within 1 ms.
const FRESH_NANOS: u64 = 500_000;

/// What opening a text costs, as the number of bytes that could be scanned instead.
const OPEN_COST: u64 = 64 << 10;

/// What comparing a text with an index costs, and what building an image does, in full scans.
const COMPARE_SCANS: u64 = 3;
const BUILD_SCANS: u64 = 32;

/// Building takes a few times the text's size. Under a cgroup limit that would not fail, but get
/// the host killed.
const MAX_BUILT_TEXT: u64 = 256 << 20;

/// How long a server scans in the hope that an indexer follows. Further changes do not prolong it.
const INDEXER_LAG_NANOS: u64 = 3_000_000_000;

/// How a lookup was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Index,
    Memory,
    Scan,
}

/// The stamps of the files that an image stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
struct SourceFiles {
    text: Stamp,
    /// The number of the index's place, and its stamp.
    index: Option<(usize, Stamp)>,
}

impl SourceFiles {
    fn is_unchanged(&self, file: &MapFile<'_>) -> bool {
        file.stamp() == Ok(self.text)
            && self.index.is_none_or(|(number, stamp)| {
                file.places.indexes(file.map).nth(number).map(Stamp::at) == Some(Ok(stamp))
            })
    }
}

struct LoadedImage {
    image: Image,
    files: SourceFiles,
    /// A time before the files were last seen to be unchanged.
    checked_at: AtomicI64,
}

impl LoadedImage {
    fn new(image: Image, text: &Text, index: Option<(usize, Stamp)>, started: i64) -> Self {
        Self { image, files: SourceFiles { text: text.stamp(), index }, checked_at: started.into() }
    }

    #[inline]
    fn is_fresh(&self, now: i64, for_nanos: u64) -> bool {
        self.checked_at.load(Relaxed).abs_diff(now) < for_nanos
    }
}

/// The line that the last scan found, so that a caller who returns with a larger buffer does not
/// pay for another.
struct LastHit {
    text: Stamp,
    by_id: bool,
    line: Buffer,
}

/// One map in one process. Every call must name the same places.
pub struct Store {
    map: Map,
    is_server: bool,
    loaded: Versions<LoadedImage>,
    activity: Activity,
    /// Bytes scanned since an image was last made or tried.
    scanned: AtomicU64,
    /// Whether a copied index has been looked for since then.
    has_compared: AtomicBool,
    /// When a server last began to scan, or 0 if it has had an image since.
    scanning_since: AtomicI64,
    /// The process in which a thread is building an image, or 0. A flag would outlive a fork.
    builder: AtomicU32,
    /// This lock is only ever tried, like the locks of [`Versions`].
    last_hit: Mutex<Option<LastHit>>,
}

impl Store {
    /// How long a server's check of a file stays valid. A check for each request would be a fifth
    /// of its own work.
    pub const SERVER_FRESHNESS: Duration = Duration::from_millis(5);

    pub const fn new(map: Map) -> Self {
        Self {
            map,
            is_server: false,
            loaded: Versions::new(),
            activity: Activity::new(),
            has_compared: AtomicBool::new(false),
            scanned: AtomicU64::new(0),
            scanning_since: AtomicI64::new(0),
            builder: AtomicU32::new(0),
            last_hit: Mutex::new(None),
        }
    }

    /// A server's whole job is to look things up. It keeps an index from its first lookup on, and
    /// scans a new text for a while rather than build what the indexer is about to write.
    pub fn for_server(map: Map) -> Self {
        Self { is_server: true, ..Self::new(map) }
    }

    /// What `take` makes of the first line that `key` finds. It parses the line anyway, so it is
    /// also the one to refuse a line of another key.
    pub fn first<T>(
        &self,
        places: Places<'_>,
        key: Key<'_>,
        take: &dyn Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        let from_image = |image: &Image| image.find(key, take);
        let from_text = |text: &Text| self.scan_first(text, key, take);
        Ok(self.answer(places, &from_image, &from_text)?.0)
    }

    /// The first valid line with this name. The module never calls this, as it allocates unchecked.
    pub fn line_named(&self, places: Places<'_>, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let key = Key::Name(name);
        self.first(places, key, &|line| self.map.matches(line, key).then(|| line.into()))
    }

    /// What [`Self::first`] gives, if a fresh image can tell without a system call.
    pub fn first_if_fresh<T>(
        &self,
        key: Key<'_>,
        take: &dyn Fn(&[u8]) -> Option<T>,
    ) -> Option<Option<T>> {
        let started = now(ClockId::CLOCK_BOOTTIME).ok()?;
        self.loaded.with_current(|loaded| {
            loaded.is_fresh(started, FRESH_NANOS).then(|| loaded.image.find(key, take).ok())?
        })
    }

    /// Takes the last lookup off the count, since its caller will repeat it with a larger buffer.
    pub fn expect_repeat(&self) {
        self.activity.uncount();
    }

    /// The lines that count for this name, in file order.
    pub fn all_named(&self, places: Places<'_>, name: &[u8]) -> Result<(Buffer, Method)> {
        self.answer(places, &|image| image.all_named(name), &|text| scan::all_named(text, name))
    }

    /// The gids of the groups that list `user`, each once, in file order.
    pub fn gids_of(&self, places: Places<'_>, user: &[u8]) -> Result<Vec<u32>> {
        Ok(self.answer(places, &|image| image.gids_of(user), &|text| scan::gids_of(text, user))?.0)
    }

    /// The same gids, and the names that they and `primary` have, from one version of the map.
    pub fn groups_of(
        &self,
        places: Places<'_>,
        user: &[u8],
        primary: Option<u32>,
    ) -> Result<(Vec<u32>, Vec<Vec<u8>>)> {
        let from_image = |image: &Image| {
            let gids = image.gids_of(user)?;
            let names = image.names_of(gids.iter().copied().chain(primary))?;
            Ok((gids, names))
        };
        Ok(self.answer(places, &from_image, &|text| scan::groups_of(text, user, primary))?.0)
    }

    fn answer<T>(
        &self,
        places: Places<'_>,
        from_image: &dyn Fn(&Image) -> std::result::Result<T, Unusable>,
        from_text: &dyn Fn(&Text) -> Result<T>,
    ) -> Result<(T, Method)> {
        let file = MapFile::new(self.map, places);
        // The clock is read first, so that a change during the check counts as coming after it.
        let started = now(ClockId::CLOCK_BOOTTIME)?;
        let fresh_nanos =
            if self.is_server { Self::SERVER_FRESHNESS.as_nanos() as u64 } else { FRESH_NANOS };
        let ask_if_fresh = || {
            self.loaded.with_current(|loaded| {
                loaded
                    .is_fresh(started, fresh_nanos)
                    .then(|| (from_image(&loaded.image), loaded.files.index.is_some()))
            })
        };
        match ask_if_fresh().or_else(|| self.recheck(&file, started).and_then(|()| ask_if_fresh()))
        {
            Some((Ok(answer), true)) => return Ok((answer, Method::Index)),
            Some((Ok(answer), false)) => return Ok((answer, Method::Memory)),
            Some((Err(_), _)) => self.loaded.retire(|_| true),
            None => {}
        }

        let is_busy = self.is_server || self.activity.count(started);
        let (mut has_index, mut has_indexer) = (false, false);
        file.read(|text| {
            for (number, index) in index::candidates(&file) {
                has_indexer = true;
                has_index |= index.image.identity().size == text.stamp().size;
                if index.is_made_from(text)
                    && let Ok(answer) = from_image(&index.image)
                {
                    if is_busy {
                        self.keep_index(text, number, index, started);
                    }
                    return Ok((answer, Method::Index));
                }
            }
            let answer = from_text(text)?;
            // An index that may be a copy is better than an image of its own, once it may be kept.
            let may_switch = is_busy || !has_index;
            let may_build = !(self.is_server && has_indexer && self.awaits_indexer(started));
            self.count_scan(&file, text, started, (may_switch, may_build));
            Ok((answer, Method::Scan))
        })
    }

    fn awaits_indexer(&self, now: i64) -> bool {
        let since = self.scanning_since.compare_exchange(0, now, Relaxed, Relaxed).err();
        since.is_none_or(|since| since.abs_diff(now) < INDEXER_LAG_NANOS)
    }

    /// Renews the loaded image's freshness if its files are unchanged, and retires it otherwise.
    fn recheck(&self, file: &MapFile<'_>, started: i64) -> Option<()> {
        let files = self.loaded.with_current(|loaded| Some(loaded.files));
        if !files.is_some_and(|files| files.is_unchanged(file)) {
            self.loaded.retire(|loaded| Some(loaded.files) == files);
            return None;
        }
        self.loaded.sweep();
        self.loaded.with_current(|loaded| {
            (Some(loaded.files) == files).then(|| loaded.checked_at.store(started, Relaxed))
        })
    }

    fn scan_first<T>(
        &self,
        text: &Text,
        key: Key<'_>,
        take: &dyn Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        // The first line of its id need not be the first of its name.
        let by_id = matches!(key, Key::Id(_));
        if let Ok(Some(hit)) = self.last_hit.try_lock().as_deref()
            && (hit.text, hit.by_id) == (text.stamp(), by_id)
            && self.map.matches(&hit.line, key)
        {
            return Ok(take(&hit.line));
        }
        let Some(line) = scan::first(text, key)? else { return Ok(None) };
        let taken = take(&line);
        if self.may_remember(text) {
            self.set_last_hit(Some(LastHit { text: text.stamp(), by_id, line }));
        }
        Ok(taken)
    }

    fn set_last_hit(&self, hit: Option<LastHit>) {
        if let Ok(mut last_hit) = self.last_hit.try_lock() {
            *last_hit = hit;
        }
    }

    fn may_remember(&self, text: &Text) -> bool {
        text.is_stable() && !self.map.is_secret()
    }

    fn keep_index(&self, text: &Text, number: usize, index: Index, started: i64) {
        // An index records only a stable stamp, so the text's own need not be stable yet.
        if !self.map.is_secret() {
            let files = Some((number, index.stamp));
            self.keep(LoadedImage::new(index.image, text, files, started));
        }
    }

    fn keep(&self, loaded: LoadedImage) {
        self.loaded.publish(loaded);
        self.scanning_since.store(0, Relaxed);
    }

    /// Switches to an image once the scans so far have cost as much as getting one does. A short
    /// process then never pays for an image, and a long one pays at most twice what it had to.
    fn count_scan(
        &self,
        file: &MapFile<'_>,
        text: &Text,
        started: i64,
        (may_switch, may_build): (bool, bool),
    ) {
        if !self.may_remember(text) {
            return;
        }
        let cost = text.bytes_read() + OPEN_COST;
        let before = self.scanned.fetch_add(cost, Relaxed);
        let full_scan = text.stamp().size + OPEN_COST;
        let builds = before + cost >= BUILD_SCANS * full_scan;
        let compares =
            before + cost >= COMPARE_SCANS * full_scan && !self.has_compared.load(Relaxed);
        if !may_switch || !(builds || compares) {
            return;
        }
        // Only one thread builds, or each would hold an image. The others go on scanning.
        let this_process = process::id();
        if self.builder.swap(this_process, Acquire) == this_process {
            return;
        }
        // Another thread may have finished since this one counted.
        if self.scanned.load(Relaxed) >= before + cost {
            let adopted = self.keep_copied_index(file, text, started);
            if builds && may_build && !adopted {
                self.build_image(text, started);
            }
            self.has_compared.store(!builds && !adopted, Relaxed);
            if builds || adopted {
                self.scanned.store(0, Relaxed);
            }
        }
        self.builder.store(0, Release);
    }

    fn keep_copied_index(&self, file: &MapFile<'_>, text: &Text, started: i64) -> bool {
        let is_intact_copy =
            |image: &Image| image.is_copy_of(text) == Ok(true) && image.check().is_ok();
        let copy = index::candidates(file).find(|(_, index)| is_intact_copy(&index.image));
        copy.map(|(number, index)| self.keep_index(text, number, index, started)).is_some()
    }

    fn build_image(&self, text: &Text, started: i64) {
        if text.stamp().size <= MAX_BUILT_TEXT
            && let Ok(bytes) = image::build(text)
            && let Ok(image) = Image::from_buffer(self.map, bytes)
        {
            self.keep(LoadedImage::new(image, text, None, started));
            self.set_last_hit(None);
        }
    }
}
