//! What a publisher leaves, whatever happens to it.

use nsscache_generation::{Contents, Update};

use super::*;

#[test]
fn the_same_texts_move_only_the_time_and_never_backwards() {
    let feed = Mirror::with(&users(0..3));
    for (read_at, expected) in [(READ_AT + 9, READ_AT + 9), (READ_AT, READ_AT + 9)] {
        assert_eq!(publish(&mut feed.publisher(KEY), &users(0..3), read_at).unwrap(), 1);
        assert_eq!((feed.manifest().read_at, feed.file_names().len()), (expected, 1));
    }
}

#[test]
fn an_earlier_reading_is_refused_unless_forced_or_the_feeds_time_is_in_the_future() {
    let feed = Mirror::with(&users(1..3));
    let mut behind = feed.publisher(KEY);
    assert_fails(publish(&mut behind, &users(0..3), READ_AT - 1), "a later reading");
    assert!(feed.texts() == users(1..3));
    behind.force = true;
    assert_eq!(publish(&mut behind, &users(0..3), READ_AT - 1).unwrap(), 2);

    publish(&mut feed.publisher(KEY), &users(0..3), now() + 3600).unwrap();
    assert_eq!((feed.publish(&users(2..3)), feed.manifest().read_at), (3, READ_AT));
}

#[test]
fn a_publisher_renews_only_the_texts_that_it_has_written() {
    let feed = Mirror::empty();
    let mut publisher = feed.publisher(KEY);
    assert!(!publisher.renew(READ_AT, None).unwrap());
    publish(&mut publisher, &users(0..3), READ_AT - 9).unwrap();
    assert!(publisher.renew(READ_AT, None).unwrap() && publisher.renew(READ_AT - 1, None).unwrap());
    assert_eq!(feed.manifest().read_at, READ_AT);
    feed.publish(&users(1..3));
    assert!(!publisher.renew(READ_AT + 9, None).unwrap());
    assert_eq!(feed.manifest().read_at, READ_AT);
}

#[test]
fn a_dry_run_writes_nothing() {
    let feed = Mirror::empty();
    let mut publisher = feed.publisher(KEY);
    let current = publisher.read().unwrap();
    publisher
        .write(Update {
            current: &current,
            new: &generation(&users(0..3), READ_AT),
            recheck: &|_| Ok(()),
            dry_run: true,
        })
        .unwrap();
    assert_eq!(fs::read_dir(feed.path("")).unwrap().count(), 0);
}

#[test]
fn a_damaged_feed_gives_the_guard_its_counts_and_gets_a_new_snapshot() {
    let cut: fn(PathBuf) = |path| edit_file(path, |content| content.truncate(9));
    let remove: fn(PathBuf) = |path| fs::remove_file(path).unwrap();
    for (damage, cause) in [(cut, "it is cut short"), (remove, "some of its files are missing")] {
        for kind in [Kind::Snapshot, Kind::Delta] {
            let feed = Mirror::with(&users(0..20));
            let mut behind = Node::following(&feed);
            // So large a change brings a snapshot, and only a node that is behind needs its delta.
            feed.publish(&users(0..60));
            assert_eq!(feed.manifest().snapshot.serial, 2);
            damage(feed.file(kind));

            let current = feed.publisher(KEY).read().unwrap();
            assert!(current.texts.is_empty() && current.counts[&Map::Passwd] == 60);
            let warning = warnings();
            assert!(warning.contains(cause) && warning.ends_with("it gets a new snapshot"));
            assert_eq!(feed.publish(&users(0..60)), 2);
            assert_eq!(behind.downloads(&feed, &users(0..60)), "manifest snapshot");
        }
    }
}

#[test]
fn a_manifest_that_cannot_be_used_is_left_for_the_operator() {
    let feed = Mirror::with(&users(0..3));
    fs::write(feed.path("manifest"), "<html>").unwrap();
    let published = publish(&mut feed.publisher(KEY), &users(0..3), READ_AT);
    assert_fails(published, "delete it, and the feed goes on");
    assert_eq!(fs::read(feed.path("manifest")).unwrap(), b"<html>");
}

#[test]
fn hashes_are_published_only_on_request_and_leave_the_snapshot_when_that_ends() {
    let mut with_hash = users(0..100);
    edit_text(&mut with_hash, Map::Shadow, |text| drop(text.splice(3..4, *b"$6$s$hash")));
    let feed = Mirror::with(&with_hash);
    assert!(feed.texts() == users(0..100));
    assert_eq!(feed.publish(&with_hash), 1);

    let mut publisher = feed.publisher(KEY);
    publisher.with_hashes = true;
    publish(&mut publisher, &with_hash, READ_AT).unwrap();
    assert!(feed.texts() == with_hash);

    assert_eq!((feed.publish(&with_hash), feed.manifest().oldest), (3, 3));
    assert_eq!(Node::new().downloads(&feed, &users(0..100)), "manifest snapshot");
}

