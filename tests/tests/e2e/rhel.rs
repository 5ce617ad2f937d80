//! authselect and SELinux. Neither runs here: the tests lay out the files and labels that they leave.

use std::fs;

use rig::node::{self, on_node};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh};

use crate::machine::{JDOE_ID, ctl, fill_etc, login_settings, reset_login_settings};

const LINES: &str =
    "passwd:     files systemd\nshadow:     files\ngroup:      files systemd\nhosts:      files\n";

/// Debian 12 has no authselect. This one copies a profile's file, and notes its arguments.
const AUTHSELECT: &str = r#"#!/bin/sh -e
echo "$@" >>/tmp/asked; cd /etc/authselect
case $1 in
create-profile) mkdir -p custom/$2; cp /tmp/vendor custom/$2/nsswitch.conf ;;
select) shift; printf '%s\n' "$@" >authselect.conf; cp $1/nsswitch.conf . ;;
apply-changes) cp $(head -1 authselect.conf)/nsswitch.conf . ;;
esac"#;

fn hand_over_to_authselect() {
    sh(
        "mkdir /etc/authselect; cd /etc/authselect
        printf %s \"$lines\" | tee /tmp/vendor >nsswitch.conf; ln -sf $PWD/nsswitch.conf /etc
        printf 'sssd\nwith-faillock\nwith-mkhomedir\n' >authselect.conf
        echo \"$program\" >/usr/bin/authselect; chmod +x /usr/bin/authselect
        mv /etc/pam.d/common-account system-auth; ln -s $PWD/system-auth /etc/pam.d/common-account",
    )
    .envs([("lines", LINES), ("program", AUTHSELECT)])
    .ok();
}

fn authselects_files() -> String {
    sh("find /etc/authselect -type f -exec cksum {} + | sort; readlink /etc/nsswitch.conf").ok()
}

/// Runs the commands that a refused `enable` prints, and gives what authselect was asked.
fn follow_refusal() -> String {
    let before = (login_settings(), authselects_files());
    let refused = ctl(&["enable"]).run();
    assert_eq!(refused.code, Some(1), "{refused:?}");
    assert_eq!((login_settings(), authselects_files()), before);
    let (_, commands) = refused.stderr.split_once("again:\n").expect(&refused.stderr);
    sh(&format!("{commands}\ncat /tmp/asked; rm /tmp/asked")).ok()
}

#[test]
#[ignore = "needs root"]
fn no_verb_edits_a_file_of_authselect_and_the_commands_that_enable_prints_suffice() {
    on_node(|| {
        node::install();
        reset_login_settings();
        let key = KeyPair::new("jdoe");
        fill_etc(&format!("jdoe:{}\n", key.line()));
        hand_over_to_authselect();
        assert_eq!(
            follow_refusal(),
            "create-profile nsscache --base-on sssd --symlink-meta --symlink-pam\n\
             select custom/nsscache with-faillock with-mkhomedir\n"
        );
        let selected = authselects_files();
        ctl(&["enable"]).ok();
        let sshd = Sshd::start();
        assert_eq!(sshd.login("jdoe", &key, "id").as_deref(), Some(JDOE_ID));
        sh("mkdir /tmp/policy; echo 'login = [{user = \"jdoe\", allow = false}]' >/tmp/policy/a.toml
            nsscachectl policy apply --from /tmp/policy; grep nsscache-authkeys /etc/pam.d/sshd")
        .ok();
        assert_eq!(sshd.login("jdoe", &key, "id"), None);
        assert!(ctl(&["disable"]).ok().contains("authselect apply-changes"));
        assert_eq!(authselects_files(), selected);

        // A profile of the site's own is changed in place.
        sh("cp /tmp/vendor /etc/authselect/custom/nsscache/nsswitch.conf; authselect apply-changes; rm /tmp/asked").ok();
        assert_eq!(follow_refusal(), "apply-changes\n");
        ctl(&["enable"]).ok();
        assert_eq!(sh("id jdoe").ok(), JDOE_ID);
    });
}

#[test]
#[ignore = "needs root"]
fn doctor_names_each_wrong_label() {
    on_node(|| {
        node::install();
        fill_etc("");
        sh("mkdir /var/cache/nsscache; nsscachectl index").ok();
        let label = |kind: &str, path: &str| {
            sh(&format!("setfattr -n security.selinux -v system_u:object_r:{kind}:s0 {path}")).ok()
        };
        let said = || sh("nsscachectl doctor | grep '^....  selinux' || true").ok();
        label("user_home_t", "/etc/passwd.cache");
        node::tmpfs("/sys/fs", "mode=755");
        assert_eq!(said(), "");

        sh("mkdir /sys/fs/selinux; printf 1 >/sys/fs/selinux/enforce").ok();
        for (path, right, verdict) in [
            ("/etc/passwd.cache", "etc_t", "FAIL"),
            ("/etc/shadow.cache", "shadow_t", "FAIL"),
            ("/usr/local/bin/nsscache-authkeys", "bin_t", "FAIL"),
            ("/usr/local/lib/libnss_cache.so.2", "lib_t", "FAIL"),
            ("/etc/group.cache.idx", "etc_t", "warn"),
            ("/var/cache/nsscache", "etc_t", "warn"),
        ] {
            label("user_home_t", path);
            let fault = format!("{verdict}  selinux     {path} is labelled user_home_t");
            assert!(said().starts_with(&fault), "{}", said());
            label(right, path);
            assert!(said().starts_with("ok "), "{}", said());
        }
        fs::write("/sys/fs/selinux/enforce", "0").unwrap();
        label("tmp_t", "/etc/passwd.cache");
        assert!(said().starts_with("warn"));
    });
}
