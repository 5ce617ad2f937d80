//! Refusing a home that another directory's user has. Whoever logs in first makes the home, and so
//! chooses what runs at the other's login.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::{Passwd, Record};
use nsscache_generation::named_lines;

use crate::resolve::inputs::Inputs;
use crate::source::directory::User;

const NOBODYS: [&str; 6] = ["", "/", "/dev/null", "/nonexistent", "/tmp", "/var/empty"];

fn path(home: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(home))
}

/// A home belongs to the user who has had it, or else to the highest directory that names it. One
/// that this directory gives to several users is nobody's.
pub fn refuse_shared(inputs: &Inputs<'_>, users: &mut [User]) {
    let old = named_lines(Map::Passwd, inputs.previous.text(Map::Passwd));
    let old = old.filter_map(|(_, line)| Passwd::parse(line).ok());
    let had: HashSet<_> = old.map(|it| (it.name, Some(it.uid), path(it.home))).collect();
    let homes: Vec<_> = users.iter().map(User::home).collect();
    let mut sharers = HashMap::<&Path, Vec<_>>::default();
    for (at, (User { claim, .. }, home)) in users.iter().zip(&homes).enumerate() {
        let has_had = had.contains(&(&*claim.name, claim.valid_id(), path(home)));
        if has_had || claim.fault.is_none() {
            sharers.entry(path(home)).or_default().push((Reverse(has_had), claim.rank, at));
        }
    }
    for (home, mut sharers) in sharers {
        sharers.sort_unstable();
        let (_, rank, owner) = sharers[0];
        let rules = &inputs.rules[usize::from(rank)];
        let is_nobodys = NOBODYS.iter().any(|it| home == Path::new(it))
            || sharers.iter().filter(|it| it.1 == rank).nth(1).is_some();
        let has_dot_dot = home.components().any(|it| it == Component::ParentDir);
        for (Reverse(has_had), own, at) in sharers {
            // Between namesakes, the ledger decides.
            let is_foreign =
                own != rank && !users[at].claim.name.eq_ignore_ascii_case(&users[owner].claim.name);
            let fault = if has_dot_dot && own > 0 {
                "its home holds `..`".into()
            } else if is_foreign && !is_nobodys && !has_had {
                let (label, theirs) = (users[owner].claim.label("user"), rules.name);
                format!("its home is that of {label} in the directory {theirs}")
            } else {
                continue;
            };
            users[at].claim.fault.get_or_insert(fault.into());
        }
    }
}
