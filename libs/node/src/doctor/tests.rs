use nsscache_common::record::{Passwd, Record, Shadow};

use super::Verdict::{Fail, Warn};
use super::*;

/// The verdict and detail of each step that is not ok.
fn faults(check: impl FnOnce(&mut Steps)) -> Vec<(Verdict, String)> {
    let mut steps = Steps::default();
    check(&mut steps);
    let faults = steps.0.iter().filter(|step| step.verdict != Verdict::Ok);
    faults.map(|step| (step.verdict, step.to_string())).collect()
}

#[track_caller]
fn assert_names(faults: &[(Verdict, String)], expected: Option<(Verdict, &str)>) {
    let texts = Vec::from_iter(faults.iter().map(|(_, text)| text));
    match (faults, expected) {
        ([], None) => {}
        ([(verdict, text)], Some((wanted, words))) if *verdict == wanted => {
            assert!(text.contains(words) && text.contains("fix: "), "{text}");
        }
        _ => panic!("{texts:?}"),
    }
}

#[test]
fn each_fault_of_nsswitch_conf_is_named() {
    let valid = "passwd: files cache\ngroup: files cache\nshadow: files cache\n\
                 gshadow: files cache\nnetgroup: files cache\n";
    for (added, expected) in [
        ("", None),
        ("passwd: files\n", Some((Fail, "`passwd:` lacks `cache`"))),
        ("shadow: files\n", Some((Fail, "`shadow:` lacks `cache`, so pam_unix refuses"))),
        ("initgroups: files cache\n", Some((Fail, "`initgroups:` stops once `files` knows"))),
        (
            "group: files [NOTFOUND=return] cache\n",
            Some((Fail, "stops when `files` finds nothing")),
        ),
        ("group: files cache", Some((Fail, "has no newline"))),
        ("passwd: cache files\n", Some((Warn, "before `files`"))),
    ] {
        let settings = format!("{valid}{added}");
        assert_names(&faults(|steps| nss::check_lines(settings.as_bytes(), steps)), expected);
    }
}

#[test]
fn a_shadow_entry_fails_only_where_a_login_reads_it() {
    for (line, is_shadowed, uses_pam, expected) in [
        ("a:*:::::::", true, true, None),
        ("a:*::::::999999:", true, true, None),
        ("a:*::::::1:", true, true, Some((Fail, "is disabled"))),
        ("a:*::::::1:", false, true, Some((Warn, "is disabled"))),
        ("a:*::::::1:", false, false, Some((Fail, "is disabled"))),
        ("a:*:0::::::", true, true, Some((Fail, "password has expired"))),
        ("a:*:1::1::::", true, true, Some((Fail, "password has expired"))),
        ("a:!:::::::", true, true, None),
        ("a:!:::::::", false, false, Some((Fail, "locked"))),
    ] {
        let entry = Shadow::parse(line.as_bytes()).unwrap();
        let check = |steps: &mut _| account::check_expiry(&entry, is_shadowed, uses_pam, steps);
        assert_names(&faults(check), expected);
    }
}

#[test]
fn a_shell_has_to_exist_and_to_allow_a_login() {
    for (shell, expected) in [
        ("", None),
        ("/bin/nosuch", Some((Fail, "/bin/nosuch is missing"))),
        ("/bin/false", Some((Fail, "refuses every login"))),
    ] {
        let line = format!("a:x:1:1::/:{shell}\n");
        let user = Passwd::parse(line.as_bytes()).unwrap();
        assert_names(&faults(|steps| account::check_shell(&user, steps)), expected);
    }
}
