use std::collections::{BTreeMap, HashMap};

use nsscache_common::record::{Group, Record};
use nsscache_generation::policy::SlurmAccount;

use super::*;
use crate::slurm::directory::{Obstacle, People, Status, Wanted};
use crate::slurm::observed::{Association, Controller, Details, LIMITS, Tree};
use crate::slurm::steps::{Step, Steps};
use crate::state::slurm::UserRecord;

const WEEK: u64 = 7 * 24 * 3600;

fn rule(group: &str, account: Option<&str>, parent: &str) -> SlurmAccount {
    SlurmAccount {
        group: group.into(),
        account: account.map(String::from),
        parent: parent.into(),
        adopt: false,
    }
}

/// ann has the primary gid 2, and bob 9.
fn wanted(rules: &[SlurmAccount], groups: &str) -> Wanted {
    let groups = Vec::from_iter(groups.split(' ').map(|it| Group::parse(it.as_bytes()).unwrap()));
    Wanted::of(rules, &groups, &HashMap::from([(b"ann".into(), (1, 2)), (b"bob".into(), (2, 9))]))
}

fn words(steps: &Steps) -> String {
    Vec::from_iter(steps.parts().map(|(step, names)| step.describe(names))).join("; ")
}

/// ann's one association, which is ours, in the account a.
struct Site {
    status: Status,
    /// Who has her uid, if it is another.
    holder: Option<&'static str>,
    limits: [String; 4],
    details: Details,
    record: UserRecord,
    now: u64,
}

impl People for Site {
    fn status(&self, name: &str) -> Status {
        if name == "ann" { self.status.clone() } else { Status::Admitted }
    }

    fn uid_of(&self, _: &str) -> Option<u32> {
        Some(1)
    }

    fn name_of(&self, _: u32) -> Option<String> {
        self.holder.map(String::from)
    }

    fn may_have_been(&self, _: &str, _: &str) -> bool {
        true
    }

    fn resolves(&self, _: &str) -> bool {
        false
    }

    fn obstacle(&self, _: &str) -> Option<Obstacle> {
        None
    }
}

impl Site {
    fn new(status: Status) -> Self {
        let record = UserRecord { accounts: ["a".into()].into(), ..UserRecord::default() };
        let details = Details { default: "a".into(), ..Details::default() };
        Self { status, holder: None, limits: Default::default(), details, record, now: 1_000_000 }
    }

    /// Plans one pass, and plays Slurm for its limits.
    fn pass(&mut self, groups: &str) -> String {
        let association = Association {
            account: "a".into(),
            partition: String::new(),
            limits: self.limits.clone(),
        };
        let tree = Tree { users: [("ann".into(), vec![association])].into(), ..Tree::default() };
        let (mut records, mut wanted) = (
            BTreeMap::from([("ann".into(), self.record.clone())]),
            wanted(&[rule("a", None, "root")], groups),
        );
        wanted.users.remove("bob");
        let limits = Limits { has_policy: true, percent: 20.0, allow_removed: 0, may_retry: true };
        let review =
            Review::of((&wanted, self), (&tree, &Controller::default()), &mut records, &limits);
        let (mut steps, mut record) = (Steps::default(), records.remove("ann").unwrap());
        Planner {
            people: self,
            tree: &tree,
            jobs: &[],
            all_accounts: &[],
            now: self.now,
            steps: &mut steps,
            problems: &mut Vec::new(),
        }
        .plan(&review.cases[0], Some(&self.details), &mut record);
        self.record = record;
        for step in steps.0.keys() {
            let (Step::Close { limits, .. } | Step::Reopen { limits, .. }) = step else { continue };
            for (name, value) in limits.iter().filter_map(|it| it.split_once('=')) {
                let at = LIMITS.iter().position(|it| *it == name).unwrap();
                self.limits[at] = value.replace("-1", "");
            }
        }
        words(&steps)
    }

    /// Whether it is removed at once, and whether a week later.
    fn removals(mut self, groups: &str) -> [bool; 2] {
        assert!(self.pass(groups).starts_with("close every account to ann"));
        [0, WEEK].map(|later| {
            self.now += later;
            self.pass(groups) == "remove ann from a"
        })
    }
}

fn barred(is_gone: bool) -> Status {
    Status::Barred { reason: "locked".into(), is_gone }
}

