//! A recursive listing of Consul's keys.

use anyhow::{Result, ensure};
use nsscache_net::http::header;
use url::Url;

use super::download::{Answer, Fetcher, File, shown_url};

pub fn get(fetcher: &Fetcher<'_>) -> Result<File> {
    let settings = &fetcher.settings;
    let mut url = fetcher.url(&format!("consul_{}_url", settings.map.name()))?;
    url.query_pairs_mut().append_pair("dc", settings.get("consul_datacenter").unwrap_or("dc1"));
    let token = settings.secret("consul_token", "CONSUL_HTTP_TOKEN")?.unwrap_or_default();
    let is_plain = !token.contains(char::is_control);
    ensure!(is_plain, "{}: it holds a control character", settings.place("consul_token"));
    let (server, place) = (fetcher.server("consul", Some(&url))?, shown_url(&url));
    if !token.is_empty() && server.client.travels_in_the_clear(&url) {
        (fetcher.warn)(&format!("{place}: the token travels without TLS; use https://"));
    }
    // In the URL, the token would end up in logs.
    let headers = Vec::from_iter((!token.is_empty()).then_some(("X-Consul-Token", token.trim())));
    let get = |mut url: Url, query: &[(&str, &str)]| {
        url.query_pairs_mut().extend_pairs(query);
        server.get(&url, &headers)
    };

    fetcher.download(place, &format!("{url} {token}"), "", |version| {
        // Consul ignores conditions. But this listing is tiny, and its index changes with every key.
        let mut parent = url.clone();
        parent.set_path(url.path().trim_end_matches('/'));
        let listing = get(parent, &[("keys", ""), ("separator", "/")])?;
        let index = header(&listing, "X-Consul-Index").filter(|_| listing.status() == 200);
        if index.is_some() && index == version {
            return Ok(Answer::Unchanged);
        }
        let reply = get(url.clone(), &[("recurse", "")])?;
        let is_filtered = header(&reply, "X-Consul-Results-Filtered-By-ACLs") == Some("true");
        ensure!(!is_filtered, "the token may read only some of the keys");
        let is_found = reply.status() != 404;
        let index = index.map(String::from);
        Ok(if is_found { Answer::New(reply.into_body(), index) } else { Answer::Missing })
    })
}
