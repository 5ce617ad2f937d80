//! The servers that have ways of their own, or none.

use rig::ds389::{self, dsidm};
use rig::scim::{self, ScimServer};

use super::super::{active_directory, locks};
use super::*;

#[test]
#[ignore = "needs root"]
fn a_persistent_search_tells_of_389_dss_changes_and_of_its_roles() {
    ds389::packages();
    on_node(|| {
        node::install();
        ds389::start();
        let suffix = ds389::SUFFIX;
        let dn = |name: &str| format!("uid={name},ou=people,{suffix}");
        let create = |name: &str, uid: u32| {
            dsidm(&format!(
                "user create --uid {name} --cn C --displayName D --uidNumber {uid} --gidNumber 10000 --homeDirectory /h"
            ));
            dsidm(&format!("group add_member lab {}", dn(name)));
        };
        dsidm("posixgroup create --cn lab --gidNumber 10000");
        create("ann", 30_000);
        ds389::modify(&format!(
            "dn: cn=nsscache,ou=services,{suffix}\nobjectClass: top\nobjectClass: extensibleObject\nuserPassword: reader-password\n\n\
             dn: cn=guests,{suffix}\nobjectClass: nsFilteredRoleDefinition\nnsRoleFilter: (uid=cy)\n"
        ));
        locks::configure_from_example("389-ds.conf", "");
        let follower = start("");
        let then = |members: &str| {
            let line = format!("\nlab:*:10000:{members}\n");
            wait_until(&line, || text("group").contains(&line));
            assert_catches_up_with_a_full_sync();
        };
        create("bob", 30_001);
        create("cy", 30_002);
        then("ann,bob,cy");
        dsidm(&format!("account lock {}", dn("ann")));
        then("bob,cy");
        dsidm("user rename bob rob");
        dsidm(&format!("group add_member lab {}", dn("rob")));
        then("cy,rob");
        ds389::modify(&format!("dn: {}\nchangetype: delete\n", dn("rob")));
        then("cy");

        // A role that it may not read brings no notice, so only the periodic listing finds this.
        drop(follower);
        locks::configure_from_example("389-ds.conf", "follow_heartbeat_seconds = 0.1");
        let follower = start("");
        dsidm(&format!("role lock cn=guests,{suffix}"));
        then("");
        drop(follower);
        ds389::modify(&format!(
            "dn: {suffix}\nchangetype: modify\nadd: aci\n\
             aci: (targetattr=\"objectClass\")(version 3.0; acl \"classes\"; allow (read,search) userdn=\"ldap:///all\";)\n"
        ));
        locks::configure_from_example("389-ds.conf", "");
        let _follower = start("");
        dsidm(&format!("role unlock cn=guests,{suffix}"));
        then("cy");
    });
}

#[test]
#[ignore = "needs root"]
fn active_directorys_numbers_tell_of_changes_and_a_listing_of_deletions() {
    on_node(|| {
        let _samba = active_directory::start_samba();
        let users = "CN=Users,DC=example,DC=com";
        let modify = |ldif: &str| {
            active_directory::as_admin("printf %s \"$ldif\" | ldapmodify -a $as")
                .env("ldif", ldif)
                .ok()
        };
        modify(&format!(
            "dn: CN=reader,{users}\nobjectClass: user\nsAMAccountName: reader\n\n\
             dn: OU=Away,DC=example,DC=com\nobjectClass: organizationalUnit\n"
        ));
        // An ordinary account, which is not shown deleted entries.
        sh("samba-tool user setpassword reader --newpassword=Reader-passw0rd -s /tmp/dc/etc/smb.conf
            samba-tool user enable reader -s /tmp/dc/etc/smb.conf")
        .ok();
        let filter = format!("(&(objectClass=user)(memberOf=CN=lab,{users}))");
        let base =
            Slapd::config("ldap://127.0.0.1").replace("ou=groups,dc=example,dc=local", users);
        write_secret("Reader-passw0rd");
        configure(
            &base.replace("posixGroup", "group"),
            &format!(
                "ldap_ad = true\nldap_offset = 10000\nldap_base = {users}\nldap_filter = {filter}\nldap_home_dir = true\n\
                 ldap_bind_dn = reader@example.com\nldap_bind_password_file = /etc/nsscache.secret"
            ),
        );
        let _follower = start("");
        for (cn, change, members) in [
            ("Bob", "modify\nreplace: userAccountControl\nuserAccountControl: 546", "future,jdoe"),
            ("Future", "modrdn\nnewrdn: CN=Later\ndeleteoldrdn: 1", "future,jdoe"),
            ("lab", &*format!("modify\nadd: member\nmember: CN=Cy,{users}"), "cy,future,jdoe"),
            ("Later", "delete", "cy,jdoe"),
            (
                "Cy",
                "modrdn\nnewrdn: CN=Cy\ndeleteoldrdn: 1\nnewsuperior: OU=Away,DC=example,DC=com",
                "jdoe",
            ),
            ("lab", &format!("modify\ndelete: member\nmember: CN=Doe\\, Jane,{users}"), ""),
        ] {
            modify(&format!("dn: CN={cn},{users}\nchangetype: {change}\n"));
            assert_catches_up_with_a_full_sync();
            assert!(
                lines_by_name(&text("group"))["lab"].ends_with(&format!(":{members}")),
                "{change}"
            );
        }
        assert!(!text("passwd").contains("jdoe"));
    });
}

#[test]
#[ignore = "needs root"]
fn scim_is_polled() {
    scim::packages();
    on_node(|| {
        node::install();
        let server = ScimServer::start();
        let create = |n: u32| {
            server.create(
                "User",
                serde_json::json!({"userName": format!("u{n}"), "externalId": format!("500{n}")}),
            )
        };
        create(0);
        super::super::scim::use_server(scim::URL, "maps = passwd\nscim_path_gid = externalId");
        let _follower = start("--every 100ms");
        create(1);
        wait_until("she has come", || text("passwd").contains("u1:"));
        assert_eq!(log().matches("SCIM has no way to tell of changes").count(), 1, "{}", log());
    });
}