#[test]
fn an_association_is_deleted_only_if_nothing_of_the_sites_goes_with_it() {
    let (with_bob, emptied) = ("a:*:1:bob", "a:*:1:");
    let with = |change: fn(&mut Site)| {
        let mut site = Site::new(Status::Admitted);
        change(&mut site);
        site.removals(with_bob)
    };
    assert_eq!(with(|_| {}), [true, true]);
    assert_eq!(with(|it| it.details.used.push("a".into())), [false, true]);
    assert_eq!(with(|it| it.details.customised.push("a".into())), [false, false]);
    assert_eq!(with(|it| it.limits[2] = "0".into()), [false, false]);
    assert_eq!(with(|it| it.limits[0] = "5".into()), [false, false]);
    assert_eq!(with(|it| it.details.rights.admin_level = Some("Operator".into())), [false, false]);
    assert_eq!(Site::new(Status::Admitted).removals(emptied), [false, true]);
    assert_eq!(Site::new(Status::Unknown).removals(with_bob), [false, true]);
    assert_eq!(Site::new(barred(true)).removals(with_bob), [false, true]);
    assert_eq!(Site::new(barred(false)).removals(with_bob), [false, false]);
}

#[test]
fn her_own_limits_return_through_any_order_of_states_and_crashes() {
    let states = [Status::Admitted, Status::Waiting("stale".into()), barred(false)];
    let own = ["7", "", "0", "3"].map(String::from);
    for history in 0..6_usize.pow(4) {
        let mut site = Site { limits: own.clone(), ..Site::new(Status::Admitted) };
        for event in (0..4).map(|it| history / 6_usize.pow(it) % 6) {
            let before = site.limits.clone();
            let was_closed = site.record.closed.values().any(|it| it.is_whole());
            site.status = states[event % 3].clone();
            site.pass("a:*:1:ann");
            // What says nothing of her opens nothing.
            let level = if event % 3 == 1 && was_closed { 2 } else { event % 3 };
            assert_eq!(site.limits, [["7", "", "0", "3"], ["0", "0", "0", "3"], ["0"; 4]][level]);
            // The record is written, and the step is never taken.
            if event >= 3 {
                site.limits = before;
            }
        }
        site.status = Status::Admitted;
        site.pass("a:*:1:ann");
        assert_eq!(
            (site.pass("a:*:1:ann"), &site.limits, site.record.closed.len()),
            (String::new(), &own, 0)
        );
    }
}

#[test]
fn her_primary_group_counts_and_gives_her_default_account() {
    let wanted = wanted(
        &[rule("p*", None, "root"), rule("x", Some("all"), "root")],
        "p1:*:1:ann,bob,stranger p2:*:2: x:*:3:bob x:*:4:ann",
    );
    assert_eq!(format!("{:?}", wanted.users), r#"{"ann": ["p2", "p1"], "bob": ["all", "p1"]}"#);
}

#[test]
fn parents_come_first_also_where_rules_make_a_circle() {
    let rules =
        [rule("a", None, "b"), rule("b", None, "top"), rule("x", None, "y"), rule("y", None, "x")];
    let mut steps = Steps::default();
    plan_accounts(
        &wanted(&rules, "a:*:1: b:*:1: x:*:1: y:*:1:"),
        &Tree::default(),
        &mut BTreeMap::new(),
        &mut steps,
    );
    assert_eq!(
        words(&steps).replace("add the account ", ""),
        "x, y below root; top below root; b below top; a below b"
    );
}

#[test]
fn a_leaver_stays_closed_once_she_is_forgotten_and_her_uid_brings_nobody_her_records() {
    let mut renamed = Site { holder: Some("zed"), ..Site::new(Status::Admitted) };
    renamed.pass("a:*:1:ann");
    renamed.status = Status::Unknown;
    assert!(renamed.pass("a:*:1:").ends_with("rename ann to zed"));
    for accounts in [["a".into()].into(), Default::default()] {
        let mut site = Site::new(barred(true));
        site.record.accounts = accounts;
        site.pass("a:*:1:");
        (site.status, site.holder) = (Status::Unknown, Some("zed"));
        assert_eq!((site.pass("a:*:1:"), site.limits), (String::new(), ["0"; 4].map(String::from)));
    }
}

#[test]
fn tasks_of_an_array_go_as_ranges() {
    let mut steps = Steps::default();
    "7 8_1 8_2 8_3 8_5 8_7 8_8 9_9 10+1"
        .split(' ')
        .for_each(|it| steps.add_job(Step::Release { to_owner: false }, it));
    assert_eq!(words(&steps), "release the jobs 7, 8_[1-3,5,7-8], 9_9, 10+1");
}
