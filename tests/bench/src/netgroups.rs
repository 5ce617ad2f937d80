//! A netgroup for every five users. It is there for one work only, so that no other indexes it.

use std::ffi::CString;
use std::fs;

use rig::{Run, sh};

use crate::contestant::Contestant;
use crate::data::Directory;
use crate::glibc;
use crate::sampling::timed;

const MEMBERS: u32 = 5;

pub fn install(contestant: Contestant, users: u32) {
    let line = |netgroup| {
        let member = |at| format!(" (-,{},)", Directory::name(netgroup * MEMBERS + at));
        format!("team{netgroup}{}\n", (0..MEMBERS).map(member).collect::<String>())
    };
    let is_ours = contestant == Contestant::Ours;
    let file = if is_ours { "/etc/netgroup.cache" } else { "/etc/netgroup" };
    fs::write(file, (0..users / MEMBERS).map(line).collect::<String>()).unwrap();
    sh(&format!("echo netgroup: {} >>/etc/nsswitch.conf", contestant.service())).ok();
    if is_ours {
        sh("nsscachectl index").ok();
    }
}

pub fn remove() {
    sh("rm -f /etc/netgroup /etc/netgroup.cache*").ok();
}

/// Every other call asks about the netgroup before the user's.
pub fn sample(user: u32) -> f64 {
    let netgroup = (user / MEMBERS).saturating_sub(user % 2);
    let [name, member] =
        [format!("team{netgroup}"), Directory::name(user)].map(|it| CString::new(it).unwrap());
    let (nanos, is_in) = timed(|| glibc::is_in_netgroup(&name, &member));
    assert_eq!(is_in, netgroup == user / MEMBERS);
    nanos
}
