//! The entries that one search gives, as the server has sent them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use nsscache_common::Map;
use nsscache_generation::now;
use nsscache_net::Failure;

use super::notices::Notice;
use crate::source::directory::{Bytes, Origin};
use crate::source::ldap::ber::{OCTETS, element, nest};
use crate::source::ldap::entry::Entry;
use crate::source::ldap::filter::{AND, EQUALITY, OR};
use crate::source::ldap::plan::Job;
use crate::source::ldap::schema::Schema;
use crate::source::ldap::search::{Scope, Search};
use crate::source::ldap::session::Session;
use crate::source::ldap::{FILTER_DISABLES, Harvest, dn, why_empty};

/// Beyond this many, and a tenth of all, one search is quicker than one for each.
const MOST_SINGLE_READS: usize = 1000;

/// Beyond this many, all groups are read again.
const MOST_DNS_IN_A_FILTER: usize = 200;

/// A group with this has the members that a search finds, so any change can change it.
const MEMBER_URL: &str = "memberURL";

/// In place of a list of attributes.
const NO_ATTRIBUTES: &str = "1.1";

pub struct Mirror {
    /// As the server spells it.
    base: Origin,
    /// The attribute by which a notice names an entry whatever its DN.
    id_attribute: &'static str,
    records: BTreeMap<Origin, Record>,
    references: BTreeSet<Vec<u8>>,
    why_empty: Option<String>,
    /// The first of the records' `changes_at`.
    changes_at: Option<i64>,
}

#[derive(PartialEq)]
struct Record {
    encoded: Bytes,
    id: Option<Bytes>,
    /// Whether the site's own filter calls it disabled.
    is_disabled: bool,
    is_dynamic: bool,
    /// When it starts or expires, in seconds since 1970.
    changes_at: Option<i64>,
}

impl Record {
    fn of(entry: &Entry<'_>, job: &Job<'_>, id_attribute: &str) -> (Origin, Self) {
        let changes_at =
            job.schema(Map::Passwd).and_then(|schema| schema.standing(entry).changes_at);
        let id = entry.first(id_attribute).map(Bytes::from);
        (
            dn::normal(entry.dn),
            Self {
                encoded: entry.encode(),
                id,
                is_disabled: false,
                is_dynamic: entry.first(MEMBER_URL).is_some(),
                changes_at,
            },
        )
    }

    fn entry(&self) -> Entry<'_> {
        Entry::decode(&self.encoded).unwrap_or(Entry { dn: b"", attributes: Vec::new() })
    }

    fn dn(&self) -> Bytes {
        self.entry().dn.into()
    }
}

/// The entries that a search finds, by name and by id, since one can be renamed meanwhile.
#[derive(Default)]
struct Listing {
    origins: HashSet<Origin>,
    ids: HashSet<Bytes>,
}

impl Listing {
    fn has(&self, origin: &Origin, record: &Record) -> bool {
        self.origins.contains(origin) || record.id.as_ref().is_some_and(|id| self.ids.contains(id))
    }
}

