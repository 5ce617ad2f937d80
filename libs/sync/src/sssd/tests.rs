use std::collections::BTreeMap;
use std::fs;

use nsscache_common::Map;
use nsscache_generation::policy::Policy;

use super::*;
use crate::config::Config;
use crate::progress::Progress;
use crate::report_keys_without_effect;

const AD: &str = "id_provider = ad\n";
const LDAP: &str = "id_provider = ldap\nldap_uri = ldaps://a\nldap_search_base = dc=a\n";

struct Strict;

impl Progress for Strict {
    fn warn(&self, message: &str) {
        panic!("{message}");
    }
}

/// What it writes has to be sound, and each key has to count.
fn imported(domain: &str) -> (Import, Config, String) {
    let mut conf = SssdConf::default();
    conf.add("sssd.conf", &format!("[sssd]\ndomains = ad.test\n[domain/ad.test]\n{domain}"))
        .unwrap();
    let import = Import::of(&conf, Path::new("/out")).unwrap();
    let text = |end| import.files.iter().find(|it| it.path.ends_with(end)).unwrap().text.clone();
    let (config, policy) =
        (Config::parse(&text("nsscache.conf"), "conf".into()).unwrap(), text("sssd.toml"));
    assert_eq!(config.warnings, [""; 0]);
    report_keys_without_effect(&config, &Strict);
    Policy::new("", BTreeMap::from([("sssd.toml".into(), policy.clone())])).unwrap();
    (import, config, Vec::from_iter(policy.lines().skip(1).filter(|it| !it.is_empty())).join("; "))
}

#[test]
fn sssds_defaults_and_its_settings_become_ours() {
    for (domain, key, expected) in [
        (AD, "ldap_uri", "_srv_"),
        (AD, "ldap_base", "dc=ad,dc=test"),
        (AD, "ldap_id_mapping", "sssd"),
        (AD, "name_case", "lower"),
        (AD, "passwords_realm", "AD.TEST"),
        (AD, "ldap_krb5_keytab", "/etc/krb5.keytab"),
        (
            &format!("{AD}ad_server = a, _srv_\nad_backup_server = b"),
            "ldap_uri",
            "ldap://a _srv_ ldap://b",
        ),
        (
            &format!("{AD}ldap_id_mapping = False\nldap_user_uid_number = id"),
            "ldap_id_mapping",
            "posix",
        ),
        (&format!("{AD}use_fully_qualified_names = True"), "name_format", "%u@%d"),
        (
            &format!("{AD}override_homedir = %H/%u%%\n[nss]\nhomedir_substring = /u"),
            "home_override",
            "/u/%u%%",
        ),
        ("id_provider = ipa\naccess_provider = ipa", "ldap_hbac_base", "dc=ad,dc=test"),
        (LDAP, "passwords", "ldap"),
        (LDAP, "ldap_attr_sshpublickey", "none"),
        (&format!("{LDAP}[sssd]\nservices = nss, ssh"), "ldap_attr_sshpublickey", "sshPublicKey"),
        (
            &format!("{LDAP}ldap_user_search_base = ou=p?one?(a=b)\nfilter_users = root, x*"),
            "ldap_filter",
            r"(&(objectClass=posixAccount)(a=b)(!(uid=x\2a)))",
        ),
    ] {
        assert_eq!(imported(domain).1.settings(Map::Passwd).get(key), Some(expected), "{domain}");
    }
}

#[test]
fn each_access_rule_has_its_counterpart() {
    let by_ad = format!(
        "{AD}access_provider = ad\nad_gpo_access_control = permissive\nad_access_filter = "
    );
    let (by_ldap, simple) =
        (format!("{LDAP}access_provider = ldap\n"), format!("{AD}access_provider = simple\n"));
    let (nested, by_map) = ("(memberOf:1.2.840.113556.1.4.1941:=cn=a)", "access_map = true");
    for (domain, filter, policy) in [
        (format!("{AD}simple_allow_users = unused"), None, ""),
        (format!("{by_ad}memberOf=cn=a"), Some("(memberOf=cn=a)"), by_map),
        (format!("{by_ad}{nested}"), Some(nested), by_map),
        (format!("{by_ad}{}", nested.trim_matches(['(', ')'])), Some(nested), by_map),
        (format!("{by_ad}(a=b)?DOM:AD.test:{nested}?other.test:(c=d)"), Some(nested), by_map),
        (by_ldap.clone(), Some("(!(objectClass=*))"), by_map),
        (format!("{LDAP}access_provider = deny"), Some("(!(objectClass=*))"), by_map),
        (
            format!("{by_ldap}ldap_access_order = host"),
            None,
            "host_attribute = true; every_door = true",
        ),
        (
            format!(
                "{simple}simple_allow_groups = Lab Staff@AD.TEST\nsimple_allow_users = ann\nsimple_deny_users = X\\Ann"
            ),
            None,
            r#"every_door = true; [[login]]; group = "lab staff"; allow = true; [[login]]; user = "ann"; allow = false"#,
        ),
        (
            format!("{simple}simple_allow_users = ann@other.test"),
            None,
            r#"every_door = true; [[login]]; user = "root"; allow = true"#,
        ),
    ] {
        let (import, config, found) = imported(&domain);
        assert_eq!(
            (config.settings(Map::Passwd).get("ldap_access_filter"), &*found),
            (filter, policy),
            "{domain}"
        );
        assert_eq!(import.lost_rules, [""; 0], "{domain}");
    }
}

