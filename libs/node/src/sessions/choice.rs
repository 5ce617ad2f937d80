//! Which processes are hers to end. It touches none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bstr::ByteSlice;

use super::process::{Container, Process, Processes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spared {
    Ours,
    Container,
    Daemon,
    Detached,
}

#[derive(Default)]
pub struct Choice {
    pub taken: Vec<Process>,
    pub left: Vec<(Process, Spared)>,
    /// The root processes that have let her in. They end after her, and tidy up first.
    pub doors: Vec<Process>,
    /// Whether a signal to all that has her uid would hit nothing else.
    pub has_all_of_her_uid: bool,
}

pub struct Chooser<'a> {
    uid: u32,
    all: &'a Processes,
    children: BTreeMap<i32, Vec<i32>>,
    /// The processes of containers that are not hers.
    foreign: BTreeSet<i32>,
    /// The mount namespaces of a pod's other containers that run as her number.
    foreign_mounts: BTreeSet<u32>,
    /// This program, those above it, and process 1.
    ours: BTreeSet<i32>,
}

/// It is `None` where we may not look.
pub type IsDaemon<'a> = &'a dyn Fn(&Process) -> Option<bool>;

enum Fate {
    Taken,
    Left(Spared),
    Door,
    Unrelated,
}

/// The processes that have to do with her, by pid.
struct Family {
    /// Her own, their descendants, and the orphans in a session that one of those leads.
    attached: BTreeSet<i32>,
    doors: BTreeSet<i32>,
    /// For each other one that has come from her login, whether it is a daemon.
    verdicts: BTreeMap<i32, Option<bool>>,
    /// The daemons among those, and all below them.
    of_daemons: BTreeSet<i32>,
}

impl<'a> Chooser<'a> {
    /// `own` is this program's pid.
    pub fn new(uid: u32, all: &'a Processes, own: i32) -> Self {
        let (children, foreign, foreign_mounts, ours) = Default::default();
        let mut chooser = Self { uid, all, children, foreign, foreign_mounts, ours };
        for process in all.values() {
            if let Some(parent) = chooser.parent_of(process) {
                chooser.children.entry(parent.pid).or_default().push(process.pid);
            }
        }
        // A login inside a container gives her login uid too, so only its first process tells whose it is.
        let is_first =
            |it: &&Process| chooser.parent_of(it).is_none_or(|it| it.container.is_none());
        let firsts =
            all.values().filter(is_first).filter(|it| chooser.is_in_anothers_container(it));
        chooser.foreign = chooser.below(firsts.map(|it| it.pid));
        // With a shared pid namespace, a runtime starts each container as a child of nobody.
        let mounts = |is_hers| {
            let entered =
                all.values().filter(move |it| it.parent == 0 && (it.uid == uid) == is_hers);
            BTreeSet::from_iter(entered.filter_map(|it| it.first_mount))
        };
        chooser.foreign_mounts = &mounts(true) - &mounts(false);
        chooser.ours = chooser.above([own]).into_iter().chain([1]).collect();
        chooser
    }

    /// sshd forks one process for each connection, and that carries all its channels. Only the
    /// name of its parent counts, which is root's.
    pub fn connections(&self) -> Choice {
        let is_connection = |it: &&Process| {
            let is_sshd = |parent: &Process| {
                parent.uid == 0 && parent.name == it.name && parent.name.contains_str("sshd")
            };
            it.uid == self.uid
                && self.all.get(&it.parent).is_some_and(is_sshd)
                && self.is_her_own(it)
        };
        let (left, taken): (Vec<_>, _) = self
            .all
            .values()
            .filter(is_connection)
            .cloned()
            .partition(|it| self.ours.contains(&it.pid));
        Choice {
            taken,
            left: left.into_iter().map(|it| (it, Spared::Ours)).collect(),
            ..Choice::default()
        }
    }

    /// `earlier` is what earlier rounds have found, since an orphan no longer shows whose it is.
    pub fn everything(&self, is_daemon: IsDaemon<'_>, earlier: &Choice) -> Choice {
        let (family, mut choice) = (self.family(is_daemon, earlier), Choice::default());
        for process in self.all.values() {
            match self.fate_of(process, &family) {
                Fate::Unrelated => {}
                Fate::Door => choice.doors.push(process.clone()),
                Fate::Left(why) => choice.left.push((process.clone(), why)),
                Fate::Taken if self.ours.contains(&process.pid) => {
                    choice.left.push((process.clone(), Spared::Ours))
                }
                Fate::Taken => choice.taken.push(process.clone()),
            }
        }
        let taken = identities(&choice.taken);
        let is_safe = |it: &Process| {
            ![Some(it.uid), Some(it.saved_uid), it.owner].contains(&Some(self.uid))
                || taken.contains(&(it.pid, it.start))
        };
        Choice { has_all_of_her_uid: self.all.values().all(is_safe), ..choice }
    }

    /// Whether it has her uid or is in her user namespace, outside any other's container. It may be
    /// newer than the scan.
    pub fn is_her_own(&self, process: &Process) -> bool {
        let is_foreign =
            match (self.all.contains_key(&process.pid), self.all.contains_key(&process.parent)) {
                (true, _) => self.foreign.contains(&process.pid),
                (false, has_parent) => {
                    self.foreign.contains(&process.parent)
                        || (self.is_in_anothers_container(process) && !has_parent)
                }
            };
        (process.uid == self.uid || process.owner == Some(self.uid))
            && !is_foreign
            && process.first_mount.is_none_or(|it| !self.foreign_mounts.contains(&it))
    }

