//! The suite of `make test-slow`: real systemd, upgrading, building the RPMs, and SELinux. It needs root.

mod leavers;
#[allow(dead_code)]
#[path = "../e2e/machine.rs"]
mod machine;
mod mixed_fleet;
mod rpm;
mod selinux;
mod site;
mod systemd;
mod upgrade;
