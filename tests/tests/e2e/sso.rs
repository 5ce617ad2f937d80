//! SSH by single sign-on, through a real issuer, ssh and sshd.

use std::fs;

use rig::kube::{POLICY, write_policy};
use rig::oidc::{self, Provider};
use rig::ssh::{KeyPair, Sshd};
use rig::sso::{self, Authority, HOME, SSH, new_signing_key, on_laptop, sign_in};
use rig::{Run, Site, built, node, sh, wait_until};
use serde_json::{Value, json};

use crate::kube::assert_fails;
use crate::machine::{Syslog, ctl};

const PASSWD: &str = "ann:*:20001:10000::/:/bin/sh\nbob:*:20002:10000::/:/bin/sh\n";

/// With no PAM, only the key command stands between a certificate and an account.
fn start(more: &str) -> (Site, Provider, Sshd, String) {
    built::make_with_programs("install").ok();
    node::use_services("files cache");
    let (site, issuer) = (Site::on_node("/etc/nsscache"), Provider::start(9001, &["ec"]));
    site.write("passwd", PASSWD);
    site.write("group", "lab:*:10000:\n");
    let entry = new_signing_key();
    apply(&[issuer.entry(more), entry.clone()].concat());
    Sshd::configure(
        "AuthorizedKeysCommand /usr/local/bin/nsscache-authkeys %u\nAuthorizedKeysCommandUser nobody\n",
    );
    // The newer sshd has no PAM, and would soon turn away an address that keeps being refused.
    let setting =
        if node::has_newer_programs() { "-oPerSourcePenalties=no" } else { "-oUsePAM=no" };
    (site, issuer, Sshd::start_with(&[setting]), entry)
}

fn apply(item: &str) {
    write_policy(item);
    ctl(&["policy", "apply", "--from", POLICY]).ok();
}

