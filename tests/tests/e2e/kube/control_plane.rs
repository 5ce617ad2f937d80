//! The API server's settings, in a manifest that the real kubeadm writes.

use std::path::Path;

use super::*;
use crate::machine::{ctl, json};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const OURS: &str = "/etc/kubernetes/nsscache";
const CLUSTER_CA: &str = "/etc/kubernetes/pki/ca.crt";

const KUBEADM: &str = "
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.9.9.1}
nodeRegistration: {criSocket: 'unix:///run/none'}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
etcd: {external: {endpoints: ['http://127.0.0.1:2379']}}
apiServer:
  certSANs: [127.0.0.1]
  extraArgs: [{name: oidc-issuer-url, value: 'https://old.example.org'}, {name: oidc-client-id, value: old}]
  extraEnvs: [{name: A, value: 'on'}, {name: B, value: '0644'}, {name: C, value: '1e3'}, {name: D, value: 'n'}]
";

fn kubeadm(phase: &str) {
    let script = "PATH=$programs:$PATH
        printf %s \"$config\" | sed s/VERSION/$(kubeadm version -o short)/ >/run/kubeadm.yaml
        kubeadm init phase $phase --config /run/kubeadm.yaml";
    sh(script)
        .envs([("config", KUBEADM), ("phase", phase)])
        .env("programs", cluster::programs())
        .ok();
}

fn set_up() -> String {
    sh("rm -rf /etc/kubernetes; ip address add 10.9.9.1/32 dev lo").ok();
    kubeadm("certs all");
    kubeadm("control-plane apiserver");
    manifest()
}

fn manifest() -> String {
    fs::read_to_string(MANIFEST).unwrap()
}

/// As Kubernetes reads it.
fn pod() -> Value {
    serde_json::from_str(&sh(&format!("kubectl patch --local -f {MANIFEST} -p {{}} -o json")).ok())
        .unwrap()
}

fn apply(item: &str) -> Ran {
    write_policy(item);
    ctl(&["policy", "apply", "--from", POLICY]).run()
}

