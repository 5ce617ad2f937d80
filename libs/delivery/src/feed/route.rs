//! Getting from a manifest to its texts. Every byte is checked against what the signed manifest
//! says, directly or through a later delta, before it is unpacked.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::Map;
use nsscache_generation::Texts;
use nsscache_generation::feed::{Kind, Link, Manifest, Pack, sha256};

use super::store::{Got, Source, Tag, Wanted};
use super::{FILES, MANIFEST, MAX_MANIFEST_BYTES};

/// For all the files of one generation.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Marks a failure that lies in the feed's files, and not on the way to them.
#[derive(Debug)]
pub struct Damaged(String);

impl fmt::Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Damaged {}

pub fn get_manifest(source: &mut dyn Source, unless: Option<&Tag>) -> Result<Got> {
    let (max_bytes, deadline) = (MAX_MANIFEST_BYTES, Instant::now() + TIME_LIMIT);
    let got = source.get(&Wanted { path: MANIFEST, max_bytes, unless, deadline })?;
    let is_endless = matches!(&got, Got::File(content, _) if content.len() as u64 > max_bytes);
    ensure!(!is_endless, "it is larger than the limit of {} KiB", max_bytes >> 10);
    Ok(got)
}

pub struct Route<'a> {
    source: &'a mut dyn Source,
    manifest: &'a Manifest,
    deadline: Instant,
    /// The newest comes first.
    deltas: Vec<Pack>,
    pub fetched_bytes: u64,
}

impl<'a> Route<'a> {
    pub fn to(manifest: &'a Manifest, source: &'a mut dyn Source) -> Self {
        let deadline = Instant::now() + TIME_LIMIT;
        Self { source, manifest, deadline, deltas: Vec::new(), fetched_bytes: 0 }
    }

    /// `None` if `texts` were not those of `serial` after all.
    pub fn by_deltas(&mut self, serial: u64, mut texts: Texts) -> Result<Option<Texts>> {
        self.fetch_deltas_after(serial)?;
        for delta in self.deltas.iter().rev().filter(|delta| delta.link.serial > serial) {
            delta.apply(&mut texts).with_context(|| damage_in(&delta.link, Kind::Delta))?;
        }
        let listed = self.manifest.known_maps();
        let is_right = |(map, text): (&Map, &Vec<u8>)| listed[map].sha256 == sha256(text);
        Ok(texts.iter().all(is_right).then_some(texts))
    }

    /// The manifest has to list each of `maps`.
    pub fn by_snapshot(&mut self, maps: impl Iterator<Item = Map>) -> Result<Texts> {
        let (link, mut texts) =
            (&self.manifest.snapshot, maps.map(|map| (map, Vec::new())).collect());
        let snapshot = self.fetch(link.clone(), Kind::Snapshot)?;
        snapshot.apply(&mut texts).with_context(|| damage_in(link, Kind::Snapshot))?;
        drop(snapshot);
        let wrong = "the files do not give the texts that the manifest lists";
        self.by_deltas(link.serial, texts)?.context(Damaged(wrong.into()))
    }

    pub fn policy(&mut self) -> Result<Option<Vec<u8>>> {
        self.manifest
            .policy
            .clone()
            .map(|link| Ok(self.fetch(link, Kind::Policy)?.bytes))
            .transpose()
    }

    pub fn fetch_deltas_after(&mut self, serial: u64) -> Result<()> {
        loop {
            let next = self.manifest.serial - self.deltas.len() as u64;
            if next <= serial {
                return Ok(());
            }
            let link = match self.deltas.last() {
                None => self.manifest.delta.clone(),
                Some(last) => last.earlier().with_context(|| damage_in(&last.link, Kind::Delta))?,
            };
            let link = link.filter(|link| link.serial == next);
            let link = link.context(Damaged(format!("no delta leads to serial {next}")))?;
            let delta = self.fetch(link, Kind::Delta)?;
            self.deltas.push(delta);
        }
    }

    fn fetch(&mut self, link: Link, kind: Kind) -> Result<Pack> {
        let path = &format!("{FILES}/{}", link.file(kind)?);
        let wanted = Wanted { path, max_bytes: link.bytes, unless: None, deadline: self.deadline };
        let Got::File(content, _) = self.source.get(&wanted).with_context(|| path.clone())? else {
            bail!(Damaged(format!("{path} is missing")));
        };
        self.fetched_bytes += content.len() as u64;
        Pack::checked(link, content).context(Damaged(path.clone()))
    }
}

fn damage_in(link: &Link, kind: Kind) -> Damaged {
    Damaged(format!("{FILES}/{}", link.file(kind).unwrap_or_default()))
}
