//! Requests to a server that holds files, or hands out the credentials for them.

use anyhow::{Result, anyhow, ensure};
use nsscache_net::http::{Client, Method, Reply, Request};
use url::Url;

use crate::source::bounds::Bounds;

pub struct Server<'a> {
    pub client: Client<'a>,
    /// Finds the reason in this server's refusals.
    pub explain: fn(&Reply) -> Option<String>,
    pub bounds: &'a Bounds,
}

impl Server<'_> {
    /// A version is a header that makes a request conditional.
    pub fn get_if_changed(&self, url: &Url, version: Option<&str>) -> Result<Reply> {
        let condition = version.and_then(|version| version.split_once(": "));
        let reply = self.get(url, condition.as_slice())?;
        ensure!(reply.status() != 304 || condition.is_some(), "HTTP 304, though we have no copy");
        Ok(reply)
    }

    pub fn get(&self, url: &Url, headers: &[(&str, &str)]) -> Result<Reply> {
        self.send(Method::GET, url, headers, None)
    }

    /// Any status but 200, 304 and 404 is an error.
    pub fn send(
        &self,
        method: Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: Option<&[u8]>,
    ) -> Result<Reply> {
        let request = Request { method, url, headers, body, token: &|| Ok(None), purpose: "" };
        let reply = self.client.send(&request, |reply| match reply.status().as_u16() {
            200 | 304 | 404 => Ok(reply),
            _ => {
                let reason = (self.explain)(&reply).map(|reason| format!(": {reason}"));
                Err(anyhow!("HTTP {}{}", reply.status(), reason.unwrap_or_default()).into())
            }
        })?;
        self.bounds.count_reply(reply.body().len() as u64).map(|()| reply)
    }
}