impl Mirror {
    pub fn read(
        session: &mut Session<'_>,
        job: &Job<'_>,
        id_attribute: &'static str,
    ) -> Result<Self, Failure> {
        let base = Search::of_entry(job.search.base);
        let base = session.one(&base, &[NO_ATTRIBUTES], |entry| dn::normal(entry.dn))?;
        let add = |records: &mut BTreeMap<_, _>, entry: &Entry<'_>| {
            records.extend([Record::of(entry, job, id_attribute)]);
        };
        let found = session.search(&job.search, &attributes(job, id_attribute), &add)?;
        let mut mirror = Self {
            base: base.unwrap_or(dn::normal(job.search.base)),
            id_attribute,
            why_empty: (found.entries == 0).then(|| why_empty(session, job)).flatten(),
            records: found.items,
            references: found.references,
            changes_at: None,
        };
        let disabled = mirror.list_disabled(session, job)?;
        for (origin, record) in &mut mirror.records {
            record.is_disabled = disabled.has(origin, record);
        }
        mirror.find_next_change();
        Ok(mirror)
    }

    pub fn has(&self, origin: &[u8]) -> bool {
        self.records.contains_key(origin)
    }

    pub fn has_ids(&self) -> bool {
        self.records.values().all(|record| record.id.is_some())
    }

    pub fn is_overtaken_by_time(&self) -> bool {
        has_come(self.changes_at)
    }

    pub fn harvest(&self, job: &Job<'_>) -> Harvest {
        let mut harvest = Harvest { references: self.references.clone(), ..Harvest::default() };
        for record in self.records.values() {
            harvest.add(job, &record.entry());
            if let Some(user) = harvest.directory.users.last_mut().filter(|_| record.is_disabled) {
                user.disabled.get_or_insert(FILTER_DISABLES);
            }
        }
        if let Some(hint) = self.why_empty.as_ref().filter(|_| self.records.is_empty()) {
            harvest.directory.hints.extend(job.maps.iter().map(|(map, _)| (*map, hint.clone())));
        }
        harvest
    }

    /// The DNs at which it may differ from the server, after these notices and the time gone by.
    pub fn suspects(&self, job: &Job<'_>, notices: &[Notice]) -> BTreeSet<Bytes> {
        let is_ours = |dn: &&Bytes| {
            let origin = dn::normal(dn);
            let is_in_scope = |depth| match job.search.scope {
                Scope::Base => depth == 0,
                Scope::One => depth == 1,
                Scope::Sub => true,
            };
            self.has(&origin) || dn::depth_below(&self.base, &origin).is_some_and(is_in_scope)
        };
        let named = notices.iter().flat_map(|it| it.old_dn.iter().chain([&it.dn])).filter(is_ours);
        let mut suspects: BTreeSet<_> = named.cloned().collect();
        let ids: HashSet<_> = notices.iter().filter_map(|notice| notice.id.as_ref()).collect();
        if !notices.is_empty() || self.is_overtaken_by_time() {
            let is_suspect = |it: &&Record| {
                it.id.as_ref().is_some_and(|id| ids.contains(id))
                    || has_come(it.changes_at)
                    || it.is_dynamic
            };
            suspects.extend(self.records.values().filter(is_suspect).map(Record::dn));
        }
        suspects
    }

    /// The DNs at which it differs from a listing of all names and locks.
    pub fn differences(
        &self,
        session: &mut Session<'_>,
        job: &Job<'_>,
    ) -> Result<BTreeSet<Bytes>, Failure> {
        let users = job.schema(Map::Passwd);
        let why_locked =
            |entry: &Entry<'_>| users.and_then(|schema| schema.standing(entry).disabled);
        let add = |listed: &mut BTreeMap<_, _>, entry: &Entry<'_>| {
            listed.insert(dn::normal(entry.dn), (Bytes::from(entry.dn), why_locked(entry)));
        };
        let locks = users.map_or(vec![NO_ATTRIBUTES], |schema| schema.lock_attributes());
        let mut listed = session.search(&job.search, &locks, &add)?.items;
        let (disabled, mut suspects) = (self.list_disabled(session, job)?, BTreeSet::new());
        for (origin, record) in &self.records {
            let is_same =
                listed.remove(origin).is_some_and(|(_, why)| why == why_locked(&record.entry()))
                    && record.is_disabled == disabled.has(origin, record);
            suspects.extend((!is_same).then(|| record.dn()));
        }
        suspects.extend(listed.into_values().map(|(dn, _)| dn));
        Ok(suspects)
    }

    /// Here, or on the server.
    pub fn groups_that_list(
        &self,
        session: &mut Session<'_>,
        job: &Job<'_>,
        dns: &BTreeSet<Bytes>,
    ) -> Result<BTreeSet<Bytes>, Failure> {
        let attributes = job.schema(Map::Group).map_or(&[][..], Schema::attributes_of_member_dns);
        if attributes.is_empty() {
            return Ok(BTreeSet::new());
        } else if dns.len() > MOST_DNS_IN_A_FILTER {
            return Ok(self.records.values().map(Record::dn).collect());
        }
        let equals = |name: &str, dn| {
            nest(EQUALITY, &[element(OCTETS, name.as_bytes()), element(OCTETS, dn)])
        };
        let terms = attributes.iter().flat_map(|name| dns.iter().map(|dn| equals(name, dn)));
        let filter = nest(AND, &[job.search.filter.clone(), nest(OR, &Vec::from_iter(terms))]);
        let add =
            |groups: &mut BTreeSet<Bytes>, entry: &Entry<'_>| _ = groups.insert(entry.dn.into());
        let mut groups =
            session.search(&Search { filter, ..job.search }, &[NO_ATTRIBUTES], &add)?.items;

        let origins: HashSet<_> = dns.iter().map(|dn| dn::normal(dn)).collect();
        let lists = |entry: &Entry<'_>| {
            attributes
                .iter()
                .flat_map(|name| entry.all(name))
                .any(|it| origins.contains(&dn::normal(it)))
        };
        groups
            .extend(self.records.values().map(Record::entry).filter(lists).map(|it| it.dn.into()));
        Ok(groups)
    }

    /// Reads the entries at these DNs anew, and says whether that has changed anything. It adds
    /// those that have come or gone to `moved`.
    pub fn refresh(
        &mut self,
        session: &mut Session<'_>,
        job: &Job<'_>,
        suspects: BTreeSet<Bytes>,
        moved: &mut BTreeSet<Bytes>,
    ) -> Result<bool, Failure> {
        if suspects.len() > MOST_SINGLE_READS.max(self.records.len() / 10) {
            return self.reread(session, job, moved);
        }
        let (attributes, mut has_changed) = (attributes(job, self.id_attribute), false);
        for dn in &suspects {
            let at_dn = |search: &Search<'_>| Search {
                filter: search.filter.clone(),
                ..Search::of_entry(dn)
            };
            let read = |entry: &Entry<'_>| Record::of(entry, job, self.id_attribute);
            let mut found = session.one(&at_dn(&job.search), &attributes, read)?;
            if let Some(((_, record), disabled)) = found.as_mut().zip(job.disabled.as_ref()) {
                let mut is_found = |search| session.one(&at_dn(search), &[NO_ATTRIBUTES], |_| ());
                // No match is also the answer for an entry that has just been renamed.
                record.is_disabled =
                    is_found(disabled)?.is_some() || is_found(&job.search)?.is_none();
            }
            let old = self.records.remove(&dn::normal(dn));
            has_changed |= old.as_ref() != found.as_ref().map(|(_, record)| record);
            moved.extend((old.is_some() != found.is_some()).then(|| dn.clone()));
            self.records.extend(found);
        }
        if !suspects.is_empty() {
            session.bounds.check_entries(self.records.len())?;
            self.find_next_change();
        }
        Ok(has_changed)
    }

    /// The same for all of them.
    fn reread(
        &mut self,
        session: &mut Session<'_>,
        job: &Job<'_>,
        moved: &mut BTreeSet<Bytes>,
    ) -> Result<bool, Failure> {
        let old = std::mem::replace(self, Self::read(session, job, self.id_attribute)?).records;
        let has_changed = old != self.records;
        for (these, others) in [(&old, &self.records), (&self.records, &old)] {
            let alone = these.iter().filter(|(origin, _)| !others.contains_key(*origin));
            moved.extend(alone.map(|(_, record)| record.dn()));
        }
        Ok(has_changed)
    }

    fn find_next_change(&mut self) {
        self.changes_at = self.records.values().filter_map(|record| record.changes_at).min();
    }

    fn list_disabled(&self, session: &mut Session<'_>, job: &Job<'_>) -> Result<Listing, Failure> {
        let Some(search) = &job.disabled else { return Ok(Listing::default()) };
        let add = |listing: &mut Listing, entry: &Entry<'_>| {
            listing.origins.insert(dn::normal(entry.dn));
            listing.ids.extend(entry.first(self.id_attribute).map(Bytes::from));
        };
        Ok(session.search(search, &[self.id_attribute], &add)?.items)
    }
}

fn attributes<'a>(job: &'a Job<'_>, id_attribute: &'a str) -> Vec<&'a str> {
    let mut attributes = job.attributes();
    attributes.extend((!attributes.contains(&id_attribute)).then_some(id_attribute));
    attributes.extend(job.schema(Map::Group).map(|_| MEMBER_URL));
    attributes
}

fn has_come(time: Option<i64>) -> bool {
    time.is_some_and(|time| time <= now().cast_signed())
}
