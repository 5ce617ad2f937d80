//! Getting all of a list from servers that page it in their own ways, while it changes.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use url::Url;

use super::resource::{number, origin};
use crate::config::Settings;
use crate::source::directory::Origin;
use crate::source::rest::{Client, Rejection, field};

/// A server may refuse a page that is too large. AWS allows 100, and with none the server chooses.
const PAGE_SIZES: [Option<&str>; 3] = [Some("1000"), Some("100"), None];

/// How often a list that shifts is read, in the hope of two readings that agree.
const MAX_READINGS: usize = 4;

/// A server that filters each page after cutting it can send some that are empty.
const MAX_IDLE_PAGES: usize = 100;

const BY_INDEX: (&str, &str) = ("startIndex", "1");
const BY_CURSOR: (&str, &str) = ("cursor", "");

/// One endpoint and the site's parameters for it.
#[derive(PartialEq)]
pub struct Listing {
    url: Url,
    parameters: Vec<(String, String)>,
    max_cursor_pages: usize,
    is_single_page: bool,
}

impl Listing {
    /// `kind` is `Users` or `Groups`.
    pub fn read(settings: &Settings<'_>, kind: &str) -> Result<Self> {
        let get = |key| settings.get(&format!("scim_{}_{key}", kind.to_lowercase()));
        let endpoint = get("endpoint").unwrap_or(kind).trim_start_matches('/');
        let base = settings.required("scim_base_url")?.trim_end_matches('/');
        let mut url = Url::parse(&format!("{base}/{endpoint}"))
            .with_context(|| settings.place("scim_base_url"))?;
        let mut parameters = Vec::from_iter(url.query_pairs().into_owned());
        url.set_query(None);
        let pairs = get("parameters").unwrap_or_default().trim_start_matches('?').split('&');
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            parameters.push((key.into(), value.into()));
        }
        let max_cursor_pages = settings.number("scim_max_cursor_pages")?.unwrap_or(100_000);
        let is_single_page = settings.switch("scim_single_page", false)?;
        Ok(Self { url, parameters, max_cursor_pages, is_single_page })
    }

    /// What `convert` makes of each resource. It fails unless they are all there are.
    pub fn all<T>(&self, client: &Client<'_>, convert: &dyn Fn(&Value) -> T) -> Result<Vec<T>> {
        let (path, mut earlier) = (self.url.path(), None);
        for _ in 0..MAX_READINGS {
            let (items, seen, total, page_size) = Default::default();
            let mut it = Reading { listing: self, client, convert, items, seen, total, page_size };
            let is_complete = it.run(earlier.is_none()).with_context(|| path.to_owned())?;
            let (seen, total) = (it.seen.len(), it.total.unwrap_or_default());
            // A resource that is deleted before its page is read has been counted all the same.
            if seen >= total && (is_complete || earlier.as_ref() == Some(&it.seen)) {
                return Ok(it.items);
            } else if earlier.as_ref() == Some(&it.seen) {
                bail!("{path}: the server counts {total} resources but gave only {seen}");
            }
            earlier = Some(it.seen);
        }
        bail!("{path}: the list kept changing between its pages, so some may be missing")
    }

    /// The URL of the one resource with this id.
    pub fn url_of(&self, id: &[u8]) -> Result<Url> {
        let (mut url, id) = (self.url.clone(), String::from_utf8_lossy(id));
        url.path_segments_mut().ok().context("the URL has no path")?.pop_if_empty().push(&id);
        Ok(url)
    }

    fn page(&self, paging: &[(&str, &str)], size: Option<&str>) -> Url {
        let mut pairs = Vec::from_iter(self.parameters.iter().map(|it| (&*it.0, &*it.1)));
        pairs.retain(|&(key, _)| !matches!(key, "cursor" | "startIndex"));
        pairs.retain(|(key, _)| paging.iter().all(|(own, _)| own != key));
        pairs.extend(paging);
        if pairs.iter().all(|(key, _)| *key != "count") {
            pairs.extend(size.map(|size| ("count", size)));
        }
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs(pairs);
        url
    }
}

/// One pass through a list.
struct Reading<'a, T> {
    listing: &'a Listing,
    client: &'a Client<'a>,
    convert: &'a dyn Fn(&Value) -> T,
    items: Vec<T>,
    seen: HashSet<Origin>,
    /// The greatest `totalResults` so far.
    total: Option<usize>,
    page_size: Option<&'static str>,
}

struct Page {
    ids: Vec<Origin>,
    new: usize,
    total: Option<usize>,
    has_page_size: bool,
    cursor: Option<String>,
}

