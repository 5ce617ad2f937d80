//! Generated host-based rules in slapd, since Debian 12 has no FreeIPA server, and an access filter.

use std::fs;

use fastrand::Rng;
use rig::node::on_node;
use rig::slapd::{SUFFIX, SYNCPROV, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh, wait_until};

use super::install;
use super::libipa_hbac::{Part, Referee, package};
use crate::machine::ctl;
use crate::sync::{configure, lab, replacing, user};

const NAMES: [[&str; 4]; 3] = [
    ["u0", "u1", "u2", "u3"],
    ["n0.test", "N1.test", "n2.test", "n3.test"],
    ["sshd", "Sudo", "login", "cron"],
];
const KINDS: [&str; 3] = ["User", "Host", "Service"];

/// Of each kind, the group `inner` has the first two, and `outer` has that and the third.
const GROUPS_OF: [&[&str]; 4] = [&["inner", "outer"], &["inner", "outer"], &["outer"], &[]];

/// FreeIPA's names, under numbers that are set aside for experiments.
fn schema() -> String {
    let of_text = "fqdn ipaEnabledFlag accessRuleType userCategory hostCategory serviceCategory"
        .split(' ')
        .map(|it| (it, "name"));
    let all = of_text.chain(
        "memberUser memberHost memberService".split(' ').map(|it| (it, "distinguishedName")),
    );
    let attributes = all.enumerate().map(|(at, (name, kind))| {
        format!("attributetype ( 1.3.6.1.3.1.{at} NAME '{name}' SUP {kind} )\n")
    });
    let classes =
        "ipaHBACRule ipaHBACService ipaHBACServiceGroup ipaHost ipaHostGroup ipaUserGroup"
            .split(' ')
            .enumerate();
    attributes
        .chain(
            classes.map(|(at, name)| {
                format!("objectclass ( 1.3.6.1.3.2.{at} NAME '{name}' MUST cn )\n")
            }),
        )
        .collect()
}

fn dn(kind: usize, name: &str) -> String {
    match (kind, NAMES[kind].contains(&name)) {
        (0, true) => format!("uid={name},ou=users,{SUFFIX}"),
        _ => format!("cn={}-{name},{SUFFIX}", KINDS[kind])
            .replace("cn=Service-", if NAMES[2].contains(&name) { "cn=" } else { "cn=Service-" }),
    }
}

fn entry(dn: &str, class: &str, attributes: &str) -> String {
    let cn = dn.split([',', '=']).nth(1).unwrap();
    format!(
        "dn: {dn}\nobjectClass: {class}\nobjectClass: extensibleObject\ncn: {cn}\n{attributes}\n"
    )
}

fn entries(key: &KeyPair) -> String {
    let own = |name| {
        format!("homeDirectory: /home/{name}\nloginShell: /bin/sh\nsshPublicKey: {}\n", key.line())
    };
    let users = (10_001..)
        .zip(NAMES[0])
        .map(|(uid, name)| user(&format!("uid={name}"), name, uid, &own(name)));
    let hosts = NAMES[1].map(|name| entry(&dn(1, name), "ipaHost", &format!("fqdn: {name}\n")));
    let services = NAMES[2].map(|name| entry(&dn(2, name), "ipaHBACService", ""));
    let groups = ["ipaUserGroup", "ipaHostGroup", "ipaHBACServiceGroup"]
        .into_iter()
        .enumerate()
        .flat_map(|(kind, class)| {
            let group = |name, members: [&str; 2]| {
                entry(
                    &dn(kind, name),
                    class,
                    &members.map(|it| format!("member: {}\n", dn(kind, it))).concat(),
                )
            };
            [
                group("inner", [NAMES[kind][0], NAMES[kind][1]]),
                group("outer", ["inner", NAMES[kind][2]]),
            ]
        });
    [TREE.into(), lab(&["u0"])]
        .into_iter()
        .chain(users)
        .chain(hosts)
        .chain(services)
        .chain(groups)
        .collect()
}

fn rule(number: usize, (is_on, parts): &(bool, [Part; 3])) -> String {
    let part = |(kind, part): (usize, &Part)| match part {
        None => format!("{}Category: all\n", KINDS[kind]),
        Some(members) => members
            .concat()
            .iter()
            .map(|it| format!("member{}: {}\n", KINDS[kind], dn(kind, it)))
            .collect(),
    };
    let (parts, flag) =
        (String::from_iter(parts.iter().enumerate().map(part)), is_on.to_string().to_uppercase());
    entry(
        &format!("cn=rule{number},{SUFFIX}"),
        "ipaHBACRule",
        &format!("ipaEnabledFlag: {flag}\naccessRuleType: allow\n{parts}"),
    )
}

