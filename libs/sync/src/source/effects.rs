//! Where each key of the configuration counts, so that none is accepted and then passed over in silence.

use nsscache_common::Map::{self, Automount, Group, Host, Passwd, Shadow, Sshkey, Subgid, Subuid};

use super::plan::{self, Service, Source};
use crate::Progress;
use crate::config::{Config, DEFAULT, SUFFIX, Settings, Written};

/// Each list of a source's keys is read only for these maps, and its other keys for all. A final `*` stands for any ending.
const LDAP: [(&str, &[Map]); 9] = [
    ("debug", &[]),
    ("ad", &[Passwd, Group, Shadow]),
    (
        "use_rid offset id_mapping idmap_* uidattr attr_entryuuid attr_gidnumber attr_objectsid attr_sambasid",
        &[Passwd, Group],
    ),
    ("groupregex rfc2307bis* attr_cn attr_member* attr_uniquemember", &[Group]),
    ("attr_shadowexpire", &[Passwd, Shadow]),
    ("attr_shadow* attr_userpassword attr_pwdlastset", &[Shadow]),
    ("attr_sshpublickey", &[Sshkey]),
    ("attr_host", &[Host]),
    (
        "attr_* disabled_filter access_filter hbac_base allow_missing_account_control uidregex override_* default_shell home_dir",
        &[Passwd],
    ),
];

const SCIM: [(&str, &[Map]); 6] = [
    ("users_*", &[Passwd, Shadow, Sshkey]),
    ("groups_* path_groupname", &[Group]),
    ("path_username path_gid", &[Passwd, Group]),
    ("shadow_*", &[Shadow]),
    ("path_ssh_keys", &[Sshkey]),
    ("path_* override_* default_shell", &[Passwd]),
];

/// These are read with the users.
const OF_USERS: &str = "max_run_seconds max_entries max_reply_bytes max_fetched_bytes follow_* id_range name_suffix \
    may_* keep_leavers shared_homes name_* domain_name home_* private_groups passwords* assign_ids avoid_names";

/// A merged file has no say in these.
const OF_THE_FIRST: &str = "lockfile history_* files_* timestamp_dir follow_reread_seconds keep_leavers subid_* automount_*";

/// The first keys count for nothing while the second is on, or has a value.
const OVERRIDDEN: [(&str, &str); 12] = [
    ("scim_auth_token*", "scim_token_url"),
    ("ldap_offset", "ldap_id_mapping"),
    ("home_fallback", "home_override"),
    (
        "ldap_uidattr ldap_uidregex ldap_use_rid ldap_attr_uidnumber ldap_attr_gidnumber ldap_attr_sambasid",
        "ldap_ad",
    ),
    ("ldap_attr_uidnumber ldap_attr_gidnumber", "ldap_use_rid"),
    ("ldap_groupregex ldap_rfc2307bis_alt", "ldap_ad"),
    ("ldap_groupregex ldap_rfc2307bis_alt", "ldap_rfc2307bis"),
    ("ldap_groupregex", "ldap_rfc2307bis_alt"),
    ("ldap_bind_*", "ldap_use_sasl"),
    ("ldap_default_shell ldap_attr_loginshell", "ldap_override_shell"),
    ("ldap_home_dir ldap_attr_homedirectory", "ldap_override_home_dir"),
    ("scim_path_home_directory", "scim_override_home_directory"),
];

/// The first keys count only then.
const DEPENDENT: [(&str, &str); 8] = [
    ("avoid_names", "assign_ids"),
    ("scim_client_* scim_scope", "scim_token_url"),
    ("ldap_idmap_*", "ldap_id_mapping"),
    ("passwords_realm", "passwords"),
    ("ldap_sasl_* ldap_krb5_*", "ldap_use_sasl"),
    ("ldap_bind_password*", "ldap_bind_dn"),
    ("ldap_attr_sambasid", "ldap_use_rid"),
    ("ldap_attr_pwdlastset", "ldap_ad"),
];

