//! From RIDs to the ids of their slices.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use nsscache_common::Map;

use crate::config::Settings;
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{Layout, Slices};
use crate::source::directory::{Bytes, Directory, valid_id};
use crate::source::id_mapping::{IdMapping, domain_of};

pub fn map_all(
    inputs: &Inputs<'_>,
    directories: &mut [Option<Directory>],
    slices: &mut Slices,
) -> Result<()> {
    let layout = |settings: &Settings<'_>| {
        let is_sliced = match settings.get("source") {
            Some("ldap") => IdMapping::read(settings)? == Some(IdMapping::Sssd),
            Some("entra") => IdMapping::is_sssds_for_entra(settings)?,
            _ => false,
        };
        is_sliced.then(|| Layout::read(settings)).transpose()
    };
    let (of_users, of_groups) =
        (inputs.by_rank(Map::Passwd, layout)?, inputs.by_rank(Map::Group, layout)?);
    slices.keep_only(&Vec::from_iter(of_users.iter().flatten()));
    for (((own, layout), of_groups), directory) in
        inputs.rules.iter().zip(of_users).zip(of_groups).zip(directories)
    {
        let [a, b] = [&layout, &of_groups].map(|it| it.as_ref().map(|it| &it.name));
        ensure!(
            a == b || !own.config.has_map(Map::Group),
            "{}: users and groups have to share it, and its ranges; set them in [DEFAULT]",
            own.config.settings(Map::Group).place("ldap_id_mapping")
        );
        let Some((layout, directory)) = layout.zip(directory.as_mut()) else { continue };
        let slice_of = |sid: &Option<Bytes>, rid: Option<i64>| {
            Some((layout.first_rid(valid_id(rid)?), domain_of(sid.as_ref()?)?))
        };
        let mut wanted = BTreeSet::new();
        each_id(directory, |sid, id| wanted.extend(slice_of(sid, *id)));
        let first_ids = slices.allot(&layout, &wanted, inputs.progress);
        each_id(directory, |sid, id| {
            let mapped = |slice: (u32, String)| {
                Some(i64::from(*first_ids.get(&slice)?) + (*id)? - i64::from(slice.0))
            };
            *id = slice_of(sid, *id).and_then(mapped);
        });
    }
    Ok(())
}

/// Each comes with a SID of its domain. A user's primary group is always in her own.
fn each_id(directory: &mut Directory, mut visit: impl FnMut(&Option<Bytes>, &mut Option<i64>)) {
    for user in &mut directory.users {
        visit(&user.primary_group, &mut user.claim.id);
        visit(&user.primary_group, &mut user.gid);
    }
    directory.groups.iter_mut().for_each(|group| visit(&group.sid, &mut group.claim.id));
}
