//! The `ldap_tls_*` settings, and libldap's own where those are unset.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use nsscache_common::shown;
use nsscache_net::tls::{self, ClientConfig, Identity, Trust};

use crate::config::Settings;

/// Debian's, and everyone else's.
const SYSTEM_FILES: [&str; 2] = ["/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf"];

/// `TLS_REQCERT` is not among them: no other program's file switches our verification off.
const OPTIONS: [&str; 4] = ["TLS_CACERT", "TLS_CACERTDIR", "TLS_CERT", "TLS_KEY"];

/// As in libldap, the system's file cannot set these.
const OF_USERS: [&str; 2] = ["TLS_CERT", "TLS_KEY"];

pub fn config(settings: &Settings<'_>) -> Result<ClientConfig> {
    let libldaps = libldaps_options();
    let (ours, theirs) = (
        |key| settings.get(key).map(Path::new),
        |option| libldaps.get(option).map(PathBuf::as_path),
    );
    let demand = "ldap_tls_require_cert";
    let trust = match (
        settings.get(demand).unwrap_or("demand").to_lowercase().as_str(),
        [ours("ldap_tls_cacertfile"), ours("ldap_tls_cacertdir")],
    ) {
        ("never" | "allow", _) => Trust::Anyone,
        ("try" | "demand" | "hard", [None, None]) => {
            Trust::system_and(theirs("TLS_CACERT"), theirs("TLS_CACERTDIR"))
        }
        ("try" | "demand" | "hard", [file, folder]) => {
            Trust::only(file, folder).with_context(|| settings.place("ldap_tls_cacertfile"))?
        }
        (other, _) => bail!(
            "{}: {other:?} is none of never, allow, try, demand and hard",
            settings.place(demand)
        ),
    };
    let (place, files) = match ours("ldap_tls_certfile") {
        Some(certificate) => {
            (settings.place("ldap_tls_certfile"), Some((certificate, ours("ldap_tls_keyfile"))))
        }
        None => (
            "TLS_CERT".into(),
            theirs("TLS_CERT").map(|it| (it, ours("ldap_tls_keyfile").or(theirs("TLS_KEY")))),
        ),
    };
    let identity = files.map(|(certificate, key)| {
        let key = key.unwrap_or(certificate);
        Identity::read(certificate, key).with_context(|| {
            format!("{place}: {} with the key in {}", shown(certificate), shown(key))
        })
    });
    tls::client_config(trust, identity.transpose()?)
}

/// From the files and variables of ldap.conf(5), but for `./ldaprc`, which would let whoever can
/// write root's working folder choose whom we trust.
fn libldaps_options() -> BTreeMap<&'static str, PathBuf> {
    let mut options = BTreeMap::new();
    if env::var_os("LDAPNOINIT").is_some() {
        return options;
    }
    let in_home = |name: String| {
        let names = [name.clone(), format!(".{name}")];
        env::var_os("HOME")
            .into_iter()
            .flat_map(move |home| names.clone().map(|it| (Path::new(&home).join(it), true)))
    };
    let files = (SYSTEM_FILES.into_iter().map(|path| (path.into(), false)))
        .chain(in_home("ldaprc".into()))
        .chain(env::var_os("LDAPCONF").map(|path| (path.into(), false)))
        .chain(env::var("LDAPRC").into_iter().flat_map(in_home));
    for (path, is_users) in files {
        for line in String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).lines() {
            let Some((word, value)) = line.trim().split_once([' ', '\t']) else { continue };
            let option = OPTIONS.into_iter().find(|option| option.eq_ignore_ascii_case(word));
            options.extend(
                option
                    .filter(|it| is_users || !OF_USERS.contains(it))
                    .zip(Some(value.trim().into())),
            );
        }
    }
    let of_variable = |option| {
        Some((option, env::var_os(format!("LDAP{option}")).filter(|it| !it.is_empty())?.into()))
    };
    options.extend(OPTIONS.into_iter().filter_map(of_variable));
    options
}
