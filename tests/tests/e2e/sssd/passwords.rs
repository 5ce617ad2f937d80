//! `nsscache-password`, through real PAM.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rig::domain::{self, Domain, PASSWORD, person};
use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh, wait_until};

use super::install;
use crate::machine::{Syslog, ctl, login_settings};
use crate::sync::{configure, lab, user};

/// Whether `command` takes the password when `caller` runs it.
fn takes(caller: &str, command: &str, password: &str) -> bool {
    let script = format!(
        "printf '%s\\n' \"$password\" | setpriv --reuid=$(id -u \"$caller\") --regid=$(id -g \"$caller\") --clear-groups {command}"
    );
    sh(&script).envs([("caller", caller), ("password", password)]).run().code == Some(0)
}

#[test]
#[ignore = "needs root"]
fn kerberos_checks_a_password_for_each_service_and_nothing_else_passes_for_it() {
    domain::packages();
    on_node(|| {
        install();
        let people = [
            person("Wren Oak", 2001, ""),
            person("ann", 2002, ""),
            person("new", 2003, "pwdLastSet: 0\n"),
            person("moved", 2004, ""),
        ];
        let mut domain = Domain::start(&people.concat());
        let example =
            fs::read_to_string(format!("{}/deploy/examples/active-directory.conf", node::PROJECT))
                .unwrap();
        configure(&example.replace("dc=example,dc=com", domain::BASE), "name_blank = _");
        sh("nsscachectl sync; useradd local; echo local:own | chpasswd; echo 'ALL ALL=(ALL) ALL' >>/etc/sudoers").ok();
        let before = login_settings();
        sh("nsscachectl enable --passwords").ok();
        let (_sshd, syslog) = (Sshd::start(), Syslog::listen());
        let _socket = sh("exec systemd-socket-activate -l /run/nsscache-password.socket -a --inetd nsscache-password --serve 2>/dev/null").in_background();
        wait_until("the socket is there", || {
            sh("chmod 666 /run/nsscache-password.socket").run().code == Some(0)
        });

        for (password, is_right) in [(PASSWORD, true), ("wrong", false), ("", false)] {
            let answers = [
                Sshd::admits_password("wren_oak", password),
                takes("ann", "su wren_oak -c true", password),
                takes("wren_oak", "sudo -kS true", password),
                takes("wren_oak", "pamtester locker wren_oak authenticate setcred", password),
            ];
            assert_eq!(
                answers,
                [is_right; 4],
                "{password:?}: {:?}",
                syslog.lines_of("nsscache-password")
            );
        }
        assert!(Sshd::admits_password("local", "own") && !Sshd::admits_password("local", PASSWORD));
        assert!(!syslog.lines_of("nsscache-password").concat().contains(PASSWORD));

        let refuses = |caller, user: &str, cause: &str| {
            assert!(
                !takes(caller, &format!("pamtester locker {user} authenticate"), PASSWORD),
                "{user}"
            );
            let logged = syslog.lines_of("nsscache-password").concat();
            assert!(logged.contains(cause), "{user}: {logged}");
        };
        refuses("ann", "wren_oak", "only its own password");
        refuses("root", "new", "kpasswd");
        // Active Directory answers for `moved$` where there is no `moved`.
        domain.modify(&format!(
            "dn: {}\nchangetype: delete\n\n{}",
            domain::dn("moved"),
            person("moved$", 2005, "userAccountControl: 4096\n")
                .replace("objectClass: user", "objectClass: computer")
        ));
        refuses("root", "moved", "the KDC takes moved@");
        // No variable of the caller's leads to another KDC.
        sh(&format!("printf {PASSWORD} | KRB5_CONFIG=/dev/null PAM_USER=ann PAM_SERVICE=su nsscache-password")).ok();
        // To a node with other keys, the KDC is an impostor.
        sh(r"mv /etc/krb5.keytab /etc/kept; printf 'addent -password -p host/node1.ad.example.test -k 1 -e aes256-cts\nx\nwkt /etc/krb5.keytab\n' | ktutil").ok();
        refuses("root", "ann", "verifying the KDC's answer");
        fs::remove_file("/etc/krb5.keytab").unwrap();
        refuses("root", "ann", "/etc/krb5.keytab");
        domain.stop();
        sh("nsscachectl deny ann").ok();
        refuses("root", "ann", "has shut this user out");

        sh("nsscachectl allow ann; nsscachectl disable").ok();
        let of_pam =
            |all: &str| String::from_iter(all.lines().filter(|it| it.contains("/etc/pam.d")));
        assert_eq!(of_pam(&login_settings()), of_pam(&before));
    });
}

