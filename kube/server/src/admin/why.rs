//! Following the chain from a user of the directory to the API server's verdict.

use std::io::{self, Write};

use anyhow::{Context, Error, Result, ensure};
use nsscache_common::access::Door;
use nsscache_common::access::{Facts, Refusal, User};
use nsscache_common::count;
use nsscache_generation::policy::Issuer;
use nsscache_sso_service::flags::Sources;
use nsscache_sso_service::identity::cache::Cache;
use nsscache_sso_service::identity::facts::{Snapshot, WarmFacts};
use nsscache_sso_service::output::say;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kubectl::Kubectl;
use super::tenants::is_a_namespace;
use super::{has_role_of, list, place_of, prefixes, role_of, text};

/// Say whether a user may do something, and if not, which link is broken and how to mend it
///
/// Run it as root, or as the owner of the maps, since others may not read them all.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscache-kube why jdoe list pods -n team-a")]
pub struct Args {
    /// Her name in the directory, or the address in her token
    user: String,

    /// Such as get, list or create
    verb: String,

    /// Such as pods, deployments.apps or pods/exec
    resource: String,

    #[arg(short, long, default_value = "default", value_parser = parse_namespace)]
    namespace: String,

    /// The issuer at which she logs in, if the policy's differ in their prefixes
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,

    /// Ask the chart's webhook or proxy who she is, through `kubectl exec`, and need no maps here
    #[arg(long = "in", value_name = "NAMESPACE/DEPLOYMENT", conflicts_with_all = ["dir", "policy"], value_parser = parse_deployment)]
    deployment: Option<(String, String)>,

    /// What `--in` runs there: stop before the cluster, and end with her as JSON
    #[arg(long, hide = true)]
    identity_only: bool,

    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    kubectl: Kubectl,
}

/// The decision's checks as three steps, and what each says if she passes it.
const ACCESS_STEPS: [(&str, &str); 3] = [
    ("cache", "she is a user of the directory"),
    ("enabled", "her account is not disabled, and has not expired"),
    ("policy", "no rule shuts her out"),
];

/// She, as the directory and the policy have her. The names have no prefix yet.
#[derive(Serialize, Deserialize)]
struct Identity {
    name: String,
    uid: Option<u32>,
    groups: Vec<String>,
    prefix: String,
    groups_prefix: String,
}

pub fn run(args: &Args) -> Result<bool> {
    let identity =
        args.deployment.as_ref().map_or_else(|| identify(args), |it| identify_in(it, args))?;
    match identity {
        _ if args.identity_only => {
            Ok(writeln!(io::stdout(), "{}", json!(identity)).map(|()| true)?)
        }
        Some(identity) => ask_cluster(args, &identity),
        None => Ok(false),
    }
}

fn identify_in((namespace, name): &(String, String), args: &Args) -> Result<Option<Identity>> {
    let (namespace, deployment) =
        (format!("--namespace={namespace}"), format!("deployment/{name}"));
    let issuer = args.issuer.as_ref().map(|it| format!("--issuer={it}"));
    let words = ["exec", &namespace, &deployment, "--", "nsscache-kube", "why", "--identity-only"]
        .into_iter();
    let words =
        words.chain(issuer.as_deref()).chain(["--", &args.user, &args.verb, &args.resource]);
    let printed = args.kubectl.run(&Vec::from_iter(words), None)?;
    let mut lines = printed.lines();
    let identity = serde_json::from_str(lines.next_back().unwrap_or_default());
    lines.for_each(say);
    identity.context("the pod's answer")
}

