//! A file on a real FUSE mount whose reads fail or never end.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEntry, ReplyOpen,
    Request,
};

#[derive(Clone, Copy)]
pub enum Fault {
    IoError,
    /// The reader then sleeps through even SIGKILL.
    NoReply,
}

pub struct FaultyFile {
    unanswered: Arc<Mutex<Vec<ReplyData>>>,
    _session: BackgroundSession,
}

impl FaultyFile {
    /// Puts a link to the faulty file in the place of `path`.
    pub fn at(path: &Path, fault: Fault) -> Self {
        let unanswered = Arc::default();
        let folder = tempfile::tempdir().unwrap().keep();
        let server = Server { fault, unanswered: Arc::clone(&unanswered) };
        let _session = fuser::spawn_mount(server, &folder, &Config::default()).unwrap();
        let _ = fs::remove_file(path);
        symlink(folder.join("file"), path).unwrap();
        Self { unanswered, _session }
    }

    pub fn has_stuck_reader(&self) -> bool {
        !self.unanswered.lock().unwrap().is_empty()
    }
}

impl Drop for FaultyFile {
    fn drop(&mut self) {
        self.unanswered.lock().unwrap().drain(..).for_each(|reply| reply.error(Errno::EIO));
    }
}

struct Server {
    fault: Fault,
    unanswered: Arc<Mutex<Vec<ReplyData>>>,
}

fn attributes(ino: INodeNo) -> FileAttr {
    let kind = if ino == INodeNo::ROOT { FileType::Directory } else { FileType::RegularFile };
    let time = UNIX_EPOCH;
    FileAttr {
        ino,
        kind,
        size: 100,
        blocks: 1,
        atime: time,
        mtime: time,
        ctime: time,
        crtime: time,
        perm: 0o755,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
        blksize: 512,
    }
}

impl Filesystem for Server {
    fn lookup(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEntry) {
        reply.entry(&Duration::ZERO, &attributes(INodeNo(2)), Generation(0));
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::ZERO, &attributes(ino));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        _: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.fault {
            Fault::IoError => reply.error(Errno::EIO),
            Fault::NoReply => self.unanswered.lock().unwrap().push(reply),
        }
    }
}
