//! `homes`, as `pam_exec` runs it for a session.

use std::fs;
use std::process::Command;

use rig::Run;

use crate::data::Directory;
use crate::sampling::timed;

/// The times of her first session, which makes her home, and of the next.
pub fn two_sessions(user: u32) -> [f64; 2] {
    let name = Directory::name(user);
    let mut homes = Command::new("/usr/local/bin/nsscachectl");
    homes.arg("homes").envs([("PAM_USER", &*name), ("PAM_TYPE", "open_session")]);
    let [(first, created), (next, nothing)] = [(); 2].map(|()| timed(|| homes.ok()));
    assert_eq!((created, &*nothing), (format!("{name}: created /home/{name}\n"), ""));
    fs::remove_dir_all(format!("/home/{name}")).unwrap();
    [first, next]
}
