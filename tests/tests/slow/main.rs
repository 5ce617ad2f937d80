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

use rig::built::DIST;

const VERSION: &str = env!("CARGO_PKG_VERSION");
