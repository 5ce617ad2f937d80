use nsscache_common::Map;

use super::*;
use crate::{Change, Texts};

fn texts(passwd: &str, group: &str, sshkey: &str, more: &[(Map, &str)]) -> Texts {
    let all = [
        (Map::Passwd, passwd),
        (Map::Group, group),
        (Map::Sshkey, sshkey),
        (Map::Shutout, ""),
        (Map::Names, ""),
    ];
    all.iter().chain(more).map(|&(map, text)| (map, text.to_owned().into())).collect()
}

fn run(serial: u64, old: &Texts, new: &Texts) -> Run {
    let changes =
        Vec::from_iter(new.iter().map(|(map, text)| Change::between(*map, &old[map], text)));
    Run { at: serial, serial, kind: RunKind::Next, edits: edits_of(&changes) }
}

fn shown(texts: &Texts, map: Map) -> &str {
    str::from_utf8(&texts[&map]).unwrap()
}

#[test]
fn any_history_leads_back_to_each_of_its_generations() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut next = || {
            let [passwd, mut group, sshkey] = ["{}:x:1:1:#::\n", "", "{}:k #\n"].map(|form| {
                let line = |name| {
                    rng.bool()
                        .then(|| form.replace("{}", name).replace('#', &rng.u8(..2).to_string()))
                };
                String::from_iter(["a", "b", "c"].into_iter().filter_map(line))
            });
            for name in ["g", "h"] {
                let members =
                    Vec::from_iter(["a", "b", "c"].into_iter().filter(|_| rng.bool())).join(",");
                group.extend(
                    (rng.u8(..4) > 0).then(|| format!("{name}:*:{}:{members}\n", rng.u8(..2))),
                );
            }
            texts(&passwd, &group, &sshkey, &[])
        };
        let all = Vec::from_iter((0..6).map(|_| next()));
        let text = Vec::from_iter(
            all.windows(2).zip(1..).flat_map(|(it, n)| to_text(&run(n, &it[0], &it[1]))),
        );
        let runs = parse_runs(&text);
        for (at, expected) in all.iter().enumerate() {
            let then = undo(&all[5], &Vec::from_iter(&runs[at..])).unwrap();
            assert!(then.iter().all(|(map, text)| expected[map] == *text), "seed {seed}, {at}");
        }
    }
}

#[test]
fn a_record_has_no_hash_and_only_the_members_that_differ() {
    let [old, new] = [("$1", "a,b"), ("$2", "b,c")].map(|(hash, members)| {
        texts(
            "",
            &format!("g:*:1:{members}\n"),
            "",
            &[(Map::Shadow, &format!("a:{hash}:{}::::::\n", &hash[1..]))],
        )
    });
    let run = run(2, &old, &new);
    assert!(!to_text(&run).contains(&b'$'));
    assert_eq!(run.edits[0].describe(), "group ~ g +c -a");
    assert_eq!([b"a", b"b"].map(|it| run.edits[0].about(it)), [Some("group ~ g -a".into()), None]);
}

#[test]
fn a_run_that_is_cut_short_leaves_a_gap_and_other_maps_are_not_undone() {
    let [old, new] = ["a:x:1:1:::\n", "a:x:2:1:::\n"].map(|it| texts(it, "", "", &[]));
    let text = to_text(&run(2, &old, &new));
    for end in 5..text.len() - 1 {
        let runs = parse_runs(&[&text[..end], &text].concat());
        assert!(matches!(&runs[..], [run] if run.kind == RunKind::First), "{end}");
    }
    let error = undo(&old, &[&run(2, &old, &new)]).unwrap_err();
    assert_eq!(error.to_string(), "the history does not lead to the present passwd of a");
}

#[test]
fn a_rollback_gives_back_nothing_that_was_revoked_unless_that_is_forgiven() {
    let then = texts(
        "ann:x:1:10::/h:/bin/sh\nbob:x:2:10::/h:/bin/sh\ncy:x:3:10::/h:/bin/sh\ndee:x:4:11::/h:/bin/sh\n",
        "lab:*:10:ann,bob,cy,dee\nops:*:11:ann\n",
        "ann:['k 1', 'k 2']\nbob:k 3\ncy:k 4\n",
        &[],
    );
    // ann is renamed, moved and has lost a key and a group; bob is locked; cy is deleted; eve is new.
    let present = texts(
        "anna:x:91:90::/x:/bin/zsh\nbob:x:2:90::/h:/bin/sh\ndee:x:4:90::/h:/sbin/nologin\neve:x:5:90::/h:\n",
        "banned:*:12:anna\nlab:*:90:anna,dee,eve\nops:*:11:\n",
        "anna:['k 2', 'k 9']\neve:k 5\n",
        &[
            (Map::Shutout, "bob:2:\ncy:3:\n"),
            (Map::Names, "anna:ann\n"),
            (Map::Host, "anna:n1\n"),
            (Map::Identity, "id=1:anna\n"),
        ],
    );
    let limited = limit(&then, &present, &mut |_| false);
    let expected = "ann:x:1:10::/h:/bin/sh\nbob:x:2:10::/h:/bin/sh\ndee:x:4:90::/h:/sbin/nologin\n";
    assert_eq!(shown(&limited, Map::Passwd), expected);
    assert_eq!(shown(&limited, Map::Group), "lab:*:10:ann,dee\nops:*:11:\n");
    assert_eq!(
        [Map::Sshkey, Map::Shutout].map(|it| shown(&limited, it)),
        ["ann:k 2\n", "bob:2:\ncy:3:\n"]
    );
    assert_eq!(
        shown(&limited, Map::Names),
        "/joined/banned:banned\nann:/joined/banned,ann,anna\nanna:ann\n"
    );
    assert_eq!(
        [Map::Host, Map::Identity].map(|it| shown(&limited, it)),
        ["ann:n1\n", "id=1:ann\n"]
    );
    assert!(limit(&limited, &present, &mut |_| false) == limited);

    let forgiven = limit(&then, &present, &mut |_| true);
    assert!(
        [Map::Passwd, Map::Group, Map::Sshkey, Map::Shutout]
            .iter()
            .all(|map| forgiven[map] == then[map])
    );
}

#[test]
fn a_deleted_primary_group_stays_away_and_a_deletion_ends_what_was_forgiven_a_lock() {
    let then = texts("ann:x:1:10::/h:/bin/sh\n", "admins:*:10:\n", "ann:k 1\n", &[]);
    let without_group = texts("ann:x:1:10::/h:/usr/bin/git-shell\n", "", "ann:k 1\n", &[]);
    assert!(limit(&then, &without_group, &mut |_| false) == without_group);

    let [locked, gone] = ["ann:x:1:10::/h:/bin/sh\n", ""]
        .map(|it| texts(it, "admins:*:10:\n", "", &[(Map::Shutout, "ann:1:\n")]));
    let mut forgiven = std::collections::BTreeSet::new();
    assert!(limit(&then, &locked, &mut |grant| forgiven.insert(grant.concat())) == then);
    assert!(limit(&then, &locked, &mut |grant| forgiven.contains(&grant.concat())) == then);
    assert!(limit(&then, &gone, &mut |grant| forgiven.contains(&grant.concat())) == gone);
}
