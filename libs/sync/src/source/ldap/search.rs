//! Searching to the very end, under whatever rule for paging the server has.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use anyhow::anyhow;
use nsscache_common::Escaped;
use nsscache_net::Failure;

use super::ber::{BOOLEAN, ENUMERATED, Elements, INTEGER, OCTETS, SEQUENCE, element, nest, number};
use super::entry::{Entry, range_of};
use super::reply::{LdapResult, Reply, SEARCH_DONE, SEARCH_ENTRY, malformed};
use super::session::Session;

/// The name that stands in for an empty list of attributes.
pub const NO_ATTRIBUTES: &str = "1.1";
pub const CAPABILITIES: &str = "supportedCapabilities";

const PAGED_RESULTS: &[u8] = b"1.2.840.113556.1.4.319";
const PAGE_SIZE: u32 = 1000;

/// Active Directory ends a page when its time is up, even if it has found nothing.
const MAX_IDLE_PAGES: usize = 100;
const NO_PROGRESS: &str =
    "the server's paging makes no progress: it repeats a cookie, or sends no new entry";

/// Asking for this size limit lifts slapd's soft limit to the hard one.
const HIGHEST_SIZE_LIMIT: u32 = i32::MAX.unsigned_abs();

/// A search with no more replies than this is too short to gain from a pause between them.
const FEW_REPLIES: u64 = 4;

const SEARCH_REFERENCE: u8 = 0x73;
const SIZE_LIMIT: u64 = 4;
const REFERRAL: u64 = 10;
const ADMIN_LIMIT: u64 = 11;
const NO_SUCH_OBJECT: u64 = 32;
const ACCESS_DENIED: u64 = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Base,
    One,
    Sub,
}

#[derive(Clone, PartialEq)]
pub struct Search<'a> {
    pub base: &'a [u8],
    pub scope: Scope,
    /// The filter's BER.
    pub filter: Vec<u8>,
}

impl<'a> Search<'a> {
    pub fn of_entry(dn: &'a [u8]) -> Self {
        Self { base: dn, scope: Scope::Base, filter: element(0x87, b"objectClass") }
    }

    pub fn encode(&self, attributes: &[&str], size_limit: u32) -> Vec<u8> {
        let (base, scope) = (element(OCTETS, self.base), number(ENUMERATED, self.scope as u32));
        let (no_aliases, with_values) = (number(ENUMERATED, 0), element(BOOLEAN, &[0]));
        let size_and_time = [number(INTEGER, size_limit), number(INTEGER, 0)].concat();
        let names = Vec::from_iter(attributes.iter().map(|it| element(OCTETS, it.as_bytes())));
        let (filter, names) = (self.filter.clone(), nest(SEQUENCE, &names));
        nest(0x63, &[base, scope, no_aliases, size_and_time, with_values, filter, names])
    }
}

#[derive(Default)]
pub struct Found<T> {
    pub items: T,
    pub entries: usize,
    /// The URIs of parts of the tree that other servers hold.
    pub references: BTreeSet<Vec<u8>>,
}

/// What one request has brought, besides its entries.
struct Page {
    result: LdapResult,
    cookie: Vec<u8>,
    references: Vec<Vec<u8>>,
}

