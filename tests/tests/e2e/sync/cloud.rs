//! The examples for Okta and Google, on a slapd that has their entries, and SCIM with no ids and no fixed token.

use rig::mock::{self, reply};
use rig::node::{self, on_node};
use rig::scim::{self, ScimServer};
use rig::slapd::{ADMIN, PASSWORD, SUFFIX};
use rig::{built, https};
use serde_json::json;

use super::*;

const SCHEMA: &str =
    "attributetype ( 2.25.1 NAME 'suspended' SYNTAX 1.3.6.1.4.1.1466.115.121.1.15 )\n";

fn use_example(name: &str, suffix: &str, changes: &str) {
    let example = fs::read_to_string(built::project().join("deploy/examples").join(name)).unwrap();
    configure(&example.replace(suffix, SUFFIX), &format!("files_dir = /etc/nsscache\n{changes}"));
}

fn names(map: &str) -> String {
    Vec::from_iter(lines_by_name(&text(map)).into_keys()).join(" ")
}

#[test]
#[ignore = "needs root"]
fn oktas_users_get_accounts_and_their_status_locks_them() {
    on_node(|| {
        node::install();
        let user = |(login, status): (&str, &str)| {
            format!(
                "dn: uid={login},ou=users,{SUFFIX}\nobjectClass: inetOrgPerson\nobjectClass: extensibleObject\nuid: {login}\n\
                 cn: A B\nsn: B\nmail: {login}\nuniqueIdentifier: 00u{}\norganizationalStatus: {status}\n\n",
                &login[..2]
            )
        };
        let users = [("Ann@a.org", "ACTIVE"), ("bob@a.org", "LOCKED_OUT"), ("cy@a.org", "STAGED")]
            .map(user)
            .concat();
        let group = format!(
            "dn: cn=HPC Users,ou=groups,{SUFFIX}\nobjectClass: groupOfUniqueNames\nobjectClass: extensibleObject\n\
             cn: HPC Users\nuniqueIdentifier: 00g1\nuniqueMember: uid=Ann@a.org,ou=users,{SUFFIX}\n"
        );
        let slapd = Slapd::start(&[TREE, &users, &group].concat(), "");
        write_secret(PASSWORD);
        use_example(
            "okta.conf",
            "dc=example,dc=okta,dc=com",
            &format!("ldap_uri = {}\nldap_bind_dn = {ADMIN}", slapd.uri),
        );
        assert_eq!(sync(), "");
        assert_eq!([names("passwd"), names("shutout")], ["ann bob cy", "cy"]);
        assert!(text("group").ends_with(":ann\n") && text("identity").contains("\nid=00uan:ann\n"));

        let before = text("passwd");
        slapd.modify(&replacing("uid=Ann@a.org", "organizationalStatus", "SUSPENDED"));
        slapd.modify(
            &(dn("uid=bob@a.org") + "changetype: modrdn\nnewrdn: uid=rob@b.org\ndeleteoldrdn: 1\n"),
        );
        sync();
        assert_eq!([text("passwd"), names("shutout")], [&*before, "ann cy"]);
    });
}

#[test]
#[ignore = "needs root"]
fn googles_users_get_our_ids_and_are_shut_out_when_suspended_or_left_out() {
    on_node(|| {
        node::install();
        https::make_certificates();
        // Google's own ids can be the same, and too large.
        let user = |name: &str| {
            format!(
                "dn: uid={name},ou=users,{SUFFIX}\nobjectClass: inetOrgPerson\nobjectClass: posixAccount\n\
                 objectClass: extensibleObject\nuid: {name}\ncn: {name}\nsn: B\nmail: {name}@a.org\nuidNumber: 9999999999\n\
                 gidNumber: 9999999999\nhomeDirectory: /home/{name}\nloginShell: /bin/bash\n\n"
            )
        };
        let group = |name: &str, member: &str| {
            format!(
                "dn: cn={name},ou=groups,{SUFFIX}\nobjectClass: groupOfNames\ncn: {name}\nmember: {member},{SUFFIX}\n\n"
            )
        };
        let entries = [
            TREE.into(),
            user("ann"),
            user("bob"),
            user("cy"),
            group("all", "cn=lab,ou=groups"),
            group("lab", "uid=cy,ou=users"),
        ];
        let (folder, ca) = (https::FOLDER, https::CA_FILE);
        let tls = format!(
            "TLSCACertificateFile {ca}\nTLSCertificateFile {folder}/server.crt\nTLSCertificateKeyFile {folder}/server.key\n\
             TLSVerifyClient demand\n"
        );
        let slapd = Slapd::start(&entries.concat(), &[SCHEMA, &tls].concat());
        let own = format!(
            "ldap_tls_certfile = {folder}/client.crt\nldap_tls_keyfile = {folder}/client.key\nldap_tls_cacertfile = {ca}"
        );
        use_example(
            "google.conf",
            "dc=example,dc=com",
            &format!("ldap_uri = ldaps://127.0.0.1\n{own}"),
        );
        assert_eq!(sync(), "");
        assert!(
            text("passwd").starts_with("ann:x:20") && text("group").matches(":cy\n").count() == 2
        );
        slapd.modify(
            &(replacing("uid=ann", "suspended", "true") + &dn("uid=bob") + "changetype: delete\n"),
        );
        sync();
        assert_eq!(names("shutout"), "ann bob");
    });
}

#[test]
#[ignore = "needs root"]
fn scim_gets_its_token_by_client_credentials_and_its_users_get_ids() {
    scim::packages();
    on_node(|| {
        node::install();
        let server = ScimServer::start();
        let ann = server.create("User", json!({"userName": "Ann@a.org", "externalId": "12345"}));
        server.create("Group", json!({"displayName": "HPC Users", "members": [{"value": ann}]}));
        // As Okta's by default, this client is registered to send its secret in a header: `id:a%26b`.
        let requests =
            mock::serve(8766, |request| match request.contains(": Basic aWQ6YSUyNmI=\n") {
                true => reply(
                    200,
                    "",
                    json!({"access_token": "t0ken", "token_type": "Bearer", "expires_in": "60"}),
                ),
                false => reply(401, "", json!({"error": "invalid_client"})),
            });
        let config = "[DEFAULT]\nsource = scim\nmaps = passwd, group\nfiles_dir = /etc/nsscache\ntimestamp_dir = /var/lib/nsscache
assign_ids = 5000-9999\nscim_token_url = http://127.0.0.1:8766/token\nscim_client_id = id
scim_client_secret_file = /etc/nsscache.secret\nscim_scope = users.read groups.read";
        configure(config, &format!("scim_base_url = {}", scim::URL));
        write_secret("a&b\r\n");
        assert_eq!(sync(), "");
        assert!(
            names("group") == "ann hpc-users"
                && text("group").ends_with(":ann\n")
                && !text("passwd").contains("12345")
        );
        assert!(
            requests
                .try_iter()
                .last()
                .unwrap()
                .ends_with("\ngrant_type=client_credentials&scope=users.read+groups.read")
        );
        write_secret("wrong");
        assert_fails_unchanged(
            "getting a token from http://127.0.0.1:8766/token: HTTP 401: invalid_client",
        );
    });
}
