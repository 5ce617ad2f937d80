use super::*;

fn policy(items: &[(&str, &str)]) -> Result<Policy> {
    Policy::new(
        "",
        items.iter().map(|&(name, text)| (format!("{name}.toml"), text.into())).collect(),
    )
}

/// What holds on a node with these labels: each entry on a line, after its item.
fn merged(policy: &Policy, labels: &[(&str, &str)]) -> Result<String> {
    let labels = labels.iter().map(|&(label, value)| (label.into(), value.into())).collect();
    let line = |winner: &ItemEntry<'_>| format!("{} {winner}\n", winner.item());
    Ok(policy.merged(&labels)?.winners.iter().map(line).collect())
}

/// An item that allows or denies the group `admins` on the nodes that it selects.
fn login_item(select: &str, allow: bool) -> String {
    format!("select = {{{select}}}\n[[login]]\ngroup = 'admins'\nallow = {allow}\n")
}

#[test]
fn the_highest_priority_wins_each_entry_among_the_items_that_select_the_node() {
    let base = "max_age = '3d'\nlogin = [{group = 'lab', allow = true}, {user = 'eve', allow = false}]\n\
                [[sudo]]\ngroup = 'lab'\n[[issuer]]\nurl = 'https://old'\n\
                audiences = ['kubectl']\nclaim = 'sub'\nprefix = 'old:'\n";
    let admin = "priority = 100\nselect = {role = 'admin', host = 'adm[0-9]*'}\nmax_age = 'off'\n\
                 login = [{group = 'lab', exist = false}, {group = 'admins', allow = true}]\n\
                 [[sudo]]\ngroup = 'lab'\ncommands = ['/bin/id  -u']\nrun_as = 'slurm'\npassword = true\n\
                 [[issuer]]\nurl = 'https://old'\nexist = false\n";
    // The order of the files' names must not count.
    for name in ["admin", "top"] {
        let policy = policy(&[(name, admin), ("base", base)]).unwrap();
        assert_eq!(
            merged(&policy, &[("role", "admin"), ("host", "adm1.example.org")]).unwrap(),
            format!(
                "{name}.toml max_age: removed
base.toml login user eve: deny
{name}.toml login group admins: allow
{name}.toml login group lab: removed
{name}.toml sudo group lab: /bin/id -u as slurm, with a password
{name}.toml issuer https://old: removed\n"
            )
        );
        assert_eq!(
            merged(&policy, &[("role", "worker")]).unwrap(),
            "base.toml max_age: 3days
base.toml login user eve: deny
base.toml login group lab: allow
base.toml sudo group lab: any command as root, without a password
base.toml issuer https://old: for the audiences [\"kubectl\"]\n"
        );
    }
}

#[test]
fn a_removed_entry_is_not_in_force() {
    let removal = "priority = 1\n[[login]]\ngroup = 'admins'\nexist = false";
    let policy = policy(&[("a", &login_item("", true)), ("b", removal)]).unwrap();
    assert_eq!(policy.merged(&Labels::new()).unwrap().entries().count(), 0);
}

#[test]
fn an_item_needs_all_of_its_labels_and_only_a_host_has_a_short_name() {
    let policy = policy(&[("a", &login_item("role = 'x', host = 'n[0-9]'", true))]).unwrap();
    for (labels, is_selected) in [
        (&[("role", "x"), ("host", "n1")][..], true),
        (&[("role", "x"), ("host", "n1.example.org"), ("rack", "1")], true),
        (&[("role", "x"), ("host", "nx")], false),
        (&[("role", "x.y"), ("host", "n1")], false),
        (&[("host", "n1")], false),
    ] {
        assert_eq!(!merged(&policy, labels).unwrap().is_empty(), is_selected, "{labels:?}");
    }
}

#[test]
fn items_of_equal_priority_may_not_disagree_on_a_node() {
    let both = |[a, b]: [&str; 2], allow| {
        policy(&[("a", &login_item(a, true)), ("b", &login_item(b, allow))]).unwrap()
    };
    let conflict =
        "a.toml:2 and b.toml:2 disagree on login group admins, and both have the priority 0";
    for (selectors, allow, expected) in [
        (["", ""], true, Ok(vec![])),
        (["", "role = 'x'"], false, Err(conflict.into())),
        (["host = 'a*'", "host = 'ab'"], false, Err(conflict.into())),
        (["role = 'x'", "role = 'y'"], false, Ok(vec![])),
        (
            ["role = 'x'", "rack = '1'"],
            false,
            Ok(vec![format!("on a node that both select, {conflict}")]),
        ),
    ] {
        let checked = both(selectors, allow).check_conflicts();
        assert_eq!(checked.map_err(|error| error.to_string()), expected, "{selectors:?}");
    }
    let policy = both(["role = 'x'", "rack = '1'"], false);
    assert_eq!(merged(&policy, &[("role", "x")]).unwrap(), "a.toml login group admins: allow\n");
    assert_eq!(merged(&policy, &[("role", "x"), ("rack", "1")]).unwrap_err().to_string(), conflict);
}

