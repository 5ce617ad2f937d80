//! The keys of `nsscache.conf`: upstream's, those of CoreWeave's fork, and ours.

use nsscache_common::Map;

pub const DEFAULT: &str = "DEFAULT";

/// The section that rewrites automount locations.
pub const SUFFIX: &str = "suffix";

const GENERAL: &str = "source cache maps timestamp_dir lockfile files_dir files_cache_filename_suffix \
    files_local_automount_master min_id allow_privileged max_removed_percent max_key_bytes \
    max_run_seconds max_entries max_reply_bytes max_fetched_bytes follow_heartbeat_seconds \
    follow_reread_seconds shadow_ageing shadow_expire_zero_is_never subid_start subid_count subid_group \
    merge id_range name_suffix may_join_groups may_name_users_of may_take_ids_of keep_leavers \
    shared_homes history_days history_max_bytes automount_master_name name_case name_blank \
    name_format domain_name home_override home_fallback private_groups passwords passwords_realm \
    assign_ids avoid_names";

const LDAP: &str = "uri base filter scope bind_dn bind_password bind_password_file use_sasl sasl_mech \
    sasl_authzid timelimit retry_max retry_delay tls_starttls tls_require_cert tls_cacertdir \
    tls_cacertfile tls_certfile tls_keyfile ad use_rid offset uidattr uidregex groupregex rfc2307bis \
    rfc2307bis_alt nested_groups override_shell home_dir default_shell override_home_dir debug \
    disabled_filter allow_missing_account_control id_mapping idmap_range_min idmap_range_max \
    idmap_range_size idmap_default_domain_sid idmap_autorid_compat idmap_slices idmap_base_rid \
    discovery_domain site krb5_keytab krb5_principal access_filter hbac_base";

/// Each of these follows `ldap_attr_`.
const ATTRIBUTES: &str = "uid cn entryuuid uidnumber gidnumber objectsid sambasid primarygroupid gecos \
    homedirectory loginshell memberuid member uniquemember sshpublickey userpassword pwdlastset \
    shadowlastchange shadowmin shadowmax shadowwarning shadowinactive shadowexpire shadowflag \
    nsaccountlock logindisabled krbprincipalexpiration loginexpirationtime pwdendtime pwdstarttime \
    pwdaccountlockedtime useraccountcontrol accountexpires host accountstatus ak-active logonhours \
    mail userprincipalname organizationalstatus suspended";

const SCIM: &str = "base_url auth_token auth_token_file users_endpoint groups_endpoint users_parameters \
    groups_parameters max_cursor_pages timeout verify_ssl retry_max retry_delay path_username path_uid \
    path_gid path_home_directory override_home_directory path_login_shell default_shell path_groupname \
    path_ssh_keys shadow_default_lstchg shadow_default_min shadow_default_max shadow_default_warn \
    shadow_default_inact shadow_default_expire shadow_default_flag single_page tls_cacertfile \
    token_url client_id client_secret client_secret_file scope";

const ENTRA: &str = "tenant client_id client_secret client_secret_file graph_url login_url guests members_of \
    id_mapping delta_seconds default_shell timeout retry_max retry_delay tls_cacertfile";

const HTTP: &str = "passwd_url group_url shadow_url sshkey_url netgroup_url automount_base_url retry_max \
    retry_delay http_proxy tls_cacertfile";

const CONSUL: &str = "passwd_url group_url shadow_url token token_file datacenter retry_max retry_delay http_proxy tls_cacertfile";

/// S3 and GCS have the same keys.
const BUCKET: &str =
    "bucket passwd_object group_object shadow_object sshkey_object retry_max retry_delay";

/// An empty value of such a key counts as none, so that it cannot undo one in `[DEFAULT]`.
pub fn is_for_safety(key: &str) -> bool {
    const STARTS: &str = "max_ min_id ldap_attr_ ldap_disabled_filter ldap_access_filter ldap_tls_cacert \
        ldap_tls_require_cert ldap_tls_starttls scim_tls_cacert scim_verify_ssl http_tls_cacert consul_tls_cacert \
        entra_tls_cacert entra_members_of";
    STARTS.split_whitespace().any(|start| key.starts_with(start))
}

pub const SECRETS: [&str; 5] = [
    "ldap_bind_password",
    "scim_auth_token",
    "scim_client_secret",
    "entra_client_secret",
    "consul_token",
];

/// The maps that the key `maps` may name.
pub fn maps() -> impl Iterator<Item = Map> {
    Map::ALL.into_iter().filter(|&map| map.about().is_synced && !map.about().is_implied)
}

pub fn sections() -> impl Iterator<Item = String> {
    maps().map(Map::name).chain([DEFAULT, SUFFIX]).map(String::from)
}

pub fn keys() -> impl Iterator<Item = String> {
    let lists = [
        ("", GENERAL),
        ("ldap_", LDAP),
        ("ldap_attr_", ATTRIBUTES),
        ("scim_", SCIM),
        ("entra_", ENTRA),
        ("http_", HTTP),
        ("consul_", CONSUL),
        ("s3_", BUCKET),
        ("gcs_", BUCKET),
    ];
    lists
        .into_iter()
        .flat_map(|(prefix, keys)| keys.split_whitespace().map(move |key| format!("{prefix}{key}")))
}
