//! A copy of the entries that one search gives, as the server has sent them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_common::clock::{day_of, now};
use nsscache_net::Failure;

use super::notice::Notice;
use super::stored::{MEMBER_URL, StoredEntry, has_passed, member_key};
use crate::source::directory::{Bytes, Origin, Reading, digest, integer};
use crate::source::ldap::ber::{OCTETS, element, nest};
use crate::source::ldap::dn;
use crate::source::ldap::entry::Entry;
use crate::source::ldap::fetch::{Fetched, note_matches};
use crate::source::ldap::filter::{AND, EQUALITY, OR};
use crate::source::ldap::job::{Job, Matches};
use crate::source::ldap::schema::Schema;
use crate::source::ldap::search::{NO_ATTRIBUTES, Scope, Search};
use crate::source::ldap::session::Session;
use crate::source::ldap::state::Root;
use crate::source::revoked::Revoked;

/// For more entries than this, and than a tenth of all, one search is quicker than one for each.
const MAX_SINGLE_READS: usize = 1000;

/// For more members than this, all groups are read again.
const MAX_DNS_IN_A_FILTER: usize = 200;

/// DNs as the server spells them.
pub type Dns = BTreeSet<Bytes>;

pub struct Mirror<'a> {
    pub job: Job<'a>,
    /// The base by the name that the server gives it.
    base: Origin,
    id_attribute: &'static str,
    root: Root,
    reading: Reading,
    entries: BTreeMap<Origin, StoredEntry>,
    references: BTreeSet<Vec<u8>>,
    alias: Option<String>,
    why_empty: Option<String>,
    /// The earliest `changes_at` of the entries.
    changes_at: Option<i64>,
    /// Whether some change since the last generation may take access away.
    pub may_revoke: bool,
    /// The entries that have changed since then, as they were. It is `None` once too many have, or
    /// one that is neither a user nor a group.
    edited: Option<BTreeMap<Origin, Option<StoredEntry>>>,
}