#[test]
#[ignore = "needs root"]
fn the_api_server_starts_from_the_result_and_takes_two_issuers_and_the_webhook() {
    on_kube_node!({
        write_maps();
        set_up();
        let [one, two, three] = [(9001, "rsa"), (9002, "ec"), (9003, "ec3")]
            .map(|(port, key)| Provider::start(port, &[key]));
        let client = "/etc/kubernetes/pki/apiserver-kubelet-client";
        let item = format!(
            "login = [{{user = 'cy', allow = false}}, {{group = 'barred', allow = false}}]
            [api_server]\nwebhook = 'https://127.0.0.1:8443/review'\nwebhook_ca = '''{}'''
            client_cert = '{client}.crt'\nclient_key = '{client}.key'\n{}{}{}",
            fs::read_to_string(CA_FILE).unwrap(),
            one.entry("builtin = true\nprefix = 'o\"ne:'\naudiences = ['kubectl', 'other']"),
            two.entry("builtin = true\nclaim = 'sub'\ndomains = []\ngroups_claim = 'realm.roles'\nrequired_claims = {hd = 'x'}"),
            three.entry(""),
        );
        let before = pod();
        let ran = apply(&item);
        assert!(ran.code == Some(0) && ran.stderr.contains("never asks the cache"), "{ran:?}");
        ctl(&["deny", "bob"]).ok();

        let mut after = pod();
        let volume = after["spec"]["volumes"].as_array_mut().unwrap().pop().unwrap();
        let container = &mut after["spec"]["containers"][0];
        let mount = container["volumeMounts"].as_array_mut().unwrap().pop().unwrap();
        assert_eq!([&volume["hostPath"]["path"], &mount["mountPath"]], [OURS; 2]);
        assert_eq!(volume["name"], mount["name"]);
        let words = std::mem::replace(
            &mut container["command"],
            before["spec"]["containers"][0]["command"].clone(),
        );
        assert_eq!(after, before);
        assert!(!manifest().contains("--oidc-"));

        let _etcd = sh("exec $programs/etcd --data-dir /run/etcd 2>/dev/null")
            .env("programs", cluster::programs())
            .in_background();
        let mut server = Command::new(cluster::programs().join("kube-apiserver"));
        server.args(words.as_array().unwrap()[1..].iter().map(|word| word.as_str().unwrap()));
        let mut server = server.stderr(fs::File::create("/run/api.log").unwrap()).in_background();
        let _webhook = Server::webhook(&format!("--client-ca {CLUSTER_CA}"));
        wait_until("the API server is ready", || {
            assert!(server.0.try_wait().unwrap().is_none(), "{}", sh("tail /run/api.log").ok());
            let probe =
                format!("sleep 0.2; curl -f --cacert {CLUSTER_CA} https://127.0.0.1:6443/readyz");
            sh(&probe).run().code == Some(0)
        });
        let seen = |issuer: &Provider, user: &str, claims| {
            whoami(6443, CLUSTER_CA, &issuer.token(user, claims))
        };
        // The cache lacks zed, so the webhook cannot be what lets him in.
        let of_two = || json!({"hd": "x", "realm": {"roles": ["g"]}});
        wait_until("it has the keys of both", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            seen(&one, "zed", json!({}))["username"] == "o\"ne:zed"
                && seen(&two, "zed", of_two())["groups"][0] == "dir:g"
        });
        assert_eq!(seen(&two, "zed", json!({"hd": "x"}))["username"], "dir:zed");
        assert_eq!(seen(&three, "ann", json!({}))["groups"][1], "dir:team-a");
        for (issuer, user, claims) in [
            (&one, "zed", json!({"email_verified": null})),
            (&one, "zed", json!({"email": "zed@other.org"})),
            (&one, "cy", json!({})),
            (&one, "bob", json!({})),
            (&two, "zed", json!({})),
            (&two, "zed", json!({"hd": "x", "realm": {"roles": ["barred"]}})),
        ] {
            assert_eq!(seen(issuer, user, claims.clone())["code"], 401, "{user} {claims}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn drift_is_repaired_and_disable_takes_back_ours_and_nothing_else() {
    on_kube_node!({
        write_maps();
        let original = set_up();
        let issuer = "[[issuer]]\nurl = 'https://sso'\naudiences = ['k']\nclaim = 'sub'\nprefix = 'dir:'\nbuiltin = true\n";
        let item = format!("[api_server]\nwebhook = 'https://127.0.0.1:8443/review'\n{issuer}");
        let edit = |script: &str| sh(&format!("sed -i '{script}' {MANIFEST}")).ok();
        let drift = || json(&mut ctl(&["status", "--json"]))["policy"]["drift"].take();
        assert_eq!((apply(issuer).code, manifest()), (Some(0), original.clone()));
        assert!(sh(&format!("cat {OURS}/authentication.json")).ok().contains("https://sso"));

        edit("s|--oidc-client-id=old|--authentication-config=/etc/theirs|");
        assert_fails(&apply(&item), "whose settings would be lost");
        fs::write(MANIFEST, "spec: [").unwrap();
        assert_fails(&apply(&item), "kube-apiserver.yaml: ");
        fs::write(MANIFEST, &original).unwrap();

        assert_eq!(apply(&item).code, Some(0));
        let pointed = manifest();
        assert!(apply(&item).stdout.contains("nothing to change") && drift() == json!([]));
        edit(
            "s|cache-ttl=0s|cache-ttl=1h|; s|^\\( *\\)- --secure-port.*|&\\n\\1- --oidc-client-id\\n\\1- again|",
        );
        fs::write(format!("{OURS}/authentication.json"), "{}").unwrap();
        assert_eq!(drift(), json!([format!("{OURS}/authentication.json"), MANIFEST]));
        assert_eq!((apply(&item).code, manifest()), (Some(0), pointed.clone()));

        // A pull repairs it too, here after an upgrade, and with the feed out of reach.
        let pull = "nsscachectl pull /run/feed --trust /run/key.pub --apply-policy";
        sh(&format!(
            "ssh-keygen -q -t ed25519 -N '' -f /run/key
             nsscachectl publish --feed /run/feed --sign-key /run/key --policy {POLICY}; {pull}; rm -r /run/feed"
        ))
        .ok();
        kubeadm("control-plane apiserver");
        assert_eq!((manifest(), sh(pull).run().code), (original.clone(), Some(1)));
        assert_eq!(manifest(), pointed);

        ctl(&["disable"]).ok();
        assert_eq!(
            (manifest(), sh(&format!("ls -A {OURS}")).ok()),
            (original.clone(), String::new())
        );
        assert_eq!(
            sh(&format!("stat -c %a {MANIFEST}; ls -A /etc/kubernetes/manifests")).ok(),
            "600\nkube-apiserver.yaml\n"
        );

        assert_eq!(apply(&item).code, Some(0));
        assert_eq!((apply("").code, manifest()), (Some(0), original));

        // Where the site has pointed the API server at the file, that stays, with no issuer.
        assert_eq!(apply(issuer).code, Some(0));
        edit(&format!(
            "s|--oidc-client-id=old|--authentication-config={OURS}/authentication.json|"
        ));
        ctl(&["disable"]).ok();
        assert!(sh(&format!("cat {OURS}/authentication.json")).ok().contains("\"jwt\": []"));
    });
}

#[test]
#[ignore = "needs root"]
fn disable_reads_the_first_record_of_a_manifest() {
    on_kube_node!({
        let stored = Path::new(node::PROJECT).join("tests/stored/kube-1");
        sh(&format!("mkdir -p {OURS} /etc/kubernetes/manifests; cp .nsscache-manifest {OURS}; cp kube-apiserver.yaml {MANIFEST}"))
            .current_dir(stored)
            .ok();
        ctl(&["disable"]).ok();
        assert!(
            manifest().starts_with("# The site's own.")
                && manifest().contains("--oidc-client-id=old")
        );
    });
}

fn write_manifest(release: &str) -> String {
    let text = format!(
        "spec:\n  containers:\n  - name: kube-apiserver\n    image: kube-apiserver:v{release}\n    \
         command: [kube-apiserver, --advertise-address=10.9.9.1]\n"
    );
    fs::create_dir_all(Path::new(MANIFEST).parent().unwrap()).unwrap();
    fs::write(MANIFEST, &text).unwrap();
    text
}

#[test]
#[ignore = "needs root"]
fn the_oldest_api_server_reads_what_is_written_for_it() {
    cluster::oldest_server();
    on_kube_node!({
        write_maps();
        let issuer = Provider::start(9001, &["ec"]);
        let entry =
            issuer.entry("builtin = true\ngroups_claim = 'realm.roles'\ngroups_prefix = 'team:'");
        let item = format!(
            "login = [{{group = 'barred', allow = false}}]\n[api_server]\nwebhook = 'https://127.0.0.1:8443/review'\n{entry}"
        );
        let too_old = write_manifest("1.29.0");
        assert_fails(&apply(&item), "Kubernetes 1.29");
        assert_eq!(manifest(), too_old);
        write_manifest("1.30.0");
        assert_eq!(apply(&item).code, Some(0));
        let flags = sh(&format!("grep -o -- '--authentication[^\"]*' {MANIFEST}")).ok();
        let _cluster = Cluster::start_from(&cluster::oldest_server(), &flags);
        let seen = |group: &str| {
            whoami(
                6443,
                cluster::CA_FILE,
                &issuer.token("zed", json!({"realm": {"roles": [group]}})),
            )
        };
        wait_until("it has the keys", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            seen("g")["groups"][0] == "team:g"
        });
        assert_eq!(seen("barred")["code"], 401);
    });
}

#[test]
#[ignore = "needs root"]
fn a_restart_waits_for_its_turn_and_a_denial_does_not() {
    on_kube_node!({
        write_maps();
        let (cluster, original) = (Cluster::start(), write_manifest("1.34.0"));
        let issuer = "[[issuer]]\nurl = 'https://sso'\naudiences = ['k']\nclaim = 'sub'\nprefix = 'dir:'\nbuiltin = true\n";
        assert_eq!(apply(issuer).code, Some(0));
        write_policy(&format!("login = [{{user = 'cy', allow = false}}]\n[api_server]\n{issuer}"));
        sh(&format!("ssh-keygen -q -t ed25519 -N '' -f /run/key; nsscachectl publish --feed /run/feed --sign-key /run/key --policy {POLICY}")).ok();
        let pull = || sh("nsscachectl pull /run/feed --trust /run/key.pub --apply-policy").run();
        assert_fails(&pull(), "the cluster cannot say");
        sh(&format!("grep dir:cy {OURS}/authentication.json; cp /root/.kube/config /etc/kubernetes/admin.conf")).ok();

        let lease = "lease nsscache-api-server-restart -n kube-system";
        assert_eq!(pull().code, Some(0));
        assert!(
            cluster.get(lease)["spec"]["holderIdentity"].as_str().unwrap().ends_with("/10.9.9.1")
        );
        for (ago, cause) in [("1 minute", "is restarting"), ("10 minutes", "has not come back")] {
            fs::write(MANIFEST, &original).unwrap();
            let time = sh(&format!("date -ud '{ago} ago' +%FT%T.000000Z")).ok();
            let patch =
                json!({"spec": {"holderIdentity": "b/10.9.9.2", "acquireTime": time.trim()}});
            sh(&format!("kubectl patch {lease} -p '{patch}'")).ok();
            cluster.apply("---\n{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: kubernetes, namespace: default}, addressType: IPv4, endpoints: [{addresses: [10.9.9.1]}]}");
            assert_fails(&pull(), cause);
            assert_eq!(manifest(), original);
        }
        sh("kubectl -n default patch endpointslice kubernetes -p '{\"endpoints\": [{\"addresses\": [\"10.9.9.2\"]}]}'").ok();
        assert!(pull().code == Some(0) && manifest() != original);
    });
}
