//! The rules of the configuration file.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::*;

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, "conf".into())
}

fn save(folder: &Path, name: &str, content: impl AsRef<[u8]>, mode: u32) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, content).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    path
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
    assert_eq!(
        config.maps(&[]).unwrap(),
        [Map::Passwd, Map::Group, Map::Shutout, Map::Names, Map::Identity]
    );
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

#[test]
fn a_trailing_comment_and_an_unknown_key_get_a_warning() {
    let comment = "ldap_default_shell seems to end in a comment";
    for (line, expected) in [
        ("ldap_default_shell = /bin/sh # for now", comment),
        ("ldap_default_shell = /bin/sh ;for now", comment),
        ("ldap_default_shell = # none", comment),
        ("ldap_default_shell = '/bin/a #b'", ""),
        ("ldap_default_shell = /bin/c#", ""),
        ("ldap_scop = sub", "ldap_scop is ignored; did you mean ldap_scope?\n"),
        ("ldap_rfc2307_bis = 1", "did you mean ldap_rfc2307bis?\n"),
        ("ldap-bind-dn = x", "did you mean ldap_bind_dn?\n"),
        ("ldap_port = 389", "ldap_port is ignored\n"),
        ("ldap_attr_title = x", "ldap_attr_title is ignored\n"),
        ("ldap_tls_ciphers = x", "ldap_tls_ciphers is ignored\n"),
        ("nssdb_dir = x", "nssdb_dir is ignored\n"),
    ] {
        let warnings = parse(&format!("[DEFAULT]\n{line}")).unwrap().warnings;
        assert!((warnings.concat() + "\n").contains(expected), "{line}: {warnings:?}");
        assert_eq!(warnings.is_empty(), expected.is_empty(), "{line}: {warnings:?}");
    }
}

#[test]
fn a_secret_is_read_as_editors_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let read = |content: &[u8]| {
        let path = save(folder.path(), "secret", content, 0o600);
        let config = parse(&format!("[DEFAULT]\nkey = unread\nkey_file = {}", path.display()))?;
        config.settings(Map::Passwd).secret("key", "UNSET")
    };
    for content in ["007", "007\n\n", "\u{feff}007", "\u{feff}007\r\n"] {
        assert_eq!(read(content.as_bytes()).unwrap().unwrap(), "007");
    }
    let error = |content| format!("{:#}", read(content).unwrap_err());
    assert!(error(b"\xff\xfe0\x000\x007\x00").ends_with("save it as UTF-8"));
    assert!(error(&[b'0'; (1 << 20) + 1]).ends_with("larger than the limit of 1 MiB"));
}

#[test]
fn a_secret_that_everyone_can_read_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let in_file = format!("ldap_bind_password_file = {}/secret", folder.path().display());
    for (line, expected) in [
        (&*in_file, "secret holds ldap_bind_password, and every user can read it"),
        ("ldap_bind_password = 007", "conf holds ldap_bind_password, and every user can read it"),
        ("scim_auth_token = t0ken", "conf holds scim_auth_token, and every user can read it"),
    ] {
        let warnings = |mode| {
            save(folder.path(), "secret", "007", mode);
            let path = save(folder.path(), "conf", format!("[DEFAULT]\n{line}"), mode);
            Config::read(&path).unwrap().warnings
        };
        assert!(matches!(&warnings(0o644)[..], [it] if it.contains(expected)), "{line}");
        assert!(warnings(0o640).is_empty());
    }
}

#[test]
fn a_configuration_that_cannot_be_used_still_names_its_folders() {
    let folder = tempfile::tempdir().unwrap();
    for (text, cause) in [
        ("[DEFAULT]\nfaulty line\nfiles_dir = '/maps'", "neither a section"),
        ("files_dir = /maps\n[DEFAULT]", "a key before any [section]"),
        ("[DEFAULT]\nmaps = passwd\n files_dir = /maps", "is indented"),
        ("[DEFAULT]\nfiles_dir = /maps\n stray\nfaulty line", "neither a section"),
        ("[DEFAULT]\nfiles_dir = /maps\nmaps = %(none)s", "names no key"),
        ("[DEFAULT]\nfiles_dir = /maps\n\0", "not text"),
        ("[DEFAULT]\nroot = /maps\nfiles_dir = %(root)s\nmerge = missing.conf", "missing.conf"),
    ] {
        let mut error = Config::read(&save(folder.path(), "conf", text, 0o600)).err().unwrap();
        error.folders.dedup();
        assert!(format!("{:#}", error.cause).contains(cause), "{error:?}");
        assert_eq!(error.folders, [Path::new("/maps")], "{text}");
    }
}

