//! What a kubelet makes of a pod template in the API server, imitated: its volumes, its service
//! account, and its containers' mounts, users and limits on privilege. The node's own programs
//! stand in for every image.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::cluster::{CA_FILE, Cluster, NAMESPACE, data_of};
use crate::volume::{VolumeFile, project};
use crate::{Run, node, sh};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Pod<'a> {
    cluster: &'a Cluster,
    spec: Value,
    volumes: PathBuf,
    /// The kubelet's cache, by kind and name.
    known: BTreeMap<(String, String), Value>,
}

impl<'a> Pod<'a> {
    /// A new pod of a workload such as `deployment/NAME`, with its volumes set up.
    pub fn of(cluster: &'a Cluster, workload: &str) -> Self {
        let spec = Self::template(cluster, workload);
        let volumes = tempfile::tempdir_in("/run").unwrap().keep();
        let mut pod = Self { cluster, spec, volumes, known: BTreeMap::new() };
        for volume in list(&pod.spec["volumes"]) {
            let (folder, fs_group) = (pod.volume(text(&volume["name"])), pod.fs_group());
            fs::create_dir(&folder).unwrap();
            chown(&folder, None, fs_group).unwrap();
            let mode = 0o1777 | fs_group.map_or(0, |_| 0o2000);
            fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
        }
        if let Some(account) = pod.spec["serviceAccountName"].as_str() {
            let script = format!(
                "mkdir account; cd account; kubectl create token {account} >token
                 cp {CA_FILE} ca.crt; printf {NAMESPACE} >namespace; chmod 644 *"
            );
            sh(&script).current_dir(&pod.volumes).ok();
        }
        pod.refresh(|_| true);
        pod
    }

    pub fn template(cluster: &Cluster, workload: &str) -> Value {
        let workload = cluster.get(workload);
        let owner = workload["spec"].get("jobTemplate").unwrap_or(&workload);
        owner["spec"]["template"]["spec"].clone()
    }

    pub fn volume(&self, name: &str) -> PathBuf {
        self.volumes.join(name)
    }

    /// Updates the projected volumes, with news of only the objects whose names have `arrived`.
    pub fn refresh(&mut self, arrived: impl Fn(&str) -> bool) {
        for object in list(&self.cluster.get("secrets,configmaps")["items"]) {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            if arrived(name) {
                self.known.insert((kind.to_lowercase(), name.into()), object.clone());
            }
        }
        for volume in list(&self.spec["volumes"]).iter().filter(|it| !is_a_folder(it)) {
            let projected = &volume["projected"];
            let sources = projected["sources"].as_array().expect("a projected volume");
            let mode = number(&projected["defaultMode"]).unwrap();
            let files: Vec<_> =
                sources.iter().flat_map(|source| self.files(source, mode)).collect();
            project(&self.volume(text(&volume["name"])), &files, self.fs_group());
        }
    }

    /// Runs the container's own command.
    pub fn start(&self, name: &str) -> Command {
        let container = self.container(name);
        let words = ["command", "args"].into_iter().flat_map(|key| list(&container[key]));
        self.exec(name, &words.map(text).collect::<Vec<_>>())
    }

    pub fn is_ready(&self, name: &str) -> bool {
        let words = list(&self.container(name)["readinessProbe"]["exec"]["command"]);
        self.exec(name, &words.iter().map(text).collect::<Vec<_>>()).run().code == Some(0)
    }

    /// As `kubectl exec` does.
    pub fn exec(&self, name: &str, words: &[&str]) -> Command {
        let container = self.container(name);
        let security = |key| {
            container["securityContext"].get(key).unwrap_or(&self.spec["securityContext"][key])
        };
        let mut script = String::new();
        for (folder, place, is_read_only) in self.mounts(name) {
            let mode = if is_read_only { "ro" } else { "rw" };
            script +=
                &format!("mkdir -p {place}; mount -o bind,{mode} {} {place}\n", folder.display());
        }
        if security("readOnlyRootFilesystem") == true {
            script += "for it in /etc /usr /var /run /tmp /home /root; do mount -o remount,bind,ro $it; done\n";
        }
        let [uid, gid] = ["runAsUser", "runAsGroup"].map(|key| number(security(key)).unwrap_or(0));
        script += &format!(
            "exec setpriv --reuid {uid} --regid {gid} --groups {}",
            self.fs_group().unwrap_or(gid)
        );
        if security("capabilities")["drop"][0] == "ALL" {
            script += " --bounding-set -all --inh-caps -all";
        }
        let variables =
            list(&container["env"]).iter().map(|it| (text(&it["name"]), text(&it["value"])));
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &(script + " \"$@\""), "sh"]).args(words);
        command
            .envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "6443")]);
        command.envs(variables);
        command
    }

    /// Makes the node itself this container, whose mounts have to be read-only.
    pub fn enter(&self, name: &str) {
        for (folder, place, is_read_only) in self.mounts(name) {
            assert!(is_read_only, "{place}");
            node::mount_read_only(&folder, place);
        }
    }

    pub fn container(&self, name: &str) -> &Value {
        let mut all =
            ["initContainers", "containers"].into_iter().flat_map(|key| list(&self.spec[key]));
        all.find(|container| container["name"] == name).expect(name)
    }

    fn mounts(&self, name: &str) -> Vec<(PathBuf, &str, bool)> {
        let own = list(&self.container(name)["volumeMounts"]).iter().map(|mount| {
            let mut folder = self.volume(text(&mount["name"]));
            if let Some(path) = mount["subPath"].as_str() {
                let volume =
                    list(&self.spec["volumes"]).iter().find(|it| it["name"] == mount["name"]);
                assert!(is_a_folder(volume.unwrap()), "a projected subPath is never updated");
                let mode = folder.metadata().unwrap().permissions();
                folder.push(path);
                if fs::create_dir(&folder).is_ok() {
                    fs::set_permissions(&folder, mode).unwrap();
                }
            }
            (folder, text(&mount["mountPath"]), mount["readOnly"] == true)
        });
        let account = Some(self.volume("account")).filter(|folder| folder.exists());
        own.chain(account.map(|folder| (folder, SERVICE_ACCOUNT, true))).collect()
    }

    fn files(&self, source: &Value, default_mode: u32) -> Vec<VolumeFile> {
        let (kind, source) = source.as_object().unwrap().iter().next().unwrap();
        let object = self.known.get(&(kind.to_lowercase(), text(&source["name"]).into()));
        assert!(object.is_some() || source["optional"] == true, "the pod waits for {source}");
        let data = object.map(data_of).unwrap_or_default();
        let Some(items) = source["items"].as_array() else {
            let file = |(name, content)| VolumeFile { name, content, mode: default_mode };
            return data.into_iter().map(file).collect();
        };
        let file = |item: &Value| VolumeFile {
            name: text(&item["path"]).into(),
            content: data[text(&item["key"])].clone(),
            mode: number(&item["mode"]).unwrap_or(default_mode),
        };
        items.iter().map(file).collect()
    }

    fn fs_group(&self) -> Option<u32> {
        number(&self.spec["securityContext"]["fsGroup"])
    }
}

fn is_a_folder(volume: &Value) -> bool {
    ["emptyDir", "persistentVolumeClaim"].iter().any(|kind| volume.get(kind).is_some())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64().map(|number| number.try_into().unwrap())
}
