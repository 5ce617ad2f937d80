//! `docs/guide/kubectl.md`, from slapd to kubectl. The proxy runs beside the guide's webhook.

use std::fs::{self, File};
use std::net::TcpStream;

use rig::cluster::{self, Cluster};
use rig::guide::Guide;
use rig::https::{self, CA_FILE, Connection};
use rig::kube::{self, Server, WEBHOOK_PORT};
use rig::oidc::{self, Provider, shown_address};
use rig::slapd::{SUFFIX, SYNCPROV, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, node, sh, wait_until};
use serde_json::{Value, json};

use crate::kube::{as_user, assert_fails, create_namespaces_and_role, on_kube_node, whoami};
use crate::sync::{configure, group, lab, user};

/// The guide, with the rig's issuer, certificates, cluster and role, and with ann for jdoe.
fn open_guide(issuer: &Provider) -> Guide {
    let ca = fs::read_to_string(CA_FILE).unwrap();
    let url = &issuer.url;
    Guide::open("kubectl")
        .replace("\"https://sso.example.org\"", &format!("'{url}'\nca = '''\n{ca}'''"))
        .replace("https://sso.example.org", &format!("{url} --issuer-ca {CA_FILE}"))
        .replace("/etc/nsscache-kube/tls", &format!("{}/server", https::FOLDER))
        .replace("/etc/kubernetes/pki/ca.crt", CA_FILE)
        .without_systemd("nsscache-kube")
        .replace("\"edit\"", "'tenant'")
        .replace(
            "https://k8s.example.org:6443",
            &format!("{} --certificate-authority {}", cluster::SERVER, cluster::CA_FILE),
        )
        .replace("/var/log/kubernetes", "/run")
        .replace("jdoe", "ann")
}

#[test]
#[ignore = "needs root"]
fn a_member_logs_in_sees_her_namespace_alone_and_is_removed_in_slapd() {
    on_kube_node!({
        let key = KeyPair::new("bob");
        let of_bob = format!("loginShell: /bin/sh\nsshPublicKey: {}\n", key.line());
        let users = user("uid=ann", "ann", 20_001, "") + &user("uid=bob", "bob", 20_002, &of_bob);
        let team = group("team-a", 10_001, "memberUid: ann\nmemberUid: bob\n");
        let slapd = Slapd::start(&format!("{TREE}{users}{}{team}", lab(&[])), SYNCPROV);
        configure(&Slapd::config(&slapd.uri), "");
        let _sync = sh("nsscachectl sync; exec nsscachectl sync --follow").in_background();
        let issuer = Provider::start(9001, &["rsa"]);
        node::tmpfs("/srv", "mode=755");
        let mut guide = open_guide(&issuer);
        guide.step("Name the issuer").ok();
        let audit = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]";
        fs::write("/run/audit.yaml", audit).unwrap();
        let _cluster = Cluster::start_with(&format!(
            "{} --audit-policy-file=/run/audit.yaml --audit-log-path=/run/audit.log",
            kube::flags_for_webhook()
        ));
        guide.step("Start the webhook").ok();
        wait_until("the webhook listens", || {
            TcpStream::connect(("127.0.0.1", WEBHOOK_PORT)).is_ok()
        });
        let webhook = || Connection::open(WEBHOOK_PORT, &https::trusting(CA_FILE));
        let _proxy = Server::proxy("--policy /srv/policy");
        create_namespaces_and_role();
        guide.step("Give a group a namespace").ok();
        sh("kubectl -n team-a create configmap ours").ok();

        // As on a login node, there is no browser.
        let ann = |script: &str| as_user("/home/ann", script);
        ann(&format!(
            "kubectl nsscache setup --name proxy --server https://127.0.0.1:{} -n team-a \\
                --certificate-authority {CA_FILE} --issuer {} --issuer-ca {CA_FILE}",
            kube::PROXY_PORT,
            issuer.url
        ))
        .ok();
        let said = File::create("/home/ann/said").unwrap();
        let mut login = ann(&guide.script("Log in")).stderr(said).in_background();
        oidc::browse(&shown_address("/home/ann/said"), "ann");
        assert!(login.0.wait().unwrap().success());
        assert_eq!(issuer.grants("device_code"), 1);
        // The guide's context, which goes through the webhook, is called nsscache.
        let kubectl = |way: &str, words: &str| ann(&format!("kubectl --context {way} {words}"));
        for way in ["nsscache", "proxy"] {
            assert_eq!(kubectl(way, "get configmaps -o name").ok(), "configmap/ours\n");
            assert_fails(
                &kubectl(way, "get configmaps -n team-b").run(),
                "User \"dir:ann\" cannot",
            );
        }
        let seen = ["nsscache", "proxy"].map(|way| {
            let review: Value =
                serde_json::from_str(&kubectl(way, "auth whoami -o json").ok()).unwrap();
            review["status"].clone()
        });
        assert_eq!((&seen[0], &seen[0]["userInfo"]["uid"]), (&seen[1], &json!("20001")));

        slapd.modify(&format!(
            "dn: cn=team-a,ou=groups,{SUFFIX}\nchangetype: modify\ndelete: memberUid\nmemberUid: ann\n"
        ));

        // Meanwhile: the token is good for no other audience, and a review needs a certificate.
        let token = issuer.token("bob", json!({}));
        for (audiences, is_good) in [(json!([]), true), (json!(["vault"]), false)] {
            let mut review = kube::token_review(&token);
            review["spec"]["audiences"] = audiences;
            let script =
                "printf %s \"$review\" | kubectl create -f - -o jsonpath={.status.authenticated}";
            assert_eq!(sh(script).env("review", review.to_string()).ok() == "true", is_good);
        }
        let review = kube::token_review(&token).to_string();
        assert_eq!(webhook().exchange("POST /review", "", &review).0, 403);
        assert_eq!(webhook().exchange("GET /readyz", "", "").0, 200);
        assert_eq!(whoami(6443, cluster::CA_FILE, &issuer.token("zed", json!({})))["code"], 401);

        for way in ["proxy", "nsscache"] {
            let list = || kubectl(way, "get configmaps; sleep 0.5").run();
            wait_until("she is refused", || list().stderr.contains("Forbidden"));
        }
        let found = guide.step("See what she did").ok();
        assert!(
            found.matches("team-b/configmaps").count() == 2 && !found.contains("tokenreviews"),
            "{found}"
        );

        // One removal ends SSH and kubectl alike.
        node::use_services("files cache");
        let sshd = Sshd::with_key_command("%u");
        let ways_in = || {
            let by_kubectl = whoami(kube::PROXY_PORT, CA_FILE, &token)["username"] == "dir:bob";
            [sshd.login("bob", &key, "true").is_some(), by_kubectl]
        };
        assert_eq!(ways_in(), [true; 2]);
        slapd.modify(&format!("dn: uid=bob,ou=users,{SUFFIX}\nchangetype: delete\n"));
        wait_until("he is refused both", || ways_in() == [false; 2]);
    });
}