/// It is `None` after a step that fails.
fn identify(args: &Args) -> Result<Option<Identity>> {
    let fail = |link, detail: &str, fix| fail(link, detail, fix).map(|_| None);
    let rules = args.sources.rules()?;
    if let Some(failure) = &rules.failure {
        step("warn", "policy", &format!("the latest is not in force: {failure}"));
    }
    let Some(issuer) = choose(args, &rules.kubernetes.issuers)? else {
        return fail("issuer", "the policy has none", "add an [[issuer]], or check --label");
    };
    step("ok", "issuer", &format!("{}, with the prefix {}", issuer.url, issuer.prefix));
    let name = args.user.strip_prefix(&issuer.prefix).unwrap_or(&args.user);
    let cache = Cache::new(args.sources.places());
    let identities = cache.identities().unwrap_or_default();
    let is_account = |name: &str| cache.files.account(name.as_bytes()).is_ok_and(|it| it.is_some());
    let name = match identities.account_of(issuer, name, &is_account) {
        _ if !name.contains('@') => name,
        Ok(account) => account,
        Err(why) => return fail("token", &why, "give the address to her entry alone"),
    };
    if is_account(name) && !identities.unreachable(issuer, [name.as_bytes()].into_iter()).is_empty()
    {
        let fix = "give her entry one in the directory, or set the issuer's `match`";
        return fail("token", "she has no address of her own in the issuer's `domains`", fix);
    }
    let snapshot = Snapshot::read(cache.places, &rules).map_err(Error::msg)?;
    let user = User::with_token(name, &[], issuer.admit_unknown);
    let facts = WarmFacts::new(&cache, &snapshot);
    let member = match facts.decide(user, Door::Kubectl) {
        Ok(member) => member,
        Err(refusal) => {
            let (number, fix) = remedy(&refusal);
            ACCESS_STEPS[..number].iter().for_each(|(link, detail)| step("ok", link, detail));
            return fail(ACCESS_STEPS[number].0, &refusal.about(name), fix);
        }
    };
    match member.uid {
        Some(_) => ACCESS_STEPS.iter().for_each(|(link, detail)| step("ok", link, detail)),
        None => step("warn", "cache", "it lacks her, and the issuer admits such users"),
    }
    let groups = member.groups.iter().map(|it| format!("{}{it}", issuer.groups_prefix()));
    let groups = Vec::from_iter(groups).join(", ");
    step("ok", "groups", if groups.is_empty() { "none" } else { &groups });
    if issuer.builtin {
        step("warn", "groups", "the issuer is builtin: only through the proxy does she get these");
    } else if issuer.groups_claim.is_some() {
        step("warn", "groups", "her token may add others, which cannot be seen from here");
    }
    let (prefix, groups_prefix) = (issuer.prefix.clone(), issuer.groups_prefix().into());
    Ok(Some(Identity {
        name: name.into(),
        uid: member.uid,
        groups: member.groups,
        prefix,
        groups_prefix,
    }))
}

fn choose<'a>(args: &Args, issuers: &'a [Issuer]) -> Result<Option<&'a Issuer>> {
    if let Some(url) = &args.issuer {
        let found = issuers.iter().find(|issuer| issuer.url == *url);
        return found.map(Some).with_context(|| format!("the policy has no issuer {url}"));
    }
    let by_prefix = issuers.iter().find(|issuer| args.user.starts_with(&issuer.prefix));
    let [of_users, of_groups] =
        [prefixes(issuers, |it| &it.prefix), prefixes(issuers, Issuer::groups_prefix)];
    ensure!(
        by_prefix.is_some() || (of_users.len() <= 1 && of_groups.len() <= 1),
        "the issuers have the prefixes {:?}; give her name with one, or --issuer",
        &of_users | &of_groups
    );
    Ok(by_prefix.or(issuers.first()))
}

/// The number of its step, and the fix.
fn remedy(refusal: &Refusal<'_>) -> (usize, &'static str) {
    match refusal {
        Refusal::Unreadable(_) | Refusal::ClashUnknown(_) => {
            (0, "run this as root; `nsscachectl doctor` checks the maps")
        }
        Refusal::LocalAccount => (0, "use an account that only the directory has"),
        Refusal::Clash(_) | Refusal::GrantedToAnother(_) => {
            (0, "give the entry another name or id in the directory")
        }
        Refusal::NotInCache => {
            (0, "check the spelling; `nsscachectl doctor USER` tells whether the sync skipped her")
        }
        Refusal::NotInShadow | Refusal::ShutOut => (1, "enable her account in the directory"),
        Refusal::DeniedByHand => (2, "run `nsscachectl allow USER`"),
        Refusal::Denied(_)
        | Refusal::NoNetgroupMap
        | Refusal::NoAccessRule(_)
        | Refusal::OtherHost(_)
        | Refusal::NotAllowed => (2, "change that [[login]] rule, or her groups"),
        Refusal::Stale(_) | Refusal::PendingPolicy => {
            (2, "mend the sync or the pull; `nsscachectl status` says what fails")
        }
    }
}

