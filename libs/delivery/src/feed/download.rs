//! Getting from a manifest to its texts. Every byte is checked against what the signed manifest
//! says, directly or through a later delta, before it is unpacked.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::Map;
use nsscache_generation::feed::{Kind, Link, Manifest, Pack, sha256};
use nsscache_generation::{Text, Texts};

use super::store::{
    FILES, Fetched, FileRequest, MANIFEST, MAX_MANIFEST_BYTES, Source, TIME_LIMIT, Validator,
};

/// Marks a failure that lies in the feed's files, and not on the way to them.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);

pub fn get_manifest(
    source: &mut dyn Source,
    unless: Option<&Validator>,
    patience: Duration,
    headers: &[(&str, &str)],
) -> Result<Fetched> {
    let request = FileRequest {
        unless,
        headers,
        deadline: Instant::now() + patience,
        ..FileRequest::new(MANIFEST, MAX_MANIFEST_BYTES)
    };
    let fetched = source.get(&request)?;
    let is_too_large = matches!(fetched, Fetched::TooLarge);
    ensure!(!is_too_large, "it is larger than the limit of {} KiB", MAX_MANIFEST_BYTES >> 10);
    Ok(fetched)
}

pub struct Download<'a> {
    source: &'a mut dyn Source,
    manifest: &'a Manifest,
    deadline: Instant,
    /// The newest comes first.
    deltas: Vec<Pack>,
    pub fetched_bytes: u64,
}

impl<'a> Download<'a> {
    pub fn new(manifest: &'a Manifest, source: &'a mut dyn Source) -> Self {
        let deadline = Instant::now() + TIME_LIMIT;
        Self { source, manifest, deadline, deltas: Vec::new(), fetched_bytes: 0 }
    }

    /// Gives `None` if `texts` turn out not to have been those of `serial`.
    pub fn by_deltas(&mut self, serial: u64, mut texts: Texts) -> Result<Option<Texts>> {
        self.fetch_deltas_after(serial)?;
        for delta in self.deltas.iter().rev().filter(|delta| delta.link.serial > serial) {
            delta.apply(&mut texts).with_context(|| damage_in(&delta.link, Kind::Delta))?;
        }
        let listed = self.manifest.known_maps();
        let is_right = |(map, text): (&Map, &Text)| listed[map].sha256 == sha256(text);
        Ok(texts.iter().all(is_right).then_some(texts))
    }

    /// The manifest has to list each of `maps`.
    pub fn by_snapshot(&mut self, maps: impl Iterator<Item = Map>) -> Result<Texts> {
        let link = &self.manifest.snapshot;
        let mut texts = maps.map(|map| (map, Text::new())).collect();
        let snapshot = self.fetch(link.clone(), Kind::Snapshot)?;
        snapshot.apply(&mut texts).with_context(|| damage_in(link, Kind::Snapshot))?;
        drop(snapshot);
        let wrong = "the files do not give the texts that the manifest lists";
        self.by_deltas(link.serial, texts)?.context(Damaged(wrong.into()))
    }

    pub fn policy(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(link) = self.manifest.policy.clone() else { return Ok(None) };
        Ok(Some(self.fetch(link, Kind::Policy)?.bytes))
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

    /// A cache may remember that a file was missing or damaged, so only the server can say that it is.
    fn fetch(&mut self, link: Link, kind: Kind) -> Result<Pack> {
        match self.fetch_once(link.clone(), kind, true) {
            Err(error) if error.is::<Damaged>() => self.fetch_once(link, kind, false),
            fetched => fetched,
        }
    }

    fn fetch_once(&mut self, link: Link, kind: Kind, may_be_cached: bool) -> Result<Pack> {
        let path = &format!("{FILES}/{}", link.file(kind)?);
        let request = FileRequest {
            deadline: self.deadline,
            may_be_cached,
            ..FileRequest::new(path, link.bytes)
        };
        let content = match self.source.get(&request).with_context(|| path.clone())? {
            Fetched::File(content, _) => content,
            Fetched::Missing | Fetched::Unchanged => bail!(Damaged(format!("{path} is missing"))),
            Fetched::TooLarge => {
                let fault = format!("it is longer than its stated size of {} bytes", link.bytes);
                bail!(Damaged(format!("{path}: {fault}")))
            }
        };
        self.fetched_bytes += content.len() as u64;
        Pack::checked(link, content).context(Damaged(path.clone()))
    }
}

fn damage_in(link: &Link, kind: Kind) -> Damaged {
    Damaged(format!("{FILES}/{}", link.file(kind).unwrap_or_default()))
}
