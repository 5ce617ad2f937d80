//! The programs of `make dist`, on glibc 2.28 and on both architectures.

use std::path::PathBuf;
use std::process::Command;

use rig::ssh::KeyPair;
use rig::{Run, Site, built, sh};
use tempfile::TempDir;

use crate::machine::maps;
use crate::{DIST, VERSION};

/// The tarball of one architecture, and glibc 2.28 to run it with.
struct OldMachine {
    arch: &'static str,
    glibc: PathBuf,
    unpacked: TempDir,
}

impl OldMachine {
    fn both() -> [Self; 2] {
        [("x86_64", "64"), ("aarch64", "aarch64")].map(|(arch, platform)| {
            let package = format!("sysroot_linux-{platform}=2.28");
            let glibc = built::conda_packages(&format!("glibc-2.28-{arch}"), &package);
            let unpacked = TempDir::new().unwrap();
            let tarball = DIST.join(format!("nss-cache-{VERSION}-{arch}.tar.gz"));
            sh("tar -xf $tarball --strip-components 1")
                .env("tarball", tarball)
                .current_dir(&unpacked)
                .ok();
            Self { arch, glibc: glibc.join(format!("{arch}-conda-linux-gnu/sysroot")), unpacked }
        })
    }

    /// One of our programs or of glibc's, through glibc's loader.
    fn run(&self, site: &Site, program: &str, arguments: &str) -> Command {
        let (ours, libraries) = (self.unpacked.path(), self.glibc.join("lib64"));
        let loader = libraries.join("ld-2.28.so");
        let mut command = if self.arch == std::env::consts::ARCH {
            Command::new(loader)
        } else {
            let qemu = built::unpacked("qemu-user-static")
                .join(format!("usr/bin/qemu-{}-static", self.arch));
            let mut command = Command::new(qemu);
            command.arg(loader);
            command
        };
        let folder =
            if program == "getent" { self.glibc.join("usr/bin") } else { ours.join("bin") };
        command.args(["--inhibit-cache", "--library-path"]);
        command.arg(format!("{}:{}/lib", libraries.display(), ours.display()));
        command.arg(folder.join(program)).args(arguments.split(' '));
        command.env_clear().env("NSSCACHE_DIR", &site.folder);
        command
    }

    /// Whether a lookup that succeeds reads `passwd.cache`, as it does if it cannot use the index.
    fn reads_the_text(&self, site: &Site) -> bool {
        let lookup = self.run(site, "getent", "-s cache passwd ann");
        let mut strace = Command::new("strace");
        strace.args(["-f", "-y", "-e", "trace=read,pread64"]).env("NSSCACHE_DIR", &site.folder);
        let ran = strace.arg(lookup.get_program()).args(lookup.get_args()).run();
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        ran.stderr.contains("/passwd.cache>")
    }

    fn assert_answers(&self, site: &Site, key: &KeyPair) {
        let getent = |question: &str| self.run(site, "getent", &format!("-s cache {question}"));
        for (question, answer) in [
            ("passwd ann", "ann:x:10002:10000:Ann:/home/ann:/bin/sh\n"),
            ("passwd 10002", "ann:x:10002:10000:Ann:/home/ann:/bin/sh\n"),
            ("group 10002", "cache-admins:*:10002:ann\n"),
            ("shadow ann", "ann:*:::::::\n"),
            ("initgroups ann", "ann                   10002\n"),
        ] {
            assert_eq!(getent(question).ok(), answer, "{}", self.arch);
        }
        assert_eq!(getent("passwd nobody").run().code, Some(2));
        assert_eq!(getent("passwd").ok(), std::fs::read_to_string(site.text("passwd")).unwrap());
        assert_eq!(self.run(site, "nsscache-authkeys", "ann").ok(), key.line() + "\n");
    }
}

#[test]
fn on_old_glibc_each_architecture_answers_from_the_texts_and_from_the_others_indexes() {
    let (machines, key) = (OldMachine::both(), KeyPair::new("ann"));
    for (writer, reader) in [(&machines[0], &machines[1]), (&machines[1], &machines[0])] {
        let site = Site::with(&maps(&format!("ann:{}\n", key.line())));
        site.chmod("shadow", 0o600);
        assert!(reader.run(&site, "getent", "--version").ok().contains(" 2.28\n"));
        reader.assert_answers(&site, &key);
        assert!(reader.reads_the_text(&site));

        site.wait_until_stable();
        writer.run(&site, "nsscachectl", "index").ok();
        let status = reader.run(&site, "nsscachectl", "status").ok();
        assert_eq!(status.matches(" current ").count(), 4, "{status}");
        reader.assert_answers(&site, &key);
        assert!(!reader.reads_the_text(&site));
    }
}

#[test]
fn every_program_starts_on_old_glibc_and_the_module_needs_nothing_else() {
    for machine in OldMachine::both() {
        for program in machine.unpacked.path().join("bin").read_dir().unwrap() {
            let name = program.unwrap().file_name().into_string().unwrap();
            let mut command = machine.run(&Site::empty(), &name, "--version");
            assert!(command.env("LD_BIND_NOW", "1").ok().contains(VERSION));
        }
        let inspect =
            |script: &str| sh(script).current_dir(machine.unpacked.path().join("lib")).ok();
        let dynamic = inspect("readelf -d libnss_cache.so.2");
        assert!(
            dynamic.contains("[libnss_cache.so.2]") && dynamic.contains("NODELETE"),
            "{dynamic}"
        );
        assert!(!dynamic.contains("PATH"), "{dynamic}");
        built::assert_needs_only_libc(&dynamic);
        built::assert_needs_only_libc(&inspect("readelf -d ../bin/nsscache-authkeys"));
        let exports = inspect("nm -D --defined-only -j libnss_cache.so.2");
        assert!(exports.lines().all(|name| name.starts_with("_nss_cache_")), "{exports}");
    }
}

#[test]
fn every_file_has_a_checksum_and_every_package_the_tarballs_programs() {
    let in_dist = |script: &str| sh(script).current_dir(&*DIST).ok();
    assert_eq!(
        in_dist("sha256sum -c SHA256SUMS | cut -d: -f1 | sort"),
        in_dist("ls | grep -vx SHA256SUMS | sort")
    );
    for (arch, debians, named) in [("x86_64", "amd64", "x86-64"), ("aarch64", "arm64", "aarch64")] {
        let programs = |unpack: String| {
            let folder = TempDir::new().unwrap();
            let script = format!(
                "{unpack}; for file in $(find . -path '*/bin/*' -o -name '*.so.2'); do
                     file $file | grep -q {named}; echo $(basename $file) $(cksum <$file)
                 done >sums; sort sums"
            );
            sh(&script).env("dist", &*DIST).current_dir(&folder).ok()
        };
        let of_tarball = programs(format!("tar -xf $dist/*-{arch}.tar.gz"));
        assert!(of_tarball.contains("libnss_cache.so.2 "), "{of_tarball}");
        assert_eq!(
            programs(format!("for it in $dist/*_{debians}.deb; do dpkg -x $it .; done")),
            of_tarball
        );
        let of_rpms =
            format!("for it in $dist/*.{arch}.rpm; do rpm2archive - <$it | tar -xz; done");
        assert_eq!(programs(of_rpms), of_tarball);
    }
}
