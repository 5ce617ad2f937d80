//! Which entries are a domain's accounts, and their ids, names and homes.

use anyhow::{Result, bail};

use super::domain::{Domain, Provider};
use super::file::Setting;

/// Computers have this class too, and SSSD serves them.
const AD_USERS: &str = "(objectClass=user)";

/// Neither mailing lists nor builtin groups.
const AD_GROUPS: &str = "(objectClass=group)(groupType:1.2.840.113556.1.4.803:=-2147483648)(!(groupType:1.2.840.113556.1.4.803:=1))";

/// SSSD's key, and ours.
const ATTRIBUTES: [(&str, &str); 9] = [
    ("ldap_user_name", "ldap_attr_uid"),
    ("ldap_user_uid_number", "ldap_attr_uidNumber"),
    ("ldap_user_gid_number", "ldap_attr_gidNumber"),
    ("ldap_user_gecos", "ldap_attr_gecos"),
    ("ldap_user_home_directory", "ldap_attr_homeDirectory"),
    ("ldap_user_shell", "ldap_attr_loginShell"),
    ("ldap_user_principal", "ldap_attr_userPrincipalName"),
    ("ldap_user_shadow_expire", "ldap_attr_shadowExpire"),
    ("ldap_user_authorized_host", "ldap_attr_host"),
];

const RANGES: [&str; 5] = [
    "ldap_idmap_range_min",
    "ldap_idmap_range_max",
    "ldap_idmap_range_size",
    "ldap_idmap_default_domain_sid",
    "ldap_idmap_autorid_compat",
];

pub fn carry_over(domain: &mut Domain<'_>) -> Result<()> {
    let schema = match domain.provider {
        Provider::Ad => "ad".into(),
        Provider::Ipa => "ipa".into(),
        Provider::Ldap => domain.word("ldap_schema", "rfc2307"),
    };
    let is_mapped =
        schema == "ad" && domain.switch("ldap_id_mapping", domain.provider == Provider::Ad)?;
    searches(domain, &schema, is_mapped)?;
    if schema == "ad" {
        domain.set("ldap_ad", "true");
        domain.set("ldap_id_mapping", if is_mapped { "sssd" } else { "posix" });
        domain.copy(&Vec::from_iter(RANGES.map(|it| (it, it)).into_iter().filter(|_| is_mapped)));
    } else if schema != "rfc2307" {
        domain.of_groups.push(("ldap_rfc2307bis", "true".into()));
    }
    // The server works out all of her groups for these two, whatever the level.
    let is_flat =
        domain.get("ldap_group_nesting_level") == Some("0") && schema != "ad" && schema != "ipa";
    if schema != "rfc2307" && !is_flat {
        domain.of_groups.push(("ldap_nested_groups", "true".into()));
    }
    domain.copy(&ATTRIBUTES);
    keys(domain);
    let members = if schema == "rfc2307" { "ldap_attr_memberUid" } else { "ldap_attr_member" };
    let name = domain.get("ldap_group_name").or((schema != "ad").then_some("cn"));
    let gid = domain
        .get("ldap_group_gid_number")
        .or(domain.get("ldap_user_gid_number").map(|_| "gidNumber"));
    for (ours, value) in [
        ("ldap_attr_cn", name),
        ("ldap_attr_gidNumber", gid),
        (members, domain.get("ldap_group_member")),
    ] {
        domain.of_groups.extend(value.map(|it| (ours, it.into())));
    }
    id_limits(domain)?;
    names(domain)?;
    homes(domain);
    domain.copy(&[("auto_private_groups", "private_groups")]);
    Ok(())
}

/// A key that has opened nothing so far must not begin to.
fn keys(domain: &mut Domain<'_>) {
    let (key, services) = ("ldap_user_ssh_public_key", domain.conf.get("sssd", "services"));
    let usual = match domain.provider {
        Provider::Ad => None,
        Provider::Ipa => Some("ipaSshPubKey"),
        Provider::Ldap => Some("sshPublicKey"),
    };
    let served = domain
        .get(key)
        .or(usual)
        .filter(|_| services.is_some_and(|it| it.list().any(|it| it == "ssh")));
    if served.is_none() {
        domain.leave_out(key, "SSSD is not set to serve keys; to have them, name their attribute in ldap_attr_sshPublicKey");
    }
    domain.set("ldap_attr_sshPublicKey", served.unwrap_or("none"));
}

