//! Which source gives which map, how sources are joined, and what the sources' tests share.

use std::sync::Mutex;

use nsscache_common::Map;
use nsscache_generation::Change;

use super::directory::{Claim, Directory, Keys, Member, Members, Origin, User};
use super::{plan, snapshot};
use crate::config::Config;
use crate::progress::Progress;

#[derive(Default)]
pub struct Warnings(Mutex<String>);

impl Warnings {
    pub fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

impl Progress for Warnings {
    fn fetched(&self, _: Map, _: usize) {}

    fn warn(&self, message: &str) {
        *self.0.lock().unwrap() += &format!("{message}\n");
    }

    fn changed(&self, _: &[Change<'_>]) {}
}

/// `lines` start in `[DEFAULT]`.
pub fn config(lines: &str) -> Config {
    Config::parse(&format!("[DEFAULT]\n{lines}"), "conf".into()).unwrap()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[track_caller]
pub fn error_of<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("an error"))
}

/// `name:uid:gid:gecos:home:shell`, with an empty field for an id that is missing.
pub fn user_line(user: &User) -> String {
    let [uid, gid] =
        [user.claim.id, user.gid].map(|id| id.map_or(String::new(), |it| it.to_string()));
    let [name, gecos, home, shell] =
        [&*user.claim.name, &user.gecos, &user.home(), &user.shell].map(text);
    format!("{name}:{uid}:{gid}:{gecos}:{home}:{shell}")
}

/// A name stands as it is, and any other member after its kind.
pub fn member_list(members: &Members) -> String {
    let show = |member| match member {
        Member::Name(name) => text(name),
        Member::Entry(origin) => format!("entry:{}", text(origin)),
        Member::Group(origin) => format!("group:{}", text(origin)),
        Member::Unmatched(value) => format!("unmatched:{}", text(value)),
    };
    Vec::from_iter(members.iter().map(show)).join(" ")
}

fn plan_of(lines: &str) -> anyhow::Result<String> {
    let config = config(lines);
    let plan = plan::for_directory(&config, &config, &config.maps(&[])?)?;
    let show = |(source, request): &(plan::Source, plan::Request<'_>)| {
        format!("{source:?} {:?} {:?}", request.users.map(|it| it.map), request.maps)
    };
    Ok(Vec::from_iter(plan.iter().map(show)).join("; "))
}

#[test]
fn a_map_from_another_source_gets_a_request_of_its_own_with_the_users_that_it_needs() {
    let start = "source = scim\nmaps = passwd, group, sshkey\n";
    for (sections, expected) in [
        ("", "Scim Some(Passwd) [Passwd, Group, Sshkey]"),
        ("[group]\nsource = ldap", "Scim Some(Passwd) [Passwd, Sshkey]; Ldap None [Group]"),
        (
            "[group]\nsource = ldap\nldap_rfc2307bis = 1",
            "Scim Some(Passwd) [Passwd, Sshkey]; Ldap Some(Passwd) [Group]",
        ),
        (
            "[sshkey]\nsource = http",
            "Scim Some(Passwd) [Passwd, Group]; Files(Http) Some(Sshkey) [Sshkey]",
        ),
    ] {
        assert_eq!(plan_of(&format!("{start}{sections}")).unwrap(), expected);
    }
    assert_eq!(plan_of("source = http\nmaps = group").unwrap(), "Files(Http) None [Group]");
}

#[test]
fn shadow_is_fetched_whatever_is_written_since_it_can_put_a_user_out() {
    let config = config("source = ldap\nmaps = passwd, group, shadow, sshkey");
    let plan = plan::for_directory(&config, &config, &[Map::Sshkey]).unwrap();
    assert_eq!(plan[0].1.maps, [Map::Shadow, Map::Sshkey]);
    assert!(plan[0].1.users.is_some());
}

#[test]
fn an_unknown_source_or_cache_and_a_map_that_the_source_lacks_are_refused() {
    for (lines, expected) in [
        ("source = nis", "conf:3: source: the source \"nis\" is not supported, only ldap, scim, "),
        ("source = consul", "conf:3: source: consul has no sshkey map; give [sshkey] another"),
        ("source = s3\ncache = nssdb", "conf:4: cache: the cache \"nssdb\" is not supported"),
        ("", "conf: source is not set"),
    ] {
        let error = error_of(plan_of(&format!("maps = passwd, sshkey\n{lines}")));
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn another_sources_keys_and_locks_go_to_the_one_user_of_that_name() {
    let user = |origin: &str, id| {
        let (name, origin) = (origin.as_bytes()[..3].into(), Origin::from(origin.as_bytes()));
        User { claim: Claim { name, origin, id: Some(id), ..Claim::default() }, ..User::default() }
    };
    let users = vec![user("ann", 1), user("bob", 2), user("cyd", 3)];
    let mut all = Directory { users, ..Directory::default() };
    let users = vec![
        User { disabled: Some("locked"), ..user("ann'", 9) },
        user("bob'", 9),
        user("bob''", 2),
        user("cyd'", 8),
        user("cyd''", 9),
        user("dan'", 4),
    ];
    let keys = |User { claim, .. }: &User| Keys {
        origin: claim.origin.clone(),
        values: [&claim.origin].into_iter().collect(),
    };
    let other = Directory { keys: users.iter().map(keys).collect(), users, ..Directory::default() };
    let warnings = Warnings::default();
    snapshot::join_by_name(&mut all, other, &warnings);

    let owners = all.keys.iter().map(|it| [&*it.origin, it.lines().next().unwrap()].map(text));
    assert_eq!(Vec::from_iter(owners), [["ann", "ann'"], ["bob", "bob''"]]);
    assert_eq!(
        Vec::from_iter(all.users.iter().map(|it| it.disabled)),
        [Some("locked"), None, None]
    );
    assert!(warnings.text().contains("several entries have the name: 1 user: user \"cyd\""));
}
