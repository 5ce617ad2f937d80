//! Whether a user may log in on this node. The key command, its part in PAM and `doctor` all ask
//! here. The module never does, so no rule changes what `getent` answers.

mod netgroups;
pub mod rules;
mod state;

use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::local_account::or_empty;
use crate::record::{Group, Host, Passwd, Record, lines};
use crate::{Key, Map, MapFile, Place, Places, Store, scan};
pub use netgroups::{Netgroups, can_know_netgroup};
use rules::{Kind, Rule};
pub use state::{
    DENIED, FOLDER, OUTCOMES, RULES, denied_names, folder_for, folder_of_rules,
    folders_for_services, is_standard_folder, read_at, read_denied, read_file,
};

/// How far ahead a time may be before its age counts as unknown.
const CLOCK_SLACK_SECONDS: u64 = 60;

pub struct Verdict {
    pub is_admitted: bool,
    /// The rule and item that decide, or why none does.
    pub why: String,
}

fn admitted(why: impl Into<String>) -> Verdict {
    Verdict { is_admitted: true, why: why.into() }
}

fn refused(why: impl Into<String>) -> Verdict {
    Verdict { is_admitted: false, why: why.into() }
}

/// Rules that cannot be read refuse everyone but the local accounts.
pub fn judge(places: Places<'_>, user: &[u8]) -> Verdict {
    match by_rules(places, user).unwrap_or_else(refused) {
        Verdict { is_admitted: false, .. } if is_local(user) => {
            admitted("no rule shuts out a local account")
        }
        verdict => verdict,
    }
}

pub fn is_local(user: &[u8]) -> bool {
    let line = local(Map::Passwd, "/etc/passwd").read(|text| scan::first(text, Key::Name(user)));
    user == b"root" || line.is_ok_and(|line| line.is_some())
}

/// Also beside passwd's target, if that is a link to a folder that a pull fills.
fn find_files(places: Places<'_>) -> Result<[Option<Vec<u8>>; 2], String> {
    let read =
        |folder: &Path| Ok::<_, String>([read_file(folder, DENIED)?, read_file(folder, RULES)?]);
    let [denied, rules] = read(folder_for(places))?;
    let mut texts = places.texts(Map::Passwd).map(Place::to_path_buf);
    let target = texts.find(|text| text.is_symlink()).and_then(|link| link.canonicalize().ok());
    let [more_denied, other_rules] =
        target.as_deref().and_then(Path::parent).map_or(Ok([None, None]), read)?;
    Ok([
        denied.into_iter().chain(more_denied).reduce(|a, b| [a, b].join(&b'\n')),
        rules.or(other_rules),
    ])
}

