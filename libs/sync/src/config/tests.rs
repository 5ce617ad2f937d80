//! The rules of the configuration file.

use super::*;

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, "conf".into())
}

#[test]
fn values_are_read_as_python_reads_them_but_stay_text() {
    let config = parse(
            "\u{feff}[DEFAULT]\r\nmaps = passwd,\r\n  group\r\nLDAP_Base: dc=a # b\r\n; note\r\nldap_ad = False\r\n\
             ldap_bind_password = '007'\r\nldap_override_home_dir = /h/%%u/%u\r\n\
             [group]\r\n  ldap_ad = yes\r\n  ldap_filter = (%(ldap_base)s)\r\n",
        )
        .unwrap();
    let (passwd, group) = (config.settings(Map::Passwd), config.settings(Map::Group));
    assert_eq!(config.maps(&[]).unwrap(), [Map::Passwd, Map::Group]);
    assert_eq!(passwd.secret("ldap_bind_password", "UNSET").unwrap().as_deref(), Some("007"));
    assert_eq!(passwd.get("ldap_override_home_dir"), Some("/h/%u/%u"));
    assert_eq!(group.get("ldap_filter"), Some("(dc=a # b)"));
    assert_eq!(
        [passwd, group].map(|settings| settings.switch("ldap_ad", true).unwrap()),
        [false, true]
    );
    assert!(
        matches!(&config.warnings[..], [it] if it.starts_with("conf:4: ldap_base seems to end in a comment"))
    );
}

#[test]
fn an_empty_value_weakens_no_safety_setting() {
    let config = parse(
        "[DEFAULT]\nscim_verify_ssl =\nldap_tls_starttls = on\nmin_id = 5000\nldap_bind_dn = a\n\
             [group]\nldap_tls_starttls =\nmin_id = ''\nldap_bind_dn =\n",
    )
    .unwrap();
    let group = config.settings(Map::Group);
    assert!(group.switch("scim_verify_ssl", true).unwrap());
    assert!(group.switch("ldap_tls_starttls", false).unwrap());
    assert_eq!([group.get("min_id"), group.get("ldap_bind_dn")], [Some("5000"), None]);
}

#[test]
fn faults_are_named_with_their_line() {
    let error =
        |text| format!("{:#}", parse(text).and_then(|config| config.maps(&[])).unwrap_err());
    assert_eq!(error("[DEFAULT]\nhunter2\n"), "conf:2: neither a section nor a `key = value`");
    assert_eq!(
        error("[DEFAULT]\nscim_auth_token hunter2==\n"),
        "conf:2: neither a section nor a `key = value`"
    );
    assert_eq!(
        error("[DEFAULT]\nmaps = a\n scim_auth_token = hunter2\n"),
        "conf:3: scim_auth_token is indented, so it continues the key above"
    );
    assert_eq!(error("maps = passwd\n"), "conf:1: a key before any [section]");
    assert_eq!(error("[DEFAULT]\nmaps = a\nMAPS = b\n"), "conf:3: maps is already set on line 2");
    assert!(error("[DEFAULT]\nmaps = %(maps)s\n").starts_with("conf:2: maps: a %(key)s"));
    assert!(
        error("[DEFAULT]\nmaps = passwd, aliases\n")
            .starts_with("conf:2: maps: the map \"aliases\" is not supported")
    );
    assert_eq!(
        parse(
            "[DEFAULT]\nldap_fitler = x\nzsync_url = y\nldap_bind_password = 'a # b'\n[groups]\n"
        )
        .unwrap()
        .warnings,
        [
            "conf:2: the key ldap_fitler is ignored; did you mean ldap_filter?",
            "conf:3: the key zsync_url is ignored",
            "conf: the section [groups] is ignored; did you mean [group]?"
        ]
    );
}