#[test]
fn a_rule_that_has_none_is_named() {
    for (domain, place) in [
        (format!("{AD}access_provider = ad"), "ad_gpo_access_control, by default"),
        (
            format!(
                "{AD}access_provider = ad\nad_gpo_access_control = disabled\nad_access_filter = FOREST:f.test:(a=b)"
            ),
            "sssd.conf:7",
        ),
        (
            format!("{AD}access_provider = simple\nsimple_deny_groups = a\nfilter_groups = a"),
            "filter_groups",
        ),
        (format!("{AD}access_provider = simple\nsimple_allow_groups = root"), "/etc/group"),
        (
            "id_provider = ipa\naccess_provider = ipa\nipa_hostname = not-this-one.test".into(),
            "ipa_hostname",
        ),
        (format!("{AD}access_provider = krb5"), "sssd.conf:5: access_provider"),
        (
            format!("{LDAP}access_provider = ldap\nldap_access_order = filter, authorized_service"),
            "sssd.conf:8",
        ),
        (
            format!(
                "{LDAP}ldap_schema = rfc2307bis\naccess_provider = simple\nsimple_allow_groups = a"
            ),
            "nesting_level",
        ),
        (format!("{AD}[nss]\nvetoed_shells = /bin/sh"), "sssd.conf:6: vetoed_shells"),
    ] {
        let lost = imported(&domain).0.lost_rules;
        assert!(lost.len() == 1 && lost[0].contains(place), "{domain}: {lost:?}");
    }
}

#[test]
fn snippets_win_and_a_secret_is_only_in_its_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("conf.d")).unwrap();
    let main = format!(
        "\u{feff}[sssd]\ndomains = a\n; a remark\n[domain/a]\n{LDAP}  ldap_default_bind_dn=cn=r\nldap_default_authtok = old\ndebug_level = 9"
    );
    write("sssd.conf", &main.replace('\n', "\r\n"));
    write(
        "conf.d/10.conf",
        "[domain/a]\nldap_default_authtok = s3=%cret\n[domain/b]\nenabled = true\nid_provider = ad",
    );
    write("conf.d/.hidden.conf", "junk");
    write("conf.d/20.conf.bak", "junk");
    let Import { files, left_out, .. } =
        Import::read(&folder.path().join("sssd.conf"), Path::new("/out")).unwrap();
    let has_secret = Vec::from_iter(
        files
            .iter()
            .filter(|it| it.text.contains("s3="))
            .map(|it| (it.path.to_str().unwrap(), it.is_secret)),
    );
    assert_eq!(has_secret, [("/out/a.secret", true)]);
    assert!(files.iter().any(|it| it.text.contains("merge = /out/b.conf\n")));
    assert!(left_out.iter().any(|it| it.ends_with("sssd.conf:10: debug_level")), "{left_out:?}");

    write("conf.d/30.conf", "[nss]\ns3cret");
    let error = format!(
        "{:#}",
        Import::read(&folder.path().join("sssd.conf"), Path::new("/out")).err().unwrap()
    );
    assert!(error.contains("30.conf:2: ") && !error.contains("s3cret"), "{error}");
}

#[test]
fn no_login_name_is_taken_for_a_principal_that_may_be_anothers() {
    for setting in ["ldap_user_name = uid", "krb5_map_user = a:b"] {
        assert_eq!(
            imported(&format!("{AD}{setting}")).1.settings(Map::Passwd).get("passwords"),
            None
        );
    }
}