fn ask_cluster(args: &Args, member: &Identity) -> Result<bool> {
    let Args { verb, namespace, kubectl, .. } = args;
    let user = format!("{}{}", member.prefix, member.name);
    let groups = member.groups.iter().map(|it| format!("{}{it}", member.groups_prefix));
    let groups = Vec::from_iter(groups.chain(["system:authenticated".into()]));

    let Some(attributes) = attributes(args)? else {
        let detail = format!("the cluster has no {}", args.resource);
        return fail("resource", &detail, "see `kubectl api-resources`");
    };
    let uid = member.uid.map(|uid| uid.to_string());
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": user, "uid": uid, "groups": groups, "resourceAttributes": attributes},
    });
    let create = ["create", "--raw=/apis/authorization.k8s.io/v1/subjectaccessreviews", "-f", "-"];
    let verdict = &serde_json::from_str::<Value>(&kubectl.run(&create, Some(&review))?)?["status"];
    let scope = format!("--namespace={namespace}");
    let bindings = kubectl.list("rolebindings", &scope)?;
    let is_her = |subject: &Value| match text(&subject["kind"]) {
        "User" => subject["name"] == *user,
        "Group" => groups.iter().any(|group| subject["name"] == **group),
        _ => false,
    };
    let hers =
        Vec::from_iter(bindings.iter().filter(|it| list(&it["subjects"]).iter().any(is_her)));
    let described = hers.iter().map(|it| format!("{} gives {}", place_of(it).1, role_of(it)));
    let described = Vec::from_iter(described).join("; ");
    let action = format!("{verb} {} in {namespace}", args.resource);

    if verdict["allowed"] == true {
        step("ok", "bindings", if hers.is_empty() { "none of hers here" } else { &described });
        step("ok", "verdict", &format!("{user} may {action}: {}", text(&verdict["reason"])));
        return Ok(true);
    } else if attributes["namespace"].is_null() {
        let detail = format!("{user} may not {verb} {}, which is in no namespace", args.resource);
        return fail("verdict", &detail, "only a ClusterRoleBinding can allow that");
    } else if hers.is_empty() {
        let total = count(bindings.len(), "RoleBinding");
        let detail = format!("{namespace} has {total}, and none for her or a group of hers");
        return fail("bindings", &detail, &way_to_be_bound(&bindings, member));
    }
    let roles = kubectl.list("roles,clusterroles", &scope)?;
    if let Some(binding) = hers.iter().find(|binding| !has_role_of(&roles, binding)) {
        let detail =
            format!("{} gives {}, which does not exist", place_of(binding).1, role_of(binding));
        return fail("bindings", &detail, "create that role, or bind another");
    }
    step("ok", "bindings", &described);
    let detail = format!("{user} may not {action}. {}", text(&verdict["reason"]));
    let fix = "add that to one of those roles, or bind her group to another";
    fail("verdict", detail.trim_end(), fix)
}

fn way_to_be_bound(bindings: &[Value], member: &Identity) -> String {
    let subjects = || bindings.iter().flat_map(|binding| list(&binding["subjects"]));
    let groups = member.groups.iter().map(|it| (it, &member.groups_prefix));
    for (bare, prefix) in groups.chain([(&member.name, &member.prefix)]) {
        let is_misnamed = |it: &&str| {
            it == bare
                || it
                    .strip_prefix(&member.prefix)
                    .is_some_and(|it| it == bare && *prefix != member.prefix)
        };
        if let Some(named) = subjects().map(|subject| text(&subject["name"])).find(is_misnamed) {
            return format!("a binding names {named}, and has to name {prefix}{bare}");
        }
    }
    let groups = subjects().filter(|subject| subject["kind"] == "Group");
    let bound =
        groups.filter_map(|subject| text(&subject["name"]).strip_prefix(&member.groups_prefix));
    let bind = "list a group of hers as a [[tenant]], and run `nsscache-kube bind`";
    match Vec::from_iter(bound).join(" or ") {
        bound if bound.is_empty() => bind.into(),
        bound => format!("add her to {bound} in the directory; or {bind}"),
    }
}

/// The resource may go by any name that kubectl takes. A review needs its plural and its group.
fn attributes(args: &Args) -> Result<Option<Value>> {
    let (kind, subresource) = args.resource.split_once('/').unwrap_or((&args.resource, ""));
    let (name, group) = kind.split_once('.').map_or((kind, None), |(name, it)| (name, Some(it)));
    let table = args.kubectl.run(&["api-resources", "--no-headers"], None)?;
    let meant = |row: &str| {
        let words = Vec::from_iter(row.split_whitespace());
        let [plural, ref short @ .., version, is_namespaced, kind] = words[..] else { return None };
        let own_group = version.split_once('/').map_or("", |(group, _)| group);
        let mut names = short.iter().flat_map(|it| it.split(',')).chain([plural, kind]);
        let is_meant = names.any(|it| it.eq_ignore_ascii_case(name))
            && group.is_none_or(|group| group == own_group);
        is_meant.then(|| {
            json!({
                "namespace": (is_namespaced == "true").then_some(&args.namespace),
                "verb": args.verb,
                "group": own_group,
                "resource": plural,
                "subresource": subresource,
            })
        })
    };
    Ok(table.lines().find_map(meant))
}

fn parse_namespace(name: &str) -> Result<String> {
    ensure!(is_a_namespace(name), "it is no namespace's name");
    Ok(name.into())
}

fn parse_deployment(text: &str) -> Result<(String, String)> {
    let (namespace, name) =
        text.split_once('/').context("it is not of the form NAMESPACE/DEPLOYMENT")?;
    Ok((parse_namespace(namespace)?, name.into()))
}

fn step(verdict: &str, link: &str, detail: &str) {
    say(&format!("{verdict:4}  {link:9} {detail}"));
}

fn fail(link: &str, detail: &str, fix: &str) -> Result<bool> {
    step("FAIL", link, detail);
    say(&format!("{:16}fix: {fix}", ""));
    Ok(false)
}
