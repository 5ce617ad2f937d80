//! With `cvtsudoers` as the referee, and sudo itself as the reader.

use serde_json::Value;

use super::*;
use crate::machine::reset_login_settings;

pub fn role(name: &str, more: &str) -> String {
    format!("dn: cn={name},ou=sudoers,{SUFFIX}\nobjectClass: sudoRole\ncn: {name}\n{more}\n")
}

fn values(attribute: &str, texts: &[&str]) -> String {
    texts.iter().map(|text| value(attribute, text)).collect()
}

fn converted(flags: &str) -> Value {
    let mut rules: Value =
        serde_json::from_str(&sh(&format!("cvtsudoers -f json {flags}")).ok()).unwrap();
    // It puts what it reads from LDIF in the reverse order.
    rules["Defaults"].as_array_mut().into_iter().for_each(|all| all.sort_by_key(Value::to_string));
    rules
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
            "^/bin/(c|d)$ ^-[a,b]+$",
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
        serve_maps("sudoers", &roles.concat());
        assert_eq!(sync(), "");
        let (ours, theirs) =
            (converted("/etc/nsscache/sudoers.cache"), converted("-i ldif /tmp/roles.ldif"));
        assert_eq!(ours["User_Specs"].as_array().unwrap().len(), 5);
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
            of_bob("rootpw", "sudoCommand: ALL\nsudoOption: rootpw\n"),
            of_bob("timeout", "sudoCommand: ALL\nsudoOption: command_timeout=soon\n"),
            role("defaults", "sudoOption: no_such_option\nsudoOption: !lecture\n"),
        ];
        let slapd = serve_maps("sudoers", &roles.concat());
        reset_login_settings();
        let warnings = sync();
        for name in ["line", "expression", "rootpw", "timeout", "defaults"] {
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

        let before = text("sudoers");
        slapd.modify(&of_bob(
            "no",
            &(value("sudoCommand", "!/usr/bin/env") + &value("sudoRunAsUser", "a\nb")),
        ));
        let ran = ctl(&["sync"]).run();
        assert!(
            ran.code == Some(1) && ran.stderr.contains("denies a command, and cannot be written"),
            "{ran:?}"
        );
        assert_eq!((text("sudoers"), ctl(&["status"]).run().code), (before, Some(1)));

        change_config("maps = passwd, group, shadow, sshkey");
        sync();
        assert_eq!(granted(), [[false; 3]; 2]);
    });
}