/// Gives her key a certificate for the bearer of `token`, which ssh then offers.
fn certify(authority: &Authority, token: &str, key: &KeyPair) {
    let (status, body) = authority.sign(token, &key.line());
    assert_eq!(status, 200, "{body}");
    let answer: Value = serde_json::from_str(&body).unwrap();
    fs::write(
        key.private().with_file_name("key-cert.pub"),
        answer["certificate"].as_str().unwrap(),
    )
    .unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_valid_certificate_opens_only_her_own_account_and_only_while_the_decision_admits_her() {
    oidc::packages();
    node::on_old_and_new_nodes(|| {
        let (site, issuer, sshd, entry) = start("");
        let (authority, key, syslog) =
            (Authority::start(&issuer), KeyPair::new("ann"), Syslog::listen());
        let admits = |user: &str| sshd.login(user, &key, "true").is_some();
        assert!(!admits("ann"));
        certify(&authority, &issuer.token("ann", json!({})), &key);
        assert_eq!(["ann", "bob", "root"].map(admits), [true, false, false]);
        let line = authority.audit().pop().unwrap();
        let serial = format!("ID ann (serial {})", line["certificate"]["serial"]);
        assert!(
            line["decision"] == "certified"
                && fs::read_to_string("/run/sshd.log").unwrap().contains(&serial),
            "{line}"
        );
        assert_eq!(line["certificate"]["key"], key.fingerprint("sha256"));
        assert!(
            syslog
                .lines_of("nsscache-ssh-ca")
                .iter()
                .any(|it| it.contains("certificate for ann at 127.0.0.1"))
        );

        site.write("shutout", "ann:20001:\n");
        assert!(!admits("ann"));
        site.write("shutout", "");
        ctl(&["deny", "ann"]).ok();
        assert!(!admits("ann"));
        ctl(&["allow", "ann"]).ok();
        assert!(admits("ann"));
        // A later owner of her name, and one of her uid.
        site.write("passwd", "ann:*:20003:10000::/:/bin/sh\ncy:*:20001:10000::/:/bin/sh\n");
        assert_eq!(["ann", "cy"].map(admits), [false; 2]);

        // Whoever has stolen the key still opens no local account, even one that the directory may share.
        sh("echo 'svc:*:1500:1500::/:/bin/sh' >>/etc/passwd").ok();
        site.write(
            "passwd",
            format!("{PASSWD}root:*:0:0::/:/bin/sh\nsvc:*:1500:10000::/:/bin/sh\n"),
        );
        apply(&format!(
            "{}{entry}[[share]]\nuser = 'svc'\n[[share]]\nuser = 'root'\n",
            issuer.entry("")
        ));
        let forge =
            "ssh-keygen -q -I x -n root,0:root,svc,1500:svc,20002:bob -s /run/ssh-ca \"$key\"";
        sh(forge).env("key", key.public()).ok();
        assert_eq!(["root", "svc", "bob"].map(admits), [false, false, true]);

        // Both keys count while the authority moves from one to the other.
        let (next, fresh) = (new_signing_key(), KeyPair::new("ann"));
        apply(&[&*issuer.entry(""), &entry, &next].concat());
        wait_until("it signs with the new key", || {
            certify(&authority, &issuer.token("ann", json!({})), &fresh);
            authority.audit().pop().unwrap()["certificate"]["authority"]
                != line["certificate"]["authority"]
        });
        assert!(admits("bob") && sshd.login("ann", &fresh, "true").is_some());
        // The old one goes even by an edit that has a fault.
        write_policy(&[&*issuer.entry(""), &next, "typo = 1\n"].concat());
        assert_fails(&ctl(&["policy", "apply", "--from", POLICY]).run(), "typo");
        assert!(!admits("bob") && sshd.login("ann", &fresh, "true").is_some());
    });
}

#[test]
#[ignore = "needs root"]
fn the_authority_certifies_nobody_whom_the_decision_refuses_and_nothing_that_it_cannot_log() {
    oidc::packages();
    node::on_node(|| {
        let (site, issuer, _sshd, entry) = start("groups_claim = 'groups'\nadmit_unknown = true");
        site.write("shutout", "bob:20002:\n");
        let partner = Provider::start(9002, &["ec"]);
        let apart = partner.entry("").replace("dir:", "partner:");
        apply(&(issuer.entry("groups_claim = 'groups'\nadmit_unknown = true") + &apart + &entry));
        let (authority, key) = (Authority::start(&issuer), KeyPair::new("ann").line());
        let (good, rsa) = (issuer.token("ann", json!({})), KeyPair::of_type("rsa", "ann").line());
        let cases = [
            (issuer.token("bob", json!({})), &*key, 403, "is disabled"),
            (partner.token("ann", json!({})), &key, 403, "is no --issuer"),
            (issuer.token("root", json!({})), &key, 403, "local account"),
            (issuer.token("guest", json!({})), &key, 403, "has no account"),
            (issuer.token("ann", json!({"aud": "other"})), &key, 403, "audiences"),
            (issuer.token("ann", json!({"exp": 1000})), &key, 403, "has expired"),
            (good[..good.len() - 4].to_owned() + "AAAA", &key, 403, "signature"),
            (good.clone(), &rsa, 400, "no public Ed25519 key"),
            (good.clone(), "", 400, "no public Ed25519 key"),
        ];
        for (token, key, status, cause) in &cases {
            let answer = authority.sign(token, key);
            assert!(answer.0 == *status && answer.1.contains(cause), "{cause}: {answer:?}");
        }
        let audit = authority.audit();
        assert!(audit.len() == cases.len() && audit.iter().all(|it| it["decision"] == "refused"));
        assert!(!json!(audit).to_string().contains(good.split('.').nth(1).unwrap()));

        // A denial for some nodes is theirs to apply, and one for all is the authority's too.
        let denial = "[[login]]\nuser = 'ann'\nallow = false\n";
        apply(&format!("select = {{ host = '*' }}\n{}{entry}{denial}", issuer.entry("")));
        drop(authority);
        let authority = Authority::start(&issuer);
        assert_eq!(authority.sign(&good, &key).0, 200);
        apply(&format!("{}{entry}{denial}", issuer.entry("")));
        wait_until("she is refused", || authority.sign(&good, &key).1.contains("deny user ann"));

        apply(&(issuer.entry("") + &entry));
        drop(authority);
        sh("ln -sf /dev/full /run/ssh-ca.audit").ok();
        let answer = Authority::start(&issuer).sign(&good, &key);
        assert!(answer.0 == 500 && answer.1.contains("audit line"), "{answer:?}");

        sh("nsscachectl enable; cp /run/new.pub /etc/ssh/ca; echo 'TrustedUserCAKeys /etc/ssh/ca' >>/etc/ssh/sshd_config").ok();
        assert_fails(
            &ctl(&["doctor", "ann"]).run(),
            "TrustedUserCAKeys has the policy's ssh_authority",
        );
    });
}

#[test]
#[ignore = "needs root"]
fn after_one_set_up_plain_ssh_signs_in_and_renews_by_itself() {
    oidc::packages();
    node::on_old_and_new_nodes(|| {
        let (_site, issuer, _sshd, _) = start("");
        let authority = Authority::start(&issuer);
        on_laptop("mkdir .ssh; printf 'Host *\\n  User nobody\\n' >mine; chmod 644 mine; ln -s ../mine .ssh/config").ok();
        sso::set_up(&issuer);
        sso::set_up(&issuer);
        let mine =
            format!("Include \"{HOME}/.ssh/nsscache/*/config\"\nHost *\n  User nobody\n644\n");
        assert_eq!(on_laptop("cat mine; stat -c %a mine").ok(), mine);

        let ssh = format!("{SSH} 127.0.0.1 id -un");
        let ran = on_laptop(&ssh).run();
        assert!(
            ran.code == Some(255) && ran.stderr.contains("run `nsscache-ssh login`"),
            "{ran:?}"
        );
        assert_eq!(on_laptop(&format!("{SSH} -G other | grep -c nsscache || :")).ok(), "0\n");
        // `script` is her terminal.
        fs::write("/run/ssh", &ssh).unwrap();
        let ran =
            on_laptop("NSSCACHE_SSH_NO_LOGIN=1 script -qefc 'sh /run/ssh' /dev/null </dev/null")
                .run();
        assert!(ran.stdout.contains("run `nsscache-ssh login`"), "{ran:?}");
        assert!(
            sign_in("script -qefc 'sh /run/ssh' /dev/null </dev/null", "ann").contains("ann\r\n")
        );
        let modes = on_laptop("cd .ssh/nsscache; stat -c %a default default/key").ok();
        assert_eq!(
            (on_laptop(&ssh).ok(), authority.audit().len(), &*modes),
            ("ann\n".into(), 1, "700\n600\n")
        );

        // Eight at once get one certificate between them, by the refresh token.
        let age = |keys: &str| {
            on_laptop(&format!("sed -i -E 's/(\"({keys})\": ?)[0-9]+/\\11/' .ssh/nsscache/*/*.json .kube/cache/nsscache/*.json")).ok();
        };
        age("renew_at|ends_at");
        assert_eq!(
            on_laptop(&format!("for n in 1 2 3 4 5 6 7 8; do {ssh} & done; wait")).ok(),
            "ann\n".repeat(8)
        );
        assert_eq!(
            (authority.audit().len(), issuer.grants("device_code"), issuer.grants("refresh_token")),
            (2, 1, 1)
        );

        // A key of her own is certified at once.
        on_laptop("cd .ssh/nsscache/default; rm key; ssh-keygen -q -t ed25519 -N '' -f key").ok();
        assert_eq!((&*on_laptop(&ssh).ok(), authority.audit().len()), ("ann\n", 3));

        // An upgrade moves the program and keeps its link; a path that ssh cannot run has to be on PATH.
        let flags = sso::setup_flags(&issuer);
        sh("mkdir /run/bin '/run/my tools'; cp /usr/local/bin/nsscache-ssh '/run/my tools'").ok();
        assert_fails(
            &on_laptop(&format!("PATH=/run/bin '/run/my tools/nsscache-ssh' setup {flags}")).run(),
            "PATH",
        );
        on_laptop(&format!(
            "ln -s '/run/my tools/nsscache-ssh' /run/bin; PATH=/run/bin nsscache-ssh setup {flags}"
        ))
        .ok();
        on_laptop(
            "grep 'exec \"/run/bin/nsscache-ssh ' .ssh/nsscache/default/config; nsscache-ssh login",
        )
        .ok();

        // While the authority is down, the certificate serves to its end.
        drop(authority);
        age("renew_at");
        let ran = on_laptop(&ssh).run();
        assert!(ran.stdout == "ann\n" && ran.stderr.contains("is not renewed"), "{ran:?}");
        on_laptop("nsscache-ssh logout; ! ls .kube/cache/nsscache/*.json").ok();
        assert_eq!(on_laptop(&ssh).run().code, Some(255));
    });
}
