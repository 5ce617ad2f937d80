//! The names to which this node grants something, so that no merged directory can make one up later.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nsscache_common::access::names::{GROUP, MERGED};
use nsscache_common::access::{FOLDER, Facts, Files, folder_of_rules};
use nsscache_common::record::{Host, Record};
use nsscache_common::{Map, Places};
use nsscache_generation::policy::Subject;

use crate::Warnings;
use crate::fs::changes::Changes;
use crate::maps::folders::Cache;
use crate::state::GRANTED;
use crate::state::enabled::{Bytes, Enabled};
use crate::state::policy::AppliedPolicy;

/// Starts the line of a name that a merged directory had before the grant came.
const MEANT: &str = "meant:";

/// Those of the policy in force for these maps, and of `--sudo-group`.
pub fn grantees(maps: &Path) -> BTreeSet<Subject> {
    let folder = folder_of_rules(Places::Folder(maps));
    let of_policy = AppliedPolicy::read(folder).ok().flatten().unwrap_or_default().grantees;
    let of_policy = of_policy.iter().filter_map(|it| it.split_once(':'));
    let enabled = Enabled::read(&Warnings(&|_| {})).ok().filter(|_| folder == Path::new(FOLDER));
    let of_enable = enabled
        .into_iter()
        .flat_map(|it| it.sudo_groups)
        .filter_map(|Bytes(it)| String::from_utf8(it).ok());
    let subject = |(kind, name): (&str, &str)| {
        if kind == "user" { Subject::User(name.into()) } else { Subject::Group(name.into()) }
    };
    of_policy.map(subject).chain(of_enable.map(Subject::Group)).collect()
}

pub(super) fn record(folder: &Path, places: Places<'_>) -> Result<()> {
    let (file, files) = (GRANTED.at(folder), Files::for_service(places));
    let old = file.read()?;
    if old.is_none() && !Cache(places).has(Map::Origin) {
        return Ok(());
    }
    let old = String::from_utf8_lossy(old.as_deref().unwrap_or_default());
    let old = BTreeSet::from_iter(old.lines());
    let line = |subject: Subject| {
        let (name, start) = (
            subject.to_string().replacen(' ', ":", 1),
            if matches!(subject, Subject::User(_)) { &[] } else { GROUP },
        );
        let marks = files
            .line(Map::Names, &[start, subject.name().as_bytes()].concat())
            .unwrap_or_default();
        // An older publisher does not say whose a name is.
        let is_theirs = Host::parse(&marks).is_ok_and(|mut it| it.hosts.any(|mark| mark == MERGED))
            || !Cache(places).has(Map::Names);
        if !old.contains(&*name) && (is_theirs || old.contains(&*format!("{MEANT}{name}"))) {
            format!("{MEANT}{name}\n")
        } else {
            name + "\n"
        }
    };
    let (text, mut changes) =
        (String::from_iter(grantees(folder).into_iter().map(line)), Changes::default());
    file.plan(&mut changes, (!text.is_empty()).then(|| text.into()))?;
    changes.apply(&Warnings(&|_| {}))
}
