//! What a node says of itself in each poll, and what the web server's log then tells of the fleet.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nsscache_common::limited;
use nsscache_generation::feed::Manifest;
use serde::Serialize;

pub(super) const REPORT_HEADER: &str = "Nsscache-Node";

/// The server logs only a poll that has this too.
pub(super) const NEWS_HEADER: &str = "Nsscache-News";

const HEARTBEAT: Duration = Duration::from_secs(900);
const VERSION: &str = "1";

/// Stands for a field that has no value.
const NONE: &str = "-";

const ID_CHARS: usize = 12;
const MAX_WORD_BYTES: usize = 253;
const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_NODES: usize = 2_000_000;

#[derive(Default)]
pub struct Reporter {
    pub name: String,
    /// The name of the policy that is applied, if the node applies the feed's.
    pub policy: Option<String>,
    pub is_failing: bool,
    /// What each mirror has last logged, and when.
    logged: BTreeMap<String, (String, Instant)>,
}

impl Reporter {
    /// Also says whether this mirror is to log it.
    pub(super) fn report(&self, installed: Option<&Manifest>, mirror: &str) -> (String, bool) {
        let name = self.name.replace(|it| !is_plain(it), "_");
        let (feed, serial) = installed.map_or((NONE, 0), |it| (short(&it.feed), it.serial));
        let (release, policy) = (env!("CARGO_PKG_VERSION"), self.policy.as_deref().unwrap_or(NONE));
        let health = if self.is_failing { "failing" } else { "ok" };
        let report = format!("{VERSION} {name} {release} {feed} {serial} {health} {policy}");
        let is_known = |(last, at): &(String, Instant)| *last == report && at.elapsed() < HEARTBEAT;
        let is_news = !self.logged.get(mirror).is_some_and(is_known);
        (report, is_news)
    }

    pub(super) fn note_logged(&mut self, mirror: &str, report: String) {
        self.logged.insert(mirror.into(), (report, Instant::now()));
    }
}

fn short(id: &str) -> &str {
    id.get(..ID_CHARS).unwrap_or(id)
}

fn is_plain(it: char) -> bool {
    it.is_ascii_alphanumeric() || "._-:+~".contains(it)
}

/// A node's last report. None of it is proven, and each word is plain.
#[derive(Clone, Default, Serialize)]
pub struct Report {
    /// In seconds since 1970.
    pub seen_at: u64,
    pub address: String,
    pub version: String,
    pub serial: u64,
    pub policy: Option<String>,
    #[serde(skip)]
    feed: String,
    #[serde(skip)]
    is_failing: bool,
    #[serde(skip)]
    millis: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Behind,
    Failing,
    Silent,
    OtherPolicy,
}

impl Problem {
    pub const ALL: [Self; 4] = [Self::Behind, Self::Failing, Self::Silent, Self::OtherPolicy];

    pub fn name(self) -> &'static str {
        ["behind", "failing", "silent", "other_policy"][self as usize]
    }
}

#[derive(Serialize)]
pub struct NodeState<'a> {
    pub name: &'a str,
    pub problems: Vec<Problem>,
    #[serde(flatten)]
    pub report: Option<&'a Report>,
}

/// The nodes go by their names in lower case.
#[derive(Default)]
pub struct Fleet(HashMap<String, Option<Report>>);

impl Fleet {
    /// Such a node is silent until it reports.
    pub fn expect(&mut self, name: &str) {
        self.0.entry(name.to_ascii_lowercase()).or_default();
    }

    /// Gives the bytes of the whole lines that it has read. Lines that are no reports are passed over.
    pub fn read_log(&mut self, log: &mut impl BufRead) -> Result<u64> {
        let mut bytes = 0;
        while let line @ [.., b'\n'] = &limited::read_line(&mut *log, MAX_LINE_BYTES)?[..] {
            bytes += line.len() as u64;
            if let Some((name, new)) = str::from_utf8(line).ok().and_then(parse) {
                let last = self.0.entry(name.to_ascii_lowercase()).or_default();
                *last = last.take().filter(|it| it.millis > new.millis).or(Some(new));
            }
            ensure!(self.0.len() <= MAX_NODES, "it names more than {MAX_NODES} nodes");
        }
        Ok(bytes)
    }

    /// They are sorted by name. A node that last reported before `silent_before` is silent. One that is past
    /// the feed's `latest` serial refuses the feed, as after a restore.
    pub fn states(
        &self,
        present: &Manifest,
        latest: u64,
        silent_before: u64,
    ) -> Vec<NodeState<'_>> {
        let (feed, policy) = (short(&present.feed), present.policy_digest().map(short));
        let has = |report: Option<&Report>, problem| {
            report.map_or(problem == Problem::Silent, |it| match problem {
                Problem::Behind => {
                    it.feed != feed || !(present.serial..=latest).contains(&it.serial)
                }
                Problem::Failing => it.is_failing,
                Problem::Silent => it.seen_at < silent_before,
                Problem::OtherPolicy => it.policy.is_some() && it.policy.as_deref() != policy,
            })
        };
        let mut all = Vec::from_iter(self.0.iter().map(|(name, report)| {
            let problems =
                Problem::ALL.into_iter().filter(|&it| has(report.as_ref(), it)).collect();
            NodeState { name, problems, report: report.as_ref() }
        }));
        all.sort_unstable_by_key(|it| it.name);
        all
    }
}

/// A request that the server has refused may be anybody's.
fn parse(line: &str) -> Option<(&str, Report)> {
    let words = Vec::from_iter(line.split_ascii_whitespace().take(10));
    let [time, "200" | "304", address, VERSION, name, version, feed, serial, health, policy] =
        words[..]
    else {
        return None;
    };
    let is_sound = words.iter().all(|it| it.len() <= MAX_WORD_BYTES && it.chars().all(is_plain));
    let millis: u64 = time.replace('.', "").parse().ok().filter(|_| is_sound)?;
    let report = Report {
        seen_at: millis / 1000,
        address: address.into(),
        version: version.into(),
        serial: serial.parse().ok()?,
        policy: (policy != NONE).then(|| policy.into()),
        feed: feed.into(),
        is_failing: health != "ok",
        millis,
    };
    Some((name, report))
}
