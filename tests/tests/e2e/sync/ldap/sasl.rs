//! Binding by a certificate, a socket's owner, or Kerberos.

use std::net::TcpStream;

use rig::{Background, wait_until};

use super::*;

/// Shows the directory to the identities that the tests bind as, and to nobody else.
fn start() -> Slapd {
    start_with("")
}

fn start_with(further: &str) -> Slapd {
    make_certificates("");
    let settings = format!(
        "{further}\n{}TLSCACertificateFile /tmp/ca.pem\nTLSVerifyClient try\nsasl-host server.test
access to * by dn.exact=cn=client read by dn.exact=uid=sync,cn=gssapi,cn=auth read
  by dn.exact=gidNumber=0+uidNumber=0,cn=peercred,cn=external,cn=auth read by * auth\n",
        serving("server")
    );
    Slapd::start_also_on("ldapi://%2Ftmp%2Fs", &small_directory(), &settings)
}

fn use_sasl(mechanism: &str, changes: &str) {
    let sasl = format!("ldap_use_sasl = True\nldap_sasl_mech = {mechanism}\n");
    let base = Slapd::config("ldaps://server.test") + "ldap_tls_cacertfile = /tmp/ca.pem\n";
    configure(&(base + &sasl), changes);
}

const STARTTLS: &str = "ldap_uri = ldap://server.test\nldap_tls_starttls = on";

#[test]
#[ignore = "needs root"]
fn external_binds_by_a_certificate_or_over_a_socket() {
    on_node(|| {
        node::install();
        let _slapd = start();
        let client = "ldap_tls_certfile = /tmp/client.pem\nldap_tls_keyfile = /tmp/client.key";
        for changes in [client, &format!("{client}\n{STARTTLS}"), "ldap_uri = ldapi:///tmp/s"] {
            use_sasl("EXTERNAL", changes);
            assert_eq!(names_synced_anew(), ["u0"], "{changes}");
        }
        for (changes, cause) in [
            (&*format!("{client}\nldap_use_sasl = False"), "access denied"),
            (&format!("{client}\nldap_sasl_authzid = dn:{ADMIN}"), "ldap_sasl_authzid"),
            (&format!("{client}\nldap_uri = ldap://server.test"), "needs TLS"),
            ("", "ldap_tls_certfile"),
        ] {
            use_sasl("EXTERNAL", changes);
            assert_fails_at_once(cause);
        }
    });
}

/// It knows slapd, whose keys are in the machine's keytab, and `sync`, with `/tmp/sync.keytab`.
fn start_kdc() -> Background {
    let settings = "[libdefaults]\ndefault_realm = TEST\ndns_lookup_kdc = false\nrdns = false
        dns_canonicalize_hostname = false\n[realms]\nTEST = {\nkdc = 127.0.0.1
        database_name = /tmp/kdc\nkey_stash_file = /tmp/stash\n}\n";
    fs::write("/etc/krb5.conf", settings).unwrap();
    sh("rm -f /etc/krb5kdc/kdc.conf /etc/krb5.keytab; kdb5_util create -s -P master
        add() { kadmin.local addprinc -randkey $1; kadmin.local ktadd -k $2 $1; }
        add ldap/server.test /etc/krb5.keytab; add sync /tmp/sync.keytab")
    .ok();
    let kdc = sh("exec krb5kdc -n 2>/dev/null").in_background();
    wait_until("the KDC listens", || TcpStream::connect("127.0.0.1:88").is_ok());
    kdc
}

#[test]
#[ignore = "needs root"]
fn gssapi_binds_by_a_keytab_or_a_ticket_and_never_in_the_clear() {
    on_node(|| {
        node::install();
        let (_kdc, slapd) = (start_kdc(), start());
        use_sasl("gssapi", "");
        assert_fails_at_once(
            "run kinit, or name a keytab in ldap_krb5_keytab or KRB5_CLIENT_KTNAME",
        );
        for cache in ["KRB5CCNAME=MEMORY:", ""] {
            let _ = fs::remove_dir_all("/etc/nsscache");
            sh(&format!("{cache} KRB5_CLIENT_KTNAME=/tmp/sync.keytab nsscachectl sync")).ok();
            assert!(text("passwd").starts_with("u0:") && text("group").starts_with("lab:"));
        }

        sh("kdestroy; kinit -k -t /tmp/sync.keytab sync").ok();
        for changes in ["", STARTTLS, "ldap_sasl_authzid = u:sync", "ldap_uri = ldap://server.test"]
        {
            use_sasl("GSSAPI", changes);
            assert_eq!(names_synced_anew(), ["u0"], "{changes}");
        }
        for (changes, cause) in [
            ("ldap_uri = ldaps://127.0.0.1", "ldap/127.0.0.1"),
            (&format!("ldap_sasl_authzid = dn:{ADMIN}"), "ldap_sasl_authzid"),
        ] {
            use_sasl("GSSAPI", changes);
            assert_fails_at_once(cause);
        }

        drop(slapd);
        let _slapd = start_with("sasl-secprops maxssf=1");
        use_sasl("GSSAPI", "ldap_uri = ldap://server.test");
        assert_fails_at_once("offers no encryption");
    });
}
