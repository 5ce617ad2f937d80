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
        let site = Site::on_node("/etc/nsscache");
        crate::machine::maps("").iter().for_each(|(map, text)| site.write(map, text));
        let _slurm = Accounting::start(ENFORCED, "");
        for (parts, uid, name) in [(0, 10_001, "jdoe"), (2, 10_002, "ann")] {
            let values =
                "slurmUserProvisioning.enabled=true,slurmUserProvisioning.image.repository=slurm";
            assert_eq!(
                helm(&format!("upgrade --install --set {values},parts={parts}")).code,
                Some(0)
            );
            let flags =
                cluster.flags(ADMIN_TOKEN_FILE) + if parts == 0 { "" } else { " --parts=2" };
            let publish =
                || sh(&format!("nsscachectl publish --prefix slurm-nsscache {flags}")).ok();
            publish();
            let mut pod = Pod::of(&cluster, "deployment/site-slurm");
            let names = if parts == 0 { &["slurm"][..] } else { &["maps", "slurm"] };
            let _containers = Vec::from_iter(names.iter().map(|it| pod.start(it).in_background()));
            rig::krb::wait_until("she can submit", || sbatch(uid, "-H -A cw-sup").is_some());
            sh(&format!("sed -i 's/^{name}:.*/{name}:*::::::1:/' /etc/nsscache/shadow.cache")).ok();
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
