//! Revocations that go ahead, denials for the fleet, rollbacks, and the nodes' reports.

use super::*;

fn list(node: &Node) -> String {
    Vec::from_iter(str::from_utf8(&node.revoked).unwrap().lines().skip(1)).join(" ")
}

fn with_shut_out(mut texts: Texts, lines: &'static str) -> Texts {
    texts.insert(Map::Shutout, lines.into());
    texts
}

fn has_keys(texts: &Texts, user: &str) -> bool {
    str::from_utf8(&texts[&Map::Sshkey]).unwrap().contains(&format!("{user}:"))
}

#[test]
fn a_revocation_takes_only_the_manifest_and_stays_until_the_node_has_maps_that_say_the_same() {
    let texts = with_shut_out(users(0..3), "");
    let mirror = Mirror::with(&texts);
    let mut node = Node::following(&mirror);
    assert_eq!(mirror.publisher(KEY).shut_out(&["u1".into(), b"\xff".into()]).unwrap(), Some(2));
    assert_eq!(node.downloads(&mirror, &texts), "manifest");
    assert_eq!(node.revoked, b"serial:2\nshutout:u1\nshutout:\xff\n");

    // Maps from an earlier reading leave the list as it is.
    publish(&mut mirror.publisher(KEY), &with_shut_out(users(0..4), ""), READ_AT).unwrap();
    node.pull(&[&mirror]).unwrap();
    assert_eq!(node.revoked, b"serial:3\nshutout:u1\nshutout:\xff\n");
    mirror.publish(&with_shut_out(users(0..4), "u1::\n"));
    let broken = mirror.copy();
    fs::remove_dir_all(broken.path("files")).unwrap();
    assert!(node.pull(&[&broken]).is_err());
    assert_eq!(node.revoked, b"serial:4\nshutout:u1\nshutout:\xff\n");
    node.pull(&[&mirror]).unwrap();
    assert_eq!(node.revoked, b"serial:4\nshutout:\xff\n");

    publish(&mut mirror.publisher(KEY), &node.texts.clone(), now() + 1).unwrap();
    node.pull(&[&mirror]).unwrap();
    assert_eq!(node.revoked, b"");
}

#[test]
fn a_list_that_is_replayed_forged_or_damaged_changes_nothing_also_on_a_node_that_lacks_the_maps() {
    let mirror = Mirror::with(&users(0..3));
    let (mut node, old) = (Node::following(&mirror), mirror.copy());
    mirror.publish(&users(0..4));
    mirror.publisher(KEY).shut_out(&["u1".into()]).unwrap();
    let (forged, damaged) = (old.copy(), mirror.copy());
    fs::remove_dir_all(mirror.path("files")).unwrap();
    assert!(node.pull(&[&mirror]).is_err());
    assert_eq!(list(&node), "shutout:u1");

    node.pull(&[&old]).unwrap();
    assert_eq!(list(&node), "shutout:u1");
    (5..9).for_each(|last| {
        _ = publish(&mut forged.publisher(OTHER_KEY), &users(0..last), READ_AT).unwrap()
    });
    edit_file(damaged.path("manifest"), |it| {
        *it = String::from_utf8_lossy(it).replace("\"u1\"", "\"u2\"").into()
    });
    for mirror in [forged, damaged] {
        assert!(node.pull(&[&mirror]).is_err());
        assert_eq!(list(&node), "shutout:u1");
    }
}

#[test]
fn past_its_cap_the_list_stays_as_it_is() {
    let mirror = Mirror::with(&users(0..3));
    let many = Vec::from_iter((0..5000).map(|it| format!("u{it}").into_bytes()));
    assert_eq!(mirror.publisher(KEY).shut_out(&many).unwrap(), None);
    assert_fails(mirror.publisher(KEY).set_denied(&many.concat(), true), "16 KiB");
}

#[test]
fn a_generation_goes_out_though_revocations_have_come_between_its_reading_and_its_writing() {
    let mirror = Mirror::with(&users(0..3));
    let mut feed = mirror.publisher(KEY);
    let current = feed.read().unwrap();
    mirror.publisher(KEY).shut_out(&["u1".into()]).unwrap();
    let new = &generation(&users(0..4), READ_AT);
    feed.write(Update {
        current: &current,
        new,
        recheck: &|_| panic!("it is no rival"),
        dry_run: false,
    })
    .unwrap();
    let node = Node::following(&mirror);
    assert!(node.texts == new.texts && list(&node) == "shutout:u1");
}

#[test]
fn a_denial_outlasts_syncs_and_a_rename_and_withholds_her_keys_until_it_is_lifted() {
    let mirror = Mirror::with(&users(0..3));
    let mut feed = mirror.publisher(KEY);
    feed.set_denied(b"U1", true).unwrap();
    assert!(feed.withhold_keys(b"U1").unwrap() && !has_keys(&mirror.texts(), "u1"));
    let mut renamed = users(0..4);
    renamed.insert(Map::Names, "u3:u1\n".into());
    publish(&mut mirror.publisher(KEY), &renamed, now() + 1).unwrap();
    let mut node = Node::following(&mirror);
    assert_eq!(
        (["u1", "u2", "u3"].map(|it| has_keys(&node.texts, it)), &*list(&node)),
        ([false, true, false], "denied:u1")
    );

    mirror.publisher(KEY).set_denied(b"u1", false).unwrap();
    mirror.publisher(KEY).withhold_keys(b"u2").unwrap();
    assert!(mirror.manifest().revocations.is_generation_due());
    publish(&mut mirror.publisher(KEY), &renamed, now() + 1).unwrap();
    node.pull(&[&mirror]).unwrap();
    assert!(node.texts == renamed && node.revoked.is_empty());
}