#[test]
#[ignore = "needs root"]
fn a_bind_checks_it_over_verified_tls_alone_and_keys_go_on_while_the_server_hangs() {
    on_node(|| {
        install();
        sh("cd /tmp; for name in server other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout $name.key -out $name.pem; done")
        .ok();
        let key = KeyPair::new("jdoe");
        let own =
            format!("homeDirectory: /tmp\nuserPassword: s3cret\nsshPublicKey: {}\n", key.line());
        let policy = format!(
            "dn: cn=policy,{SUFFIX}\nobjectClass: device\nobjectClass: pwdPolicy\ncn: policy\npwdAttribute: userPassword\npwdMustChange: TRUE\n\n"
        );
        let users = user("uid=jdoe", "jdoe", 10_001, &own)
            + &user(
                "uid=reset",
                "reset",
                10_002,
                "homeDirectory: /r\nuserPassword: s3cret\npwdReset: TRUE\n",
            );
        let settings = format!(
            "TLSCertificateFile /tmp/server.pem\nTLSCertificateKeyFile /tmp/server.key\nallow bind_anon_dn\nmoduleload ppolicy\noverlay ppolicy\nppolicy_default cn=policy,{SUFFIX}"
        );
        let slapd = Slapd::start(&[TREE, &policy, &users, &lab(&["jdoe"])].concat(), &settings);
        let config =
            Slapd::config(&slapd.uri) + "passwords = ldap\nldap_tls_cacertfile = /tmp/server.pem\n";
        configure(&config, "");
        ctl(&["sync"]).ok();
        ctl(&["enable", "--passwords"]).ok();
        let sshd = Sshd::start();
        assert_eq!(["s3cret", "wrong"].map(|it| Sshd::admits_password("jdoe", it)), [true, false]);

        let check = |user: &str, password: &str| {
            let ran = sh("printf %s \"$password\" | nsscache-password")
                .envs([("password", password), ("PAM_USER", user), ("PAM_SERVICE", "login")])
                .run();
            assert_eq!(ran.code == Some(0), ran.stderr.is_empty());
            ran.stderr
        };
        assert!(
            check("jdoe", "").contains("empty")
                && check("reset", "s3cret").contains("has to be changed")
        );
        assert!(
            check("root", "s3cret").contains("pam_unix")
                && !check("s3cret", "jdoe").contains("s3cret")
        );
        for (change, cause) in [
            ("ldap_tls_cacertfile = /tmp/other.pem", "certificate"),
            ("ldap_tls_require_cert = never", "not verified"),
        ] {
            configure(&config, change);
            assert!(check("jdoe", "s3cret").contains(cause), "{change}");
        }
        // A server that is down is passed over, and one that has said no is the last.
        configure(
            &config,
            &format!("ldap_uri = ldap://127.0.0.1:1 {} ldap://127.0.0.1:2", slapd.uri),
        );
        assert!(
            check("jdoe", "s3cret").is_empty() && check("jdoe", "wrong").contains(":389: binding")
        );

        configure(&config, &format!("ldap_uri = {}", [&*slapd.uri; 30].join(" ")));
        slapd.signal(Signal::SIGSTOP);
        let start = Instant::now();
        assert!(
            check("jdoe", "s3cret").contains("no answer in")
                && start.elapsed() < Duration::from_secs(60)
        );
        assert!(sshd.login("jdoe", &key, "true").is_some());
    });
}
