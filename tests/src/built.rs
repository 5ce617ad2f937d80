//! The programs under test, the C callers that drive them, and the servers that tests download.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once};

use crate::{Run, node, sh};

/// The folder of the profile that this test was built with.
const PROFILE: &str = if cfg!(debug_assertions) { "debug" } else { "release" };

/// Each caller's name and its compiler arguments.
const CALLERS: [(&str, &[&str]); 4] = [
    ("repl", &["repl.c", "ask.c"]),
    ("guest", &["guest.c", "ask.c"]),
    ("starved-guest", &["guest.c", "ask.c", "-DSTARVED", "-rdynamic"]),
    ("direct", &["direct.c"]),
];

static TARGET: LazyLock<PathBuf> = LazyLock::new(|| {
    if node::is_inside() {
        return node::TARGET.into();
    }
    let executable = env::current_exe().unwrap();
    let profile = executable.ancestors().find(|folder| folder.join(".fingerprint").is_dir());
    let target = profile.and_then(Path::parent).expect("cargo built this program");
    build(target);
    target.into()
});

/// The folder of the packages of `make deb`. A test asks for it before it goes to a node.
pub static PACKAGES: LazyLock<PathBuf> = LazyLock::new(|| {
    if !node::is_inside() {
        build_shipped();
        make("deb").ok();
    }
    target().join("deb")
});

/// What `make dist` leaves. A node has no network, so a test asks for it before it goes there.
pub static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    if !node::is_inside() {
        make("dist").ok();
    }
    target().join("dist")
});

pub fn project() -> &'static Path {
    let outside = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    if node::is_inside() { Path::new(node::PROJECT) } else { outside }
}

/// Cargo's target folder, once everything in it is up to date.
pub fn target() -> &'static Path {
    &TARGET
}

/// A program or library, built with the same profile as this test.
pub fn program(name: &str) -> PathBuf {
    target().join(PROFILE).join(name)
}

/// The folder in which glibc finds that build of the module under its soname.
pub fn module_folder() -> PathBuf {
    target().join(PROFILE).join("soname")
}

/// The same for the module as it is shipped: optimised, and linked with LTO.
pub fn shipped_module_folder() -> PathBuf {
    build_shipped();
    target().join("release/soname")
}

/// Builds what is shipped. This takes minutes, so only the tests about it ask for it.
pub fn build_shipped() {
    static BUILT: Once = Once::new();
    if !node::is_inside() {
        BUILT.call_once(|| {
            // With the features of `make deb`, which must not replace a file that a test has open.
            make(if cargo_scope().is_empty() { "build" } else { "all" }).ok();
            link_soname(&target().join("release"));
        });
    }
}

/// Holds the callers and the downloads.
pub fn rig_folder() -> PathBuf {
    target().join("rig")
}

/// `make GOAL` in the checkout.
pub fn make(goal: &str) -> Command {
    let mut make = outside_cargo("make");
    make.args(["-s", goal]).current_dir(project()).env("CARGO_TARGET_DIR", target());
    make
}

/// `make GOAL` for a goal that installs or runs the programs of [`program`].
pub fn make_with_programs(goal: &str) -> Command {
    let mut make = make(goal);
    make.arg(format!("BUILT={}", target().join(PROFILE).display()));
    make
}

/// `name` in the rig's folder, which `fetch` has made at `$new`. A node has no network, so a test
/// asks for it before it goes there.
pub(crate) fn fetched(name: &str, fetch: impl FnOnce() -> Command) -> PathBuf {
    let [path, new] = [name, &format!("{name}.new")].map(|name| rig_folder().join(name));
    if !node::is_inside() {
        let _lock = lock(name);
        if !path.exists() {
            fetch().env("new", &new).env("apt", rig_folder().join("apt.lock")).ok();
            fs::rename(new, &path).unwrap();
        }
    }
    path
}