    fn is_in_anothers_container(&self, process: &Process) -> bool {
        let her = Some(self.uid);
        let is_hers = process.slice == her
            || (process.uid == self.uid && process.login_uid == her)
            || (process.owner == her && process.container == Some(Container::Namespace));
        process.container.is_some() && !is_hers
    }

    fn family(&self, is_daemon: IsDaemon<'_>, earlier: &Choice) -> Family {
        let (uid, all) = (self.uid, self.all);
        let (taken, doors) = (identities(&earlier.taken), identities(&earlier.doors));
        let known =
            all.values().filter(|it| self.is_her_own(it) || taken.contains(&(it.pid, it.start)));
        let mut leaders = self.below(known.map(|it| it.pid));
        // No pid is used again while a session has it.
        let gone =
            earlier.taken.iter().filter(|it| it.pid == it.session && !all.contains_key(&it.pid));
        leaders.extend(gone.map(|it| it.pid));
        leaders.remove(&1);
        let tied =
            all.values().filter(|it| leaders.contains(&it.pid) || leaders.contains(&it.session));
        let attached = self.below(tied.map(|it| it.pid));

        let parents =
            BTreeSet::from_iter(all.values().filter(|it| it.uid == uid).map(|it| it.parent));
        let is_door = |it: &&Process| {
            !attached.contains(&it.pid)
                && (parents.contains(&it.pid) || doors.contains(&(it.pid, it.start)))
        };
        let is_from_her = |it: &&Process| {
            it.uid != uid
                && !self.is_her_own(it)
                && (attached.contains(&it.pid) || it.login_uid == Some(uid))
        };
        let verdicts =
            BTreeMap::from_iter(all.values().filter(is_from_her).map(|it| (it.pid, is_daemon(it))));
        let daemons = verdicts.iter().filter(|it| *it.1 == Some(true)).map(|it| *it.0);
        // What is hers below a daemon, as through an sshd that she has restarted, starts anew.
        let of_daemons = self.below_until(daemons, |it| self.is_her_own(it));
        Family {
            doors: all.values().filter(is_door).map(|it| it.pid).collect(),
            verdicts,
            of_daemons,
            attached,
        }
    }

    fn fate_of(&self, process: &Process, family: &Family) -> Fate {
        let (is_attached, is_of_a_daemon) =
            (family.attached.contains(&process.pid), family.of_daemons.contains(&process.pid));
        if self.is_her_own(process) {
            return Fate::Taken;
        }
        if process.uid == self.uid {
            return if is_attached && !is_of_a_daemon {
                Fate::Taken
            } else {
                Fate::Left(Spared::Container)
            };
        }
        if family.doors.contains(&process.pid) {
            return Fate::Door;
        }
        let Some(verdict) = family.verdicts.get(&process.pid) else { return Fate::Unrelated };
        let is_in_her_scope =
            process.uid == 0 && process.slice == Some(self.uid) && process.container.is_none();
        match (is_of_a_daemon, is_attached || (is_in_her_scope && verdict.is_some())) {
            (true, _) => Fate::Left(Spared::Daemon),
            (false, true) => Fate::Taken,
            (false, false) => Fate::Left(Spared::Detached),
        }
    }

    /// Process 1 gets every orphan, and a pid may have been used again during the scan.
    fn parent_of(&self, process: &Process) -> Option<&'a Process> {
        self.all.get(&process.parent).filter(|it| it.start <= process.start && it.pid != 1)
    }

    /// These and their descendants.
    pub fn below(&self, tops: impl IntoIterator<Item = i32>) -> BTreeSet<i32> {
        self.below_until(tops, |_| false)
    }

    fn below_until(
        &self,
        tops: impl IntoIterator<Item = i32>,
        stops: impl Fn(&Process) -> bool,
    ) -> BTreeSet<i32> {
        closure(tops, |pid| {
            let children = self.children.get(&pid).into_iter().flatten();
            children.copied().filter(|it| !stops(&self.all[it])).collect()
        })
    }

    /// These and their ancestors.
    pub fn above(&self, pids: impl IntoIterator<Item = i32>) -> BTreeSet<i32> {
        closure(pids, |pid| {
            Vec::from_iter(self.all.get(&pid).and_then(|it| Some(self.parent_of(it)?.pid)))
        })
    }
}

fn closure(start: impl IntoIterator<Item = i32>, next: impl Fn(i32) -> Vec<i32>) -> BTreeSet<i32> {
    let (mut found, mut to_visit) = (BTreeSet::new(), Vec::from_iter(start));
    while let Some(pid) = to_visit.pop() {
        if found.insert(pid) {
            to_visit.extend(next(pid));
        }
    }
    found
}

fn identities(processes: &[Process]) -> BTreeSet<(i32, u64)> {
    processes.iter().map(|it| (it.pid, it.start)).collect()
}

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ours => "this command runs below it",
            Self::Container => "a container uses her number",
            Self::Daemon => "it is a daemon that she started, or its work",
            Self::Detached => "she started it through sudo, but it may be a daemon",
        })
    }
}
