//! The policy's issuers: their faults, their merging, and their keys.

use std::time::Instant;

use super::*;

#[test]
fn a_faulty_issuer_is_named_with_its_line_and_cause() {
    let pem = |text| format!("ca = '''-----BEGIN {text}-----\nAAAA\n-----END {text}-----'''");
    let usual = [
        "url = 'https://sso'",
        "audiences = ['kubectl']",
        "claim = 'email'",
        "domains = ['example.org']",
        "prefix = 'dir:'",
    ];
    for (change, cause) in [
        ("prefix = ''", ":1: `prefix` is missing or empty"),
        ("prefix = 'system:x'", ":1: the prefix \"system:x\" can yield"),
        ("prefix = 'sys'", "can yield"),
        ("prefix = ' system:'", "holds a blank"),
        ("ca = '/etc/ca.pem'", ":1: `ca`: it is not the text of"),
        (&pem("CERTIFICATE"), "`ca`: it is not the text of"),
        (&pem("PRIVATE KEY"), "holds a private key"),
        ("url = 'http://sso'", "plain https:// URL"),
        ("url = 'https://sso?x'", "plain https:// URL"),
        ("audiences = []", "needs `audiences`"),
        ("domains = []", "needs `domains`"),
        ("domains = ['@example.org']", "is no domain"),
        ("admit_unknown = true", "needs `groups_claim`"),
        ("discovery_url = 'https://sso/'", "whole URL of the document"),
        (
            "[[issuer]]\nurl = 'https://sso'\nexist = false",
            ":7: issuer https://sso is already on line 1",
        ),
        ("[api_server]\nwebhook = 'http://x'", ":7: `webhook` has to be"),
    ] {
        let kept = usual.into_iter().filter(|line| !change.starts_with(&line[..6]));
        let (site, kept) = (Site::empty(), Vec::from_iter(kept).join("\n"));
        fs::write(site.folder.join("sso.toml"), format!("[[issuer]]\n{kept}\n{change}\n")).unwrap();
        assert_fails(
            &site.ctl().args(["policy", "check", "--from"]).arg(&site.folder).run(),
            cause,
        );
    }
}

#[test]
#[ignore = "needs root"]
fn issuers_merge_by_priority_and_change_without_a_restart() {
    on_kube_node!({
        write_maps();
        let [one, two] = [Provider::start(9001, &["rsa"]), Provider::start(9002, &["ec"])];
        write_policy(&one.entry(""));
        let webhook = Server::webhook(&format!("{FROM_FOLDER} --label cluster=east"));
        let name = |issuer: &Provider| {
            webhook.review(&issuer.token("ann", json!({})))["user"]["username"].take()
        };
        assert_eq!((name(&one), name(&two)), (json!("dir:ann"), Value::Null));

        let write = |item, text: String| fs::write(format!("{POLICY}/{item}.toml"), text).unwrap();
        let removal = format!("[[issuer]]\nurl = '{}'\nexist = false\n", one.url);
        write("west", format!("priority = 9\nselect = {{cluster = 'west'}}\n{removal}"));
        let both = one.entry("prefix = 'one:'") + &two.entry("prefix = 'two:'");
        write("east", format!("priority = 1\nselect = {{cluster = 'east'}}\n{both}"));
        wait_until("there is a second issuer", || name(&two) == "two:ann");
        assert_eq!(name(&one), "one:ann");

        write("late", format!("priority = 2\n{removal}priorty"));
        wait_until("the fault shows", || webhook.metric("policy_current") == 0.0);
        assert!(webhook.log().contains("where the latest is faulty: /run/policy/late.toml:5"));
        assert_eq!(name(&one), "one:ann");
        write("late", format!("priority = 2\n{removal}"));
        wait_until("the issuer is removed", || name(&one).is_null());
        assert_eq!((name(&two), webhook.metric("policy_current")), (json!("two:ann"), 1.0));
    });
}

#[test]
#[ignore = "needs root"]
fn keys_rotate_are_withdrawn_and_outlast_an_issuer_that_is_down() {
    on_kube_node!({
        write_maps();
        let issuer = Provider::start(9001, &["old"]);
        // It takes connections, and never answers.
        let _hung = std::net::TcpListener::bind("127.0.0.1:9002").unwrap();
        let [hung, misnamed] = ["https://127.0.0.1:9002", "https://127.0.0.1:9001/"];
        let entry = |url| issuer.entry("").replace(&issuer.url, url);
        write_policy(&(entry(hung) + &entry(misnamed) + &issuer.entry("")));
        let webhook = &Server::webhook(FROM_FOLDER);
        let is_in = |token: &str| webhook.review(token)["authenticated"] == true;
        let old = issuer.token("ann", json!({}));
        let [of_hung, of_misnamed] =
            [hung, misnamed].map(|it| issuer.token("ann", json!({"iss": it})));
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| webhook.review(&of_hung));
            assert!(is_in(&old));
            assert_refused(&webhook.review(&of_misnamed), "it calls itself");
            assert_refused(&waiting.join().unwrap(), "keys cannot be fetched");
        });

        let (up, claims) =
            (format!("issuer_up{{issuer=\"{}\"}}", issuer.url), issuer.claims("ann", json!({})));
        let new = oidc::sign("new", &json!({"alg": "RS256", "kid": "new"}), &claims);
        drop(issuer);
        assert_refused(&webhook.review(&new), "keys cannot be fetched: no answer from");
        assert!(is_in(&old) && webhook.metric(&up) == 0.0);

        let issuer = Provider::start_with(9001, &["new", "old"], "1");
        assert!(is_in(&new) && is_in(&old) && webhook.metric(&up) == 1.0);
        // No unknown key is named from here on, so only the timer can tell.
        drop(issuer);
        let _issuer = Provider::start(9001, &["new"]);
        wait_until("the old key is withdrawn", || !is_in(&old));
        assert!(is_in(&new));
    });
}

#[test]
#[ignore = "needs root"]
fn reviews_that_name_unknown_keys_share_their_fetches() {
    on_kube_node!({
        write_maps();
        let issuer = Provider::start(9001, &["ec"]);
        write_policy(&issuer.entry(""));
        let webhook = &Server::webhook(FROM_FOLDER);
        assert_eq!(webhook.review(&issuer.token("ann", json!({})))["authenticated"], true);
        let (before, claims) = (issuer.fetches_of_keys(), issuer.claims("ann", json!({})));
        let tokens = (0..50).map(|id| json!({"alg": "ES256", "kid": format!("unknown-{id}")}));
        let tokens = Vec::from_iter(tokens.map(|header| oidc::sign("ec", &header, &claims)));
        let start = Instant::now();
        std::thread::scope(|scope| {
            for token in &tokens {
                scope.spawn(|| assert_refused(&webhook.review(token), "the issuer's keys"));
            }
        });
        // The manual allows one every 2 s, however slow this machine is.
        let fetches = issuer.fetches_of_keys() - before;
        let allowed = 1 + start.elapsed().as_secs() as usize / 2;
        assert!((1..=allowed).contains(&fetches), "{fetches}");
    });
}
