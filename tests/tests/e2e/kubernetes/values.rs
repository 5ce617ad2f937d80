//! What the chart accepts, the API server accepts.

use super::*;

const FEED: &str = "openldap: {enabled: true}\nfeed: {enabled: true, signKeySecret: k}";
const JOB: &str = "openldap: {enabled: true}\nkind: CronJob";
const WEBHOOK: &str = "kind: None\nkube: {mode: webhook, tlsSecret: t, feedUrl: 'http://f'}";

/// `setting` is `KEY=JSON`.
fn render(release: &str, values: &str, setting: &str) -> rig::Ran {
    let script =
        "printf %s \"$values\" | helm template $release $chart -f - --set-json \"$setting\"";
    let chart = format!("{}/deploy/helm/nsscache", node::PROJECT);
    sh(script)
        .envs([("release", release), ("values", values), ("setting", setting), ("chart", &chart)])
        .run()
}

/// Says whether the chart takes them.
#[track_caller]
fn renders_soundly(release: &str, values: &str, setting: &str) -> bool {
    let rendered = render(release, values, setting);
    if rendered.code == Some(0) {
        let script = "printf %s \"$yaml\" | kubectl create --dry-run=server -f -";
        let created = sh(script).env("yaml", &rendered.stdout).run();
        assert_eq!(created.code, Some(0), "{release} {setting}: {}", created.stderr);
    }
    rendered.code == Some(0)
}

