//! A publisher that keeps its state, among lost folders, rivals and full disks.

use std::io::ErrorKind::StorageFull;
use std::rc::Rc;

use nsscache_generation::PublisherDisk;
use nsscache_generation::policy::Policy;

use super::*;

/// One publisher's state, which outlasts its runs.
#[derive(Clone, Default)]
struct Disk(Rc<RefCell<Option<Vec<u8>>>>);

impl PublisherDisk for Disk {
    fn recall(&self) -> Option<Vec<u8>> {
        self.0.borrow().clone()
    }

    fn remember(&self, state: &[u8]) -> Result<()> {
        self.0.replace(Some(state.into()));
        Ok(())
    }

    fn make_room(&self, _: &std::path::Path) {}
}

impl Disk {
    fn open(&self, feed: &Mirror) -> Feed<'static> {
        let mut publisher = feed.publisher(KEY);
        publisher.disk = Some(Box::new(self.clone()));
        publisher
    }
}

fn denying(users: &[&str]) -> Vec<u8> {
    let rules = users.iter().map(|user| format!("[[login]]\nuser = '{user}'\nallow = false\n"));
    Policy::new("", [("site.toml".into(), rules.collect())].into()).unwrap().bundle
}

fn pulled_policy(node: &mut Node, feed: &Mirror) -> Vec<u8> {
    node.pull(&[feed]).unwrap().policy.unwrap().unwrap().into()
}

#[test]
fn the_same_feed_goes_on_with_its_policy_after_the_folder_is_lost_or_restored() {
    let (feed, disk) = (Mirror::empty(), Disk::default());
    let mut publisher = disk.open(&feed);
    publisher.set_policy(denying(&[]), 1).unwrap();
    publish(&mut publisher, &users(0..30), READ_AT).unwrap();
    let backup = feed.copy();
    publisher.set_policy(denying(&["eve"]), 2).unwrap();
    publish(&mut publisher, &users(1..30), READ_AT).unwrap();
    let (node, state) = (Node::following(&feed), disk.recall().unwrap());
    for folder in [Mirror::empty(), backup] {
        disk.remember(&state).unwrap();
        publish(&mut disk.open(&folder), &users(2..30), READ_AT).unwrap();
        let mut node = node.clone();
        assert_eq!(pulled_policy(&mut node, &folder), denying(&["eve"]));
        assert!(node.texts == users(2..30));
    }
}

#[test]
fn a_publisher_with_no_news_does_not_undo_a_rivals_removal() {
    let (feed, stale, current) = (Mirror::empty(), Disk::default(), Disk::default());
    publish(&mut stale.open(&feed), &users(0..30), READ_AT).unwrap();
    publish(&mut current.open(&feed), &users(1..30), READ_AT + 100).unwrap();
    let mut publisher = stale.open(&feed);
    assert_fails(publish(&mut publisher, &users(0..30), READ_AT + 200), "another publisher");
    assert!(feed.texts() == users(1..30));
    publisher.force = true;
    publish(&mut publisher, &users(0..30), READ_AT + 200).unwrap();
    assert!(feed.texts() == users(0..30));
}

#[test]
fn a_later_reading_of_an_older_replica_replaces_nothing() {
    let feed = Mirror::empty();
    let publish_at = |texts: Texts, read_at, changed_at| {
        let mut publisher = feed.publisher(KEY);
        let (current, new) =
            (publisher.read()?, Generation { changed_at, ..generation(&texts, read_at) });
        publisher.write(Update {
            current: &current,
            new: &new,
            recheck: &|_| Ok(()),
            dry_run: false,
        })
    };
    publish_at(users(1..30), READ_AT, 20).unwrap();
    assert_fails(publish_at(users(0..30), READ_AT + 100, 10), "it has later changes");
    // The directory's own times count for more than the publishers' clocks.
    publish_at(users(2..30), READ_AT - 100, 30).unwrap();
    assert!(feed.texts() == users(2..30));
}

#[test]
fn items_that_nobody_has_edited_do_not_lift_a_rivals_denial() {
    let (feed, stale, current) = (Mirror::with(&users(0..30)), Disk::default(), Disk::default());
    stale.open(&feed).set_policy(denying(&[]), 1).unwrap();
    current.open(&feed).set_policy(denying(&["eve"]), 2).unwrap();
    for disk in [&stale, &Disk::default()] {
        assert_fails(disk.open(&feed).set_policy(denying(&[]), 1), "another publisher");
    }
    assert_eq!(pulled_policy(&mut Node::new(), &feed), denying(&["eve"]));
    stale.open(&feed).set_policy(denying(&["bob"]), 3).unwrap();
    assert_eq!(pulled_policy(&mut Node::new(), &feed), denying(&["bob"]));
}

/// A folder with room for so many files.
struct Small(Box<dyn Store>, usize);

impl Source for Small {
    fn get(&mut self, request: &FileRequest<'_>) -> Result<Fetched> {
        self.0.get(request)
    }
}

impl Store for Small {
    fn put(&mut self, path: &str, content: &[u8]) -> Result<()> {
        ensure!(self.0.list()?.len() < self.1, std::io::Error::from(StorageFull));
        self.0.put(path, content)
    }

    fn swap_manifest(&mut self, expected: Option<&Validator>, content: &[u8]) -> Result<bool> {
        self.0.swap_manifest(expected, content)
    }

    fn list(&mut self) -> Result<Vec<String>> {
        self.0.list()
    }

    fn delete(&mut self, path: &str) -> Result<()> {
        self.0.delete(path)
    }
}

#[test]
fn a_full_disk_gives_up_old_files_and_takes_the_change() {
    let feed = Mirror::with(&users(0..30));
    let mut node = Node::following(&feed);
    // Each of these makes a new snapshot due, and leaves the last one unused.
    (1..4).for_each(|round| _ = feed.publish(&users(round * 30..round * 30 + 30)));
    let mut publisher = feed.publisher(KEY);
    publisher.store =
        Box::new(Small(feed.address().store(&warn).unwrap(), feed.file_names().len()));
    publish(&mut publisher, &users(91..120), READ_AT).unwrap();
    assert!(warnings().contains("the disk is full"));
    node.downloads(&feed, &users(91..120));
}

#[test]
fn a_policy_that_came_without_its_maps_is_not_replaced_by_an_older_mirrors() {
    let feed = Mirror::with(&users(0..30));
    feed.publisher(KEY).set_policy(denying(&[]), 1).unwrap();
    let (older, mut node) = (feed.copy(), Node::following(&feed));
    feed.publisher(KEY).set_policy(denying(&["eve"]), 2).unwrap();
    feed.publish(&users(1..30));
    fs::remove_file(feed.file(Kind::Delta)).unwrap();
    assert_fails(node.pull(&[&feed]).map(drop), "delta");
    for _ in 0..2 {
        assert_eq!(pulled_policy(&mut node, &older), denying(&["eve"]));
    }
}
