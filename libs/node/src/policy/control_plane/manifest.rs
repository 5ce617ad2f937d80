//! Pointing kubeadm's static pod at our files, and taking that back.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nsscache_generation::policy::ApiServer;
use serde_json::{Value, json};

use super::settings::{AUTHENTICATION, FOLDER, WEBHOOK};
use crate::state::policy::Kubernetes;

const PROGRAM: &str = "kube-apiserver";
const VOLUME: &str = "nsscache";
const MAX_BYTES: usize = 1 << 20;

/// The first in which `--authentication-config` needs no feature gate.
const OLDEST_RELEASE: u32 = 30;

const CONFIG: &str = "--authentication-config";
const WEBHOOK_CONFIG: &str = "--authentication-token-webhook-config-file";
const WEBHOOK_VERSION: &str = "--authentication-token-webhook-version";
const WEBHOOK_TTL: &str = "--authentication-token-webhook-cache-ttl";

pub struct Manifest {
    pub text: String,
    pod: Pod,
}

#[derive(Clone, PartialEq)]
struct Pod {
    tree: Value,
    /// The number of the API server's container.
    container: usize,
}

/// A flag is one word, or two where a blank stands for the `=`.
#[derive(Clone, PartialEq, PartialOrd, Eq, Ord)]
struct Flag(Vec<String>);

impl Manifest {
    pub fn parse(text: String) -> Result<Self> {
        ensure!(text.len() <= MAX_BYTES, "it is larger than the limit of 1 MiB");
        // The kubelet reads YAML 1.1, where a mode of 0644 is octal.
        let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
        let tree: Value = serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| anyhow!("{error}"))?;
        let is_ours = |it: &Value| it["name"] == PROGRAM && it["command"].is_array();
        let container = list(&tree["spec"]["containers"]).iter().position(is_ours);
        let container = container.with_context(|| format!("it has no container {PROGRAM}"))?;
        let pod = Pod { tree, container };
        let mut words = ["command", "args"].iter().flat_map(|key| list(&pod.container()[key]));
        ensure!(words.all(Value::is_string), "a word of its command is not a string");
        ensure!(
            pod.container()["command"][0].as_str().is_some_and(|it| !it.ends_with("sh")),
            "it starts {PROGRAM} through a shell"
        );
        Ok(Self { text, pod })
    }

    pub fn mentions_us(&self) -> bool {
        self.text.contains(FOLDER)
    }

    /// The release of Kubernetes 1 that its image's tag names.
    pub fn release(&self) -> Option<u32> {
        let (_, tag) =
            self.pod.container()["image"].as_str()?.split('@').next()?.rsplit_once(':')?;
        tag.trim_start_matches('v').strip_prefix("1.")?.split(['.', '-']).next()?.parse().ok()
    }

    /// The one by which the cluster knows this API server.
    pub fn address(&self) -> Option<String> {
        self.pod.flags().find(|it| it.name() == "--advertise-address").map(|it| it.value().into())
    }

    /// The text is left as it is if it says all that already, since a change restarts the pod.
    pub fn with_our_settings(&self, wanted: &Kubernetes, server: &ApiServer) -> Result<String> {
        self.check(wanted, server)?;
        let mut ours = vec![(CONFIG, AUTHENTICATION)];
        let has_webhook = server.webhook.is_some();
        if has_webhook {
            // Its default would keep a removed user's groups for two minutes.
            ours.extend([(WEBHOOK_CONFIG, WEBHOOK), (WEBHOOK_VERSION, "v1"), (WEBHOOK_TTL, "0s")]);
        }
        let ours = Vec::from_iter(ours.iter().map(|(name, it)| Flag(vec![format!("{name}={it}")])));
        let (mut pod, is_of_webhook) = (self.pod.clone(), has_webhook || self.has_our_webhook());
        pod.set_flags(|flag| flag.is_ours_to_set(is_of_webhook), &ours);
        pod.set_mount(true);
        self.text_of(&pod)
    }

    /// Changes that others have made since `before` stay.
    pub fn restored(&self, before: &Self) -> Result<String> {
        if !self.mentions_us() {
            return Ok(self.text.clone());
        }
        let is_ours = |flag: &Flag| flag.is_ours_to_set(self.has_our_webhook());
        let is_displaced = |flag: &Flag| is_ours(flag) && !flag.value().starts_with(FOLDER);
        let mut pod = self.pod.clone();
        pod.set_flags(is_ours, &Vec::from_iter(before.pod.flags().filter(is_displaced)));
        pod.set_mount(false);
        let is_as_before = pod.normalised() == before.pod.normalised();
        if is_as_before { Ok(before.text.clone()) } else { self.text_of(&pod) }
    }

    fn check(&self, wanted: &Kubernetes, server: &ApiServer) -> Result<()> {
        if let Some(release) = self.release().filter(|&it| it < OLDEST_RELEASE) {
            bail!(
                "its image is Kubernetes 1.{release}, and `[api_server]` needs 1.{OLDEST_RELEASE} or later"
            );
        }
        for flag in self.pod.flags() {
            let (name, value) = (flag.name(), flag.value());
            let is_taken = name == CONFIG || (name == WEBHOOK_CONFIG && server.webhook.is_some());
            ensure!(
                !is_taken || value.starts_with(FOLDER),
                "{name} names {value:?}, whose settings would be lost; remove that flag first"
            );
            ensure!(
                name != "--service-account-issuer"
                    || !wanted.builtin_issuers().iter().any(|issuer| issuer.url == value),
                "{value} issues the tokens of service accounts, so it cannot be builtin"
            );
        }
        for file in server.client_cert.iter().chain(&server.client_key).map(Path::new) {
            let mounts = list(&self.pod.container()["volumeMounts"]).iter();
            let mut folders = mounts.filter_map(|it| it["mountPath"].as_str()).chain([FOLDER]);
            ensure!(
                file.is_file() && folders.any(|folder| file.starts_with(folder)),
                "{file:?} is missing, or in no folder that the pod mounts"
            );
        }
        Ok(())
    }

    fn has_our_webhook(&self) -> bool {
        self.pod.flags().any(|flag| flag.name() == WEBHOOK_CONFIG && flag.value() == WEBHOOK)
    }

    fn text_of(&self, pod: &Pod) -> Result<String> {
        if *pod == self.pod {
            return Ok(self.text.clone());
        }
        let options =
            serde_saphyr::ser_options! { compact_list_indent: true, prefer_block_scalars: false };
        let text = serde_saphyr::to_string_with_options(&pod.tree, options)?;
        let again = Self::parse(text)?;
        ensure!(again.pod == *pod, "it cannot be written again without a change of meaning");
        Ok(again.text)
    }
}

