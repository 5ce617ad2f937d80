use std::time::{Duration, UNIX_EPOCH};

use super::facts::Unreadable;
use super::outcomes::oldest_success;
use super::rules::{self, Kind, Rule};
use super::*;

const DOORS: [Door; 4] = [Door::Key, Door::Login, Door::Kubectl, Door::Ticket];
const TODAY: i32 = 20_000;
const NOW: u64 = TODAY as u64 * 24 * 60 * 60;

/// A node that is called n1, and what it knows of ann.
#[derive(Clone)]
struct Node {
    is_local: bool,
    has_clash: bool,
    uid: Fact<Option<u32>>,
    expiry: Fact<Option<Option<i32>>>,
    group: Fact<&'static str>,
    hosts: &'static str,
    netgroups: Option<&'static str>,
    is_denied: Fact<bool>,
    rules: Fact<Option<Vec<Rule<'static>>>>,
    read_at: Option<u64>,
}

/// She is in the group lab of the cache, and in the group wheel of `/etc/group`.
fn node() -> Node {
    Node {
        is_local: false,
        has_clash: false,
        uid: Ok(Some(20_001)),
        expiry: Ok(Some(None)),
        group: Ok("lab"),
        hosts: "",
        netgroups: None,
        is_denied: Ok(false),
        rules: Ok(Some(Vec::new())),
        read_at: Some(NOW),
    }
}

