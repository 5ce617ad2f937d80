//! Records from the lines of a cache file. An entry goes by its name.

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use nsscache_common::record::{self, Record, Skip, claimed_name, join_continued_lines, lines};
use nsscache_common::{Map, key_list};

use crate::progress::Progress;
use crate::source::directory::{
    Claim, Directory, Group, Keys, Members, Mount, Netgroup, Origin, Shadow, User, lasting_id,
};

/// A file of garbage would otherwise fill the log.
const MOST_WARNINGS: usize = 10;

/// Gives claims, of which those that repeat a name get origins of their own.
#[derive(Default)]
pub struct Claims(HashMap<Box<[u8]>, Vec<Option<i64>>>);

impl Claims {
    pub fn next(&mut self, name: &[u8], id: Option<i64>) -> Claim {
        let ids = self.0.entry(name.into()).or_default();
        let origin = if ids.is_empty() {
            name.into()
        } else {
            [name, format!(":{}", ids.len() + 1).as_bytes()].concat().into()
        };
        // Name and id together find the holder wherever her line stands.
        let both =
            id.filter(|_| !ids.contains(&id)).and_then(|id| lasting_id(&format!("{id}:"), name));
        ids.push(id);
        Claim { origin, lasting_id: both, name: name.into(), id, ..Claim::default() }
    }
}

pub fn without_mark(content: &[u8]) -> Result<&[u8]> {
    ensure!(!content.contains(&0), "encoded as UTF-16, or not text; save it as UTF-8");
    Ok(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content))
}

pub fn read(
    map: Map,
    content: &[u8],
    (place, progress): (&str, &dyn Progress),
) -> Result<Directory> {
    let mut text = std::borrow::Cow::from(without_mark(content)?);
    if map == Map::Netgroup {
        join_continued_lines(text.to_mut());
    }
    let (mut reader, mut faults) = (Reader::default(), 0);
    for (number, line) in (1..).zip(lines(&text)) {
        match reader.add(map, line) {
            Ok(()) | Err(Skip::Comment) => {}
            Err(cause @ (Skip::CutShort | Skip::EndsInCr)) => {
                anyhow::bail!("line {number}: {cause}")
            }
            Err(cause) => {
                faults += 1;
                if faults <= MOST_WARNINGS {
                    progress.warn(&format!("{place}:{number}: skipped: {cause}"));
                }
                reader.add_faulty(map, claimed_name(line), cause);
            }
        }
    }
    if faults > MOST_WARNINGS {
        progress.warn(&format!("{place}: {faults} lines are skipped in all"));
    }
    Ok(reader.directory)
}

#[derive(Default)]
pub struct Reader {
    pub directory: Directory,
    claims: Claims,
    /// Where each name's keys are.
    positions: HashMap<Origin, usize>,
    shadowed: HashSet<Origin>,
}

impl Reader {
    pub fn add(&mut self, map: Map, line: &[u8]) -> Result<(), Skip> {
        let Self { directory, claims, positions, shadowed } = self;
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
                let (claim, password) =
                    (claims.next(name, Some(gid.into())), password.to_vec().into());
                directory.groups.push(Group {
                    claim,
                    password,
                    members: Members::named(members),
                    ..Group::default()
                });
            }
            Map::Shadow => {
                let it = record::Shadow::parse(line)?;
                let flag = it.flag.and_then(|flag| flag.try_into().ok());
                let numbers =
                    [it.last_change, it.min, it.max, it.warn, it.inactive, it.expire, flag];
                // As in the file, the first line of a name counts.
                if shadowed.insert(it.name.into()) {
                    let numbers =
                        Some(numbers).filter(|all| all.iter().flatten().all(|&days| days >= 0));
                    directory.shadows.push(Shadow {
                        origin: it.name.into(),
                        password: Some(it.password.into()),
                        numbers,
                    });
                }
            }
            Map::Sshkey => {
                let record::Sshkey { name, value } = Record::parse(line)?;
                let (keys, all) = (key_list::parse(value)?, &mut directory.keys);
                let at = *positions.entry(name.into()).or_insert(all.len());
                all.extend(
                    (at == all.len())
                        .then(|| Keys { origin: name.into(), values: Default::default() }),
                );
                keys.iter().for_each(|key| all[at].values.push(&[key]));
            }
            Map::Host => {
                let record::Host { name, hosts } = Record::parse(line)?;
                directory.hosts.push((name.into(), hosts.collect()));
            }
            Map::Netgroup => {
                let record::Netgroup { name, members } = Record::parse(line)?;
                let origin = claims.next(name, None).origin;
                directory.netgroups.push(Netgroup {
                    origin,
                    name: name.into(),
                    members: as_written(members).collect(),
                });
            }
            Map::Gshadow
            | Map::Automount
            | Map::Sudoers
            | Map::Subuid
            | Map::Subgid
            | Map::Origin => {}
        }
        Ok(())
    }

    /// A holder keeps her name and id while her line is faulty, and a lock in such a line still locks.
    fn add_faulty(&mut self, map: Map, name: &[u8], cause: Skip) {
        if matches!(cause, Skip::EmptyName | Skip::SignedName | Skip::TooFewFields)
            && map != Map::Shadow
        {
            return;
        }
        let mut claim =
            || Claim { fault: Some(cause.to_string().into()), ..self.claims.next(name, None) };
        if map == Map::Passwd {
            self.directory.users.push(User { claim: claim(), ..User::default() });
        } else if map == Map::Group {
            self.directory.groups.push(Group { claim: claim(), ..Group::default() });
        } else if map == Map::Shadow {
            self.directory.shadows.push(Shadow {
                origin: name.into(),
                password: None,
                numbers: None,
            });
        }
    }
}

/// A triple that never closes comes last, with all that follows it.
fn as_written(mut members: record::NetgroupMembers<'_>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let before = members.0;
        if members.next().is_none() {
            members.0 = &[];
        }
        Some(before[..before.len() - members.0.len()].trim_ascii()).filter(|it| !it.is_empty())
    })
}

/// One of autofs's files, and its entries.
pub fn mounts(name: &[u8], content: &[u8]) -> Result<Vec<Mount>> {
    let mut text = without_mark(content)?.to_vec();
    join_continued_lines(&mut text);
    let file: Origin = name.into();
    let mut all = vec![Mount {
        origin: file.clone(),
        parent: Origin::default(),
        name: name.into(),
        value: None,
    }];
    for (number, line) in (1..)
        .zip(lines(&text).map(<[u8]>::trim_ascii))
        .filter(|(_, line)| !matches!(line, [] | [b'#', ..]))
    {
        let (mut key, mut rest, mut is_quoted) = (Vec::new(), line, false);
        while let Some(&byte) =
            rest.split_off_first().filter(|byte| is_quoted || !byte.is_ascii_whitespace())
        {
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'\\' => key.extend(rest.split_off_first()),
                _ => key.push(byte),
            }
        }
        let origin = [name, format!(":{number:06}").as_bytes()].concat().into();
        all.push(Mount {
            origin,
            parent: file.clone(),
            name: key.into(),
            value: Some(rest.trim_ascii().into()),
        });
    }
    Ok(all)
}