impl Session<'_> {
    /// What `add` makes of the entries. It fails unless they are all there are.
    pub fn search<T: Default>(
        &mut self,
        search: &Search<'_>,
        attributes: &[&str],
        add: &dyn Fn(&mut T, &Entry<'_>),
    ) -> Result<Found<T>, Failure> {
        let doing = format!("searching {}", Escaped(search.base));
        let mut page_size = Some(PAGE_SIZE);
        loop {
            let pages = self.read_pages(page_size, search, attributes, add);
            let (found, result) = pages.map_err(|failure| failure.context(&doing))?;
            page_size = match (page_size, result.code, found.entries) {
                (Some(size @ 2..), ADMIN_LIMIT, 0) => Some(size / 2),
                // The server allows a paged search less than a plain one, or forbids paging.
                (Some(_), SIZE_LIMIT | ADMIN_LIMIT, _) | (Some(_), 2 | 12 | 50 | 53, 0) => None,
                _ => return result.check(&doing).map(|()| found),
            };
        }
    }

    /// What `read` makes of the entry that a search of base scope finds, if it is there to be seen.
    pub fn read_entry<T>(
        &mut self,
        search: &Search<'_>,
        attributes: &[&str],
        read: impl Fn(&Entry<'_>) -> T,
    ) -> Result<Option<T>, Failure> {
        let keep = |found: &mut Option<T>, entry: &Entry<'_>| *found = Some(read(entry));
        let (found, result) = self.read_pages(None, search, attributes, &keep)?;
        if !matches!(result.code, REFERRAL | NO_SUCH_OBJECT | ACCESS_DENIED) {
            result.check(&format!("reading {}", Escaped(search.base)))?;
        }
        Ok(found.items)
    }

    /// Whether a search of base scope finds its entry.
    pub fn finds(&mut self, search: &Search<'_>) -> Result<bool, Failure> {
        Ok(self.read_entry(search, &[NO_ATTRIBUTES], |_| ())?.is_some())
    }

    /// What `read` makes of one entry that `search` finds. It serves hints, so it ignores errors.
    pub fn sample<T>(
        &mut self,
        search: &Search<'_>,
        attribute: &str,
        read: impl Fn(&Entry<'_>) -> T,
    ) -> Option<T> {
        let mut found = None;
        let page = self.read_page(&search.encode(&[attribute], 1), |entry, _| {
            found = Some(read(&entry));
            Ok(())
        });
        page.ok().and(found)
    }

    /// Goes on until the last page, or one that fails.
    fn read_pages<T: Default>(
        &mut self,
        page_size: Option<u32>,
        search: &Search<'_>,
        attributes: &[&str],
        add: &dyn Fn(&mut T, &Entry<'_>),
    ) -> Result<(Found<T>, LdapResult), Failure> {
        let request = search.encode(attributes, page_size.map_or(HIGHEST_SIZE_LIMIT, |_| 0));
        let (bounds, hasher, mut found) = (self.bounds, RandomState::new(), Found::default());
        let (mut dns, mut cookies, mut cookie) = (HashSet::new(), HashSet::new(), Vec::new());
        let mut idle_pages = 0;
        loop {
            let paging = |size| [number(INTEGER, size), element(OCTETS, &cookie)];
            let control = page_size.map(|size| control(PAGED_RESULTS, false, &paging(size)));
            let request = [&request[..], &control.unwrap_or_default()].concat();
            let (known, mut partial) = (dns.len(), Vec::new());
            let page = self.read_page(&request, |entry, encoded| {
                found.entries += 1;
                dns.insert(hasher.hash_one(entry.dn));
                match entry.attributes.iter().any(|(name, _)| range_of(name).is_some()) {
                    true => partial.push(encoded.to_vec()),
                    false => add(&mut found.items, &entry),
                }
                Ok(bounds.check_entries(found.entries)?)
            })?;
            for encoded in partial {
                let Entry { dn, attributes } = Entry::decode(&encoded).ok_or_else(malformed)?;
                let whole = attributes.iter().map(|it| self.whole_attribute(dn, it.0, it.1));
                let whole = whole.collect::<Result<Vec<_>, _>>()?;
                let attributes = whole.iter().map(|(name, values)| (*name, &values[..])).collect();
                add(&mut found.items, &Entry { dn, attributes });
            }
            found.references.extend(page.references);
            bounds.check_entries(found.references.len())?;
            if page.result.code != 0 || page.cookie.is_empty() {
                return Ok((found, page.result));
            }
            // 389 DS gives every page the same cookie, so that alone shows nothing.
            let is_new_cookie = cookies.insert(hasher.hash_one(&page.cookie));
            idle_pages = if dns.len() > known { 0 } else { idle_pages + 1 };
            if page_size.is_none() || idle_pages > if is_new_cookie { MAX_IDLE_PAGES } else { 0 } {
                return Err(anyhow!(NO_PROGRESS).into());
            }
            cookie = page.cookie;
        }
    }

    /// Active Directory sends a long attribute in ranges, and the next one only when asked.
    fn whole_attribute<'n>(
        &mut self,
        dn: &[u8],
        name: &'n [u8],
        first_values: &[u8],
    ) -> Result<(&'n [u8], Vec<u8>), Failure> {
        let mut values = first_values.to_vec();
        let Some((name, _, mut last)) = range_of(name) else { return Ok((name, values)) };
        while let Some(end) = last {
            let (next, mut is_given) = (end.saturating_add(1), false);
            let request = Search::of_entry(dn).encode(&[&format!("{name};range={next}-*")], 0);
            let page = self.read_page(&request, |entry, _| {
                for (name, more) in entry.attributes {
                    if let Some((_, low, high)) = range_of(name)
                        && !is_given
                        && low == next
                        && high.is_none_or(|high| high > end && !more.is_empty())
                    {
                        values.extend_from_slice(more);
                        (last, is_given) = (high, true);
                    }
                }
                Ok(())
            })?;
            page.result.check(&format!("reading {}", Escaped(dn)))?;
            self.bounds.check_entries(next as usize)?;
            if !is_given {
                let error =
                    anyhow!("{}: the server withheld {name} after value {end}", Escaped(dn));
                return Err(Failure::Temporary(error, None));
            }
        }
        Ok((name.as_bytes(), values))
    }

    /// Sends one request, and shows `visit` each entry with its BER.
    fn read_page(
        &mut self,
        request: &[u8],
        mut visit: impl FnMut(Entry<'_>, &[u8]) -> Result<(), Failure>,
    ) -> Result<Page, Failure> {
        self.send(request)?;
        let (mut references, mut others, mut replies) = (Vec::new(), 0, 0);
        loop {
            replies += 1;
            if replies > FEW_REPLIES {
                self.let_replies_gather();
            }
            let reply @ Reply { tag, content, .. } = self.receive()?;
            match tag {
                SEARCH_ENTRY => visit(Entry::decode(content).ok_or_else(malformed)?, content)?,
                SEARCH_DONE => {
                    let cookie = cookie_in(&reply).ok_or_else(malformed)?.into();
                    return Ok(Page { result: reply.result()?, cookie, references });
                }
                SEARCH_REFERENCE => references.extend(Elements(content).content().map(Vec::from)),
                _ => return Err(malformed().into()),
            }
            others += usize::from(tag != SEARCH_ENTRY);
            self.bounds.check_entries(others)?;
        }
    }
}

/// The BER that follows a request to give it this one control.
pub fn control(oid: &[u8], is_critical: bool, value: &[Vec<u8>]) -> Vec<u8> {
    let criticality = if is_critical { element(BOOLEAN, &[0xff]) } else { Vec::new() };
    let parts = [element(OCTETS, oid), criticality, element(OCTETS, &nest(SEQUENCE, value))];
    nest(0xa0, &[nest(SEQUENCE, &parts)])
}

/// Whether the server's root entry, read with [`CAPABILITIES`], is a domain controller's.
pub fn is_active_directory(root: &Entry<'_>) -> bool {
    root.all(CAPABILITIES).any(|oid| oid == b"1.2.840.113556.1.4.800")
}

/// A cookie that cannot be read must not pass for the empty one that ends a search.
fn cookie_in<'a>(reply: &Reply<'a>) -> Option<&'a [u8]> {
    match reply.control(PAGED_RESULTS) {
        Some(value) => value?.nth(1).map(|(_, cookie)| cookie),
        None => reply.controls.is_whole().then_some(&[]),
    }
}
