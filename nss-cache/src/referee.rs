//! Our statuses and structures, as the `libnss` crate reads them. It was written apart from us.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use libnss::group::CGroup;
use libnss::interop::NssStatus;
use libnss::passwd::CPasswd;
use libnss::shadow::CShadow;

use crate::entry::{Destination, Entry};
use crate::guest::{Refusal, enter};

#[test]
fn each_outcome_has_the_status_of_its_name() {
    for (outcome, expected) in [
        (Ok(()), NssStatus::Success),
        (Err(Refusal::NotFound), NssStatus::NotFound),
        (Err(Refusal::Ended), NssStatus::NotFound),
        (Err(Refusal::NetgroupEnded), NssStatus::Return),
        (Err(Refusal::BufferTooSmall), NssStatus::TryAgain),
        (Err(Refusal::TryAgain), NssStatus::TryAgain),
        (Err(Refusal::Unavailable), NssStatus::Unavail),
    ] {
        // SAFETY: a null `errnop` is allowed.
        assert_eq!(unsafe { enter(ptr::null_mut(), || outcome) }, expected as i32);
    }
}

/// Has the module fill its own structure, in the place of the referee's.
fn filled<Ours: Entry, Theirs>(line: &str) -> Theirs {
    assert_eq!(
        (size_of::<Ours>(), align_of::<Ours>()),
        (size_of::<Theirs>(), align_of::<Theirs>())
    );
    let (mut result, buffer) = (MaybeUninit::<Theirs>::zeroed(), vec![0; 256].leak());
    // SAFETY: both places are writable and large enough, and the structures hold only numbers
    // and pointers.
    unsafe {
        let to = Destination::<Ours>::new(result.as_mut_ptr().cast(), buffer.as_mut_ptr(), 256);
        assert!(matches!(to.fill(line.as_bytes(), None), Some(Ok(()))));
        result.assume_init()
    }
}

fn text(field: *mut c_char) -> &'static str {
    // SAFETY: if the layouts agree, it is a C string in a buffer that is never freed.
    unsafe { CStr::from_ptr(field) }.to_str().unwrap()
}

#[test]
fn each_field_is_where_the_referee_looks_for_it() {
    let user: CPasswd = filled::<libc::passwd, _>("ann:x:1:2:Ann:/h:/s\n");
    let texts = [user.name, user.passwd, user.gecos, user.dir, user.shell].map(text);
    assert_eq!((texts, user.uid, user.gid), (["ann", "x", "Ann", "/h", "/s"], 1, 2));

    let group: CGroup = filled::<libc::group, _>("lab:*:3:ann,bob\n");
    // SAFETY: if the layouts agree, it is an array of two names and a null pointer.
    let [first, second, end] = unsafe { group.members.cast::<[*mut c_char; 3]>().read() };
    let texts = [group.name, group.passwd, first, second].map(text);
    assert_eq!((texts, group.gid, end), (["lab", "*", "ann", "bob"], 3, ptr::null_mut()));

    let shadow: CShadow = filled::<libc::spwd, _>("ann:!:1:2:3:4:5:6:7\n");
    let days = [
        shadow.last_change,
        shadow.change_min_days,
        shadow.change_max_days,
        shadow.change_warn_days,
        shadow.change_inactive_days,
        shadow.expire_date,
    ];
    let texts = [shadow.name, shadow.passwd].map(text);
    assert_eq!((texts, days, shadow.reserved), (["ann", "!"], [1, 2, 3, 4, 5, 6], 7));
}
