//! The chart's pod for Slurm's users, and the patch that lets a sidecar end sessions.

use rig::accounting::{Accounting, ENFORCED, sbatch};
use rig::pod::Pod;

use super::*;

#[test]
#[ignore = "needs root"]
fn the_charts_pod_gives_the_members_of_a_group_sunks_account_in_each_layout() {
    on_cluster!(|cluster| {
        let chart = format!("{}/deploy/helm/nsscache", node::PROJECT);
        let page =
            fs::read_to_string(format!("{}/docs/reference/slurm.md", node::PROJECT)).unwrap();
        fs::write(
            "/run/values.yaml",
            page.split_once("```yaml").unwrap().1.split_once("```").unwrap().0,
        )
        .unwrap();
        let helm = |words: &str| {
            sh(&format!("helm {words} site {chart} --set openldap.enabled=true")).run()
        };
        for layout in ["parts=0", "parts=2", "feed.enabled=true,feed.signKeySecret=k"] {
            let yaml = helm(&format!("template -f /run/values.yaml --set {layout}")).stdout;
            let created = sh("printf %s \"$yaml\" | kubectl create --dry-run=server -o name -f -")
                .env("yaml", yaml)
                .ok();
            assert!(created.contains("deployment.apps/site-slurm"), "{layout}");
        }
        assert!(
            helm("template --set slurmUserProvisioning.enabled=true")
                .stderr
                .contains("your Slurm image")
        );
        assert!(
            helm("template --set slurmUserProvisioning.adopt=true")
                .stderr
                .contains("has no effect")
        );

        // The node's own slurm.conf and munged stand in for the site's.
        let site = crate::machine::fill_etc("");
        node::use_services("files cache");
        let _slurm = Accounting::start(ENFORCED, "");
        sh("mkdir /tmp/maps; cp /etc/*.cache /tmp/maps").ok();
        for parts in ["", "--parts=2"] {
            let values = format!(
                "slurmUserProvisioning.enabled=true,slurmUserProvisioning.image.repository=slurm,parts={}",
                parts.len().min(2)
            );
            assert_eq!(helm(&format!("upgrade --install --set {values}")).code, Some(0));
            let publish = || {
                sh(&format!(
                    "nsscachectl publish --dir /tmp/maps --prefix slurm-nsscache {parts} {}",
                    cluster.flags(rig::cluster::ADMIN_TOKEN_FILE)
                ))
                .ok()
            };
            publish();
            let mut pod = Pod::of(&cluster, "deployment/site-slurm");
            let hide = format!(
                "rm {}/*.cache; mount --bind /tmp/maps /etc/nsscache",
                site.folder.display()
            );
            sh(&format!("mkdir -p /etc/nsscache; [ ! -e /etc/passwd.cache ] || ({hide})")).ok();
            let names = if parts.is_empty() { &["slurm"][..] } else { &["maps", "slurm"] };
            let _containers = Vec::from_iter(names.iter().map(|it| pod.start(it).in_background()));
            let (uid, name) = if parts.is_empty() { (10_001, "jdoe") } else { (10_002, "ann") };
            rig::krb::wait_until("she can submit", || sbatch(uid, "-H -A cw-sup").is_some());
            sh(&format!("sed -i 's/^{name}:.*/{name}:*::::::1:/' /tmp/maps/shadow.cache")).ok();
            publish();
            pod.refresh(|_| true);
            rig::krb::wait_until("she cannot", || sbatch(uid, "-H -A cw-sup").is_none());
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_patch_for_sessions_adds_to_the_sidecar_of_either_layout() {
    on_cluster!(|cluster| {
        for layout in ["feed", "parts"] {
            sh(&format!(
                "kubectl create deployment {layout} --image=sshd
                for it in {layout} login sessions; do kubectl patch deployment {layout} --patch-file {}/deploy/pods/$it.yaml; done",
                node::PROJECT
            ))
            .ok();
            let spec = Pod::template(&cluster, &format!("deployment/{layout}"));
            let capabilities =
                |at: usize| &spec["initContainers"][at]["securityContext"]["capabilities"];
            assert!(spec["shareProcessNamespace"] == true && capabilities(0)["add"].is_null());
            assert!(capabilities(1)["add"][0] == "KILL" && capabilities(1)["drop"][0] == "ALL");
        }
    });
}
