//! Which processes are hers to end. It touches none.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, iter};

use bstr::ByteSlice;

use super::process::{Process, Processes};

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
    pub uid: u32,
    pub all: &'a Processes,
    /// This program's pid.
    pub own: i32,
    /// It is `None` where we may not look.
    pub is_daemon: &'a dyn Fn(&Process) -> Option<bool>,
    /// What earlier rounds have found, since an orphan no longer shows whose it is.
    pub earlier: &'a Choice,
}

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
    daemons: BTreeMap<i32, Option<bool>>,
}

impl Family {
    fn of(chooser: &Chooser<'_>) -> Self {
        let Chooser { uid, all, earlier, .. } = *chooser;
        let (taken, doors) = (identities(&earlier.taken), identities(&earlier.doors));
        let is_known = |it: &Process| chooser.is_her_own(it) || taken.contains(&(it.pid, it.start));
        let known = pids_of(all.values().filter(|it| is_known(it)));
        let mut leaders =
            pids_of(all.values().filter(|it| chooser.line(it).any(|it| known.contains(&it.pid))));
        // No pid is used again while a session has it.
        leaders.extend(
            earlier
                .taken
                .iter()
                .filter(|it| it.pid == it.session && !all.contains_key(&it.pid))
                .map(|it| it.pid),
        );
        leaders.remove(&1);
        let is_tied = |it: &Process| leaders.contains(&it.pid) || leaders.contains(&it.session);
        let attached = pids_of(all.values().filter(|it| chooser.line(it).any(is_tied)));

        let parents =
            BTreeSet::from_iter(all.values().filter(|it| it.uid == uid).map(|it| it.parent));
        let is_door = |it: &&Process| {
            !attached.contains(&it.pid)
                && (parents.contains(&it.pid) || doors.contains(&(it.pid, it.start)))
        };
        let is_from_her = |it: &&Process| {
            it.uid != uid && (attached.contains(&it.pid) || it.login_uid == Some(uid))
        };
        let daemons = all.values().filter(is_from_her).map(|it| (it.pid, (chooser.is_daemon)(it)));
        Self { doors: pids_of(all.values().filter(is_door)), daemons: daemons.collect(), attached }
    }
}

fn pids_of<'a>(processes: impl Iterator<Item = &'a Process>) -> BTreeSet<i32> {
    processes.map(|it| it.pid).collect()
}

impl Chooser<'_> {
    /// sshd forks one process for each connection, and that carries all its channels. Only the
    /// name of its parent counts, which is root's.
    pub fn connections(&self) -> Choice {
        let is_connection = |it: &&Process| {
            let is_sshd = |parent: &Process| {
                parent.uid == 0 && parent.name == it.name && parent.name.contains_str("sshd")
            };
            it.uid == self.uid
                && self.all.get(&it.parent).is_some_and(is_sshd)
                && !self.is_contained(it)
        };
        let ours = self.ours();
        let (left, taken): (Vec<_>, _) =
            self.all.values().filter(is_connection).cloned().partition(|it| ours.contains(&it.pid));
        Choice {
            taken,
            left: left.into_iter().map(|it| (it, Spared::Ours)).collect(),
            ..Choice::default()
        }
    }

    pub fn everything(&self) -> Choice {
        let (ours, family, mut choice) = (self.ours(), Family::of(self), Choice::default());
        for process in self.all.values() {
            match self.fate_of(process, &family) {
                Fate::Unrelated => {}
                Fate::Door => choice.doors.push(process.clone()),
                Fate::Left(why) => choice.left.push((process.clone(), why)),
                Fate::Taken if ours.contains(&process.pid) => {
                    choice.left.push((process.clone(), Spared::Ours))
                }
                Fate::Taken => choice.taken.push(process.clone()),
            }
        }
        let taken = identities(&choice.taken);
        let is_safe = |it: &Process| {
            ![it.uid, it.saved_uid].contains(&self.uid) || taken.contains(&(it.pid, it.start))
        };
        Choice { has_all_of_her_uid: self.all.values().all(is_safe), ..choice }
    }

    fn fate_of(&self, process: &Process, family: &Family) -> Fate {
        let is_attached = family.attached.contains(&process.pid);
        if self.is_her_own(process) || (is_attached && process.own_uids.is_some()) {
            return Fate::Taken;
        }
        if process.uid == self.uid {
            return if is_attached { Fate::Taken } else { Fate::Left(Spared::Container) };
        }
        if family.doors.contains(&process.pid) {
            return Fate::Door;
        }
        let Some(verdict) = family.daemons.get(&process.pid) else { return Fate::Unrelated };
        if self.line(process).any(|it| family.daemons.get(&it.pid) == Some(&Some(true))) {
            return Fate::Left(Spared::Daemon);
        }
        let is_in_her_scope =
            process.uid == 0 && process.slice == Some(self.uid) && !process.is_in_container;
        if is_attached || (is_in_her_scope && verdict.is_some()) {
            Fate::Taken
        } else {
            Fate::Left(Spared::Detached)
        }
    }

    /// Whether it has her uid, and is in no container but one of her own.
    pub fn is_her_own(&self, process: &Process) -> bool {
        process.uid == self.uid && !self.is_contained(process)
    }

    fn is_contained(&self, process: &Process) -> bool {
        // Without privileges, she can map no uid but her own.
        let is_her_namespace =
            process.own_uids.as_ref().is_some_and(|it| it.iter().all(|it| *it == (self.uid, 1)));
        let is_hers =
            is_her_namespace || [process.login_uid, process.slice].contains(&Some(self.uid));
        !is_hers
            && self.line(process).take_while(|it| it.uid == self.uid).any(|it| it.is_in_container)
    }

    /// The process and its ancestors. Pids that were used again during the scan could make a circle.
    fn line<'s>(&'s self, process: &'s Process) -> impl Iterator<Item = &'s Process> {
        let parent = |it: &&Process| {
            self.all.get(&it.parent).filter(|parent| parent.start <= it.start && parent.pid != 1)
        };
        iter::successors(Some(process), parent).take(self.all.len() + 1)
    }

    fn ours(&self) -> BTreeSet<i32> {
        self.all
            .get(&self.own)
            .into_iter()
            .flat_map(|it| self.line(it))
            .map(|it| it.pid)
            .chain([1])
            .collect()
    }

    /// These and all below them.
    pub fn with_descendants<'s>(&'s self, tops: &[Process]) -> impl Iterator<Item = &'s Process> {
        let tops = identities(tops);
        self.all
            .values()
            .filter(move |it| self.line(it).any(|it| tops.contains(&(it.pid, it.start))))
    }

    pub fn ancestors_of(&self, left: &[(Process, Spared)]) -> BTreeSet<i32> {
        left.iter().flat_map(|it| self.line(&it.0)).map(|it| it.pid).collect()
    }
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