#[test]
fn a_map_never_replaces_a_file_of_the_system() {
    let config = parse("[DEFAULT]\nfiles_dir = /etc\nfiles_cache_filename_suffix =").unwrap();
    let path = |map| config.settings(map).path().ok();
    assert_eq!([Map::Passwd, Map::Group, Map::Shadow].map(path), [None, None, None]);
    assert_eq!(path(Map::Sudoers).unwrap(), Path::new("/etc/sudoers.cache"));
}

#[test]
fn a_location_is_rewritten_only_if_the_expression_matches_at_its_start() {
    let rewrite = |text| Pattern::new(r"old(\d)").unwrap().rewrite(text, r"new\2<\1>\x");
    assert_eq!(["old1:/old2", "a:/old1"].map(rewrite), [r"new1<old1>\x:/new2<old2>\x", "a:/old1"]);
}

/// The results are those of `"".join(re.findall(pattern, value))` in Python 3.11.
#[test]
fn expressions_match_as_in_python() {
    let name = r"DOM\józef.k-2 x@Example.org";
    for (pattern, value, expected) in [
        (r"^(\w+)@", "józef@x", "józef"),
        (r"(?a)\w+", "józef", "jzef"),
        (r"(?ai)[^\W\d]", "Aé1b", "Ab"),
        (r"^.*?(?=@)", "a.b@c@d", "a.b"),
        (r"(?<=\\)[^\\]+\Z", r"DOM\ann", "ann"),
        (r"(?P<n>.)(?P=n)", "abbcc", "bc"),
        (r"\<(.*)\>", "Ann <ann>", "ann"),
        (r"[][a&&]", "[a]&b", "[a]&"),
        (r"[^]@]{,2}", "abc]", "abc"),
        (r"\100|[\41]|a{|\é", "@!a{é", "@!a{é"),
        (r"(?#note)\d", "a1", "1"),
        (r"\\(\w+)", name, "józef"),
        (r"(?a)\\(\w+)", name, "j"),
        (r"\\(?a:\w+)(\w)", name, "ó"),
        (r"(?a)f\b|\bz", name, "zf"),
        (r"(?<=\\)[^ ]+(?= )", name, "józef.k-2"),
        (r"(?i)EXAMPLE(?-i:\.org)\Z", name, "Example.org"),
        (r"(?i)(?s)example", name, "Example"),
        (r"\A(?P<domain>[A-Z]{,5})", name, "DOM"),
        (r"\\([\w.-]+)", name, "józef.k-2"),
        (r"[\w\-]+$", name, "org"),
        (r"[+--]\d|[a-c-e]", name, "e-2ae"),
        (r"(\w+)[+--]", name, "k"),
        (r"j\u00f3\x7a\145|\U0000006b", name, "józek"),
        (r"(?x) 2 [ ] (\w) \@  # the letter [ after a blank", name, "x"),
        (r"(?x) [#k] ", name, "k"),
        (r"(?:(D)|j)(?(1)O|ó)", name, "D"),
        (r"(?>\w+)\.(k)", name, "k"),
        (r"[A-Z]++", name, "DOME"),
        (r"e{1,}?f{,}", name, "efe"),
        (r"k{}|k{x}|org", name, "org"),
        (r"[a-z]*", name, "jzefkxxampleorg"),
        (r"[\x41-\x44-o]+", name, "D-o"),
    ] {
        let found = Pattern::new(pattern).expect(pattern).extract(value.as_bytes());
        assert_eq!(String::from_utf8(found).unwrap(), expected, "{pattern}");
    }
}
