//! A node trusts neither the server nor the network.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::*;

/// A feed at serial 3, and a node at serial 2.
fn one_behind() -> (Mirror, Node) {
    let feed = Mirror::with(&users(0..100));
    feed.publish(&users(1..100));
    let node = Node::following(&feed);
    feed.publish(&users(2..100));
    (feed, node)
}

/// A copy of the feed whose manifest has been edited, and then signed.
fn signed_copy(feed: &Mirror, key: u8, namespace: &str, edit: impl FnOnce(&mut Value)) -> Mirror {
    let (copy, mut manifest) = (feed.copy(), serde_json::to_value(feed.manifest()).unwrap());
    edit(&mut manifest);
    let line = format!("{manifest}\n");
    let signature = private_key(key).sign(namespace, HashAlg::Sha512, line.as_bytes()).unwrap();
    fs::write(copy.path("manifest"), signature.to_pem(LineEnding::LF).unwrap() + &line).unwrap();
    copy
}

#[test]
fn a_manifest_that_is_unsigned_changed_cut_or_missing_changes_nothing() {
    let (feed, node) = one_behind();
    let good = fs::read_to_string(feed.path("manifest")).unwrap();
    for (damaged, cause) in [
        (good.lines().last().unwrap().into(), "it has no signature"),
        (String::new(), "it has no signature"),
        (good.replacen("\"serial\":3", "\"serial\":4", 1), "its signature is wrong"),
        (good[..good.len() - 9].into(), "its signature is wrong"),
        (good.replace(&format!("{}\n", good.lines().nth(2).unwrap()), ""), "signature is damaged"),
        (good.clone() + &" ".repeat(64 << 10), "it is larger than the limit of 64 KiB"),
    ] {
        fs::write(feed.path("manifest"), damaged).unwrap();
        node.assert_refuses(&feed, cause);
    }
    fs::remove_file(feed.path("manifest")).unwrap();
    node.assert_refuses(&feed, "there is no feed here");
}

#[test]
fn a_signature_counts_only_by_a_trusted_key_and_for_a_feed() {
    let (feed, mut node) = one_behind();
    let signed = |key, namespace| signed_copy(&feed, key, namespace, |_| {});
    node.assert_refuses(&signed(OTHER_KEY, "nsscache-feed"), "which --trust does not hold");
    node.assert_refuses(&signed(KEY, "git"), "its signature is wrong");
    node.downloads(&signed(KEY, "nsscache-feed"), &users(2..100));
}

#[test]
fn a_delta_or_snapshot_that_is_changed_cut_or_missing_changes_nothing() {
    let (feed, behind) = one_behind();
    for (kind, node) in [(Kind::Delta, behind), (Kind::Snapshot, Node::new())] {
        let (path, good) = (feed.file(kind), fs::read(feed.file(kind)).unwrap());
        for (damaged, cause) in [
            ([&good[..30], &[!good[30]], &good[31..]].concat(), "its SHA-256 is wrong"),
            (good[..good.len() - 1].into(), "it is cut short"),
            ([&good[..], b"\n"].concat(), "it is longer than its stated size"),
        ] {
            fs::write(&path, damaged).unwrap();
            node.assert_refuses(&feed, cause);
        }
        fs::remove_file(&path).unwrap();
        node.assert_refuses(&feed, &format!("{} is missing", path.file_name().unwrap().display()));
        fs::write(&path, good).unwrap();
    }
}

#[test]
fn even_a_signed_manifest_is_held_to_the_format_and_its_limits() {
    let (feed, node) = one_behind();
    let unpacked = feed.manifest().delta.unwrap().unpacked;
    for (field, value, cause) in [
        ("/delta/unpacked", Value::from(unpacked - 1), "unpacks beyond its stated size"),
        ("/delta/bytes", u64::MAX.into(), "a file is said to be larger than 8 GiB"),
        ("/delta/sha256", "../manifest".into(), "SHA-256 is malformed"),
        ("/maps/0/sha256", "0".repeat(64).into(), "do not give the texts that the manifest lists"),
        ("/maps/0/bytes", u64::MAX.into(), "a feed may hold 4 GiB"),
        ("/maps", Value::Array(Vec::new()), "no map that this release knows"),
        ("/serial", 4.into(), "its fields contradict each other"),
        ("/format", 2.into(), "so upgrade it"),
    ] {
        let edit = |manifest: &mut Value| *manifest.pointer_mut(field).unwrap() = value;
        node.assert_refuses(&signed_copy(&feed, KEY, "nsscache-feed", edit), cause);
    }
}

#[test]
fn a_signed_delta_is_unpacked_no_further_than_its_stated_size() {
    let (feed, node) = one_behind();
    let mut plain = Vec::new();
    GzDecoder::new(&fs::read(feed.file(Kind::Delta)).unwrap()[..]).read_to_end(&mut plain).unwrap();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&[plain, vec![0; 1 << 20]].concat()).unwrap();
    let padded = encoder.finish().unwrap();
    let copy = signed_copy(&feed, KEY, "nsscache-feed", |manifest| {
        manifest["delta"]["sha256"] = sha256(&padded).into();
        manifest["delta"]["bytes"] = padded.len().into();
    });
    fs::write(copy.file(Kind::Delta), padded).unwrap();
    node.assert_refuses(&copy, "unpacks beyond its stated size");
}

#[test]
fn a_replayed_or_forked_serial_is_refused() {
    let feed = Mirror::with(&users(0..100));
    let old = feed.copy();
    feed.publish(&users(1..100));
    let node = Node::following(&feed);
    node.assert_refuses(&old, "its serial 1 is older than this node's, 2");
    old.publish(&users(2..100));
    node.assert_refuses(&old, "its serial 2 has other texts");
}

#[test]
fn another_feed_or_an_unusable_state_needs_the_operator_to_start_over() {
    let (feed, mut node) = one_behind();
    let other = Mirror::empty();
    assert_eq!([3, 4, 5, 6].map(|first| other.publish(&users(first..100))), [1, 2, 3, 4]);
    node.assert_refuses(&other, "it is another feed");
    node.pull_with(&[&other], true).unwrap();
    assert!(node.texts == users(6..100));
    node.assert_refuses(&feed, "`pull --start-over` accepts it");

    let state = String::from_utf8(node.state.clone().unwrap()).unwrap();
    for unusable in ["{".into(), state.replace("\"version\":1", "\"version\":2")] {
        node.state = Some(unusable.into());
        node.assert_refuses(&other, "`pull --start-over` replaces it");
    }
    node.pull_with(&[&feed], true).unwrap();
    assert!(node.texts == users(2..100));
}

#[test]
fn a_key_is_rotated_by_trusting_both_for_a_while() {
    let feed = Mirror::with(&users(0..3));
    let mut node = Node::following(&feed);
    let trusting = |node: &Node, keys: &[u8]| Node { trusted_keys: keys.into(), ..node.clone() };
    // The server would say that nothing has changed.
    trusting(&node, &[OTHER_KEY]).assert_refuses(&feed, "which --trust does not hold");

    assert_eq!(publish(&mut feed.publisher(OTHER_KEY), &users(0..4), READ_AT).unwrap(), 2);
    assert!(warnings().contains("it is signed with another key; it gets a new snapshot"));
    node.assert_refuses(&feed, "which --trust does not hold");
    node = trusting(&node, &[KEY, OTHER_KEY]);
    assert_eq!(node.downloads(&feed, &users(0..4)), "manifest snapshot");
    assert_eq!(trusting(&node, &[OTHER_KEY]).downloads(&feed, &users(0..4)), "");
}