/// One directory's settings, as a run of all its maps reads them.
struct Reading<'a> {
    config: &'a Config,
    first: &'a Config,
    /// Each source with a map that it is asked for, and the settings for that.
    fetches: Vec<(Source, Map, Settings<'a>)>,
}

/// Names each key that changes nothing where it stands. Sites keep the sections of maps that they have
/// switched off, so those get no warning.
pub fn report_keys_without_effect(first: &Config, progress: &dyn Progress) {
    for reading in first.directories().filter_map(|config| Reading::of(config, first)) {
        for key in &reading.config.written() {
            let Some(warning) = reading.warning(key) else { continue };
            let Written { section, place, .. } = key;
            let is_off = Map::named(section).is_some_and(|it| !reading.config.has_map(it));
            match is_off && *section != Passwd.name() {
                true => {
                    progress.tell(&format!("{place} has no effect, since `maps` lacks {section}"))
                }
                false => progress.warn(&warning),
            }
        }
    }
}

impl<'a> Reading<'a> {
    /// It is `None` for a configuration that fails the run anyway.
    fn of(config: &'a Config, first: &'a Config) -> Option<Self> {
        let mut fetches = Vec::new();
        for (source, request) in plan::for_directory(config, first, &first.maps(&[]).ok()?).ok()? {
            let of_users = |it: Settings<'a>| {
                (source, if matches!(source, Source::Files(_)) { it.map } else { Passwd }, it)
            };
            fetches.extend(request.users.map(of_users));
            fetches.extend(request.maps.iter().map(|&map| (source, map, config.settings(map))));
        }
        Some(Self { config, first, fetches })
    }

    fn warning(&self, &Written { section, key, text, ref place }: &Written<'_>) -> Option<String> {
        let warning = |why: String| Some(format!("{place} has no effect in [{section}]: {why}"));
        let text = text.trim_matches(['"', '\'']);
        if section == SUFFIX {
            let is_used =
                self.is_first() && self.config.has_map(Automount) && self.config.rewrite.is_some();
            let counts = is_used && matches!(key, "prefix" | "suffix");
            return warning("that takes a prefix and a suffix, for the automount map".into())
                .filter(|_| !counts && !text.is_empty());
        }
        let readers = self.readers(key);
        let is_own = |it: &&Settings<'_>| it.place(key) == *place;
        let own = Vec::from_iter(readers.iter().filter(is_own).map(|it| why_passed_over(key, it)));
        if !own.is_empty() {
            return warning(own.into_iter().collect::<Option<Vec<_>>>()?.swap_remove(0));
        }
        // A default may be overridden everywhere, and a repeated value is in force all the same.
        let is_repeated = readers.iter().any(|it| it.get(key) == Some(text));
        match readers.first() {
            _ if is_repeated => None,
            Some(_) if !self.is_first() && is_among(key, OF_THE_FIRST) => {
                warning("that is for the first directory to say".into())
            }
            Some(_) if section == DEFAULT => None,
            Some(reader) => warning(format!("it counts in [{}] and [DEFAULT]", reader.map.name())),
            None => warning("none of these maps and sources reads it".into()),
        }
    }

    fn is_first(&self) -> bool {
        std::ptr::eq(self.config, self.first)
    }

    /// The settings in which something looks for `key`.
    fn readers(&self, key: &str) -> Vec<Settings<'a>> {
        let is = |keys| is_among(key, keys);
        let config = if is(OF_THE_FIRST) { self.first } else { self.config };
        let is_written = |&map: &Map| {
            config.has_map(map)
                && !map.about().is_implied
                && (map.about().is_of_accounts || std::ptr::eq(config, self.first))
        };
        let of = |maps: &[Map]| {
            Vec::from_iter(maps.iter().copied().filter(is_written).map(|it| config.settings(it)))
        };
        let users = vec![config.user_settings()];
        match key {
            "maps" | "merge" | "lockfile" | "history_days" | "history_max_bytes" => {
                vec![config.settings(Passwd)]
            }
            _ if is("may_*") && self.first.merged.is_empty() => Vec::new(),
            _ if is(OF_USERS) => users,
            "min_id" | "allow_privileged" => [users, of(&[Group])].concat(),
            "ldap_nested_groups" => of(&[Group]),
            "max_key_bytes" => of(&[Sshkey]),
            "shadow_ageing" | "shadow_expire_zero_is_never" => of(&[Shadow]),
            "files_local_automount_master" | "automount_master_name" => of(&[Automount]),
            _ if is("subid_*") => {
                of(&[Subuid, Subgid]).into_iter().filter(|it| !it.has_own_ldap_search()).collect()
            }
            "files_cache_filename_suffix" => {
                of(&[Passwd, Group, Shadow, Sshkey, Host, Map::Netgroup, Automount])
            }
            "files_dir" | "timestamp_dir" | "max_removed_percent" => of(&Map::ALL),
            _ => self
                .fetches
                .iter()
                .filter(|it| reads(key, it.0, it.1, config))
                .map(|it| it.2)
                .collect(),
        }
    }
}