/// Several tests ask at once.
pub(crate) fn lock(name: &str) -> File {
    let lock = File::create(rig_folder().join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    lock
}

/// A Debian package that must never be installed on this machine itself.
pub fn downloaded(package: &str) -> PathBuf {
    fetched(&format!("{package}.deb"), || {
        sh(&format!(
            "exec 9>\"$apt\"; flock 9; rm -rf \"$new.d\"; mkdir \"$new.d\"; cd \"$new.d\"
            get() {{ apt-get download -qq -o APT::Sandbox::User=root {package}; }}
            get || {{ apt-get update -qq; get; }}
            mv ./*.deb \"$new\"; rmdir \"$new.d\""
        ))
    })
}

/// The folder into which such a package is unpacked.
pub fn unpacked(package: &str) -> PathBuf {
    fetched(&format!("{package}.unpacked"), || {
        let mut unpack = sh("dpkg-deb -x \"$deb\" \"$new\"");
        unpack.env("deb", downloaded(package));
        unpack
    })
}

/// The folder of such a package, and of those that it needs and this machine lacks.
pub fn downloaded_with_dependencies(package: &str) -> PathBuf {
    fetched(package, || {
        sh(&format!(
            "exec 9>\"$apt\"; flock 9; mkdir -p \"$new/partial\"; apt-get update -qq
            apt-get install -qq --download-only --no-install-recommends -o APT::Sandbox::User=root \\
                -o Dir::Cache::archives=\"$new\" -o Debug::NoLocking=1 {package}"
        ))
    })
}

/// The folder into which a program from crates.io is installed.
pub fn crates_program(name: &str, version: &str) -> PathBuf {
    fetched(&format!("{name}-{version}"), || {
        let mut install = outside_cargo("sh");
        install.arg("-ec").arg(format!(
            "\"${{CARGO:-cargo}}\" install --debug --locked {name} --version {version} --root \"$new\""
        ));
        // Else a relative `CARGO_TARGET_DIR` would leave its build among the tests.
        install.env_remove("CARGO_TARGET_DIR");
        install
    })
}

/// The folder into which a package from PyPI is installed.
pub fn python_package(requirement: &str) -> PathBuf {
    fetched(&requirement.replace("==", "-"), || {
        sh(&format!("/usr/bin/python3 -m pip install -q --upgrade --target \"$new\" {requirement}"))
    })
}

/// The folder into which packages from conda-forge are installed. They cannot be moved afterwards.
pub fn conda_packages(name: &str, packages: &str) -> PathBuf {
    let path = rig_folder().join(name);
    if !node::is_inside() {
        let _lock = lock("conda");
        let script = "[ ! -e \"$path/.whole\" ] || exit 0
            command -v micromamba || { echo \"needs micromamba, to install $packages\" >&2; exit 1; }
            rm -rf \"$path\"
            micromamba create -q -y --always-copy -p \"$path\" --override-channels -c conda-forge $packages
            touch \"$path/.whole\"";
        sh(script).env("packages", packages).env("path", &path).ok();
    }
    path
}

/// `dynamic` is what `readelf -d` prints.
#[track_caller]
pub fn assert_needs_only_libc(dynamic: &str) {
    assert!(dynamic.contains("(NEEDED)"), "{dynamic}");
    for needed in dynamic.lines().filter(|line| line.contains("(NEEDED)")) {
        assert!(needed.contains("[libc.so.6]") || needed.contains("[ld-linux"), "{needed}");
    }
}

/// Without the variables that cargo sets for a test. Build scripts watch them, so they would
/// cause a rebuild of what `make` has just built.
pub fn outside_cargo(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let is_for_this_test =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.starts_with(start));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_for_this_test))
    {
        command.env_remove(name);
    }
    command
}

/// Empty where the Kerberos parts cannot be built.
fn cargo_scope() -> String {
    Command::new(project().join("scripts/cargo-scope")).ok()
}

fn link_soname(built: &Path) {
    let link = built.join("soname/libnss_cache.so.2");
    fs::create_dir_all(built.join("soname")).unwrap();
    if !link.is_symlink() {
        symlink("../libnss_cache.so", link).unwrap();
    }
}

fn build(target: &Path) {
    let folder = target.join("rig");
    fs::create_dir_all(&folder).unwrap();
    // Test runners may start several processes at once.
    let lock = File::open(&folder).unwrap();
    lock.lock().unwrap();

    let mut cargo = outside_cargo(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--target-dir"]).arg(target).current_dir(project());
    cargo.args(cargo_scope().split_whitespace());
    // Naming a test gives the libraries the features of `cargo test`, so that they are built once.
    cargo.args(["--lib", "--bins", "--test", "layout"]);
    // The benchmark runs what `make` has built.
    if cfg!(debug_assertions) {
        cargo.ok();
    }
    link_soname(&target.join(PROFILE));

    let sources = project().join("tests/callers");
    let modified = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
    let newest = sources.read_dir().unwrap().map(|source| modified(source.unwrap().path())).max();
    for (name, arguments) in CALLERS {
        if modified(folder.join(name)) <= newest.flatten() {
            Command::new("cc")
                .args([
                    "-std=gnu11",
                    "-O1",
                    "-g",
                    "-pthread",
                    "-Wall",
                    "-Wextra",
                    "-Wconversion",
                    "-Werror",
                ])
                .args(arguments)
                .args(["-ldl", "-o"])
                .arg(folder.join(name))
                .current_dir(&sources)
                .ok();
        }
    }
}
