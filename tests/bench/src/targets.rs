//! The ratios that the project holds itself to.

use std::path::Path;

use rig::released;

use crate::contestant::Contestant::{self, *};
use crate::report::{Results, markdown, with_commas};
use crate::work::Work::{self, *};

const LOOKUPS: [Work; 4] = [Getpwnam, Getpwuid, Miss, Getgrgid];

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

use Bound::*;

/// A Markdown table of the targets that `results` has figures for.
pub fn table(results: &Results, programs: &Path) -> String {
    let mut rows =
        vec![["Work", "Users", "Ratio", "Measured", "Target", "Met"].map(String::from).to_vec()];
    let mut add = |work: &str, users: String, ratio: &str, value: Option<f64>, bound: Bound| {
        let Some(value) = value else { return };
        let (target, is_met) = match bound {
            AtMost(limit) => (format!("≤ {limit}"), value <= limit),
            AtLeast(limit) => (format!("≥ {limit}"), value >= limit),
        };
        let value =
            if value < 50.0 { format!("{value:.2}") } else { with_commas(value.round() as u64) };
        rows.push(vec![
            work.into(),
            users,
            ratio.into(),
            value,
            target,
            if is_met { "yes" } else { "NO" }.into(),
        ]);
    };

    for (work, users, over, under, bound) in between_contestants() {
        let value = results.median(work, users, over).zip(results.median(work, users, under));
        let under = work.label_of(under);
        add(
            work.label(),
            with_commas(users.into()),
            &format!("{} ÷ {under}", over.label()),
            value.map(|(a, b)| a / b),
            bound,
        );
    }
    let growths = (LOOKUPS.into_iter().chain([Getgrouplist]).map(|work| (work, 100_000, 1.5)))
        .chain([IndexTime, Sync, SyncMemory].map(|work| (work, 100_000, 15.0)))
        .chain([Homes, FirstHomes, HomesMemory].map(|work| (work, 1_000, 2.0)));
    for (work, fewer, limit) in growths {
        let value = results.median(work, 1_000_000, Ours).zip(results.median(work, fewer, Ours));
        add(
            work.label(),
            "1,000,000".into(),
            &format!("÷ the same at {}", with_commas(fewer.into())),
            value.map(|(a, b)| a / b),
            AtMost(limit),
        );
    }
    for (work, users, unit, limit) in [
        (IndexMemory, 100_000, "", 4.0),
        (IndexMemory, 1_000_000, "", 4.0),
        (Policy, 100_000, "", 1.3),
        (MoreRules, 1_000, "", 15.0),
        (MoreItems, 1_000, "", 15.0),
        (MoreNetgroups, 1_000, "", 15.0),
        (PrivateMemory, 100_000, "KiB", 256.0),
        (SyncMemory, 100_000, "MB", 160.0),
        (ScimMemory, 100_000, "MB", 250.0),
        (Delay, 10_000, "s", 0.7),
        (Delay, 100_000, "s", 0.8),
        (Delay, 1_000_000, "s", 0.8),
        (FleetReport, 100_000, "s", 5.0),
        (ChurnDelay, 100_000, "s", 1.3),
        (MemberDelay, 100_000, "s", 1.5),
        (FollowTime, 100_000, "", 0.1),
        (FollowMemory, 100_000, "MB", 250.0),
        (FleetDelay, 1_000, "s", 3.0),
        (ChangeBytes, 100_000, "KiB", 16.0),
        (QuietBytes, 100_000, "KiB", 1.0),
        (SrunAdded, 100_000, "ms", 50.0),
        (ArrayDeposits, 100_000, "", 1.0),
        (PullMemory, 100_000, "MB", 100.0),
        (FirstPullMemory, 100_000, "MB", 100.0),
        (ProxyAdded, 100_000, "ms", 1.0),
        (WebhookMemory, 100_000, "MB", 100.0),
        (ProxyMemory, 100_000, "MB", 100.0),
        (ProxyRemoval, 100_000, "s", 0.8),
        (WatchCut, 100_000, "s", 5.0),
        (SessionCut, 10_000, "s", 2.0),
        (SbatchRefuses, 10_000, "s", 5.0),
        (SbatchAccepts, 10_000, "s", 5.0),
        (WebhookRemoval, 100_000, "s", 15.0),
        (EntraMemory, 100_000, "MB", 250.0),
        // Far fewer than there are groups.
        (EntraRequests, 100_000, "", 2000.0),
        (EntraDelay, 100_000, "s", 1.5),
        (RenewalAdded, 100_000, "ms", 10.0),
    ] {
        let scale = match work {
            Delay | ChurnDelay | MemberDelay | FleetDelay | FleetReport | ProxyRemoval
            | WatchCut | WebhookRemoval | SessionCut | SbatchRefuses | SbatchAccepts
            | EntraDelay => 1e9,
            ChangeBytes | QuietBytes => 1024.0,
            SrunAdded | ProxyAdded | RenewalAdded => 1e6,
            _ => 1.0,
        };
        add(
            work.label(),
            with_commas(users.into()),
            unit,
            results.median(work, users, Ours).map(|value| value / scale),
            AtMost(limit),
        );
    }
    for (file, limit) in [("libnss_cache.so", 450.0), ("nsscache-authkeys", 1024.0)] {
        let kib = programs.join(file).metadata().unwrap().len() as f64 / 1024.0;
        add(&format!("Stripped size of `{file}`"), String::new(), "KiB", Some(kib), AtMost(limit));
    }
    markdown(&rows)
}

