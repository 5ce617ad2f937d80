//! What `/proc` tells of the processes, and signalling exactly the one that was read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fmt, process, thread};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nsscache_common::Escaped;
use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, pidfd_send_signal};

use super::namespace;

const NO_LOGIN: u32 = u32::MAX;
const KERNEL_THREAD: u64 = 0x0020_0000;

/// How the runtimes name their containers' cgroups.
const CONTAINER_CGROUPS: [&str; 8] = [
    "/kubepods",
    "/docker/",
    "/docker-",
    "/libpod",
    "/crio-",
    "/cri-containerd",
    "/lxc",
    "/machine.slice/",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: i32,
    /// In clock ticks since the boot. With the pid, it means no other process.
    pub start: u64,
    /// It is 0 for one that was started from outside our pid namespace.
    pub parent: i32,
    pub session: i32,
    pub terminal: u32,
    pub name: Vec<u8>,
    /// The real uid, which sudo itself keeps.
    pub uid: u32,
    pub saved_uid: u32,
    /// Who logged in, if PAM has noted that.
    pub login_uid: Option<u32>,
    /// Whose `user-UID.slice` it is in.
    pub slice: Option<u32>,
    pub container: Option<Container>,
    /// Who has made the outermost user namespace between us and it.
    pub owner: Option<u32>,
    /// The same for all processes of one mount namespace, and for no others.
    pub first_mount: Option<u32>,
}

/// How a container shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    Cgroup,
    Namespace,
}

/// By pid.
pub type Processes = BTreeMap<i32, Process>;

/// The view from this process, against which others count as contained.
pub struct Proc {
    uid_map: Vec<u8>,
    /// A sidecar's neighbours are containers too.
    is_in_container: bool,
}

impl Proc {
    pub fn open() -> Result<Self> {
        let own = fs::read_link("/proc/self").context("/proc")?;
        ensure!(own.as_os_str() == &*process::id().to_string(), "/proc is another pid namespace's");
        let read = |name| fs::read(format!("/proc/self/{name}")).unwrap_or_default();
        Ok(Self { uid_map: read("uid_map"), is_in_container: is_a_containers(&read("cgroup")) })
    }

    /// A scan misses a process that keeps forking, so it also watches the new ones for this long.
    pub fn all(&self, watch: Duration) -> Result<Processes> {
        let mut all = Processes::from_iter(pids()?.filter_map(|pid| Some((pid, self.read(pid)?))));
        watch_births(watch, |pid| all.extend(self.read(pid).map(|it| (pid, it))));
        Ok(all)
    }

    /// The real uids in use. It costs much less than `all`.
    pub fn uids(&self) -> Result<BTreeSet<u32>> {
        let uid_of = |pid| number_after(&Folder::open(pid)?.read("status")?, "\nUid:", 0);
        Ok(pids()?.filter_map(uid_of).collect())
    }

    /// It is `None` for a kernel thread, and for one that has ended.
    pub fn read(&self, pid: i32) -> Option<Process> {
        let folder = Folder::open(pid)?;
        let (status, stat) = (folder.read("status").filter(|it| is_alive(it))?, folder.stat()?);
        let is_leader = number_after(&status, "\nTgid:", 0) == Some(pid.unsigned_abs());
        (is_leader && stat.field::<u64>(9)? & KERNEL_THREAD == 0).then_some(())?;
        let (parent, cgroup) = (stat.field(4)?, folder.read("cgroup").unwrap_or_default());
        let uid_map = folder.read("uid_map").filter(|it| *it != self.uid_map);
        let is_nested = uid_map.is_some() || number_after(&status, "\nNSpid:", 1).is_some();
        let by_cgroup =
            (!self.is_in_container && is_a_containers(&cgroup)).then_some(Container::Cgroup);
        let process = Process {
            pid,
            start: stat.field(22)?,
            parent,
            session: stat.field(6)?,
            terminal: stat.field::<i32>(7)?.cast_unsigned(),
            name: stat.name()?.into(),
            uid: number_after(&status, "\nUid:", 0)?,
            saved_uid: number_after(&status, "\nUid:", 2)?,
            login_uid: folder.login_uid(),
            slice: slice_in(&cgroup),
            container: by_cgroup.or(is_nested.then_some(Container::Namespace)),
            owner: uid_map.and_then(|map| {
                folder.file("ns/user").map_or_else(|| only_uid_in(&map), namespace::owner)
            }),
            first_mount: folder.first_mount(),
        };
        // A file that was missing must not pass for a fact.
        folder.stat().map(|_| process)
    }
}

impl Process {
    /// One that has ended counts as signalled.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let is_this = |it: &Folder| it.stat().and_then(|it| it.field(22)) == Some(self.start);
        let (Some(folder), Some(pid)) =
            (Folder::open(self.pid).filter(is_this), Pid::from_raw(self.pid))
        else {
            return Ok(());
        };
        let sent = match pidfd_send_signal(&folder.0, signal) {
            // Linux before 5.1 lacks the call, and old seccomp profiles forbid it.
            Err(Errno::NOSYS | Errno::PERM) => kill_process(pid, signal),
            sent => sent,
        };
        Ok(sent.or_else(|errno| if errno == Errno::SRCH { Ok(()) } else { Err(errno) })?)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.pid, Escaped(&self.name))
    }
}