impl Pod {
    fn container(&self) -> &Value {
        &self.tree["spec"]["containers"][self.container]
    }

    fn container_mut(&mut self) -> &mut Value {
        &mut self.tree["spec"]["containers"][self.container]
    }

    fn flags(&self) -> impl Iterator<Item = Flag> {
        ["command", "args"].into_iter().flat_map(|key| flags_in(&self.container()[key]))
    }

    /// Replaces the flags that `is_replaced` picks by the `wanted`. Those that are right stay in place.
    fn set_flags(&mut self, is_replaced: impl Fn(&Flag) -> bool, wanted: &[Flag]) {
        let mut missing = wanted.to_vec();
        for key in ["args", "command"] {
            let mut flags = flags_in(&self.container()[key]);
            flags.retain(|flag| {
                let at = missing.iter().position(|it| it == flag);
                at.map(|at| missing.remove(at)).is_some() || !is_replaced(flag)
            });
            if key == "command" {
                flags.append(&mut missing);
            }
            if let Some(words) = self.container_mut().get_mut(key) {
                *words = flags.into_iter().flat_map(|flag| flag.0).collect();
            }
        }
    }

    fn set_mount(&mut self, is_wanted: bool) {
        let volume = json!({"name": VOLUME, "hostPath": {"path": FOLDER, "type": "Directory"}});
        set_ours(&mut self.tree["spec"], "volumes", is_wanted.then_some(volume));
        let mount = json!({"name": VOLUME, "mountPath": FOLDER, "readOnly": true});
        set_ours(self.container_mut(), "volumeMounts", is_wanted.then_some(mount));
    }

    /// Two pods that differ only in the order of their flags give the same result.
    fn normalised(&self) -> (Vec<Flag>, Self) {
        let (mut flags, mut rest) = (Vec::from_iter(self.flags()), self.clone());
        flags.sort();
        rest.set_flags(|_| true, &[]);
        (flags, rest)
    }
}

impl Flag {
    /// The API server takes `_` for `-`.
    fn name(&self) -> String {
        self.0[0].split('=').next().unwrap_or_default().replace('_', "-")
    }

    fn value(&self) -> &str {
        self.0[0].split_once('=').map(|it| it.1).or(self.0.get(1).map(|it| &**it)).unwrap_or("")
    }

    fn is_ours_to_set(&self, has_webhook: bool) -> bool {
        let name = self.name();
        name.starts_with("--oidc-")
            || name == CONFIG
            || (has_webhook && [WEBHOOK_CONFIG, WEBHOOK_VERSION, WEBHOOK_TTL].contains(&&*name))
    }
}

fn flags_in(words: &Value) -> Vec<Flag> {
    let mut flags: Vec<Flag> = Vec::new();
    for word in list(words).iter().filter_map(Value::as_str) {
        let lacks_value = |words: &[String]| matches!(words, [name] if name.starts_with("--") && !name.contains('='));
        match flags.last_mut() {
            Some(Flag(last)) if lacks_value(last) && !word.starts_with("--") => {
                last.push(word.into());
            }
            _ => flags.push(Flag(vec![word.into()])),
        }
    }
    flags
}

/// Makes `wanted` the one entry of our name in the list `key`.
fn set_ours(owner: &mut Value, key: &str, wanted: Option<Value>) {
    let mut all = list(&owner[key]).to_vec();
    all.retain(|it| it["name"] != VOLUME || Some(it) == wanted.as_ref());
    all.extend(wanted.filter(|it| !all.contains(it)));
    if !all.is_empty() {
        owner[key] = all.into();
    } else if let Some(owner) = owner.as_object_mut() {
        owner.remove(key);
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
