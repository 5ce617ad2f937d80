//! What the settings make of a directory's entries, and which settings are refused.

use anyhow::Result;
use nsscache_common::Map;

use super::ber::{OCTETS, element};
use super::entry::Entry;
use super::fetch::{Fetched, combine};
use super::filter;
use super::job::{self, Job};
use super::server::Server;
use crate::config::Config;
use crate::source::directory::Directory;
use crate::source::locks;
use crate::source::plan;
use crate::source::tests::{Warnings, error_of, member_list, text, user_line};

const ANN: &str = "uid=ann,ou=users\nuid: ann\ncn: Ann\nuidNumber: 10001\ngidNumber: 10000\n\
                   homeDirectory: /home/u\n";
const LAB: &str = "cn=lab,ou=groups\ncn: lab\ngidNumber: 10000\n";

/// `lines` start in `[DEFAULT]`, and can go on with any section.
fn config(lines: &str) -> Config {
    let start = "[group]\nldap_base = ou=groups\n[DEFAULT]\nsource = ldap\n\
        maps = passwd, group, shadow, sshkey\nldap_base = ou=users\nldap_filter = cn=*\n";
    Config::parse(&format!("{start}{lines}"), "conf".into()).unwrap()
}

fn jobs(config: &Config) -> Result<Vec<Vec<Job<'_>>>> {
    job::by_server(&plan::for_directory(config, config, &config.maps(&[])?)?[0].1)
}

/// Each entry is a DN and then lines of `attribute: value`. Like a server, this shows a search
/// only the entries below its base, and only the attributes that it asks for.
fn read(lines: &str, entries: &[&str], warnings: &Warnings) -> Result<Directory> {
    let config = config(lines);
    let fetch = |job: Job<'_>| {
        let (mut fetched, asked) = (Fetched::default(), job.attributes());
        for (dn, rest) in entries.iter().filter_map(|it| it.split_once('\n')) {
            let pairs = rest.lines().filter_map(|line| line.split_once(": "));
            let pairs = pairs.filter(|it| asked.iter().any(|name| name.eq_ignore_ascii_case(it.0)));
            let pairs = Vec::from_iter(pairs.map(|it| (it.0, element(OCTETS, it.1.as_bytes()))));
            let attributes = pairs.iter().map(|it| (it.0.as_bytes(), &it.1[..])).collect();
            if dn.as_bytes().ends_with(job.search.base) {
                fetched.add(
                    &job,
                    &Entry { dn: dn.as_bytes(), attributes },
                    &super::dn::normal(dn.as_bytes()),
                );
            }
        }
        fetched
    };
    Ok(combine(jobs(&config)?.into_iter().flatten().map(fetch), warnings))
}

fn directory(lines: &str, entries: &[&str]) -> Directory {
    read(lines, entries, &Warnings::default()).unwrap()
}

fn first_group(directory: &Directory) -> String {
    let (claim, members) = (&directory.groups[0].claim, &directory.groups[0].members);
    format!("{}:{}:{}", text(&claim.name), claim.id.unwrap(), member_list(members))
}

fn keys(directory: &Directory) -> Vec<String> {
    directory.keys.iter().flat_map(|keys| keys.lines().map(text)).collect()
}

#[test]
fn nsscaches_settings_shape_names_ids_homes_and_shells() {
    let ann = format!("{ANN}mail: a.n@example.com\nsambaSID: S-1-5-21-1-2-3-4000");
    let lab = format!("{LAB}memberUid: a.n@example.com\nsambaSID: S-1-5-21-1-2-3-4001");
    for (lines, user, group) in [
        ("", "ann:10001:10000:Ann:/home/u:", "lab:10000:a.n@example.com"),
        (
            "ldap_offset = 5\nldap_home_dir = 1\nldap_default_shell = /s",
            "ann:10006:10005:Ann:/home/ann:/s",
            "lab:10005:a.n@example.com",
        ),
        (
            "ldap_use_rid = 1\nldap_override_shell = /o",
            "ann:4000:4000:Ann:/home/u:/o",
            "lab:4001:a.n@example.com",
        ),
        (
            "ldap_uidattr = mail\nldap_uidregex = ^(.*)@\nldap_groupregex = ^[^@]*\n\
             ldap_override_home_dir = /h/%%u",
            "a.n:10001:10000:Ann:/h/a.n:",
            "lab:10000:a.n",
        ),
        (
            "ldap_groupregex = ^x",
            "ann:10001:10000:Ann:/home/u:",
            "lab:10000:unmatched:a.n@example.com",
        ),
    ] {
        let directory = directory(lines, &[&ann, &lab]);
        assert_eq!([user_line(&directory.users[0]), first_group(&directory)], [user, group]);
    }
}

#[test]
fn an_offset_makes_no_negative_id_valid_and_the_name_in_the_dn_comes_first() {
    let entry = "uid=Ann,ou=users\nuid: root\nuid: ann\nuidNumber: -5\ngidNumber: x";
    assert_eq!(user_line(&directory("ldap_offset = 9000", &[entry]).users[0]), "ann:-1:-1:::");
}