fn by_rules(places: Places<'_>, user: &[u8]) -> Result<Verdict, String> {
    let [denied, text] = find_files(places)?;
    if lines(&denied.unwrap_or_default()).any(|line| line.trim_ascii() == user) {
        return Ok(refused("`nsscachectl deny` has shut this user out"));
    }
    let Some(text) = text else { return Ok(admitted("there is no login rule")) };
    let rules =
        rules::parse(&text).ok_or(format!("{RULES} is damaged, or from a later release"))?;
    let of_kind = |kind| rules.iter().filter(move |rule| rule.kind == kind);
    let gid_of =
        |line: &[u8]| Passwd::parse(line).ok().filter(|it| it.name == user).map(|it| it.gid);
    let gid = Store::new(Map::Passwd).first(places, Key::Name(user), &gid_of);
    let gid = or_empty(&MapFile::new(Map::Passwd, places), gid)?;
    let names_groups =
        |rule: &Rule<'_>| matches!(rule.kind, Kind::AllowGroup | Kind::DenyGroup | Kind::Exempt);
    let may_deny = gid.is_some() && of_kind(Kind::DenyGroup).next().is_some();
    let groups = if rules.iter().any(names_groups) {
        groups_of(places, user, gid, may_deny)?
    } else {
        Vec::new()
    };
    let of_user = |kind| of_kind(kind).find(|rule| rule.value.as_bytes() == user);
    let of_group =
        |kind| of_kind(kind).find(|rule| groups.iter().any(|it| it == rule.value.as_bytes()));
    let shown = |rule: &Rule<'_>| format!("{} {}, in {}", rule.kind.name(), rule.value, rule.item);

    if let Some(rule) = of_user(Kind::DenyUser).or_else(|| of_group(Kind::DenyGroup)) {
        return Ok(refused(shown(rule)));
    }
    let netgroups = Netgroups::new(places, user, of_kind(Kind::Node).map(|it| it.value).collect());
    let of_netgroup = |kind| {
        let verdicts =
            of_kind(kind).map(|it| netgroups.has_user(it.value).map(|has| has.then_some(it)));
        verdicts.filter_map(Result::transpose).next().transpose()
    };
    if of_kind(Kind::DenyNetgroup).any(|rule| !can_know_netgroup(places, rule.value)) {
        return Ok(refused("a rule denies a netgroup, and there is no netgroup map"));
    } else if let Some(rule) = of_netgroup(Kind::DenyNetgroup)? {
        return Ok(refused(shown(rule)));
    }
    // The other two are about what the directory says, so they pass over users of other services.
    if let Some(rule) =
        of_kind(Kind::MaxAge).next().filter(|_| gid.is_some() && of_group(Kind::Exempt).is_none())
        && let Some(fault) = staleness(places, rule.value)
    {
        return Ok(refused(format!("max_age, in {}: {fault}", rule.item)));
    }
    if let Some(rule) = of_kind(Kind::Host).next().filter(|_| gid.is_some())
        && !names_this_node(places, user, &Vec::from_iter(of_kind(Kind::Host).map(|it| it.value)))?
    {
        return Ok(refused(format!(
            "host_attribute, in {}: the user's does not name {}",
            rule.item, rule.value
        )));
    }
    let is_limited = rules
        .iter()
        .any(|it| matches!(it.kind, Kind::AllowUser | Kind::AllowGroup | Kind::AllowNetgroup));
    let by_name = of_user(Kind::AllowUser).or_else(|| of_group(Kind::AllowGroup));
    Ok(match by_name.map_or_else(|| of_netgroup(Kind::AllowNetgroup), |rule| Ok(Some(rule)))? {
        Some(rule) => admitted(shown(rule)),
        None if is_limited => refused("some rules allow, and none of them this user"),
        None => admitted("no rule refuses, and none limits who may log in"),
    })
}

fn staleness(places: Places<'_>, limit: &str) -> Option<String> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let read_at = read_at(places).filter(|&time| time <= now + CLOCK_SLACK_SECONDS);
    match read_at.map(|time| now.saturating_sub(time)) {
        None => Some("the age of the maps is unknown".into()),
        Some(age) if limit.parse().is_ok_and(|limit: u64| age <= limit) => None,
        Some(age) => {
            Some(format!("the directory was last read {age} s ago, and the limit is {limit} s"))
        }
    }
}

/// As in pam_ldap and SSSD: `*` is every node, `!NAME` rules one out, and no value names none.
fn names_this_node(places: Places<'_>, user: &[u8], names: &[&str]) -> Result<bool, String> {
    let is_ours = |host: &[u8]| {
        host == b"*" || names.iter().any(|name| host.eq_ignore_ascii_case(name.as_bytes()))
    };
    let judge = |line: &[u8]| {
        let hosts = Host::parse(line).ok().filter(|it| it.name == user)?.hosts;
        Some(
            hosts.clone().any(is_ours)
                && !hosts.filter_map(|it| it.strip_prefix(b"!")).any(is_ours),
        )
    };
    let found = Store::new(Map::Host).first(places, Key::Name(user), &judge);
    Ok(found.map_err(|error| MapFile::new(Map::Host, places).describe(error))? == Some(true))
}

/// The names of her gids, both in the cache and in `/etc/group`. Where one of them `may_deny` her, a
/// missing map must not pass for one with no groups.
fn groups_of(
    places: Places<'_>,
    user: &[u8],
    primary: Option<u32>,
    may_deny: bool,
) -> Result<Vec<Vec<u8>>, String> {
    let found = Store::new(Map::Group).groups_of(places, user, primary);
    let cache = MapFile::new(Map::Group, places);
    let (gids, mut names) = if may_deny {
        found.map_err(|error| cache.describe(error))
    } else {
        or_empty(&cache, found)
    }?;
    let file = local(Map::Group, "/etc/group");
    let read = file.read(|text| {
        text.each_line(|_, line, _| {
            let is_hers = |group: &Group<'_>| {
                primary == Some(group.gid)
                    || gids.contains(&group.gid)
                    || group.members.clone().any(|it| it == user)
            };
            names.extend(Group::parse(line).ok().filter(is_hers).map(|group| group.name.into()));
        })
    });
    or_empty(&file, read).map(|()| names)
}

fn local(map: Map, path: &str) -> MapFile<'_> {
    MapFile::new(map, Places::File(Path::new(path))).even_untrusted()
}
