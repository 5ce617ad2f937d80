//! `docs/guide/from-sunk.md`. SUNK's own chart and images are not to be had, so the test lays out
//! what their documents describe.

use std::fs;

use rig::built::{self, make_with_programs};
use rig::guide::Guide;
use rig::pod::Pod;
use rig::slapd::{ADMIN, PASSWORD, SUFFIX, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, node, sh};

use crate::kubernetes::{on_cluster, slurm_pods};
use crate::machine::ctl;
use crate::sync::{group, user};

/// Google's module, the links in `/etc`, and the mounted settings for sshd, sudo and NSS.
const THEIR_POD: &str = "
    rm /usr/local/lib/libnss_cache.so.2 /usr/local/bin/nsscache-authkeys
    dpkg-deb -x $deb /tmp/google; cp -L $(find /tmp/google -name libnss_cache.so.2) /usr/lib; ldconfig
    for map in passwd group shadow sshkey; do ln -s /etc/nsscache/$map.cache /etc/$map.cache; done
    printf '#!/bin/sh\ntouch /run/their-script-ran\n' >/usr/local/share/their-script; chmod 755 /usr/local/share/their-script
    sed -i '1i Include /etc/ssh/sshd_config.d/*.conf' /etc/ssh/sshd_config
    printf 'AuthorizedKeysCommand /usr/local/share/their-script\nAuthorizedKeysCommandUser root\n' >/etc/ssh/sshd_config.d/00-a.conf
    echo '%wheel ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers";

/// Its job, and the Secrets that it has left.
const THEIR_JOB: &str = "
    kubectl create cronjob slurm-nsscache-update --image slurm --schedule '* * * * *'
    kubectl label cronjob slurm-nsscache-update app.kubernetes.io/component=nsscache-update
    for map in passwd group shadow sshkey; do
        kubectl create secret generic slurm-nsscache-$map --from-file $seed/$map.cache --dry-run=client -o yaml | kubectl apply -f -
        kubectl label secret slurm-nsscache-$map app.kubernetes.io/name=nsscache
    done";

/// Does to the node what the `node` stage of the Containerfile does to an image.
fn add_image_layer() {
    let file = fs::read_to_string(built::project().join("deploy/Containerfile")).unwrap();
    let stage = file.split("\nFROM ").find(|stage| stage.contains(" AS node\n")).unwrap();
    make_with_programs("install").arg("DESTDIR=/run/build/installed").ok();
    for line in stage.replace("\\\n", "").lines() {
        if let Some(script) = line.strip_prefix("RUN ") {
            sh(script).ok();
        } else if let Some(paths) = line.strip_prefix("COPY --from=build ") {
            sh(&format!("cp -rT /run/build{paths}")).ok();
        }
    }
}

/// Installs the release `slurm`, from a chart whose defaults have these values below `nsscache`.
fn install_their_release(values: &str) {
    fs::create_dir("/tmp/sunk").unwrap();
    fs::write("/tmp/sunk/Chart.yaml", "{apiVersion: v2, name: slurm, version: 7.0.0}").unwrap();
    fs::write("/tmp/sunk/values.yaml", format!("nsscache:\n  {}", values.replace('\n', "\n  ")))
        .unwrap();
    sh("helm install slurm /tmp/sunk").ok();
}

