//! `_srv_` in `ldap_uri`: the domain's servers as DNS has them, those of this machine's site first.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_net::srv::{self, Target};

use super::entry::Entry;
use super::search::Search;
use super::session::Session;
use super::uri::Address;
use super::{dn, filter};
use crate::config::Settings;
use crate::source::bounds::Bounds;

pub const WORD: &str = "_srv_";

const PING_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PINGS: usize = 3;

pub fn uris(settings: &Settings<'_>, bounds: &Bounds) -> Result<Vec<String>> {
    let of_base = dn::domain(&dn::normal(settings.required("ldap_base")?.as_bytes()));
    let domain =
        settings.get("ldap_discovery_domain").map_or(String::from_utf8_lossy(&of_base), Into::into);
    let domain = domain.trim_end_matches('.').to_lowercase();
    ensure!(is_a_dns_name(&domain), "{domain:?} is no domain; set ldap_discovery_domain");
    let machine = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    // TLS and Kerberos prove only that a server is the one that DNS has named.
    let servers = |name: String| {
        let is_inside =
            |it: &Target| is_a_dns_name(&it.host) && it.host.ends_with(&format!(".{domain}"));
        anyhow::Ok(Vec::from_iter(srv::look_up(&name, &machine)?.into_iter().filter(is_inside)))
    };
    let name = format!("_ldap._tcp.{domain}");
    let mut all = servers(name.clone())?;
    ensure!(!all.is_empty(), "{name} names no server within {domain}");
    let asked = all.iter().take(if settings.switch("ldap_ad", false)? { MAX_PINGS } else { 0 });
    let site = settings.get("ldap_site").map(String::from);
    let site =
        site.or_else(|| asked.into_iter().find_map(|it| ask_for_site(it, &domain, bounds).ok()));
    if let Some(site) = site.filter(|it| is_a_dns_name(it)) {
        let near = servers(format!("_ldap._tcp.{site}._sites.{domain}"))?;
        all.sort_by_key(|it| {
            near.iter().position(|near| near.host == it.host).unwrap_or(usize::MAX)
        });
    }
    Ok(all.iter().map(|Target { host, port, .. }| format!("ldap://{host}:{port}")).collect())
}

fn is_a_dns_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it))
}

/// A controller tells anybody the site that her address is in: the "LDAP ping" of MS-ADTS 6.3.3.
fn ask_for_site(server: &Target, domain: &str, bounds: &Bounds) -> Result<String> {
    let address = Address::Tcp { host: server.host.clone(), port: server.port, is_ldaps: false };
    let filter = filter::parse(&format!(r"(&(DnsDomain={domain})(NtVer=\06\00\00\00))"))?;
    let mut session = Session::open(&address, (None, false), Some(PING_TIMEOUT), bounds)
        .ok()
        .context("no answer")?;
    let read = |it: &Entry<'_>| client_site(it.first("Netlogon")?);
    let site = session.sample(&Search { filter, ..Search::of_entry(b"") }, "Netlogon", read);
    session.close();
    site.flatten().context("no site")
}

/// It is the eighth of the names that follow the head. They are packed as in DNS, and a site has one label.
fn client_site(reply: &[u8]) -> Option<String> {
    const HEAD_BYTES: usize = 24;
    const POINTER: u8 = 0xc0;
    let mut rest = reply.get(HEAD_BYTES..)?;
    for _ in 0..7 {
        while let length @ 1.. = *rest.split_off_first()? {
            rest = rest.get(if length >= POINTER { 1 } else { length.into() }..)?;
            if length >= POINTER {
                break;
            }
        }
    }
    if let &[high @ POINTER..=u8::MAX, low, ..] = rest {
        rest = reply.get(u16::from_be_bytes([high - POINTER, low]).into()..)?;
    }
    let length = usize::from(*rest.split_off_first()?);
    String::from_utf8(rest.get(..length)?.into()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_site_is_read_whether_it_is_written_out_or_pointed_to() {
        let start =
            [&[0; 24][..], b"\x02ad\x04test\0\xc0\x18\x02dc\xc0\x18\x02AD\0\x02DC\0\0\x03Hub\0"]
                .concat();
        let site = |end: &[u8]| client_site(&[&start, end].concat());
        assert_eq!(site(b"\x04Oslo\0").as_deref(), Some("Oslo"));
        assert_eq!(site(b"\xc0\x31").as_deref(), Some("Hub"));
        assert_eq!(
            [site(b"\xc0\xff"), site(b"\x04Os"), client_site(&start[..30])],
            [None, None, None]
        );
    }
}
