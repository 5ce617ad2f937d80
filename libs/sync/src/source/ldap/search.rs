//! Searching to the very end, under whatever rule for paging the server has.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use anyhow::anyhow;
use nsscache_common::Escaped;
use nsscache_net::Failure;

use super::ber::{BOOLEAN, ENUMERATED, Elements, INTEGER, OCTETS, SEQUENCE, element, nest, number};
use super::entry::{Entry, range_of};
use super::session::{Ending, Session, malformed};

const PAGED_RESULTS: &[u8] = b"1.2.840.113556.1.4.319";
const PAGE_SIZE: u32 = 1000;

/// Active Directory ends a page when its time is up, even if it has found nothing.
const MOST_IDLE_PAGES: usize = 100;

/// Asked for, it lifts slapd's soft limit to the hard one.
const HIGHEST_SIZE_LIMIT: u32 = i32::MAX.unsigned_abs();

/// Up to here a search may be a short one, for which no pause pays.
const FEW_REPLIES: u64 = 4;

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
    /// In BER.
    pub filter: Vec<u8>,
}

impl<'a> Search<'a> {
    pub fn of_entry(dn: &'a [u8]) -> Self {
        Self { base: dn, scope: Scope::Base, filter: element(0x87, b"objectClass") }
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
    ending: Ending,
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
            let (found, ending) = self
                .search_by(page_size, search, attributes, add)
                .map_err(|it| it.context(&doing))?;
            page_size = match (page_size, ending.code, found.entries == 0) {
                (Some(size @ 2..), ADMIN_LIMIT, true) => Some(size / 2),
                // It forbids paging, or allows a paged search less than a plain one.
                (Some(_), 4 | ADMIN_LIMIT, _) | (Some(_), 2 | 12 | 50 | 53, true) => None,
                _ => return ending.succeeded(&doing).map(|()| found),
            };
        }
    }

    /// What `read` makes of the entry that a search of base scope finds, if it is there to be seen.
    pub fn one<T>(
        &mut self,
        search: &Search<'_>,
        attributes: &[&str],
        read: impl Fn(&Entry<'_>) -> T,
    ) -> Result<Option<T>, Failure> {
        let keep = |found: &mut Option<T>, entry: &Entry<'_>| *found = Some(read(entry));
        let (found, ending) = self.search_by(None, search, attributes, &keep)?;
        if !matches!(ending.code, REFERRAL | NO_SUCH_OBJECT | ACCESS_DENIED) {
            ending.succeeded(&format!("reading {}", Escaped(search.base)))?;
        }
        Ok(found.items)
    }

    /// What `read` makes of one entry that `search` finds, for a diagnosis that may as well fail.
    pub fn any<T>(
        &mut self,
        search: &Search<'_>,
        attribute: &str,
        read: impl Fn(&Entry<'_>) -> T,
    ) -> Option<T> {
        let mut found = None;
        let mut keep = |entry: Entry<'_>, _: &[u8]| {
            found = Some(read(&entry));
            Ok(())
        };
        self.request(&request(search, &[attribute], 1), &mut keep).ok()?;
        found
    }

    /// Goes on until the last page, or one that fails.
    fn search_by<T: Default>(
        &mut self,
        page_size: Option<u32>,
        search: &Search<'_>,
        attributes: &[&str],
        add: &dyn Fn(&mut T, &Entry<'_>),
    ) -> Result<(Found<T>, Ending), Failure> {
        let size_limit = if page_size.is_some() { 0 } else { HIGHEST_SIZE_LIMIT };
        let (bounds, hasher, request) =
            (self.bounds, RandomState::new(), request(search, attributes, size_limit));
        let mut found = Found::default();
        let (mut dns, mut cookies, mut cookie) = (HashSet::new(), HashSet::new(), Vec::new());
        let mut idle_pages = 0;
        loop {
            let control = page_size.map(|size| paging_control(size, &cookie)).unwrap_or_default();
            let (known, mut sliced) = (dns.len(), Vec::new());
            let page =
                self.request(&[&request[..], &control].concat(), &mut |entry, encoded| {
                    found.entries += 1;
                    dns.insert(hasher.hash_one(entry.dn));
                    match entry.attributes.iter().any(|(name, _)| range_of(name).is_some()) {
                        true => sliced.push(encoded.to_vec()),
                        false => add(&mut found.items, &entry),
                    }
                    Ok(bounds.check_entries(found.entries)?)
                })?;
            for encoded in sliced {
                self.with_all_slices(&encoded, |entry| add(&mut found.items, entry))?;
            }
            found.references.extend(page.references);
            bounds.check_entries(found.references.len())?;
            if page.ending.code != 0 || page.cookie.is_empty() {
                return Ok((found, page.ending));
            }
            // 389 DS gives every page the same cookie, so that alone shows nothing.
            let is_new_cookie = cookies.insert(hasher.hash_one(&page.cookie));
            idle_pages = if dns.len() > known { 0 } else { idle_pages + 1 };
            if page_size.is_none() || idle_pages > if is_new_cookie { MOST_IDLE_PAGES } else { 0 } {
                return Err(anyhow!("the server's paging makes no progress: it repeats a cookie, or sends no new entry").into());
            }
            cookie = page.cookie;
        }
    }

    /// Active Directory sends a long attribute in slices, and the next only when asked.
    fn with_all_slices(
        &mut self,
        encoded: &[u8],
        visit: impl FnOnce(&Entry<'_>),
    ) -> Result<(), Failure> {
        let Entry { dn, attributes } = Entry::decode(encoded).ok_or_else(malformed)?;
        let mut whole = Vec::new();
        for (name, first_slice) in attributes {
            let (range, mut values) = (range_of(name), first_slice.to_vec());
            let mut last = range.and_then(|(_, _, high)| high);
            while let Some(((plain, ..), end)) = range.zip(last) {
                let (next, mut is_given) = (end.saturating_add(1), false);
                let asked =
                    request(&Search::of_entry(dn), &[&format!("{plain};range={next}-*")], 0);
                let page = self.request(&asked, &mut |entry, _| {
                    for (name, slice) in entry.attributes {
                        if let Some((_, low, high)) = range_of(name)
                            && !is_given
                            && low == next
                            && high.is_none_or(|high| high > end && !slice.is_empty())
                        {
                            values.extend_from_slice(slice);
                            (last, is_given) = (high, true);
                        }
                    }
                    Ok(())
                })?;
                page.ending.succeeded(&format!("reading {}", Escaped(dn)))?;
                self.bounds.check_entries(next as usize)?;
                if !is_given {
                    let withheld =
                        anyhow!("{}: the server withheld {plain} after value {end}", Escaped(dn));
                    return Err(Failure::Temporary(withheld, None));
                }
            }
            whole.push((range.map_or(name, |(plain, ..)| plain.as_bytes()), values));
        }
        visit(&Entry {
            dn,
            attributes: whole.iter().map(|(name, values)| (*name, &values[..])).collect(),
        });
        Ok(())
    }

    /// Shows `visit` each entry, with its BER.
    fn request(&mut self, request: &[u8], visit: Visit<'_>) -> Result<Page, Failure> {
        self.send(request)?;
        let (mut references, mut others, mut replies) = (Vec::new(), 0, 0);
        loop {
            replies += 1;
            if replies > FEW_REPLIES {
                self.let_replies_gather();
            }
            let reply = self.receive()?;
            match reply.tag {
                0x64 => visit(Entry::decode(reply.content).ok_or_else(malformed)?, reply.content)?,
                0x65 => {
                    let ending = Ending::decode(reply.content).ok_or_else(malformed)?;
                    let cookie = cookie_in(reply.controls).ok_or_else(malformed)?.into();
                    return Ok(Page { ending, cookie, references });
                }
                0x73 => references.extend(Elements(reply.content).content().map(Vec::from)),
                _ => return Err(malformed().into()),
            }
            others += usize::from(reply.tag != 0x64);
            self.bounds.check_entries(others)?;
        }
    }
}

type Visit<'v> = &'v mut dyn FnMut(Entry<'_>, &[u8]) -> Result<(), Failure>;

pub fn request(search: &Search<'_>, attributes: &[&str], size_limit: u32) -> Vec<u8> {
    let (never_dereference, no_time_limit, with_values) =
        (number(ENUMERATED, 0), number(INTEGER, 0), element(BOOLEAN, &[0]));
    let attributes: Vec<_> =
        attributes.iter().map(|name| element(OCTETS, name.as_bytes())).collect();
    let parts = [
        element(OCTETS, search.base),
        number(ENUMERATED, search.scope as u32),
        never_dereference,
        number(INTEGER, size_limit),
        no_time_limit,
        with_values,
        search.filter.clone(),
        nest(SEQUENCE, &attributes),
    ];
    nest(0x63, &parts)
}

fn paging_control(size: u32, cookie: &[u8]) -> Vec<u8> {
    let value = nest(SEQUENCE, &[number(INTEGER, size), element(OCTETS, cookie)]);
    nest(0xa0, &[nest(SEQUENCE, &[element(OCTETS, PAGED_RESULTS), element(OCTETS, &value)])])
}

/// A cookie that cannot be read must not pass for the empty one that ends a search.
fn cookie_in(mut controls: Elements<'_>) -> Option<&[u8]> {
    let is_whole = controls.is_whole();
    let paging = controls.find(|(_, control)| Elements(control).content() == Some(PAGED_RESULTS));
    let Some((_, control)) = paging else { return is_whole.then_some(&[]) };
    let (_, value) = Elements(control).skip(1).last()?;
    Elements(Elements(value).content()?).nth(1).map(|(_, cookie)| cookie)
}
