//! Getting all of a list from servers that page it in their own ways.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use url::Url;

use super::client::Client;
use super::resource::{field, number, origin};
use crate::config::Settings;

const PAGE_SIZE: usize = 1000;

/// One endpoint and the site's parameters for it.
#[derive(PartialEq)]
pub struct Listing {
    pub url: Url,
    parameters: Vec<(String, String)>,
    max_cursor_pages: usize,
}

impl Listing {
    /// `kind` is `users` or `groups`.
    pub fn read(settings: &Settings<'_>, kind: &str, default_endpoint: &str) -> Result<Self> {
        let endpoint = settings
            .get(&format!("scim_{kind}_endpoint"))
            .unwrap_or(default_endpoint)
            .trim_start_matches('/');
        let base = settings.required("scim_base_url")?.trim_end_matches('/');
        let mut url = Url::parse(&format!("{base}/{endpoint}"))
            .with_context(|| settings.place("scim_base_url"))?;
        let written = settings
            .get(&format!("scim_{kind}_parameters"))
            .unwrap_or_default()
            .trim_start_matches('?')
            .split('&');
        let written = written
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let parameters = url
            .query_pairs()
            .into_owned()
            .chain(written.map(|(key, value)| (key.into(), value.into())))
            .collect();
        url.set_query(None);
        Ok(Self {
            url,
            parameters,
            max_cursor_pages: settings.number("scim_max_cursor_pages")?.unwrap_or(500),
        })
    }

    /// Shows `visit` each resource once. It fails unless they are all there are.
    pub fn each(&self, client: &Client<'_>, visit: &mut dyn FnMut(Value)) -> Result<()> {
        let mut pages = Pages { seen: HashSet::new(), total: None, visit };
        let wants_cursor = self.parameters.iter().any(|(key, _)| key == "cursor");
        let first = pages.take(client.get(&self.page(&[if wants_cursor {
            ("cursor", "")
        } else {
            ("startIndex", "1")
        }]))?)?;
        if first.cursor.is_some() {
            self.follow_cursor(client, first, &mut pages)?;
        } else if !wants_cursor || pages.total.is_some() {
            self.follow_index(client, first, &mut pages)?;
        }
        let (seen, total) = (pages.seen.len(), pages.total.unwrap_or_default());
        ensure!(
            seen >= total,
            "{}: the server counts {total} resources but gave only {seen}",
            self.url.path()
        );
        Ok(())
    }

    fn follow_cursor(
        &self,
        client: &Client<'_>,
        mut page: Page,
        pages: &mut Pages<'_>,
    ) -> Result<()> {
        let mut cursors = HashSet::new();
        while let Some(cursor) = page.cursor {
            ensure!(
                cursors.insert(cursor.clone()),
                "{}: the server's cursor runs in a circle",
                self.url.path()
            );
            ensure!(
                cursors.len() < self.max_cursor_pages,
                "{}: more pages than scim_max_cursor_pages",
                self.url.path()
            );
            page = pages.take(client.get(&self.page(&[("cursor", &cursor)]))?)?;
        }
        Ok(())
    }

    /// Goes by what arrives, not by the sizes that the server reports, and on past its total.
    fn follow_index(
        &self,
        client: &Client<'_>,
        mut page: Page,
        pages: &mut Pages<'_>,
    ) -> Result<()> {
        let mut next = 1;
        while page.new > 0 {
            next += page.received;
            match client.try_get(&self.page(&[("startIndex", &next.to_string())]))? {
                Ok(reply) => page = pages.take(reply)?,
                Err(_) if pages.total == Some(pages.seen.len()) => return Ok(()),
                Err(status) => bail!("{}: HTTP {status} at startIndex {next}", self.url.path()),
            }
        }
        if page.received > 0 {
            // The server ignores `startIndex`, but may give everything at once.
            let count = pages.total.unwrap_or_default().max(100 * PAGE_SIZE).to_string();
            if let Ok(reply) =
                client.try_get(&self.page(&[("startIndex", "1"), ("count", &count)]))?
            {
                pages.take(reply)?;
            }
            let is_all = pages.total.is_some_and(|total| pages.seen.len() >= total);
            ensure!(
                is_all,
                "{}: the server ignores startIndex, and gave only {} resources",
                self.url.path(),
                pages.seen.len()
            );
        }
        Ok(())
    }

    fn page(&self, paging: &[(&str, &str)]) -> Url {
        let size = PAGE_SIZE.to_string();
        let is_replaced = |key: &str| {
            matches!(key, "cursor" | "startIndex") || paging.iter().any(|(own, _)| *own == key)
        };
        let sites = self
            .parameters
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .filter(|(key, _)| !is_replaced(key));
        let mut pairs: Vec<_> = sites.chain(paging.iter().copied()).collect();
        if pairs.iter().all(|(key, _)| *key != "count") {
            pairs.push(("count", &size));
        }
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs(pairs);
        url
    }
}

struct Pages<'a> {
    seen: HashSet<Box<[u8]>>,
    /// The greatest `totalResults` so far.
    total: Option<usize>,
    visit: &'a mut dyn FnMut(Value),
}

struct Page {
    received: usize,
    new: usize,
    cursor: Option<String>,
}

impl Pages<'_> {
    fn take(&mut self, mut reply: Value) -> Result<Page> {
        let total = field(&reply, "totalResults")
            .and_then(number)
            .and_then(|total| usize::try_from(total).ok());
        self.total = self.total.max(total);
        let cursor = field(&reply, "nextCursor")
            .and_then(Value::as_str)
            .filter(|cursor| !cursor.is_empty())
            .map(String::from);
        let listed = reply
            .as_object_mut()
            .into_iter()
            .flatten()
            .find(|(key, _)| key.eq_ignore_ascii_case("Resources"));
        let resources = match listed.map(|(_, resources)| resources.take()) {
            Some(Value::Array(resources)) => resources,
            None | Some(Value::Null) if total.is_some() => Vec::new(),
            _ => bail!("the reply is not a SCIM list"),
        };
        let (received, before) = (resources.len(), self.seen.len());
        for resource in resources {
            if self.seen.insert(origin(&resource)) {
                (self.visit)(resource);
            }
        }
        Ok(Page { received, new: self.seen.len() - before, cursor })
    }
}
