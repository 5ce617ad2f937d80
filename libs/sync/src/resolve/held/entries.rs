//! Finding out which holders a run would lose or renumber. Users and groups share this code.

use nsscache_common::Map;
use nsscache_generation::guard::{Batch, Guard, Kind, Names, Subject};

use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, Assignment, Holder};
use crate::resolve::merge::{Merged, holders_with_directories};
use crate::resolve::rules::{DirectoryRules, rank_of};
use crate::resolve::shaping::is_private;
use crate::source::directory::{Age, Claim};

/// Starts the origin of a held entry of which only the maps know.
pub const UNKNOWN_ORIGIN: &[u8] = b"?";

const OLDER: &str = "the server has older entries than were seen before, as a replica that lags \
    does; if the directory was restored from a backup, see that nobody gets access back";
const RETURNED: &str = "it had gone, and the server shows nothing newer than that";

/// Holds that entries are older than was seen before, however few they are.
pub fn hold_older<'a>(
    guard: &mut Guard,
    directory: &str,
    map: Map,
    names: impl IntoIterator<Item = &'a [u8]>,
) {
    let batch = Batch::new(Subject::new(directory, map, Kind::Older), names, &|| 0);
    guard.judge(Batch { objection: Some(OLDER.into()), ..batch });
}

/// The users or the groups, after a first assignment in which nothing is held.
pub struct Entries<'a, T> {
    pub accepted: usize,
    /// The accepted ones come first.
    pub all: Vec<T>,
    /// For each holder in the ledger, her directory's rank and the position of her entry.
    pub holders: Vec<(&'a Holder, u8, Option<usize>)>,
    /// The names of those who are kept for another reason, and so are out of `holders`.
    settled: Vec<Vec<u8>>,
}

/// What is held of one directory's entries, as positions among the holders.
#[derive(Default)]
pub struct Verdicts {
    pub absent: Vec<usize>,
    pub faulty: Vec<usize>,
    pub moved: Vec<usize>,
}

impl<'a, T: AsRef<Claim> + AsMut<Claim>> Entries<'a, T> {
    /// `is_served` leaves out the holders who have no line to keep.
    pub fn new(
        inputs: &Inputs<'a>,
        table: &'a AccountTable,
        assignment: &mut Assignment<T>,
        is_served: impl Fn(&Holder) -> bool,
    ) -> Self {
        let (accepted, mut all) =
            (assignment.accepted.len(), std::mem::take(&mut assignment.accepted));
        all.append(&mut assignment.skipped);
        let mut positions = vec![None; table.holders.len()];
        for (at, entry) in all.iter().enumerate() {
            entry.as_ref().holder.into_iter().for_each(|it| positions[it as usize] = Some(at));
        }
        // The first directory answers for one that is no longer merged.
        let rank = |directory: Option<&[u8]>| directory.and_then(|it| rank_of(inputs.rules, it));
        let holders = holders_with_directories(inputs, table).zip(positions);
        let holders = holders.map(|((holder, from), at)| (holder, rank(from).unwrap_or(0), at));
        Self {
            accepted,
            all,
            holders: holders.filter(|it| is_served(it.0)).collect(),
            settled: Vec::new(),
        }
    }

    /// Keeps these from the guards.
    pub fn settle(&mut self, names: Vec<Vec<u8>>) {
        let set = foldhash::HashSet::from_iter(names.iter().map(Vec::as_slice));
        self.holders.retain(|it| set.is_empty() || !set.contains(&*it.0.name));
        self.settled.extend(names);
    }

    pub fn put_back(mut self, assignment: &mut Assignment<T>) {
        assignment.skipped = self.all.split_off(self.accepted);
        assignment.accepted = self.all;
    }

    /// Each with its position among the holders.
    pub fn of(
        &self,
        own: &DirectoryRules<'_>,
    ) -> impl Iterator<Item = (usize, &'a Holder, Option<usize>)> {
        let (all, rank) = (self.holders.iter().enumerate(), own.rank);
        all.filter(move |(_, it)| it.1 == rank).map(|(number, it)| (number, it.0, it.2))
    }

    /// Skips the older entries that have no line, and gives the names of those that would get one.
    pub fn refuse_returned(&mut self, own: &DirectoryRules<'_>) -> Vec<Vec<u8>> {
        let is_older = |it: &Claim| it.age == Age::Older && it.rank == own.rank;
        if !self.all.iter().any(|it| is_older(it.as_ref())) {
            return Vec::new();
        }
        let served = foldhash::HashSet::from_iter(self.holders.iter().filter_map(|it| it.2));
        let claims = self.all[..self.accepted].iter_mut().map(T::as_mut).enumerate();
        let returned = claims.filter(|(at, claim)| is_older(claim) && !served.contains(at));
        let refuse = |(_, claim): (_, &mut Claim)| {
            claim.fault = Some(RETURNED.into());
            claim.name.to_vec()
        };
        returned.map(refuse).collect()
    }

