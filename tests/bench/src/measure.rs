//! A worker: takes samples of one contestant at one size, and checks every answer.

use std::ffi::CString;
use std::io::{self, BufRead};
use std::process::Command;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use nix::sys::resource::{UsageWho, getrusage};
use rig::{Run, node};

use crate::contestant::Contestant;
use crate::data::Directory;
use crate::glibc::Caller;
use crate::sampling::{afresh_sample, timed};
use crate::work::{self, Work};
use crate::{fleet, homes, netgroups, peers, policy, publishing, scim, syncing};

/// Untimed at the start of each turn, to win back the caches from the other contestants.
const REWARM: Duration = Duration::from_millis(8);
const TURN: Duration = Duration::from_millis(15);

/// How long a contestant that keeps nothing between calls is warmed up.
const WARM_UP: Duration = Duration::from_millis(20);

const CALLS_A_THREAD: usize = 20_000;

struct Worker {
    contestant: Contestant,
    directory: Directory,
    caller: Caller,
    rng: Rng,
}

/// Answers `warm WORK` with an empty line, and `turn WORK` with a line of samples.
pub fn serve(contestant: Contestant, users: u32, is_overlay: bool) {
    let _daemon = peers::enter(contestant, users, is_overlay);
    let mut worker = Worker {
        contestant,
        directory: Directory::new(users),
        caller: Caller::new(),
        rng: Rng::with_seed(1),
    };
    for request in io::stdin().lock().lines().map(Result::unwrap) {
        let (verb, work) = request.split_once(' ').unwrap();
        let samples = if verb == "warm" {
            worker.warm_up(work::named(work))
        } else {
            worker.turn(work::named(work))
        };
        println!("{}", samples.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
    }
}

/// Prints one sample of a work that needs a new process.
pub fn afresh(work: Work, users: u32) {
    let kib = |file: &str, label: &str| -> f64 {
        let content = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
        let line = content.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    };
    let peak_bytes = || getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as f64 * 1024.0;
    if work == Work::PrivateMemory {
        let private = || kib("smaps_rollup", "Anonymous:") + kib("status", "VmPTE:");
        let (mut caller, name) = (Caller::new(), c_name(users / 2));
        let before = private();
        caller.getpwnam(&name);
        println!("{}", private() - before);
        assert_eq!(caller.uid(), Some(Directory::uid(users / 2)));
    } else if work == Work::SyncMemory {
        syncing::sync(users);
        syncing::check_and_remove_maps();
        println!("{}", peak_bytes() / 1e6);
    } else if work == Work::ScimMemory {
        scim::sync(users);
        println!("{}", peak_bytes() / 1e6);
    } else if work == Work::HomesMemory {
        homes::two_sessions(users / 2);
        println!("{}", peak_bytes() / 1e6);
    } else if work == Work::InstallMemory {
        publishing::install();
        println!("{}", peak_bytes() / 1e6);
    } else {
        build_indexes();
        let peak = peak_bytes();
        let size = |map| fs::metadata(format!("/etc/{map}.cache")).unwrap().len();
        println!(
            "{}",
            peak / ["passwd", "group", "shadow", "sshkey"].map(size).into_iter().max().unwrap()
                as f64
        );
    }
}

impl Worker {
    /// Asks for each key once where that fills a cache, be it a daemon's or the page tables.
    fn warm_up(&mut self, work: Work) -> Vec<f64> {
        let service = self.contestant.service();
        let is_behind = work.is_behind_files() && self.contestant != Contestant::Files;
        node::use_services(&if is_behind { format!("files {service}") } else { service.into() });

        netgroups::remove();
        if work == Work::Innetgr {
            netgroups::install(self.contestant.role(), self.directory.users);
        }

        let is_lookup = matches!(
            work,
            Work::Getpwnam
                | Work::Getpwuid
                | Work::Miss
                | Work::Getgrgid
                | Work::Getgrouplist
                | Work::Innetgr
        );
        let is_ours =
            matches!(self.contestant.role(), Contestant::Ours | Contestant::OursUnindexed);
        let mut keys = 0..self.keys(work);
        if self.contestant.is_daemon() && (is_lookup || work.is_behind_files()) {
            keys.for_each(|key| _ = self.sample(work, key));
        } else if is_ours && is_lookup {
            // Enough to touch every page of the tables and the text.
            let step = (keys.len() / 200_000).max(1);
            keys.step_by(step).for_each(|key| _ = self.sample(work, key));
        } else if is_lookup {
            let start = Instant::now();
            keys.find(|&key| (self.sample(work, key), start.elapsed() > WARM_UP).1);
        } else if work == Work::Policy {
            policy::apply(self.directory.users);
        } else if work == Work::Enumerate {
            let mut user = 0;
            self.caller.enumerate_passwd(|caller| {
                if caller.uid() == Some(Directory::uid(user)) {
                    assert_eq!(caller.line(), Some(Directory::passwd_line(user)));
                    user += 1;
                }
            });
            assert_eq!(user, self.directory.users);
        }
        if is_lookup {
            self.contestant.assert_answered(&fs::read_to_string("/proc/self/maps").unwrap());
        }
        Vec::new()
    }

    /// A work that outlasts the rewarming needs none, and its first sample counts.
    fn turn(&mut self, work: Work) -> Vec<f64> {
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.is_empty() || start.elapsed() < REWARM + TURN {
            let (key, began) = (self.rng.u32(..self.keys(work)), start.elapsed());
            let sample = self.sample(work, key);
            if began >= REWARM || start.elapsed() - began >= TURN {
                samples.push(sample);
            }
        }
        samples
    }

    fn keys(&self, work: Work) -> u32 {
        match work {
            Work::Getgrgid => self.directory.groups(),
            // Warming these up takes milliseconds a user.
            Work::Getgrouplist | Work::Id | Work::Getent if self.contestant.is_daemon() => 100,
            _ => self.directory.users,
        }
    }

    fn sample(&mut self, work: Work, key: u32) -> f64 {
        let (caller, directory) = (&mut self.caller, &self.directory);
        let is_floor = self.contestant == Contestant::Floor;
        let name = c_name(if work == Work::Miss { directory.users + key } else { key });
        let (nanos, expected) = match work {
            Work::Getpwnam | Work::BehindFiles => {
                (timed(|| caller.getpwnam(&name)).0, Some(Directory::passwd_line(key)))
            }
            Work::Getpwuid => (
                timed(|| caller.getpwuid(Directory::uid(key))).0,
                Some(Directory::passwd_line(key)),
            ),
            Work::Miss => (timed(|| caller.getpwnam(&name)).0, None),
            Work::Getgrgid => {
                (timed(|| caller.getgrgid(Directory::gid(key))).0, Some(directory.group_line(key)))
            }
            Work::Getgrouplist => {
                let expected: Vec<_> =
                    directory.groups_of(key).iter().map(|group| group.0).collect();
                let (nanos, gids) = timed(|| caller.getgrouplist(&name, expected[0]));
                assert_eq!(
                    sorted(gids.iter()),
                    sorted(expected.iter().take(if is_floor { 1 } else { usize::MAX }))
                );
                return nanos;
            }
            Work::Enumerate => {
                let mut user = 0;
                let count =
                    |caller: &Caller| user += u32::from(caller.uid() == Some(Directory::uid(user)));
                let (nanos, ()) = timed(|| caller.enumerate_passwd(count));
                assert_eq!(user, directory.users);
                return nanos;
            }
            Work::Innetgr => return netgroups::sample(key),
            Work::TwoThreads => return 2.0 * self.time_threads(1) / self.time_threads(2),
            Work::Id | Work::Getent | Work::Authkeys => return self.time_process(work, key),
            Work::Policy => {
                let mut rng = self.rng.fork();
                return policy::ratio(|| self.time_process(work, rng.u32(..self.directory.users)));
            }
            Work::MoreRules | Work::MoreItems | Work::MoreNetgroups => return policy::growth(work),
            Work::FleetReport => return fleet::time_report(directory.users),
            Work::IndexTime => return build_indexes(),
            Work::Sync if is_floor => {
                return timed(|| syncing::ldapsearch(&syncing::uri(directory.users))).0;
            }
            Work::Sync => {
                let (nanos, ()) = timed(|| syncing::sync(directory.users));
                syncing::check_and_remove_maps();
                return nanos;
            }
            Work::FirstHomes => return homes::two_sessions(key)[0],
            Work::Homes => return homes::two_sessions(key)[1],
            Work::PrivateMemory
            | Work::IndexMemory
            | Work::SyncMemory
            | Work::ScimMemory
            | Work::HomesMemory => {
                return afresh_sample(work, directory.users);
            }
            _ => unreachable!("{work:?} has no worker"),
        };
        let words = |line: Option<String>| {
            line.map(|line| sorted(line.split([':', ',']).map(String::from)))
        };
        let (found, expected) = (caller.line(), expected.filter(|_| !is_floor));
        // SSSD has its own order of members.
        assert!(
            found == expected
                || (self.contestant == Contestant::Sssd && words(found.clone()) == words(expected)),
            "{:?}: {found:?}",
            self.contestant
        );
        nanos
    }

    fn time_process(&self, work: Work, user: u32) -> f64 {
        let name = Directory::name(user);
        let (program, arguments, expected) = match work {
            Work::Id => {
                let groups: Vec<_> = self
                    .directory
                    .groups_of(user)
                    .iter()
                    .map(|(gid, name)| format!("{gid}({name})"))
                    .collect();
                let line = format!(
                    "uid={}({name}) gid={} groups={}\n",
                    Directory::uid(user),
                    groups[0],
                    groups.join(",")
                );
                ("/usr/bin/id", vec![&*name], line)
            }
            Work::Getent => {
                ("/usr/bin/getent", vec!["passwd", &name], Directory::passwd_line(user) + "\n")
            }
            _ if self.contestant == Contestant::Floor => ("/bin/true", vec![&*name], String::new()),
            _ => (
                "/usr/local/bin/nsscache-authkeys",
                vec![&*name],
                Directory::keys(user).join("\n") + "\n",
            ),
        };
        let mut command = Command::new(program);
        command.args(arguments);
        let (nanos, output) = timed(|| command.ok());
        let words = |text: &str| {
            sorted(text.replace(":*:", ":x:").split([',', '=', '\n']).map(String::from))
        };
        assert_eq!(words(&output), words(&expected), "{:?}", self.contestant);
        nanos
    }

    /// The time that each of `count` threads takes for the same number of calls.
    fn time_threads(&mut self, count: usize) -> f64 {
        let (users, is_floor) = (self.directory.users, self.contestant == Contestant::Floor);
        let start = Barrier::new(count);
        let run = |mut rng: Rng| {
            let users = (0..CALLS_A_THREAD).map(|_| rng.u32(..users));
            let calls: Vec<_> = users
                .map(|user| (c_name(user), (!is_floor).then_some(Directory::uid(user))))
                .collect();
            let mut caller = Caller::new();
            start.wait();
            let ask_all = || {
                for (name, uid) in &calls {
                    caller.getpwnam(name);
                    assert_eq!(caller.uid(), *uid);
                }
            };
            timed(ask_all).0
        };
        thread::scope(|scope| {
            let rngs = (0..count).map(|_| self.rng.fork());
            let threads: Vec<_> = rngs.map(|rng| scope.spawn(|| run(rng))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).fold(0.0, f64::max)
        })
    }
}

fn build_indexes() -> f64 {
    let out = "/run/bench/new-indexes";
    let (nanos, output) = timed(|| Command::new("nsscachectl").args(["index", "--out", out]).ok());
    assert_eq!(output.matches(": built").count(), 4);
    fs::remove_dir_all(out).unwrap();
    nanos
}

fn c_name(user: u32) -> CString {
    CString::new(Directory::name(user)).unwrap()
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    items
}
