use std::cell::Cell;
use std::time::{Duration, UNIX_EPOCH};

use super::outcomes::oldest_success;
use super::rules::{self, BY_HAND, Kind, Rule};
use super::*;
use crate::Map;
use crate::record::{Group, Passwd, Record, Shadow};

const TODAY: i32 = 20_000;
const NOW: u64 = TODAY as u64 * 24 * 60 * 60;

/// A node that is called n1, and the texts of its files.
#[derive(Clone)]
struct Node {
    local: &'static Local,
    maps: Vec<(Map, Fact<String>)>,
    denied: Fact<&'static str>,
    shared: &'static str,
    granted: &'static str,
    rules: Fact<Option<Vec<Rule<'static>>>>,
    read_at: Option<u64>,
    netgroups_read: Cell<usize>,
}

/// ann is in the group lab of the cache, and in the group wheel of `/etc/group`.
fn node() -> Node {
    let maps = [
        (Map::Passwd, "ann:x:20001:10000:::"),
        (Map::Shadow, "ann:*:::::::"),
        (Map::Group, "lab:x:10001:ann"),
        (Map::Shutout, ""),
        (Map::Names, ""),
    ];
    Node {
        local: local(""),
        maps: maps.map(|(map, text)| (map, Ok(text.into()))).into(),
        denied: Ok(""),
        shared: "",
        granted: "",
        rules: Ok(Some(Vec::new())),
        read_at: Some(NOW),
        netgroups_read: Cell::default(),
    }
}

fn local(more_users: &str) -> &'static Local {
    let users = format!("root:x:0:0:::\nadmin:x:1000:1000:::\n{more_users}\n");
    let groups = b"wheel:x:10:ann\nstaff:x:50:\nusers:x:100:admin\ndocker:x:2000:\n";
    Box::leak(Box::new(Local::parse(users.as_bytes(), groups)))
}

