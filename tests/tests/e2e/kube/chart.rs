//! The chart's webhook, proxy and SSH authority, fed by its own sync.

use std::ffi::OsStr;

use rig::pod::Pod;
use rig::slapd::{SUFFIX, SYNCPROV, Slapd, TREE};

use super::*;
use crate::sync::{lab, user};

fn helm(verb: &str, values: &Value) -> Command {
    fs::write("/run/values.json", values.to_string()).unwrap();
    sh(&format!("helm {verb} site {}/deploy/helm/nsscache -f /run/values.json", node::PROJECT))
}

#[test]
#[ignore = "needs root"]
fn its_pods_get_maps_and_issuers_from_the_feed() {
    on_kube_node!({
        let users = user("uid=ann", "ann", 20_001, "");
        let slapd = Slapd::start(&format!("{TREE}{users}{}", lab(&[])), SYNCPROV);
        let (cluster, issuer) = (Cluster::start(), Provider::start(9001, &["ec"]));
        sh(&format!(
            "cd /run/https; ssh-keygen -q -t ed25519 -N '' -f feed.key
             kubectl label namespace {} pod-security.kubernetes.io/warn=restricted
             kubectl create secret generic key --from-file feed.key
             kubectl create configmap slurm-nsscache-trust --from-file feed.key.pub
             ssh-keygen -q -t ed25519 -N '' -f key; kubectl create secret generic ssh-ca --from-file key
             kubectl create configmap clients --from-file ca.crt
             kubectl create secret tls tls --cert server.crt --key server.key
             echo 127.0.0.1 slurm-nsscache-feed >>/etc/hosts",
            cluster::NAMESPACE
        ))
        .ok();
        let item = format!("select = {{cluster = 'east'}}\nmax_age = '1h'\n{}", issuer.entry(""));
        let mut values = json!({
            "nsscacheConfig": {"default": {"ldap_uri": slapd.uri, "ldap_base": SUFFIX, "ldap_scope": "sub"}},
            "feed": {"enabled": true, "signKeySecret": "key", "policy": {"site.toml": item}},
            "kube": {"mode": "proxy", "tlsSecret": "tls", "labels": {"cluster": "east"}},
            "sshCa": {"enabled": true, "signingKeySecret": "ssh-ca", "issuers": [issuer.url], "tlsSecret": "tls", "validFor": "2h", "labels": {"cluster": "east"}},
        });
        let alone = json!({"kind": "None", "kube": {"mode": "webhook", "tlsSecret": "tls", "feedUrl": "https://feed/feed"}});
        let check = |values| {
            let script = "printf %s \"$yaml\" | kubectl apply --dry-run=server --warnings-as-errors -o name -f -";
            sh(script).env("yaml", helm("template", values).ok()).ok()
        };
        assert!(check(&values).contains("clusterrolebinding"));
        assert_eq!(check(&alone), "service/site-webhook\ndeployment.apps/site-webhook\n");
        let unfed = json!({"kind": "None", "kube": {"mode": "proxy", "tlsSecret": "tls"}});
        assert_fails(&helm("template", &unfed).run(), "needs kube.feedUrl");

        helm("install", &values).ok();
        let sync = Pod::of(&cluster, "deployment/site-sync");
        let _sync = sync.start("sync").in_background();
        let feed = sync.volume("maps").join("feed");
        wait_until("there is a feed", || feed.join("manifest").exists());
        node::tmpfs("/srv", "mode=755");
        std::os::unix::fs::symlink(feed, "/srv/feed").unwrap();
        let _nginx = rig::nginx::Nginx::start();
        let start = |mode: &str| {
            let pod = Pod::of(&cluster, &format!("deployment/site-{mode}"));
            wait_until("the feed has maps and a policy", || {
                let ran = pod.start("first-pull").run();
                ran.code == Some(0) && !ran.stderr.contains("carries no policy")
            });
            let processes = [mode, "pull"].map(|name| pod.start(name).in_background());
            for probe in ["livenessProbe", "readinessProbe"] {
                let path = pod.container(mode)[probe]["httpGet"]["path"].as_str().unwrap();
                let curl =
                    format!("sleep 0.1; curl -f --cacert {CA_FILE} https://127.0.0.1:8443{path}");
                wait_until(probe, || sh(&curl).run().code == Some(0));
            }
            (pod, processes)
        };
        let (proxy, token) = (start("proxy"), issuer.token("ann", json!({})));
        assert_eq!(whoami(8443, CA_FILE, &token)["groups"][0], "dir:lab");
        drop(proxy);
        let (authority, key) = (start("ssh-ca"), rig::ssh::KeyPair::new("ann").line());
        let mut connection = https::Connection::open(8443, &https::trusting(CA_FILE));
        let (_, answer) = connection.exchange("POST /sign", &bearer(&token), &key);
        assert!(answer.contains("\"seconds\":7200") && answer.contains("-cert-v01@"), "{answer}");
        drop(authority);
        let beside_pods = json!({"openldap": {"enabled": true}, "sshCa": values["sshCa"]});
        assert_fails(&helm("template", &beside_pods).run(), "could read the signing key");
        let entra = json!({
            "nsscacheConfig": {"default": {"source": "entra", "entra_tenant": "t", "entra_client_id": "c"}},
            "credentials": {"clientSecret": "s"},
        });
        let file = "entra_client_secret_file = /run/nsscache/credentials/nsscache-client-secret";
        assert!(helm("template", &entra).ok().contains(file));

        values["kube"]["mode"] = "webhook".into();
        values["kube"]["clientCaConfigMap"] = "clients".into();
        helm("upgrade", &values).ok();
        let (pod, _webhook) = start("webhook");
        let review = || {
            sh("cd /run/https; sleep 0.1
                curl -s --cacert ca.crt --cert client.crt --key client.key -d \"$review\" https://127.0.0.1:8443/review")
            .env("review", kube::token_review(&token).to_string())
            .ok()
        };
        assert!(review().contains("dir:lab"), "{}", review());

        // No kubelet runs, so `kubectl exec` is played by the pod's own command.
        let exec = pod.exec("webhook", &[]);
        let quoted = |it: &OsStr| format!("'{}'", it.display().to_string().replace('\'', r"'\''"));
        let variables = exec
            .get_envs()
            .map(|(name, value)| format!("{}={}", name.display(), quoted(value.unwrap())));
        let words = Vec::from_iter(
            variables.chain([exec.get_program()].into_iter().chain(exec.get_args()).map(quoted)),
        );
        let script = format!(
            "#!/bin/sh\n[ \"$1 $3\" = 'exec deployment/site-webhook' ] || exec /usr/local/bin/kubectl \"$@\"\nshift 4; exec env {} \"$@\"",
            words.join(" ")
        );
        fs::write("/usr/local/sbin/kubectl", script).unwrap();
        sh("chmod +x /usr/local/sbin/kubectl").ok();
        create_namespaces_and_role();
        assert_eq!(
            bind(&format!("prefix = 'dir:'\n{}", tenant("team-a", "lab", "tenant")), "").code,
            Some(0)
        );
        let why = || {
            sh(&format!(
                "nsscache-kube why ann list pods -n team-a --in {}/site-webhook",
                cluster::NAMESPACE
            ))
            .run()
        };
        assert!(why().stdout.contains("allowed by RoleBinding"), "{:?}", why());
        assert_fails(
            &pod.exec("pull", &["nsscachectl", "deny", "ann"]).run(),
            "would reach nobody",
        );
        sync.exec("sync", &["nsscachectl", "deny", "ann"]).ok();
        wait_until("she is denied", || review().contains("has shut this user out"));
        assert_fails(&why(), "FAIL  policy");
        sync.exec("sync", &["nsscachectl", "allow", "ann"]).ok();
        wait_until("she is back", || review().contains("dir:lab"));

        slapd.modify(&format!("dn: uid=ann,ou=users,{SUFFIX}\nchangetype: modify\nadd: shadowExpire\nshadowExpire: 1\n"));
        wait_until("she is refused", || review().contains("is disabled"));
    });
}
