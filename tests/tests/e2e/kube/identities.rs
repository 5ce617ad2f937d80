//! Whom a sound token stands for.

use super::*;

#[test]
#[ignore = "needs root"]
fn a_token_names_an_enabled_user_of_the_cache_and_nobody_else() {
    on_kube_node!({
        let (site, issuer) = (write_maps(), Provider::start(9001, &["rsa"]));
        sh("cd /etc/nsscache
            printf '%s:x:%s:10000::/:/bin/sh\\n' daemon 20010 toor 0 bare 20011 ended 20012 >>passwd.cache
            printf '%s:*::::::%s:\\n' daemon '' toor '' ended 10000 >>shadow.cache
            printf 'caf\\351:*:10003:ann\\n\\303\\251quipe \"x\":*:10004:ann\\nadmins :*:10005:ann\\n' >>group.cache")
        .ok();
        write_policy(&issuer.entry(""));
        let webhook = Server::webhook(FROM_FOLDER);
        let review = |user: &str, changes| webhook.review(&issuer.token(user, changes));
        assert_eq!(
            review("ann", json!({"email": "ann@Example.ORG", "groups": ["system:masters"]})),
            json!({"authenticated": true, "user": {
                "username": "dir:ann", "uid": "20001",
                "groups": ["dir:lab", "dir:team-a", "dir:équipe \"x\""],
                "extra": {"nsscache-issuer": [issuer.url]},
            }})
        );
        for (user, changes, cause) in [
            ("ann", json!({"email_verified": false}), "email_verified"),
            ("ann", json!({"xms_edov": false}), "xms_edov"),
            ("ann", json!({"email_verified": null}), "email_verified"),
            ("ann", json!({"email": null}), "no text in its claim `email`"),
            ("ann", json!({"email": "ann"}), "none of the `domains`"),
            ("ann", json!({"email": "ann@sub.example.org"}), "none of the `domains`"),
            ("ann", json!({"email": "ann@other.org@example.org"}), "none of the `domains`"),
            ("", json!({}), "is no name"),
            ("ann\n", json!({}), "is no name"),
            ("ann:x", json!({}), "not in the cache"),
            ("Ann", json!({}), "not in the cache"),
            ("root", json!({}), "local account"),
            ("daemon", json!({}), "local account"),
            ("toor", json!({}), "local account"),
            ("eve", json!({}), "is disabled"),
            ("ended", json!({}), "has expired"),
            ("bare", json!({}), "no sound line in shadow"),
        ] {
            assert_refused(&review(user, changes), cause);
        }

        // Each of these shows in the very next review.
        site.write("group", "lab:*:10000:\n");
        assert_eq!(review("ann", json!({}))["user"]["groups"], json!(["dir:lab"]));
        site.write("shadow", SHADOW.replace("bob:*:::::::", "bob:*::::::1:"));
        assert_refused(&review("bob", json!({})), "is disabled");
        sh("nsscachectl deny ann").ok();
        assert_refused(&review("ann", json!({})), "`nsscachectl deny` has shut this user out");
        sh("nsscachectl allow ann").ok();
        // A denial also binds her entry, and that part is read with the policy.
        wait_until("she is allowed", || review("ann", json!({}))["authenticated"] == true);
        for map in ["shadow", "group", "passwd"] {
            let reviewed = review("ann", json!({}));
            assert_eq!(reviewed["authenticated"], true, "{map}: {reviewed}");
            assert_eq!(webhook.connect().exchange("GET /readyz", "", "").0, 200);
            site.chmod(map, 0o666);
            assert_refused(&review("ann", json!({})), &format!("{map}.cache: "));
            assert_eq!(webhook.connect().exchange("GET /readyz", "", "").0, 503);
            site.chmod(map, 0o644);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_tokens_own_groups_count_and_the_policy_shuts_out_strangers_too() {
    on_kube_node!({
        write_maps();
        let issuer = Provider::start(9001, &["ec"]);
        let entry = issuer.entry(
            "claim = 'sub'\ndomains = []\ngroups_claim = 'roles'\nadmit_unknown = true\n\
             required_claims = {email = 'a@b'}",
        );
        let rules = "login = [{user = 'cy', allow = false}, {user = 'gone', allow = false},
            {group = 'team-b', allow = false}, {group = 'barred', allow = false},
            {user = 'bob', allow = true}]\n";
        sh("echo barred:x:777:dan >>/etc/group").ok();
        write_policy(&format!("{rules}{entry}"));
        let webhook = Server::webhook(FROM_FOLDER);
        let review = |user: &str, roles: Value| {
            webhook.review(&issuer.token(user, json!({"roles": roles, "email": "a@b"})))
        };
        assert_eq!(
            review("ann", json!(["system:masters", "lab"]))["user"]["groups"],
            json!(["dir:lab", "dir:system:masters", "dir:team-a"])
        );
        let guest = &review("guest", json!("visitors"))["user"];
        assert_eq!((&guest["groups"], guest.get("uid")), (&json!(["dir:visitors"]), None));
        assert_refused(&webhook.review(&issuer.token("ann", json!({}))), "`email` is not \"a@b\"");
        assert_refused(&review("ann", json!([1])), "not a list of names");
        for (user, cause) in [
            ("eve", "disabled"),
            ("Eve", "disabled"),
            ("root", "local account"),
            ("cy", "deny user cy"),
            ("Gone", "deny user gone"),
            ("bob", "deny group team-b"),
            ("dan", "deny group barred"),
        ] {
            assert_refused(&review(user, json!([])), cause);
        }

        write_policy(&format!("max_age = '1h'\nmax_age_exempt = ['team-b']\n{entry}"));
        let says = |cause| review("ann", json!([]))["error"].to_string().contains(cause);
        wait_until("an unknown age refuses", || says("the age of the maps is unknown"));
        assert_eq!(webhook.metric("maps_age_seconds"), f64::INFINITY);
        let last_read = |when: &str| {
            let script = "echo \"{\\\"passwd\\\":{\\\"last_success\\\":$(date -d \"$when\" +%s)}}\" >/etc/nsscache/.nsscache-sync";
            sh(script).env("when", when).ok()
        };
        last_read("now");
        wait_until("a fresh cache admits", || review("ann", json!([]))["authenticated"] == true);
        last_read("2 hours ago");
        wait_until("a stale cache refuses", || says("and the limit is 3600 s"));
        assert!((7200.0..f64::INFINITY).contains(&webhook.metric("maps_age_seconds")));
        assert_refused(&review("guest", json!([])), "max_age");
        assert_eq!(review("bob", json!([]))["authenticated"], true);
    });
}

#[test]
#[ignore = "needs root"]
fn an_applied_policy_denies_a_netgroup_and_disable_takes_its_issuers_away() {
    on_kube_node!({
        let (site, issuer) = (write_maps(), Provider::start(9001, &["ec"]));
        sh("rm -f /etc/netgroup").ok();
        site.write("netgroup", "barred inner other (n1,bob,)\ninner (-,ann,)\nother (n2,cy,)\n");
        let rule = "login = [{netgroup = 'barred', allow = false}]";
        write_policy(&format!("{rule}\n{}", issuer.entry("")));
        sh(&format!("nsscachectl policy apply --from {POLICY} --label host=n1.example.org")).ok();
        let webhook = Server::webhook("");
        let review = |user: &str| webhook.review(&issuer.token(user, json!({})));
        assert_refused(&review("ann"), "deny netgroup barred");
        assert_refused(&review("bob"), "deny netgroup barred");
        assert_eq!(review("cy")["authenticated"], true);
        fs::remove_file(site.text("netgroup")).unwrap();
        assert_refused(&review("cy"), "there is no netgroup map");

        sh("nsscachectl disable").ok();
        wait_until("it has no issuer", || review("cy")["error"].to_string().contains("no issuer"));
    });
}

/// Without `--policy`, it goes by what is applied.
#[test]
#[ignore = "needs root"]
fn the_first_record_of_an_applied_issuer_is_read() {
    on_kube_node!({
        write_maps();
        let why = |user| sh(&format!("nsscache-kube why {user} get pods")).run();
        assert_fails(&why("cy"), "no policy is applied in /etc/nsscache");
        sh(&format!("cp {}/tests/stored/kube-1/.nsscache-policy /etc/nsscache", node::PROJECT))
            .ok();
        assert_fails(&why("cy"), "https://sso.example.org, with the prefix dir:");
        assert_fails(&why("cy"), "deny user cy");
    });
}

#[test]
#[ignore = "needs root"]
fn a_token_stands_for_the_account_whose_address_it_has() {
    on_kube_node!({
        let (site, issuer) = (write_maps(), Provider::start(9001, &["ec"]));
        write_policy(&issuer.entry(""));
        let webhook = Server::webhook(FROM_FOLDER);
        let review = |user: &str| webhook.review(&issuer.token(user, json!({})));
        assert_eq!(review("ann")["user"]["username"], "dir:ann");
        site.write("identity", "mail=@example.org:\nmail=ann@example.org:bob\n");
        wait_until("it is bob's", || review("ann")["user"]["username"] == "dir:bob");
        assert_refused(&review("bob"), "no account has");
    });
}
