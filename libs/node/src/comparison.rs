//! Where the maps differ from what glibc answers. It asks for one name at a time, and never enumerates.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;

use anyhow::{Context, Result};
use nsscache_common::Escaped;
use nsscache_common::Map;
use nsscache_common::record::{Group, Passwd, Record, lines};
use nsscache_generation::Texts;
use nsscache_generation::guard::shut_out_in;
use serde::Serialize;

use crate::system::name_service::{self, Wanted};

#[derive(Serialize)]
pub struct Difference {
    /// `user` or `group`.
    pub kind: &'static str,
    pub name: String,
    /// `entry` where only one side has her at all. For `groups`, each side has the gids that the other lacks.
    pub field: &'static str,
    pub ours: String,
    pub theirs: String,
}

#[derive(Default, Serialize)]
pub struct Comparison {
    pub users: usize,
    pub groups: usize,
    pub differences: Vec<Difference>,
}

/// Names that the maps lack, and that are to be asked for all the same.
#[derive(Default)]
pub struct Further {
    pub users: BTreeSet<Vec<u8>>,
    pub groups: BTreeSet<Vec<u8>>,
}

/// `progress` hears how many of how many entries are done.
pub fn compare(
    texts: &Texts,
    mut further: Further,
    progress: &dyn Fn(usize, usize),
) -> Result<Comparison> {
    let text = |map| texts.get(&map).map_or(&[][..], AsRef::as_ref);
    let users = Vec::from_iter(lines(text(Map::Passwd)).filter_map(|it| Passwd::parse(it).ok()));
    let groups = Vec::from_iter(lines(text(Map::Group)).filter_map(|it| Group::parse(it).ok()));
    let mut gids = BTreeMap::from_iter(users.iter().map(|it| (it.name, BTreeSet::from([it.gid]))));
    for group in &groups {
        group
            .members
            .clone()
            .for_each(|name| _ = gids.get_mut(name).map(|it| it.insert(group.gid)));
    }
    // The sync takes those who are shut out from every group, on purpose.
    let shut_out = BTreeSet::from_iter(shut_out_in(text(Map::Shutout)).map(|it| it.name));

    let mut all = Comparison { users: users.len(), groups: groups.len(), ..Comparison::default() };
    let total = users.len() + groups.len();
    for (done, user) in users.iter().enumerate() {
        all.add_user(user, gids.get(user.name).filter(|_| !shut_out.contains(user.name)))?;
        progress(done + 1, total);
    }
    for (done, group) in groups.iter().enumerate() {
        further.users.extend(all.add_group(group)?);
        progress(users.len() + done + 1, total);
    }
    let uids = BTreeSet::from_iter(users.iter().map(|it| it.uid));
    for name in further.users.iter().filter(|it| !gids.contains_key(&it[..])) {
        let found = ask(name_service::user, name, None)?.filter(|it| !uids.contains(&it.uid));
        found.inspect(|it| {
            all.note("user", name, "entry", [b"none", format!("uid {}", it.uid).as_bytes()])
        });
    }
    let gids = BTreeSet::from_iter(groups.iter().map(|it| it.gid));
    for name in &further.groups {
        let found = ask(name_service::group, name, None)?.filter(|it| !gids.contains(&it.gid));
        found.inspect(|it| {
            all.note("group", name, "entry", [b"none", format!("gid {}", it.gid).as_bytes()])
        });
    }
    Ok(all)
}

impl Comparison {
    fn add_user(&mut self, ours: &Passwd<'_>, gids: Option<&BTreeSet<u32>>) -> Result<()> {
        let mut note = |field, values: [&[u8]; 2]| self.note("user", ours.name, field, values);
        let Some(theirs) = ask(name_service::user, ours.name, Some(ours.uid))? else {
            note("entry", [format!("uid {}", ours.uid).as_bytes(), b"none"]);
            return Ok(());
        };
        let [name, _, gecos, home, shell] = theirs.texts.each_ref().map(|it| without_nul(it));
        note("name", [ours.name, name]);
        for (field, ids) in [("uid", [ours.uid, theirs.uid]), ("gid", [ours.gid, theirs.gid])] {
            note(field, ids.map(|it| it.to_string()).each_ref().map(String::as_bytes));
        }
        note("gecos", [ours.gecos, gecos]);
        note("home", [ours.home, home]);
        note("shell", [ours.shell, shell]);
        if let Some(our_gids) = gids {
            let their_gids = BTreeSet::from_iter(
                name_service::gids_of(&CString::new(name)?).into_iter().chain([theirs.gid]),
            );
            let only = [our_gids - &their_gids, &their_gids - our_gids];
            let only = only.map(|all| Vec::from_iter(all.iter().map(u32::to_string)).join(","));
            note("groups", only.each_ref().map(String::as_bytes));
        }
        Ok(())
    }

    /// Gives its members there. They only show users whom we lack, since SSSD's lists change with its cache.
    fn add_group(&mut self, ours: &Group<'_>) -> Result<Vec<Vec<u8>>> {
        let mut note = |field, values: [&[u8]; 2]| self.note("group", ours.name, field, values);
        let Some(theirs) = ask(name_service::group, ours.name, Some(ours.gid))? else {
            note("entry", [format!("gid {}", ours.gid).as_bytes(), b"none"]);
            return Ok(Vec::new());
        };
        let mut texts = theirs.texts.iter().map(|it| without_nul(it));
        note("name", [ours.name, texts.next().unwrap_or_default()]);
        note(
            "gid",
            [ours.gid, theirs.gid].map(|it| it.to_string()).each_ref().map(String::as_bytes),
        );
        Ok(texts.skip(1).map(Vec::from).collect())
    }

    fn note(
        &mut self,
        kind: &'static str,
        name: &[u8],
        field: &'static str,
        [ours, theirs]: [&[u8]; 2],
    ) {
        if ours != theirs {
            let [name, ours, theirs] = [name, ours, theirs].map(|it| Escaped(it).to_string());
            self.differences.push(Difference { kind, name, field, ours, theirs });
        }
    }
}

/// By its name, or else by its id.
fn ask<T>(
    look_up: fn(&Wanted) -> nix::Result<Option<T>>,
    name: &[u8],
    id: Option<u32>,
) -> Result<Option<T>> {
    let Ok(c_name) = CString::new(name) else { return Ok(None) };
    let mut answers =
        [Wanted::Name(c_name)].into_iter().chain(id.map(Wanted::Id)).map(|it| look_up(&it));
    answers
        .find_map(Result::transpose)
        .transpose()
        .with_context(|| format!("asking for {}", Escaped(name)))
}

fn without_nul(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\0").unwrap_or(text)
}
