//! What is measured.

use crate::contestant::Contestant::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Getpwnam,
    Getpwuid,
    Miss,
    Getgrgid,
    Getgrouplist,
    Innetgr,
    Enumerate,
    TwoThreads,
    BehindFiles,
    Id,
    Getent,
    Authkeys,
    Policy,
    MoreRules,
    MoreItems,
    MoreNetgroups,
    PrivateMemory,
    IndexTime,
    IndexMemory,
    Sync,
    SyncMemory,
    ScimMemory,
    Homes,
    FirstHomes,
    HomesMemory,
    FleetReport,
    Parts,
    PartBytes,
    Publish,
    PublishUnchanged,
    Install,
    InstallMemory,
    InstalledBytes,
    NodeBytes,
    ServerTime,
    Delay,
    ChurnDelay,
    MemberDelay,
    FollowTime,
    FleetDelay,
    StaleLock,
    StaleMembership,
    ChangeBytes,
    QuietBytes,
    PullTime,
    PullMemory,
    FirstPullMemory,
    FollowMemory,
    WholeRunTime,
    WholeRunMemory,
    QuietPolls,
    FullPolls,
    NewPolls,
    Srun,
    SrunAdded,
    ArrayDeposits,
    Review,
    Kubectl,
    ProxyAdded,
    WebhookMemory,
    ProxyMemory,
    ProxyRemoval,
    WatchCut,
    WebhookRemoval,
    SessionCut,
    SbatchRefuses,
    SbatchAccepts,
    SlurmFirstRun,
    SlurmQuietRun,
    ColdId,
    ColdOwners,
    StartRequests,
    EntraMemory,
    EntraRequests,
    EntraDelay,
    RenewalAdded,
    AuthorityLine,
}

use Work::*;

const WORKS: [Work; 26] = [
    Getpwnam,
    Getpwuid,
    Miss,
    Getgrgid,
    Getgrouplist,
    Innetgr,
    Enumerate,
    TwoThreads,
    BehindFiles,
    Id,
    Getent,
    Authkeys,
    Policy,
    MoreRules,
    MoreItems,
    MoreNetgroups,
    PrivateMemory,
    IndexTime,
    IndexMemory,
    Sync,
    SyncMemory,
    ScimMemory,
    Homes,
    FirstHomes,
    HomesMemory,
    FleetReport,
];

/// These are measured together, when any of them is asked for.
pub const OF_KUBERNETES: [Work; 9] = [
    Parts,
    PartBytes,
    Publish,
    PublishUnchanged,
    Install,
    InstallMemory,
    InstalledBytes,
    NodeBytes,
    ServerTime,
];

/// So are these.
pub const OF_FEED: [Work; 18] = [
    Delay,
    ChurnDelay,
    MemberDelay,
    FollowTime,
    FleetDelay,
    StaleLock,
    StaleMembership,
    ChangeBytes,
    QuietBytes,
    PullTime,
    PullMemory,
    FirstPullMemory,
    FollowMemory,
    WholeRunTime,
    WholeRunMemory,
    QuietPolls,
    FullPolls,
    NewPolls,
];

/// And these.
pub const OF_KERBEROS: [Work; 3] = [Srun, SrunAdded, ArrayDeposits];

/// And these.
pub const OF_KUBECTL: [Work; 8] = [
    Review,
    Kubectl,
    ProxyAdded,
    WebhookMemory,
    ProxyMemory,
    ProxyRemoval,
    WatchCut,
    WebhookRemoval,
];

/// And these.
pub const OF_LEAVERS: [Work; 5] =
    [SessionCut, SbatchRefuses, SbatchAccepts, SlurmFirstRun, SlurmQuietRun];

/// And these.
pub const OF_A_DOMAIN: [Work; 3] = [ColdId, ColdOwners, StartRequests];

/// And these.
pub const OF_A_CLOUD: [Work; 5] =
    [EntraMemory, EntraRequests, EntraDelay, RenewalAdded, AuthorityLine];

pub fn all() -> impl Iterator<Item = Work> {
    WORKS
        .into_iter()
        .chain(OF_KUBERNETES)
        .chain(OF_FEED)
        .chain(OF_KERBEROS)
        .chain(OF_KUBECTL)
        .chain(OF_LEAVERS)
        .chain(OF_A_DOMAIN)
        .chain(OF_A_CLOUD)
}

