//! `policy show` and `policy check` on a folder of items. No root is needed.

use rig::Site;

use super::*;

/// Runs `policy VERB` on these items.
fn run(arguments: &str, items: &[(&str, &str)]) -> Ran {
    let site = Site::with(&[("passwd", "ann:x:1000:1000:::\n"), ("group", "admins:*:1000:ann\n")]);
    let folder = site.folder.join("policy");
    write_items(&folder, items);
    site.ctl().arg("policy").args(arguments.split(' ')).arg("--from").arg(folder).run()
}

#[test]
fn show_prints_what_holds_for_the_given_labels_and_its_item() {
    let admin =
        format!("priority = 100\nselect = {{role = 'admin'}}\n{}", rule("user", "ann", true));
    let items = [("admin", &*admin), ("base", &rule("user", "ann", false))];
    for (label, expected) in [
        ("role=admin", "login user ann: allow  (admin.toml, priority 100)\n"),
        ("role=worker", "login user ann: deny  (base.toml, priority 0)\n"),
    ] {
        let ran = run(&format!("show --label {label}"), &items);
        assert_eq!((ran.code, &*ran.stdout), (Some(0), expected));
    }
    assert_eq!(run("show --label role=a,host=b", &items).code, Some(2));
}

#[test]
fn check_fails_for_a_sure_conflict_and_warns_of_a_possible_one() {
    let item = |select, allow| format!("select = {{{select}}}\n{}", rule("user", "ann", allow));
    for (select, code) in [("", 1), ("rack = '1'", 0)] {
        let ran = run("check", &[("a", &item("role = 'x'", true)), ("b", &item(select, false))]);
        assert!(ran.code == Some(code) && ran.stderr.contains("disagree on login"), "{ran:?}");
    }
}

#[test]
fn check_fails_for_a_faulty_file_or_an_empty_folder() {
    let huge = "#".repeat(2 << 20);
    for (text, cause) in
        [("\npriorty = 1", ":2: unknown field"), ("a\0=\0", "UTF-16"), (&huge, "limit of 1 MiB")]
    {
        let ran = run("check", &[("bad", text), ("good", "")]);
        let is_named = ran.stderr.contains("bad.toml") && ran.stderr.contains(cause);
        assert!(ran.code == Some(1) && is_named, "{cause}: {ran:?}");
    }
    let ran = run("check", &[]);
    assert!(ran.code == Some(1) && ran.stderr.contains("holds no .toml file"), "{ran:?}");
}

#[test]
fn an_item_works_as_people_save_it_and_unknown_names_get_a_warning() {
    let clean = rule("group", "admins", true) + &rule("group", "admnis", true);
    let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', " \r\n"));
    assert_eq!(
        run("show", &[("a", &saved), (".#a", "an editor's")]).stdout,
        run("show", &[("a", &clean)]).stdout
    );
    let ran = run("check", &[("a", &saved)]);
    assert!(ran.code == Some(0) && ran.stderr.lines().count() == 1, "{ran:?}");
    assert!(ran.stderr.contains("a.toml:4: there is no group admnis"), "{ran:?}");
}

#[test]
#[ignore = "needs root"]
fn check_says_who_would_gain_or_lose_against_other_items_or_a_feed() {
    on_node(|| {
        node::install();
        write_maps("/etc/nsscache", &KeyPair::new(""));
        write_items("/tmp/old", &[("site", "sudo = [{user = 'bob'}]")]);
        let on_some =
            format!("select = {{host = 'login[1-4]*'}}\n{}", rule("group", "admins", true));
        write_items(ITEMS, &[("site", "sudo = [{group = 'admins'}]"), ("login", &on_some)]);
        sh("cd /tmp; ssh-keygen -q -t ed25519 -N '' -f key; nsscachectl publish --feed feed --sign-key key --policy old").ok();
        let against = |more: &str| {
            sh(&format!("nsscachectl policy check --from {ITEMS} --against {more} | sed '$d; s/\\(sudo [a-z]* [a-z]*\\).*/\\1/'")).ok()
        };
        let of_sudo =
            "ann gains sudo group admins\nbob loses sudo user bob\ncy gains sudo group admins\n";
        assert_eq!(against("/tmp/old --label host=n1"), of_sudo);
        assert_eq!(
            against("/tmp/feed"),
            format!("{of_sudo}bob loses login where host=login[1-4]*\n")
        );
        assert_eq!(against(ITEMS), "nobody gains or loses a login or sudo\n");
    });
}
