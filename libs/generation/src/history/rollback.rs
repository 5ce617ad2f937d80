//! An earlier generation's accounts, less all that has been revoked since.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use nsscache_common::access::names::ENTRY;
use nsscache_common::record::{Host, Passwd, Record, Sshkey};
use nsscache_common::{Escaped, Map, key_list};

use super::runs::{Run, join_group, net_edits, split_group};
use crate::change::shut_out_now;
use crate::feed::without_hashes;
use crate::{Texts, named_lines};

const ACCOUNT_MAPS: [Map; 5] = [Map::Passwd, Map::Group, Map::Shadow, Map::Sshkey, Map::Shutout];

/// Is asked about each grant that the directory no longer has, and says whether it stays all the same.
/// The first word is its user's present state, so that a further revocation makes it another.
pub type Forgives<'a> = &'a mut dyn FnMut([&[u8]; 4]) -> bool;

fn text(texts: &Texts, map: Map) -> &[u8] {
    texts.get(&map).map_or(&[], AsRef::as_ref)
}

/// The accounts as they were before these runs, with no hashes.
pub fn undo(present: &Texts, runs: &[&Run]) -> Result<Texts> {
    // A name that went and came again may be another person's now, so it stays as it is.
    let of_users = runs.iter().flat_map(|run| &run.edits).filter(|it| it.map == Map::Passwd);
    let mut gone = HashMap::default();
    let is_anothers = |edit: &&super::runs::Edit| {
        gone.extend(
            Passwd::parse(&edit.old)
                .ok()
                .filter(|_| edit.new.is_empty())
                .map(|it| (edit.name.clone(), it.uid)),
        );
        Passwd::parse(&edit.new).is_ok_and(|it| {
            edit.old.is_empty() && gone.get(it.name).is_some_and(|&uid| uid != it.uid)
        })
    };
    let taken_over = HashSet::from_iter(of_users.filter(is_anothers).map(|it| &it.name));
    let (edits, mut then) = (net_edits(runs.iter().copied()), Texts::new());
    for map in ACCOUNT_MAPS.into_iter().filter(|map| present.contains_key(map)) {
        let masked = without_hashes(map, text(present, map));
        let mut entries =
            BTreeMap::from_iter(named_lines(map, &masked).map(|it| (it.0, it.1.to_vec())));
        for edit in edits
            .iter()
            .filter(|it| it.map == map && (map == Map::Group || !taken_over.contains(&it.name)))
        {
            let line = entries.remove(&edit.name[..]).unwrap_or_default();
            let is_partial = map == Map::Group && !edit.old.is_empty() && !edit.new.is_empty();
            let [now, old, new] = [&line, &edit.old, &edit.new].map(|line| split_group(line));
            ensure!(
                if is_partial {
                    now.0 == new.0 && now.1.is_superset(&new.1)
                } else {
                    line == edit.new
                },
                "the history does not lead to the present {} of {}",
                map.name(),
                Escaped(&edit.name)
            );
            let members = || join_group(old.0, (&(&now.1 - &new.1) | &old.1).into_iter());
            entries.insert(&edit.name, if is_partial { members() } else { edit.old.clone() });
        }
        then.insert(map, entries.into_values().flatten().collect());
    }
    Ok(then)
}

/// One generation's accounts, by their names.
struct Accounts<'a> {
    lines: BTreeMap<Map, HashMap<&'a [u8], &'a [u8]>>,
    shut_out: HashSet<&'a [u8]>,
    members: HashMap<&'a [u8], BTreeSet<&'a [u8]>>,
    group_names: HashMap<u32, &'a [u8]>,
}

impl<'a> Accounts<'a> {
    fn of(texts: &'a Texts) -> Self {
        let by_name = |map| (map, named_lines(map, text(texts, map)).collect());
        let groups = || named_lines(Map::Group, text(texts, Map::Group));
        Self {
            lines: ACCOUNT_MAPS.map(by_name).into(),
            shut_out: shut_out_now(text(texts, Map::Shutout)),
            members: groups().map(|(name, line)| (name, split_group(line).1)).collect(),
            group_names: groups()
                .filter_map(|it| Some((Map::Group.keys(it.1).ok()?.id?, it.0)))
                .collect(),
        }
    }

