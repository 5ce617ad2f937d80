//! The proxy variables, as curl reads them. `ureq` would take any of them for any scheme.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use url::Url;

/// The variable that names the proxy for `url`, and the proxy's URL, given what each variable holds.
pub fn for_url(
    url: &Url,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<(&'static str, String)>> {
    let first_set = |names: &[&'static str]| {
        names.iter().find_map(|&name| Some((name, variable(name).filter(|it| !it.is_empty())?)))
    };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if first_set(&["no_proxy", "NO_PROXY"]).is_some_and(|(_, list)| is_exempt(host, &list)) {
        return Ok(None);
    }
    // A web server sets HTTP_PROXY from a request's header, so that spelling does not count.
    let of_scheme: &[_] =
        if url.scheme() == "https" { &["https_proxy", "HTTPS_PROXY"] } else { &["http_proxy"] };
    let Some((name, proxy)) = first_set(of_scheme).or(first_set(&["all_proxy", "ALL_PROXY"]))
    else {
        return Ok(None);
    };
    let (scheme, rest) = proxy.split_once("://").unwrap_or(("http", &proxy));
    // Under a scheme that `Url` does not know, it keeps a port that is the usual one.
    let parsed =
        Url::parse(&format!("proxy://{rest}")).with_context(|| format!("${name} is not a URL"))?;
    let port =
        parsed.port().unwrap_or(if scheme.eq_ignore_ascii_case("https") { 443 } else { 1080 });
    let authority = &parsed[url::Position::BeforeUsername..url::Position::AfterHost];
    Ok(Some((name, format!("{scheme}://{authority}:{port}"))))
}

fn is_exempt(host: &str, list: &str) -> bool {
    let exempts = |entry: &str| match host.parse::<IpAddr>() {
        Ok(address) => {
            entry.parse() == Ok(address)
                || entry.parse::<IpNet>().is_ok_and(|it| it.contains(&address))
        }
        Err(_) => {
            let (host, domain) =
                (host.trim_end_matches('.'), entry.trim_matches('.').to_lowercase());
            host.strip_suffix(&domain).is_some_and(|start| start.is_empty() || start.ends_with('.'))
        }
    };
    list == "*" || list.split([',', ' ', '\t']).filter(|entry| !entry.is_empty()).any(exempts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variable_counts_where_it_does_for_curl() {
        for (url, variables, expected) in [
            ("https://a.org", "https_proxy=s:1;HTTPS_PROXY=S:1;ALL_PROXY=A:1", "http://s:1"),
            (
                "https://a.org",
                "https_proxy=;http_proxy=p:1;ALL_PROXY=socks5h://u:pw@x",
                "socks5h://u:pw@x:1080",
            ),
            ("https://a.org", "http_proxy=p:1", ""),
            ("http://a.org", "HTTP_PROXY=p:1;https_proxy=s:1", ""),
            ("http://a.org", "http_proxy=http://p:80/", "http://p:80"),
            ("https://b.a.org", "all_proxy=p:1;no_proxy=x, A.org", ""),
            ("https://a.org", "all_proxy=p:1;NO_PROXY=.a.org", ""),
            ("https://ba.org", "all_proxy=p:1;no_proxy=a.org;NO_PROXY=*", "http://p:1"),
            ("https://10.1.2.3", "all_proxy=p:1;no_proxy=10.0.0.0/8", ""),
            ("https://10.1.2.3", "all_proxy=p:1;no_proxy=2.3", "http://p:1"),
            ("https://[::1]", "all_proxy=p:1;no_proxy=::1", ""),
        ] {
            let variable = |name: &str| {
                variables
                    .split(';')
                    .find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
                    .map(String::from)
            };
            let found = for_url(&url.parse().unwrap(), variable).unwrap();
            assert_eq!(found.unwrap_or_default().1, expected, "{url} with {variables}");
        }
    }
}
