//! What the module says when it has no answer, and where it looks.

use std::fs;
use std::os::unix::fs::chown;
use std::process::Command;

use rig::node::{self, on_node};
use rig::{METHODS, Repl, Run, Site, sh};

use crate::faulty_file::{Fault, FaultyFile};

const ANN: &str = "ann:x:1:1:::\n";
const EAGAIN: &str = "error 11";

fn status(site: &Site, name: &str) -> String {
    site.caller("direct").args(["passwd", name]).ok()
}

#[test]
fn errno_is_untouched_on_success_and_enoent_for_an_unknown_name() {
    let site = Site::with(&[("passwd", ANN)]);
    for _ in ["scan", "index"] {
        assert_eq!(status(&site, "ann"), "SUCCESS untouched");
        assert_eq!(status(&site, "bob"), "NOTFOUND ENOENT");
        site.index();
    }
}

#[test]
fn what_is_no_usable_file_is_unavailable_at_once_even_with_an_index() {
    for spoil in [
        "rm $f",
        "chmod o+w $f",
        "rm $f; mkfifo $f",
        "rm $f; mkdir $f",
        "ln -sf /dev/zero $f",
        "rm $f; ln -s $f $f",
        "ln -sf nowhere $f",
        "truncate -s 4294967297 $f",
        "iconv -t UTF-16 $f >new; mv new $f",
        "iconv -t UTF-16BE $f >new; mv new $f",
    ] {
        let site = Site::with(&[("passwd", ANN), ("sshkey", "ann:ssh-rsa AAAA\n")]);
        site.index();
        sh(&format!("umask 22; for f in passwd.cache sshkey.cache; do {spoil}; done"))
            .current_dir(&site.folder)
            .ok();
        assert_eq!(status(&site, "ann"), "UNAVAIL 0", "{spoil}");
        let mut repl = site.repl();
        assert_eq!([repl.ask("passwd id 1"), repl.ask("passwd next")], ["none", "none"], "{spoil}");

        let ran = site.authkeys(&["ann"]).run();
        assert_eq!(
            (ran.code, &*ran.stdout, ran.stderr.lines().count()),
            (Some(1), "", 1),
            "{spoil}"
        );
        assert!(
            ran.stderr.contains("sshkey.cache: ") && !ran.stderr.contains("timed out"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_shortage_of_descriptors_is_try_again() {
    let site = Site::with(&[("passwd", ANN), ("shadow", "ann:*:1:2:3\nbob:*:1:2:3\n")]);
    for method in METHODS {
        let mut repl = site.repl_by(method);
        assert!(repl.ask("shadow next").starts_with("ann|"));
        repl.ask("files 3");
        site.write("passwd", ANN);
        site.wait_until_stable();
        for question in
            ["passwd name ann", "passwd name bob", "passwd next", "shadow name ann", "shadow next"]
        {
            assert_eq!(repl.ask(question), EAGAIN, "{question}, by {method:?}");
        }
        // Enough for the text, but not for its index too.
        repl.ask("files 4");
        assert_eq!(repl.ask("passwd name ann"), "ann|x|1|1|||");
        assert!(repl.ask("shadow next").starts_with("bob|"));
    }
}

#[test]
#[ignore = "needs root"]
fn an_io_error_is_try_again() {
    on_node(|| {
        let site = Site::empty();
        let _file = FaultyFile::at(&site.text("passwd"), Fault::IoError);
        assert_eq!(status(&site, "ann"), "TRYAGAIN EAGAIN");
        assert_eq!(site.repl().ask("passwd next"), EAGAIN);
    });
}

#[test]
#[ignore = "needs root"]
fn a_map_is_trusted_only_from_root_or_the_caller() {
    on_node(|| {
        node::install();
        let site = Site::on_node("/etc");
        site.write("passwd", ANN);
        let answer_as = |uid: u32| {
            let mut repl = site.repl();
            repl.ask(format!("become {uid}"));
            repl.ask("passwd name ann")
        };
        chown(site.text("passwd"), Some(4000), None).unwrap();
        site.index();
        assert_eq!(status(&site, "ann"), "UNAVAIL 0");
        assert_eq!([answer_as(4000), answer_as(4001)], ["ann|x|1|1|||", "none"]);

        site.write("passwd", ANN);
        site.chmod("passwd", 0o600);
        site.index();
        sh("chmod 644 /etc/passwd.cache.idx").ok();
        assert_eq!([answer_as(0), answer_as(4001)], ["ann|x|1|1|||", "none"]);
    });
}

#[test]
#[ignore = "needs root"]
fn an_unavailable_map_falls_through_where_an_unknown_name_stops() {
    on_node(|| {
        node::install();
        node::use_services("cache [NOTFOUND=return] files");
        assert!(Repl::of_node().ask("passwd id 0").starts_with("root|"));
        Site::on_node("/etc").write("passwd", ANN);
        assert_eq!(Repl::of_node().ask("passwd id 0"), "none");
    });
}

#[test]
#[ignore = "needs root"]
fn etc_comes_before_the_volume_and_hides_it_even_when_unusable() {
    on_node(|| {
        node::install();
        let (etc, volume) = (Site::on_node("/etc"), Site::on_node("/etc/nsscache"));
        volume.write("passwd", "ann:x:2:2:::\n");
        let mut repl = etc.repl_by(rig::Method::KeptIndex);
        let mut answer = || {
            etc.wait_until_stable();
            repl.ask("passwd name ann")
        };
        assert_eq!(answer(), "ann|x|2|2|||");
        etc.write("passwd", ANN);
        assert_eq!(answer(), "ann|x|1|1|||");
        etc.chmod("passwd", 0o666);
        assert_eq!(answer(), "none");
        fs::remove_file(etc.text("passwd")).unwrap();
        assert_eq!(answer(), "ann|x|2|2|||");
    });
}

#[test]
#[ignore = "needs root"]
fn a_set_uid_program_ignores_the_variable() {
    on_node(|| {
        node::install();
        Site::on_node("/etc").write("passwd", "ann:x:7001:1:::\n");
        Site::on_node("/etc").write("sshkey", "ann:ssh-rsa AAAAreal\n");
        let other =
            Site::with(&[("passwd", "ann:x:7000:0:::\n"), ("sshkey", "ann:ssh-rsa AAAAother\n")]);
        let answers = || {
            let script = "setpriv --reuid 4000 getent passwd ann; setpriv --reuid 4000 nsscache-authkeys ann";
            sh(script).env("NSSCACHE_DIR", &other.folder).ok()
        };
        assert_eq!(answers(), "ann:x:7000:0:::\nssh-rsa AAAAother\n");
        Command::new("chmod")
            .args(["u+s", "/usr/bin/getent", "/usr/local/bin/nsscache-authkeys"])
            .ok();
        assert_eq!(answers(), "ann:x:7001:1:::\nssh-rsa AAAAreal\n");
    });
}

#[test]
fn an_enumeration_that_cannot_go_on_from_files_says_so() {
    let site = Site::with(&[("passwd", ANN)]);
    let mut repl = Repl::start(site.caller("repl").arg("files cache"));
    assert_eq!(repl.ask("passwd name ann"), "ann|x|1|1|||");
    repl.ask("passwd set");
    repl.ask("files 3");
    let after_local_users =
        std::iter::repeat_with(|| repl.ask("passwd next")).find(|answer| !answer.contains('|'));
    assert_eq!(after_local_users.unwrap(), EAGAIN);
}
