//! The oldest Rust that the README names, used from outside the checkout.

use std::{env, fs};

use rig::{Run, built};
use tempfile::TempDir;

#[test]
fn the_oldest_rust_builds_everything_and_cargo_installs_the_programs_from_git() {
    let oldest = env!("CARGO_PKG_RUST_VERSION");
    let readme = fs::read_to_string(built::project().join("README.md")).unwrap();
    assert!(readme.contains(&format!("Rust {oldest} ")));
    let rust =
        built::conda_packages(&format!("rust-{oldest}"), &format!("rust={oldest}")).join("bin");
    let outside = TempDir::new().unwrap();
    let run = |script: &str| {
        let mut command = built::outside_cargo("sh");
        command.args(["-ec", script]).current_dir(&outside).env("checkout", built::project());
        command.env("PATH", format!("{}:{}", rust.display(), env::var("PATH").unwrap()));
        command
            .env("CARGO_TARGET_DIR", built::target().join("oldest"))
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
        command.env("CARGO_PROFILE_DEV_DEBUG", "false").env_remove("CARGO").env_remove("RUSTC").ok()
    };
    assert!(run("rustc --version").starts_with(&format!("rustc {oldest}.")));
    // A repository of its own, since the checkout may have changes or no history.
    run("mkdir source; tar -cC $checkout --exclude target --exclude .git . | tar -xC source --no-same-owner; cd source
         git init -q; git add -A; git -c user.name=test -c user.email=test@example.org commit -qm all");
    run(
        "cd $checkout; cargo build --locked --workspace --all-features --exclude nsscache-tests --exclude nsscache-bench",
    );
    // Cargo keeps a copy of each repository in its home.
    run("mkdir home; home=${CARGO_HOME:-~/.cargo}; ln -s $home/registry $home/config.toml home
         CARGO_HOME=$PWD/home cargo install --debug --locked --git file://$PWD/source --root root nsscachectl nsscache-authkeys");
    let ask = "export NSSCACHE_DIR=maps; cp -r $checkout/examples/demo maps
               root/bin/nsscachectl index; root/bin/nsscache-authkeys jdoe";
    assert!(run(ask).ends_with(" jdoe@desk\n"));
}
