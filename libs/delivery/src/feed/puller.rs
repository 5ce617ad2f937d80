//! Bringing a node up to the newest generation that any of its mirrors has.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nsscache_common::Map;
use nsscache_generation::Receiver;
use nsscache_generation::feed::{Manifest, sha256};
use nsscache_net::Warn;
use serde::{Deserialize, Serialize};

use super::MANIFEST;
use super::keys::{Signed, Trusted};
use super::route::{Route, get_manifest};
use super::store::{Address, Got, Source, Tag};
use super::web::Credentials;

const NOTE_VERSION: u32 = 1;

/// A mirror that is slow to fail sits out for this many times as long, while another answers.
const REST_FACTOR: u32 = 10;

const START_OVER: &str = "if that is meant, `pull --start-over` accepts it";

pub struct Puller<'a> {
    mirrors: Vec<Mirror<'a>>,
    pub wants_policy: bool,
    warn: Warn<'a>,
}

struct Mirror<'a> {
    name: String,
    source: Box<dyn Source + 'a>,
    rests_until: Option<Instant>,
}

/// What a node holds after a good pull.
pub struct Pulled {
    pub serial: u64,
    pub read_at: u64,
    pub maps: Vec<Map>,
    /// Those that have been written.
    pub changed: Vec<Map>,
    pub fetched_bytes: u64,
    /// Its bundle, if the feed has one and it is wanted. A fault there holds up no map.
    pub policy: Result<Option<String>>,
}

/// What one pull leaves for the next.
#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    /// With its signature.
    manifest: String,
    /// For each mirror that has been seen to have this generation.
    tags: BTreeMap<String, Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
}

/// One pass over the mirrors.
struct Poll<'a> {
    trusted: &'a Trusted,
    wants_policy: bool,
    node: &'a mut dyn Receiver,
    warn: Warn<'a>,
    held: Option<(Manifest, Note)>,
    /// The highest serial that any mirror has offered, whether or not it could be had.
    newest: u64,
    pulled: Option<Pulled>,
}

impl<'a> Puller<'a> {
    pub fn new(addresses: &[Address], credentials: &Credentials, warn: Warn<'a>) -> Result<Self> {
        let mirror = |address: &Address| {
            let source = address.source(credentials, warn).with_context(|| address.to_string())?;
            Ok(Mirror { name: address.to_string(), source, rests_until: None })
        };
        Ok(Self {
            mirrors: addresses.iter().map(mirror).collect::<Result<_>>()?,
            wants_policy: false,
            warn,
        })
    }

    /// Every mirror is asked, since one that is frozen answers as one that is quiet does.
    /// `starts_over` forgets which feed and serial the node has had.
    pub fn pull(
        &mut self,
        trusted: &Trusted,
        node: &mut dyn Receiver,
        starts_over: bool,
    ) -> Result<Pulled> {
        let held = if starts_over { None } else { read_note(node, trusted)? };
        let mut poll = Poll {
            trusted,
            wants_policy: self.wants_policy,
            node,
            warn: self.warn,
            held,
            newest: 0,
            pulled: None,
        };
        let is_resting = |mirror: &Mirror<'_>| mirror.rests_until > Some(Instant::now());
        let mut failures = Vec::new();
        self.mirrors.sort_by_cached_key(is_resting);
        for mirror in &mut self.mirrors {
            if is_resting(mirror) && poll.is_current() {
                continue;
            }
            let start = Instant::now();
            let failure = poll.ask(mirror).err();
            let rest = (start.elapsed() * REST_FACTOR).min(Duration::from_secs(300));
            mirror.rests_until = failure.as_ref().map(|_| Instant::now() + rest);
            failures.extend(failure.map(|failure| failure.context(mirror.name.clone())));
        }
        let shown = |failure: &Error| format!("{failure:#}");
        let is_current = poll.is_current();
        let pulled = poll.pulled.filter(|_| is_current);
        let pulled =
            pulled.ok_or_else(|| anyhow!(Vec::from_iter(failures.iter().map(shown)).join("; ")))?;
        failures.iter().for_each(|failure| (self.warn)(&shown(failure)));
        Ok(pulled)
    }
}

fn read_note(node: &dyn Receiver, trusted: &Trusted) -> Result<Option<(Manifest, Note)>> {
    let parse = |json: Vec<u8>| {
        let mut note: Note = serde_json::from_slice(&json)?;
        ensure!(note.version == NOTE_VERSION, "it is from a later release");
        // A key that is no longer trusted must not live on in replies that say "unchanged".
        if trusted.open(note.manifest.as_bytes()).is_err() {
            note.tags.clear();
        }
        Ok((Signed::split(note.manifest.as_bytes())?.open()?, note))
    };
    let unusable =
        || format!("{} cannot be used; `pull --start-over` replaces it", node.note_place());
    node.note()?.map(parse).transpose().with_context(unusable)
}

