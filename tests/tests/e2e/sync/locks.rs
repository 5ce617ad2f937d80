//! A directory's locks and expiries, through a real login.

use rig::ds389::{self, dsidm};
use rig::node::{self, on_node};
use rig::slapd::{ADMIN, PASSWORD, SUFFIX};

use super::logins::Logins;
use super::*;

/// An attribute of Kerberos, and OpenLDAP's password policy.
const POLICY: &str = "\
attributetype ( 1.1.1.2 NAME 'krbPrincipalExpiration' SYNTAX 1.3.6.1.4.1.1466.115.121.1.24 )
moduleload ppolicy\noverlay ppolicy\nppolicy_default cn=policy,dc=example,dc=local";

#[test]
#[ignore = "needs root"]
fn a_lock_or_an_expiry_ends_ssh_and_sudo_but_wrong_passwords_do_not() {
    on_node(|| {
        node::install();
        let logins = Logins::start("lab");
        let policy = format!(
            "dn: cn=policy,{SUFFIX}\nobjectClass: device\nobjectClass: pwdPolicy\ncn: policy\n\
             pwdAttribute: userPassword\npwdLockout: TRUE\npwdMaxFailure: 2\n\n"
        );
        let ann = format!("userPassword: right\nsshPublicKey: {}\n", logins.key.line());
        let entries = [TREE, &policy, &user("uid=ann", "ann", 30_000, &ann), &lab(&["ann"])];
        let slapd = Slapd::start(&entries.concat(), POLICY);
        configure(&Slapd::config(&slapd.uri), "ldap_disabled_filter = employeeType=left");
        let set = |attribute: &str, value: &str| {
            sh("printf %s \"$ldif\" | ldapmodify -e relax -x -H $uri -D $admin -w $password")
                .env("ldif", replacing("uid=ann", attribute, value))
                .envs([("uri", &*slapd.uri), ("admin", ADMIN), ("password", PASSWORD)])
                .ok();
            sync();
        };
        let (past, future) = ("20200101000000Z", "21000101000000Z");
        for (attribute, open, locked) in [
            ("krbPrincipalExpiration", future, past),
            ("pwdAccountLockedTime", past, "000001010000Z"),
            ("employeeType", "staff", "left"),
        ] {
            set(attribute, locked);
            logins.assert_shut_out("ann");
            let told = ctl(&["doctor", "ann"]).run().stdout;
            let cause =
                if attribute == "employeeType" { "ldap_disabled_filter" } else { attribute };
            assert!(
                told.contains(&format!(
                    "the sync disabled ann (uid=ann,ou=users,{SUFFIX}): {cause}"
                )),
                "{told}"
            );
            set(attribute, open);
            logins.assert_let_in("ann");
        }
        // A node that gets no further sync ends her access by itself.
        assert_eq!(text("shadow"), "ann:*::::::47482:\n");

        set("pwdAccountLockedTime", "");
        let bind = |password| {
            let ann = format!("-x -H {} -D uid=ann,ou=users,{SUFFIX}", slapd.uri);
            sh(&format!("ldapwhoami {ann} -w {password}")).run().code
        };
        assert_eq!(["right", "wrong", "wrong", "right"].map(bind), [0, 49, 49, 49].map(Some));
        sync();
        logins.assert_let_in("ann");
    });
}

pub fn configure_from_example(name: &str, changes: &str) {
    let example = rig::built::project().join("deploy/examples").join(name);
    write_secret("reader-password");
    configure(
        &fs::read_to_string(example).unwrap(),
        &format!("files_dir = /etc/nsscache\nldap_uri = ldap://127.0.0.1\n{changes}"),
    );
}