pub fn find(name: &str) -> Option<Work> {
    all().find(|work| format!("{work:?}").eq_ignore_ascii_case(name))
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
            Innetgr => "Warm `innetgr`, with a netgroup for every five users",
            Enumerate => "Enumerating passwd",
            TwoThreads => "Speed-up of `getpwnam` with two threads",
            BehindFiles => "Warm `getpwnam` behind `files`",
            Id => "Whole `id USER`",
            Getent => "Whole `getent passwd USER`",
            Authkeys => "Whole `nsscache-authkeys USER`",
            Policy => "The same with 100 login rules, over none",
            MoreRules => "`policy apply` with 10,000 rules for unknown names, over 1,000",
            MoreItems => "`policy apply` with 10,000 items, over 1,000",
            MoreNetgroups => {
                "The key command with 10,000 netgroups under 1,000 rules, over a tenth of both"
            }
            PrivateMemory => "Private memory added by a lookup",
            Sync => "`nsscachectl sync` from slapd",
            SyncMemory => "Peak memory of `nsscachectl sync` from slapd",
            ScimMemory => "Peak memory of `nsscachectl sync` from SCIM",
            Homes => "`homes` in a PAM session",
            FirstHomes => "`homes` in the session that makes the home",
            HomesMemory => "Peak memory of `homes` in either session",
            IndexTime => "`nsscachectl index`",
            IndexMemory => "Peak memory of `nsscachectl index` over the largest map",
            Parts => "Fewest parts",
            PartBytes => "Size of all parts",
            Publish => "`publish --parts` after a change",
            PublishUnchanged => "`publish --parts` with no change",
            Install => "`watch --from --once`",
            InstallMemory => "Peak memory of `watch --from --once`",
            InstalledBytes => "Size of the maps and indexes in a pod",
            NodeBytes => "Sent to each node for a change",
            ServerTime => "API server's processor time for a change",
            Delay => "`ldapmodify` until a node withholds the keys",
            ChurnDelay => "The same, 99th percentile, while ten other entries change each second",
            MemberDelay => "`ldapmodify` until a node's group has lost a member",
            FollowTime => "The follower's processor time for one lock, over that of its start",
            FleetDelay => "`ldapmodify` until the last of 50 nodes withholds them",
            StaleLock => "A user who has just logged in is still admitted after a lock",
            FleetReport => "`fleet`, with as many nodes and ten reports from each",
            StaleMembership => "`id` still shows a removed membership; the wait ends at 60 s",
            ChangeBytes => "Sent to a node for one user's removal",
            QuietBytes => "Sent to a node for a quiet poll",
            PullTime => "A node's processor time for one user's removal",
            PullMemory => "Peak memory of `pull` for a change",
            FirstPullMemory => "Peak memory of a first `pull`",
            FollowMemory => "Peak memory of `sync --follow`",
            WholeRunTime => "The follower's processor time for a whole run, over that of its start",
            WholeRunMemory => "Its peak memory with such a run",
            QuietPolls => "Polls that one nginx core answers with 304, a second",
            FullPolls => "Polls that one nginx core answers with the manifest, a second",
            NewPolls => "The same, each on a new TLS connection",
            Srun => "Whole `srun true`",
            SrunAdded => "Added to `srun true` by the Kerberos plugin",
            ArrayDeposits => "Deposits for an array of 1,000 tasks",
            Review => "A review's own time in the webhook",
            Kubectl => "A small request to the API server",
            ProxyAdded => "Added to that request's median by the proxy",
            WebhookMemory => "Peak memory of the webhook with 1,000 connections",
            ProxyMemory => "Peak memory of the proxy with 1,000 watches",
            ProxyRemoval => "`ldapmodify` until the proxy refuses",
            WatchCut => "`ldapmodify` until the proxy cuts a watch",
            WebhookRemoval => "`ldapmodify` until the webhook's API server refuses, at worst",
            SessionCut => "`ldapmodify` until a node cuts her open connection",
            SbatchRefuses => "`ldapmodify` until `sbatch` refuses her",
            SbatchAccepts => "`ldapmodify` until `sbatch` accepts a newcomer",
            SlurmFirstRun => "A first `nsscachectl slurm`, with 500 accounts",
            SlurmQuietRun => "`nsscachectl slurm` with nothing to do",
            EntraMemory => "Peak memory of a first sync from the mock of Entra ID",
            EntraRequests => "Its requests, at 200 objects or 3,000 members a page",
            EntraDelay => {
                "From a lock in that mock until a node refuses her, at worst, less the delta interval"
            }
            RenewalAdded => "Added to `ssh` by the check of a good certificate",
            AuthorityLine => "Whole key command, for a user who has only the authority's line",
            ColdId => "A node's first `id USER`, in Active Directory",
            ColdOwners => "Its first `ls -l`, over 2,000 owners",
            StartRequests => {
                "Searches at the controller while 50 nodes start and look up one user each"
            }
        }
    }

    pub fn is_for(self, contestant: Contestant) -> bool {
        let (is_released, contestant) = (contestant != contestant.role(), contestant.role());
        match self {
            Getpwnam | Getpwuid | Miss | Getgrgid | Getgrouplist | BehindFiles => true,
            // Neither daemon caches an enumeration.
            Enumerate => !contestant.is_daemon() && contestant != Floor,
            Innetgr => matches!(contestant, Ours | Files),
            Policy => contestant == Ours,
            // The last release takes minutes, or has no such verb.
            MoreRules | MoreItems | MoreNetgroups | FleetReport => {
                contestant == Ours && !is_released
            }
            SessionCut | SbatchRefuses | SbatchAccepts => contestant == Ours,
            Srun | Review | Kubectl | AuthorityLine | SlurmFirstRun | SlurmQuietRun => {
                matches!(contestant, Ours | Floor)
            }
            EntraMemory | EntraRequests | EntraDelay | RenewalAdded => contestant == Ours,
            SrunAdded | ArrayDeposits => contestant == Ours,
            ProxyAdded | WebhookMemory | ProxyMemory | ProxyRemoval | WatchCut | WebhookRemoval => {
                contestant == Ours
            }
            Id | Getent => contestant != Floor,
            Delay | PullTime => matches!(contestant, Ours | Floor),
            StaleLock | StaleMembership | ColdId | ColdOwners | StartRequests => {
                matches!(contestant, Ours | Sssd)
            }
            ChurnDelay | MemberDelay | FollowTime | FleetDelay | ChangeBytes | QuietBytes
            | PullMemory | FirstPullMemory | FollowMemory | WholeRunTime | WholeRunMemory
            | QuietPolls | FullPolls | NewPolls => contestant == Ours,
            Authkeys | TwoThreads => matches!(contestant, Ours | OursUnindexed | Floor),
            Sync | PartBytes | Publish | Install | ServerTime => matches!(contestant, Ours | Floor),
            PrivateMemory | IndexTime | IndexMemory | SyncMemory | ScimMemory | Homes
            | FirstHomes | HomesMemory | Parts | PublishUnchanged | InstallMemory
            | InstalledBytes | NodeBytes => contestant == Ours,
        }
    }

    /// What stands for the floor where there is no lookup through glibc.
    pub fn label_of(self, contestant: Contestant) -> &'static str {
        match (self, contestant) {
            (Authkeys | AuthorityLine, Floor) => "`/bin/true`",
            (SlurmFirstRun, Floor) => "one `sacctmgr load`",
            (SlurmQuietRun, Floor) => "one `sacctmgr show assoc`",
            (Srun, Floor) => "no plugin",
            (Review, Floor) => "its signature check",
            (Kubectl, Floor) => "no proxy",
            (Sync, Floor) => "`ldapsearch`",
            (PartBytes, Floor) => "the texts",
            (Publish, Floor) => "`kubectl apply` of the finished parts",
            (ServerTime, Floor) => "no node",
            (ServerTime, Ours) => "200 nodes",
            (ServerTime, Released) => "200 nodes, last release",
            (Install | PullTime, Floor) => "`index` alone",
            (Delay, Floor) => "`ldapsearch` plus the poll",
            _ => contestant.label(),
        }
    }

    /// For all other works, less is better.
    pub fn is_more_better(self) -> bool {
        matches!(self, TwoThreads | QuietPolls | FullPolls | NewPolls)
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
            TwoThreads | IndexMemory | FollowTime | WholeRunTime | Policy | MoreRules
            | MoreItems | MoreNetgroups => {
                format!("{value:.2}×")
            }
            PrivateMemory => format!("{value:.0} KiB"),
            SyncMemory | ScimMemory | EntraMemory | HomesMemory | InstallMemory | PullMemory
            | FirstPullMemory | FollowMemory | WholeRunMemory | WebhookMemory | ProxyMemory => {
                format!("{value:.0} MB")
            }
            Parts | QuietPolls | FullPolls | NewPolls => format!("{value:.0}"),
            ArrayDeposits | StartRequests | EntraRequests => format!("{value:.0}"),
            SrunAdded => format!("{:.1} ms", value / 1e6),
            ProxyAdded | RenewalAdded => format!("{:.2} ms", value / 1e6),
            ChangeBytes | QuietBytes => three_digits(value / 1024.0, "KiB"),
            PartBytes | InstalledBytes | NodeBytes => three_digits(value / 1e6, "MB"),
            _ if value < 1e3 => three_digits(value, "ns"),
            _ if value < 1e6 => three_digits(value / 1e3, "µs"),
            _ if value < 1e9 => three_digits(value / 1e6, "ms"),
            _ => three_digits(value / 1e9, "s"),
        }
    }
}
