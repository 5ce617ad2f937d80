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
fn nesting_goes_through_a_group_without_a_gid() {
    on_node(|| {
        let team = format!("cn=team,ou=groups,{SUFFIX}");
        let groups = group("lab", 10_000, &format!("member: {team}\n"))
            + &format!("dn: {team}\nobjectClass: groupOfNames\ncn: team\n")
            + &listing("member", 0..1);
        let slapd = serve(&(many_users(2) + &groups));
        let config = Slapd::config(&slapd.uri).replace("(objectClass=posixGroup)", "(cn=*)");
        configure(&config, "ldap_rfc2307bis = 1\nldap_nested_groups = 1");
        sync();
        assert_eq!(text("group"), "lab:*:10000:u0\n");
    });
}
