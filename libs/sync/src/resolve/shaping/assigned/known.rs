//! Finding what an entry has been given before: in the ledger, or where that is lost, in the maps.

use std::cell::LazyCell;

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use nsscache_common::access::names::GROUP;
use nsscache_common::record::{Host, Record};
use nsscache_common::{Escaped, Map};
use nsscache_generation::identity::{MADE, Match, owners};
use nsscache_generation::named_lines;

use super::ids::{Range, derived};
use super::names::Kind;
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, Holder, MIN_SUCCESSORS};
use crate::resolve::rules::{DirectoryRules, directory_of};
use crate::resolve::shaping::is_private_origin;
use crate::source::directory::{Claim, Group, User};

/// Starts the word of the names map that says which entry a group is.
pub const ENTRY_MARK: &str = "+entry=";

pub struct Known<'a> {
    kind: Kind,
    /// By the entries' positions.
    holders: Vec<Option<&'a Holder>>,
    /// Those whom only a map's line tells of, and whom no entry has turned out to be.
    unmatched: HashMap<u32, &'a Holder>,
    /// The names of this directory's groups that have gone, until they are released.
    pub gone: HashSet<&'a [u8]>,
    /// The users' names that were made.
    pub made: HashSet<&'a [u8]>,
}

pub fn mark_of(entry_id: u64) -> Vec<u8> {
    format!("{ENTRY_MARK}{entry_id:016x}").into()
}

impl<'a> Known<'a> {
    /// The identity map has each user's lasting id.
    pub fn users(
        inputs: &Inputs<'a>,
        own: &DirectoryRules<'_>,
        table: &'a AccountTable,
        users: &[User],
    ) -> Result<Self> {
        let start = Match::Id.key(b"");
        let names =
            || owners(inputs.previous.text(Map::Identity)).filter(|it| it.0.starts_with(&start));
        let key =
            |user: &User| user.identities.iter().find(|it| it.starts_with(&start)).map(Vec::from);
        let made = owners(inputs.previous.text(Map::Identity))
            .filter(|it| it.0.starts_with(MADE.as_bytes()));
        let made = made.map(|it| it.1).collect();
        Ok(Self {
            made,
            ..Self::new((inputs, own), (Kind::User, table), users, &|| names().collect(), &key)?
        })
    }

    /// The names map has each group's.
    pub fn groups(
        inputs: &Inputs<'a>,
        own: &DirectoryRules<'_>,
        table: &'a AccountTable,
        groups: &[Group],
    ) -> Result<Self> {
        let mark = |(name, line): (&'a [u8], &'a [u8])| {
            let name = name.strip_prefix(GROUP)?;
            Some((
                Host::parse(line).ok()?.hosts.find(|it| it.starts_with(ENTRY_MARK.as_bytes()))?,
                name,
            ))
        };
        let names =
            || named_lines(Map::Names, inputs.previous.text(Map::Names)).filter_map(mark).collect();
        Self::new((inputs, own), (Kind::Group, table), groups, &names, &|it| {
            Some(mark_of(own.entry_id(&it.claim)))
        })
    }

