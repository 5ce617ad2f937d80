//! What becomes of the directory's entries.

use data_encoding::BASE64;
use rig::node::{self, on_node};
use rig::slapd::{Slapd, TREE};
use rig::ssh::KeyPair;

use super::*;

fn attribute(name: &str, value: &str) -> String {
    format!("{name}:: {}\n", BASE64.encode(value.as_bytes()))
}

#[test]
#[ignore = "needs root"]
fn a_bad_entry_is_named_and_contributes_nothing() {
    on_node(|| {
        node::install();
        let [own, planted] =
            ["work: laptop", "planted"].map(|comment| KeyPair::new(comment).line());
        let planted = attribute("sshPublicKey", &planted) + "userPassword: {crypt}planted\n";
        let bad = [
            ("a:b", 20_000, String::new()),
            ("\u{feff}a", 20_001, String::new()),
            ("huge", 4_294_967_295, String::new()),
            ("shell", 20_002, attribute("loginShell", "/bin/sh\nx")),
            ("ageing", 20_003, "shadowExpire: -5\n".into()),
        ];
        let bad_users = (0..).zip(&bad).map(|(n, (name, uid, more))| {
            user(&format!("cn=bad{n}"), name, *uid, &format!("{more}{planted}"))
        });
        let members: String = ["ann", "a,b"].map(|name| attribute("memberUid", name)).concat();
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
            bad_users.collect(),
            group("lab", 10_000, &members),
        ];
        let slapd = Slapd::start(&ldif.concat(), "");
        configure(&Slapd::config(&slapd.uri), "");
        let warnings = sync();

        assert_eq!(text("passwd"), "ann:x:10001:100:A n n:/nonexistent:\n");
        assert_eq!(text("shadow"), "ann:*:::::::\n");
        assert_eq!(text("group"), "lab:*:10000:ann\n");
        assert_eq!(text("sshkey"), format!("ann:['{own}']\n"));
        for number in 0..bad.len() {
            assert!(warnings.contains(&format!("(cn=bad{number},ou=users")), "{warnings}");
        }
        assert_eq!(json(&mut ctl(&["check", "--json"]))["errors"], 0);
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
