//! What is built and installed.

use std::process::Command;

use rig::built::make_with_programs;
use rig::{Run, Site, built, sh};

fn inspect_module(tool: &str, flags: &[&str]) -> String {
    Command::new(tool)
        .args(flags)
        .arg(built::shipped_module_folder().join("libnss_cache.so.2"))
        .ok()
}

#[test]
fn the_module_exports_its_entry_points_and_nothing_else() {
    let symbols = inspect_module("nm", &["-D", "--defined-only", "-j"]);
    let mut expected = [
        "initgroups_dyn",
        "getpwuid_r",
        "getgrgid_r",
        "setnetgrent",
        "getnetgrent_r",
        "endnetgrent",
    ]
    .map(String::from)
    .to_vec();
    for db in ["pw", "gr", "sp", "sg"] {
        expected.extend([
            format!("get{db}nam_r"),
            format!("set{db}ent"),
            format!("get{db}ent_r"),
            format!("end{db}ent"),
        ]);
    }
    expected.sort();
    let mut found: Vec<_> =
        symbols.lines().map(|name| name.strip_prefix("_nss_cache_").expect(name)).collect();
    found.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn the_module_has_its_soname_and_needs_only_glibc() {
    let dynamic = inspect_module("readelf", &["-d"]);
    assert!(dynamic.contains("[libnss_cache.so.2]"), "{dynamic}");
    built::assert_needs_only_libc(&dynamic);
}

#[test]
fn no_crate_for_the_network_reaches_the_module_or_the_key_command() {
    let tree = "tree --locked --offline -e normal --prefix none -p nss-cache -p nsscache-authkeys";
    let crates = Command::new(env!("CARGO")).args(tree.split(' ')).ok();
    let names: Vec<_> = crates.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(names.contains(&"nsscache-common"), "{crates}");
    for name in ["http", "jsonwebtoken", "oauth2", "ring", "rustls", "serde", "tokio"] {
        assert!(!names.contains(&name), "{name}");
    }
}

#[test]
fn the_module_cannot_start_a_thread_or_catch_a_signal() {
    let imports = inspect_module("nm", &["-D", "--undefined-only", "-j"]);
    let imports: Vec<_> = imports.lines().map(|name| name.split('@').next().unwrap()).collect();
    assert!(imports.contains(&"secure_getenv"));
    for name in ["pthread_create", "clone", "fork", "sigaction", "signal", "sigaltstack"] {
        assert!(!imports.contains(&name), "{name}");
    }
}

#[test]
fn make_install_honours_destdir_and_prefix() {
    let root = Site::empty();
    make_with_programs("install")
        .arg("PREFIX=/opt/x")
        .arg(format!("DESTDIR={}", root.folder.display()))
        .ok();
    assert_eq!(
        sh("find . -type f -printf '%p %m\n' | LC_ALL=C sort").current_dir(&root.folder).ok(),
        "./opt/x/bin/kubectl-nsscache 755\n./opt/x/bin/nsscache-authkeys 755\n./opt/x/bin/nsscache-kube 755\n\
         ./opt/x/bin/nsscache-ssh 755\n./opt/x/bin/nsscache-ssh-ca 755\n./opt/x/bin/nsscachectl 755\n./opt/x/lib/libnss_cache.so.2 644\n\
         ./opt/x/lib/systemd/system/nsscache-follow.service 644\n./opt/x/lib/systemd/system/nsscache-nscd.service 644\n./opt/x/lib/systemd/system/nsscache-pull.service 644\n\
         ./opt/x/lib/systemd/system/nsscache-slurm.service 644\n"
    );
}

#[test]
fn the_demo_answers_from_its_example() {
    let output = make_with_programs("demo").arg("--assume-old=demo-programs").ok();
    for answer in [
        "passwd.cache.idx: built",
        "\njdoe:x:10001:10000:Jane Doe:/home/jdoe:/bin/bash\n",
        "\ngpu:*:10002:jdoe,ravi\n",
        " 10001 10002\n",
        " jdoe@laptop\n",
        "node: serial 2 installed",
        "nsscache-authkeys jdoe\n\n$",
    ] {
        assert!(output.contains(answer), "no {answer:?} in {output}");
    }
}

#[test]
fn every_verb_has_help_with_an_example_and_exits_2_for_usage() {
    let site = Site::empty();
    for verb in [
        "sync",
        "publish",
        "enable",
        "disable",
        "doctor",
        "check",
        "status",
        "index",
        "watch",
        "homes",
        "verify",
        "pull",
        "policy",
        "deny",
        "allow",
        "serve-nscd",
        "export",
    ] {
        assert!(
            site.ctl()
                .args([verb, "--help"])
                .ok()
                .contains(&format!("Example:\n  nsscachectl {verb} ")),
            "{verb}"
        );
        assert_eq!(site.ctl().args([verb, "--no-such-flag"]).run().code, Some(2), "{verb}");
    }
}
