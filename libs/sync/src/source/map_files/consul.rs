//! A recursive listing of Consul's keys.

use anyhow::{Result, ensure};
use nsscache_net::http::{Reply, header};
use url::Url;

use super::download::{Answer, Fetcher, File, shown_url};

pub fn get(fetcher: &Fetcher<'_>) -> Result<File> {
    let settings = &fetcher.settings;
    let mut url = fetcher.url(&format!("consul_{}_url", settings.map.name()))?;
    url.query_pairs_mut().append_pair("dc", settings.get("consul_datacenter").unwrap_or("dc1"));
    let token = settings.secret("consul_token", "CONSUL_HTTP_TOKEN")?.unwrap_or_default();
    ensure!(
        !token.contains(char::is_control),
        "{}: it holds a control character",
        settings.place("consul_token")
    );
    let server = fetcher.server("consul", Some(&url), None)?;
    if !token.is_empty() && server.client.travels_in_the_clear(&url) {
        (fetcher.warn)(&format!(
            "{}: the token travels without TLS; use https://",
            shown_url(&url)
        ));
    }
    // In the URL, it would end up in logs.
    let headers = Vec::from_iter((!token.is_empty()).then_some(("X-Consul-Token", token.trim())));
    let get = |mut url: Url, query: &[(&str, &str)]| {
        url.query_pairs_mut().extend_pairs(query);
        server.get(&url, &headers)
    };
    let index_in = |reply: &Reply| {
        header(reply, "X-Consul-Index").filter(|_| reply.status() == 200).map(String::from)
    };

    fetcher.unless_kept((shown_url(&url), &format!("{url} {token}"), ""), |version| {
        // Consul heeds no condition. But this listing is one word long, and its index moves with every key below.
        let mut above = url.clone();
        above.set_path(url.path().trim_end_matches('/'));
        let index = index_in(&get(above, &[("keys", ""), ("separator", "/")])?);
        if index.is_some() && index.as_deref() == version {
            return Ok(Answer::Unchanged);
        }
        let reply = get(url.clone(), &[("recurse", "")])?;
        ensure!(
            header(&reply, "X-Consul-Results-Filtered-By-ACLs") != Some("true"),
            "the token may read only some of the keys"
        );
        Ok(if reply.status() == 404 {
            Answer::Missing
        } else {
            Answer::New(reply.into_body(), index)
        })
    })
}
