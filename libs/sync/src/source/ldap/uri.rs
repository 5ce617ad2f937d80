//! The servers that `ldap_uri` names, as libldap reads it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

/// Debian's, and everyone else's.
const DEFAULT_SOCKETS: [&str; 2] = ["/var/run/slapd/ldapi", "/var/run/ldapi"];

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp { host: String, port: u16, starts_with_tls: bool },
    Socket(PathBuf),
}

/// Whatever follows the host, such as a DN, means nothing to a connection.
pub fn parse(uri: &str) -> Option<Address> {
    let uri = uri.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(uri);
    let (scheme, rest) = uri.split_once("://")?;
    let scheme = scheme.to_ascii_lowercase();
    let authority = rest.split(['/', '?']).next()?;
    let (starts_with_tls, usual_port) = match scheme.strip_prefix("url:").unwrap_or(&scheme) {
        "ldap" => (false, 389),
        "ldaps" => (true, 636),
        "ldapi" => return Some(Address::Socket(socket(rest, authority))),
        _ => return None,
    };
    let (host, port) = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => authority.split_at(authority.find(':').unwrap_or(authority.len())),
    };
    let port = if port.is_empty() { 0 } else { port.strip_prefix(':')?.parse().ok()? };
    let host = if host.is_empty() {
        "localhost".into()
    } else {
        percent_decode_str(host).decode_utf8().ok()?.into()
    };
    Some(Address::Tcp { host, port: if port == 0 { usual_port } else { port }, starts_with_tls })
}

/// libldap takes the path with its slashes escaped, and nsscache with them plain.
fn socket(rest: &str, authority: &str) -> PathBuf {
    match (authority, rest) {
        ("", "" | "/") => DEFAULT_SOCKETS
            .into_iter()
            .find(|path| Path::new(path).exists())
            .unwrap_or(DEFAULT_SOCKETS[0])
            .into(),
        ("", plain) => plain.into(),
        (escaped, _) => OsString::from_vec(percent_decode_str(escaped).collect()).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_names_its_server() {
        let tcp = |host: &str, port, starts_with_tls| {
            Some(Address::Tcp { host: host.into(), port, starts_with_tls })
        };
        let socket = Some(Address::Socket("/run/a".into()));
        for (uri, expected) in [
            ("ldaps://[::1]", tcp("::1", 636, true)),
            ("LDAP://[::1]:7/dc=a??sub", tcp("::1", 7, false)),
            ("<URL:ldap://:3890>", tcp("localhost", 3890, false)),
            ("ldap://my_host?x", tcp("my_host", 389, false)),
            ("ldapi://%2Frun%2Fa/", socket.clone()),
            ("ldapi:///run/a", socket),
            ("ldap://host:many", None),
            ("ldap://[::1", None),
            ("http://host", None),
        ] {
            assert_eq!(parse(uri), expected, "{uri}");
        }
    }
}
