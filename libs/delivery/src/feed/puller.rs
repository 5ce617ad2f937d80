//! Bringing a node up to the newest generation that any of its mirrors has.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::Map;
use nsscache_common::clock::is_in_the_future;
use nsscache_generation::feed::{Manifest, sha256};
use nsscache_generation::{Receiver, Text, Texts};
use nsscache_net::Warn;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::download::{Download, get_manifest};
use super::keys::{Signed, Trusted};
use super::reports::{NEWS_HEADER, REPORT_HEADER, Reporter};
use super::requests::Credentials;
use super::store::{Fetched, IDLE_TIMEOUT, MANIFEST, Source, Validator};

const STATE_VERSION: u32 = 1;

/// While another mirror answers, one that failed is skipped for this many times as long as it took.
const BACKOFF_FACTOR: u32 = 10;
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// How long a mirror has for its manifest, if another is waiting or has answered.
const PATIENCE: Duration = Duration::from_secs(3);

const START_OVER: &str = "if that is meant, `pull --start-over` accepts it";

pub struct Puller<'a> {
    pub(super) mirrors: Vec<Mirror<'a>>,
    /// A serial whose maps could not be installed, and its policy, which need not wait for them.
    pub stranded_policy: Option<(u64, String)>,
    pub reporter: Option<Reporter>,
    warn: Warn<'a>,
}

pub(super) struct Mirror<'a> {
    name: String,
    pub source: Box<dyn Source + 'a>,
    skip_until: Option<Instant>,
}

/// What a node holds after a good pull.
pub struct Pulled {
    pub serial: u64,
    pub read_at: u64,
    pub renews_every: Option<u64>,
    pub rolled_back_to: Option<u64>,
    pub maps: Vec<Map>,
    /// The maps that have been written.
    pub changed: Vec<Map>,
    pub fetched_bytes: u64,
    /// The policy's bundle, if the feed has one. A fault there holds up no map.
    pub policy: Result<Option<String>>,
}

/// What one pull saves on the node for the next.
#[derive(Serialize, Deserialize)]
struct State {
    version: u32,
    /// The manifest as it came, with its signature.
    manifest: String,
    /// There is one for each mirror that has been seen to have this generation.
    #[serde(rename = "tags")]
    validators: BTreeMap<String, Validator>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// A later serial whose maps could not be had, and its policy, which no older one may replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ahead: Option<(u64, String)>,
}

/// One pass over the mirrors.
struct Poll<'a> {
    trusted: &'a Trusted,
    stranded_policy: Option<(u64, String)>,
    node: &'a mut dyn Receiver,
    reporter: Option<&'a mut Reporter>,
    warn: Warn<'a>,
    installed: Option<(Manifest, State)>,
    /// The highest serial that any mirror has offered, whether or not it could be had.
    newest: u64,
    pulled: Option<Pulled>,
}

impl<'a> Puller<'a> {
    pub fn new(addresses: &[Address], credentials: &Credentials, warn: Warn<'a>) -> Result<Self> {
        let mirror = |address: &Address| {
            let source = address.source(credentials, warn).with_context(|| address.to_string())?;
            Ok(Mirror { name: address.to_string(), source, skip_until: None })
        };
        let mirrors = addresses.iter().map(mirror).collect::<Result<_>>()?;
        Ok(Self { mirrors, stranded_policy: None, reporter: None, warn })
    }

