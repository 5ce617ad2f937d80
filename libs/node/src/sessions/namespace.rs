//! Who owns a user namespace. Its uids do not tell, since she may have a range of further ones.

#![allow(unsafe_code, reason = "no crate of ours wraps these two requests of ioctl_nsfs(2)")]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

use nix::libc::{NS_GET_OWNER_UID, NS_GET_PARENT, ioctl, uid_t};

/// The owner of the namespace directly below ours that is, or holds, this one.
pub fn owner(mut namespace: File) -> Option<u32> {
    let ours = fs::metadata("/proc/self/ns/user").ok()?.ino();
    loop {
        // SAFETY: this request takes no argument, and gives a new descriptor or -1.
        let parent = unsafe { ioctl(namespace.as_raw_fd(), NS_GET_PARENT) };
        // SAFETY: nothing else owns that descriptor.
        let parent = (parent >= 0).then(|| unsafe { File::from_raw_fd(parent) })?;
        if parent.metadata().ok()?.ino() == ours {
            let mut uid: uid_t = 0;
            // SAFETY: this request writes one `uid_t` through the pointer.
            return (unsafe { ioctl(namespace.as_raw_fd(), NS_GET_OWNER_UID, &raw mut uid) } == 0)
                .then_some(uid);
        }
        namespace = parent;
    }
}
