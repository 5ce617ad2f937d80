//! With `cvtsudoers` as the referee, and sudo itself as the reader.

use super::*;
use crate::machine::reset_login_settings;

pub fn role(name: &str, more: &str) -> String {
    format!("dn: cn={name},ou=sudoers,{SUFFIX}\nobjectClass: sudoRole\ncn: {name}\n{more}\n")
}

fn values(attribute: &str, texts: &[&str]) -> String {
    texts.iter().map(|text| value(attribute, text)).collect()
}

/// The defaults, and then each role: its settings, and its commands. cvtsudoers reorders the settings
/// that it reads from LDIF, so they are sorted. Its JSON can lack a comma, so it is compared as text.
fn converted(flags: &str) -> Vec<(Vec<String>, String)> {
    let json = sh(&format!("cvtsudoers -f json {flags}")).ok().replace(",\n", "\n");
    let json =
        Vec::from_iter(json.lines().map(str::trim)).join("\n").replace("\n\"negated", " \"negated");
    let part = |text: &str| {
        let (settings, commands) = text.split_once("\"Commands\"").unwrap_or((text, ""));
        let mut settings = Vec::from_iter(settings.lines().map(String::from));
        settings.sort();
        (settings, commands.into())
    };
    json.split("User_List").map(part).collect()
}

fn may(user: &str, command: &str) -> bool {
    sh(&format!("sudo -l -U {user} {command}")).run().code == Some(0)
}

#[test]
#[ignore = "needs root"]
fn cvtsudoers_reads_our_file_as_it_reads_the_roles() {
    download();
    on_node(|| {
        let users = [
            "ann",
            "ADMINS",
            "%domain users",
            "%#10000",
            "#20002",
            "+ops",
            "a,b = ALL",
            "dom\\user",
            "say \"x\"",
            "@include",
            "!bob",
        ];
        let hosts =
            ["node*", "10.0.0.0/8", "fe80::/64", "+racks", "WEB", "a.example.org", "!node7"];
        let digest = format!("sha256:{} /bin/sum", "ab".repeat(32));
        let commands = [
            "/bin/a x,y:z=1 #2",
            "/bin/b \"\"",
            "/opt/bin/",
            "sudoedit /etc/x",
            "^/bin/(c|d)$ ^-[ab]{1,2}$",
            &digest,
            "/bin/e \\*",
            "!/bin/a x",
        ];
        let odd = values("sudoUser", &users)
            + &values("sudoHost", &hosts)
            + &values("sudoCommand", &commands);
        let all = "sudoUser: ann\nsudoHost: ALL\nsudoCommand: ALL\n";
        let roles = [
            role(
                "defaults",
                &values("sudoOption", &["env_keep+=\"A B\"", "!lecture", "passprompt=a, b # c"]),
            ),
            role("odd", &(odd + "sudoOrder: 10\n")),
            role(
                "as",
                &format!(
                    "{all}sudoOrder: 9.5\nsudoRunAsUser: www-data\nsudoRunAsUser: !root\nsudoRunAsGroup: lab\n"
                ),
            ),
            role("group", &format!("{all}sudoOrder: 11\nsudoRunAsGroup: lab\n")),
            role(
                "tags",
                &format!(
                    "{all}sudoOrder: 12\nsudoRunAs: bob\n{}",
                    values(
                        "sudoOption",
                        &[
                            "!authenticate",
                            "noexec",
                            "log_output",
                            "runcwd=/tmp",
                            "command_timeout=30"
                        ]
                    )
                ),
            ),
            role(
                "dates",
                &format!(
                    "{all}sudoOrder: 13\nsudoNotBefore: 20200101000000Z\nsudoNotAfter: 20400101000000Z\n"
                ),
            ),
        ];
        fs::write("/tmp/roles.ldif", roles.concat()).unwrap();
        let _slapd = serve_maps("sudoers", &roles.concat());
        assert_eq!(sync(), "");
        let (ours, theirs) =
            (converted("/etc/nsscache/sudoers.cache"), converted("-i ldif /tmp/roles.ldif"));
        assert_eq!(ours.len(), 1 + 5);
        assert_eq!(ours, theirs, "{}", text("sudoers"));
    });
}

