//! Records from the lines of a cache file. An entry goes by its name.

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use nsscache_common::limited::without_bom;
use nsscache_common::record::{self, Record, Skip, claimed_name, join_continued_lines, lines};
use nsscache_common::{Map, key_list};
use nsscache_net::Warn;

use crate::source::directory::{
    Bytes, Claim, Directory, Group, Keys, Members, Netgroup, Origin, Shadow, User, lasting_id,
};
use crate::source::list::List;

/// A file of garbage would otherwise fill the log.
const MAX_WARNINGS: usize = 10;

pub fn read(map: Map, content: &[u8], place: &str, warn: Warn<'_>) -> Result<Directory> {
    let mut text = std::borrow::Cow::from(without_bom(content)?);
    if map == Map::Netgroup {
        join_continued_lines(text.to_mut());
    }
    let (mut reader, mut faults) = (Reader::default(), 0);
    for (number, line) in (1..).zip(lines(&text)) {
        match reader.add(map, line) {
            Ok(()) | Err(Skip::Comment) => {}
            Err(cause @ (Skip::CutShort | Skip::EndsInCr)) => bail!("line {number}: {cause}"),
            Err(cause) => {
                faults += 1;
                if faults <= MAX_WARNINGS {
                    warn(&format!("{place}:{number}: skipped: {cause}"));
                }
                reader.add_faulty(map, claimed_name(line), cause);
            }
        }
    }
    if faults > MAX_WARNINGS {
        warn(&format!("{place}: {faults} lines are skipped in all"));
    }
    Ok(reader.directory)
}

#[derive(Default)]
pub struct Reader {
    pub directory: Directory,
    claims: Claims,
    /// Where each name's keys are.
    key_positions: HashMap<Origin, usize>,
    shadow_names: HashSet<Origin>,
}

impl Reader {
    pub fn add(&mut self, map: Map, line: &[u8]) -> Result<(), Skip> {
        let Self { directory, claims, key_positions, shadow_names } = self;
        match map {
            Map::Passwd => {
                let record::Passwd { name, password, uid, gid, gecos, home, shell } =
                    Record::parse(line)?;
                directory.users.push(User {
                    claim: claims.next(name, Some(uid.into())),
                    password: (password != b"x").then(|| password.into()),
                    gid: Some(gid.into()),
                    gecos: gecos.into(),
                    home: home.into(),
                    shell: shell.into(),
                    ..User::default()
                });
            }
            Map::Group => {
                let record::Group { name, password, gid, members } = Record::parse(line)?;
                let claim = claims.next(name, Some(gid.into()));
                let (password, members) = (password.to_vec().into(), Members::named(members));
                directory.groups.push(Group { claim, password, members, ..Group::default() });
            }
            Map::Shadow => {
                let it = record::Shadow::parse(line)?;
                let flag = it.flag.and_then(|flag| flag.try_into().ok());
                let numbers =
                    [it.last_change, it.min, it.max, it.warn, it.inactive, it.expire, flag];
                let numbers = numbers.iter().flatten().all(|&days| days >= 0).then_some(numbers);
                // As in the file, the first line of a name counts.
                if shadow_names.insert(it.name.into()) {
                    let password = Some(it.password.into());
                    directory.shadows.push(Shadow { origin: it.name.into(), password, numbers });
                }
            }
            Map::Sshkey => {
                let record::Sshkey { name, value } = Record::parse(line)?;
                let (keys, all) = (key_list::parse(value)?, &mut directory.keys);
                let at = *key_positions.entry(name.into()).or_insert(all.len());
                if at == all.len() {
                    all.push(Keys { origin: name.into(), values: Default::default() });
                }
                keys.iter().for_each(|key| all[at].values.push(&[key]));
            }
            Map::Host => {
                let record::Host { name, hosts } = Record::parse(line)?;
                directory.hosts.push((name.into(), hosts.collect()));
            }
            Map::Netgroup => {
                let record::Netgroup { name, members } = Record::parse(line)?;
                let (origin, members) = (claims.next(name, None).origin, as_written(members));
                directory.netgroups.push(Netgroup {
                    origin,
                    name: name.into(),
                    members,
                    ..Netgroup::default()
                });
            }
            Map::Automount | Map::Sudoers | Map::Subuid | Map::Subgid => {}
            Map::Gshadow
            | Map::Origin
            | Map::Shutout
            | Map::Names
            | Map::Identity
            | Map::Access => {}
        }
        Ok(())
    }

    /// A holder keeps her name and id while her line is faulty, and a lock in such a line still locks.
    fn add_faulty(&mut self, map: Map, name: &[u8], cause: Skip) {
        let Self { directory, claims, .. } = self;
        let has_name = !matches!(cause, Skip::EmptyName | Skip::SignedName | Skip::TooFewFields);
        let mut claim =
            || Claim { fault: Some(cause.to_string().into()), ..claims.next(name, None) };
        if map == Map::Passwd && has_name {
            directory.users.push(User { claim: claim(), ..User::default() });
        } else if map == Map::Group && has_name {
            directory.groups.push(Group { claim: claim(), ..Group::default() });
        } else if map == Map::Shadow {
            directory.shadows.push(Shadow { origin: name.into(), password: None, numbers: None });
        }
    }
}

/// A triple that never closes comes last, with all that follows it.
fn as_written(mut members: record::NetgroupMembers<'_>) -> List {
    let whole = Vec::from_iter(std::iter::from_fn(|| members.next_written()));
    whole.into_iter().chain([members.0.trim_ascii()]).filter(|it| !it.is_empty()).collect()
}

/// A file's entries have only their names and ids to tell them apart.
/// An entry that repeats a name gets an origin of its own.
#[derive(Default)]
pub struct Claims(HashMap<Bytes, Vec<Option<i64>>>);

impl Claims {
    pub fn next(&mut self, name: &[u8], id: Option<i64>) -> Claim {
        let ids = self.0.entry(name.into()).or_default();
        let origin = match ids.len() {
            0 => name.into(),
            earlier => [name, format!(":{}", earlier + 1).as_bytes()].concat().into(),
        };
        // Name and id together find the holder wherever her line stands.
        let new_id = id.filter(|_| !ids.contains(&id));
        let lasting_id = new_id.and_then(|id| lasting_id(&format!("{id}:"), name));
        ids.push(id);
        Claim { origin, lasting_id, name: name.into(), id, ..Claim::default() }
    }
}
