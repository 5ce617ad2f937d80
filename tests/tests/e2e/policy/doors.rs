//! One answer at each door of a node, through the real programs and their PAM stacks.

use rig::slapd::{SUFFIX, Slapd, TREE};

use super::*;
use crate::sync::{configure, group, many_users, replacing, user};

/// As from a shell that she has open, with the groups that she had then.
fn works_as(uid: &str, script: &str) -> bool {
    let mut shell = Command::new("setpriv");
    shell.args(["--reuid", uid, "--regid", "10000", "--groups", "10001", "sh", "-c", script]);
    shell.run().code == Some(0)
}

fn has_sudo(uid: &str) -> bool {
    works_as(uid, "sudo -n true")
}

fn can_su(uid: &str, target: &str) -> bool {
    works_as(uid, &format!("echo secret | su {target} -c true"))
}

fn start_with_sudo() -> SshHost {
    let host = SshHost::start();
    sh("nsscachectl enable --sudo-group admins; echo 'root,local ALL=(ALL) NOPASSWD: ALL' >>/etc/sudoers").ok();
    host
}

#[test]
#[ignore = "needs root"]
fn a_denied_user_has_no_su_sudo_cron_or_at() {
    on_node(|| {
        let _host = start_with_sudo();
        assert!(has_sudo("ann") && can_su("ann", "bob") && can_su("bob", "ann"));
        sh("rm -rf /etc/crontab /etc/cron.d/* /var/spool/cron/*/*; mkdir -m 777 /tmp/ran").ok();
        for name in ["ann", "cy"] {
            sh(&format!("echo '@reboot touch /tmp/ran/cron-{name}' | crontab -u {name} -")).ok();
            assert!(works_as(name, &format!("cd /; echo touch /tmp/ran/at-{name} | at now")));
        }

        ctl(&["deny", "ann"]).ok();
        assert!(
            !has_sudo("ann") && !can_su("ann", "bob") && !can_su("bob", "ann") && has_sudo("cy")
        );
        assert_eq!(sh("su ann -c whoami").ok(), "ann\n");
        assert!(
            ctl(&["refused"])
                .ok()
                .starts_with("ann: keys, ssh, sudo, kubectl, tickets: `nsscachectl deny`")
        );
        // PAM's user is then root, and not the one who asks.
        sh("printf 'Defaults targetpw\\n%%lab ALL=(ALL) /bin/true\\n' >/etc/sudoers.d/z").ok();
        assert_eq!(
            ["ann", "bob"].map(|it| works_as(it, "echo secret | sudo -S /bin/true")),
            [false, true]
        );

        let syslog = Syslog::listen();
        let _daemons = ["cron", "atd"].map(|it| Command::new(it).arg("-f").in_background());
        let mut refusals = 0;
        wait_until("her jobs are refused, and cy's have run", || {
            let lines = syslog.lines_of("nsscache-authkeys");
            refusals += lines.iter().filter(|it| it.contains("refused")).count();
            refusals >= 2 && sh("ls /tmp/ran").ok() == "at-cy\ncron-cy\n"
        });
    });
}

#[test]
#[ignore = "needs root"]
fn an_open_shell_loses_sudo_with_its_group_and_gains_none_with_a_local_name() {
    on_node(|| {
        let _host = start_with_sudo();
        assert!(has_sudo("ann") && !has_sudo("bob"));
        sh("cd /etc/nsscache; sed -i s/:ann$/:/ group.cache; sed -i s/^bob:/local:/ passwd.cache")
            .ok();
        assert_eq!(sh("id -nu 20002").ok(), "local\n");
        assert!(!has_sudo("ann") && !has_sudo("20002") && has_sudo("local"));
    });
}

