//! Refusals of the real server, a dead one, and rival publishers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use nix::sys::signal::Signal;

use super::stepped::Stepped;
use super::*;

/// Serves the service account `jailed` one request at a time, and turns the rest away.
const JAIL: &str = "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: jail}
spec:
  type: Limited
  limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: jail}
spec:
  priorityLevelConfiguration: {name: jail}
  matchingPrecedence: 10
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: jailed, namespace: tenant-slurm}}]
      resourceRules: [{verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*']}]
";

/// Nothing listens there, so the server fails each change of a Secret.
const DEAD_WEBHOOK: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
  - name: dead.example.com
    clientConfig: {url: 'https://127.0.0.1:1'}
    rules: [{operations: [UPDATE], apiGroups: [''], apiVersions: [v1], resources: [secrets]}]
    admissionReviewVersions: [v1]
    sideEffects: None
";

#[test]
#[ignore = "needs root"]
fn a_lasting_refusal_is_named_and_changes_no_secret() {
    on_cluster!(|cluster| {
        let (old, new) = (directory('a', 2, 40), directory('b', 2, 40));
        publish(&cluster, &old, "").ok();
        let assert_refused_as = |token: &str, causes: &[&str]| {
            assert_refused(&mut publish_as(&cluster, token, &new, ""), causes)
        };
        assert_refused_as("/run/none", &["--token-file", "/run/none: No such file"]);
        fs::write("/run/wrong", "hunter2").unwrap();
        assert_refused_as("/run/wrong", &["refused the token in /run/wrong: HTTP 401"]);
        assert_refused_as(
            &account("idle", &[]),
            &["reading the Secret p-passwd: HTTP 403", "cannot get"],
        );

        // Each of these would strike only after other Secrets had been written.
        let names =
            ["passwd", "group", "sshkey"].map(|map| format!("--resource-name p-{map}")).join(" ");
        let partial = account("partial", &["--verb get", &format!("--verb patch {names}")]);
        assert_refused_as(
            &partial,
            &["no Secret was changed", "p-shadow: HTTP 403", "cannot patch"],
        );
        sh("kubectl patch secret p-shadow -p '{\"immutable\": true}'").ok();
        assert_refused_as(ADMIN_TOKEN_FILE, &["p-shadow: HTTP 422", "immutable"]);

        let flags = cluster.flags(ADMIN_TOKEN_FILE);
        let assert_refused_with = |flags: &str, cause: &str| {
            let script = format!("nsscachectl publish --prefix p --dir $dir {flags}");
            assert_refused(sh(&script).env("dir", &new.folder), &[cause]);
        };
        assert_refused_with("", "outside a pod, give --server");
        let mut in_pod = sh(&format!(
            "nsscachectl publish --prefix p {}",
            flags.replace(&format!("--server {}", cluster::SERVER), "")
        ));
        in_pod.envs([("KUBERNETES_SERVICE_HOST", "::1"), ("KUBERNETES_SERVICE_PORT", "1")]);
        assert_refused(
            in_pod.env("NSSCACHE_DIR", &new.folder),
            &["no answer from https://[::1]:1"],
        );
        assert_refused_with(
            &flags.replace(cluster::NAMESPACE, "none"),
            "namespaces 'none' not found",
        );
        assert_refused_with(&flags.replace("6443", "1"), "no answer from https://127.0.0.1:1");
        assert_refused_with(
            &flags.replace(&format!("--ca-file {}", cluster::CA_FILE), ""),
            "certificate",
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_passing_refusal_is_tried_again() {
    on_cluster!(|cluster| {
        let site = directory('a', 2, 40);
        let jailed = account("jailed", &["--verb get,update"]);
        cluster.apply(JAIL);
        let url = format!("{}/api/v1/namespaces/{}/secrets/x", cluster::SERVER, cluster::NAMESPACE);
        let curl =
            format!("curl -si --cacert {} --oauth2-bearer $(cat {jailed}) {url}", cluster::CA_FILE);
        let mut endless_uploads = Vec::new();
        wait_until("the one seat is taken", || {
            let upload =
                format!("sleep 60 | {curl} -H 'Content-Type: application/json' -T - >/dev/null");
            endless_uploads.push(sh(&upload).in_background());
            sh(&format!("sleep 0.5; {curl}")).ok().starts_with("HTTP/2 429")
        });
        assert_refused(&mut publish_as(&cluster, &jailed, &site, ""), &["429", "trying again in"]);
        let mut publisher = Stepped::start(&cluster, &site, "");
        publisher.step_with(b"expired");
        publisher.step_with(&fs::read(jailed).unwrap());
        let (code, warnings) = publisher.finish();
        assert!(warnings.contains("HTTP 401") && warnings.contains("HTTP 429"), "{warnings}");
        assert!(code == Some(0) && !warnings.contains("expired"), "{warnings}");
        assert_eq!(in_pods(&cluster), texts(&site));

        // 409: the Secret changes between our reading and our one write.
        let relabel = || sh("kubectl label --overwrite secret p-group n=$$");
        let old = in_pods(&cluster);
        site.write("group", "lab:*:10000:\n");
        let mut publisher = Stepped::start(&cluster, &site, "");
        MAPS.iter().for_each(|_| assert!(publisher.step()));
        relabel().ok();
        assert!(publisher.step() && in_pods(&cluster) == old);
        assert_eq!(publisher.finish(), (Some(0), String::new()));
        assert_eq!(in_pods(&cluster), texts(&site));

        cluster.apply(DEAD_WEBHOOK);
        wait_until("the webhook counts", || relabel().run().code != Some(0));
        site.write("group", "lab:*:10000:a1\n");
        let causes = ["p-group: HTTP 500", "failed calling webhook", "trying again in"];
        assert_refused(&mut publish(&cluster, &site, ""), &causes);
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_that_hangs_is_asked_again() {
    on_cluster!(|cluster| {
        let site = directory('a', 2, 40);
        cluster.signal(Signal::SIGSTOP);
        let mut publisher = publish(&cluster, &site, "").stderr(Stdio::piped()).in_background();
        let mut warnings = BufReader::new(publisher.0.stderr.take().unwrap()).lines();
        let warning = warnings.next().unwrap().unwrap();
        let causes = ["no answer from https://127.0.0.1:6443", "timeout", "trying again in"];
        assert!(causes.iter().all(|cause| warning.contains(cause)), "{warning}");
        cluster.signal(Signal::SIGCONT);
        assert!(publisher.0.wait().unwrap().success());
        assert_eq!(in_pods(&cluster), texts(&site));
    });
}

/// The real server never answers 404 other than for a missing object.
#[test]
fn another_servers_not_found_does_not_pass_for_an_empty_cluster() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let site = directory('a', 1, 40);
    fs::write(site.folder.join("token"), "token\n").unwrap();
    let mut command = site.ctl();
    command.args(["publish", "--prefix", "p", "--namespace", "n", "--server", &server]);
    let ran = command.arg("--token-file").arg(site.folder.join("token")).run();
    let cause = "reading the Secret p-passwd: HTTP 404 Not Found, and not from a Kubernetes API";
    assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
}

#[test]
#[ignore = "needs root"]
fn two_publishers_leave_the_maps_of_one_however_their_requests_interleave() {
    on_cluster!(|cluster| {
        let [old, one, other] = ['o', 'a', 'b'].map(|letter| directory(letter, 2, 40));
        // So that one of them finds a Secret right, and does not write it at first.
        one.write("group", &texts(&old)["group.cache"]);
        for layout in ["", "--parts 3"] {
            for seed in 0..8 {
                sh("kubectl delete secrets --all").ok();
                if seed > 1 {
                    publish(&cluster, &old, layout).ok();
                }
                let mut rng = fastrand::Rng::with_seed(seed);
                let mut rivals = [&one, &other].map(|site| Stepped::start(&cluster, site, layout));
                for _ in 0..14 {
                    let rival = &mut rivals[rng.usize(..2)];
                    (0..rng.u8(1..6)).for_each(|_| _ = rival.step());
                }
                for (code, warnings) in rivals.map(Stepped::finish) {
                    assert_eq!(code, Some(0), "{layout} {seed}: {warnings}");
                }
                assert!(
                    [texts(&one), texts(&other)].contains(&in_pods(&cluster)),
                    "{layout} {seed}"
                );
            }
        }
    });
}

/// No write conflicts here, so only reading back shows the mixture.
#[test]
#[ignore = "needs root"]
fn a_publisher_puts_right_what_a_rival_changed_in_a_secret_that_it_had_found_right() {
    on_cluster!(|cluster| {
        let [old, slow, quick] = [(); 3].map(|()| directory('a', 1, 40));
        slow.write("passwd", "a0:x:20000:10000::/:/bin/bash\n");
        quick.write("group", "lab:*:10000:\n");
        publish(&cluster, &old, "").ok();
        let mut publisher = Stepped::start(&cluster, &slow, "");
        MAPS.iter().for_each(|_| assert!(publisher.step()));
        publish(&cluster, &quick, "").ok();
        assert_eq!(in_pods(&cluster), texts(&quick));
        assert_eq!(publisher.finish(), (Some(0), String::new()));
        assert_eq!(in_pods(&cluster), texts(&slow));
    });
}

/// Such keys would open a local account of that name.
#[test]
#[ignore = "needs root"]
fn wherever_a_publisher_dies_no_user_has_keys_without_a_passwd_line() {
    on_cluster!(|cluster| {
        publish(&cluster, &directory('a', 1, 40), "").ok();
        let new = directory('b', 1, 40);
        let mut publisher = Stepped::start(&cluster, &new, "");
        while publisher.step() {
            let maps = in_pods(&cluster);
            let keys = &maps["sshkey.cache"];
            assert!(keys.is_empty() || keys[..3] == maps["passwd.cache"][..3]);
        }
        assert_eq!(in_pods(&cluster), texts(&new));
    });
}

#[test]
#[ignore = "needs root"]
fn the_guard_runs_again_on_what_a_rival_has_written() {
    on_cluster!(|cluster| {
        let [old, ours, rivals] = [20, 21, 100].map(|users| directory('a', users, 40));
        publish(&cluster, &old, "").ok();
        let mut publisher = Stepped::start(&cluster, &ours, "");
        MAPS.iter().for_each(|_| assert!(publisher.step()));
        publish(&cluster, &rivals, "").ok();
        let (code, cause) = publisher.finish();
        assert!(code == Some(1) && cause.contains("would lose 79 of its 100"), "{cause}");
        assert_eq!(in_pods(&cluster), texts(&rivals));
    });
}
