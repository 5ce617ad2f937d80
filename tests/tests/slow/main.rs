//! The suite of `make test-slow`: upgrading, building the RPMs, and SELinux. It needs root.

#[allow(dead_code)]
#[path = "../e2e/machine.rs"]
mod machine;
mod rpm;
mod selinux;
mod upgrade;