fn with_rules(rules: &[(Kind, &'static str)]) -> Node {
    let rules = rules.iter().chain(&[(Kind::Node, "n1")]);
    let rules = rules.map(|&(kind, value)| Rule { kind, value, item: "site.toml" });
    Node { rules: Ok(Some(rules.collect())), ..node() }
}

fn missing<T>() -> Fact<T> {
    Err(Unreadable { message: "missing".into(), is_missing: true })
}

fn damaged<T>() -> Fact<T> {
    Err("damaged".to_owned().into())
}

impl Facts for Node {
    fn is_local(&self, _: &[u8]) -> bool {
        self.is_local
    }

    fn clash(&self, user: &[u8]) -> Result<Option<Clash>, String> {
        let clash = Clash { user: user.into(), passwd: "passwd.cache".into(), owner_of_uid: None };
        Ok(self.has_clash.then_some(clash))
    }

    fn account(&self, user: &[u8]) -> Fact<Option<Account>> {
        Ok(self.uid.clone()?.filter(|_| user == b"ann").map(|uid| Account { uid, gid: 10_000 }))
    }

    fn expiry(&self, user: &[u8]) -> Fact<Option<Option<i32>>> {
        Ok(self.expiry.clone()?.filter(|_| user == b"ann"))
    }

    fn groups(&self, _: &[u8], _: Option<u32>) -> Fact<Groups> {
        Ok(Groups { gids: vec![10_000], names: vec![self.group.clone()?.into()] })
    }

    fn local_groups(&self, _: &[u8], _: &[u32]) -> Fact<Vec<Vec<u8>>> {
        Ok(vec![b"wheel".into()])
    }

    fn hosts(&self, _: &[u8]) -> Fact<Vec<Vec<u8>>> {
        Ok(self.hosts.split_whitespace().map(Vec::from).collect())
    }

    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>> {
        let mut lines = self.netgroups.unwrap_or_default().lines();
        Ok(lines.find(|line| line.as_bytes().starts_with(name)).unwrap_or_default().into())
    }

    fn can_know_netgroup(&self, _: &str) -> bool {
        self.netgroups.is_some()
    }

    fn is_denied(&self, user: &[u8]) -> Fact<bool> {
        Ok(self.is_denied.clone()? && user == b"ann")
    }

    fn rules(&self, _: &[u8]) -> Fact<Option<Vec<Rule<'_>>>> {
        self.rules.clone()
    }

    fn read_at(&self) -> Option<u64> {
        self.read_at
    }
}

/// The name of the refusal, or `-` if she is admitted.
fn answer(user: User<'_>, door: Door, node: &Node) -> String {
    match decide(user, door, UNIX_EPOCH + Duration::from_secs(NOW), node) {
        Ok(_) => "-".into(),
        Err(refusal) => format!("{refusal:?}").chars().take_while(|it| *it != '(').collect(),
    }
}

/// `expected` has the answers to ann at the doors Key, Login, Kubectl and Ticket.
#[track_caller]
fn assert_answers(node: Node, expected: &str) {
    assert_eq!(DOORS.map(|door| answer(User::named(b"ann"), door, &node)).join(" "), expected);
}

#[test]
fn a_sound_account_is_admitted_at_every_door() {
    assert_answers(node(), "- - - -");
    assert_answers(Node { rules: Ok(None), ..node() }, "- - - -");
    let node = node();
    let admission = decide(User::named(b"ann"), Door::Kubectl, UNIX_EPOCH, &node).unwrap();
    assert_eq!(admission.account, Some(Account { uid: 20_001, gid: 10_000 }));
    assert_eq!(admission.groups, [b"lab"]);
}

#[test]
fn only_a_key_is_refused_for_a_clash() {
    assert_answers(Node { has_clash: true, ..node() }, "Clash - - -");
    assert_answers(Node { has_clash: true, is_local: true, ..node() }, "Clash - LocalAccount -");
}

#[test]
fn the_services_need_an_enabled_account_in_the_maps() {
    assert_answers(Node { uid: Ok(None), ..node() }, "- - NotInCache NotInCache");
    assert_answers(Node { uid: Ok(Some(0)), ..node() }, "- - LocalAccount -");
    assert_answers(Node { expiry: Ok(None), ..node() }, "- - NotInShadow NotInShadow");
    for (day, expected) in [(1, "- - Disabled Disabled"), (TODAY, "- - Disabled Disabled")] {
        assert_answers(Node { expiry: Ok(Some(Some(day))), ..node() }, expected);
    }
    for day in [-1, TODAY + 1] {
        assert_answers(Node { expiry: Ok(Some(Some(day))), ..node() }, "- - - -");
    }
}

#[test]
fn a_fact_that_cannot_be_read_refuses_at_each_door_that_needs_it() {
    assert_answers(Node { uid: missing(), ..node() }, "- - Unreadable Unreadable");
    assert_answers(
        Node { uid: damaged(), ..node() },
        "Unreadable Unreadable Unreadable Unreadable",
    );
    assert_answers(Node { expiry: missing(), ..node() }, "- - Unreadable Unreadable");
    assert_answers(Node { group: missing(), ..node() }, "- - Unreadable -");
    let denies_a_group = with_rules(&[(Kind::DenyGroup, "guests")]);
    assert_answers(
        Node { group: missing(), ..denies_a_group },
        "Unreadable Unreadable Unreadable -",
    );
    assert_answers(Node { rules: damaged(), ..node() }, "Unreadable Unreadable Unreadable -");
    let no_list = Node { is_denied: damaged(), ..node() };
    assert_answers(no_list, "Unreadable Unreadable Unreadable Unreadable");
}

#[test]
fn a_denial_wins_over_every_rule_that_allows() {
    let allows = (Kind::AllowUser, "ann");
    let by_hand = Node { is_denied: Ok(true), ..with_rules(&[allows]) };
    assert_answers(by_hand, "DeniedByHand DeniedByHand DeniedByHand DeniedByHand");
    for (denies, expected) in [
        ((Kind::DenyUser, "ann"), "Denied Denied Denied -"),
        ((Kind::DenyUser, "Ann"), "- - - -"),
        ((Kind::DenyGroup, "lab"), "Denied Denied Denied -"),
        ((Kind::DenyGroup, "wheel"), "Denied Denied DeniedLocalGroup -"),
        ((Kind::DenyGroup, "guests"), "- - - -"),
        ((Kind::DenyNetgroup, "ops"), "NoNetgroupMap NoNetgroupMap NoNetgroupMap -"),
    ] {
        assert_answers(with_rules(&[allows, denies]), expected);
    }
}

#[test]
fn once_a_rule_allows_only_those_whom_one_allows_may_log_in() {
    for (kind, value) in
        [(Kind::AllowUser, "ann"), (Kind::AllowGroup, "lab"), (Kind::AllowGroup, "wheel")]
    {
        assert_answers(with_rules(&[(kind, "other")]), "NotAllowed NotAllowed - -");
        assert_answers(with_rules(&[(kind, "other"), (kind, value)]), "- - - -");
    }
}

#[test]
fn a_netgroup_has_a_user_by_a_triple_for_this_node_or_through_any_nesting() {
    for (netgroups, has_ann) in [
        ("ops (,ann,)", true),
        ("ops (-,ann,)", true),
        ("ops (N1,ann,)", true),
        ("ops (n1,,)", true),
        ("ops inner\ninner ops (,ann,)", true),
        ("ops inner\ninner ops", false),
        ("ops (n2,ann,) (n1,-,) (-,,) (,bob,)", false),
        ("", false),
    ] {
        let node = |kind| Node { netgroups: Some(netgroups), ..with_rules(&[(kind, "ops")]) };
        let [allowed, denied] = match has_ann {
            true => ["- - - -", "Denied Denied Denied -"],
            false => ["NotAllowed NotAllowed - -", "- - - -"],
        };
        assert_answers(node(Kind::AllowNetgroup), allowed);
        assert_answers(node(Kind::DenyNetgroup), denied);
    }
}

#[test]
fn maps_past_max_age_or_of_unknown_age_admit_only_the_exempt() {
    let (max_age, stale) = ((Kind::MaxAge, "100"), "Stale Stale Stale -");
    for time in [NOW - 100, NOW + 300, NOW + 3600] {
        assert_answers(Node { read_at: Some(time), ..with_rules(&[max_age]) }, "- - - -");
    }
    for read_at in [Some(NOW - 101), Some(NOW + 3601), None] {
        assert_answers(Node { read_at, ..with_rules(&[max_age]) }, stale);
        for (group, expected) in [("lab", "- - - -"), ("wheel", "- - Stale -"), ("other", stale)] {
            let node = with_rules(&[max_age, (Kind::Exempt, group)]);
            assert_answers(Node { read_at, ..node }, expected);
        }
    }
}

#[test]
fn the_host_attribute_has_to_name_this_node_and_not_rule_it_out() {
    let node = |hosts| Node { hosts, ..with_rules(&[(Kind::Host, "n1")]) };
    for hosts in ["N1", "*", "n2 n1", "* !n2"] {
        assert_answers(node(hosts), "- - - -");
    }
    for hosts in ["", "n2", "* !n1", "n1 !*"] {
        assert_answers(node(hosts), "OtherHost OtherHost - -");
    }
}

#[test]
fn no_rule_keeps_a_local_account_from_ssh_and_none_lets_it_use_kubectl() {
    for node in [
        with_rules(&[(Kind::DenyUser, "ann")]),
        with_rules(&[(Kind::DenyNetgroup, "ops")]),
        with_rules(&[(Kind::AllowUser, "bob")]),
        with_rules(&[(Kind::Host, "n1")]),
        Node { read_at: None, ..with_rules(&[(Kind::MaxAge, "100")]) },
        Node { rules: damaged(), ..node() },
    ] {
        assert_answers(Node { is_local: true, ..node }, "- - LocalAccount -");
    }
    let disabled = Node { is_local: true, expiry: Ok(Some(Some(1))), ..node() };
    assert_answers(disabled, "- - LocalAccount Disabled");
    let denied = Node { is_local: true, is_denied: Ok(true), ..node() };
    assert_answers(denied, "- - LocalAccount DeniedByHand");
}

#[test]
fn a_user_who_is_shut_out_cannot_come_back_as_a_guest() {
    let visitors = ["visitors".to_owned()];
    let as_guest =
        |name: &str, node| answer(User::with_token(name, &visitors, true), Door::Kubectl, &node);
    assert_eq!(as_guest("stranger", node()), "-");
    assert_eq!(as_guest("stranger", with_rules(&[(Kind::DenyGroup, "visitors")])), "Denied");
    assert_eq!(as_guest("Gone", with_rules(&[(Kind::DenyUser, "gone")])), "Denied");
    // Her line in shadow shows that the directory has her.
    assert_eq!(as_guest("Ann", node()), "NotInCache");
    assert_eq!(as_guest("ann", Node { uid: Ok(None), ..node() }), "NotInCache");
    let denied = Node { expiry: Ok(None), is_denied: Ok(true), ..node() };
    assert_eq!(as_guest("Ann", denied), "DeniedByHand");
}

#[test]
fn rules_that_are_cut_short_do_not_pass_for_fewer() {
    let all = with_rules(&[(Kind::AllowGroup, "lab"), (Kind::DenyUser, "ann")]).rules.unwrap();
    let text = rules::to_text(all.as_ref().unwrap());
    assert_eq!(rules::parse(&text), all);
    assert!((0..text.len()).all(|length| rules::parse(&text[..length]).is_none()));
}

#[test]
fn the_age_of_the_maps_is_that_of_the_oldest_and_no_failures_text_can_set_it() {
    let json = r#"{"group": {"last_success": 9, "failure": "\\\"last_success\":1,\\"},
        "passwd": {"last_success" : 7, "later": [{"last_success": 2}, -1.5e3, true]},
        "shadow": {"last_success": null}}"#;
    assert_eq!(oldest_success(json.as_bytes()), Some(7));
    assert!((0..json.len()).all(|length| oldest_success(&json.as_bytes()[..length]).is_none()));
    let too_deep = "[".repeat(1 << 20);
    for damaged in [&format!("{json}}}"), r#"{"passwd":{"last_success":-7}}"#, "{}", &too_deep] {
        assert_eq!(oldest_success(damaged.as_bytes()), None);
    }
}
