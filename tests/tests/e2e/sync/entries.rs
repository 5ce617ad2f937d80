//! What becomes of the directory's entries.

use data_encoding::BASE64;
use rig::node::{self, on_node};
use rig::slapd::{Slapd, TREE};
use rig::ssh::KeyPair;

use super::*;

fn attribute(name: &str, value: &str) -> String {
    format!("{name}:: {}\n", BASE64.encode(value.as_bytes()))
}

fn names(map: &str) -> String {
    lines_by_name(&text(map)).into_keys().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs root"]
fn a_bad_or_privileged_entry_is_named_and_contributes_nothing() {
    on_node(|| {
        node::install();
        let [own, planted] =
            ["work: laptop", "planted"].map(|comment| KeyPair::new(comment).line());
        let planted = attribute("sshPublicKey", &planted) + "userPassword: {crypt}planted\n";
        let bad_names =
            ["a:b", "a,mallory", "a\tb", "\u{feff}a", " a", "a ", "#a", "+a", "-a", "root", "Root"];
        let mut bad: Vec<_> = bad_names.iter().map(|name| (*name, 0, String::new())).collect();
        bad.extend([
            ("ann", 0, String::new()),
            ("same-uid", 10_001, String::new()),
            ("low-uid", 999, String::new()),
            ("sudo", 998, String::new()),
            ("low-gid", 0, "gidNumber: 27\n".into()),
            ("huge", 4_294_967_295, String::new()),
            ("home", 0, attribute("homeDirectory", "/h:x")),
            ("shell", 0, attribute("loginShell", "/bin/sh\nx")),
            ("ageing", 0, "shadowExpire: -5\n".into()),
        ]);
        let bad_users = (0..).zip(&bad).map(|(n, (name, uid, more))| {
            user(
                &format!("cn=bad{n}"),
                name,
                if *uid == 0 { 20_000 + n } else { *uid },
                &format!("{more}{planted}"),
            )
        });
        let many: String = (0..20)
            .map(|n| attribute("sshPublicKey", &format!("{own} {n} {}", "x".repeat(5_000))))
            .collect();
        let members: String = ["ann", "a,mallory", "b,mallory", "low-uid", "home", "daemon"]
            .map(|name| attribute("memberUid", name))
            .concat();
        let ldif = [
            TREE.into(),
            user(
                "uid=ann",
                "ann",
                10_001,
                &(attribute("gecos", "A:n\nn")
                    + "gidNumber: 100\nuserPassword: {crypt}\n"
                    + &attribute("sshPublicKey", &format!("not a key\r\n{own}\r\n"))),
            ),
            user("uid=mallory", "mallory", 10_002, &many),
            bad_users.collect(),
            group("lab", 10_000, &members),
            group("twin", 10_000, "memberUid: mallory\n"),
            group("sudo", 10_005, "memberUid: mallory\n"),
            group("Wheel", 10_006, "memberUid: mallory\n"),
            group("low-uid", 0, "memberUid: mallory\n"),
            group("low", 27, "memberUid: mallory\n"),
            group("others", 513, ""),
        ];
        let slapd = Slapd::start(&ldif.concat(), "");
        configure(&Slapd::config(&slapd.uri), "");
        let warnings = sync();

        assert_eq!(
            text("passwd"),
            "ann:x:10001:100:A n n:/home/u:\nmallory:x:10002:10000:User:/home/u:\n"
        );
        assert_eq!(text("shadow"), "ann:*:::::::\nmallory:*:::::::\n");
        assert_eq!(text("group"), "lab:*:10000:ann,daemon\nothers:*:513:\n");
        assert!(
            text("sshkey").starts_with(&format!("ann:['{own}']\nmallory:["))
                && !text("sshkey").contains("planted")
        );
        assert_eq!(sh("nsscache-authkeys mallory").ok().lines().count(), 12);
        for named in (0..bad.len()).map(|n| format!("(cn=bad{n},ou=users")).chain(
            [
                "duplicate name",
                "duplicate uid",
                "duplicate gid",
                "below min_id",
                "allow_privileged",
                "dropped key 1",
                "8 of its keys, beyond max_key_bytes",
                "member \"b,mallory\"",
            ]
            .map(String::from),
        ) {
            assert!(warnings.contains(&named), "no {named:?} in {warnings}");
        }
        assert_eq!(json(&mut ctl(&["check", "--json"]))["errors"], 0);

        configure(
            &Slapd::config(&slapd.uri),
            "allow_privileged = sudo, 27, low-uid\nmax_key_bytes = 200000",
        );
        sync();
        assert_eq!(
            (names("passwd"), names("group")),
            ("ann low-gid low-uid mallory".into(), "lab low others sudo".into())
        );
        assert_eq!(sh("nsscache-authkeys mallory").ok().lines().count(), 20);
    });
}

#[test]
#[ignore = "needs root"]
fn member_dns_resolve_to_login_names_through_nests_and_cycles() {
    on_node(|| {
        node::install();
        let members = |dns: &[&str]| -> String {
            dns.iter().map(|dn| format!("member: {dn},dc=example,dc=local\nuniqueMember: {dn},dc=example,dc=local#'1'B\n")).collect()
        };
        let ldif = [
            TREE.into(),
            user(r"cn=Doe\, Jane", "jdoe", 10_001, ""),
            user("uid=bob", "bob", 10_002, ""),
            user("cn=impostor", "bob", 10_003, ""),
            group(
                "a",
                20_001,
                &members(&[r"CN=doe\2C jane, OU=Users", "cn=b,ou=groups", "uid=bob,ou=elsewhere"]),
            ),
            group("b", 20_002, &members(&["cn=c,ou=groups", "cn=impostor,ou=users"])),
            group("c", 20_003, &members(&["uid=bob,ou=users", "cn=b,ou=groups"])),
        ];
        let slapd = Slapd::start(&ldif.concat(), "");
        for (changes, expected) in [
            (
                "ldap_rfc2307bis = 1\nldap_nested_groups = False",
                "a:*:20001:jdoe\nb:*:20002:\nc:*:20003:bob\n",
            ),
            (
                "ldap_rfc2307bis = 1\nldap_nested_groups = 1",
                "a:*:20001:bob,jdoe\nb:*:20002:bob\nc:*:20003:bob\n",
            ),
            ("ldap_rfc2307bis_alt = 1", "a:*:20001:jdoe\nb:*:20002:\nc:*:20003:bob\n"),
        ] {
            configure(&Slapd::config(&slapd.uri), changes);
            sync();
            assert_eq!(text("group"), expected, "{changes}");
        }
    });
}