fn mount_nsswitch(shadow_line: &str) {
    let lines = format!("passwd: files cache\ngroup: files cache\nhosts: files\n{shadow_line}");
    fs::write("/etc/nsswitch.conf", lines).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_cluster_moves_over_with_its_values_mounts_and_secrets() {
    let google = built::downloaded("libnss-cache");
    on_cluster!(|cluster| {
        let key = KeyPair::new("jdoe");
        let attributes = format!("sshPublicKey: {}\n", key.line());
        let entries = [
            user("uid=jdoe", "jdoe", 10_001, &attributes)
                .replace("extensibleObject", "ldapPublicKey\nobjectClass: shadowAccount"),
            group("slurm-users", 10_000, ""),
            group("wheel", 10_002, "memberUid: jdoe\n"),
        ];
        let slapd = Slapd::start(&format!("{TREE}{}", entries.concat()), "access to * by * none");
        Sshd::configure("");
        sh(THEIR_POD).env("deb", &google).ok();
        sh(THEIR_JOB).env("seed", rig::sample("seed")).ok();
        sh(&format!(
            "kubectl create secret generic ldap --from-literal nsscache-ldap-password={PASSWORD}"
        ))
        .ok();
        let mut login = Pod::of(&cluster, &slurm_pods(&cluster, "login", "sshd", "secrets"));
        login.enter("sshd");
        mount_nsswitch("");
        assert_eq!(sh("id -Gn jdoe").ok(), "slurm-users\n");

        let values = format!(
            "enabled: true\nkind: CronJob\nexistingSecret: ldap\ncronJobSchedule: '*/5 * * * *'\nsudoGroups: [wheel]
nsswitchConfig: {{passwd: [files, cache], group: [files, cache], shadow: []}}
nsscacheConfig:
  default:
    {{source: ldap, cache: files, maps: [passwd, shadow, group, sshkey], timestamp_dir: /var/lib/nsscache,
     files_dir: /etc/nsscache, files_cache_filename_suffix: cache, ldap_uri: '{}', ldap_base: '{SUFFIX}',
     ldap_bind_dn: '{ADMIN}', ldap_bind_password: , ldap_rfc2307bis: 0, ldap_default_shell: /bin/bash, ldap_scope: sub}}
  passwd: {{ldap_filter: (objectClass=posixAccount), ldap_override_home_dir: /mnt/home/%%u}}
  group: {{ldap_filter: (objectClass=posixGroup)}}
  shadow: {{ldap_filter: (objectClass=shadowAccount)}}
  sshkey: {{ldap_filter: (objectClass=ldapPublicKey)}}",
            slapd.uri
        );
        let job = || Pod::of(&cluster, "cronjob/nsscache-sync").start("sync");
        install_their_release(&values);
        let mut guide = Guide::open("from-sunk")
            .replace("REGISTRY", "registry.example.org")
            // No kubelet runs. The test reads the job's output, and this node is the login pod.
            .omit("kubectl logs -n tenant-slurm -f deployment/nsscache-sync")
            .replace("kubectl exec -n tenant-slurm slurm-login-0 -c sshd -- ", "");
        guide.step("Try the sync").ok();
        let before = cluster.secrets();
        assert!(job().ok().contains("\n  + wheel ") && cluster.secrets() == before);
        guide.step("Replace the sync").ok();
        assert_eq!(cluster.get("cronjob slurm-nsscache-update")["spec"]["suspend"], true);
        let ran = job().run();
        assert!(ran.code == Some(0) && ran.stderr.is_empty(), "{ran:?}");
        assert_eq!(
            sh("kubectl get secrets -l app.kubernetes.io/name=nsscache -o name | grep -c slurm-")
                .ok(),
            "4\n"
        );

        // A pod that still has their image reads our Secrets.
        login.refresh(|_| true);
        assert_eq!(
            sh("id -Gn jdoe; getent passwd jdoe | cut -d: -f6").ok(),
            "slurm-users wheel\n/mnt/home/jdoe\n"
        );

        node::use_services("files");
        add_image_layer();
        assert_eq!(sh("grep -c 'files cache$' /etc/nsswitch.conf").ok(), "3\n");
        let sshd = Sshd::start();
        let as_root = || sshd.login("jdoe", &key, "sudo -n whoami");
        let doctor = || ctl(&["doctor", "jdoe"]).run().stdout;
        assert!(doctor().contains("ok    module"), "{}", doctor());
        // What `shadow: []` may be rendered as, and then its fix.
        for (line, works) in [
            ("", true),
            ("shadow:\n", false),
            ("shadow: files\n", false),
            ("shadow: files cache\n", true),
        ] {
            mount_nsswitch(line);
            assert_eq!(as_root().as_deref(), works.then_some("root\n"), "{line:?}");
            assert_eq!(doctor().contains("FAIL  nsswitch"), !works, "{line:?}: {}", doctor());
        }
        assert!(!fs::exists("/run/their-script-ran").unwrap());
        node::tmpfs("/mnt", "mode=755");
        sh("install -d -m 700 -o jdoe ~jdoe").ok();
        guide.step("Replace the images").ok();
        sh("cd /etc; rm passwd.cache group.cache shadow.cache sshkey.cache").ok();
        assert!(as_root().is_some());
        drop(sshd);

        // Why the key command has to be in the image.
        let volume = login.volume("nsscache");
        fs::copy("/usr/local/bin/nsscache-authkeys", volume.join("authkeys")).unwrap();
        Sshd::configure(
            "AuthorizedKeysCommand /etc/nsscache/authkeys\nAuthorizedKeysCommandUser nobody\n",
        );
        assert_eq!(Sshd::start().login("jdoe", &key, "id"), None);
        assert!(fs::read_to_string("/run/sshd.log").unwrap().contains("bad ownership or modes"));

        let passwd = || cluster.secrets()["slurm-nsscache-passwd"].clone();
        let published = passwd();
        guide.step("Go back").ok();
        assert_eq!(passwd(), published);
    });
}
