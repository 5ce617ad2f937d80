//! The users and the groups that the policy and the sudoers and netgroup maps name. A run may have to
//! leave those as they are, and they would then grant their rights to whoever takes such a name or id.

use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_common::record::{Netgroup, NetgroupMember, Record, lines};

use nsscache_generation::policy::Subject;

use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::Key;
use crate::source::directory::{integer, valid_id};

/// Gives those of users, and those of groups.
pub fn keys(Inputs { previous, grantees, rules, .. }: &Inputs<'_>) -> [HashSet<Key<'static>>; 2] {
    let [mut users, mut groups] = [HashSet::default(), HashSet::default()];
    let by_name = |name: &[u8]| Key::Name(name.to_ascii_lowercase().into());
    for name in lines(previous.text(Map::Sudoers)).flat_map(names_in) {
        let (keys, name) =
            name.strip_prefix(b"%").map_or((&mut users, &*name), |it| (&mut groups, it));
        let id = name.strip_prefix(b"#").and_then(|id| valid_id(integer(id)));
        keys.insert(id.map_or(by_name(name), Key::Id));
    }
    let netgroups = lines(previous.text(Map::Netgroup)).filter_map(|it| Netgroup::parse(it).ok());
    for member in netgroups.flat_map(|it| it.members) {
        if let NetgroupMember::Triple([_, Some(user), _]) = member {
            users.insert(by_name(user));
        }
    }
    for subject in
        grantees.iter().filter(|it| !rules.iter().any(|own| own.has_suffix_of(it.name())))
    {
        match subject {
            Subject::User(name) => drop(users.insert(by_name(name.as_bytes()))),
            Subject::Group(name) => drop(groups.insert(by_name(name.as_bytes()))),
            Subject::Netgroup(_) => {}
        }
    }
    [users, groups]
}

/// The users and groups at the start of a line of our sudoers map, without their quotes and escapes.
pub fn names_in(line: &[u8]) -> Vec<Vec<u8>> {
    let (mut names, mut name, mut is_quoted) = (Vec::new(), Vec::new(), false);
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' if is_quoted => name.extend(bytes.next()),
            b'\\' => {
                let digits = bytes.by_ref().take(3).filter_map(|it| char::from(it).to_digit(16));
                name.push(digits.fold(0u8, |sum, digit| (sum << 4) | digit as u8));
            }
            b',' if !is_quoted => names.push(std::mem::take(&mut name)),
            b' ' if name.is_empty() && !is_quoted => {}
            b' ' if !is_quoted => break,
            _ => name.push(byte),
        }
    }
    names.push(name);
    names
}