    fn line(&self, map: Map, name: &[u8]) -> Option<&'a [u8]> {
        self.lines[&map].get(name).copied()
    }

    fn lists(&self, group: &[u8], user: &[u8]) -> bool {
        self.members.get(group).is_some_and(|it| it.contains(user))
    }
}

/// A user of the earlier generation.
struct Kept<'a> {
    /// Her name in the directory, unless she has left.
    now: Option<&'a [u8]>,
    may_log_in: bool,
    state: &'static [u8],
}

/// Any other may be meant to limit her.
const FULL_SHELLS: [&[u8]; 8] = [b"", b"sh", b"bash", b"dash", b"zsh", b"ksh", b"csh", b"tcsh"];

/// Gives `present` with the accounts of `then`, as far as the directory still grants what those have.
pub fn limit(then: &Texts, present: &Texts, forgives: Forgives<'_>) -> Texts {
    let (old, new) = (Accounts::of(then), Accounts::of(present));
    let mut names = BTreeMap::from_iter(further_names(present));
    let of_users =
        names.iter().filter(|it| !it.0.starts_with(ENTRY) && new.line(Map::Passwd, it.0).is_some());
    let renamed = HashMap::from_iter(
        of_users.flat_map(|(&now, words)| words.iter().map(move |it| (it.clone(), now))),
    );
    let (mut out, mut users) =
        (BTreeMap::from(ACCOUNT_MAPS.map(|map| (map, Vec::<u8>::new()))), HashMap::default());
    let mut primary_gids = HashSet::default();
    let mut add = |map, parts: &[&[u8]]| out.entry(map).or_default().extend(parts.concat());

    for (name, line) in named_lines(Map::Passwd, text(then, Map::Passwd)) {
        let Ok(user) = Passwd::parse(line) else { continue };
        let now = new.line(Map::Passwd, name).map(|_| name).or(renamed.get(name).copied());
        let open = now.filter(|it| !new.shut_out.contains(it));
        let state = [&b"gone"[..], b"locked", b"open"]
            [usize::from(now.is_some()) + usize::from(open.is_some())];
        let may_log_in = !old.shut_out.contains(name)
            && (open.is_some() || forgives([state, b"login", name, b""]));
        // Her password and her expiry are the directory's, unless her lock is undone.
        let source = now.filter(|_| open.is_some() == may_log_in);
        let of_now = |map| Some(&new.line(map, source?)?[source?.len()..]);
        let rest = |map| of_now(map).or_else(|| Some(&old.line(map, name)?[name.len()..]));
        if may_log_in {
            let end = if source.is_some() { of_now(Map::Shutout) } else { None };
            end.into_iter().for_each(|it| add(Map::Shutout, &[name, it]));
        } else {
            add(Map::Shutout, &[name, format!(":{}:\n", user.uid).as_bytes()]);
        }
        if may_log_in || now.is_some() {
            let current = source.and_then(|it| Passwd::parse(new.line(Map::Passwd, it)?).ok());
            add(Map::Passwd, &[&passwd_line(&user, current.as_ref(), [&old, &new], forgives)]);
            rest(Map::Shadow).into_iter().for_each(|it| add(Map::Shadow, &[name, it]));
        }
        users.insert(name, Kept { now, may_log_in, state });
        primary_gids.insert(user.gid);
    }
    for (name, line) in named_lines(Map::Shutout, text(present, Map::Shutout)) {
        add(Map::Shutout, &[if users.contains_key(name) { b"" } else { line }]);
    }

    for (name, line) in named_lines(Map::Sshkey, text(then, Map::Sshkey)) {
        let Some(Kept { now, may_log_in: true, state }) = users.get(name) else { continue };
        let (had, has) = (keys(Some(line)), keys(now.and_then(|it| new.line(Map::Sshkey, it))));
        let kept = Vec::from_iter(
            had.iter().filter(|key| has.contains(key) || forgives([state, b"key", name, key])),
        );
        match kept.len() == had.len() {
            true => add(Map::Sshkey, &[line]),
            false => kept.iter().for_each(|key| add(Map::Sshkey, &[name, b":", key, b"\n"])),
        }
    }

    for (group, line) in named_lines(Map::Group, text(then, Map::Group)) {
        // Its line alone would make them its members again.
        let is_primary = Map::Group
            .keys(line)
            .is_ok_and(|it| it.id.is_some_and(|gid| primary_gids.contains(&gid)));
        if is_primary && !new.members.contains_key(group) && !forgives([b"", b"group", group, b""])
        {
            continue;
        }
        let (head, members) = split_group(line);
        let stays = |member: &&[u8]| {
            let user = users.get(member);
            let is_listed = new.lists(group, user.and_then(|it| it.now).unwrap_or(member));
            user.is_none_or(|it| it.may_log_in)
                && (is_listed
                    || forgives([user.map_or(b"", |it| it.state), b"member", group, member]))
        };
        add(Map::Group, &[&join_group(head, members.into_iter().filter(stays))]);
    }

    // A denial goes on meaning her by her present name, and by the groups that she has joined.
    let earlier = HashMap::from_iter(users.iter().filter_map(|(&name, it)| Some((it.now?, name))));
    for (&now, &name) in earlier.iter().filter(|(now, name)| now != name) {
        let words = names.get(now).into_iter().flatten().cloned().chain([now.into()]).collect();
        names.insert(name, words);
    }
    for (map, at) in [(Map::Host, 0), (Map::Access, 0), (Map::Identity, 1)] {
        let with_earlier_name = |(_, line): (_, &[u8])| {
            let mut fields = Vec::from_iter(line.trim_ascii_end().splitn(2, |&byte| byte == b':'));
            fields.get_mut(at).into_iter().for_each(|it| *it = earlier.get(*it).unwrap_or(it));
            [fields.join(&b':'), b"\n".into()].concat()
        };
        out.insert(map, named_lines(map, text(present, map)).flat_map(with_earlier_name).collect());
    }
    let mut joined = BTreeSet::new();
    for (&group, members) in &new.members {
        for &name in
            members.iter().filter_map(|it| earlier.get(it)).filter(|it| !old.lists(group, it))
        {
            names.entry(name).or_default().insert([ENTRY, b"joined/", group].concat());
            joined.insert([ENTRY, b"joined/", group, b":", group, b"\n"].concat());
        }
    }
    let line = |(name, words): (&[u8], BTreeSet<_>)| {
        join_group(&[name, b":"].concat(), words.iter().map(Vec::as_slice))
    };
    out.insert(
        Map::Names,
        joined.into_iter().chain(names.into_iter().map(line)).flatten().collect(),
    );
    present
        .iter()
        .map(|(map, text)| (*map, out.remove(map).map_or_else(|| text.clone(), Into::into)))
        .collect()
}

