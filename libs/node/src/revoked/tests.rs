use std::collections::BTreeSet;
use std::ops::Range;

use super::sample::level_of;
use super::*;
use crate::state::surge::Surge;

const NOBODY: [u32; 0] = [];

/// A directory of 100 users, and a node on which some have work.
struct Site {
    surge: Surge,
    now: u64,
    percent: f64,
    is_agreed: bool,
    locked: BTreeSet<u32>,
    present: BTreeSet<u32>,
}

impl Site {
    fn new(present: impl IntoIterator<Item = u32>) -> Self {
        let (surge, locked, present) =
            (Surge::default(), BTreeSet::new(), present.into_iter().collect());
        Self { surge, now: 1_000_000, percent: 20.0, is_agreed: false, locked, present }
    }

    fn started(present: impl IntoIterator<Item = u32>) -> Self {
        let mut site = Self::new(present);
        site.lock(0..0);
        site
    }

    /// Gives those whose work then ends.
    fn lock(&mut self, users: Range<u32>) -> Vec<u32> {
        self.locked.extend(users);
        let name = |uid: u32| uid.to_string().into_bytes();
        let revoked = self.present.intersection(&self.locked).map(|&uid| Revoked {
            uid,
            name: name(uid),
            reason: String::new(),
            is_by_hand: uid == 99,
        });
        let shut_out = || self.locked.range(..100).map(|&it| (it, name(it))).collect();
        let guard = Guard {
            now: self.now,
            percent: self.percent,
            is_agreed: self.is_agreed,
            present: self.present.len(),
            is_shut_out: &|it| self.locked.iter().any(|&uid| name(uid) == it),
            sample: &|| {
                Ok(Sample {
                    level: 0,
                    admitted: (0..100).filter(|it| !self.locked.contains(it)).collect(),
                    shut_out: shut_out(),
                })
            },
        };
        let [passed, _] = guard.judge(&mut self.surge, revoked.collect()).unwrap();
        self.present.retain(|uid| passed.iter().all(|it| it.uid != *uid));
        passed.iter().map(|it| it.uid).collect()
    }
}

#[test]
fn a_flood_in_the_directory_is_held_on_a_node_that_has_few_of_its_users() {
    let mut site = Site::started([1, 2, 50, 99]);
    assert_eq!(site.lock(0..30), NOBODY);
    assert_eq!(site.lock(50..51), [50]);
    assert_eq!(site.lock(60..100), [99]);
    site.now += 100_000;
    assert_eq!(site.lock(0..0), NOBODY);
    site.is_agreed = true;
    assert_eq!(site.lock(0..0), [1, 2]);
}

#[test]
fn a_higher_limit_ends_a_hold_and_an_unlock_forgets_it() {
    let mut site = Site::started([1, 2]);
    assert_eq!(site.lock(0..30), NOBODY);
    site.locked.clear();
    assert_eq!((site.lock(0..0), site.lock(1..2)), (vec![], vec![1]));
    assert_eq!(site.lock(0..40), NOBODY);
    site.percent = 39.0;
    assert_eq!(site.lock(0..0), NOBODY);
    site.percent = 40.0;
    assert_eq!(site.lock(0..0), [2]);
}

#[test]
fn a_slow_flood_is_held_once_it_is_too_large_and_a_steady_trickle_never() {
    let ended_with = |pause| {
        let mut site = Site::started(0..99);
        let lock = |uid| {
            site.now += pause;
            site.lock(uid..uid + 1)
        };
        (0..60).flat_map(lock).count()
    };
    assert_eq!([ended_with(1), ended_with(60)], [19, 60]);
}

#[test]
fn most_of_one_nodes_users_are_many_too() {
    let mut site = Site::started(1000..1015);
    assert_eq!(site.lock(1000..1011), NOBODY);
    assert_eq!(Site::started(1000..1015).lock(1000..1010).len(), 10);
}

#[test]
fn old_leavers_hold_only_what_a_node_finds_at_its_first_look() {
    let mut site = Site::new([1, 70]);
    assert_eq!((site.lock(0..50), site.lock(70..71)), (vec![], vec![70]));
}

#[test]
fn a_sample_has_its_share_of_uids_in_any_stride() {
    for stride in [1, 2, 10, 64, 1000, 1024] {
        let sampled = (0..100_000).filter(|it| level_of(200_000 + it * stride) >= 8).count();
        assert!((350..430).contains(&sampled), "{stride}: {sampled}");
    }
}