/// Makes so many writes, and then none, as a process that is killed does.
struct Interrupted(Box<dyn Store>, usize);

impl Interrupted {
    fn for_write(&mut self) -> Result<&mut dyn Store> {
        ensure!(self.1 > 0, "interrupted");
        self.1 -= 1;
        Ok(&mut *self.0)
    }
}

impl Source for Interrupted {
    fn get(&mut self, request: &FileRequest<'_>) -> Result<Fetched> {
        self.0.get(request)
    }
}

impl Store for Interrupted {
    fn put(&mut self, path: &str, content: &[u8]) -> Result<()> {
        self.for_write()?.put(path, content)
    }

    fn swap_manifest(&mut self, expected: Option<&Validator>, content: &[u8]) -> Result<bool> {
        self.for_write()?.swap_manifest(expected, content)
    }

    fn list(&mut self) -> Result<Vec<String>> {
        self.0.list()
    }

    fn delete(&mut self, path: &str) -> Result<()> {
        self.for_write()?.delete(path)
    }
}

#[test]
fn a_publisher_that_stops_at_any_write_leaves_a_feed_that_works() {
    // It writes a delta, the manifest, a snapshot, the manifest again, and the list for pruning.
    for writes in 0..=5 {
        let feed = Mirror::with(&users(0..20));
        let (mut publisher, mut node) = (feed.publisher(KEY), Node::following(&feed));
        publisher.store = Box::new(Interrupted(publisher.store, writes));
        let is_published = publish(&mut publisher, &users(1..60), READ_AT).is_ok();
        assert_eq!(is_published, writes >= 2);
        assert_eq!(warnings().contains("published, but not tidied"), (2..5).contains(&writes));
        let expected = users(if is_published { 1..60 } else { 0..20 });
        node.downloads(&feed, &expected);
        assert!(feed.texts() == expected);

        feed.publish(&users(1..60));
        node.downloads(&feed, &users(1..60));
        assert_eq!((feed.manifest().snapshot.serial, &*warnings()), (2, ""));
    }
}

#[test]
fn the_guard_runs_again_on_what_a_rival_has_written_meanwhile() {
    for (is_allowed, expected, serial) in [(false, users(0..100), 2), (true, users(1..50), 3)] {
        let feed = Mirror::with(&users(0..50));
        let mut publisher = feed.publisher(KEY);
        let current = publisher.read().unwrap();
        feed.publish(&users(0..100));
        let mut node = Node::following(&feed);
        let guard = |rivals: &Contents| {
            assert!(rivals.texts == users(0..100));
            ensure!(is_allowed, "refused");
            Ok(())
        };
        let written = publisher.write(Update {
            current: &current,
            new: &generation(&users(1..50), READ_AT),
            recheck: &guard,
            dry_run: false,
        });
        assert_eq!((written.is_ok(), feed.manifest().serial), (is_allowed, serial));
        node.downloads(&feed, &expected);
        assert_eq!(warnings(), "");
    }
}

#[test]
fn old_files_go_but_only_long_after_they_were_last_in_use() {
    let feed = Mirror::with(&users(0..10));
    let first_manifest = fs::read(feed.path("manifest")).unwrap();
    let snapshot = fs::File::open(feed.file(Kind::Snapshot)).unwrap();
    snapshot.set_modified(std::time::UNIX_EPOCH).unwrap();
    for name in ["files/.draft-dead", "files/README"] {
        fs::write(feed.path(name), "").unwrap();
    }
    assert_eq!([30, 90, 270, 271].map(|count| feed.publish(&users(0..count))), [2, 3, 4, 5]);
    // A slow node can still finish the pull that it began with the first manifest.
    let then = feed.copy();
    fs::write(then.path("manifest"), first_manifest).unwrap();
    assert!(then.texts() == users(0..10));

    let names_when_retired_at = |time: u64| {
        edit_file(feed.path("retired-1.json"), |json| {
            let mut retired: BTreeMap<String, u64> = serde_json::from_slice(json).unwrap();
            retired.values_mut().for_each(|since| *since = time);
            *json = serde_json::to_vec(&retired).unwrap();
        });
        feed.publish(&users(0..271));
        let short = |name: String| match Kind::of_file(&name) {
            Some((_, serial)) => format!("{serial}.{}", name.rsplit('.').next().unwrap()),
            None => name,
        };
        let mut names = Vec::from_iter(feed.file_names().into_iter().map(short));
        names.sort();
        names
    };
    let all = feed.file_names().len();
    assert_eq!(names_when_retired_at(now() + 3600).len(), all);
    assert_eq!(names_when_retired_at(now() - 19 * 60).len(), all);
    let kept = names_when_retired_at(now() - 21 * 60);
    assert_eq!(kept, ["4.delta", "4.snapshot", "5.delta", "README"]);
    assert!(feed.texts() == users(0..271));
}