impl<T> Reading<'_, T> {
    /// Says whether it is sure that no resource has slipped between two pages.
    fn run(&mut self, overlaps: bool) -> Result<bool> {
        let wants_cursor = self.listing.parameters.iter().any(|(key, _)| key == "cursor");
        let first = self.first_page(if wants_cursor { BY_CURSOR } else { BY_INDEX })?;
        if first.cursor.is_some() || (wants_cursor && first.total.is_none()) {
            return self.follow_cursor(first).map(|()| true);
        }
        self.follow_index(first, overlaps)
    }

    fn first_page(&mut self, paging: (&str, &str)) -> Result<Page> {
        let mut refusal = anyhow!("no page");
        for size in PAGE_SIZES {
            self.page_size = size;
            match self.get(&[paging])? {
                Ok(page) => return Ok(page),
                Err(rejection) => refusal = rejection.into(),
            }
        }
        Err(refusal)
    }

    fn follow_cursor(&mut self, mut page: Page) -> Result<()> {
        let (mut cursors, mut idle_pages) = (HashSet::new(), 0);
        while let Some(cursor) = page.cursor {
            ensure!(cursors.insert(cursor.clone()), "the server's cursor runs in a circle");
            let is_allowed = cursors.len() < self.listing.max_cursor_pages;
            ensure!(is_allowed, "more pages than scim_max_cursor_pages");
            page = self.get(&[("cursor", &cursor)])??;
            idle_pages = if page.new > 0 { 0 } else { idle_pages + 1 };
            ensure!(idle_pages <= MAX_IDLE_PAGES, "the server's paging makes no progress");
        }
        Ok(())
    }

    /// Goes by what arrives, not by the sizes that the server reports, and on past its total.
    ///
    /// A deletion moves all later resources up, and one of them from the next page to the last. So
    /// each page is asked to start with the end of the one before, which shows that nothing moved.
    fn follow_index(&mut self, mut page: Page, overlaps: bool) -> Result<bool> {
        let (mut start, mut is_complete) = (1, true);
        while page.new > 0 {
            let overlap = page.ids.last().filter(|_| overlaps && page.ids.len() > 1).cloned();
            start += page.ids.len() - usize::from(overlap.is_some());
            page = match self.get(&[("startIndex", &start.to_string())])? {
                Ok(next) => next,
                Err(_) if self.total == Some(self.seen.len()) => return Ok(is_complete),
                Err(rejection) => bail!("{rejection} at startIndex {start}"),
            };
            if overlap.is_none() && page.new == 0 && page.ids.len() == self.seen.len() {
                return self.get_unpaged(&page).map(|()| true);
            }
            is_complete &= match &overlap {
                Some(overlap) => page.ids.first() == Some(overlap),
                // Only the end of the list needs no overlap, and only if no page has lacked one.
                None => page.ids.is_empty() && overlaps,
            };
        }
        Ok(is_complete)
    }

    /// The server ignores `startIndex`, and `only` is what it gives whatever is asked.
    fn get_unpaged(&mut self, only: &Page) -> Result<()> {
        let size = only.ids.len();
        // Some page by cursor only when asked to.
        let probe = match self.get(&[BY_CURSOR, ("count", "1")])? {
            Ok(page) if page.cursor.is_some() => {
                return self.first_page(BY_CURSOR).and_then(|first| self.follow_cursor(first));
            }
            Ok(page) => Some(page),
            Err(_) => self.get(&[BY_INDEX, ("count", "1")])?.ok(),
        };
        let count = self.total.unwrap_or_default().max(100_000).to_string();
        let _ = self.get(&[BY_INDEX, ("count", &count)])?;

        let seen = self.seen.len();
        let total_is_true = match probe.filter(|probe| probe.ids.len() < size) {
            // Asked for less, a server that reports its page as the total gives itself away.
            Some(probe) => probe.total == only.total,
            None => self.total > Some(size) || !is_a_usual_page_size(seen, only.has_page_size),
        };
        ensure!(
            self.listing.is_single_page
                || (total_is_true && self.total.is_some_and(|total| seen >= total)),
            "the server ignores startIndex, and gave only {seen} resources, which may not be all; \
             if it always gives all at once, set scim_single_page"
        );
        Ok(())
    }

    fn get(&mut self, paging: &[(&str, &str)]) -> Result<Result<Page, Rejection>> {
        match self.client.get(&self.listing.page(paging, self.page_size))? {
            Ok(reply) => self.add_page(&reply).map(Ok),
            Err(rejection) => Ok(Err(rejection)),
        }
    }

    fn add_page(&mut self, reply: &Value) -> Result<Page> {
        let total = field(reply, "totalResults").and_then(|it| number(it)?.try_into().ok());
        self.total = self.total.max(total);
        let cursor = field(reply, "nextCursor").and_then(Value::as_str).filter(|it| !it.is_empty());
        let resources = match field(reply, "Resources") {
            Some(Value::Array(resources)) => &resources[..],
            None if total.is_some() => &[],
            _ => bail!("the reply is not a SCIM list"),
        };
        let (ids, before): (Vec<_>, _) = (resources.iter().map(origin).collect(), self.seen.len());
        for (resource, id) in resources.iter().zip(&ids) {
            if self.seen.insert(id.clone()) {
                self.items.push((self.convert)(resource));
            }
        }
        self.client.bounds.check_entries(self.seen.len())?;
        let (new, cursor) = (self.seen.len() - before, cursor.map(String::from));
        Ok(Page { ids, new, total, has_page_size: field(reply, "itemsPerPage").is_some(), cursor })
    }
}

/// If a server ignores every kind of paging, nothing else can tell a full page from a whole list.
fn is_a_usual_page_size(size: usize, has_page_size: bool) -> bool {
    size.is_multiple_of(if has_page_size { 5 } else { 50 })
}
