//! The `ldap_tls_*` settings, and libldap's own where those are unset.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::shown;
use nsscache_net::tls::{self, ClientConfig, Identity, Trust};

use crate::config::Settings;

/// The first is Debian's, and the second is that of other systems.
const SYSTEM_FILES: [&str; 2] = ["/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf"];

/// `TLS_REQCERT` is not among them: no other program's file switches our verification off.
const OPTIONS: [&str; 4] = ["TLS_CACERT", "TLS_CACERTDIR", "TLS_CERT", "TLS_KEY"];

/// As in libldap, the system's file cannot set these.
const USER_ONLY: [&str; 2] = ["TLS_CERT", "TLS_KEY"];

type Options = BTreeMap<&'static str, PathBuf>;

pub fn config(settings: &Settings<'_>) -> Result<ClientConfig> {
    let libldap = libldap_options();
    tls::client_config(trust(settings, &libldap)?, identity(settings, &libldap)?)
}

/// For a user's password. It has no client certificate, which a server could take in her place.
pub fn verifying_config(settings: &Settings<'_>) -> Result<ClientConfig> {
    let (trust, place) =
        (trust(settings, &libldap_options())?, settings.place("ldap_tls_require_cert"));
    ensure!(
        !matches!(trust, Trust::Anyone),
        "{place}: no password goes to a server that is not verified"
    );
    tls::client_config(trust, None)
}

fn trust(settings: &Settings<'_>, libldap: &Options) -> Result<Trust> {
    let key = "ldap_tls_require_cert";
    match settings.get(key).unwrap_or("demand").to_lowercase().as_str() {
        "never" | "allow" => return Ok(Trust::Anyone),
        "try" | "demand" | "hard" => {}
        it => {
            bail!("{}: {it:?} is none of never, allow, try, demand and hard", settings.place(key))
        }
    }
    let option = |name| libldap.get(name).map(PathBuf::as_path);
    let file_key = "ldap_tls_cacertfile";
    match [file_key, "ldap_tls_cacertdir"].map(|key| settings.get(key).map(Path::new)) {
        [None, None] => Ok(Trust::system_and(option("TLS_CACERT"), option("TLS_CACERTDIR"))),
        [file, folder] => Trust::only(file, folder).with_context(|| settings.place(file_key)),
    }
}

fn identity(settings: &Settings<'_>, libldap: &Options) -> Result<Option<Identity>> {
    let option = |name| libldap.get(name).map(PathBuf::as_path);
    let key = settings.get("ldap_tls_keyfile").map(Path::new);
    let (place, certificate, key) = match (settings.get("ldap_tls_certfile"), option("TLS_CERT")) {
        (Some(path), _) => (settings.place("ldap_tls_certfile"), Path::new(path), key),
        (None, Some(path)) => ("TLS_CERT".into(), path, key.or(option("TLS_KEY"))),
        (None, None) => return Ok(None),
    };
    let key = key.unwrap_or(certificate);
    let files = || format!("{place}: {} with the key in {}", shown(certificate), shown(key));
    Identity::read(certificate, key).with_context(files).map(Some)
}

/// Reads the files and variables of ldap.conf(5), but for `./ldaprc`, which would let whoever can
/// write root's working folder choose whom we trust.
fn libldap_options() -> Options {
    let mut options = Options::new();
    if env::var_os("LDAPNOINIT").is_some() {
        return options;
    }
    let in_home = |name: String| {
        let paths = |home| [name.clone(), format!(".{name}")].map(|it| Path::new(&home).join(it));
        env::var_os("HOME").map(paths).into_iter().flatten().map(|path| (path, true))
    };
    let files = (SYSTEM_FILES.into_iter().map(|path| (path.into(), false)))
        .chain(in_home("ldaprc".into()))
        .chain(env::var_os("LDAPCONF").map(|path| (path.into(), false)))
        .chain(env::var("LDAPRC").into_iter().flat_map(in_home));
    for (path, is_users) in files {
        for line in String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).lines() {
            let Some((word, value)) = line.trim().split_once([' ', '\t']) else { continue };
            let option = OPTIONS.into_iter().find(|option| option.eq_ignore_ascii_case(word));
            let option = option.filter(|it| is_users || !USER_ONLY.contains(it));
            options.extend(option.zip(Some(value.trim().into())));
        }
    }
    for option in OPTIONS {
        let value = env::var_os(format!("LDAP{option}")).filter(|it| !it.is_empty());
        options.extend(value.map(|it| (option, it.into())));
    }
    options
}
