//! What a node downloads, and which of its mirrors it believes.

use super::*;

#[test]
fn a_node_takes_the_smallest_download() {
    let feed = Mirror::with(&users(0..200));
    let mut node = Node::new();
    assert_eq!(node.downloads(&feed, &users(0..200)), "manifest snapshot");
    assert_eq!(node.downloads(&feed, &users(0..200)), "");

    feed.publish(&users(1..200));
    assert_eq!(node.downloads(&feed, &users(1..200)), "manifest delta");
    assert!(feed.manifest().delta.unwrap().bytes < 500);
    assert_eq!([2, 3, 4].map(|first| feed.publish(&users(first..200))), [3, 4, 5]);
    assert_eq!(node.downloads(&feed, &users(4..200)), "manifest delta delta delta");
    let of_new_node = Node::new().downloads(&feed, &users(4..200));
    assert_eq!(of_new_node, "manifest snapshot delta delta delta delta");

    // Up to the new snapshot, the deltas hold every user twice over.
    feed.publish(&users(2000..2096));
    feed.publish(&users(3000..3096));
    assert_eq!(node.downloads(&feed, &users(3000..3096)), "manifest snapshot");
    assert_eq!(warnings(), "");
}

#[test]
fn maps_that_were_changed_on_the_node_are_restored_with_a_warning() {
    let feed = Mirror::with(&users(0..100));
    let mut node = Node::following(&feed);
    node.texts.remove(&Map::Sshkey);
    assert_eq!(node.downloads(&feed, &users(0..100)), "snapshot");
    assert!(warnings().contains("are restored"));

    // This damage shows only in what the delta makes of the text.
    edit_text(&mut node.texts, Map::Passwd, |text| text[500] ^= 1);
    feed.publish(&users(1..100));
    assert_eq!(node.downloads(&feed, &users(1..100)), "manifest delta snapshot");
    assert!(warnings().contains("are restored"));
}

#[test]
fn a_map_that_joins_or_leaves_the_feed_does_so_on_the_node() {
    let mut texts = users(0..100);
    let feed = Mirror::with(&texts);
    let mut node = Node::following(&feed);
    texts.remove(&Map::Shadow);
    texts.insert(Map::Group, "lab:*:10000:u1\n".into());
    feed.publish(&texts);
    let pulled = node.pull(&[&feed]).unwrap();
    assert!(node.texts == texts && pulled.changed == [Map::Group]);
    assert_eq!(pulled.fetched_bytes, feed.manifest().delta.unwrap().bytes);
}

#[test]
fn the_newest_mirror_wins_in_any_order_and_a_failed_one_is_a_warning() {
    let feed = Mirror::with(&users(0..30));
    let (frozen, empty) = (feed.copy(), Mirror::empty());
    feed.publish(&users(1..30));
    for (mirrors, warning) in [
        ([&frozen, &feed], ""),
        ([&feed, &frozen], "is older than"),
        ([&empty, &feed], "there is no feed here"),
    ] {
        let mut node = Node::new();
        assert_eq!(node.pull(&mirrors).unwrap().serial, 2);
        let warnings = warnings();
        assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty());
        assert!(node.texts == users(1..30));
    }
}

#[test]
fn a_pull_fails_while_it_knows_of_a_serial_that_it_cannot_get() {
    let feed = Mirror::with(&users(0..30));
    let (frozen, mut node) = (feed.copy(), Node::following(&feed));
    feed.publish(&users(1..30));
    let whole = feed.copy();
    fs::remove_file(feed.file(Kind::Delta)).unwrap();
    assert_fails(node.pull(&[&frozen, &feed]).map(drop), ".delta is missing");
    assert!(node.texts == users(0..30));
    node.pull(&[&frozen, &feed, &whole]).unwrap();
    assert!(node.texts == users(1..30));
}

#[test]
fn a_lagging_mirror_does_not_turn_the_time_back_unless_that_is_in_the_future() {
    let feed = Mirror::with(&users(0..3));
    let lagging = feed.copy();
    for (read_at, expected) in [(READ_AT + 60, READ_AT + 60), (now() + 3600, READ_AT)] {
        publish(&mut feed.publisher(KEY), &users(0..3), read_at).unwrap();
        let mut node = Node::new();
        assert_eq!(node.pull(&[&feed]).unwrap().read_at, read_at);
        assert_eq!(node.pull(&[&lagging]).unwrap().read_at, expected);
    }
}

#[test]
fn the_time_that_a_key_has_signed_counts_only_while_the_key_is_trusted() {
    let feed = Mirror::with(&users(0..3));
    let rotated = feed.copy();
    publish(&mut rotated.publisher(OTHER_KEY), &users(0..3), READ_AT).unwrap();
    publish(&mut feed.publisher(KEY), &users(0..3), READ_AT + 60).unwrap();
    let mut node = Node { trusted_keys: vec![OTHER_KEY], ..Node::following(&feed) };
    assert_eq!(node.pull(&[&rotated]).unwrap().read_at, READ_AT);
}