    /// `names` has the name that the maps give for an entry's `key`.
    fn new<T: AsRef<Claim>>(
        (inputs, own): (&Inputs<'_>, &DirectoryRules<'_>),
        (kind, table): (Kind, &'a AccountTable),
        entries: &[T],
        names: &dyn Fn() -> HashMap<&'a [u8], &'a [u8]>,
        key: &dyn Fn(&T) -> Option<Vec<u8>>,
    ) -> Result<Self> {
        // A present holder comes last, and so wins over a leaver.
        let all = || table.reserved_leavers().map(|it| &it.holder).chain(&table.holders);
        let by_id = HashMap::from_iter(all().filter_map(|it| Some((it.lasting_id?, it))));
        let mut holders = Vec::from_iter(
            entries.iter().map(|it| by_id.get(&own.lasting_id(it.as_ref().lasting_id)?).copied()),
        );
        let found = LazyCell::new({
            let holders = holders.clone();
            move || HashSet::from_iter(holders.iter().flatten().map(|it| &*it.name))
        });
        let rest =
            || all().filter(|it| !is_private_origin(&it.origin) && !found.contains(&*it.name));
        let is_own = |it: &&Holder| directory_of(&it.origin) == own.key().as_bytes();
        let gone = rest()
            .take_while(|_| kind == Kind::Group)
            .filter(|it| is_own(it) && it.lasting_id.is_some());
        let mut known = Self {
            kind,
            holders: Vec::new(),
            unmatched: HashMap::default(),
            gone: gone.map(|it| &*it.name).collect(),
            made: HashSet::default(),
        };
        if holders.iter().all(Option::is_some) {
            return Ok(Self { holders, ..known });
        }
        let by_origin = HashMap::from_iter(rest().map(|it| (&*it.origin, it)));
        let mut by_name = HashMap::from_iter(rest().map(|it| (&*it.name, it)));
        let names = if by_name.is_empty() { HashMap::default() } else { names() };
        let mut successors = Vec::new();
        for ((at, entry), holder) in
            entries.iter().enumerate().zip(&mut holders).filter(|it| it.1.is_none())
        {
            let claim = entry.as_ref();
            match by_origin.get(&*own.origin(&claim.origin)) {
                Some(&old) if old.lasting_id.and(claim.lasting_id).is_some() => {
                    successors.push((at, old))
                }
                Some(&old) => *holder = Some(old),
                None => {
                    let named = key(entry).and_then(|it| by_name.remove(names.get(&*it)?));
                    named.iter().try_for_each(|it| check_age(inputs, kind, it))?;
                    *holder = named.filter(|it| it.lasting_id.is_none());
                }
            }
        }
        // A directory that was loaded anew has kept only its DNs. The ledger then judges whether it was.
        let count = table.holders.iter().filter(is_own).count().min(entries.len());
        let is_reloaded = successors.len() >= MIN_SUCCESSORS && successors.len() > count / 2;
        for (at, old) in successors {
            let is_awaited = old.lasting_id.is_some_and(|id| table.reloading.ids.contains(&id));
            // It may be the start of a reload. But one with a leaver's address is more likely a newcomer.
            let is_an_address = kind == Kind::User && entries[at].as_ref().name.contains(&b'@');
            holders[at] = (!is_an_address || is_reloaded || is_awaited).then_some(old);
        }
        let is_all_there_is = !inputs.previous.has(Map::Identity);
        let unmatched = by_name.into_values().filter(|it| is_all_there_is && it.origin.is_empty());
        known.unmatched = unmatched.filter_map(|it| Some((it.id?, it))).collect();
        Ok(Self { holders, ..known })
    }

    /// Where passwd and group are all that is left, a line is known by having the entry's very id and name.
    pub fn holder(&self, at: usize, claim: &Claim, range: &Range) -> Option<&'a Holder> {
        let is_hers = |it: &&Holder| *it.name == *self.kind.safe(&claim.name).as_bytes();
        self.holders[at]
            .or_else(|| self.unmatched.get(&derived(claim, range)).copied().filter(is_hers))
    }
}

/// For a holder whose name the maps give to an entry that the ledger has never heard of.
fn check_age(inputs: &Inputs<'_>, kind: Kind, holder: &Holder) -> Result<()> {
    let map = if kind == Kind::User { Map::Passwd } else { Map::Group };
    let lines =
        named_lines(map, inputs.previous.text(map)).take_while(|_| holder.lasting_id.is_some());
    let mut ids = lines.filter(|it| *it.0 == *holder.name).filter_map(|it| map.keys(it.1).ok());
    if ids.next().is_some_and(|it| it.id != holder.id) {
        bail!(
            "the ledger is older than the maps, which give the name \"{}\" to another {}; put a newer one back, \
             or delete it, and it is mended from the maps",
            Escaped(&holder.name),
            kind.word()
        );
    }
    Ok(())
}