#[test]
#[ignore = "needs root"]
fn the_examples_for_389_ds_and_freeipa_let_users_in_until_they_are_locked() {
    ds389::packages();
    on_node(|| {
        node::install();
        ds389::start();
        let logins = Logins::start("lab");
        let (suffix, key) = (ds389::SUFFIX, logins.key.line());
        let reader = |dn: &str| {
            let (attribute, _) = dn.split_once('=').unwrap();
            format!(
                "dn: {dn},{suffix}\nobjectClass: top\nobjectClass: extensibleObject\n{attribute}: nsscache\nuserPassword: reader-password\n\n"
            )
        };
        dsidm(
            "user create --uid ann --cn Ann --displayName Ann --uidNumber 30000 --gidNumber 10000 --homeDirectory /home/ann",
        );
        dsidm("posixgroup create --cn lab --gidNumber 10000");
        dsidm(&format!("user modify ann 'add:nsSshPublicKey:{key}'"));
        dsidm(&format!("group add_member lab uid=ann,ou=people,{suffix}"));
        ds389::modify(&reader("cn=nsscache,ou=services"));
        configure_from_example("389-ds.conf", "");
        sync();
        logins.assert_let_in("ann");
        dsidm(&format!("account lock uid=ann,ou=people,{suffix}"));
        sync();
        logins.assert_shut_out("ann");
        dsidm(&format!("account unlock uid=ann,ou=people,{suffix}"));
        // nsUniqueId tells that this is she, and no heir to her files.
        dsidm("user rename ann anna");
        ds389::modify(&format!(
            "dn: cn=lab,ou=groups,{suffix}\nchangetype: modify\nreplace: member\nmember: uid=anna,ou=people,{suffix}\n"
        ));
        assert_eq!(sync(), "");
        logins.assert_let_in("anna");

        // The server tells that it hides her lock. dscreate's sample user still shows hers.
        let hiding = |verb: &str| {
            ds389::modify(&format!(
                "dn: uid=anna,ou=people,{suffix}\nchangetype: modify\n{verb}: aci
aci: (targetattr=\"nsAccountLock\")(version 3.0; acl \"hide\"; deny (read,search) userdn=\"ldap:///anyone\";)\n"
            ));
            sync()
        };
        assert!(hiding("add").contains("not shown its lock"));
        logins.assert_shut_out("anna");
        hiding("delete");
        logins.assert_let_in("anna");

        // Debian has no FreeIPA. It is this server, with this tree and these attributes.
        let container = |dn: &str| {
            let cn = &dn.split(',').next().unwrap()[3..];
            format!("dn: {dn},{suffix}\nobjectClass: nsContainer\ncn: {cn}\n\n")
        };
        let (bob, groups) = (
            format!("uid=bob,cn=users,cn=accounts,{suffix}"),
            format!("cn=groups,cn=accounts,{suffix}"),
        );
        let tree = [
            "cn=etc",
            "cn=sysaccounts,cn=etc",
            "cn=accounts",
            "cn=users,cn=accounts",
            "cn=groups,cn=accounts",
        ];
        ds389::modify(&format!(
            "dn: cn=schema\nchangetype: modify\nadd: attributeTypes
attributeTypes: ( 1.1.1.1 NAME 'ipaSshPubKey' SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )
attributeTypes: ( 1.1.1.2 NAME 'krbPrincipalExpiration' SYNTAX 1.3.6.1.4.1.1466.115.121.1.24 )
-\nadd: objectClasses\nobjectClasses: ( 1.1.2.1 NAME 'ipaUserGroup' SUP groupOfNames )\n
{}{}dn: cn=accounts,{suffix}\nchangetype: modify\nadd: aci
aci: (targetattr=\"*||nsAccountLock\")(version 3.0; acl \"bound\"; allow (read,search) userdn=\"ldap:///all\";)\n
dn: {bob}\nobjectClass: account\nobjectClass: posixAccount\nobjectClass: extensibleObject
uid: bob\ncn: Bob\nuidNumber: 40000\ngidNumber: 40000\nhomeDirectory: /home/bob\nipaSshPubKey: {key}\n
dn: cn=team,{groups}\nobjectClass: ipaUserGroup\ncn: team\nmember: {bob}\n
dn: cn=lab,{groups}\nobjectClass: ipaUserGroup\nobjectClass: posixGroup\ncn: lab\ngidNumber: 10000\nmember: cn=team,{groups}\n",
            tree.map(container).concat(),
            reader("uid=nsscache,cn=sysaccounts,cn=etc"),
        ));
        // The new tree's group is another entry.
        sh("rm -r /etc/nsscache").ok();
        configure_from_example("freeipa.conf", "ldap_tls_cacertfile =");
        sync();
        logins.assert_let_in("bob");
        ds389::modify(&format!(
            "dn: {bob}\nchangetype: modify\nadd: krbPrincipalExpiration\nkrbPrincipalExpiration: 20200101000000Z\n"
        ));
        sync();
        logins.assert_shut_out("bob");
    });
}