fn start(key: &KeyPair, settings: &str) -> Slapd {
    install();
    let slapd = Slapd::start(&entries(key), &(schema() + SYNCPROV));
    configure(&Slapd::config(&slapd.uri), settings);
    sh("mkdir /tmp/policy; echo 'access_map = true' >/tmp/policy/site.toml").ok();
    slapd
}

fn apply_on(host: &str) {
    ctl(&["policy", "apply", "--from", "/tmp/policy", "--label", &format!("host={host}")]).ok();
}

#[test]
#[ignore = "needs root"]
fn each_user_host_and_service_gets_the_answer_of_libipa_hbac() {
    package();
    on_node(|| {
        let (slapd, referee) =
            (start(&KeyPair::new("all"), &format!("ldap_hbac_base = {SUFFIX}")), Referee::load());
        let (mut random, mut counts) = (Rng::with_seed(29), [0; 2]);
        for _ in 0..10 {
            let mut part = |names: [&str; 4]| {
                let is_for_all = random.u8(..4) == 0;
                let some = [&names[..], &["inner", "outer"]].map(|all| {
                    Vec::from_iter(all.iter().filter(|_| random.u8(..3) == 0).map(|&it| it.into()))
                });
                (!is_for_all).then_some(some)
            };
            let rules = Vec::from_iter((0..4).map(|number| (number > 0, NAMES.map(&mut part))));
            slapd.modify(&String::from_iter(
                rules.iter().enumerate().map(|(number, it)| rule(number, it)),
            ));
            ctl(&["sync"]).ok();
            for (host, name) in NAMES[1].iter().enumerate() {
                apply_on(&name.to_lowercase());
                for (user, service) in (0..16).map(|it| (it / 4, it % 4)) {
                    let names =
                        [NAMES[0][user], NAMES[1][host], NAMES[2][service]].map(str::to_lowercase);
                    let asker = |kind: usize, at: usize| {
                        (&*names[kind], GROUPS_OF[at].iter().map(|&it| it.into()).collect())
                    };
                    let allows =
                        referee.allows(&rules, [asker(0, user), asker(1, host), asker(2, service)]);
                    let ran = sh("exec nsscache-authkeys --pam")
                        .envs([("PAM_USER", &names[0]), ("PAM_SERVICE", &names[2])])
                        .run();
                    assert_eq!(ran.code == Some(0), allows, "{names:?} {rules:?} {ran:?}");
                    counts[usize::from(allows)] += 1;
                }
            }
            slapd.modify(&String::from_iter(
                (0..4).map(|it| format!("dn: cn=rule{it},{SUFFIX}\nchangetype: delete\n\n")),
            ));
        }
        assert!(counts.iter().all(|&it| it > 100), "{counts:?}");
    });
}

#[test]
#[ignore = "needs root"]
fn a_follower_brings_each_change_of_a_rule_a_group_or_the_filter_to_sshd() {
    on_node(|| {
        let key = KeyPair::new("all");
        let slapd = start(
            &key,
            &format!("ldap_hbac_base = {SUFFIX}\nldap_access_filter = (loginShell=/bin/sh)"),
        );
        let outer = || Some([Vec::new(), vec!["outer".into()]]);
        slapd.modify(&rule(0, &(true, [outer(), outer(), None])));
        let _follower = ctl(&["sync", "--follow"]).in_background();
        wait_until("the maps are there", || fs::exists("/etc/nsscache/.nsscache-sync").unwrap());
        ctl(&["enable"]).ok();
        apply_on("n0.test");
        let sshd = Sshd::start();
        let admits = |expected: [bool; 4]| {
            wait_until("sshd has the news", || {
                NAMES[0].map(|it| sshd.login(it, &key, "true").is_some()) == expected
            });
        };
        admits([true, true, true, false]);
        assert!(ctl(&["doctor", "u3"]).run().stdout.contains("no rule of the directory admits"));

        let change = |dn: String, change: &str| {
            slapd.modify(&format!("dn: {dn}\nchangetype: modify\n{change}\n"))
        };
        change(dn(0, "inner"), &format!("delete: member\nmember: {}", dn(0, "u0")));
        admits([false, true, true, false]);
        slapd.modify(&replacing("uid=u1", "loginShell", "/bin/bash"));
        admits([false, false, true, false]);
        change(dn(1, "outer"), &format!("delete: member\nmember: {}", dn(1, "inner")));
        admits([false; 4]);
        change(format!("cn=rule0,{SUFFIX}"), "add: hostCategory\nhostCategory: all");
        admits([false, false, true, false]);
        change(format!("cn=rule0,{SUFFIX}"), "replace: ipaEnabledFlag\nipaEnabledFlag: FALSE");
        admits([false; 4]);
    });
}