fn reads(key: &str, source: Source, map: Map, config: &Config) -> bool {
    let (prefix, table) = match source {
        Source::Ldap => ("ldap_", &LDAP[..]),
        Source::Scim => ("scim_", &SCIM[..]),
        Source::Entra if key.starts_with("ldap_idmap_") => return true,
        Source::Entra => ("entra_", &[("*", &[Passwd][..])][..]),
        Source::Files(Service::Http) => ("http_", &[][..]),
        Source::Files(Service::S3) => ("s3_", &[][..]),
        Source::Files(Service::Gcs) => ("gcs_", &[][..]),
        Source::Files(Service::Consul) => ("consul_", &[][..]),
    };
    let Some(rest) = key.strip_prefix(prefix) else { return matches!(key, "source" | "cache") };
    match table.iter().find(|(keys, _)| is_among(rest, keys)) {
        Some(_) if (rest, map) == ("attr_shadowexpire", Passwd) => !config.has_map(Shadow),
        Some((_, maps)) => maps.contains(&map),
        None if matches!(source, Source::Files(_))
            && (rest.ends_with("_url") || rest.ends_with("_object")) =>
        {
            rest.starts_with(map.name())
        }
        None => !(map == Automount && matches!(rest, "filter" | "scope")),
    }
}

fn why_passed_over(key: &str, settings: &Settings<'_>) -> Option<String> {
    let is_on = |key: &str| settings.switch(key, false).unwrap_or(true);
    if settings.is_of_entra() && key.starts_with("ldap_idmap_") {
        return (!is_on("entra_id_mapping")).then(|| "it needs entra_id_mapping".into());
    }
    let of_other_mappings = match settings.get("ldap_id_mapping").map(str::to_lowercase).as_deref()
    {
        Some("posix") if is_among(key, "ldap_attr_uidnumber ldap_attr_gidnumber") => return None,
        Some("posix") => "ldap_idmap_*",
        Some("rid") => {
            "ldap_idmap_range_size ldap_idmap_default_* ldap_idmap_autorid_* ldap_idmap_slices"
        }
        Some(_) => "ldap_idmap_base_rid",
        None => "",
    };
    if is_among(key, of_other_mappings) {
        return Some("it is for another ldap_id_mapping".into());
    }
    if is_among(key, "ldap_site ldap_discovery_domain")
        && !settings.get("ldap_uri")?.contains("_srv_")
    {
        return Some("it needs _srv_ in ldap_uri".into());
    }
    let own_file = format!("{key}_file");
    let overriding =
        OVERRIDDEN.iter().filter(|it| is_among(key, it.0)).map(|it| it.1).chain([&*own_file]);
    let overridden =
        overriding.filter(|other| is_on(other)).map(|other| format!("{other} overrides it"));
    let lacking = DEPENDENT.iter().filter(|it| is_among(key, it.0) && !is_on(it.1));
    // A switch that is off asks for nothing.
    overridden.chain(lacking.map(|it| format!("it needs {}", it.1))).next().filter(|_| is_on(key))
}