#[test]
fn members_are_read_from_the_attribute_that_the_settings_name() {
    let lab =
        format!("{LAB}memberUid: a\nmember: UID=b, ou=Users\nmember: \nuniqueMember: uid=c#'1'B");
    for (lines, members) in [
        ("", "a"),
        ("ldap_rfc2307bis = 1", "entry:uid=b,ou=users"),
        ("ldap_rfc2307bis_alt = 1", "entry:uid=c"),
        ("ldap_rfc2307bis = 1\nldap_rfc2307bis_alt = 1", "entry:uid=b,ou=users"),
    ] {
        let directory = directory(lines, &[&lab]);
        assert_eq!(first_group(&directory), format!("lab:10000:{members}"));
        assert_eq!(directory.groups[0].unread.len(), 2);
    }
}

#[test]
fn keys_are_found_under_their_usual_names() {
    let ann = format!(
        "{ANN}sshPublicKey: a\nipaSshPubKey: b\nnsSshPublicKey: c\naltSecurityIdentities: SSHKey:d\n\
         altSecurityIdentities: Kerberos:a@B\naltSecurityIdentities: X509:<I>a\naltSecurityIdentities: e"
    );
    assert_eq!(keys(&directory("", &[&ann])), ["a", "b", "c", "d", "e"]);
}

#[test]
fn any_attribute_can_be_read_under_another_name() {
    let renames = "uid = sn, uid\nuidNumber = employeeNumber uidNumber\ncn = ou, cn
        gidNumber = departmentNumber, gidNumber\ngecos = title\nhomeDirectory = l, homeDirectory
        loginShell = ST\nshadowMax = roomNumber\nuserPassword = carLicense\nmemberUid = sn
        sshPublicKey = description, ipaSshPubKey\nnsAccountLock = employeeType";
    let renames: String = renames.lines().map(|it| format!("ldap_attr_{}\n", it.trim())).collect();
    let renamed = "uid=b,ou=users\nuid: b\nuidNumber: 1\nsn: bob\nemployeeNumber: 20001\n\
        departmentNumber: 20000\ntitle: Dr Bob\nl: /srv/bob\nst: /bin/zsh\nroomNumber: 90\n\
        carLicense: {CRYPT}$6$h\ndescription: own";
    let ann = format!("{ANN}sshPublicKey: unread\nipaSshPubKey: ipa\nemployeeType: TRUE");
    let group = format!("{LAB}ou: team\ndepartmentNumber: 20000\nsn: bob\nsn: ann\nmemberUid: c");
    // An empty value must not undo the name of a lock.
    let found =
        directory(&(renames + "[passwd]\nldap_attr_nsAccountLock ="), &[renamed, &ann, &group]);

    let users = Vec::from_iter(found.users.iter().map(user_line));
    assert_eq!(users, ["bob:20001:20000:Dr Bob:/srv/bob:/bin/zsh", "ann:10001:10000::/home/u:"]);
    assert_eq!([0, 1].map(|at| found.users[at].disabled), [None, Some("nsAccountLock is true")]);
    let [shadow] = &found.shadows[..] else { panic!("only bob has shadow fields") };
    assert_eq!(shadow.password.as_deref(), Some(&b"$6$h"[..]));
    assert_eq!(shadow.numbers, Some([None, None, Some(90), None, None, None, None]));
    assert_eq!(
        (first_group(&found), keys(&found).join(" ")),
        ("team:20000:bob ann".into(), "own ipa".into())
    );
}

#[test]
fn every_lock_is_asked_for_and_named_as_the_cause() {
    let (past, future) = ("20200101000000Z", "21000101000000Z");
    let no_hours = "\0".repeat(21);
    let cases = [
        ("nsAccountLock", "false", "true"),
        ("loginDisabled", "FALSE", "TRUE"),
        ("krbPrincipalExpiration", future, past),
        ("loginExpirationTime", future, past),
        ("pwdEndTime", future, past),
        ("pwdStartTime", past, future),
        ("pwdAccountLockedTime", past, "000001010000Z"),
        ("userAccountControl", "512", "514"),
        ("accountExpires", "9223372036854775807", "130000000000000000"),
        ("logonHours", "", &no_hours),
        ("accountStatus", "active", "inactive"),
        ("ak-active", "TRUE", "FALSE"),
        ("organizationalStatus", "ACTIVE", "SUSPENDED"),
        ("suspended", "false", "true"),
    ];
    assert_eq!(cases.map(|it| it.0), locks::LOCKS.map(|lock| lock.attribute));
    for (attribute, open, locked) in cases {
        let cause =
            |value| directory("", &[&format!("{ANN}{attribute}: {value}")]).users[0].disabled;
        // No text has every hour's bit set; the tests of `locks` show those.
        assert!(open.is_empty() || cause(open).is_none(), "{attribute}");
        assert!(cause(locked).is_some_and(|it| it.starts_with(attribute)), "{attribute}");
    }
}