    /// Every mirror is asked, since one that is frozen answers as one that is quiet does.
    /// `starts_over` forgets which feed and serial the node has had.
    pub fn pull(
        &mut self,
        trusted: &Trusted,
        node: &mut dyn Receiver,
        starts_over: bool,
    ) -> Result<Pulled> {
        let installed = if starts_over { None } else { read_state(node, trusted)? };
        let (warn, (stranded_policy, newest, pulled)) = (self.warn, Default::default());
        let reporter = self.reporter.as_mut();
        let mut poll =
            Poll { trusted, stranded_policy, node, reporter, warn, installed, newest, pulled };
        let is_backing_off = |mirror: &Mirror<'_>| mirror.skip_until > Some(Instant::now());
        let mut failures = Vec::new();
        self.mirrors.sort_by_cached_key(is_backing_off);
        let last = self.mirrors.len().saturating_sub(1);
        for (at, mirror) in self.mirrors.iter_mut().enumerate() {
            if is_backing_off(mirror) && poll.is_current() {
                continue;
            }
            let start = Instant::now();
            let patience = if at == last && !poll.is_current() { IDLE_TIMEOUT } else { PATIENCE };
            let failure = poll.pull_from(mirror, patience).err();
            let backoff = (start.elapsed() * BACKOFF_FACTOR).min(MAX_BACKOFF);
            mirror.skip_until = failure.is_some().then(|| Instant::now() + backoff);
            failures.extend(failure.map(|failure| format!("{}: {failure:#}", mirror.name)));
        }
        let is_current = poll.is_current();
        self.stranded_policy =
            poll.stranded_policy.take().filter(|it| !is_current && it.0 == poll.newest);
        if let Some(stranded) = &self.stranded_policy {
            // The disk may be what has failed.
            let _ = poll.save_ahead(stranded);
        }
        let pulled = poll.pulled.filter(|_| is_current).with_context(|| failures.join("; "))?;
        failures.iter().for_each(|failure| warn(failure));
        Ok(pulled)
    }

    /// Takes only the revocations, while another puller is busy with the maps. That one reports the faults.
    pub fn pull_revocations(&mut self, trusted: &Trusted, node: &mut dyn Receiver) {
        let mut pull_from = |mirror: &mut Mirror<'_>| {
            let Some((installed, _)) = read_state(node, trusted)? else { return Ok(()) };
            let fetched = get_manifest(&mut *mirror.source, None, PATIENCE, &[])?;
            let Fetched::File(file, _) = fetched else { return Ok(()) };
            let offered = trusted.verify(&file)?;
            check_succession(&installed, &offered)?;
            node.edit_revoked(&|old| offered.revocations.on_node(offered.serial, old, false))
        };
        self.mirrors.iter_mut().for_each(|mirror| _ = pull_from(mirror));
    }
}

/// For a report. Any key may have signed it.
pub fn present_manifest(address: &Address, warn: Warn<'_>) -> Result<Manifest> {
    let read = || match get_manifest(
        &mut *address.source(&Credentials::default(), warn)?,
        None,
        IDLE_TIMEOUT,
        &[],
    )? {
        Fetched::File(file, _) => Signed::split(&file)?.verify(),
        Fetched::Unchanged | Fetched::Missing | Fetched::TooLarge => bail!("there is no feed here"),
    };
    read().with_context(|| address.to_string())
}

/// The bundle of that manifest's policy, if it has one.
pub fn present_policy(address: &Address, warn: Warn<'_>) -> Result<Option<Vec<u8>>> {
    let mut source = address.source(&Credentials::default(), warn)?;
    Download::new(&present_manifest(address, warn)?, &mut *source).policy()
}

fn read_state(node: &dyn Receiver, trusted: &Trusted) -> Result<Option<(Manifest, State)>> {
    let parse = |json: Vec<u8>| {
        let mut state: State = serde_json::from_slice(&json)?;
        ensure!(state.version == STATE_VERSION, "it is from a later release");
        // A key that is no longer trusted must not live on in replies that say "unchanged".
        if trusted.verify(state.manifest.as_bytes()).is_err() {
            state.validators.clear();
        }
        Ok((Signed::split(state.manifest.as_bytes())?.verify()?, state))
    };
    let unusable =
        || format!("{} cannot be used; `pull --start-over` replaces it", node.state_place());
    node.saved_state()?.map(parse).transpose().with_context(unusable)
}