#[test]
fn a_bundle_gives_the_same_policy_unless_its_format_is_a_later_one() {
    let sent = policy(&[("a", &login_item("", false))]).unwrap();
    let received = Policy::from_bundle(&sent.bundle).unwrap();
    assert_eq!(received.name(), sent.name());
    assert_eq!(merged(&received, &[]).unwrap(), "a.toml login group admins: deny\n");
    let error = Policy::from_bundle(br#"{"format":2,"items":{}}"#).err().unwrap();
    assert!(error.to_string().ends_with("so upgrade it"));
}

#[test]
fn a_faulty_item_is_named_with_its_line_and_cause() {
    let deep = format!("select = {}", "[".repeat(100_000));
    for (text, cause) in [
        ("\npriorty = 1", ":2: unknown field `priorty`"),
        ("priority = 1\npriority = 2", ":2: duplicate key"),
        ("[[login]]\ngroup = 'a'\nalow = true", ":3: unknown field `alow`"),
        ("[[login]]\ngroup = 'a'\nallow = 'false'", ":3: invalid type"),
        ("[[login]]\ngroup = 'a'\nallow = true\nmax_age = '1d'", ":4: unknown field `max_age`"),
        ("\n[[login]]\ngroup = 'a'", ":2: a login rule needs `allow"),
        ("[[login]]\ngroup = 'a'\nuser = 'b'\nallow = true", ":1: a rule needs either"),
        ("[[login]]\nnetgroup = 'a'\nuser = 'b'\nallow = true", ":1: a rule needs either"),
        (
            "[[login]]\nuser = 'a'\nallow = true\n[[login]]\nuser = 'a'\nexist = false",
            ":4: login user a is already on line 1",
        ),
        ("[[login]]\nuser = \"a\\nallow user\\tb\"\nallow = true", "is no name"),
        ("[[login]]\nuser = '*'\nallow = false", "is no name"),
        ("max_age = '3'", ":1: max_age \"3\" is neither"),
        ("\nselect = {host = '['}", ":2: select.host"),
        ("[[sudo]]\ngroup = 'a'\ncommands = []", "`commands` is empty"),
        ("[[sudo]]\ngroup = 'a'\ncommands = ['ALL']", "full path"),
        ("[[sudo]]\ngroup = 'a'\ncommands = ['/usr/bin/']", "full path"),
        ("[[sudo]]\ngroup = 'a'\ncommands = ['/bin/*']", "would not take the command"),
        ("[[sudo]]\nuser = 'ALL'", "would not take \"ALL\" for a name"),
        ("[[sudo]]\nuser = '%wheel'", "for a name"),
        ("[[sudo]]\nuser = 'a'\nrun_as = '#0'", "for a name"),
        (&deep, "bad.toml:1: "),
    ] {
        let error = format!("{:#}", policy(&[("bad", text), ("good", "")]).err().expect(cause));
        assert!(error.starts_with("bad.toml:") && error.contains(cause), "{cause}: {error}");
    }
}

const DENY_EVE: &str = "login = [{user = 'eve', allow = false}]";
const DENY_BOB: &str = "login = [{user = 'bob', allow = false}]";

fn salvaged(items: &[(&str, &str)], last: &Policy) -> (Policy, String) {
    let texts = items.iter().map(|&(name, text)| (format!("{name}.toml"), Ok(text.into())));
    let last = LastItems::of_bundle(&last.bundle).unwrap();
    let (policy, faults) = Policy::salvaged("", texts.collect(), &last).unwrap();
    let (policy, [conflicts, _]) = policy.without_conflicts("", &last).unwrap();
    (policy, [faults, conflicts].concat().join("; "))
}

#[test]
fn an_item_that_is_emptied_faulty_or_in_conflict_stays_as_it_was_and_holds_up_no_other() {
    let last = policy(&[("eve", DENY_EVE), ("same", DENY_EVE)]).unwrap();
    let expected = policy(&[("bob", DENY_BOB), ("eve", DENY_EVE), ("same", DENY_EVE)]).unwrap();
    let allowing = DENY_EVE.replace("false", "true");
    for (text, cause) in [
        ("", "is empty"),
        (" \r\n", "is empty"),
        ("login = [", "eve.toml"),
        (&allowing, "disagree"),
    ] {
        let (new, faults) =
            salvaged(&[("bob", DENY_BOB), ("eve", text), ("same", DENY_EVE)], &last);
        assert!(new.bundle == expected.bundle && faults.contains(cause), "{text}: {faults}");
    }
}

#[test]
fn an_item_ends_if_it_is_deleted_or_left_with_a_comment_or_is_the_only_one_and_empty() {
    let last = policy(&[("eve", DENY_EVE)]).unwrap();
    for items in [&[("other", "")][..], &[("eve", "# none"), ("other", "")], &[("eve", "")]] {
        let (new, faults) = salvaged(items, &last);
        assert_eq!((merged(&new, &[]).unwrap(), faults), Default::default());
    }
}

#[test]
fn a_node_without_labels_honours_only_the_denials_that_no_item_may_lift() {
    let lift = "priority = 1\nselect = {role = 'lab'}\nlogin = [{user = 'eve', exist = false}]";
    let more = "select = {role = 'admin'}\nlogin = [{user = 'ann', allow = false}, {user = 'joe', allow = true}]";
    let policy =
        policy(&[("bob", DENY_BOB), ("eve", DENY_EVE), ("lift", lift), ("more", more)]).unwrap();
    for (role, expected) in [
        (None, "bob.toml"),
        (Some("lab"), "bob.toml"),
        (Some("admin"), "more.toml bob.toml eve.toml"),
    ] {
        let labels = Labels::from_iter(role.map(|it| ("role".into(), it.into())));
        let denials = policy.denials(&labels, role.is_some());
        assert_eq!(Vec::from_iter(denials.winners.iter().map(ItemEntry::item)).join(" "), expected);
    }
}

#[test]
fn a_faulty_edit_still_takes_away_what_it_can_be_read_to_and_gives_nothing() {
    let allow = |user| format!("{{user = '{user}', allow = true}}");
    let item = |logins: &[&str], sudo| format!("login = [{}]\nsudo = [{sudo}]", logins.join(", "));
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(allow);
    let (eve, typo) = ("{user = 'eve', allow = false}", "{user = 'bob', alow = true}");
    let last = policy(&[("site", &item(&[&ann, &bob], "{user = 'ann'}, {user = 'bob'}"))]).unwrap();
    let bad_sudo = "{user = 'bob'}, {user = 'cy', commands = ['id']}";
    for (name, edited, expected) in [
        ("site", item(&[&ann, &cy, eve], bad_sudo), "ann: allow, eve: deny, bob: sudo"),
        ("site", item(&[&ann, typo, eve], ""), "ann: allow, bob: allow, eve: deny"),
        ("site", item(&[&cy], bad_sudo), "-: allow, bob: sudo"),
        (
            "site",
            format!("selct = {{a = 'b'}}\n{}", item(&[&ann, &bob], "")),
            "ann: allow, bob: allow",
        ),
        (
            "renamed",
            item(&[&ann, typo, eve], "{user = 'ann'}"),
            "ann: allow, bob: allow, eve: deny, ann: sudo",
        ),
        ("renamed", "login = [".into(), "ann: allow, bob: allow"),
    ] {
        let (first, faults) = salvaged(&[(name, &edited)], &last);
        let (second, _) = salvaged(&[(name, &edited)], &first);
        assert!(faults.contains(name) && first.bundle == second.bundle, "{edited}");
        let brief = |line: &str| {
            let rest = line.rsplit_once("user ").unwrap().1;
            let user = rest.split(':').next().unwrap();
            if line.contains(" sudo ") { format!("{user}: sudo") } else { rest.into() }
        };
        let all = merged(&first, &[]).unwrap();
        assert_eq!(
            Vec::from_iter(all.lines().filter(|it| !it.ends_with("removed")).map(brief)).join(", "),
            expected,
            "{edited}"
        );
    }
}

#[test]
fn a_new_denial_that_disagrees_with_another_item_goes_out_and_wins() {
    let site = DENY_EVE.replace("false", "true");
    let last = policy(&[("site", &site)]).unwrap();
    let both = "login = [{user = 'eve', allow = false}, {user = 'bob', allow = false}]";
    let (new, faults) = salvaged(&[("site", &site), ("new", both)], &last);
    assert_eq!(new.denials(&Labels::new(), false).winners.len(), 2);
    assert!(faults.contains("disagree"), "{faults}");
}

#[test]
fn a_faulty_sudo_rule_uncovers_no_wider_one() {
    let (wide, narrow) = (
        "sudo = [{user = 'ann'}]",
        "priority = 1\nsudo = [{user = 'ann', commands = ['/bin/id']}]",
    );
    let last = policy(&[("wide", wide), ("narrow", narrow)]).unwrap();
    let (new, _) = salvaged(&[("wide", wide), ("narrow", &narrow.replace("/bin/", ""))], &last);
    assert_eq!(merged(&new, &[]).unwrap(), "narrow.toml sudo user ann: removed\n");
}

#[test]
fn a_node_that_cannot_tell_which_on_revoke_is_meant_takes_the_gentlest() {
    let of = |items: &[(&str, &str)], has_labels| {
        policy(items).unwrap().denials(&Labels::new(), has_labels).leavers().on_revoke
    };
    let (end, keep) = (("a", "on_revoke = 'end'"), ("b", "on_revoke = 'keep'"));
    let on_some = |it| format!("priority = 1\nselect = {{role = 'x'}}\non_revoke = '{it}'");
    assert_eq!(of(&[end], false), Some(OnRevoke::End));
    assert_eq!(of(&[end, keep], true), Some(OnRevoke::Keep));
    assert_eq!(of(&[end, ("b", &on_some("keep"))], false), Some(OnRevoke::Keep));
    assert_eq!(of(&[end, ("b", &on_some("keep"))], true), Some(OnRevoke::End));
    assert_eq!(of(&[("b", &on_some("keep"))], false), Some(OnRevoke::Keep));
    assert_eq!(of(&[("b", &on_some("end"))], false), None);
}

#[test]
fn what_slurm_or_a_node_could_mistake_is_refused_with_its_line() {
    for (text, cause) in [
        ("on_revoke = 'kill'", "expected one of `keep`, `disconnect`, `end`"),
        ("max_revoked_percent = 101", "above 100"),
        ("slurm_account = [{group = ''}]", "neither a group's name nor a pattern"),
        ("slurm_account = [{group = 'a[', account = 'b'}]", "nor a pattern"),
        ("slurm_account = [{group = 'a', account = ''}]", "no name for an account"),
        ("slurm_account = [{group = 'a', account = 'b,c'}]", "no name for an account"),
        ("slurm_account = [{group = 'a', parent = 'Lab'}]", "no name for an account"),
        ("slurm_account = [{group = 'a', parent = 'a'}]", "its own parent"),
        ("slurm_account = [{group = 'a', account = 'root', parent = 'b'}]", "the account root"),
    ] {
        let fault = format!("{:#}", policy(&[("a", &format!("\n{text}"))]).err().unwrap());
        assert!(fault.starts_with("a.toml:2: ") && fault.contains(cause), "{fault}");
    }
}

const CA_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

fn authority(key: &str, more: &str) -> String {
    format!("[[ssh_authority]]\nkey = '{key}'\n{more}\n")
}

#[test]
fn an_authority_is_one_plain_public_key_whatever_its_comment() {
    let shown = |key: &str| merged(&policy(&[("ca", &authority(key, ""))])?, &[]);
    assert_eq!(shown(&format!(" {CA_KEY} root@ca ")).unwrap(), shown(CA_KEY).unwrap());
    for (key, cause) in [
        ("-----BEGIN OPENSSH PRIVATE KEY-----", "is a private key"),
        (&format!("cert-authority {CA_KEY}"), "with no options"),
        (&CA_KEY[..40], "no public key"),
    ] {
        let fault = format!("{:#}", shown(key).unwrap_err());
        assert!(fault.contains("ca.toml:1") && fault.contains(cause), "{fault}");
    }
}

#[test]
fn no_fault_keeps_an_authority_that_is_revoked_or_ends_one_that_is_not() {
    let (ca, revoked) = (authority(CA_KEY, ""), authority(CA_KEY, "exist = false"));
    let (typo, last) = ("[[login]]\nuser = 'bob'\nalow = true\n", policy(&[("ca", &ca)]).unwrap());
    let cut_short = format!("{DENY_EVE}\n{}", authority(&CA_KEY[..40], ""));
    for (items, is_trusted, is_eve_denied) in [
        (&[("ca", &*ca), ("new", &*revoked)][..], false, false),
        (&[("ca", &ca), ("new", &format!("priority = 9\n{revoked}{typo}"))], false, false),
        (&[("ca", &format!("{revoked}{typo}"))], false, false),
        (&[("ca", typo)], false, false),
        (&[("new", typo)], false, false),
        (&[("ca", &format!("{ca}{typo}"))], true, false),
        (&[("10-ca", &ca), ("new", typo)], true, false),
        (&[("ca", &ca), ("new", &cut_short)], true, true),
    ] {
        let (new, faults) = salvaged(items, &last);
        let labels = Labels::new();
        let in_force = new.merged_despite_conflicts(&labels).0;
        let has_authority = in_force.entries().any(|it| matches!(it.0, Entry::SshAuthority(_)));
        let has_denial = !new.denials(&labels, false).winners.is_empty();
        assert_eq!((has_authority, has_denial), (is_trusted, is_eve_denied), "{items:?}");
        assert_ne!(faults, "");
    }
}
