//! Whom we trust, and how we get there.

use super::*;

const TRUSTING: &str = "ldap_tls_cacertfile = /tmp/ca.pem";

fn start(name: &str, more: &str) -> Slapd {
    Slapd::start(&small_directory(), &format!("{}security tls=1\n{more}", serving(name)))
}

/// Each change, by LDAPS and by StartTLS, with the cause if it has to fail.
#[track_caller]
fn try_each(cases: &[(&str, Option<&str>)]) {
    for (changes, cause) in cases {
        for (scheme, more) in [("ldaps", ""), ("ldap", "ldap_tls_starttls = True\n")] {
            let base = Slapd::config(&format!("{scheme}://127.0.0.1")) + more;
            configure(&base, &changes.replace("SCHEME", scheme));
            match cause {
                Some(cause) => assert_fails_at_once(cause),
                None => assert_eq!(sync(), ""),
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn tls_is_verified_unless_the_site_says_otherwise() {
    on_node(|| {
        node::install();
        make_certificates("new other; new own $named; mkdir cas; cp ca.pem cas/0a1b2c3d.0");
        let untrusted = Some("certificate, in ldap_tls_cacertfile");

        let slapd = start("server", "");
        try_each(&[
            (TRUSTING, None),
            ("ldap_tls_cacertdir = /tmp/cas", None),
            ("", untrusted),
            ("ldap_tls_require_cert =", untrusted),
            ("ldap_tls_cacertfile = /tmp/other.pem", untrusted),
            (&format!("{TRUSTING}\nldap_uri = SCHEME://localhost"), Some("not valid for name")),
            ("ldap_tls_require_cert = never", None),
        ]);
        configure(&Slapd::config(&slapd.uri), "ldap_tls_starttls = False");
        assert_fails_at_once("requires TLS");
        let emptied = Slapd::config(&slapd.uri).replace("[group]", "[group]\nldap_tls_starttls =");
        configure(&format!("{emptied}ldap_tls_starttls = on"), TRUSTING);
        sync();
        drop(slapd);

        let slapd = start("own", "");
        try_each(&[
            ("ldap_tls_cacertfile = /tmp/own.pem", None),
            (TRUSTING, untrusted),
            (
                "ldap_tls_cacertfile = /tmp/own.pem\nldap_uri = SCHEME://localhost",
                Some("not valid for name"),
            ),
        ]);
        drop(slapd);

        let slapd = Slapd::start(&small_directory(), "");
        configure(&Slapd::config(&slapd.uri), "ldap_tls_starttls = True");
        assert_fails_at_once("ldap_tls_starttls");
    });
}

#[test]
#[ignore = "needs root"]
fn unusual_certificates_work_or_are_named_as_the_cause() {
    on_node(|| {
        node::install();
        make_certificates(
            "version_1() {
                 openssl req -newkey rsa:2048 -nodes -subj /CN=$2 -keyout $1.key | openssl x509 -req -CA ca.pem -CAkey ca.key -out $1.pem
             }
             version_1 old-client old; version_1 old-server 127.0.0.1
             new stranger; new nameless $signed -subj /CN=server.test
             curve=P-521; new p521 $signed $named; new p521-ca
             new of-p521-ca -CA p521-ca.pem -CAkey p521-ca.key -addext basicConstraints=CA:FALSE $named",
        );
        let only_1_2 = "TLSCipherSuite NORMAL:-VERS-TLS1.3";
        let by_name = format!("{TRUSTING}\nldap_uri = SCHEME://server.test");
        for (name, more, changes, cause) in [
            ("p521", "", TRUSTING, None),
            ("of-p521-ca", "", "ldap_tls_cacertfile = /tmp/p521-ca.pem", None),
            ("server", only_1_2, TRUSTING, None),
            ("p521", only_1_2, TRUSTING, None),
            ("nameless", "", &by_name, Some("subjectAltName")),
            ("old-server", "", TRUSTING, Some("version 3")),
            ("old-server", "", "ldap_tls_require_cert = never", None),
        ] {
            let _slapd = start(name, more);
            try_each(&[(changes, cause)]);
        }

        let showing = |name| {
            format!(
                "{TRUSTING}\nldap_tls_certfile = /tmp/{name}.pem\nldap_tls_keyfile = /tmp/{name}.key"
            )
        };
        for version in ["", only_1_2] {
            let demand =
                format!("TLSCACertificateFile /tmp/ca.pem\nTLSVerifyClient demand\n{version}");
            let _slapd = start("server", &demand);
            try_each(&[
                (&showing("client"), None),
                (&showing("old-client"), None),
                (&showing("p521"), Some("the key is not")),
            ]);
            // slapd hangs up without a word, as it might for any other reason.
            for changes in [TRUSTING, &showing("stranger")] {
                configure(&Slapd::config("ldaps://127.0.0.1"), changes);
                assert_fails_unchanged("ldap_tls_certfile");
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn libldaps_settings_fill_in_but_never_turn_verification_off() {
    on_node(|| {
        node::install();
        make_certificates(
            "new other; mkdir cas; cp ca.pem cas/; echo TLS_CACERT /tmp/ca.pem >named.conf",
        );
        let _slapd = start("server", "TLSCACertificateFile /tmp/ca.pem\nTLSVerifyClient demand");
        let client = "TLS_CERT /tmp/client.pem\nTLS_KEY /tmp/client.key\n";
        let (ca, other) = ("# Ours\n tls_cacert \t/tmp/ca.pem \r\n", "TLS_CACERT /tmp/other.pem");
        let by_variables = "LDAPTLS_CERT=/tmp/client.pem LDAPTLS_KEY=/tmp/client.key";
        for (ldap_conf, ldaprc, variables, ours, works) in [
            (ca, client, "", "", true),
            (ca, "", by_variables, "", true),
            ("TLS_CACERTDIR /tmp/cas", client, "", "", true),
            (other, client, "LDAPTLS_CACERT=/tmp/ca.pem", "", true),
            (other, client, "LDAPCONF=/tmp/named.conf", "", true),
            (other, client, "SSL_CERT_FILE=/tmp/ca.pem", "", true),
            (other, client, "", TRUSTING, true),
            (ca, client, "", "ldap_tls_cacertfile = /tmp/other.pem", false),
            (ca, client, "LDAPNOINIT=1", "", false),
            ("TLS_REQCERT never", client, "LDAPTLS_REQCERT=never", "", false),
        ] {
            fs::write("/etc/ldap/ldap.conf", ldap_conf).unwrap();
            fs::write("/root/.ldaprc", ldaprc).unwrap();
            configure(&Slapd::config("ldaps://127.0.0.1"), ours);
            let ran = sh(&format!("{variables} nsscachectl sync")).run();
            let outcome = (ran.code == Some(0), ran.stderr.contains("invalid peer certificate"));
            assert_eq!(outcome, (works, !works), "{ldap_conf} {variables} {ours}: {ran:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn each_uri_that_ldapsearch_takes_reaches_the_server() {
    on_node(|| {
        node::install();
        make_certificates("mkdir /run/slapd");
        let more = "ldaps://[::1] ldap://[::1]:3890 ldapi:/// ldapi://%2Ftmp%2Fs";
        let _slapd = Slapd::start_also_on(more, &small_directory(), &serving("server"));
        for uri in more.split(' ').chain([
            "LDAPS://[0:0::1]:636/",
            "ldaps://SERVER.test",
            "ldap://",
            "ldap://:389",
            "ldap://127.1",
            "<URL:ldap://localhost/>",
            "ldap://[::1]:1,ldaps://[::1]",
        ]) {
            sh("LDAPTLS_CACERT=/tmp/ca.pem ldapsearch -x -H \"$uri\" -b '' -s base")
                .env("uri", uri)
                .ok();
            configure(&Slapd::config(uri), TRUSTING);
            assert_eq!(names_synced_anew(), ["u0"], "{uri}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_password_that_leaves_the_machine_without_tls_gets_a_warning() {
    on_node(|| {
        node::install();
        make_certificates("");
        let _slapd = Slapd::start(&small_directory(), &serving("server"));
        save_secret(PASSWORD);
        let bind =
            format!("ldap_bind_dn = {ADMIN}\nldap_bind_password_file = /etc/nsscache.secret");
        for (uri, changes, warns) in [
            ("ldap://server.test", "ldap_tls_starttls = off", true),
            ("ldaps://server.test ldap://server.test", "ldap_tls_starttls = off", true),
            ("ldap://server.test", "", false),
            ("ldap://server.test", "ldap_tls_starttls = on", false),
            ("ldap://server.test", "ldap_bind_dn =", false),
            ("ldaps://server.test", "", false),
            ("ldap://localhost ldap://127.0.0.1", "", false),
        ] {
            configure(&format!("{}{TRUSTING}\n{bind}", Slapd::config(uri)), changes);
            let warnings = sync().matches("the password travels to ldap://server.test").count();
            assert_eq!(warnings, usize::from(warns), "{uri} {changes}");
        }
    });
}
