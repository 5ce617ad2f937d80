//! What a publisher that has only the texts lets out. A sync's holds are tested in its own crate.

use std::ops::Range;

use nsscache_common::Map;

use super::*;
use crate::{Contents, Texts};

struct Locked(Names);

impl Facts for Locked {
    fn is_shut_out(&self, user: &[u8]) -> bool {
        self.0.contains(user)
    }
}

/// All of them are in `lab`.
fn users(numbers: Range<u32>) -> Texts {
    let each = |rest: &dyn Fn(u32) -> String| {
        String::from_iter(numbers.clone().map(|n| format!("u{n}:{}\n", rest(n)))).into()
    };
    let members = Vec::from_iter(numbers.clone().map(|n| format!("u{n}"))).join(",");
    Texts::from([
        (Map::Passwd, each(&|n| format!("x:20{n}:100:A: B:/home/u{n}:/bin/sh"))),
        (Map::Group, format!("lab:*:100:{members}\n").into()),
        (Map::Shadow, each(&|_| "*:::::::".into())),
        (Map::Sshkey, each(&|n| format!("k AAAA {n}"))),
    ])
}

fn edited(mut texts: Texts, map: Map, from: &str, to: &str) -> Texts {
    let text = str::from_utf8(&texts[&map]).unwrap().replace(from, to);
    texts.insert(map, text.into());
    texts
}

/// Locks the users whose names start with `u1`, as a sync does.
fn with_locks(mut texts: Texts) -> Texts {
    for number in 10..20 {
        texts = edited(
            texts,
            Map::Shadow,
            &format!("u{number}:*:::::::"),
            &format!("u{number}:*::::::1:"),
        );
        texts = edited(texts, Map::Sshkey, &format!("u{number}:k AAAA {number}\n"), "");
    }
    texts
}

/// What goes out in place of `old`.
fn published(guard: &mut Guard, old: &Texts, new: &Texts) -> Texts {
    let current = Contents { texts: old.clone(), is_replaced_whole: true, ..Contents::default() };
    guard.held.clear();
    hold_all(guard, &current, new, &Locked(locked_in(new, 1_000_000)))
        .unwrap()
        .unwrap_or(new.clone())
}

#[track_caller]
fn assert_same(found: &Texts, expected: &Texts) {
    let shown = |texts: &Texts| {
        Vec::from_iter(texts.values().map(|it| String::from_utf8(it.clone().into()).unwrap()))
    };
    assert_eq!(shown(found), shown(expected));
}

#[test]
fn locks_and_members_of_a_group_that_lists_others_go_out() {
    let (old, mut guard) = (users(10..40), Guard::default());
    let mut new = edited(with_locks(old.clone()), Map::Sshkey, "u20:k AAAA 20\n", "");
    new.insert(Map::Group, "lab:*:100:u39\n".into());
    assert_same(&published(&mut guard, &old, &new), &new);
    assert!(guard.held.is_empty());
}

#[test]
fn a_batch_that_is_gone_stays_until_it_is_lifted_and_a_later_absence_is_judged_by_itself() {
    let mut guard = Guard::default();
    let first = published(&mut guard, &users(10..60), &with_locks(users(10..45)));
    assert_same(&first, &with_locks(users(10..60)));

    let mut holds = Holds::default();
    guard.holds.lines().for_each(|line| holds.add_line(&line).unwrap());
    let mut guard = Guard::new(Limits::default(), holds);
    let second = published(&mut guard, &first, &with_locks(users(12..45)));
    assert_same(&second, &with_locks(users(12..60)));
    assert!(Held::describe_all(&guard.held, "publish").unwrap().contains("--allow-removed 15"));

    for limits in
        [Limits { allow_removed: 15, ..Limits::default() }, Limits::default().with_percent(50.0)]
    {
        let (mut guard, new) = (Guard::new(limits, guard.holds.clone()), with_locks(users(12..45)));
        assert_same(&published(&mut guard, &second, &new), &new);
        assert!(guard.holds.is_empty());
    }
}

#[test]
fn a_user_who_is_held_can_still_be_locked_and_taken_out_of_a_group() {
    let (old, mut guard) = (users(10..60), Guard::default());
    let mut new = old.clone();
    new.insert(Map::Passwd, users(30..60)[&Map::Passwd].clone());
    let held = published(&mut guard, &old, &new);
    assert_same(&held, &old);
    let new = edited(with_locks(new), Map::Group, "u25,", "");
    let texts = published(&mut guard, &held, &new);
    assert!(texts[&Map::Sshkey].starts_with(b"u20:") && texts[&Map::Group] == new[&Map::Group]);
    assert!(texts[&Map::Passwd].ends_with(&users(20..60)[&Map::Passwd]));
}

#[test]
fn many_new_ids_names_or_homes_are_held_and_their_locks_are_not() {
    let old = users(10..40);
    let renamed = |texts| {
        [Map::Passwd, Map::Group, Map::Shadow, Map::Sshkey]
            .into_iter()
            .fold(texts, |it, map| edited(it, map, "u", "v"))
    };
    let locked = with_locks(old.clone());
    for new in [
        edited(locked.clone(), Map::Passwd, ":x:", ":x:1"),
        edited(edited(locked.clone(), Map::Passwd, ":100:", ":101:"), Map::Group, ":100:", ":101:"),
        edited(locked.clone(), Map::Passwd, "/home", "/srv"),
        renamed(locked.clone()),
    ] {
        assert_same(&published(&mut Guard::default(), &old, &new), &locked);
    }
}

#[test]
fn a_map_or_a_value_that_vanishes_is_held() {
    let (old, rules) = (with_locks(with_locks(users(10..40))), b"u10 ALL = ALL # sudoRole a\n");
    let mut old = edited(old, Map::Shadow, "u20:*:::::::", "u20:*::::::99999:");
    old.insert(Map::Sudoers, rules[..].into());
    let without = |map, is_missing| {
        let mut new = old.clone();
        _ = if is_missing { new.remove(&map) } else { new.insert(map, Vec::new().into()) };
        new
    };
    let reopened = edited(edited(old.clone(), Map::Shadow, ":1:", "::"), Map::Shadow, "99999", "");
    for new in [
        without(Map::Sshkey, true),
        without(Map::Sudoers, false),
        without(Map::Shadow, false),
        without(Map::Passwd, false),
        edited(old.clone(), Map::Passwd, "/bin/sh", ""),
        Texts::from_iter(
            reopened.into_iter().chain([(Map::Sshkey, users(10..40)[&Map::Sshkey].clone())]),
        ),
    ] {
        let texts = published(&mut Guard::default(), &old, &new);
        assert!(texts[&Map::Passwd].ends_with(&users(20..40)[&Map::Passwd]));
        assert!([Map::Shadow, Map::Sshkey, Map::Sudoers].iter().all(|map| texts[map] == old[map]));
    }
}

#[test]
fn where_only_counts_are_known_locks_go_out_and_a_large_loss_is_refused() {
    let counts = [Map::Passwd, Map::Sshkey].map(|map| (map, 30)).into();
    let current = Contents { counts, ..Contents::default() };
    let hold = |new: Texts| {
        hold_all(&mut Guard::default(), &current, &new, &Locked(locked_in(&new, 1_000_000)))
    };
    assert!(
        hold(edited(with_locks(users(10..40)), Map::Sshkey, "u20:k AAAA 20\n", ""))
            .unwrap()
            .is_none()
    );
    assert!(hold(users(10..20)).unwrap_err().to_string().contains("20 of its 30"));
}
