//! A policy on its way through a feed, which carries its bundle without reading it.

use super::*;

fn feed_with_policy(bundle: &str) -> Mirror {
    let feed = Mirror::empty();
    let mut publisher = feed.publisher(KEY);
    assert_eq!(publisher.set_policy(bundle.into(), 0).unwrap(), None);
    publish(&mut publisher, &users(0..30), READ_AT).unwrap();
    feed
}

fn pulled_policy(node: &mut Node, feed: &Mirror) -> Result<String> {
    node.pull(&[feed]).unwrap().policy.map(Option::unwrap)
}

#[test]
fn a_policy_goes_out_without_the_maps_and_stays_when_they_change() {
    let feed = feed_with_policy("first");
    let mut node = Node::new();
    assert_eq!(pulled_policy(&mut node, &feed).unwrap(), "first");
    for expected in [Some(2), None] {
        assert_eq!(feed.publisher(KEY).set_policy("second".into(), 0).unwrap(), expected);
    }
    assert_eq!(node.downloads(&feed, &users(0..30)), "manifest policy");
    feed.publish(&users(1..30));
    assert_eq!(node.downloads(&feed, &users(1..30)), "manifest delta");
    assert_eq!(pulled_policy(&mut node, &feed).unwrap(), "second");
    assert!(feed.texts() == users(1..30));
}

#[test]
fn publishing_maps_does_not_undo_a_rivals_later_policy() {
    let feed = feed_with_policy("first");
    let mut publisher = feed.publisher(KEY);
    publisher.set_policy("ours".into(), 0).unwrap();
    feed.publisher(KEY).set_policy("later".into(), 0).unwrap();
    publish(&mut publisher, &users(1..30), READ_AT).unwrap();
    assert_eq!(pulled_policy(&mut Node::new(), &feed).unwrap(), "later");
}

#[test]
fn a_changed_policy_is_refused_and_holds_up_no_map() {
    let (feed, mut node) = (feed_with_policy("deny"), Node::new());
    fs::write(feed.file(Kind::Policy), "open").unwrap();
    assert_fails(pulled_policy(&mut node, &feed), "its SHA-256 is wrong");
    assert!(node.texts == users(0..30));
    fs::write(feed.file(Kind::Policy), "deny").unwrap();
    assert_eq!(pulled_policy(&mut node, &feed).unwrap(), "deny");
}

#[test]
fn an_older_or_forked_policy_is_refused() {
    let feed = feed_with_policy("open");
    let old = feed.copy();
    feed.publisher(KEY).set_policy("deny".into(), 0).unwrap();
    let node = Node::following(&feed);
    node.assert_refuses(&old, "is older than");
    old.publisher(KEY).set_policy("still open".into(), 0).unwrap();
    node.assert_refuses(&old, "its serial 2 has other texts");
}

#[test]
fn a_new_key_signs_only_a_policy_that_it_is_given() {
    let feed = feed_with_policy("theirs");
    let mut publisher = feed.publisher(OTHER_KEY);
    assert_fails(publish(&mut publisher, &users(0..30), READ_AT), "we will not sign that unseen");
    assert_eq!(publisher.set_policy("ours".into(), 0).unwrap(), None);
    assert_eq!(publish(&mut publisher, &users(0..30), READ_AT).unwrap(), 2);
    let mut node = Node { trusted_keys: vec![OTHER_KEY], ..Node::new() };
    assert_eq!(pulled_policy(&mut node, &feed).unwrap(), "ours");
}
