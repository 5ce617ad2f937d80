//! What an operator has told the feed, applied to a generation: a rollback, and the denials.

use std::borrow::Cow;
use std::collections::BTreeSet;

use nsscache_generation::feed::{Revocations, sha256, without_hashes};
use nsscache_generation::history::limit;
use nsscache_generation::{Generation, Text, Texts};

use super::publisher::{Feed, Head};

/// Where the texts of a generation come from.
pub(super) enum Origin {
    Directory,
    /// They are the feed's own, which a rollback has limited already.
    Feed,
    /// They are the directory's, and start a rollback.
    Rollback(Rollback),
}

pub(super) struct Rollback {
    pub serial: u64,
    pub then: Texts,
    /// Whether it gives back what was revoked since.
    pub forgives: bool,
}

/// A generation as the feed is to have it.
pub(super) struct Steered {
    pub texts: Texts,
    pub revocations: Revocations,
    pub rolled_back_to: Option<u64>,
    pub forgiven: BTreeSet<String>,
}

impl Origin {
    pub fn rollback(&self) -> Option<&Rollback> {
        if let Self::Rollback(it) = self { Some(it) } else { None }
    }
}

impl Feed<'_> {
    pub(super) fn steer(
        &self,
        head: Option<&Head>,
        old: &Texts,
        new: &Generation,
        origin: &Origin,
    ) -> Steered {
        let (mut texts, is_from_itself) = (new.texts.clone(), matches!(origin, Origin::Feed));
        for (&map, text) in texts.iter_mut().filter(|_| !self.with_hashes) {
            if let Cow::Owned(masked) = without_hashes(map, text) {
                *text = Text::from(masked);
            }
        }
        let held = head.and_then(|it| Some((it.manifest.rolled_back_to?, it.is_intact)));
        let started = origin.rollback().map(|it| (it.serial, &it.then));
        let pinned = started.or(held.filter(|it| it.1).map(|it| (it.0, old)));
        if held.is_some() && pinned.is_none() {
            (self.warn)(&format!("{}: its rollback ends, since its maps are lost", self.address));
        }
        let mut forgiven = BTreeSet::new();
        if is_from_itself {
            forgiven.extend(self.memory.iter().flat_map(|it| it.forgiven.clone()));
        } else if let Some((_, then)) = pinned {
            texts = limit(then, &texts, &mut |grant| {
                let digest = sha256(&grant.join(&b'\n'))[..20].to_owned();
                let was = || self.memory.as_ref().is_some_and(|it| it.forgiven.contains(&digest));
                let is_forgiven = origin.rollback().map_or_else(was, |it| it.forgives);
                forgiven.extend(is_forgiven.then_some(digest));
                is_forgiven
            });
        }
        let mut revocations = head.map(|it| it.manifest.revocations.clone()).unwrap_or_default();
        revocations.settle(&texts, new.read_at);
        revocations.withhold_keys(&mut texts, !is_from_itself);
        Steered { texts, revocations, rolled_back_to: pinned.map(|it| it.0), forgiven }
    }
}
