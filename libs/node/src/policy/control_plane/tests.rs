use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::manifest::Manifest;
use super::turn::why_wait;
use crate::state::policy::Kubernetes;

const ORIGINAL: &str = "# The site's own.
spec:
  containers:
  - name: kube-apiserver
    command: [kube-apiserver, --secure-port=6443, --oidc-client-id=old]
";

fn parse(text: &str) -> Manifest {
    Manifest::parse(text.into()).unwrap()
}

fn edited(text: &str, server: &str) -> anyhow::Result<String> {
    parse(text).with_our_settings(&Kubernetes::default(), &serde_json::from_str(server).unwrap())
}

#[test]
fn our_settings_are_added_once_and_only_they_are_taken_back() {
    let server = r#"{"webhook": "https://w"}"#;
    let ours = edited(ORIGINAL, server).unwrap();
    assert!(ours.contains("cache-ttl=0s") && !ours.contains("--oidc-client-id"), "{ours}");
    assert_eq!(edited(&ours, server).unwrap(), ours);
    assert_eq!(parse(&ours).restored(&parse(ORIGINAL)).unwrap(), ORIGINAL);

    let restored = parse(&ours.replace("6443", "7443")).restored(&parse(ORIGINAL)).unwrap();
    assert!(restored.contains("port=7443") && restored.contains("--oidc-client-id=old"));
    assert!(!restored.contains("nsscache") && !restored.contains("token-webhook"));
}

#[test]
fn settings_with_which_the_api_server_would_lose_something_or_not_start_are_refused() {
    let theirs = ORIGINAL.replace("--oidc-client-id=old", "--authentication-config=/etc/theirs");
    let unmounted = r#"{"client_cert": "/etc/passwd", "client_key": "/etc/passwd"}"#;
    for (text, server, cause) in [
        (&*theirs, "{}", "whose settings would be lost"),
        (ORIGINAL, unmounted, "no folder that the pod mounts"),
    ] {
        assert!(edited(text, server).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn the_image_tells_the_release_and_one_that_is_too_old_is_refused() {
    let with = |image: &str| format!("{ORIGINAL}    image: {image}\n");
    for (image, release) in [
        ("host:5000/kube-apiserver:v1.33.4", Some(33)),
        ("kube-apiserver:1.30-eks@sha256:00", Some(30)),
        ("host:5000/kube-apiserver@sha256:00", None),
    ] {
        assert_eq!(parse(&with(image)).release(), release, "{image}");
        assert!(edited(&with(image), "{}").is_ok());
    }
    assert!(edited(&with("a:v1.29.9"), "{}").unwrap_err().to_string().contains("Kubernetes 1.29"));
}

#[test]
fn a_server_waits_until_the_one_before_it_is_back() {
    let lease =
        json!({"holderIdentity": "a/10.0.0.1", "acquireTime": "1970-01-01T00:00:00.000000Z"});
    let waits = |own, seconds, running: &str| {
        let running = || Ok(json!({"endpoints": [{"addresses": [running]}]}));
        why_wait(&lease, own, UNIX_EPOCH + Duration::from_secs(seconds), &running)
            .unwrap()
            .is_some()
    };
    assert!(waits("b/10.0.0.1", 60, "10.0.0.1") && waits("b/10.0.0.2", 99_999, "10.0.0.2"));
    assert!(!waits("a/10.0.0.1", 0, "") && !waits("b/10.0.0.2", 120, "10.0.0.1"));
}
