//! Making the cluster's bindings those that the file of tenants lists.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nsscache_common::{Map, MapFile, Store};
use nsscache_generation::policy::Issuer;
use nsscache_sso_service::flags::Sources;
use nsscache_sso_service::output::{log, say, warning};
use serde_json::Value;

use super::kubectl::Kubectl;
use super::tenants::{LABEL, Tenants};
use super::{has_role_of, list, place_of, prefixes, role_of, text};

const EVERYWHERE: &str = "--all-namespaces";

/// Make the bindings that a file lists, and remove those of ours that it no longer does
///
/// The file has a [[tenant]] with `namespace`, `group` and `role` for each binding. The groups get
/// the file's `prefix`, or else that of the policy's issuers. A tenant may have `service_account` in place of
/// `group`, `cluster_wide = true` in place of `namespace`, and `create_namespace = true`. No namespace is ever deleted.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscache-kube bind --tenants tenants.toml --dry-run")]
pub struct Args {
    /// The TOML file
    #[arg(long, value_name = "FILE")]
    tenants: PathBuf,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Print the namespaces and bindings as YAML, and ask no cluster
    #[arg(long, conflicts_with = "dry_run")]
    yaml: bool,

    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    kubectl: Kubectl,
}

/// By namespace and name.
type Bindings<'a> = BTreeMap<(&'a str, &'a str), &'a Value>;

pub fn run(args: &Args) -> Result<bool> {
    let (tenants, kubectl) = (Tenants::read(&args.tenants)?, &args.kubectl);
    let prefix = match &tenants.prefix {
        Some(prefix) => prefix.clone(),
        None if tenants.all.iter().all(|(_, it)| it.group.is_none()) => String::new(),
        None => prefix_of_policy(&args.sources).context("the file gives no `prefix`")?,
    };
    let listed = Vec::from_iter(tenants.all.iter().map(|(_, tenant)| tenant.binding(&prefix)));
    warn_of_missing_groups(&tenants, &args.sources);
    if args.yaml {
        return print(tenants.namespaces().iter().chain(by_place(&listed).into_values()))
            .map(|()| true);
    }
    let (kinds, found) = present_bindings(&listed, kubectl)?;
    let has_namespaces =
        create_namespaces(&tenants, args).inspect_err(|it| log(&format!("{it:#}"))).is_ok();
    if let Err(error) = warn_of_missing_objects(&tenants, &listed, kubectl) {
        warning(&format!("the roles and namespaces are not checked: {error:#}"));
    }

    let (mut wanted, before) = (by_place(&listed), by_place(&found));
    let is_ours = |binding: &Value| binding["metadata"]["labels"][LABEL.0] == LABEL.1;
    let taken = wanted.keys().filter(|place| before.get(place).is_some_and(|it| !is_ours(it)));
    let taken = Vec::from_iter(taken.copied());
    for binding in taken.iter().filter_map(|place| wanted.remove(place)) {
        log(&format!("{} lacks our label, so it is left as it is", label(binding)));
    }
    let mut is_well = has_namespaces && taken.is_empty();
    let new = Vec::from_iter(wanted.values().copied().filter(|it| !has(&before, it)));
    let old = found.iter().filter(|it| is_ours(it) && !has(&wanted, it));
    let (altered, unlisted): (Vec<_>, Vec<_>) =
        old.partition(|it| wanted.contains_key(&place_of(it)));
    let old = [&*altered, &*unlisted].concat();
    if new.is_empty() && old.is_empty() {
        say("the bindings are as listed; nothing to change");
        return Ok(is_well);
    } else if args.dry_run {
        old.iter().for_each(|binding| tell("would remove", binding));
        new.iter().for_each(|binding| tell("would create", binding));
        return Ok(is_well);
    }

    // A tenant whose role changes is never without one, and no failure holds up a removal.
    let delete = ["delete", "--ignore-not-found", "--wait=false"];
    let outcomes = [
        kubectl.for_each(&delete, &altered),
        kubectl.for_each(&["create", "--validate=false"], &new),
        kubectl.for_each(&delete, &unlisted),
    ];
    outcomes.iter().filter_map(|it| it.as_ref().err()).for_each(|it| log(&format!("{it:#}")));
    let found = kubectl.list(kinds, EVERYWHERE)?;
    let after = by_place(&found);
    for (bindings, is_wanted, done, failed) in
        [(old, false, "removed", "could not remove"), (new, true, "created", "could not create")]
    {
        for binding in bindings {
            let is_done = has(&after, binding) == is_wanted;
            tell(if is_done { done } else { failed }, binding);
            is_well &= is_done;
        }
    }
    Ok(is_well)
}

