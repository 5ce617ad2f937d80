//! `docs/guide/kubernetes.md`. The slow suite builds the images, and runs them under a kubelet.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::Stdio;

use rig::guide::{self, Guide};
use rig::pod::Pod;
use rig::slapd::{ADMIN, PASSWORD, SUFFIX};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, cluster, sh, wait_until};

use crate::kubernetes::chart::{
    assert_shadow_is_roots_alone, imitate_service, replace_key, start_directory,
};
use crate::kubernetes::{create_statefulset, on_cluster};
use crate::machine::JDOE_ID;

const NGINX_LOG: &str = "/run/chart-nginx.log";

#[test]
#[ignore = "needs root"]
fn users_log_in_through_the_feed_which_outlasts_its_sync() {
    on_cluster!(|cluster| {
        let (first, second) = (KeyPair::new("first"), KeyPair::new("second"));
        let (slapd, _) = start_directory(&first, "");
        fs::write(format!("{}/ldap-password", guide::FOLDER), PASSWORD).unwrap();
        create_statefulset(&cluster, "slurm-login", "sshd");
        let mut guide = Guide::open("kubernetes")
            .omit("docker build -f deploy/Containerfile --target sync -t REGISTRY/nsscachectl:VERSION --push .")
            .omit("docker build -f deploy/Containerfile --target node --build-arg BASE=IMAGE -t IMAGE-nsscache --push .")
            .replace("REGISTRY", "registry.example.org")
            .replace("ldaps://ldap.example.org", &slapd.uri)
            .replace("cn=reader,dc=example,dc=org", ADMIN)
            .replace("dc=example,dc=org", SUFFIX)
            // By then this node is that container.
            .replace("kubectl -n slurm exec slurm-login-0 -c sshd -- ", "")
            .replace("kubectl -n nsscache logs deployment/nsscache-sync -c nginx", &format!("cat {NGINX_LOG}"))
            .replace("kubectl -n nsscache exec -i deployment/nsscache-sync -c sync -- ", "")
            .replace("/var/lib/nsscache/feed", "/run/chart-maps/feed")
            // The rig runs pods in one namespace, so only this Service goes to the other.
            .replace("-n nsscache", &format!("-n {}", cluster::NAMESPACE))
            .replace("-n slurm create service", "-n nsscache create service")
            .replace("-n slurm", &format!("-n {}", cluster::NAMESPACE));

        guide.step("Build the images").ok();
        guide.step("Install the chart").ok();
        assert_eq!(cluster.get("roles")["items"].as_array().unwrap().len(), 0);
        let service = cluster.get("service slurm-nsscache-feed");
        assert_eq!(service["spec"]["publishNotReadyAddresses"], true);
        let server = Pod::of(&cluster, "deployment/nsscache-sync");
        let start_sync = || server.start("sync").stdout(Stdio::null()).in_background();
        // A container runtime gives the container's user its output.
        sh(&format!(
            "install -m 666 /dev/null {NGINX_LOG}; ln -s {} /run/chart-maps",
            server.volume("maps").display()
        ))
        .ok();
        let _nginx = server.start("nginx").stdout(File::create(NGINX_LOG).unwrap()).in_background();
        let port = server.container("nginx")["ports"][0]["containerPort"].to_string();
        wait_until("nginx listens", || TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
        imitate_service(&cluster, "slurm-nsscache-feed", port);
        assert_eq!(server.exec("nginx", &["find", "/run/nsscache", "-name", "*.cache"]).ok(), "");

        // The pods move on from Secrets, whose volume the feed's patch has to remove.
        sh("kubectl patch statefulset slurm-login --patch-file deploy/pods/secrets.yaml")
            .current_dir(guide::FOLDER)
            .ok();
        guide.step("Give the pods the maps").ok();
        let login = Pod::of(&cluster, "statefulset/slurm-login");
        assert_eq!(login.start("nsscache-first").run().code, Some(1));
        let sync = start_sync();
        wait_until("the sync is ready", || server.is_ready("sync"));
        login.start("nsscache-first").ok();
        let _sidecar = login.start("nsscache").stdout(Stdio::null()).in_background();
        login.enter("sshd");
        assert_shadow_is_roots_alone();
        let sshd = Sshd::with_key_command("-- %u");
        assert_eq!(sshd.login("jdoe", &first, "id").as_deref(), Some(JDOE_ID));
        wait_until("the pod has told its serial", || {
            fs::read_to_string(NGINX_LOG).unwrap().contains(" 1 ok ")
        });
        guide.step("Check").ok();

        drop(sync);
        let _sync = start_sync();
        replace_key(&slapd, &second);
        wait_until("the new key has come", || sshd.login("jdoe", &second, "id").is_some());
        assert_eq!(sshd.login("jdoe", &first, "id"), None);
        assert!(!cluster.secrets().keys().any(|name| name.starts_with("slurm-nsscache")));
    });
}