impl Poll<'_> {
    fn is_current(&self) -> bool {
        self.pulled.as_ref().is_some_and(|pulled| pulled.serial >= self.newest)
    }

    fn ask(&mut self, mirror: &mut Mirror<'_>) -> Result<()> {
        let (offered, mut file, tag) = self.offer(mirror).context(MANIFEST)?;
        let (mut manifest, mut tags) = (offered.clone(), BTreeMap::new());
        if let Some((held, note)) = &self.held {
            check_succession(held, &offered)?;
            if held.serial == offered.serial {
                tags = note.tags.clone();
            }
            // One mirror's renewals can lag behind another's.
            if held.serial == offered.serial
                && held.read_at > offered.read_at
                && self.trusted.open(note.manifest.as_bytes()).is_ok()
                && !nsscache_generation::is_in_the_future(held.read_at)
            {
                (manifest, file) = (held.clone(), note.manifest.clone());
            }
        }
        tags.remove(&mirror.name);
        tags.extend(tag.map(|tag| (mirror.name.clone(), tag)));
        self.newest = self.newest.max(offered.serial);

        let policy = self.policy_of(&offered, &mut *mirror.source);
        let noted = policy.as_ref().ok().cloned().flatten();
        let note = Note { version: NOTE_VERSION, manifest: file, tags, policy: noted };
        let (changed, fetched_bytes) = self.install(&offered, &note, &mut *mirror.source)?;
        let earlier = self.pulled.take();
        let mut pulled = Pulled {
            serial: manifest.serial,
            read_at: manifest.read_at,
            maps: manifest.known_maps().into_keys().collect(),
            changed,
            fetched_bytes,
            policy,
        };
        if let Some(earlier) = earlier {
            pulled.changed.extend(earlier.changed);
            pulled.changed.sort_unstable();
            pulled.changed.dedup();
            pulled.fetched_bytes += earlier.fetched_bytes;
        }
        (self.pulled, self.held) = (Some(pulled), Some((manifest, note)));
        Ok(())
    }

    fn policy_of(&self, manifest: &Manifest, source: &mut dyn Source) -> Result<Option<String>> {
        let noted = self.held.as_ref().and_then(|(_, note)| note.policy.clone());
        match noted.filter(|bundle| manifest.policy_digest() == Some(&sha256(bundle.as_bytes()))) {
            None if self.wants_policy => {
                Ok(Route::to(manifest, source).policy()?.map(String::from_utf8).transpose()?)
            }
            noted => Ok(noted),
        }
    }

    /// The mirror's manifest, parsed and as it came.
    fn offer(&self, mirror: &mut Mirror<'_>) -> Result<(Manifest, String, Option<Tag>)> {
        let tag = self.held.as_ref().and_then(|(_, note)| note.tags.get(&mirror.name));
        match (get_manifest(&mut *mirror.source, tag)?, &self.held) {
            (Got::File(file, tag), _) => {
                Ok((self.trusted.open(&file)?, String::from_utf8(file)?, tag))
            }
            (Got::Unchanged, Some((held, note))) => {
                Ok((held.clone(), note.manifest.clone(), tag.cloned()))
            }
            (Got::Unchanged | Got::Missing, _) => bail!("it is missing, so there is no feed here"),
        }
    }

    /// Gives the maps that were due, and the bytes that it took to get them.
    fn install(
        &mut self,
        manifest: &Manifest,
        note: &Note,
        source: &mut dyn Source,
    ) -> Result<(Vec<Map>, u64)> {
        let digests = digests_in(manifest);
        ensure!(!digests.is_empty(), "it has no map that this release knows");
        let held = self.held.as_ref().map(|(held, _)| held);
        let had = held.map(digests_in).unwrap_or_default();
        let (mut due, mut is_damaged) = (Vec::new(), false);
        for (&map, digest) in &digests {
            let is_changed = had.get(&map).is_some_and(|had| had != digest);
            if is_changed || !self.node.holds(map, digest) {
                due.push(map);
                is_damaged |= !is_changed && had.contains_key(&map);
            }
        }

        let mut route = Route::to(manifest, source);
        let mut texts = due.is_empty().then(BTreeMap::new);
        if let Some(held) = held
            .filter(|held| texts.is_none() && !is_damaged && manifest.is_best_reached_from(held))
        {
            let own = |&map: &Map| {
                (map, if had.contains_key(&map) { self.node.text(map) } else { Vec::new() })
            };
            texts = route.by_deltas(held.serial, due.iter().map(own).collect())?;
            is_damaged = texts.is_none();
        }
        let texts = texts.map_or_else(|| route.by_snapshot(due.iter().copied()), Ok)?;
        let fetched_bytes = route.fetched_bytes;
        drop(route);
        self.node.take(&serde_json::to_vec(note)?, &digests, texts)?;
        if is_damaged {
            (self.warn)(
                "this node's maps were not as the last pull had left them, and are restored",
            );
        }
        Ok((due, fetched_bytes))
    }
}

fn digests_in(manifest: &Manifest) -> BTreeMap<Map, String> {
    manifest.known_maps().into_iter().map(|(map, listed)| (map, listed.sha256.clone())).collect()
}

/// A signature does not tell an old manifest from a new one, nor one feed from another.
fn check_succession(held: &Manifest, offered: &Manifest) -> Result<()> {
    let (ours, theirs) = (held.serial, offered.serial);
    ensure!(
        held.feed == offered.feed,
        "it is another feed, {}, than this node's, {}; {START_OVER}",
        offered.feed,
        held.feed
    );
    ensure!(theirs >= ours, "its serial {theirs} is older than this node's, {ours}; {START_OVER}");
    ensure!(
        theirs > ours
            || (held.maps == offered.maps && held.policy_digest() == offered.policy_digest()),
        "its serial {theirs} has other texts than this node got under it; {START_OVER}"
    );
    Ok(())
}
