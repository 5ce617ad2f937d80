//! The suite of `make test-portable`: builds for other systems, run on those systems. It needs root.

mod dist;
#[allow(dead_code)]
#[path = "../e2e/machine.rs"]
mod machine;
mod pods;
mod rpm;
mod toolchain;

use rig::built::DIST;

const VERSION: &str = env!("CARGO_PKG_VERSION");