#[test]
#[ignore = "needs root"]
fn every_name_that_helm_takes_will_do() {
    on_cluster!(|_cluster| {
        let (longest, cut_at_a_dot) = ("9".repeat(53), format!("{}.b", "a".repeat(46)));
        for name in ["1st", "007", "a.b", &longest, &cut_at_a_dot] {
            for values in [FEED, JOB, WEBHOOK] {
                assert!(renders_soundly(name, values, &format!("prefix=\"{name}\"")), "{name}");
            }
        }
        assert!(renders_soundly("a", FEED, &format!("prefix=\"{}\"", "a".repeat(240))));
        sh(&format!(
            "helm install 1st {}/deploy/helm/nsscache --set openldap.enabled=true",
            node::PROJECT
        ))
        .ok();
        sh("kubectl get service n1st-sync-ldap; kubectl get configmap 1st-sync -o yaml | grep ldap://n1st-sync-ldap").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn a_value_is_refused_by_the_chart_or_accepted_by_the_server() {
    on_cluster!(|_cluster| {
        let names = (&[r#""1.a""#, r#""true""#][..], &[r#""A_b""#, "7"][..]);
        for (values, key, (good, bad)) in [
            (FEED, "existingSecret", names),
            (FEED, "priorityClassName", names),
            (FEED, "feed.storageClassName", names),
            (FEED, "feed.existingClaim", names),
            (WEBHOOK, "kube.tlsSecret", names),
            (FEED, "feed.size", (&[r#""0.5Gi""#, "1000"], &[r#""2GB""#, r#""0""#, "-1"])),
            (FEED, "feed.policy", (&[r#"{"a_1.toml": ""}"#], &[r#"{"a b.toml": ""}"#])),
            (FEED, "maxAge", (&[r#""1h 30m""#, "600"], &[r#""1h]""#, "{}"])),
            (FEED, "image.pullPolicy", (&[r#""Never""#], &[r#""never""#])),
            (FEED, "image.repository", (&[r#""a:5000/b""#], &[r#"" a""#])),
            (FEED, "resources.limits.cpu", (&["1.5", "0.05"], &[r#""lots""#, "-1", r#""49m""#])),
            (JOB, "resources.requests.memory", (&[r#""1024Mi""#, "1e9"], &[r#""1.1G""#, "2e9"])),
            (WEBHOOK, "kube.resources.limits.memory", (&[r#""1T""#], &[r#""1Ki""#])),
            (FEED, "podAnnotations", (&[r#"{"a": "1"}"#], &[r#"{"a": 1}"#, r#"{"a b": ""}"#])),
            (FEED, "nodeSelector", (&[r#"{"a.b/c": "D"}"#], &[r#"{"a": true}"#, r#"{"a": "-"}"#])),
            (WEBHOOK, "kube.service.clusterIP", (&[r#""10.0.0.77""#], &[r#""10.0.0""#])),
            (FEED, "imagePullSecrets", (&[], &[r#"["pull"]"#])),
            (
                FEED,
                "tolerations",
                (
                    &[
                        r#"[{"operator": "Exists"}, {"key": "a", "value": "b", "effect": "NoSchedule"}]"#,
                    ],
                    &[
                        r#"["a"]"#,
                        "[{}]",
                        r#"[{"operator": "Exists", "value": "b"}]"#,
                        r#"[{"key": "a", "tolerationSeconds": 1}]"#,
                    ],
                ),
            ),
            (WEBHOOK, "kube.service.type", (&[r#""NodePort""#], &[r#""Headless""#])),
            (WEBHOOK, "kube.replicas", (&["0"], &["3000000000"])),
            (
                JOB,
                "cronJobSchedule",
                (
                    &[r#""*/5 0-6,23 1 JAN mon-fri""#, r#""@hourly""#, r#""@every 90s""#],
                    &[r#""60 * * * *""#, r#""* * * *""#, r#""9-5 * * * *""#, r#""* * * * 7""#],
                ),
            ),
        ] {
            let takes =
                |value: &&str| renders_soundly("nsscache", values, &format!("{key}={value}"));
            assert!(good.iter().all(takes) && !bad.iter().any(takes), "{key}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn so_is_a_piece_of_a_pod() {
    on_cluster!(|_cluster| {
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        let node = |it: &str| {
            format!(
                "affinity: {{nodeAffinity: {{{required}: {{nodeSelectorTerms: [{{matchExpressions: [{it}]}}]}}}}}}"
            )
        };
        let pod = |weight: u32, it: &str| {
            format!(
                "affinity: {{podAntiAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{{weight: {weight}, podAffinityTerm: {it}}}]}}}}"
            )
        };
        let variable = |it: &str| format!("extraEnv: [{{{it}}}]");
        let volume = |it: &str| format!("extraVolumes: [{{{it}}}]");
        let mount = |it: &str| volume("name: ca") + &format!("\nextraVolumeMounts: [{{{it}}}]");
        for (is_good, piece) in [
            (true, node("{key: a, operator: In, values: [b]}, {key: c, operator: Exists}")),
            (false, node("{key: a, operator: In}")),
            (false, node("{key: a, operator: Exists, values: [b]}")),
            (true, pod(100, "{topologyKey: a, labelSelector: {matchLabels: {b: c}}}")),
            (false, pod(0, "{topologyKey: a}")),
            (false, pod(1, "{labelSelector: {}}")),
            (false, "affinity: {node: {}}".into()),
            (true, variable("name: A, valueFrom: {secretKeyRef: {name: b, key: c}}")),
            (false, variable("name: A, value: b, valueFrom: {secretKeyRef: {name: b, key: c}}")),
            (false, variable("name: A, value: 1")),
            (false, variable("value: a")),
            (true, volume("name: a, secret: {secretName: b, items: [{key: c, path: d}]}")),
            (true, volume("name: a, projected: {sources: [{configMap: {name: b}}]}")),
            (false, volume("name: a, secret: {name: b}")),
            (false, volume("name: a, configMap: {name: b, defaultMode: 644}")),
            (false, volume("name: a, configmap: {name: b}")),
            (false, volume("name: maps, emptyDir: {}")),
            (true, mount("name: ca, mountPath: /ca, subPath: a..b, readOnly: true")),
            (false, mount("name: ca, mountPath: /ca, subPath: ../b")),
            (false, mount("name: other, mountPath: /ca")),
            (false, mount("name: ca, mountPath: /var/lib/nsscache")),
        ] {
            for values in [FEED, JOB, WEBHOOK] {
                let values = format!("{values}\n{piece}");
                assert_eq!(renders_soundly("nsscache", &values, "parts=0"), is_good, "{values}");
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_value_that_would_have_no_effect_is_refused_by_its_name() {
    on_cluster!(|_cluster| {
        for (values, key, value) in [
            (JOB, "feed.policy", r#"{"a.toml": ""}"#),
            (JOB, "feed.workers", "4"),
            (JOB, "fetchInterval", "5"),
            (JOB, "kube.tlsSecret", r#""a""#),
            (JOB, "nsscacheConfig.default.files_dir", r#""/srv""#),
            (JOB, "credentials.ldapPassword", r#""a""#),
            (JOB, "credentials.scimAuthToken", r#""a""#),
            (JOB, "defaultShell", r#""/bin/sh""#),
            (FEED, "cronJobSchedule", r#""@hourly""#),
            (FEED, "parts", "4"),
            (FEED, "feed.policies", "{}"),
            (FEED, "kube.service.port", "1"),
            (FEED, "image.digest", r#""a""#),
            (FEED, "replicas", "2"),
            (WEBHOOK, "sudoGroups", r#"["a"]"#),
            (WEBHOOK, "openldap.ldif", r#""a""#),
        ] {
            let ran = render("a", values, &format!("{key}={value}"));
            assert!(
                ran.code == Some(1) && ran.stderr.contains(key.rsplit('.').next().unwrap()),
                "{key}: {ran:?}"
            );
        }
        assert!(!renders_soundly("a", JOB, r#"nsscacheConfig.default.maps="passwd, sudoers""#));
        assert!(renders_soundly("a", FEED, r#"serviceAccountAnnotations={"a/role": "b"}"#));
    });
}

#[test]
#[ignore = "needs root"]
fn every_source_and_map_reaches_the_sync_and_no_key_of_the_charts_is_idle() {
    on_cluster!(|cluster| {
        let entries = "dn: cn=ops,dc=example,dc=local\nobjectClass: nisNetgroup\ncn: ops\n\n\
            dn: nisMapName=auto.master,dc=example,dc=local\nobjectClass: nisMap\nnisMapName: auto.master\n\n\
            dn: cn=admin,dc=example,dc=local\nobjectClass: sudoRole\ncn: admin\nsudoUser: jdoe\nsudoHost: ALL\nsudoCommand: ALL\n\n";
        let (_slapd, values) = chart::start_directory(&rig::ssh::KeyPair::new("a"), entries);
        rig::mock::serve(8170, |_| rig::mock::reply(200, "", "lab:*:10000:\n"));
        // As the image has it.
        sh("sed -n 's/^ *&& \\(echo nsscache-sync.*\\)/\\1/p' /run/project/deploy/Containerfile | sh").ok();
        let maps = "maps: [passwd, group, shadow, sshkey, host, netgroup, automount, sudoers, subuid, subgid], ldap_uri";
        let more = "  group: {source: http, http_group_url: 'http://127.0.0.1:8170/'}\n  sudoers: {ldap_base: 'dc=example,dc=local'}\n  \
                    suffix: {prefix: a, suffix: b}\nkind: CronJob\nparts: 1";
        helm("install", &(values.replace("ldap_uri", maps) + more)).ok();
        let job = rig::pod::Pod::of(&cluster, "cronjob/nsscache-sync");
        assert_eq!(job.start("sync").run().stderr, "");
        let texts = sh("cat group.cache netgroup.cache sudoers.cache subuid.cache")
            .current_dir(job.volume("maps"))
            .ok();
        assert!(
            ["lab:", "\nops", "\njdoe ALL", "\njdoe:2147483648"]
                .iter()
                .all(|it| texts.contains(it)),
            "{texts}"
        );
        assert_refused(
            &mut job.exec("sync", &["nsscachectl", "deny", "jdoe"]),
            &["would reach nobody"],
        );

        for (source, key) in [
            ("s3", "s3_bucket"),
            ("gcs", "gcs_bucket"),
            ("consul", "consul_passwd_url"),
            ("scim", "scim_base_url"),
        ] {
            let yaml = helm(
                "template",
                &format!("nsscacheConfig: {{default: {{source: {source}, {key}: own}}}}"),
            )
            .ok();
            assert!(yaml.contains(&format!("{key} = own")) && !yaml.contains("ldap_"), "{yaml}");
        }
        let yaml = helm("template", &format!("{JOB}\nexistingSecret: own\nnsscacheConfig: {{sshkey: {{source: scim, scim_base_url: a}}}}")).ok();
        assert!(yaml.contains("scim_auth_token_file = "), "{yaml}");
    });
}