#[test]
#[ignore = "needs root"]
fn sudo_grants_what_the_roles_do_and_a_faulty_role_widens_nothing() {
    download();
    on_node(|| {
        let of_bob =
            |name, more: &str| role(name, &format!("sudoUser: bob\nsudoHost: ALL\n{more}"));
        let roles = [
            role(
                "lab",
                "sudoUser: !bob\nsudoUser: %lab\nsudoHost: ALL\nsudoCommand: !/usr/bin/su\nsudoCommand: ALL\n",
            ),
            of_bob("id", "sudoCommand: /usr/bin/id\n"),
            of_bob("line", &value("sudoCommand", "/usr/bin/true\nbob ALL=ALL")),
            of_bob("comma", "sudoCommand: /usr/bin/true a, ALL\n"),
            of_bob("expression", "sudoCommand: /usr/bin/true ^a$, ALL, /x ^b$\n"),
            of_bob("timeout", "sudoCommand: ALL\nsudoOption: command_timeout=soon\n"),
            role("defaults", "sudoOption: no_such_option\nsudoOption: !lecture\n"),
        ];
        let slapd = serve_maps("sudoers", &roles.concat());
        reset_login_settings();
        let warnings = sync();
        for name in ["line", "expression", "timeout", "defaults"] {
            assert!(warnings.contains(&format!("role \"{name}\"")), "no {name} in {warnings}");
        }
        ctl(&["enable"]).ok();
        let granted = || {
            ["ann", "bob"]
                .map(|user| ["id", "env", "su"].map(|it| may(user, &format!("/usr/bin/{it}"))))
        };
        assert_eq!(granted(), [[true, true, false], [true, false, false]]);
        remove(&slapd, "cn=id,ou=sudoers");
        sync();
        assert!(!may("bob", "/usr/bin/id"));

        assert!(may("bob", "/usr/bin/true a, ALL"));
        slapd.modify(&of_bob(
            "no",
            &(value("sudoCommand", "!/usr/bin/env") + &value("sudoRunAsUser", "a\nb")),
        ));
        let ran = ctl(&["sync"]).run();
        assert!(
            ran.code == Some(1) && ran.stderr.contains("denies a command, and cannot be written"),
            "{ran:?}"
        );
        assert!(!may("bob", "/usr/bin/true a, ALL") && may("ann", "/usr/bin/env"));
        assert_eq!(ctl(&["status"]).run().code, Some(1));

        change_config("maps = passwd, group, shadow, sshkey");
        sync();
        assert_eq!(granted(), [[false; 3]; 2]);
    });
}

#[test]
#[ignore = "needs root"]
fn the_first_directorys_rules_grant_a_guest_nothing_and_still_deny_her() {
    download();
    on_node(|| {
        let of = |name: &str, user: &str, command: &str| {
            role(name, &format!("sudoUser: {user}\nsudoHost: ALL\nsudoCommand: {command}\n"))
        };
        let netgroup = format!(
            "dn: cn=ops,ou=netgroup,{SUFFIX}\nobjectClass: nisNetgroup\ncn: ops\nnisNetgroupTriple: (,nel,)\n\n"
        );
        let roles = [
            of("all", "ALL", "/usr/bin/id"),
            of("gus", "gus", "/usr/bin/env\nsudoCommand: !/usr/bin/id"),
            of("unknown", "Dave\nsudoUser: #30003\nsudoUser: %#30004\nsudoUser: %admins", "ALL"),
        ];
        let mut slapd = serve_maps("sudoers, netgroup", &(roles.concat() + &netgroup));
        reset_login_settings();
        node::tmpfs("/srv", "mode=755");
        fs::create_dir("/srv/feed").unwrap();
        let _nginx = rig::nginx::Nginx::start_for_any_file();
        let url = rig::nginx::HTTPS;
        let guests = format!(
            "[DEFAULT]\nsource = http\nmaps = passwd, group\nhttp_passwd_url = {url}/passwd\n\
             http_group_url = {url}/group\nhttp_tls_cacertfile = {}\n",
            rig::nginx::CA_FILE
        );
        fs::write("/etc/guests.conf", guests).unwrap();
        let line = |name, uid, gid| format!("{name}:x:{uid}:{gid}::/home/{name}:/bin/sh\n");
        fs::write("/srv/feed/passwd", line("gus", 30_001, 30_000)).unwrap();
        fs::write("/srv/feed/group", "visitors:*:30000:\n").unwrap();
        change_config("merge = guests.conf\nldap_retry_max = 1");
        sync();
        ctl(&["enable"]).ok();
        assert!(
            may("ann", "/usr/bin/id") && !may("gus", "/usr/bin/id") && !may("gus", "/usr/bin/env")
        );

        slapd.stop();
        let all = [
            line("gus", 30_001, 30_000),
            line("dave", 30_002, 30_000),
            line("uid", 30_003, 30_000),
            line("gid", 30_005, 30_004),
            line("nel", 30_006, 30_000),
            line("new", 30_007, 30_000),
        ];
        fs::write("/srv/feed/passwd", all.concat()).unwrap();
        fs::write("/srv/feed/group", "visitors:*:30000:\nadmins:*:30010:gus\n").unwrap();
        let ran = ctl(&["sync", "--full"]).run();
        assert_eq!(ran.stderr.matches("grants rights to its").count(), 5, "{ran:?}");
        let names = sh("cd /etc/nsscache; cut -d: -f1 passwd.cache group.cache | xargs").ok();
        assert_eq!(names, "ann bob gus new lab visitors\n");
    });
}

#[test]
#[ignore = "needs root"]
fn a_roles_options_hold_for_its_users_alone() {
    download();
    on_node(|| {
        let of = |user: &str, more: &str| {
            role(
                user,
                &format!(
                    "sudoUser: {user}\nsudoHost: ALL\nsudoCommand: ALL\nsudoOption: !authenticate\n{more}"
                ),
            )
        };
        let _slapd =
            serve_maps("sudoers", &(of("ann", "sudoOption: umask=0077\n") + &of("bob", "")));
        reset_login_settings();
        sync();
        ctl(&["enable"]).ok();
        let umask = |user| {
            sh(&format!("setpriv --reuid {user} --regid lab --clear-groups sudo -n sh -c umask"))
                .ok()
        };
        assert_eq!(["ann", "bob"].map(umask), ["0077\n", "0022\n"]);
    });
}