fn searches(domain: &mut Domain<'_>, schema: &str, is_mapped: bool) -> Result<()> {
    let root = base_of(&domain.dns_name());
    let (users, groups, below) = match schema {
        "ad" if is_mapped => (AD_USERS.into(), AD_GROUPS.into(), ["", ""]),
        "ad" => (format!("{AD_USERS}(uidNumber=*)"), AD_GROUPS.into(), ["", ""]),
        "ipa" => (
            "(objectClass=posixAccount)".into(),
            "(|(objectClass=posixGroup)(objectClass=ipaUserGroup))".into(),
            ["cn=users,cn=accounts,", "cn=groups,cn=accounts,"],
        ),
        _ => (
            String::from("(objectClass=posixAccount)"),
            String::from("(objectClass=posixGroup)"),
            ["", ""],
        ),
    };
    for (kind, default, below) in [("user", users, below[0]), ("group", groups, below[1])] {
        let keys = [format!("ldap_{kind}_search_base"), "ldap_search_base".into()];
        let [own, common] = keys.each_ref().map(|key| domain.setting(key));
        let default_base = format!("{below}{root}");
        let written = match own.or(common) {
            None if domain.provider == Provider::Ldap => {
                bail!("[domain/{}] needs ldap_search_base", domain.name)
            }
            found => found.map_or(&default_base, |it| &it.text),
        };
        // It may go on with `?SCOPE?FILTER`, and then with further bases.
        let mut parts = written.split('?').map(str::trim);
        let [base, scope, narrower] = [(); 3].map(|()| parts.next().unwrap_or_default());
        if parts.any(|it| !it.is_empty()) {
            domain.lacks_groups |= kind == "group";
            domain.leave_out(&keys[usize::from(own.is_none())], "only the first base is searched");
        }
        let class = domain
            .get(&format!("ldap_{kind}_object_class"))
            .map(|it| format!("(objectClass={})", escaped(it)));
        let name = domain.get(&format!("ldap_{kind}_name"));
        let name = name.unwrap_or(if schema == "ad" {
            "sAMAccountName"
        } else if kind == "user" {
            "uid"
        } else {
            "cn"
        });
        let hidden =
            domain.inherited("nss", &format!("filter_{kind}s")).into_iter().flat_map(Setting::list);
        let hidden = hidden
            .filter(|it| *it != "root")
            .flat_map(|it| [it].into_iter().chain(it.rsplit_once('@').map(|it| it.0)));
        let hidden = String::from_iter(hidden.map(|it| format!("(!({name}={}))", escaped(it))));
        domain.lacks_groups |= kind == "group" && !hidden.is_empty();
        let filter = format!("(&{}{}{hidden})", class.unwrap_or(default), bracketed(narrower));
        let scope = if scope.is_empty() { "sub".into() } else { scope.to_lowercase() };
        let section = if kind == "user" { &mut domain.settings } else { &mut domain.of_groups };
        section.extend([
            ("ldap_base", base.into()),
            ("ldap_scope", scope),
            ("ldap_filter", filter),
        ]);
    }
    Ok(())
}

fn id_limits(domain: &mut Domain<'_>) -> Result<()> {
    let number = |key| match domain.setting(key).map(|it| (it.text.parse::<u32>(), &it.place)) {
        Some((Err(_), place)) => bail!("{place}: not a number"),
        found => Ok(found.and_then(|it| it.0.ok()).filter(|&it| it > 0)),
    };
    let (min, max) = (number("min_id")?, number("max_id")?);
    domain.settings.extend(min.map(|min| ("min_id", min.to_string())));
    domain.settings.extend(max.map(|max| ("id_range", format!("{}-{max}", min.unwrap_or(1)))));
    Ok(())
}

fn names(domain: &mut Domain<'_>) -> Result<()> {
    domain.set("domain_name", domain.name);
    if domain.word("case_sensitive", if domain.provider == Provider::Ad { "false" } else { "true" })
        == "false"
    {
        domain.set("name_case", "lower");
    }
    domain.settings.extend(
        domain.conf.get("sssd", "override_space").map(|it| ("name_blank", it.text.clone())),
    );
    let has_suffix = domain.conf.get("sssd", "default_domain_suffix").is_some();
    if domain.switch("use_fully_qualified_names", has_suffix)? {
        let format =
            domain.inherited("sssd", "full_name_format").map_or("%1$s@%2$s", |it| &it.text);
        let format = format.replace("%1$s", "%u").replace("%2$s", "%d");
        if format.contains("%3$s") {
            domain.leave_out(
                "full_name_format",
                "in name_format, put the domain's flat name in place of FLAT",
            );
        }
        domain.set("name_format", format.replace("%3$s", "FLAT"));
    }
    Ok(())
}

fn homes(domain: &mut Domain<'_>) {
    let start = domain.inherited("nss", "homedir_substring").map_or("%H", |it| &it.text);
    let [for_all, fallback, shell_for_all, shell] =
        ["override_homedir", "fallback_homedir", "override_shell", "default_shell"]
            .map(|key| domain.inherited("nss", key).map(|it| it.text.replace("%H", start)));
    // The provider's own default beats `[nss]`.
    let is_overruled = domain.provider == Provider::Ad && domain.get("fallback_homedir").is_none();
    let fallback = if is_overruled { Some("/home/%d/%u".into()) } else { fallback };
    let home = for_all.map(|it| ("home_override", it)).or(fallback.map(|it| ("home_fallback", it)));
    let shell = shell_for_all
        .map(|it| ("ldap_override_shell", it))
        .or(shell.map(|it| ("ldap_default_shell", it)));
    domain.settings.extend(home.into_iter().chain(shell));
}

pub fn base_of(dns_name: &str) -> String {
    Vec::from_iter(dns_name.split('.').map(|it| format!("dc={it}"))).join(",")
}

pub fn bracketed(filter: &str) -> String {
    if filter.is_empty() || filter.starts_with('(') { filter.into() } else { format!("({filter})") }
}

fn escaped(value: &str) -> String {
    value
        .chars()
        .map(|it| if r"\*()".contains(it) { format!("\\{:02x}", it as u8) } else { it.into() })
        .collect()
}