fn further_names(texts: &Texts) -> impl Iterator<Item = (&[u8], BTreeSet<Vec<u8>>)> {
    let all =
        named_lines(Map::Names, text(texts, Map::Names)).filter_map(|it| Host::parse(it.1).ok());
    all.map(|it| (it.name, it.hosts.map(Vec::from).collect()))
}

fn keys(line: Option<&[u8]>) -> Vec<Vec<u8>> {
    line.and_then(|line| key_list::parse(Sshkey::parse(line).ok()?.value).ok()).unwrap_or_default()
}

/// Another primary group, or a shell that refuses her, is a revocation too.
fn passwd_line(
    then: &Passwd<'_>,
    now: Option<&Passwd<'_>>,
    [old, new]: [&Accounts<'_>; 2],
    forgives: Forgives<'_>,
) -> Vec<u8> {
    let (now, group) = (now.unwrap_or(then), old.group_names.get(&then.gid));
    let is_still_in = then.gid == now.gid
        || group
            .is_some_and(|it| new.group_names.get(&now.gid) == Some(it) || new.lists(it, now.name));
    let gid =
        if is_still_in || forgives([b"", b"gid", then.name, b""]) { then.gid } else { now.gid };
    let program = now.shell.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_closed = then.shell != now.shell && !FULL_SHELLS.contains(&program);
    let shell = if is_closed && !forgives([b"", b"shell", then.name, now.shell]) {
        now.shell
    } else {
        then.shell
    };
    let ids = format!("{}:{gid}", then.uid);
    [
        [then.name, now.password, ids.as_bytes(), then.gecos, then.home, shell].join(&b':'),
        b"\n".into(),
    ]
    .concat()
}
