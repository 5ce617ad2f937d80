//! The part of a manifest that goes ahead of the maps. It can only deny.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_common::access::names::folded;
use nsscache_common::access::{FEED_DENIED, FEED_SHUT_OUT, listed_after};
use nsscache_common::record::{Host, Record, claimed_name, lines};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};

use crate::Texts;
use crate::change::shut_out_now;

/// Three such lists leave room in a manifest.
const MAX_LIST_BYTES: usize = 16 << 10;

/// Its names are percent-encoded.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revocations {
    /// Those who have been locked or deleted since the last generation.
    shut_out: BTreeSet<String>,
    /// When the last of them was added, in seconds since 1970.
    added_at: u64,
    /// Those whom `deny --feed` has named.
    denied: BTreeSet<String>,
    /// The same as of the last generation, which lacks their keys.
    withheld: BTreeSet<String>,
}

fn encoded(name: &[u8]) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\\');
    percent_encode(name, ESCAPED).to_string()
}

fn decoded(name: &str) -> Vec<u8> {
    percent_decode(name.as_bytes()).collect()
}

fn fits(names: &BTreeSet<String>) -> bool {
    names.iter().map(|name| name.len() + 3).sum::<usize>() <= MAX_LIST_BYTES
}

impl Revocations {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Past the cap it changes nothing, and the next generation brings the news.
    pub fn shut_out(&mut self, names: &[Vec<u8>], now: u64) {
        let mut all = self.shut_out.clone();
        all.extend(names.iter().map(|name| encoded(name)));
        if fits(&all) && all != self.shut_out {
            (self.shut_out, self.added_at) = (all, now);
        }
    }

    pub fn set_denied(&mut self, name: &[u8], is_denied: bool) -> Result<()> {
        let name = encoded(&folded(name));
        _ = if is_denied { self.denied.insert(name) } else { self.denied.remove(&name) };
        let limit = MAX_LIST_BYTES >> 10;
        ensure!(
            fits(&self.denied),
            "a feed's denials may take {limit} KiB; lift some, or use the policy"
        );
        Ok(())
    }

    pub fn keep_denials_of(&mut self, other: &Self) {
        self.denied.extend(other.denied.clone());
    }

    /// Whether the maps have yet to follow a `deny` or an `allow`.
    pub fn is_generation_due(&self) -> bool {
        self.withheld != self.denied
    }

    /// Forgets those of whom the maps now say the same, and all if those are from a later reading.
    pub fn settle(&mut self, texts: &Texts, read_at: u64) {
        if !self.shut_out.is_empty() {
            let known = shut_out_now(texts.get(&Map::Shutout).map_or(&[], AsRef::as_ref));
            self.shut_out
                .retain(|name| read_at <= self.added_at && !known.contains(&*decoded(name)));
        }
        self.added_at = if self.shut_out.is_empty() { 0 } else { self.added_at };
    }

    /// Takes the keys of the denied out of `texts`, for nodes that do not read this list.
    /// `are_whole` says that they have the keys of all others.
    pub fn withhold_keys(&mut self, texts: &mut Texts, are_whole: bool) {
        self.withheld.retain(|_| !are_whole);
        self.withheld.extend(self.denied.clone());
        let mut names = HashSet::from_iter(self.denied.iter().map(|name| decoded(name)));
        if names.is_empty() {
            return;
        }
        let further = texts.get(&Map::Names).into_iter().flat_map(|text| lines(text));
        let further = further.filter_map(|line| Host::parse(line).ok());
        let renamed =
            further.filter(|it| it.hosts.clone().any(|word| names.contains(&folded(word))));
        names.extend(Vec::from_iter(renamed.map(|it| folded(it.name))));
        if let Some(keys) = texts.get_mut(&Map::Sshkey) {
            let kept = lines(keys).filter(|line| !names.contains(&folded(claimed_name(line))));
            *keys = Vec::from_iter(kept).concat().into();
        }
    }

    /// The list that a node is to have in place of `old`. Until it has the maps of this `serial`,
    /// nobody leaves the list, since only those maps may say what she has left it for.
    pub fn on_node(&self, serial: u64, old: &[u8], has_the_maps: bool) -> Vec<u8> {
        const SERIAL: &[u8] = b"serial:";
        let known = listed_after(old, SERIAL).find_map(|it| str::from_utf8(it).ok()?.parse().ok());
        if known > Some(serial) {
            return old.into();
        }
        let mut all = BTreeSet::new();
        for (start, names) in [(FEED_SHUT_OUT, &self.shut_out), (FEED_DENIED, &self.denied)] {
            let kept = listed_after(old, start).filter(|_| !has_the_maps).map(Vec::from);
            let names = names.iter().map(|name| decoded(name)).filter(|it| !it.contains(&b'\n'));
            all.extend(names.chain(kept).map(|name| [start, &name, b"\n"].concat()));
        }
        let heading =
            (!all.is_empty()).then(|| [SERIAL, format!("{serial}\n").as_bytes()].concat());
        heading.into_iter().chain(all).flatten().collect()
    }
}
