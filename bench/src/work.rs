//! What is measured.

use crate::contestant::Contestant::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Getpwnam,
    Getpwuid,
    Miss,
    Getgrgid,
    Getgrouplist,
    Enumerate,
    TwoThreads,
    BehindFiles,
    Id,
    Getent,
    Authkeys,
    PrivateMemory,
    IndexTime,
    IndexMemory,
    Sync,
    SyncMemory,
}

use Work::*;

pub const WORKS: [Work; 16] = [
    Getpwnam,
    Getpwuid,
    Miss,
    Getgrgid,
    Getgrouplist,
    Enumerate,
    TwoThreads,
    BehindFiles,
    Id,
    Getent,
    Authkeys,
    PrivateMemory,
    IndexTime,
    IndexMemory,
    Sync,
    SyncMemory,
];

pub fn find(name: &str) -> Option<Work> {
    WORKS.into_iter().find(|work| format!("{work:?}").eq_ignore_ascii_case(name))
}

pub fn named(name: &str) -> Work {
    find(name).unwrap()
}

impl Work {
    pub fn label(self) -> &'static str {
        match self {
            Getpwnam => "Warm `getpwnam`",
            Getpwuid => "Warm `getpwuid`",
            Miss => "Warm miss",
            Getgrgid => "Warm `getgrgid`",
            Getgrouplist => "Warm `getgrouplist`",
            Enumerate => "Enumerating passwd",
            TwoThreads => "Speed-up of `getpwnam` with two threads",
            BehindFiles => "Warm `getpwnam` behind `files`",
            Id => "Whole `id USER`",
            Getent => "Whole `getent passwd USER`",
            Authkeys => "Whole `nsscache-authkeys USER`",
            PrivateMemory => "Private memory added by a lookup",
            Sync => "`nsscachectl sync` from slapd",
            SyncMemory => "Peak memory of `nsscachectl sync`",
            IndexTime => "`nsscachectl index`",
            IndexMemory => "Peak memory of `nsscachectl index` over the largest map",
        }
    }

    pub fn is_for(self, contestant: Contestant) -> bool {
        match self {
            Getpwnam | Getpwuid | Miss | Getgrgid | Getgrouplist | BehindFiles => true,
            // Neither daemon caches an enumeration.
            Enumerate => !contestant.is_daemon() && contestant != Floor,
            Id | Getent => contestant != Floor,
            Authkeys | TwoThreads => matches!(contestant, Ours | OursUnindexed | Floor),
            Sync => matches!(contestant, Ours | Floor),
            PrivateMemory | IndexTime | IndexMemory | SyncMemory => contestant == Ours,
        }
    }

    /// What stands for the floor where there is no lookup through glibc.
    pub fn label_of(self, contestant: Contestant) -> &'static str {
        match (self, contestant) {
            (Authkeys, Floor) => "`/bin/true`",
            (Sync, Floor) => "`ldapsearch`",
            _ => contestant.label(),
        }
    }

    pub fn is_behind_files(self) -> bool {
        matches!(self, BehindFiles | Id | Getent)
    }

    /// Samples are nanoseconds, but for those named here.
    pub fn show(self, value: f64) -> String {
        let three_digits = |value: f64, unit| {
            let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
            format!("{value:.decimals$} {unit}")
        };
        match self {
            TwoThreads | IndexMemory => format!("{value:.2}×"),
            PrivateMemory => format!("{value:.0} KiB"),
            SyncMemory => format!("{value:.0} MB"),
            _ if value < 1e3 => three_digits(value, "ns"),
            _ if value < 1e6 => three_digits(value / 1e3, "µs"),
            _ if value < 1e9 => three_digits(value / 1e6, "ms"),
            _ => three_digits(value / 1e9, "s"),
        }
    }
}
