//! Who gets the name and id that she asks for.
//!
//! A holder gives up what she has only by getting all that she asks for. So holders can swap, and
//! a refusal can spread: the refused one keeps what another was about to take.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::source::directory::Claim;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Account<'a> {
    pub name: &'a [u8],
    pub id: Option<u32>,
}

pub struct Request<'a> {
    pub current: Option<Account<'a>>,
    /// A faulty entry asks for nothing.
    pub asked: Option<Account<'a>>,
}

#[derive(Clone, Copy)]
pub struct Refusal {
    pub is_for_name: bool,
    /// The position of the request that has the name or the id.
    pub winner: usize,
}

/// Names are in lower case, since sudo takes `Admins` for `admins`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key<'a> {
    Name(Cow<'a, [u8]>),
    Id(u32),
}

impl<'a> Account<'a> {
    pub fn of(claim: &'a Claim) -> Self {
        Self { name: &claim.name, id: claim.valid_id() }
    }

    pub fn keys(self) -> impl Iterator<Item = Key<'a>> {
        let has_capitals = self.name.iter().any(u8::is_ascii_uppercase);
        let name =
            if has_capitals { self.name.to_ascii_lowercase().into() } else { self.name.into() };
        [Key::Name(name)].into_iter().chain(self.id.map(Key::Id))
    }
}

impl<'a> Request<'a> {
    /// The keys that it asks for and has already, or else those that are new to it.
    fn asked_keys(&self, are_old: bool) -> impl Iterator<Item = Key<'a>> + use<'a> {
        let both = self.current.zip(self.asked);
        let is_old = both.map_or([false; 2], |(old, new)| [old.name == new.name, old.id == new.id]);
        let keys = self.asked.into_iter().flat_map(Account::keys).zip(is_old);
        keys.filter_map(move |(key, is_old)| (is_old == are_old).then_some(key))
    }
}

/// Earlier requests win among equals.
pub fn grant(requests: &[Request<'_>]) -> Vec<Option<Refusal>> {
    let (refusals, (kept, wanted)) = (vec![None; requests.len()], Default::default());
    let mut allocation = Allocation { requests, refusals, kept, wanted };
    let mut movers = allocation.keep_what_stays();
    allocation.refuse_blocked(movers.clone());
    // Otherwise one who asks for another's new name and old id could block that rename.
    movers.sort_by_key(|&at| requests[at].asked_keys(false).count());
    allocation.refuse_latecomers(&movers);
    allocation.admit_movers(&movers);
    allocation.admit_newcomers();
    allocation.refusals
}

struct Allocation<'a, 'b> {
    requests: &'b [Request<'a>],
    refusals: Vec<Option<Refusal>>,
    /// Two of the holders who keep each key. Only names that differ in case can have several.
    kept: HashMap<Key<'a>, [usize; 2]>,
    /// The holders who ask for each key anew.
    wanted: HashMap<Key<'a>, Vec<usize>>,
}

impl<'a> Allocation<'a, '_> {
    /// Gives the movers: the holders who ask for another name or id.
    fn keep_what_stays(&mut self) -> Vec<usize> {
        let mut movers = Vec::new();
        for (at, request) in self.requests.iter().enumerate().filter(|it| it.1.current.is_some()) {
            if request.asked.is_none() || request.asked == request.current {
                self.keep_all(at);
            } else {
                request.asked_keys(true).for_each(|key| self.keep(key, at));
                request
                    .asked_keys(false)
                    .for_each(|it| self.wanted.entry(it).or_default().push(at));
                movers.push(at);
            }
        }
        movers
    }

    fn keep(&mut self, key: Key<'a>, at: usize) {
        let keepers = self.kept.entry(key).or_insert([at; 2]);
        if keepers[0] != at {
            keepers[1] = at;
        }
    }

    /// Lets a holder keep all that she has, and gives the movers who want some of it.
    fn keep_all(&mut self, at: usize) -> Vec<usize> {
        let mut wanting = Vec::new();
        for key in self.requests[at].current.into_iter().flat_map(Account::keys) {
            wanting.extend(self.wanted.get(&key).into_iter().flatten());
            self.keep(key, at);
        }
        wanting
    }

    fn blocker(&self, at: usize) -> Option<Refusal> {
        self.requests[at].asked_keys(false).find_map(|key| {
            let winner = *self.kept.get(&key)?.iter().find(|&&keeper| keeper != at)?;
            Some(Refusal { is_for_name: matches!(key, Key::Name(_)), winner })
        })
    }

    fn refuse_blocked(&mut self, mut to_check: Vec<usize>) {
        while let Some(at) = to_check.pop() {
            if self.refusals[at].is_none()
                && let Some(refusal) = self.blocker(at)
            {
                self.refusals[at] = Some(refusal);
                to_check.extend(self.keep_all(at));
            }
        }
    }

    /// Of holders who ask for the same free key, the first gets it.
    fn refuse_latecomers(&mut self, movers: &[usize]) {
        let mut firsts = HashMap::default();
        for &at in movers {
            if self.refusals[at].is_some() {
                continue;
            }
            let refusal = self.requests[at].asked_keys(false).find_map(|key| {
                let winner =
                    *firsts.get(&key).filter(|&&first: &&usize| self.refusals[first].is_none())?;
                Some(Refusal { is_for_name: matches!(key, Key::Name(_)), winner })
            });
            if refusal.is_some() {
                self.refusals[at] = refusal;
                let wanting = self.keep_all(at);
                self.refuse_blocked(wanting);
            } else {
                firsts.extend(self.requests[at].asked_keys(false).map(|key| (key, at)));
            }
        }
    }

    fn admit_movers(&mut self, movers: &[usize]) {
        for at in Vec::from_iter(movers.iter().filter(|&&at| self.refusals[at].is_none())) {
            self.requests[*at].asked_keys(false).for_each(|key| self.keep(key, *at));
        }
    }

    /// Names that come together may differ in case alone: neither takes anything from the other.
    fn admit_newcomers(&mut self) {
        let (mut names, mut ids) = (HashMap::default(), HashMap::default());
        for (at, request) in self.requests.iter().enumerate().filter(|it| it.1.current.is_none()) {
            let Some(Account { name, id }) = request.asked else { continue };
            let by_name = names.get(name).map(|&winner| Refusal { is_for_name: true, winner });
            let by_id = id.and_then(|id| ids.get(&id));
            let by_id = by_id.map(|&winner| Refusal { is_for_name: false, winner });
            self.refusals[at] = self.blocker(at).or(by_name).or(by_id);
            if self.refusals[at].is_none() {
                names.insert(name, at);
                ids.extend(id.map(|id| (id, at)));
            }
        }
    }
}