#[test]
fn a_rollback_holds_until_it_is_ended_and_lets_revocations_pass() {
    let [then, bad, later] = [0..3, 0..5, 1..6].map(|it| with_shut_out(users(it), ""));
    let mirror = Mirror::with(&then);
    mirror.publish(&bad);
    assert_fails(
        mirror.publisher(KEY).roll_back(9, then.clone(), generation(&bad, READ_AT)),
        "only to serial 2",
    );
    assert_fails(
        mirror.publisher(KEY).roll_back(1, then.clone(), generation(&then, READ_AT - 1)),
        "sync first",
    );
    mirror.publisher(KEY).roll_back(1, then.clone(), generation(&bad, READ_AT)).unwrap();
    assert!(mirror.texts() == then && mirror.manifest().serial == 3);
    mirror.publish(&later);
    assert!(mirror.texts() == with_shut_out(users(1..3), "u0:20000:\n"));
    assert_eq!(mirror.publisher(KEY).resume().unwrap(), Some(5));
    mirror.publish(&later);
    assert!(mirror.texts() == later);
}

#[test]
fn the_log_tells_each_nodes_last_state_and_nothing_that_is_not_plain() {
    let mirror = Mirror::with(&users(0..1));
    let (first, mut reporter) = (mirror.manifest(), Reporter::default());
    mirror.publish(&users(0..2));
    let (present, mut log) = (mirror.manifest(), String::new());
    for (time, status, name, manifest, is_failing, policy) in [
        (100, 304, "good", &present, false, None),
        (90, 304, "Good", &first, true, None),
        (100, 200, "late", &first, false, None),
        (100, 401, "late", &present, false, None),
        (100, 304, "bad \"one\"\n", &present, true, Some("0123")),
        (10, 304, "off", &present, false, None),
    ] {
        (reporter.name, reporter.is_failing, reporter.policy) =
            (name.into(), is_failing, policy.map(Into::into));
        log += &format!("{time}.000 {status} 10.0.0.1 {}\n", reporter.report(Some(manifest), "").0);
    }
    log += "100.000 200 ::1 1 \x1b[2J 1 - 1 ok -\nnonsense\n100.000 200 ::1 1 half 1 - 1 ok -";
    let mut fleet = Fleet::default();
    fleet.expect("Missing");
    fleet.read_log(&mut log.as_bytes()).unwrap();
    let states = Vec::from_iter(
        fleet
            .states(&present, present.serial, 50)
            .iter()
            .map(|it| format!("{} {:?}", it.name, it.problems)),
    );
    assert_eq!(fleet.states(&first, first.serial, 50)[1].problems, [Problem::Behind]);
    assert_eq!(
        states,
        [
            "bad__one__ [Failing, OtherPolicy]",
            "good []",
            "late [Behind]",
            "missing [Silent]",
            "off [Silent]"
        ]
    );

    let (report, is_news) = reporter.report(Some(&present), "a");
    reporter.note_logged("a", report);
    let is_news_now = |manifest, mirror| reporter.report(Some(manifest), mirror).1;
    assert_eq!(
        [is_news, is_news_now(&present, "a"), is_news_now(&present, "b"), is_news_now(&first, "a")],
        [true, false, true, true]
    );
}

#[test]
fn a_puller_beside_a_busy_one_takes_only_revocations_and_only_signed_later_ones() {
    let mirror = Mirror::with(&users(0..3));
    let (mut node, forged) = (Node::following(&mirror), mirror.copy());
    let mut list_after = |mirror: &Mirror| {
        let mut puller = Puller::new(&[mirror.address()], &Credentials::default(), &warn).unwrap();
        puller.pull_revocations(&node.trusted(), &mut node);
        assert!(node.texts == users(0..3));
        list(&node)
    };
    publish(&mut forged.publisher(OTHER_KEY), &users(0..5), READ_AT).unwrap();
    forged.publisher(OTHER_KEY).shut_out(&["u0".into()]).unwrap();
    let another = Mirror::with(&users(0..3));
    another.publisher(KEY).shut_out(&["u0".into()]).unwrap();
    assert_eq!([&forged, &another].map(&mut list_after), ["", ""]);

    mirror.publish(&users(0..4));
    mirror.publisher(KEY).shut_out(&["u1".into()]).unwrap();
    assert_eq!(list_after(&mirror), "shutout:u1");
    // She leaves the list only with the maps that say why.
    publish(&mut mirror.publisher(KEY), &users(2..4), now() + 1).unwrap();
    assert_eq!(list_after(&mirror), "shutout:u1");
}
