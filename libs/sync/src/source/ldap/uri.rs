//! The servers that `ldap_uri` names, as libldap reads it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

/// The first is Debian's, and the second is that of other systems.
const DEFAULT_SOCKETS: [&str; 2] = ["/var/run/slapd/ldapi", "/var/run/ldapi"];

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp { host: String, port: u16, is_ldaps: bool },
    Socket(PathBuf),
}

/// Whatever follows the host, such as a DN, means nothing to a connection.
pub fn parse(uri: &str) -> Option<Address> {
    let uri = uri.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(uri);
    let (scheme, rest) = uri.split_once("://")?;
    let scheme = scheme.to_ascii_lowercase();
    let authority = rest.split(['/', '?']).next()?;
    let (is_ldaps, default_port) = match scheme.strip_prefix("url:").unwrap_or(&scheme) {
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
    let host = if host.is_empty() { "localhost" } else { host };
    let host = percent_decode_str(host).decode_utf8().ok()?.into();
    Some(Address::Tcp { host, port: if port == 0 { default_port } else { port }, is_ldaps })
}

/// libldap takes the path with its slashes escaped, and nsscache with them plain.
fn socket(rest: &str, authority: &str) -> PathBuf {
    let existing = || DEFAULT_SOCKETS.into_iter().find(|path| Path::new(path).exists());
    match (authority, rest) {
        ("", "" | "/") => existing().unwrap_or(DEFAULT_SOCKETS[0]).into(),
        ("", plain) => plain.into(),
        (escaped, _) => OsString::from_vec(percent_decode_str(escaped).collect()).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_names_its_server() {
        let tcp =
            |host: &str, port, is_ldaps| Some(Address::Tcp { host: host.into(), port, is_ldaps });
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