/// Somebody who manages only RoleBindings may not be allowed to see the others. Also gives the kinds that are listed.
fn present_bindings(wanted: &[Value], kubectl: &Kubectl) -> Result<(&'static str, Vec<Value>)> {
    const BOTH: &str = "rolebindings,clusterrolebindings";
    match kubectl.list(BOTH, EVERYWHERE) {
        Err(error)
            if error.to_string().contains("(Forbidden)")
                && wanted.iter().all(|it| it["kind"] == "RoleBinding") =>
        {
            let found = kubectl.list("rolebindings", EVERYWHERE)?;
            warning("you may not list ClusterRoleBindings, so any of ours stay as they are");
            Ok(("rolebindings", found))
        }
        found => Ok((BOTH, found?)),
    }
}

fn create_namespaces(tenants: &Tenants, Args { kubectl, dry_run, .. }: &Args) -> Result<()> {
    let wanted = tenants.namespaces();
    let present =
        if wanted.is_empty() { Vec::new() } else { kubectl.list("namespaces", EVERYWHERE)? };
    let new = Vec::from_iter(
        wanted.iter().filter(|it| present.iter().all(|other| place_of(other) != place_of(it))),
    );
    if !dry_run {
        kubectl.for_each(&["create", "--validate=false"], &new)?;
    }
    let action = if *dry_run { "would create" } else { "created" };
    new.iter().for_each(|it| say(&format!("{action} the namespace {}", label(it))));
    Ok(())
}

fn print<'a>(objects: impl Iterator<Item = &'a Value>) -> Result<()> {
    let documents = objects.map(|it| Ok(format!("---\n{}", serde_saphyr::to_string(it)?)));
    Ok(io::stdout().write_all(documents.collect::<Result<String>>()?.as_bytes())?)
}

fn label(object: &Value) -> String {
    match place_of(object) {
        ("", name) => name.into(),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}

fn prefix_of_policy(sources: &Sources) -> Result<String> {
    let rules = sources.rules()?;
    match Vec::from_iter(prefixes(&rules.kubernetes.issuers, Issuer::groups_prefix))[..] {
        [only] => Ok(only.into()),
        ref others => bail!("the policy's issuers have the prefixes {others:?}"),
    }
}

fn by_place(bindings: &[Value]) -> Bindings<'_> {
    bindings.iter().map(|binding| (place_of(binding), binding)).collect()
}

/// Whether one of that name grants the same.
fn has(all: &Bindings<'_>, binding: &Value) -> bool {
    let found = all.get(&place_of(binding));
    found.is_some_and(|it| ["roleRef", "subjects"].iter().all(|key| it[key] == binding[key]))
}

fn tell(action: &str, binding: &Value) {
    let subjects = Vec::from_iter(list(&binding["subjects"]).iter().map(|it| text(&it["name"])));
    say(&format!("{action} {}: {} for {}", label(binding), role_of(binding), subjects.join(", ")));
}

fn warn_of_missing_groups(tenants: &Tenants, sources: &Sources) {
    let (store, places) = (Store::new(Map::Group), sources.places());
    for (place, group) in
        tenants.all.iter().filter_map(|(place, it)| Some((place, it.group.as_ref()?)))
    {
        match store.line_named(places, group.as_bytes()) {
            Ok(Some(_)) => {}
            Ok(None) => warning(&format!("{place}: the cache has no group {group}")),
            Err(error) => {
                let cause = MapFile::new(Map::Group, places).describe(error);
                return warning(&format!("the groups are not checked: {cause}"));
            }
        }
    }
}

/// The API server takes a binding to a missing role without a word.
fn warn_of_missing_objects(tenants: &Tenants, bindings: &[Value], kubectl: &Kubectl) -> Result<()> {
    let objects = kubectl.list("namespaces,roles,clusterroles", EVERYWHERE)?;
    let created = tenants.namespaces();
    for ((place, tenant), binding) in tenants.all.iter().zip(bindings) {
        let is_missing = |name: &&String| {
            !objects
                .iter()
                .chain(&created)
                .any(|it| it["kind"] == "Namespace" && place_of(it).1 == *name)
        };
        if let Some(namespace) = tenant.namespace.as_ref().filter(is_missing) {
            warning(&format!(
                "{place}: there is no namespace {namespace}; `create_namespace = true` makes it"
            ));
        } else if !has_role_of(&objects, binding) {
            warning(&format!("{place}: there is no {}", role_of(binding)));
        }
    }
    Ok(())
}
