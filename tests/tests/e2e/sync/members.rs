//! No membership goes without a word.

use rig::node::on_node;
use rig::slapd::SUFFIX;

use super::*;

fn listing(attribute: &str, users: std::ops::Range<u32>) -> String {
    users.map(|n| format!("{attribute}: uid=u{n},ou=users,{SUFFIX}\n")).collect()
}

#[test]
#[ignore = "needs root"]
fn members_in_an_unread_attribute_name_the_setting_and_empty_no_group() {
    on_node(|| {
        for (attribute, setting) in
            [("member", "ldap_rfc2307bis"), ("uniqueMember", "ldap_rfc2307bis_alt")]
        {
            let slapd = serve(&(many_users(2) + &group("lab", 10_000, &listing(attribute, 0..2))));
            let advice = format!("set {setting} = true");
            sh("rm -rf /etc/nsscache").ok();
            assert!(sync().contains(&advice));
            configure(&Slapd::config(&slapd.uri), &format!("{setting} = true"));
            assert_eq!((sync(), text("group")), (String::new(), "lab:*:10000:u0,u1\n".into()));
            configure(
                &Slapd::config(&slapd.uri),
                &format!("{} = true", setting.replace("bis", "bs")),
            );
            assert_fails_unchanged(&advice);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn memberships_are_guarded_as_entries_are() {
    on_node(|| {
        let members: String = (0..40).map(|n| format!("memberUid: u{n}\n")).collect();
        let slapd = serve(&(many_users(40) + &group("lab", 10_000, &members)));
        sync();
        slapd.modify(&format!(
            "dn: cn=lab,ou=groups,{SUFFIX}\nchangetype: modify\nreplace: memberUid\nmemberUid: u0\n"
        ));
        assert_fails_unchanged("group would lose 39 of its 40 memberships");
        assert_eq!(ctl(&["sync", "--allow-removed", "38"]).run().code, Some(1));
        ctl(&["sync", "--allow-removed", "39"]).ok();
        assert_eq!(text("group"), "lab:*:10000:u0\n");
    });
}

#[test]
#[ignore = "needs root"]
fn nesting_goes_through_a_group_without_a_gid_but_not_through_a_refused_one() {
    on_node(|| {
        let plain = |name: &str, members: &str| {
            format!(
                "dn: cn={name},ou=groups,{SUFFIX}\nobjectClass: groupOfNames\ncn: {name}\n{members}\n"
            )
        };
        let inner = ["team", "wheel", "low", "lxd"]
            .map(|name| format!("member: cn={name},ou=groups,{SUFFIX}\n"));
        let groups = [
            group("lab", 10_000, &inner.concat()),
            plain("team", &listing("member", 0..1)),
            plain("wheel", &listing("member", 1..2)),
            group("low", 5, &listing("member", 2..3)),
            group("lxd", 10_001, &listing("member", 3..4)),
        ];
        let slapd = serve(&(many_users(4) + &groups.concat()));
        let config = Slapd::config(&slapd.uri).replace("(objectClass=posixGroup)", "(cn=*)");
        configure(&config, "ldap_rfc2307bis = 1\nldap_nested_groups = 1");
        assert!(sync().contains("since that entry is skipped: 3 members"));
        assert_eq!(text("group"), "lab:*:10000:u0\n");
        configure(&config, "ldap_rfc2307bis = 1");
        assert!(sync().contains("ldap_nested_groups is off: 1 member"));
    });
}

#[test]
#[ignore = "needs root"]
fn thousands_of_members_who_are_nobody_are_one_line() {
    on_node(|| {
        let names: String = (1..=10_000).map(|n| format!("memberUid: u{n}\n")).collect();
        for (members, setting) in [
            (listing("member", 1..10_001), "ldap_rfc2307bis = 1"),
            (listing("uniqueMember", 1..10_001), "ldap_rfc2307bis_alt = 1"),
            (names.clone(), ""),
            (names, "ldap_groupregex = ^x(.*)"),
        ] {
            let slapd = serve(&(many_users(1) + &group("lab", 10_000, &members)));
            configure(&Slapd::config(&slapd.uri), setting);
            sh("rm -rf /etc/nsscache").ok();
            let warned = sync();
            assert!(warned.contains(": 10000 members: ") && warned.len() < 1_500, "{warned}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_site_without_groups_goes_on_once_it_has_said_so() {
    on_node(|| {
        let slapd = serve(&many_users(2));
        assert_fails_unchanged("group would be empty");
        ctl(&["sync", "--force-write"]).ok();
        delete(&slapd, 0..1);
        sync();
        assert_eq!(text("passwd").lines().count(), 1);
    });
}