fn rule(kind: Kind, value: &'static str) -> Rule<'static> {
    Rule { is_everywhere: true, ..Rule::new(kind, value, "site.toml") }
}

fn with_rules(rules: &[(Kind, &'static str)]) -> Node {
    let rules = rules.iter().chain(&[(Kind::Node, "n1")]);
    rules.fold(node(), |node, &(kind, value)| node.and(rule(kind, value)))
}

fn missing<T>() -> Fact<T> {
    Err(Unreadable { message: "missing".into(), is_missing: true, is_forbidden: false })
}

fn damaged<T>() -> Fact<T> {
    Err("damaged".to_owned().into())
}

impl Node {
    fn with(self, map: Map, text: &str) -> Self {
        self.or(map, Ok(text.into()))
    }

    fn or(mut self, map: Map, fact: Fact<String>) -> Self {
        self.maps.insert(0, (map, fact));
        self
    }

    fn and(mut self, rule: Rule<'static>) -> Self {
        self.rules.as_mut().unwrap().as_mut().unwrap().push(rule);
        self
    }

    fn text(&self, map: Map) -> Fact<&str> {
        let found = self.maps.iter().find(|it| it.0 == map);
        found.map_or(missing(), |it| it.1.as_deref().map_err(Unreadable::clone))
    }
}

impl Facts for Node {
    fn local(&self) -> Result<&Local, String> {
        Ok(self.local)
    }

    fn claimed_uids(&self, user: &[u8], _: bool) -> Result<Vec<Option<u32>>, String> {
        let account = facts::or_empty(self.account(user)).map_err(|it| it.message)?;
        Ok(Vec::from_iter(account.map(|it| Some(it.uid))))
    }

    fn account(&self, user: &[u8]) -> Fact<Option<Account>> {
        let line = self.line(Map::Passwd, user)?;
        let entry = Passwd::parse(&line).ok();
        Ok(entry.map(|it| Account { uid: it.uid, gid: it.gid, is_shadowed: it.password == b"x" }))
    }

    fn shadow_end(&self, user: &[u8]) -> Fact<End> {
        Ok(Shadow::parse(&self.line(Map::Shadow, user)?).ok().map(|it| it.end()))
    }

    fn groups(&self, user: &[u8], primary: Option<u32>) -> Fact<Groups> {
        let all = self.text(Map::Group)?.lines().map(|it| Group::parse(it.as_bytes()).unwrap());
        let hers =
            all.filter(|it| Some(it.gid) == primary || it.members.clone().any(|it| it == user));
        let (gids, names) = hers.map(|it| (it.gid, it.name.to_vec())).unzip();
        Ok(Groups { gids, names })
    }

    fn line(&self, map: Map, name: &[u8]) -> Fact<Vec<u8>> {
        let is_it = |line: &&str| line.split([':', ' ']).next().unwrap().as_bytes() == name;
        Ok(self.text(map)?.lines().find(is_it).unwrap_or_default().into())
    }

    fn netgroup(&self, name: &[u8]) -> Fact<Vec<u8>> {
        self.netgroups_read.set(self.netgroups_read.get() + 1);
        facts::or_empty(self.line(Map::Netgroup, name))
    }

    fn can_know_netgroup(&self, _: &str) -> bool {
        self.text(Map::Netgroup).is_ok()
    }

    fn denied(&self) -> Fact<&[u8]> {
        self.denied.clone().map(str::as_bytes)
    }

    fn record(&self, name: &str) -> Fact<Option<Vec<u8>>> {
        Ok(Some(if name == SHARED { self.shared } else { self.granted })
            .filter(|it| !it.is_empty())
            .map(Vec::from))
    }

    fn rules(&self) -> Fact<Option<Vec<Rule<'_>>>> {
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

/// `expected` has the answers at the doors Key, Login, Command, Kubectl and Ticket, or one for all.
#[track_caller]
fn assert_answers_to(user: &str, node: Node, expected: &str) {
    let mut answers =
        Door::ALL.map(|door| answer(User::named(user.as_bytes()), door, &node)).to_vec();
    if !expected.contains(' ') {
        answers.dedup();
    }
    assert_eq!(answers.join(" "), expected);
}

#[track_caller]
fn assert_answers(node: Node, expected: &str) {
    assert_answers_to("ann", node, expected);
}

const NOT_ALLOWED: &str = "NotAllowed NotAllowed - - -";

#[test]
fn a_sound_account_is_admitted_at_every_door() {
    assert_answers(node(), "-");
    assert_answers(Node { rules: Ok(None), ..node() }, "-");
    assert_answers(node().or(Map::Shadow, missing()), "-");
    let node = node();
    let admission = decide(User::named(b"ann"), Door::Kubectl, UNIX_EPOCH, &node).unwrap();
    assert_eq!(admission.account.map(|it| (it.uid, it.gid)), Some((20_001, 10_000)));
    assert_eq!(admission.groups, [b"lab"]);
}

#[test]
fn a_user_who_is_shut_out_is_refused_at_every_door_with_or_without_shadow() {
    for (day, expected) in [("", "ShutOut"), ("20000", "ShutOut"), ("x", "ShutOut"), ("20001", "-")]
    {
        let node = node().with(Map::Shutout, &format!("ann:20001:{day}"));
        assert_answers(node.clone(), expected);
        assert_answers(node.or(Map::Shadow, missing()), expected);
    }
}

#[test]
fn the_shadow_map_of_another_program_shuts_out_too() {
    for (day, expected) in [(1, "ShutOut"), (TODAY, "ShutOut"), (-1, "-"), (TODAY + 1, "-")] {
        let node = node().with(Map::Shadow, &format!("ann:*::::::{day}:"));
        assert_answers(node.or(Map::Shutout, missing()), expected);
    }
    assert_answers(node().with(Map::Shadow, ""), "NotInShadow - - NotInShadow NotInShadow");
}

#[test]
fn a_session_is_cut_only_for_what_is_known_against_her() {
    let on_some_nodes = Rule::new(Kind::DenyUser, "ann", "site.toml");
    let clashing = Node { local: local("other:x:20001:1:::"), ..node() };
    for (node, expected) in [
        (node().with(Map::Shutout, "ann:20001:"), "ShutOut ShutOut"),
        (Node { denied: Ok("ann"), ..node().with(Map::Passwd, "") }, "DeniedByHand DeniedByHand"),
        (with_rules(&[(Kind::DenyGroup, "lab")]), "Denied Denied"),
        (node().and(on_some_nodes), "- Denied"),
        (clashing.clone(), "Clash -"),
        (clashing.with(Map::Shutout, "ann:20001:"), "Clash ShutOut"),
        (Node { read_at: None, ..with_rules(&[(Kind::MaxAge, "60")]) }, "Stale -"),
        (with_rules(&[(Kind::Pending, "")]), "PendingPolicy -"),
        (with_rules(&[(Kind::AllowUser, "bob")]), "- -"),
        (node().with(Map::Passwd, ""), "- -"),
    ] {
        let answers = [Door::Job, Door::Session].map(|it| answer(User::named(b"ann"), it, &node));
        assert_eq!(answers.join(" "), expected);
    }
}

#[test]
fn only_a_recorded_leaver_is_gone() {
    let absent = node().with(Map::Passwd, "").with(Map::Shadow, "");
    assert_answers(absent.clone(), "- - - NotInCache NotInCache");
    let leaver = absent.with(Map::Shutout, "ann:20001:");
    assert_answers(leaver.clone(), "ShutOut");
    assert_answers_to("Ann", leaver, "ShutOut");
}

#[test]
fn a_fact_that_cannot_be_read_refuses_at_each_door_that_needs_it() {
    assert_answers(node().or(Map::Passwd, missing()), "- - - Unreadable Unreadable");
    assert_answers(node().or(Map::Passwd, damaged()), "ClashUnknown");
    assert_answers(node().or(Map::Shutout, damaged()), "Unreadable");
    assert_answers(node().or(Map::Names, damaged()), "Unreadable");
    assert_answers(node().or(Map::Shutout, missing()).or(Map::Shadow, damaged()), "Unreadable");
    assert_answers(node().or(Map::Group, missing()), "-");
    assert_answers(
        with_rules(&[(Kind::DenyGroup, "guests")]).or(Map::Group, missing()),
        "Unreadable",
    );
    assert_answers(Node { rules: damaged(), ..node() }, "Unreadable");
    assert_answers(Node { denied: damaged(), ..node() }, "Unreadable");
    assert_answers(with_rules(&[(Kind::Pending, "")]), "PendingPolicy");
}

#[test]
fn a_denial_wins_over_every_rule_that_allows() {
    let allows = (Kind::AllowUser, "ann");
    assert_answers(Node { denied: Ok("ANN\n"), ..with_rules(&[allows]) }, "DeniedByHand");
    for (denies, expected) in [
        ((Kind::DenyUser, "ann"), "Denied"),
        ((Kind::DenyUser, "Ann"), "Denied"),
        ((Kind::DenyUser, "anna"), "-"),
        ((Kind::DenyGroup, "LAB"), "Denied"),
        ((Kind::DenyGroup, "wheel"), "Denied"),
        ((Kind::DenyGroup, "guests"), "-"),
        ((Kind::DenyNetgroup, "ops"), "NoNetgroupMap"),
    ] {
        assert_answers(with_rules(&[allows, denies]), expected);
    }
}

#[test]
fn the_feeds_list_counts_at_every_door_ahead_of_the_maps() {
    for (list, expected) in [
        ("shutout:ann\n", "ShutOut"),
        ("denied:ann\n", "DeniedByHand"),
        ("shutout:Ann\nserial:ann\n", "-"),
    ] {
        assert_answers(Node { denied: Ok(list), ..node() }, expected);
    }
}

#[test]
fn a_denial_for_some_nodes_does_not_count_for_tickets() {
    let here = Rule { is_everywhere: false, ..rule(Kind::DenyUser, "ann") };
    assert_answers(node().and(here), "Denied Denied Denied Denied -");
}

#[test]
fn a_denial_follows_the_entry_through_other_names_and_ids() {
    let renamed = |node: Node| node.with(Map::Names, "ann:a.lee,/0f\n/0f:interns,Trainees");
    assert_answers(renamed(Node { denied: Ok("a.lee\n"), ..node() }), "DeniedByHand");
    for (kind, name) in [(Kind::DenyUser, "A.Lee"), (Kind::DenyGroup, "trainees")] {
        assert_answers(with_rules(&[(kind, name)]), "-");
        assert_answers(renamed(with_rules(&[(kind, name)])), "Denied");
    }
    for (kind, ids, expected) in [
        (Kind::DenyUser, "7,20001", "Denied"),
        (Kind::DenyUser, "10001", "-"),
        (Kind::DenyGroup, "10001", "Denied"),
        (Kind::DenyGroup, "10000", "Denied"),
        (Kind::DenyGroup, "20001", "-"),
    ] {
        assert_answers(node().and(Rule { ids, ..rule(kind, "old") }), expected);
    }
    let by_hand = Rule { ids: "20001", item: BY_HAND, ..rule(Kind::DenyUser, "old") };
    assert_answers(node().and(by_hand), "DeniedByHand");
}

#[test]
fn a_group_that_vanishes_or_is_replaced_goes_on_denying_its_last_members() {
    let denies = |kind| node().and(Rule { ids: "7", members: "bob,ann", ..rule(kind, "old") });
    for (groups, expected) in [("", "Denied"), ("old:x:8:", "Denied"), ("old:x:7:bob", "-")] {
        assert_answers(denies(Kind::DenyGroup).with(Map::Group, groups), expected);
    }
    for (netgroups, expected) in [("", "Denied"), ("old (,bob,)", "-")] {
        assert_answers(denies(Kind::DenyNetgroup).with(Map::Netgroup, netgroups), expected);
    }
}

#[test]
fn once_a_rule_allows_only_those_whom_one_names_exactly_may_log_in() {
    for (kind, value) in
        [(Kind::AllowUser, "ann"), (Kind::AllowGroup, "lab"), (Kind::AllowGroup, "wheel")]
    {
        let others = with_rules(&[(kind, "other"), (kind, "Ann"), (kind, "Lab")]);
        assert_answers(others.with(Map::Names, "ann:other"), NOT_ALLOWED);
        assert_answers(with_rules(&[(kind, "other"), (kind, value)]), "-");
    }
}

#[test]
fn a_netgroup_has_a_user_by_a_triple_for_this_node_or_through_any_nesting() {
    for (netgroups, allows, denies) in [
        ("ops (,ann,)", true, true),
        ("ops (-,ann,)", true, true),
        ("ops (N1,ann,)", true, true),
        ("ops (n1,,)", true, true),
        ("ops inner\ninner ops (,ann,)", true, true),
        // FreeIPA's hosts and users, in pairs that mean nothing.
        ("ops (n2,ann,) (n1,-,)", true, true),
        ("ops (n1,bob,) (-,ann,)", true, true),
        ("ops (,Ann,)", false, true),
        ("ops (n1.example.org,ann,)", false, true),
        ("ops inner\ninner ops", false, false),
        ("ops (n2,ann,) (n3,-,) (-,,) (,bob,)", false, false),
        ("ops (n1,-,)", false, false),
        ("", false, false),
    ] {
        let node = |kind| with_rules(&[(kind, "ops")]).with(Map::Netgroup, netgroups);
        assert_answers(node(Kind::AllowNetgroup), if allows { "-" } else { NOT_ALLOWED });
        assert_answers(node(Kind::DenyNetgroup), if denies { "Denied" } else { "-" });
    }
}

#[test]
fn a_netgroup_is_read_once_however_many_rules_lead_to_it() {
    let names = Vec::from_iter((0..100).map(|number| &*format!("n{number}").leak()));
    let text = String::from_iter(names.iter().map(|it| format!("{it} {}\n", names.join(" "))));
    let rules = Vec::from_iter(names.iter().map(|&name| (Kind::DenyNetgroup, name)));
    let node = with_rules(&rules).with(Map::Netgroup, &text);
    assert_eq!(answer(User::named(b"ann"), Door::Key, &node), "-");
    assert_eq!(node.netgroups_read.get(), 100);
}

#[test]
fn maps_past_max_age_or_of_unknown_age_admit_only_the_exempt() {
    let max_age = (Kind::MaxAge, "100");
    for time in [NOW - 100, NOW + 300, NOW + 3600] {
        assert_answers(Node { read_at: Some(time), ..with_rules(&[max_age]) }, "-");
    }
    for read_at in [Some(NOW - 101), Some(NOW + 3601), None] {
        assert_answers(Node { read_at, ..with_rules(&[max_age]) }, "Stale");
        for (group, expected) in [("lab", "-"), ("wheel", "-"), ("other", "Stale")] {
            let node = with_rules(&[max_age, (Kind::Exempt, group)]);
            assert_answers(Node { read_at, ..node }, expected);
        }
    }
}

#[test]
fn the_host_attribute_has_to_name_this_node_and_not_rule_it_out() {
    let names = [(Kind::Host, "n1"), (Kind::Host, "n1.example.org")];
    let node = |hosts| with_rules(&names).with(Map::Host, &format!("ann:{hosts}"));
    for hosts in
        ["N1", "*", "n2,n1", "*,!n2", "n1.example.org.", "n?", "*.example.org", "*,!n1.other.org"]
    {
        assert_answers(node(hosts), "-");
    }
    for hosts in
        ["", "n2", "n1.other.org", "*,!n1", "n1,!*", "*,!n*", "*,!N1.example.org", "*,!n[1-4]"]
    {
        assert_answers(node(hosts), "OtherHost OtherHost - - -");
    }
}

#[test]
fn an_entry_with_a_local_name_or_id_is_refused_unless_it_is_shared() {
    for (map, line, key, share) in [
        (Map::Passwd, "ann:x:1000:10000:::", "user:ann:1000", (Kind::ShareUser, "admin")),
        (Map::Passwd, "ann:x:20001:2000:::", "gid:2000", (Kind::ShareGroup, "docker")),
        (Map::Group, "lab:x:2000:ann", "gid:2000", (Kind::ShareGroup, "docker")),
        (Map::Group, "Docker:x:10001:ann", "group:Docker", (Kind::ShareGroup, "docker")),
    ] {
        assert_answers(node().with(map, line), "Clash");
        assert_answers(
            Node { shared: "user:bob:1000\ngid:200\n", ..node() }.with(map, line),
            "Clash",
        );
        assert_answers(Node { shared: key, ..node() }.with(map, line), "-");
        assert_answers(with_rules(&[share]).with(map, line), "-");
    }
    for account in ["ann:x:1001:1001:::", "ann:x:20001:10000:::", "ANN:x:1001:1001:::"] {
        assert_answers(
            Node { local: local(account), ..node() },
            match account.starts_with('a') {
                // The account's own key and password still open it.
                true => "Clash - - Clash Clash",
                false => "Clash",
            },
        );
    }
}

#[test]
fn where_nothing_of_ours_keeps_a_record_only_what_sites_do_on_purpose_passes() {
    let node = || node().or(Map::Names, missing());
    assert_answers(node().with(Map::Group, "docker:x:2000:ann"), "-");
    assert_answers(Node { shared: "\n", ..node() }.with(Map::Group, "docker:x:2000:ann"), "Clash");
    assert_answers(node().with(Map::Passwd, "ann:x:1000:10000:::"), "Clash");
}

#[test]
fn gid_100_and_what_allow_privileged_lists_are_no_clash() {
    assert_answers(node().with(Map::Passwd, "ann:x:20001:100:::"), "-");
    assert_answers(node().with(Map::Group, "staff:x:10001:ann\nusers:x:100:ann"), "-");
    let docker = node().with(Map::Group, "docker:x:2000:ann");
    assert_answers(docker.clone().with(Map::Names, "/group/docker:+privileged"), "-");
    assert_answers(docker.with(Map::Names, "ann:+privileged"), "Clash");
}

#[test]
fn a_merged_directory_cannot_make_up_a_name_that_the_node_has_granted() {
    for (granted, names, expected) in [
        ("user:Ann\n", "ann:+merged", "GrantedToAnother"),
        ("group:lab\n", "ann:+in-merged\n/group/lab:+merged", "GrantedToAnother"),
        ("user:ann\ngroup:lab\n", "ann:+in-merged", "-"),
        ("user:bob\n", "ann:+merged", "-"),
    ] {
        assert_answers(Node { granted, ..node() }.with(Map::Names, names), expected);
    }
}

#[test]
fn nothing_keeps_root_or_a_local_account_from_the_node() {
    for user in ["root", "admin"] {
        for node in [
            with_rules(&[(Kind::DenyUser, user)]),
            with_rules(&[(Kind::DenyNetgroup, "ops")]),
            with_rules(&[(Kind::AllowUser, "bob")]),
            with_rules(&[(Kind::Host, "n1"), (Kind::Pending, "")]),
            Node { read_at: None, ..with_rules(&[(Kind::MaxAge, "100")]) },
            Node { rules: damaged(), denied: damaged(), ..node() },
            node().with(Map::Shutout, &format!("{user}::")),
        ] {
            assert_answers_to(user, node, "- - - LocalAccount LocalAccount");
        }
        let broken = Map::ALL.into_iter().fold(node(), |node, map| node.or(map, damaged()));
        for door in [Door::Login, Door::Command] {
            assert_eq!(answer(User::named(user.as_bytes()), door, &broken), "-");
        }
    }
}

#[test]
fn only_a_user_of_the_maps_gets_a_certificate_or_a_line_that_trusts_one() {
    let denial = Rule::new(Kind::DenyUser, "ann", "site.toml");
    for (user, node, expected) in [
        ("ann", node(), "-"),
        ("ann", with_rules(&[(Kind::AllowUser, "bob")]).and(denial), "-"),
        ("ann", with_rules(&[(Kind::DenyUser, "ann")]), "Denied"),
        ("root", node(), "LocalAccount"),
    ] {
        assert_eq!(answer(User::named(user.as_bytes()), Door::Certificate, &node), expected);
    }
    let passwd = "a,\"b:x:20001:1:::\nadmin:x:20002:1:::\ntwin:x:1000:1:::\ntoor:x:0:1:::";
    let node = with_rules(&[(Kind::Authority, "KEY")]).with(Map::Passwd, passwd);
    let lines =
        |user: &str| authority::lines(&authority::keys(&node), user.as_bytes(), &node).concat();
    assert_eq!(lines("a,\"b"), b"cert-authority,principals=\"20001:a%2C%22b\" KEY");
    assert_eq!(["admin", "twin", "toor", "root", "nobody"].map(lines).concat(), b"");
}

#[test]
fn a_user_who_is_shut_out_cannot_come_back_as_a_guest() {
    let groups = ["visitors".to_owned(), "/site/interns/2026".to_owned()];
    let as_guest =
        |name: &str, node| answer(User::with_token(name, &groups, true), Door::Kubectl, &node);
    assert_eq!(as_guest("stranger", node()), "-");
    for group in ["visitors", "interns"] {
        assert_eq!(as_guest("stranger", with_rules(&[(Kind::DenyGroup, group)])), "Denied");
    }
    assert_eq!(as_guest("Gone", with_rules(&[(Kind::DenyUser, "gone")])), "Denied");
    assert_eq!(as_guest("Gone", node().with(Map::Shutout, "gone:7:")), "ShutOut");
    assert_eq!(as_guest("Gone", Node { denied: Ok("gone\n"), ..node() }), "DeniedByHand");
    assert_eq!(as_guest("Ann", node()), "NotInCache");
    // Her line in shadow shows that the directory has her.
    assert_eq!(as_guest("ann", node().with(Map::Passwd, "")), "NotInCache");
}

#[test]
fn rules_that_are_cut_short_do_not_pass_for_fewer() {
    let bound = Rule { ids: "7,8", members: "ann,bob", ..rule(Kind::DenyGroup, "old") };
    let all = with_rules(&[(Kind::AllowGroup, "lab")]).and(bound).rules.unwrap();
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

#[test]
fn one_rule_of_the_access_map_has_to_have_her_this_node_and_the_service() {
    let admits = |text: &str, door, service: Option<&'static str>| {
        let node = with_rules(&[(Kind::Access, "N1.example.org")]).with(Map::Access, text);
        let user = User::named(b"ann").asking_for(service.map(str::as_bytes));
        decide(user, door, UNIX_EPOCH + Duration::from_secs(NOW), &node).is_ok()
    };
    let map = "/host/*:a\n/host/n1.example.org:b\n/host/n2:c\n/service/*:c\n/service/sshd:a\n/service/sudo:b\nann:";
    for (hers, door, service, expected) in [
        ("a", Door::Key, None, true),
        ("a", Door::Command, Some("sudo"), false),
        ("a", Door::Command, None, true),
        ("b", Door::Login, None, false),
        ("b,c", Door::Command, Some("SUDO"), true),
        ("c", Door::Command, None, false),
        ("dn=a", Door::Key, None, false),
        ("", Door::Session, None, true),
    ] {
        assert_eq!(
            admits(&format!("{map}{hers}"), door, service),
            expected,
            "{hers} {door:?} {service:?}"
        );
    }
    let without_map = with_rules(&[(Kind::Access, "n1")]);
    assert!(decide(User::named(b"ann"), Door::Key, UNIX_EPOCH, &without_map).is_err());
}

#[test]
fn every_door_takes_the_limits_on_ssh_to_the_other_services() {
    for limit in [(Kind::AllowUser, "bob"), (Kind::Host, "n1")] {
        let admits = |rules: &[_]| {
            decide(
                User::named(b"ann"),
                Door::Command,
                UNIX_EPOCH,
                &with_rules(rules).with(Map::Host, ""),
            )
            .is_ok()
        };
        assert!(admits(&[limit]) && !admits(&[limit, (Kind::EveryDoor, "on")]));
    }
}