impl Poll<'_> {
    fn is_current(&self) -> bool {
        self.pulled.as_ref().is_some_and(|pulled| pulled.serial >= self.newest)
    }

    fn save_ahead(&mut self, stranded: &(u64, String)) -> Result<()> {
        let Some((installed, state)) = &mut self.installed else { return Ok(()) };
        let known = state.ahead.as_ref().map_or(installed.serial, |it| it.0);
        if stranded.0 <= known {
            return Ok(());
        }
        state.ahead = Some(stranded.clone());
        self.node.receive(&serde_json::to_vec(state)?, &installed.digests(), Texts::new())
    }

    fn pull_from(&mut self, mirror: &mut Mirror<'_>, patience: Duration) -> Result<()> {
        let (offered, mut state) = self.fetch_manifest(mirror, patience).context(MANIFEST)?;
        if let Some((installed, _)) = &self.installed {
            check_succession(installed, &offered)?;
        }
        self.newest = self.newest.max(offered.serial);
        // The maps must not wait for it, and the second attempt fails the pull.
        let _ = self.revoke(&offered, false);
        let manifest = self.carry_over(&offered, &mut state, &mirror.name);
        let policy = self.fetch_policy(&offered, &mut *mirror.source);
        state.policy = policy.as_ref().ok().cloned().flatten();
        let ahead = self.installed.as_ref().and_then(|(_, it)| it.ahead.clone());
        state.ahead = ahead.filter(|it| it.0 > offered.serial);
        let policy = state.ahead.as_ref().map_or(policy, |it| Ok(Some(it.1.clone())));
        if offered.serial == self.newest {
            let bundle = policy.as_ref().ok().cloned().flatten();
            self.stranded_policy = bundle.map(|bundle| (offered.serial, bundle));
        }
        let (mut changed, mut fetched_bytes) =
            self.install(&offered, &state, &mut *mirror.source)?;
        self.revoke(&offered, true)
            .context("the maps are installed, but not the list of revocations")?;
        if let Some(earlier) = self.pulled.take() {
            changed.extend(earlier.changed);
            changed.sort_unstable();
            changed.dedup();
            fetched_bytes += earlier.fetched_bytes;
        }
        let Manifest { serial, read_at, renews_every, rolled_back_to, .. } = manifest;
        let maps = manifest.known_maps().into_keys().collect();
        self.pulled = Some(Pulled {
            serial,
            read_at,
            renews_every,
            rolled_back_to,
            maps,
            changed,
            fetched_bytes,
            policy,
        });
        self.installed = Some((manifest, state));
        Ok(())
    }

    fn revoke(&mut self, offered: &Manifest, has_its_maps: bool) -> Result<()> {
        // A node that starts over has no serial to keep to.
        let forgets = self.installed.is_none() && has_its_maps && offered.serial == self.newest;
        self.node.edit_revoked(&|old| {
            offered.revocations.on_node(
                offered.serial,
                if forgets { &[] } else { old },
                has_its_maps,
            )
        })
    }

    /// Gives the mirror's verified manifest, and the state of a node that knows nothing else.
    fn fetch_manifest(
        &mut self,
        mirror: &mut Mirror<'_>,
        patience: Duration,
    ) -> Result<(Manifest, State)> {
        let known = self.installed.as_ref().and_then(|(_, it)| it.validators.get(&mirror.name));
        let installed = self.installed.as_ref().map(|it| &it.0);
        let report = self.reporter.as_ref().map(|it| it.report(installed, &mirror.name));
        let headers = report.iter().flat_map(|(text, is_news)| {
            [(REPORT_HEADER, &**text)].into_iter().chain(is_news.then_some((NEWS_HEADER, "1")))
        });
        let fetched = get_manifest(&mut *mirror.source, known, patience, &Vec::from_iter(headers))?;
        if let (Some(reporter), Some((text, true))) = (&mut self.reporter, report) {
            reporter.note_logged(&mirror.name, text);
        }
        let (offered, manifest, validator) = match (fetched, &self.installed) {
            (Fetched::File(file, validator), _) => {
                (self.trusted.verify(&file)?, String::from_utf8(file)?, validator)
            }
            (Fetched::Unchanged, Some((installed, state))) => {
                (installed.clone(), state.manifest.clone(), known.cloned())
            }
            _ => bail!("it is missing, so there is no feed here"),
        };
        let validators = BTreeMap::from_iter(validator.map(|it| (mirror.name.clone(), it)));
        Ok((
            offered,
            State { version: STATE_VERSION, manifest, validators, policy: None, ahead: None },
        ))
    }

    /// Where the node has this generation already, it keeps the other mirrors' validators. It also
    /// keeps the later of the two manifests, because one mirror's renewals can lag behind another's.
    fn carry_over(&self, offered: &Manifest, next: &mut State, mirror: &str) -> Manifest {
        let same = self.installed.as_ref().filter(|(it, _)| it.serial == offered.serial);
        let Some((installed, state)) = same else { return offered.clone() };
        next.validators.extend(state.validators.clone().into_iter().filter(|(it, _)| it != mirror));
        if installed.read_at > offered.read_at
            && !is_in_the_future(installed.read_at)
            && self.trusted.verify(state.manifest.as_bytes()).is_ok()
        {
            next.manifest.clone_from(&state.manifest);
            return installed.clone();
        }
        offered.clone()
    }

    fn fetch_policy(&self, manifest: &Manifest, source: &mut dyn Source) -> Result<Option<String>> {
        let saved = self.installed.as_ref().and_then(|(_, state)| state.policy.clone());
        match saved.filter(|bundle| manifest.policy_digest() == Some(&sha256(bundle.as_bytes()))) {
            None => {
                Ok(Download::new(manifest, source).policy()?.map(String::from_utf8).transpose()?)
            }
            saved => Ok(saved),
        }
    }

    /// Gives the maps that had to be written, and the bytes that it took to get them.
    fn install(
        &mut self,
        manifest: &Manifest,
        state: &State,
        source: &mut dyn Source,
    ) -> Result<(Vec<Map>, u64)> {
        let digests = manifest.digests();
        ensure!(!digests.is_empty(), "it has no map that this release knows");
        let installed = self.installed.as_ref().map(|(installed, _)| installed);
        let before = installed.map(Manifest::digests).unwrap_or_default();
        let is_changed = |map: &Map| before.get(map).is_some_and(|old| *old != digests[map]);
        let is_due = |map: &Map| is_changed(map) || !self.node.has_text(*map, &digests[map]);
        let due: Vec<_> = digests.keys().copied().filter(is_due).collect();
        let mut is_damaged = due.iter().any(|map| before.contains_key(map) && !is_changed(map));

        let mut download = Download::new(manifest, source);
        let mut texts = due.is_empty().then(Texts::new);
        let base = installed.filter(|it| !is_damaged && manifest.is_best_reached_from(it));
        if let (None, Some(base)) = (&texts, base) {
            let own =
                |map| if before.contains_key(&map) { self.node.text(map) } else { Text::new() };
            texts =
                download.by_deltas(base.serial, due.iter().map(|&it| (it, own(it))).collect())?;
            is_damaged = texts.is_none();
        }
        let texts = texts.map_or_else(|| download.by_snapshot(due.iter().copied()), Ok)?;
        let fetched_bytes = download.fetched_bytes;
        drop(download);

        self.node.receive(&serde_json::to_vec(state)?, &digests, texts)?;
        if is_damaged {
            (self.warn)(
                "this node's maps were not as the last pull had left them, and are restored",
            );
        }
        Ok((due, fetched_bytes))
    }
}

/// A signature does not tell an old manifest from a new one, nor one feed from another.
fn check_succession(installed: &Manifest, offered: &Manifest) -> Result<()> {
    let (ours, theirs) = (&installed.feed, &offered.feed);
    ensure!(theirs == ours, "it is another feed, {theirs}, than this node's, {ours}; {START_OVER}");
    let (ours, theirs) = (installed.serial, offered.serial);
    ensure!(theirs >= ours, "its serial {theirs} is older than this node's, {ours}; {START_OVER}");
    ensure!(
        theirs > ours || installed.has_same_contents(offered),
        "its serial {theirs} has other texts than this node got under it; {START_OVER}"
    );
    Ok(())
}