#[test]
fn a_user_of_active_directory_whose_locks_are_hidden_is_marked() {
    let warnings = Warnings::default();
    let read =
        |lines, more: &str| read(lines, &[&format!("{ANN}objectGUID: 1\n{more}")], &warnings);
    let hidden = |lines, more| read(lines, more).unwrap().users[0].hidden_lock;
    for more in ["", "accountExpires: 0"] {
        assert_eq!(hidden("", more), Some("userAccountControl"));
    }
    assert_eq!(hidden("ldap_allow_missing_account_control = true", ""), None);
    assert_eq!(hidden("", "userAccountControl: 512\naccountExpires: 0"), None);
    assert_eq!(warnings.text(), "");
    read("", "userAccountControl: 512").unwrap();
    assert!(warnings.text().starts_with("will never expire here"));
}

#[test]
fn maps_share_a_search_only_if_they_agree_on_its_server_and_its_filter() {
    use Map::{Group, Passwd, Shadow, Sshkey};
    let maps = |lines| {
        let of_job = |job: &Job<'_>| Vec::from_iter(job.maps.iter().map(|(map, _)| *map));
        let of_server = |jobs: &Vec<Job<'_>>| Vec::from_iter(jobs.iter().map(of_job));
        Vec::from_iter(jobs(&config(lines)).unwrap().iter().map(of_server))
    };
    assert_eq!(maps(""), [[vec![Passwd, Shadow, Sshkey], vec![Group]]]);
    assert_eq!(
        maps("[shadow]\nldap_bind_dn = a\n[sshkey]\nldap_filter = a=b"),
        [vec![vec![Passwd], vec![Group], vec![Sshkey]], vec![vec![Shadow]]]
    );
}

#[test]
fn a_faulty_setting_is_named_before_any_connection_is_made() {
    let sasl = "ldap_uri = ldap://a\nldap_use_sasl = True\nldap_sasl_mech";
    for (lines, cause) in [
        ("[passwd]\nldap_filter = (uid=", "conf:9: ldap_filter: not a valid LDAP filter"),
        ("ldap_disabled_filter = (a)", "conf:8: ldap_disabled_filter: not a valid LDAP filter"),
        ("ldap_scope = all", "ldap_scope: \"all\" is none of base, one and sub"),
        ("ldap_uidregex = (a", "ldap_uidregex: not a regular expression"),
        ("ldap_attr_gecos = (cn)", "ldap_attr_gecos: not a list of attributes"),
        ("ldap_uri = ldap:host", "conf:8: ldap_uri: not of the form ldap://HOST"),
        ("ldap_uri = ,", "ldap_uri: names no server"),
        (
            "ldap_uri = ldap://a\nldap_bind_dn = a",
            "conf:9: ldap_bind_dn: there is no password for it",
        ),
        (
            &format!("{sasl} = PLAIN"),
            "ldap_sasl_mech: this kind of SASL is not supported: \"plain\"",
        ),
        (&format!("{sasl} = EXTERNAL"), "a SASL bind to ldap://a needs TLS"),
        ("ldap_uri = ldaps://a\nldap_tls_require_cert = no", "\"no\" is none of never, allow"),
    ] {
        let config = config(lines);
        let server = |jobs: Vec<Vec<Job<'_>>>| {
            Server::read(&jobs[0][0].settings, &crate::Bounds::read(&config)?, &Warnings::default())
                .map(drop)
        };
        let error = error_of(jobs(&config).and_then(server));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_filter_has_one_encoding_for_all_its_spellings() {
    for (spellings, ber) in [
        (&["(a=b)", "a=b", " ( a=\\62) ", "(a\n=b)"][..], &b"\xa3\x06\x04\x01a\x04\x01b"[..]),
        (&["(a=\\*)", "(a=\\2A)"], b"\xa3\x06\x04\x01a\x04\x01*"),
        (&["(&(a=*)(!(b=*)))", "(& (a=*) (! (b=*)) )"], b"\xa0\x08\x87\x01a\xa2\x03\x87\x01b"),
        (&["(a=b*c*)"], b"\xa4\x0b\x04\x01a\x30\x06\x80\x01b\x81\x01c"),
        (&["(a:dn:1:=b)", "(a:DN:1:=b)"], b"\xa9\x0c\x81\x011\x82\x01a\x83\x01b\x84\x01\xff"),
    ] {
        spellings.iter().for_each(|it| assert_eq!(filter::parse(it).unwrap(), ber, "{it}"));
    }
    let too_deep = format!("{}(a=b){}", "(!".repeat(100), ")".repeat(100));
    for faulty in ["(a=b)(c=d)", "(!(a=b)(c=d))", "(a=b**c)", "(a=(b))", "(a=\\6)", &too_deep] {
        assert!(filter::parse(faulty).is_err(), "{faulty}");
    }
}
