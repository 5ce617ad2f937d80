//! What a rule lets a user run, under sudo and sudo-rs.

use rig::node::on_old_and_new_nodes;

use super::*;

/// What it prints, or `None` if it is refused. It is given no password.
fn sudo(user: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("setpriv");
    command.args(["--reuid", user, "--regid", "10000", "--init-groups", "sudo", "-n"]);
    let ran = command.args(arguments).run();
    (ran.code == Some(0)).then(|| ran.stdout.trim().into())
}

#[test]
#[ignore = "needs root"]
fn a_rule_allows_just_its_commands_and_target_and_text_stays_text() {
    on_old_and_new_nodes(|| {
        let _host = SshHost::start();
        sh("echo 'Odd (team)=ALL!:*:10009:cy' >>/etc/nsscache/group.cache").ok();
        apply(
            "[[sudo]]\ngroup = 'guests'\ncommands = ['/usr/bin/id -un', '/usr/bin/echo a=b:c, ALL']\n\
             [[sudo]]\ngroup = 'Odd (team)=ALL!'\nrun_as = 'local'\n\
             [[sudo]]\nuser = 'ann'\npassword = true\n",
        );
        assert_eq!(sudo("bob", &["id", "-un"]).as_deref(), Some("root"));
        assert_eq!(sudo("bob", &["/usr/bin/echo", "a=b:c,", "ALL"]).as_deref(), Some("a=b:c, ALL"));
        for refused in [&["id"][..], &["whoami"], &["-u", "local", "id", "-un"]] {
            assert_eq!(sudo("bob", refused), None);
        }
        assert_eq!(
            (sudo("cy", &["-u", "local", "whoami"]).as_deref(), sudo("cy", &["whoami"])),
            (Some("local"), None)
        );
        assert_eq!(sudo("ann", &["whoami"]), None);
        let with_password =
            "echo secret | setpriv --reuid ann --regid 10000 --init-groups sudo -S whoami";
        assert_eq!(sh(with_password).ok(), "root\n");

        sh("rm -rf /run/sudo*; nsscachectl enable --sudo-group admins").ok();
        assert_eq!(sudo("ann", &["whoami"]).as_deref(), Some("root"));
        apply("");
        assert_eq!(
            (sudo("bob", &["id", "-un"]), sudo("ann", &["whoami"]).as_deref()),
            (None, Some("root"))
        );
    });
}

#[test]
#[ignore = "needs root"]
fn login_rules_count_where_sudo_does_not_read_ours() {
    on_old_and_new_nodes(|| {
        let _host = SshHost::start();
        apply(&rule("user", "ann", true));
        fs::write("/etc/sudoers", "root ALL=(ALL) ALL\n").unwrap();
        let ran = try_to_apply(&(rule("user", "bob", true) + "[[sudo]]\nuser = 'bob'"), "");
        assert!(ran.code == Some(1) && ran.stderr.contains("sudo does not read"), "{ran:?}");
        assert_eq!((&*with_keys(), ctl(&["status"]).run().code), ("bob", Some(1)));
    });
}

#[test]
#[ignore = "needs root"]
fn a_fault_in_the_sites_own_sudoers_holds_up_no_denial_and_no_removal() {
    on_old_and_new_nodes(|| {
        let _host = SshHost::start();
        apply("[[sudo]]\nuser = 'ann'\n");
        sh("echo 'this is no rule' >/etc/sudoers.d/site").ok();
        let ran = try_to_apply(&(rule("user", "bob", false) + "[[sudo]]\nuser = 'cy'\n"), "");
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert_eq!(with_keys(), "ann cy");
        sh("rm /etc/sudoers.d/site").ok();
        assert_eq!(
            [sudo("ann", &["whoami"]), sudo("cy", &["whoami"])],
            [None, Some("root".into())]
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_directorys_rule_that_this_sudo_refuses_keeps_no_removed_rule_and_frees_no_grant() {
    on_old_and_new_nodes(|| {
        let _host = SshHost::start();
        let rules = |lines: &[&str]| {
            let each = |line: &&str| {
                format!("{} # sudoRole r\n", line.replace(" = ", " ALL = (ALL) NOPASSWD: "))
            };
            fs::write("/etc/nsscache/sudoers.cache", String::from_iter(lines.iter().map(each)))
                .unwrap();
            ctl(&["watch", "--once"]).run().code
        };
        rules(&["ann = ALL", "bob = ALL"]);
        ctl(&["enable"]).ok();
        let has_sudo = || ["ann", "bob", "cy"].map(|user| sudo(user, &["whoami"]).is_some());
        assert_eq!(has_sudo(), [true, true, false]);
        node::tmpfs("/tmp", "size=4k");
        sh("head -c 4096 /dev/zero >/tmp/filler").ok();
        assert_eq!(rules(&["bob = ALL", "cy = ALL", "bob = NOSUCHTAG: !/bin/sh"]), Some(1));
        assert_eq!(has_sudo(), [false, false, true]);
    });
}
