//! What the chart accepts, the API server accepts.

use super::*;

const FEED: &str = "openldap: {enabled: true}\nfeed: {enabled: true, signKeySecret: k}";
const JOB: &str = "openldap: {enabled: true}\nkind: CronJob";
const WEBHOOK: &str = "kind: None\nkube: {mode: webhook, tlsSecret: t, feedUrl: 'http://f'}";

/// Says whether the chart takes them. `setting` is `KEY=JSON`.
#[track_caller]
fn renders_soundly(release: &str, values: &str, setting: &str) -> bool {
    let script =
        "printf %s \"$values\" | helm template $release $chart -f - --set-json \"$setting\"";
    let chart = format!("{}/deploy/helm/nsscache", node::PROJECT);
    let variables =
        [("release", release), ("values", values), ("setting", setting), ("chart", &chart)];
    let rendered = sh(script).envs(variables).run();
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
            (FEED, "resources.limits.cpu", (&["1.5"], &[r#""lots""#, "-1"])),
            (FEED, "podAnnotations", (&[r#"{"a": "1"}"#], &[r#"{"a": 1}"#, r#"{"a b": ""}"#])),
            (FEED, "nodeSelector", (&[r#"{"a.b/c": "D"}"#], &[r#"{"a": true}"#, r#"{"a": "-"}"#])),
            (FEED, "affinity", (&[], &[r#"{"node": {}}"#])),
            (WEBHOOK, "kube.service.clusterIP", (&[r#""10.0.0.77""#], &[r#""10.0.0""#])),
            (FEED, "imagePullSecrets", (&[], &[r#"["pull"]"#])),
            (FEED, "extraEnv", (&[], &[r#"[{"value": "a"}]"#])),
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