/// Two runs of the same program often differ by this much.
const NOISE: f64 = 1.05;

/// A Markdown table of each figure over the last release's.
pub fn against_release(results: &Results, programs: &Path) -> String {
    let headings = ["Work", "Users", "Contestant", "÷ last release", "Slipped"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    let mut add = |work: &str, users: String, contestant: &str, ratio: f64, cost: f64| {
        let slipped = if cost > NOISE { "YES" } else { "no" };
        rows.push(vec![
            work.into(),
            users,
            contestant.into(),
            format!("{ratio:.2}"),
            slipped.into(),
        ]);
    };
    for (work, users, contestant, ratio) in results.over_release() {
        let cost = if work.is_more_better() { ratio.recip() } else { ratio };
        add(work.label(), with_commas(users.into()), contestant.label(), ratio, cost);
    }
    for file in ["libnss_cache.so", "nsscache-authkeys"] {
        let bytes = |folder: &Path| folder.join(file).metadata().unwrap().len() as f64;
        let ratio = bytes(programs) / bytes(&released::shipped_programs());
        add(&format!("Stripped size of `{file}`"), String::new(), Ours.label(), ratio, ratio);
    }
    markdown(&rows)
}

/// A work, a size, the contestants over and under the fraction, and its bound.
fn between_contestants() -> Vec<(Work, u32, Contestant, Contestant, Bound)> {
    let mut targets = Vec::new();
    let limit = |work| if work == Getgrgid { 1.4 } else { 1.5 };
    targets.extend(LOOKUPS.map(|work| (work, 100_000, Ours, Floor, AtMost(limit(work)))));
    targets.extend(LOOKUPS.map(|work| (work, 100_000, Libnss, Ours, AtLeast(15.0))));
    targets.extend([
        (Getpwnam, 1_000, Ours, Sssd, AtMost(1.0)),
        (Getgrouplist, 100_000, Libnss, Ours, AtLeast(1000.0)),
        (Innetgr, 100_000, Files, Ours, AtLeast(100.0)),
        (Enumerate, 100_000, Libnss, Ours, AtLeast(3.0)),
        (Id, 100_000, Libnss, Ours, AtLeast(12.0)),
        (Getent, 100_000, Ours, Libnss, AtMost(1.1)),
        (Id, 10_000, LibnssUnindexed, OursUnindexed, AtLeast(6.0)),
    ]);
    targets.extend(LOOKUPS.map(|work| (work, 10_000, OursUnindexed, Floor, AtMost(1.5))));
    targets.extend(
        [1_000, 10_000, 100_000, 1_000_000]
            .map(|users| (Authkeys, users, Ours, Floor, AtMost(1.4))),
    );
    targets.push((Authkeys, 10_000, OursUnindexed, Floor, AtMost(2.0)));
    targets.push((AuthorityLine, 100_000, Ours, Floor, AtMost(1.4)));
    targets.push((TwoThreads, 100_000, Ours, Floor, AtLeast(0.9)));
    targets.push((Sync, 100_000, Ours, Floor, AtMost(0.8)));
    targets.push((Delay, 100_000, Ours, Floor, AtMost(1.0)));
    targets.push((PullTime, 100_000, Ours, Floor, AtMost(1.2)));
    targets.push((SlurmFirstRun, 10_000, Ours, Floor, AtMost(1.5)));
    targets.push((SlurmQuietRun, 10_000, Ours, Floor, AtMost(2.0)));
    targets.extend(
        [ColdId, ColdOwners, StartRequests].map(|work| (work, 2_000, Sssd, Ours, AtLeast(20.0))),
    );
    targets.push((Review, 100_000, Ours, Floor, AtMost(2.0)));
    targets
}
