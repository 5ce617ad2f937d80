//! `docs/guide/cloud-directory.md`, from the mock of Entra ID through a real issuer to sshd and kubectl.

use std::fs;
use std::net::TcpStream;

use rig::cluster::{self, Cluster};
use rig::graph::{self, Tenant};
use rig::guide::Guide;
use rig::https::{self, CA_FILE};
use rig::kube::{self, Server};
use rig::oidc::Provider;
use rig::ssh::Sshd;
use rig::sso::{self, SSH, on_laptop, sign_in};
use rig::{Run, node, sh, wait_until};
use serde_json::json;

use crate::kube::on_kube_node;
use crate::machine::ctl;

const ISSUER: &str = "https://login.microsoftonline.com/TENANT-ID/v2.0";

/// The rig's issuer has her object id as `sub`.
fn open_guide(issuer: &Provider) -> Guide {
    let (ca, url) = (fs::read_to_string(CA_FILE).unwrap(), &issuer.url);
    Guide::open("cloud-directory")
        .replace("entra_tenant", &(graph::addresses() + "entra_delta_seconds = 0.2\nentra_tenant"))
        .without_systemd("nsscache-follow")
        .replace(&format!("\"{ISSUER}\""), &format!("'{url}'\nca = '''\n{ca}'''"))
        .replace(
            &format!("{ISSUER} --client-id"),
            &format!("{url} --issuer-ca {CA_FILE} --client-id"),
        )
        .replace(ISSUER, url)
        .replace("CLIENT-ID", "kubectl")
        .replace("\"oid\"", "'sub'")
        .replace("/etc/nsscache-ssh-ca/tls", &format!("{}/server", https::FOLDER))
        .replace("--listen :443", &format!("--listen :{}", sso::PORT))
        .without_systemd("nsscache-ssh-ca")
        .replace(
            "https://login.example.org",
            &format!("https://127.0.0.1:{} --server-ca {CA_FILE}", sso::PORT),
        )
        .replace("ssh login.example.org", &format!("{SSH} login.example.org"))
        .replace("login.example.org", "127.0.0.1")
        .replace(
            "https://k8s.example.org:6443",
            &format!("{} --certificate-authority {}", cluster::SERVER, cluster::CA_FILE),
        )
        .replace("journalctl -u nsscache-ssh-ca", "cat /run/nsscache-ssh-ca.log")
}

#[test]
#[ignore = "needs root"]
fn a_user_with_no_uid_and_no_key_signs_in_once_and_her_lock_ends_ssh_and_kubectl() {
    on_kube_node!({
        let (tenant, issuer) = (Tenant::start(), Provider::start(9001, &["rsa"]));
        let bob = tenant.add_user("bob@example.org");
        let group = tenant.add_group("HPC Users", &[&bob]);
        graph::config();
        node::tmpfs("/srv", "mode=755");
        Sshd::configure("Include /etc/ssh/sshd_config.d/*.conf\n");
        let mut guide = open_guide(&issuer);
        guide.step("Sync the tenant").ok();
        guide.step("Name the issuer and the authority").ok();
        let _sshd = Sshd::start();
        guide.step("Start the authority").ok();
        let _cluster = Cluster::start_with(&kube::flags_for_webhook());
        let _webhook = Server::webhook("");
        wait_until("the authority listens", || {
            TcpStream::connect(("127.0.0.1", sso::PORT)).is_ok()
        });

        let ann = tenant.add_user("Ann.Lee@example.org");
        tenant.add_member(&group, &ann);
        wait_until("she has appeared", || sh("id ann.lee").run().stdout.contains("(hpc-users)"));
        assert!(
            sign_in(&guide.script("Sign in"), &ann)
                .contains("You have a certificate as ann.lee, for 8h.")
        );
        let seen = on_laptop(&guide.script("Work")).ok();
        assert!(
            seen.starts_with("uid=20")
                && seen.contains("(hpc-users)")
                && seen.contains("dir:hpc-users"),
            "{seen}"
        );
        assert_eq!(issuer.grants("device_code"), 1);
        ctl(&["doctor", "ann.lee"]).ok();

        tenant.change(&ann, json!({"accountEnabled": false}));
        let (ssh, kubectl) = (format!("{SSH} 127.0.0.1 true"), "kubectl auth whoami");
        wait_until("ssh refuses her", || {
            on_laptop(&ssh).run().stderr.contains("Permission denied")
        });
        wait_until("kubectl does", || on_laptop(kubectl).run().stderr.contains("Unauthorized"));
        // That asks nobody, and so succeeds only while the certificate is valid.
        on_laptop("nsscache-ssh renew; ! nsscache-ssh login").ok();
        let said = guide.step("When she leaves").ok();
        assert!(
            said.contains("Entra ID has disabled") && said.matches("\"certified\"").count() == 1,
            "{said}"
        );
    });
}