fn is_among(key: &str, keys: &str) -> bool {
    keys.split_whitespace()
        .any(|it| it.strip_suffix('*').map_or(it == key, |start| key.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[derive(Default)]
    struct Heard(Mutex<Vec<String>>);

    impl Progress for Heard {
        fn warn(&self, message: &str) {
            self.0.lock().unwrap().push(message.into());
        }

        fn tell(&self, message: &str) {
            self.warn(&format!("note: {message}"));
        }
    }

    fn warnings(text: &str) -> Vec<String> {
        let heard = Heard::default();
        report_keys_without_effect(&Config::parse(text, "conf".into()).unwrap(), &heard);
        heard.0.into_inner().unwrap()
    }

    #[test]
    fn a_key_counts_where_it_stands_or_the_warning_says_why_not() {
        let start = "[DEFAULT]\nsource = ldap\nmaps = passwd, group, shadow, sshkey, host, automount, subuid\nmin_id = 5000\n";
        for (rest, expected) in [
            ("[passwd]\nldap_disabled_filter = (a=b)\nldap_attr_host = x\nmax_entries = 9", ""),
            (
                "[group]\nmin_id = 100\nldap_nested_groups = on\nldap_uri = x\n[shadow]\nmin_id = 5000",
                "",
            ),
            ("ldap_ad = on\nldap_use_rid = off\nldap_base = a\n[passwd]\nldap_base = b", ""),
            (
                "ldap_debug = %(ldap_sasl_mech)s\nldap_sasl_mech = x",
                "conf:5: ldap_debug has no effect in [DEFAULT]",
            ),
            (
                "[sshkey]\nldap_disabled_filter = (a=b)",
                "ldap_disabled_filter has no effect in [sshkey]: it counts in [passwd]",
            ),
            ("[shadow]\nmin_id = 1", "it counts in [passwd]"),
            ("[passwd]\nldap_rfc2307bis = on", "it counts in [group]"),
            ("[passwd]\nldap_attr_shadowExpire = end", "it counts in [shadow]"),
            ("[group]\nmax_run_seconds = 9", "it counts in [passwd]"),
            ("[group]\nmaps = passwd", "it counts in [passwd]"),
            ("[automount]\nldap_filter = (a=b)", "ldap_filter has no effect in [automount]"),
            ("[subuid]\nldap_base = a\nsubid_count = 9", "subid_count has no effect"),
            (
                "[netgroup]\nldap_base = a",
                "note: conf:6: ldap_base has no effect, since `maps` lacks netgroup",
            ),
            ("scim_base_url = x", "none of these maps and sources"),
            ("may_join_groups = lab", "none of these maps and sources"),
            (
                "[sshkey]\nsource = http\nhttp_sshkey_url = x\nhttp_group_url = y",
                "http_group_url has no effect",
            ),
            (
                "[sshkey]\nsource = scim\nscim_path_ssh_keys = x\nscim_groups_endpoint = y",
                "scim_groups_endpoint has no",
            ),
            ("ldap_bind_password = x", "it needs ldap_bind_dn"),
            (
                "ldap_bind_dn = a\nldap_bind_password = x\nldap_bind_password_file = y",
                "ldap_bind_password_file overrides it",
            ),
            ("ldap_ad = on\nldap_uidregex = x", "ldap_ad overrides it"),
            ("[suffix]\nprefix = \"\"\nsuffix = ''", ""),
            ("[suffix]\nsuffix = x", "suffix has no effect in [suffix]"),
        ] {
            let found = warnings(&format!("{start}{rest}"));
            let is_right = found.len() == usize::from(!expected.is_empty())
                && found.concat().contains(expected);
            assert!(is_right, "{rest}: {found:?}");
        }
    }

    #[test]
    fn no_example_has_a_key_without_effect() {
        let examples = examples_shipped();
        assert!(examples.len() >= 5);
        for text in examples {
            assert_eq!(warnings(&text), [""; 0]);
        }
    }

    fn examples_shipped() -> Vec<String> {
        let files =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/examples"))
                .unwrap();
        let texts = files.map(|it| std::fs::read_to_string(it.unwrap().path()).unwrap());
        texts.filter(|it| it.contains("[DEFAULT]")).collect()
    }
}
