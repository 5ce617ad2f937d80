//! The suites of `make test-all`: what is shipped, on the machines that it is shipped to. All need root.

mod dist;
#[allow(dead_code)]
#[path = "../e2e/machine.rs"]
mod machine;
mod pods;
mod rpm;
mod selinux;
mod toolchain;
mod upgrade;

use std::path::PathBuf;
use std::sync::LazyLock;

use rig::{Run, built, node};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What `make dist` leaves. A node has no network, so a test asks for it before it goes there.
static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    if !node::is_inside() {
        built::make("dist").ok();
    }
    built::target().join("dist")
});
