//! Accounts are made and moved, but never deleted: their history and their shares are the site's.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use nsscache_generation::policy::ROOT_ACCOUNT;

use crate::slurm::directory::Wanted;
use crate::slurm::observed::Tree;
use crate::slurm::steps::{Step, Steps};

/// `made` has each account of ours with the parent that we gave it, so that a move by hand stays.
pub fn plan_accounts(
    wanted: &Wanted,
    tree: &Tree,
    made: &mut BTreeMap<String, String>,
    steps: &mut Steps,
) {
    let parent_of = |name: &str| wanted.accounts.get(name).map_or(ROOT_ACCOUNT, |it| &it.parent);
    let names =
        BTreeSet::from_iter(wanted.accounts.iter().flat_map(|(name, it)| [name, &it.parent]));
    made.retain(|name, _| tree.parents.contains_key(name));
    for name in names.iter().filter(|it| **it != ROOT_ACCOUNT) {
        let line = iter::successors(Some(name.as_str()), |&it| {
            (it != ROOT_ACCOUNT).then(|| parent_of(it))
        });
        let depth = line.take(names.len() + 2).count();
        // Rules can make a circle.
        let (depth, parent) =
            if depth > names.len() + 1 { (0, ROOT_ACCOUNT) } else { (depth, parent_of(name)) };
        match (tree.parents.get(*name), made.get(*name)) {
            (None, _) => steps.add(Step::AddAccount { depth, parent: parent.into() }, name),
            (Some(present), Some(given))
                if present != parent && given != parent && wanted.accounts.contains_key(*name) =>
            {
                steps.add(Step::MoveAccount { parent: parent.into() }, name);
                continue;
            }
            (Some(_), None) => continue,
            (Some(_), Some(_)) => {}
        }
        made.insert(name.to_string(), parent.into());
    }
}