#[test]
#[ignore = "needs root"]
fn root_and_local_accounts_get_through_whatever_becomes_of_our_files() {
    on_node(|| {
        let host = start_with_sudo();
        for damage in [
            "cd /etc/nsscache; for it in *.cache shutout.cache .nsscache-login .nsscache-shared-1; do rm -f $it; mkdir $it; done",
            "echo damaged >/usr/local/bin/nsscache-authkeys",
            "rm -r /usr/local/bin/nsscache* /etc/nsscache; rm $(ldconfig -p | grep -o '/.*libnss_cache.*')",
        ] {
            sh(damage).ok();
            assert_eq!(
                ["local", "root"].map(|it| host.logins_of(it)),
                [[false, true, true, true]; 2]
            );
            assert!(has_sudo("local") && can_su("local", "root"), "{damage}");
            assert_eq!(sh("su local -c whoami; sudo -u local whoami").ok(), "local\nlocal\n");
            assert_eq!(host.logins_of("ann"), [false; 4]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_check_holds_in_each_distributions_layout() {
    on_node(|| {
        let host = start_with_sudo();
        let assert_holds = || {
            ctl(&["deny", "ann"]).ok();
            host.assert_lets_in("bob cy");
            assert!(!has_sudo("ann") && has_sudo("cy") && host.logins_of("root")[1]);
        };
        sh("DEBIAN_FRONTEND=noninteractive pam-auth-update --force").ok();
        assert_eq!(
            sh("cd /etc/pam.d; grep -l nsscache common-account sshd su sudo").ok(),
            "common-account\n"
        );
        assert_holds();

        // RHEL has no such file, and SUSE has a package's own below /usr.
        let switch = |script: &str| {
            host.sshd.reloaded_by(|| sh("nsscachectl disable").ok());
            sh(script).ok();
            host.sshd.reloaded_by(|| sh("nsscachectl enable --sudo-group admins").ok());
        };
        switch(
            "cd /etc/pam.d; mv common-account system-auth; sed -i s/common-account/system-auth/ *",
        );
        assert_holds();
        switch(
            "mkdir -p /usr/lib/pam.d; cd /etc/pam.d; mv sshd sudo /usr/lib/pam.d; echo 'account required pam_deny.so' >other",
        );
        assert_holds();
        sh("echo '# A line of the site.' >>/etc/pam.d/sshd; nsscachectl index").ok();
        assert_holds();
        host.sshd.reloaded_by(|| sh("nsscachectl disable").ok());
        assert!(host.logins_of("root")[1] && !fs::exists("/etc/pam.d/sudo").unwrap());
    });
}

#[test]
#[ignore = "needs root"]
fn a_lock_and_a_deletion_close_every_door_with_no_shadow_map_until_the_name_is_released() {
    on_node(|| {
        let host = start_with_sudo();
        let entry = |name: &str, uid| {
            let lines = format!("sshPublicKey: {}\n", host.listed.line());
            user(&format!("uid={name}"), name, uid, &lines)
        };
        let users =
            [entry("ann", 30_001), entry("bob", 30_002), entry("cy", 30_003), many_users(9)]
                .concat();
        let admins = group("admins", 10_001, "memberUid: ann\nmemberUid: bob\n");
        let slapd = Slapd::start(&format!("{TREE}{users}{admins}"), "");
        configure(
            &Slapd::config(&slapd.uri),
            "maps = passwd, group, sshkey\nldap_disabled_filter = (gecos=gone)",
        );
        // Without that word, pam_unix refuses everybody who has no line in shadow.
        sh("sed -i '/pam_unix/s/$/ broken_shadow/' /etc/pam.d/common-account; rm /etc/nsscache/*.cache*; nsscachectl sync").ok();
        host.assert_lets_in("ann bob cy");
        assert!(can_su("30002", "local"));

        slapd.modify(&replacing("uid=ann", "gecos", "gone"));
        slapd.modify(&format!("dn: uid=bob,ou=users,{SUFFIX}\nchangetype: delete\n"));
        ctl(&["sync"]).ok();
        host.assert_lets_in("cy");
        assert!(!can_su("30001", "local") && !can_su("30002", "local"));
        assert!(
            ctl(&["doctor", "ann"]).run().stdout.contains("is disabled, has expired or has left")
        );
        let closed = "cd /etc/nsscache; find .nsscache-ledger identity.cache* -perm /077";
        assert_eq!(sh(closed).ok(), "");

        slapd.modify(&entry("bob", 30_002).replacen('\n', "\nchangetype: add\n", 1));
        assert!(ctl(&["sync"]).run().stderr.contains("`nsscachectl release bob`"));
        host.assert_lets_in("cy");
        sh("nsscachectl release bob; nsscachectl sync").ok();
        host.assert_lets_in("bob cy");
    });
}

#[test]
#[ignore = "needs root"]
fn a_node_keeps_what_it_has_shared_and_refuses_what_is_new_unless_the_policy_names_it() {
    on_node(|| {
        node::install();
        reset_login_settings();
        write_maps("/etc/nsscache", &KeyPair::new(""));
        sh("groupadd -g 10002 scanner; groupadd -g 10003 docker; nsscachectl enable").ok();
        assert_eq!(with_keys(), "ann bob cy");
        sh("echo Docker:*:10004:ann >>/etc/nsscache/group.cache; nsscachectl disable; nsscachectl enable").ok();
        assert_eq!(with_keys(), "bob cy");
        assert!(ctl(&["doctor", "ann"]).run().stdout.contains("the local group docker"));
        apply("share = [{group = 'docker'}]");
        assert_eq!(with_keys(), "ann bob cy");

        // The flag of the key command has to count at the other doors too.
        let pam = || sh("PAM_USER=cy nsscache-authkeys --pam").run().code;
        sh("useradd -o -u 20003 -g 100 twin").ok();
        assert_eq!(pam(), Some(1));
        sh("sed -i 's/ -- / --allow-local cy -- /' /etc/ssh/sshd_config.d/00-nsscache.conf; nsscachectl index").ok();
        assert_eq!(pam(), Some(0));
    });
}

#[test]
#[ignore = "needs root"]
fn with_another_programs_maps_a_denial_outlasts_a_rename_and_a_deleted_group() {
    on_node(|| {
        node::install();
        write_maps("/etc/nsscache", &KeyPair::new(""));
        sh("sed -i s/^ann:/anne:/ /etc/nsscache/*.cache").ok();
        apply(&(rule("user", "anne", false) + &rule("group", "guests", false)));
        sh("cd /etc/nsscache; sed -i 's/^anne:/ann:/; /^guests/d' *.cache; nsscachectl index").ok();
        assert_eq!(with_keys(), "cy");
        // A publisher of ours takes over, which has never seen those names.
        sh("touch /etc/nsscache/names.cache; nsscachectl index").ok();
        assert_eq!(with_keys(), "cy");
    });
}
