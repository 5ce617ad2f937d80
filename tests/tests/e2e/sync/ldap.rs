//! Talking to OpenLDAP.

use std::fs;
use std::net::TcpListener;

use rig::node::{self, on_node};
use rig::slapd::{ADMIN, PASSWORD, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, samples, sh};

use super::*;

/// Where we differ from what nsscache wrote.
const FIXED: &[(&str, &str, &str)] = &[
    ("gecos-colon-newline", "passwd", "colon:x:10070:10000:Ops  Night Shift:/home/colon:/bin/bash"),
    (
        "gecos-colon-newline",
        "passwd",
        "newline:x:10071:10000:Line One Line Two:/home/newline:/bin/bash",
    ),
    (
        "shadow-fields",
        "shadow",
        "mustchange:*:0::::::\nminusone:*:19000:::7:::\naged:*:19000:0:99999:7:::",
    ),
    ("ids", "passwd", "dupsecond"),
    ("ids", "shadow", "dupsecond"),
    ("ids", "group", "dupg2"),
];

#[test]
#[ignore = "needs root"]
fn the_samples_inputs_give_the_right_files() {
    on_node(|| {
        node::install();
        let inputs: Vec<_> =
            samples().into_iter().filter(|sample| sample.join("input.ldif").exists()).collect();
        assert_eq!(inputs.len(), 9);
        for sample in inputs {
            let slapd = Slapd::start(&fs::read_to_string(sample.join("input.ldif")).unwrap(), "");
            configure(&Slapd::config(&slapd.uri), "");
            sync();
            let name = sample.file_name().unwrap().to_str().unwrap();
            assert_matches_sample(name, FIXED);
            if name == "sshkeys" {
                let theirs =
                    lines_by_name(&fs::read_to_string(sample.join("sshkey.cache")).unwrap());
                for user in ["three", "opts", "apos", "utf", "nokeys"] {
                    assert_eq!(
                        lines_by_name(&text("sshkey"))[user],
                        theirs[user],
                        "spelt as Python does"
                    );
                }
            }
            fs::remove_dir_all("/etc/nsscache").unwrap();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn add_sync_log_in_delete_sync_refused() {
    let debians_module = built::downloaded("libnss-cache");
    on_node(|| {
        node::install();
        let key = KeyPair::new("ann");
        let slapd = Slapd::start(
            &[TREE, &many_users(1), &group("lab", 10_000, "memberUid: ann\nmemberUid: daemon\n")]
                .concat(),
            "",
        );
        let example =
            fs::read_to_string(built::project().join("deploy/examples/ldap.conf")).unwrap();
        configure(
            &example.replace("dc=com", "dc=local"),
            &format!("ldap_uri = {}\nldap_bind_dn = {ADMIN}", slapd.uri),
        );
        fs::write("/etc/nsscache.secret", format!("{PASSWORD}\n")).unwrap();
        fs::write("/etc/passwd.cache.ixname", "ann\x005\0\n").unwrap();
        let sshd = Sshd::with_key_command("");

        slapd.modify(&user(
            "uid=ann",
            "ann",
            10_001,
            &format!("sshPublicKey: {}\nuserPassword: {{CRYPT}}$6$s$h\n", key.line()),
        ));
        assert_eq!(sync(), "");
        assert_eq!(sshd.login("ann", &key, "id -Gn").as_deref(), Some("lab\n"));
        assert_eq!(
            sh("getent shadow ann; stat -c %a /etc/shadow.cache /etc/shadow.cache.idx").ok(),
            "ann:$6$s$h:::::::\n640\n440\n"
        );
        let by_debians = "dpkg-deb -x $deb /tmp/c; LD_LIBRARY_PATH=$(echo /tmp/c/usr/lib/*) id ann";
        assert_eq!(
            sh(by_debians).env("deb", &debians_module).ok(),
            "uid=10001(ann) gid=10000(lab) groups=10000(lab)\n"
        );

        slapd.modify("dn: uid=ann,ou=users,dc=example,dc=local\nchangetype: delete\n");
        // The group still lists her, so the second run has to remember that she was a user.
        for _ in 0..2 {
            sync();
            assert_eq!(sshd.login("ann", &key, "true"), None);
            assert_eq!(sh("grep -l ann /etc/*.cache /etc/*.cache.idx").run().stdout, "");
            assert_eq!(sh("getent group lab").ok(), "lab:*:10000:daemon\n");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_search_is_paged_to_its_end_or_changes_nothing() {
    on_node(|| {
        node::install();
        let slapd =
            Slapd::start(&[TREE, &many_users(2_500), &group("lab", 10_000, "")].concat(), "");
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let silent = format!("ldap://{}", silent.local_addr().unwrap());
        let dropping = proxy::start(200_000, |_| None);
        let anonymous = Slapd::config(&slapd.uri);
        let admin = format!("{anonymous}ldap_bind_dn = {ADMIN}\nldap_bind_password = {PASSWORD}\n");

        configure(
            &admin,
            &format!(
                "ldap_timelimit = 3\nldap_uri = ldap://127.0.0.1:1, {dropping} {silent} {}",
                slapd.uri
            ),
        );
        assert!(sync().contains("trying the next server"));
        assert_eq!(text("passwd").lines().count(), 2_500);

        slapd.modify(&user("uid=new", "new", 30_000, ""));
        configure(&anonymous, "");
        assert_fails_unchanged("size limit");
        for (change, cause) in [
            (&*format!("ldap_uri = {dropping}"), "connection was lost"),
            (&format!("ldap_uri = {silent}\nldap_timelimit = 0.2"), "timed out"),
            ("ldap_uri = ldap://127.0.0.1:1", "trying again"),
            ("ldap_bind_password = hunter2", "invalid credentials"),
            ("ldap_bind_password =", "take us for anonymous"),
            ("ldap_base = ou=nowhere,dc=example,dc=local", "no such base"),
            ("ldap_filter = (uid=", "not a valid LDAP filter"),
            ("ldap_use_sasl = True", "SASL is not supported"),
            ("ldap_uri = ldap:host", "not of the form"),
            ("source = http", "the source \"http\" is not supported"),
            ("maps = passwd, automount", "the map \"automount\" is not supported"),
            ("ldap_base = dc=example,dc=local", "set ldap_scope = sub"),
            ("ldap_filter = (objectClass=user)", "uses Active Directory's classes"),
        ] {
            configure(&admin, change);
            assert!(!assert_fails_unchanged(cause).stderr.contains("hunter2"));
        }
        configure(&admin, "ldap_bind_password =\nldap_use_sasl = False\nldap_uri = ldap:///");
        ctl(&["sync"]).env("NSSCACHE_LDAP_BIND_PASSWORD", PASSWORD).ok();
        assert_eq!(text("passwd").lines().count(), 2_501);
    });
}

#[test]
#[ignore = "needs root"]
fn tls_is_verified_unless_the_site_says_otherwise() {
    on_node(|| {
        node::install();
        sh("new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.key -out $name.pem \"$@\"; }
            signed='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
            new ca; new other; new own -addext subjectAltName=IP:127.0.0.1
            new server $signed -addext subjectAltName=IP:127.0.0.1; new client $signed; mkdir cas; cp ca.pem cas/0a1b2c3d.0")
        .current_dir("/tmp")
        .ok();
        let ldif = [TREE, &many_users(1), &group("lab", 10_000, "")].concat();
        let start = |name: &str, more: &str| {
            Slapd::start(
                &ldif,
                &format!(
                    "TLSCertificateFile /tmp/{name}.pem\nTLSCertificateKeyFile /tmp/{name}.key\nsecurity tls=1\n{more}"
                ),
            )
        };
        let try_each = |cases: &[(&str, Option<&str>)]| {
            for (changes, cause) in cases {
                for base in [
                    Slapd::config("ldaps://127.0.0.1"),
                    Slapd::config("ldap://127.0.0.1") + "ldap_tls_starttls = True\n",
                ] {
                    let scheme = if base.contains("ldaps:") { "ldaps" } else { "ldap" };
                    configure(&base, &changes.replace("SCHEME", scheme));
                    match cause {
                        Some(cause) => drop(assert_fails_unchanged(cause)),
                        None => drop(sync()),
                    }
                }
            }
        };

        let slapd = start("server", "");
        try_each(&[
            ("ldap_tls_cacertfile = /tmp/ca.pem", None),
            ("ldap_tls_cacertdir = /tmp/cas", None),
            ("", Some("certificate")),
            ("ldap_tls_cacertfile = /tmp/other.pem", Some("certificate")),
            (
                "ldap_tls_cacertfile = /tmp/ca.pem\nldap_uri = SCHEME://localhost",
                Some("not valid for name"),
            ),
            ("ldap_tls_require_cert = never", None),
        ]);
        configure(&Slapd::config(&slapd.uri), "ldap_tls_starttls = False");
        assert_fails_unchanged("requires TLS");
        drop(slapd);

        let slapd = start("own", "");
        try_each(&[
            ("ldap_tls_cacertfile = /tmp/own.pem", None),
            ("ldap_tls_cacertfile = /tmp/ca.pem", Some("certificate")),
            (
                "ldap_tls_cacertfile = /tmp/own.pem\nldap_uri = SCHEME://localhost",
                Some("not valid for name"),
            ),
        ]);
        drop(slapd);

        let _slapd = start("server", "TLSCACertificateFile /tmp/ca.pem\nTLSVerifyClient demand");
        try_each(&[
            (
                "ldap_tls_cacertfile = /tmp/ca.pem\nldap_tls_certfile = /tmp/client.pem\nldap_tls_keyfile = /tmp/client.key",
                None,
            ),
            ("ldap_tls_cacertfile = /tmp/ca.pem", Some("fetching")),
        ]);
    });
}