/// Calls `visit` with the newest pid whenever there is another.
pub fn watch_births(length: Duration, mut visit: impl FnMut(i32)) {
    let newest =
        || fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok();
    let (start, mut last) = (Instant::now(), None);
    while start.elapsed() < length {
        match newest() {
            Some(pid) if last.replace(pid) != Some(pid) => visit(pid),
            _ => thread::sleep(Duration::from_micros(50)),
        }
    }
}

fn pids() -> Result<impl Iterator<Item = i32>> {
    let entries = fs::read_dir("/proc").context("/proc")?.flatten();
    Ok(entries.filter_map(|it| it.file_name().to_str()?.parse().ok()))
}

/// `/proc/PID`, which goes on meaning one process when its pid is used again.
struct Folder(OwnedFd);

struct Stat(Vec<u8>);

impl Folder {
    fn open(pid: i32) -> Option<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        open(format!("/proc/{pid}"), flags, Mode::empty()).ok().map(Self)
    }

    fn file(&self, name: &str) -> Option<File> {
        openat(&self.0, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(4096);
        self.file(name)?.take(u64::MAX).read_to_end(&mut text).ok().map(|_| text)
    }

    fn stat(&self) -> Option<Stat> {
        self.read("stat").map(Stat)
    }

    fn login_uid(&self) -> Option<u32> {
        number_after(&self.read("loginuid")?, "", 0).filter(|it| *it != NO_LOGIN)
    }

    /// No two mount namespaces have a mount of the same id.
    fn first_mount(&self) -> Option<u32> {
        let mut start = [0; 16];
        self.file("mountinfo")?.read_exact(&mut start).ok()?;
        number_after(start.split_once_str(" ")?.0, "", 0)
    }
}

impl Stat {
    /// The name may hold anything, so it ends at the last parenthesis.
    fn name(&self) -> Option<&[u8]> {
        Some(self.0.split_once_str("(")?.1.rsplit_once_str(")")?.0)
    }

    /// By its number in proc(5).
    fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        let word = self.0.rsplit_once_str(") ")?.1.split_str(" ").nth(number - 3)?;
        word.to_str().ok()?.trim().parse().ok()
    }
}

/// A process whose first thread has ended shows as a zombie while the others run.
fn is_alive(status: &[u8]) -> bool {
    let has_ended = status.contains_str("\nState:\tZ") || status.contains_str("\nState:\tX");
    !has_ended || number_after(status, "\nThreads:", 0) > Some(1)
}

/// The kernel escapes a newline in a name, so no user can make up a label.
fn number_after(text: &[u8], label: &str, index: usize) -> Option<u32> {
    let line = text.split_once_str(label)?.1.lines().next()?;
    line.to_str().ok()?.split_whitespace().nth(index)?.parse().ok()
}

/// Where we may not ask for the owner: without privileges, a user can map no uid but her own.
fn only_uid_in(map: &[u8]) -> Option<u32> {
    number_after(map, "", 1)
        .filter(|_| map.lines().count() == 1 && number_after(map, "", 2) == Some(1))
}

fn cgroups(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.lines().filter_map(|line| line.splitn_str(3, ":").nth(2))
}

fn slice_in(text: &[u8]) -> Option<u32> {
    cgroups(text).find_map(|path| {
        let rest = path.strip_prefix(b"/user.slice/user-")?;
        rest.split_once_str(".slice/")?.0.to_str().ok()?.parse().ok()
    })
}

/// A path that leads out of our cgroup namespace is that of a neighbour in our pod.
fn is_a_containers(text: &[u8]) -> bool {
    let mut paths = cgroups(text).filter(|path| !path.starts_with(b"/.."));
    paths.any(|path| CONTAINER_CGROUPS.iter().any(|it| path.contains_str(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = Stat(b"7 (a) S 1 (b) R 42 7 9 34816".into());
        assert_eq!((stat.name(), stat.field(4)), (Some(&b"a) S 1 (b"[..]), Some(42)));
    }

    #[test]
    fn a_cgroup_tells_of_a_slice_and_of_a_container() {
        for (text, slice, is_contained) in [
            ("0::/user.slice/user-5001.slice/session-3.scope\n", Some(5001), false),
            ("4:pids:/\n1:name=systemd:/user.slice/user-7.slice/user@7.service\n", Some(7), false),
            ("0::/kubepods.slice/x.scope/user.slice/user-5001.slice/a\n", None, true),
            ("0::/system.slice/docker-0a.scope\n", None, true),
            ("0::/system.slice/docker.service\n", None, false),
            ("0::/../cri-containerd-0a.scope\n", None, false),
        ] {
            let text = text.as_bytes();
            assert_eq!((slice_in(text), is_a_containers(text)), (slice, is_contained));
        }
    }
}
