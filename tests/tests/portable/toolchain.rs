//! The oldest Rust that the README names, used from outside the checkout.

use std::{env, fs};

use rig::{Run, built};
use tempfile::TempDir;

const OLDEST: &str = env!("CARGO_PKG_RUST_VERSION");

fn run_with_oldest(folder: &TempDir, script: &str) -> String {
    let packages = format!("rust={OLDEST} rust-std-x86_64-apple-darwin={OLDEST}");
    let rust = built::conda_packages(&format!("oldest-rust-{OLDEST}"), &packages).join("bin");
    let mut command = built::outside_cargo("sh");
    command.args(["-ec", script]).current_dir(folder).env("checkout", built::project());
    command.env("PATH", format!("{}:{}", rust.display(), env::var("PATH").unwrap()));
    command
        .env("CARGO_TARGET_DIR", built::target().join("oldest"))
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    command.env("CARGO_PROFILE_DEV_DEBUG", "false").env_remove("CARGO").env_remove("RUSTC").ok()
}

#[test]
fn the_oldest_rust_builds_everything_and_cargo_installs_the_programs_from_git() {
    let readme = fs::read_to_string(built::project().join("README.md")).unwrap();
    assert!(readme.contains(&format!("Rust {OLDEST} ")));
    let outside = TempDir::new().unwrap();
    let run = |script: &str| run_with_oldest(&outside, script);
    assert!(run("rustc --version").starts_with(&format!("rustc {OLDEST}.")));
    // A repository of its own, since the checkout may have changes or no history.
    run("mkdir source; tar -cC $checkout --exclude target --exclude .git . | tar -xC source --no-same-owner; cd source
         git init -q; git add -A; git -c user.name=test -c user.email=test@example.org commit -qm all");
    run(
        "cd $checkout; cargo build --locked --workspace --all-features --exclude nsscache-tests --exclude nsscache-bench --exclude nsscache-fuzz",
    );
    // Cargo keeps a copy of each repository in its home.
    run("mkdir home; home=${CARGO_HOME:-~/.cargo}; ln -s $home/registry $home/config.toml home
         CARGO_HOME=$PWD/home cargo install --debug --locked --git file://$PWD/source --root root nsscachectl nsscache-authkeys");
    let ask = "export NSSCACHE_DIR=maps; cp -r $checkout/deploy/demo maps
               root/bin/nsscachectl index; root/bin/nsscache-authkeys jdoe";
    assert!(run(ask).ends_with(" jdoe@desk\n"));
}

#[test]
fn the_users_programs_compile_for_macos() {
    // Nothing is linked, so ring's C needs neither Apple's compiler nor its SDK.
    let script = "export CC_x86_64_apple_darwin=true AR_x86_64_apple_darwin=true SDKROOT=$PWD
        cd $checkout; cargo check --locked --target x86_64-apple-darwin -p kubectl-nsscache -p nsscache-ssh 2>&1";
    assert!(run_with_oldest(&TempDir::new().unwrap(), script).contains("Finished"));
}

#[test]
fn the_users_programs_build_for_windows_and_need_only_its_own_libraries() {
    built::make("windows").ok();
    let mut objdump = rig::sh(
        "x86_64-w64-mingw32-objdump -p windows/kubectl-nsscache.exe windows/nsscache-ssh.exe | grep 'DLL Name'",
    );
    let libraries = objdump.current_dir(built::target()).ok().to_lowercase();
    assert!(
        libraries.matches("ws2_32.dll").count() >= 2 && !libraries.contains(": lib"),
        "{libraries}"
    );
}
