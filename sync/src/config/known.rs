//! The keys of `nsscache.conf`: upstream's, those of CoreWeave's fork, and ours.

const GENERAL: &str = "source cache maps timestamp_dir lockfile files_dir files_cache_filename_suffix \
    files_local_automount_master min_id allow_privileged max_removed_percent max_key_bytes";

const LDAP: &str = "uri base filter scope bind_dn bind_password bind_password_file use_sasl sasl_mech \
    sasl_authzid timelimit retry_max retry_delay tls_starttls tls_require_cert tls_cacertdir \
    tls_cacertfile tls_certfile tls_keyfile ad use_rid offset uidattr uidregex groupregex rfc2307bis \
    rfc2307bis_alt nested_groups override_shell home_dir default_shell override_home_dir debug";

const SCIM: &str = "base_url auth_token auth_token_file users_endpoint groups_endpoint users_parameters \
    groups_parameters max_cursor_pages timeout verify_ssl retry_max retry_delay path_username path_uid \
    path_gid path_home_directory override_home_directory path_login_shell default_shell path_groupname \
    path_ssh_keys shadow_default_lstchg shadow_default_min shadow_default_max shadow_default_warn \
    shadow_default_inact shadow_default_expire shadow_default_flag";

/// The sections that nsscache knows. Those of maps that we lack do no harm until `maps` names them.
pub const SECTIONS: [&str; 8] =
    ["DEFAULT", "passwd", "group", "shadow", "sshkey", "netgroup", "automount", "suffix"];

pub fn keys() -> impl Iterator<Item = String> {
    let with_prefix = |(prefix, keys): (&'static str, &'static str)| {
        keys.split_whitespace().map(move |key| format!("{prefix}{key}"))
    };
    [("", GENERAL), ("ldap_", LDAP), ("scim_", SCIM)].into_iter().flat_map(with_prefix)
}

/// The known word that is nearest to `word`, unless `word` is known itself.
pub fn correction(word: &str, known: impl Iterator<Item = String>) -> Option<String> {
    known
        .min_by_key(|candidate| strsim::damerau_levenshtein(word, candidate))
        .filter(|nearest| nearest != word)
}
