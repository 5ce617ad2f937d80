use super::manifest::Manifest;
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
