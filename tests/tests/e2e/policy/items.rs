//! Reading, checking and merging items. No root is needed.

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
fn the_highest_priority_wins_each_entry_among_the_items_that_select_the_node() {
    let base = "max_age = '3d'\nlogin = [{group = 'lab', allow = true}, {user = 'eve', allow = false}]\n\
                [[sudo]]\ngroup = 'lab'\n[[issuer]]\nurl = 'https://old'\n\
                audiences = ['kubectl']\nclaim = 'sub'\nprefix = 'old:'\n";
    let admin = "priority = 100\nselect = {role = 'admin', host = 'adm[0-9]*'}\nmax_age = 'off'\n\
                 login = [{group = 'lab', exist = false}, {group = 'admins', allow = true}]\n\
                 [[sudo]]\ngroup = 'lab'\ncommands = ['/bin/id  -u']\nrun_as = 'slurm'\npassword = true\n\
                 [[issuer]]\nurl = 'https://old'\nexist = false\n";
    let show =
        |labels: &str| run(&format!("show {labels}"), &[("admin", admin), ("base", base)]).stdout;
    assert_eq!(
        show("--label role=admin --label host=adm1.example.org"),
        "max_age: removed  (admin.toml, priority 100)
login user eve: deny  (base.toml, priority 0)
login group admins: allow  (admin.toml, priority 100)
login group lab: removed  (admin.toml, priority 100)
sudo group lab: /bin/id -u as slurm, with a password  (admin.toml, priority 100)
issuer https://old: removed  (admin.toml, priority 100)\n"
    );
    for labels in ["--label role=admin --label host=admx", "--label host=adm1"] {
        assert!(
            show(labels).starts_with("max_age: 3days  (base.toml")
                && !show(labels).contains("admin")
        );
    }
    assert_eq!(run("show --label role=a,host=b", &[("base", base)]).code, Some(2));
}

#[test]
fn items_of_equal_priority_may_not_disagree_on_a_node() {
    let item =
        |select: &str, allow| format!("select = {{{select}}}\n{}", rule("group", "admins", allow));
    let both = |verb: &str, [a, b]: [&str; 2], allow| {
        run(verb, &[("a", &item(a, true)), ("b", &item(b, allow))])
    };
    let is_conflict = |ran: &Ran| {
        ran.stderr.contains("a.toml:2 and ")
            && ran.stderr.contains("disagree on login group admins")
    };
    for (selectors, allow, code, is_named) in [
        (["", ""], true, 0, false),
        (["", "role = 'x'"], false, 1, true),
        (["host = 'a*'", "host = 'ab'"], false, 1, true),
        (["role = 'x'", "role = 'y'"], false, 0, false),
        (["role = 'x'", "rack = '1'"], false, 0, true),
    ] {
        let ran = both("check", selectors, allow);
        assert_eq!((ran.code, is_conflict(&ran)), (Some(code), is_named), "{ran:?}");
    }
    assert_eq!(both("show --label role=x", ["role = 'x'", "rack = '1'"], false).code, Some(0));
    let ran = both("show --label role=x --label rack=1", ["role = 'x'", "rack = '1'"], false);
    assert!(ran.code == Some(1) && is_conflict(&ran), "{ran:?}");
}

#[test]
fn a_faulty_item_is_named_with_its_line_and_cause() {
    let deep = format!("select = {}", "[".repeat(100_000));
    let huge = "#".repeat(2 << 20);
    for (text, cause) in [
        ("\npriorty = 1", ":2: unknown field `priorty`"),
        ("priority = 1\npriority = 2", ":2: duplicate key"),
        ("[[login]]\ngroup = 'a'\nalow = true", ":3: unknown field `alow`"),
        ("[[login]]\ngroup = 'a'\nallow = 'false'", ":3: invalid type"),
        ("[[login]]\ngroup = 'a'\nallow = true\nmax_age = '1d'", ":4: unknown field `max_age`"),
        ("\n[[login]]\ngroup = 'a'", ":2: a login rule needs `allow"),
        ("[[login]]\ngroup = 'a'\nuser = 'b'\nallow = true", ":1: a rule needs either"),
        ("[[login]]\nnetgroup = 'a'\nuser = 'b'\nallow = true", ":1: a rule needs either"),
        (
            "[[login]]\nuser = 'a'\nallow = true\n[[login]]\nuser = 'a'\nexist = false",
            ":4: login user a is already on line 1",
        ),
        ("[[login]]\nuser = \"a\\nallow user\\tb\"\nallow = true", "is no name"),
        ("[[login]]\nuser = '*'\nallow = false", "is no name"),
        ("max_age = '3'", ":1: max_age \"3\" is neither"),
        ("\nselect = {host = '['}", ":2: select.host"),
        ("[[sudo]]\ngroup = 'a'\ncommands = []", "`commands` is empty"),
        ("[[sudo]]\ngroup = 'a'\ncommands = ['ALL']", "full path"),
        ("[[sudo]]\ngroup = 'a'\ncommands = ['/usr/bin/']", "full path"),
        ("[[sudo]]\ngroup = 'a'\ncommands = ['/bin/*']", "would not take the command"),
        ("[[sudo]]\nuser = 'ALL'", "would not take \"ALL\" for a name"),
        ("[[sudo]]\nuser = '%wheel'", "for a name"),
        ("[[sudo]]\nuser = 'a'\nrun_as = '#0'", "for a name"),
        ("a\0=\0", "UTF-16"),
        (&deep, "bad.toml:1: "),
        (&huge, "limit of 1 MiB"),
    ] {
        let ran = run("check", &[("bad", text), ("good", "")]);
        assert!(
            ran.code == Some(1) && ran.stderr.contains("bad.toml") && ran.stderr.contains(cause),
            "{cause}: {ran:?}"
        );
    }
    assert!(run("check", &[]).stderr.contains("holds no .toml file"));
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
