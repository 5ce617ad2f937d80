//! Graph's delta queries. The first round gives every object, and each later one what has changed.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use nsscache_net::{Retry, Warn};
use serde_json::Value;
use url::Url;

use super::objects::{Object, Objects};
use crate::config::Settings;
use crate::source::bounds::Bounds;
use crate::source::directory::digest;
use crate::source::rest::{self, Client, Credentials, Login, Service};

const GRAPH_URL: &str = "entra_graph_url";
const LOGIN_URL: &str = "entra_login_url";
const CA_SETTING: &str = "entra_tls_cacertfile";

/// A tenant's other applications can keep it throttled for a while.
const ATTEMPTS: u32 = 6;

/// How often a first round is begun, where Graph drops it half way.
const MAX_STARTS: usize = 3;

pub struct Graph<'a> {
    pub client: Client<'a>,
    base: Url,
}

/// The place that has been reached in the changes of the users, or of the groups.
pub struct Delta(Url);

impl<'a> Graph<'a> {
    pub fn connect(settings: &Settings<'_>, bounds: &'a Bounds, warn: Warn<'a>) -> Result<Self> {
        let url = |key, default| rest::url(settings, key, settings.get(key).unwrap_or(default));
        let base = url(GRAPH_URL, "https://graph.microsoft.com")?;
        let path = [settings.required("entra_tenant")?, "oauth2", "v2.0", "token"];
        let login = (below(url(LOGIN_URL, "https://login.microsoftonline.com")?, &path), LOGIN_URL);
        let scope = base.origin().ascii_serialization() + "/.default";
        let attempts = settings.number("entra_retry_max")?.unwrap_or(ATTEMPTS);
        let service = Service {
            base: base.clone(),
            login: Login::Client(Credentials::read(settings, "entra", login, Some(&scope))?),
            media_type: "application/json",
            trust: settings.trust(CA_SETTING, None)?,
            ca_setting: CA_SETTING,
            retry: Retry { attempts, ..settings.retry("entra")? },
            timeout: settings.seconds("entra_timeout")?,
        };
        let (client, place) = (Client::new(service, bounds, warn)?, settings.place(GRAPH_URL));
        ensure!(
            !client.is_in_the_clear,
            "{place}: the token would travel without TLS; use https://"
        );
        Ok(Self { client, base })
    }

    fn link(&self, page: &Value, name: &str) -> Result<Option<Url>> {
        let Some(text) = page[name].as_str() else { return Ok(None) };
        let url = Url::parse(text).with_context(|| format!("its {name} is no URL"))?;
        let server = url.origin().ascii_serialization();
        ensure!(
            url.origin() == self.base.origin(),
            "its {name} leads to {server}, which must not get the token"
        );
        Ok(Some(url))
    }
}

impl Delta {
    /// `counted` is told how many items each page has, and can end the reading.
    pub fn read_all<T: Object>(
        graph: &Graph<'_>,
        counted: &dyn Fn(usize) -> Result<()>,
    ) -> Result<(Self, Objects<T>)> {
        let mut start = below(graph.base.clone(), &["v1.0", T::COLLECTION, "delta"]);
        start.set_query(Some(&format!("$select={}", T::PROPERTIES)));
        for _ in 0..MAX_STARTS {
            let (mut delta, mut all) = (Self(start.clone()), Objects::default());
            let is_whole = delta.read_changes(graph, &mut |items| {
                items.iter().try_for_each(|item| all.apply(item).map(drop))?;
                graph.client.bounds.check_entries(all.len())?;
                counted(items.len())
            })?;
            if is_whole {
                return Ok((delta, all));
            }
        }
        bail!("the server keeps dropping its own links")
    }

    /// Hands `take` each page of one round. It gives false if the link has expired, so that all has to be
    /// read anew. After an error, the next call goes on from the last page that was taken.
    pub fn read_changes(
        &mut self,
        graph: &Graph<'_>,
        take: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<bool> {
        let mut links = HashSet::new();
        loop {
            ensure!(
                links.insert(digest(self.0.as_str().as_bytes())),
                "the server's pages run in a circle"
            );
            let page = match graph.client.get(&self.0)? {
                Err(it)
                    if it.status == 410 || it.code.eq_ignore_ascii_case("syncStateNotFound") =>
                {
                    return Ok(false);
                }
                page => page.with_context(|| self.0.path().to_owned())?,
            };
            let (next, last) =
                (graph.link(&page, "@odata.nextLink")?, graph.link(&page, "@odata.deltaLink")?);
            let is_last = next.is_none();
            // Without this check, a list that was cut short would pass for the whole.
            let link = next.or(last).context("a page has neither a nextLink nor a deltaLink")?;
            take(page["value"].as_array().context("a page has no list in `value`")?)?;
            self.0 = link;
            if is_last {
                return Ok(true);
            }
        }
    }
}

fn below(mut url: Url, path: &[&str]) -> Url {
    url.path_segments_mut().into_iter().for_each(|mut it| _ = it.pop_if_empty().extend(path));
    url
}
