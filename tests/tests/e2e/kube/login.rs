//! `kubectl nsscache`, against a real issuer. The device flow is in `whole_way`.

use std::thread;

use super::*;

const HOME: &str = "/home/ann, \"x\"";
const TABS: &str = "/run/tabs";

fn ann(script: &str) -> Command {
    let mut command = as_user(HOME, script);
    command.env("BROWSER", "/run/browser");
    command
}

/// The plugin, as kubectl runs it.
fn plugin(is_interactive: bool) -> Command {
    let mut command =
        ann("exec kubectl-nsscache token --issuer https://127.0.0.1:9001 --issuer-ca ca.crt");
    let info = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "spec": {"interactive": is_interactive}});
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    command
}

fn twenty_at_once(command: impl Fn() -> Command + Sync, meanwhile: impl FnOnce()) -> Vec<Ran> {
    thread::scope(|scope| {
        let all = Vec::from_iter((0..20).map(|_| scope.spawn(|| command().run())));
        meanwhile();
        all.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Of the one tab that is opened, once the other nineteen wait for it.
fn the_tab() -> String {
    let waiting = || fs::read_to_string("/proc/locks").unwrap().matches("->").count();
    wait_until("all wait", || waiting() == 19 && tabs().len() == 1);
    tabs().remove(0)
}

fn tabs() -> Vec<String> {
    fs::read_to_string(TABS).unwrap().lines().map(String::from).collect()
}

fn expire_token() {
    ann("sed -i 's/\"renew_at\":[0-9]*/\"renew_at\":1/' .kube/cache/nsscache/*.json").ok();
}

#[test]
#[ignore = "needs root"]
fn twenty_kubectls_cause_one_tab_and_one_refresh() {
    on_kube_node!({
        write_maps();
        let issuer = Provider::start(9001, &["ec"]);
        write_policy(&issuer.entry(""));
        let _cluster = Cluster::start();
        let _proxy = Server::proxy(FROM_FOLDER);
        sh(&format!("printf '#!/bin/sh\\necho \"$1\" >>{TABS}\\n' >/run/browser; chmod +x /run/browser; : >{TABS}")).ok();
        let setup = |flags: &str| {
            let usual =
                "--server https://127.0.0.1:8444 --certificate-authority ca.crt --issuer-ca ca.crt";
            ann(&format!("cp {CA_FILE} .; kubectl nsscache setup {usual} {flags}")).run()
        };
        ann("kubectl config set-credentials admin --token=precious").ok();
        assert_fails(
            &setup("--issuer https://127.0.0.1:9001 --name admin"),
            "another entry named admin",
        );
        assert_fails(&setup("--issuer https://127.0.0.1:9001/"), "calls itself");
        for _ in 0..2 {
            assert_eq!(setup("--issuer https://127.0.0.1:9001").code, Some(0));
        }
        assert!(ann("kubectl config view --raw").ok().contains("precious"));
        let whoami = || ann("cd /; kubectl auth whoami -o jsonpath={.status.userInfo.username}");
        assert_fails(&whoami().run(), "run `kubectl nsscache login`");
        assert_eq!(tabs(), [""; 0]);

        let refused = twenty_at_once(
            || plugin(true),
            || {
                let tab = the_tab();
                let field = |name: &str| tab.split(name).nth(1).unwrap().split('&').next().unwrap();
                let back = field("redirect_uri=").replace("%3A", ":").replace("%2F", "/");
                assert!(
                    oidc::browse(&format!("{back}?code=x&state=other"), "")
                        .contains("not the login")
                );
                oidc::browse(&format!("{back}?error=access_denied&state={}", field("state=")), "");
            },
        );
        assert!(refused.iter().all(|ran| ran.code == Some(1)) && tabs().len() == 1, "{refused:?}");
        assert_eq!(refused.iter().filter(|ran| ran.stderr.contains("access_denied")).count(), 1);

        fs::write(TABS, "").unwrap();
        let all = twenty_at_once(
            || plugin(true),
            || {
                let tab = the_tab();
                assert!(tab.contains("code_challenge_method=S256"), "{tab}");
                assert!(oidc::browse(&tab, "ann").contains("go back to the terminal"));
            },
        );
        assert!(
            all.iter().all(|ran| ran.code == Some(0) && ran.stdout == all[0].stdout),
            "{all:?}"
        );
        assert!(all[0].stdout.contains("client.authentication.k8s.io/v1beta1"));
        assert_eq!(ann("cd .kube/cache/nsscache; stat -c %a . *").ok(), "700\n600\n600\n");

        // The issuer ends a session whose refresh token comes twice, so the second round tells.
        for round in 1..=2 {
            expire_token();
            let all = twenty_at_once(whoami, || ());
            assert!(all.iter().all(|ran| ran.stdout == "dir:ann"), "{all:?}");
            assert_eq!(issuer.grants("refresh_token"), round);
        }
        assert_eq!((issuer.grants("authorization_code"), tabs().len()), (1, 1));

        drop(issuer);
        assert_eq!(whoami().ok(), "dir:ann");
        expire_token();
        assert_fails(&plugin(true).run(), "no answer from");
        assert_eq!(ann("grep -c '\"refresh_token\":\"' .kube/cache/nsscache/*.json").ok(), "1\n");
        let _forgetful = Provider::start(9001, &["ec"]);
        assert_fails(&plugin(false).run(), "has ended: invalid_grant");
        ann("kubectl nsscache logout; ! ls .kube/cache/nsscache/*.json").ok();
    });
}

#[test]
fn the_first_store_of_tokens_is_read() {
    let home = Site::empty();
    let script = "mkdir -p .kube/cache/nsscache; cp $stored/*.json .kube/cache/nsscache
        $plugin token --issuer https://sso.example.org";
    let mut command = as_user(home.folder.to_str().unwrap(), script);
    command.env("stored", built::project().join("tests/stored/kube-1"));
    let output = command.env("plugin", built::program("kubectl-nsscache")).ok();
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap()["status"]["token"], "the.id.token");
}