    /// `is_moved` says whether an entry asks for another identity than its last line has.
    pub fn judge(
        &self,
        guard: &mut Guard,
        (inputs, merged, own): (&Inputs<'_>, &Merged, &DirectoryRules<'_>),
        map: Map,
        is_moved: impl Fn(&Holder, &T) -> bool,
        objection_to_moves: Option<String>,
    ) -> Verdicts {
        let (subject, before) =
            (|kind| Subject::new(own.key(), map, kind), || self.of(own).count());
        let moved = self
            .of(own)
            .filter(|(_, holder, at)| at.is_some_and(|at| is_moved(holder, &self.all[at])));
        let moved = Vec::from_iter(moved);
        let names = moved.iter().map(|it| &*it.1.name);
        let held = guard.judge(Batch {
            objection: objection_to_moves,
            undecided: &self.settled,
            ..Batch::new(subject(Kind::Identity), names, &before)
        });
        let is_held =
            |names: &Names, holder: &Holder| !names.is_empty() && names.contains(&*holder.name);

        let gone = self.of(own).filter(|(_, holder, at)| {
            at.is_none_or(|at| at >= self.accepted) && !is_held(&held, holder)
        });
        let gone = Vec::from_iter(gone);
        let is_its = |it: &Claim| it.rank == own.rank && !is_private(it);
        let its = |entries: &[T]| entries.iter().filter(|it| is_its(it.as_ref())).count();
        // The site's own rules may well leave nothing of a small directory that has entries.
        let left = its(if inputs.is_merged() { &self.all } else { &self.all[..self.accepted] });
        let accepted = self.all[..self.accepted].iter().map(T::as_ref);
        let held_gone = guard.judge(Batch {
            gained: accepted.filter(|it| is_its(it) && it.holder.is_none()).count(),
            undecided: &self.settled,
            hint: merged.hint(own.rank, map),
            ..Batch::new(subject(Kind::Gone), gone.iter().map(|it| &*it.1.name), &before)
                .empties_its_map(left == 0 && own.config.has_map(map))
        });
        let gone = gone.iter().filter(|it| is_held(&held_gone, it.1));
        Verdicts {
            absent: gone.clone().filter(|it| it.2.is_none()).map(|it| it.0).collect(),
            faulty: gone.filter(|it| it.2.is_some()).map(|it| it.0).collect(),
            moved: moved.iter().filter(|it| is_held(&held, it.1)).map(|it| it.0).collect(),
        }
    }

    /// The holders whom the server has yet to get, or whose entries it has failed to give.
    pub fn lacking(&self, merged: &Merged, own: &DirectoryRules<'_>, map: Map) -> Vec<usize> {
        let review = &merged.reviews[usize::from(own.rank)];
        let lacks =
            |holder: &Holder| merged.has_failed(own.rank, map) || review.lacks(map, &holder.origin);
        self.of(own).filter(|it| it.2.is_none() && lacks(it.1)).map(|it| it.0).collect()
    }
}

/// Whether the entry asks for another name or id than its holder has. One that lacks them is faulty.
pub fn has_moved(holder: &Holder, id: Option<u32>, claim: &Claim) -> bool {
    !claim.name.is_empty()
        && claim.valid_id().is_some() == id.is_some()
        && (claim.name != holder.name || claim.valid_id() != id)
}

/// Makes `claim` ask for what its holder has. `id` is that of her last line.
pub fn restore_claim(claim: &mut Claim, holder: &Holder, id: Option<u32>) {
    let (name, id, lasting_id) = (holder.name.clone(), id.map(i64::from), holder.lasting_id);
    let Claim { origin, rank, age, .. } = std::mem::take(claim);
    *claim = Claim { origin, lasting_id, name, id, rank, age, ..Claim::default() };
}

/// The claim of an entry that the directory has not given.
pub fn absent_claim(holder: &Holder, id: Option<u32>, own: &DirectoryRules<'_>) -> Claim {
    let unknown = || own.tagged(&[UNKNOWN_ORIGIN, &holder.name].concat());
    let origin = if holder.origin.is_empty() { unknown() } else { holder.origin.clone() };
    let mut claim = Claim { origin, rank: own.rank, age: Age::Absent, ..Claim::default() };
    restore_claim(&mut claim, holder, id);
    claim
}