impl<'a> Mirror<'a> {
    pub fn read(
        session: &mut Session<'_>,
        job: &Job<'a>,
        id_attribute: &'static str,
        root: &Root,
    ) -> Result<Self, Failure> {
        let base = Search::of_entry(job.search.base);
        let base = session.read_entry(&base, &[NO_ATTRIBUTES], |entry| dn::normal(entry.dn))?;
        // A tree that is built at once has full nodes.
        let add = |entries: &mut Vec<_>, entry: &Entry<'_>| {
            entries.push(StoredEntry::of(entry, job, id_attribute));
        };
        let found = session.search(&job.search, &attributes(job, id_attribute), &add)?;
        let mut mirror = Self {
            job: job.clone(),
            base: base.unwrap_or(dn::normal(job.search.base)),
            id_attribute,
            root: root.clone(),
            reading: root.reading(session, job)?,
            alias: job.alias(session, found.entries == 0),
            why_empty: (found.entries == 0).then(|| job.why_empty(session)).flatten(),
            entries: BTreeMap::from_iter(found.items),
            references: found.references,
            changes_at: None,
            may_revoke: true,
            edited: None,
        };
        let matches = mirror.search_matches(session)?;
        for (origin, stored) in &mut mirror.entries {
            stored.matches = matches.each_ref().map(|it| it.contains(origin, &stored.id));
        }
        mirror.find_next_change();
        Ok(mirror)
    }

    pub fn has(&self, origin: &[u8]) -> bool {
        self.entries.contains_key(origin)
    }

    pub fn has_ids(&self) -> bool {
        self.entries.values().all(|stored| stored.id.is_some())
    }

    /// Whether the server may work its entries out from others, and so never tell of their changes.
    /// FreeIPA does that for `cn=compat` and `ou=sudoers`, but the site may have any such tree.
    pub fn may_be_computed(&self) -> bool {
        self.job.maps().any(|map| matches!(map, Map::Sudoers | Map::Netgroup))
            || self.base.split(|&byte| byte == b',').any(|part| part == b"cn=compat")
    }

    /// Whether an account or a sudo role has started or expired since it was read.
    pub fn has_timed_change(&self) -> bool {
        has_passed(self.changes_at)
    }

    pub fn note_generation(&mut self) {
        (self.may_revoke, self.edited) = (false, Some(BTreeMap::new()));
    }

    pub fn fetched(&self) -> Fetched {
        let (references, alias) = (self.references.clone(), self.alias.clone());
        Fetched { references, alias, ..self.records_of(self.entries.iter()) }
    }

    pub fn fetched_at(&self, origins: &BTreeSet<Origin>) -> Fetched {
        self.records_of(origins.iter().filter_map(|it| self.entries.get_key_value(it)))
    }

    /// The origins of the entries that have changed since the last generation, if that is known.
    pub fn edited(&self) -> Option<impl Iterator<Item = &Origin>> {
        self.edited.as_ref().map(BTreeMap::keys)
    }

    /// As of the last generation.
    pub fn fetched_before(&self, origins: &BTreeSet<Origin>) -> Fetched {
        let old = |origin| self.edited.as_ref()?.get(origin).map(Option::as_ref);
        self.records_of(
            origins.iter().filter_map(|it| Some((it, old(it).unwrap_or(self.entries.get(it))?))),
        )
    }

    pub fn has_group(&self, origin: &[u8]) -> bool {
        self.job.schema(Map::Group).is_some() && self.has(origin)
    }

    pub fn groups_naming(&self, members: &[&[u8]]) -> Vec<Origin> {
        let keys = HashSet::from_iter(members.iter().copied().map(member_key));
        let groups = self.entries.iter().take_while(|_| self.job.schema(Map::Group).is_some());
        let naming = groups.filter(|(_, it)| it.named.iter().any(|key| keys.contains(key)));
        naming.map(|(origin, _)| origin.clone()).collect()
    }

    fn records_of<'s>(
        &self,
        entries: impl Iterator<Item = (&'s Origin, &'s StoredEntry)>,
    ) -> Fetched {
        let mut fetched = Fetched::default();
        for (origin, stored) in entries {
            fetched.add(&self.job, &stored.entry(), origin);
            fetched.date_last(&self.job, stored.changed_at);
            if let Some(user) = fetched.directory.users.last_mut() {
                note_matches(user, stored.matches);
            }
        }
        fetched.add_reading(&self.job, &self.reading);
        fetched.add_hint(&self.job, self.why_empty.clone().filter(|_| self.entries.is_empty()));
        fetched
    }

    /// The DNs at which it may differ from the server, after these notices and the time gone by.
    pub fn affected_by(&self, notices: &[Notice]) -> Dns {
        let is_in_scope = |depth| match self.job.search.scope {
            Scope::Base => depth == 0,
            Scope::One => depth == 1,
            Scope::Sub => true,
        };
        let is_ours = |dn: &&Bytes| {
            let origin = dn::normal(dn);
            self.has(&origin) || dn::depth_below(&self.base, &origin).is_some_and(is_in_scope)
        };
        let named = notices.iter().flat_map(|it| it.old_dn.iter().chain([&it.dn]));
        let mut affected: Dns = named.filter(is_ours).cloned().collect();
        let ids: HashSet<_> =
            notices.iter().filter_map(|it| it.id.as_deref().map(digest)).collect();
        let is_affected = |it: &&StoredEntry| {
            it.id.iter().any(|id| ids.contains(id)) || has_passed(it.changes_at) || it.is_dynamic
        };
        if !notices.is_empty() || self.has_timed_change() {
            affected.extend(self.entries.values().filter(is_affected).map(StoredEntry::dn));
        }
        affected
    }

    /// Looks at the entry that a notice names, and changes nothing here.
    pub fn revoked_by(
        &self,
        session: &mut Session<'_>,
        notice: &Notice,
    ) -> Result<Option<Revoked>, Failure> {
        let (origin, users) = (dn::normal(&notice.dn), self.job.schema(Map::Passwd));
        let is_locked = |it: &StoredEntry| {
            let (entry, today) = (it.entry(), i64::from(day_of(now())));
            it.matches[0] == Some(true)
                || users.is_some_and(|schema| schema.lock_state(&entry).disabled.is_some())
                || entry
                    .first("shadowExpire")
                    .and_then(integer)
                    .is_some_and(|day| (1..=today).contains(&day))
        };
        let can_tell = users.or(self.job.schema(Map::Shadow)).is_some();
        if !can_tell || self.entries.get(&origin).is_none_or(is_locked) {
            return Ok(None);
        }
        let deleted_among = match self.read_one(session, &notice.dn)? {
            Some((_, new)) if is_locked(&new) => None,
            None if notice.is_deleted && users.is_some() => Some(self.entries.len()),
            Some(_) | None => return Ok(None),
        };
        Ok(Some(Revoked { origin: origin.to_vec(), deleted_among }))
    }

    /// The DNs at which it differs from a listing of all names and locks.
    pub fn differences(&self, session: &mut Session<'_>) -> Result<Dns, Failure> {
        let users = self.job.schema(Map::Passwd);
        let why_locked = |entry: &Entry<'_>| users.and_then(|it| it.lock_state(entry).disabled);
        let add = |listed: &mut BTreeMap<_, _>, entry: &Entry<'_>| {
            listed.insert(dn::normal(entry.dn), (Bytes::from(entry.dn), why_locked(entry)));
        };
        let locks = users.map_or(vec![NO_ATTRIBUTES], |schema| schema.lock_attributes());
        let mut listed = session.search(&self.job.search, &locks, &add)?.items;
        let (matches, mut differences) = (self.search_matches(session)?, Dns::new());
        for (origin, stored) in &self.entries {
            if listed.remove(origin).is_none_or(|(_, why)| why != why_locked(&stored.entry()))
                || stored.matches != matches.each_ref().map(|it| it.contains(origin, &stored.id))
            {
                differences.insert(stored.dn());
            }
        }
        differences.extend(listed.into_values().map(|(dn, _)| dn));
        Ok(differences)
    }

    /// The groups that list one of `members`, either in this copy or on the server.
    pub fn groups_of(&self, session: &mut Session<'_>, members: &Dns) -> Result<Dns, Failure> {
        let names = self.job.schema(Map::Group).map_or(&[][..], Schema::attributes_of_member_dns);
        if names.is_empty() {
            return Ok(Dns::new());
        } else if members.len() > MAX_DNS_IN_A_FILTER {
            return Ok(self.entries.values().map(StoredEntry::dn).collect());
        }
        let equals = |name, dn| nest(EQUALITY, &[element(OCTETS, name), element(OCTETS, dn)]);
        let any = names.iter().flat_map(|it| members.iter().map(|dn| equals(it.as_bytes(), dn)));
        let filter = nest(AND, &[self.job.search.filter.clone(), nest(OR, &Vec::from_iter(any))]);
        let search = Search { filter, ..self.job.search };
        let add = |groups: &mut Dns, entry: &Entry<'_>| _ = groups.insert(entry.dn.into());
        let mut groups = session.search(&search, &[NO_ATTRIBUTES], &add)?.items;

        let origins: HashSet<_> = members.iter().map(|dn| dn::normal(dn)).collect();
        for entry in self.entries.values().map(StoredEntry::entry) {
            if names.iter().flat_map(|it| entry.all(it)).any(|it| origins.contains(&dn::normal(it)))
            {
                groups.insert(entry.dn.into());
            }
        }
        Ok(groups)
    }

    /// Reads the entries at `dns` anew, and says whether that has changed anything. It adds those
    /// that have come or gone to `moved`.
    pub fn refresh(
        &mut self,
        session: &mut Session<'_>,
        dns: Dns,
        moved: &mut Dns,
    ) -> Result<bool, Failure> {
        if dns.len() > MAX_SINGLE_READS.max(self.entries.len() / 10) {
            return self.refresh_all(session, moved);
        }
        let mut has_changed = false;
        for dn in &dns {
            let new = self.read_one(session, dn)?;
            let origin = dn::normal(dn);
            let old = self.entries.remove(&origin);
            let is_changed = old.as_ref() != new.as_ref().map(|(_, stored)| stored);
            let is_of_users = self
                .job
                .maps()
                .all(|it| matches!(it, Map::Passwd | Map::Shadow | Map::Sshkey | Map::Host));
            let only_adds =
                |(_, it): &(_, StoredEntry)| old.as_ref().is_none_or(|old| it.only_adds_to(old));
            self.may_revoke |= is_changed && !(is_of_users && new.as_ref().is_some_and(only_adds));
            has_changed |= is_changed;
            moved.extend((old.is_some() != new.is_some()).then(|| dn.clone()));
            let time = |it: Option<&StoredEntry>| it.map(|it| it.changed_at);
            if new.as_ref().is_some_and(|it| it.0 != origin) {
                self.edited = None;
            } else if is_changed || time(old.as_ref()) != time(new.as_ref().map(|it| &it.1)) {
                self.note_edit(origin, old, is_changed);
            }
            self.entries.extend(new);
        }
        if !dns.is_empty() {
            session.bounds.check_entries(self.entries.len())?;
            self.find_next_change();
        }
        Ok(has_changed)
    }

    pub fn renew_reading(&mut self, session: &mut Session<'_>) -> Result<(), Failure> {
        self.root.reading(session, &self.job).map(|reading| self.reading = reading)
    }

    pub fn refresh_all(
        &mut self,
        session: &mut Session<'_>,
        moved: &mut Dns,
    ) -> Result<bool, Failure> {
        let new = Self::read(session, &self.job, self.id_attribute, &self.root)?;
        let Self { entries: old, may_revoke, edited, .. } = std::mem::replace(self, new);
        let has_changed = old != self.entries;
        (self.may_revoke, self.edited) =
            (may_revoke || has_changed, edited.filter(|_| !has_changed));
        for (these, others) in [(&old, &self.entries), (&self.entries, &old)] {
            let alone = these.iter().filter(|(origin, _)| !others.contains_key(*origin));
            moved.extend(alone.map(|(_, stored)| stored.dn()));
        }
        Ok(has_changed)
    }

    /// A mere new time counts too, since the ledger records it.
    fn note_edit(&mut self, origin: Origin, old: Option<StoredEntry>, is_changed: bool) {
        if self.job.maps().all(|it| it.about().is_of_accounts) {
            self.edited.take_if(|edited| {
                edited.entry(origin).or_insert(old);
                edited.len() > MAX_SINGLE_READS
            });
        } else if is_changed {
            self.edited = None;
        }
    }

    fn read_one(
        &self,
        session: &mut Session<'_>,
        dn: &[u8],
    ) -> Result<Option<(Origin, StoredEntry)>, Failure> {
        let Self { job, id_attribute, .. } = self;
        let at_dn = |it: &Search<'_>| Search { filter: it.filter.clone(), ..Search::of_entry(dn) };
        let (search, attributes) = (at_dn(&job.search), attributes(job, id_attribute));
        let read = |entry: &Entry<'_>| StoredEntry::of(entry, job, id_attribute);
        let mut found = session.read_entry(&search, &attributes, read)?;
        let Some((_, stored)) = &mut found else { return Ok(None) };
        if let Some(disabled) = &job.disabled {
            // An entry that has just been renamed does not match either, so it has to be still there.
            stored.matches[0] = Some(session.finds(&at_dn(disabled))? || !session.finds(&search)?);
        }
        stored.matches[1] =
            self.root.search_for_open(job)?.map(|it| session.finds(&at_dn(&it))).transpose()?;
        stored.matches[2] =
            job.admitted.as_ref().map(|it| session.finds(&at_dn(it))).transpose()?;
        Ok(found)
    }

    fn find_next_change(&mut self) {
        self.changes_at = self.entries.values().filter_map(|stored| stored.changes_at).min();
    }

    fn search_matches(&self, session: &mut Session<'_>) -> Result<[Matches<u64>; 3], Failure> {
        let (id, open) = (self.id_attribute, self.root.search_for_open(&self.job)?);
        let mut search =
            |it| Matches::search(session, it, &[id], |entry| entry.first(id).map(digest));
        Ok([
            search(self.job.disabled.as_ref())?,
            search(open.as_ref())?,
            search(self.job.admitted.as_ref())?,
        ])
    }
}

fn attributes<'a>(job: &Job<'a>, id_attribute: &'a str) -> Vec<&'a str> {
    let mut attributes = job.attributes();
    attributes.extend((!attributes.contains(&id_attribute)).then_some(id_attribute));
    attributes.extend(job.schema(Map::Group).map(|_| MEMBER_URL));
    attributes
}
