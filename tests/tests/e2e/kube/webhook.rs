//! The webhook: tokens, the protocol, and its limits.

use std::net::TcpStream;

use data_encoding::BASE64URL_NOPAD;
use rig::kube::token_review;

use super::*;

#[test]
#[ignore = "needs root"]
fn each_faulty_token_is_refused_with_its_reason_in_one_audit_line() {
    on_kube_node!({
        write_maps();
        let [rsa, ec] =
            [Provider::start(9001, &["rsa", "ec384", "ed"]), Provider::start(9002, &["ec"])];
        write_policy(&(rsa.entry("") + &ec.entry("")));
        let webhook = &Server::webhook(FROM_FOLDER);
        let (claims, with) = (rsa.claims("ann", json!({})), |changes| rsa.token("ann", changes));
        let now = claims["iat"].as_u64().unwrap();
        let signed = |key, header| oidc::sign(key, &header, &claims);
        let good = [
            with(json!({})),
            with(json!({"aud": ["other", "kubectl"], "nbf": now + 20})),
            ec.token("ann", json!({})),
            signed("rsa", json!({"alg": "PS256"})),
            signed("rsa", json!({"alg": "RS512"})),
            signed("ec384", json!({"alg": "ES384", "kid": "ec384"})),
            signed("ed", json!({"alg": "EdDSA", "kid": "ed"})),
        ];
        for token in &good {
            assert_eq!(webhook.review(token)["user"]["username"], "dir:ann");
        }

        let encoded = |part: &Value| BASE64URL_NOPAD.encode(part.to_string().as_bytes());
        let as_bob = encoded(&rsa.claims("bob", json!({})));
        let foreign = "by none of the issuer's keys";
        let keys = sh(&format!("curl -sf --cacert {CA_FILE} {}/jwks", ec.url)).ok();
        let own_key = &serde_json::from_str::<Value>(&keys).unwrap()["keys"][0];
        let bad = [
            (with(json!({"exp": now - 1})), "has expired"),
            (with(json!({"exp": 0})), "the token"),
            (with(json!({"exp": -1})), "the token"),
            (with(json!({"exp": null})), "`exp` is missing"),
            (with(json!({"exp": "never"})), "`exp` is missing or malformed"),
            (with(json!({"nbf": now + 600})), "not valid yet"),
            (with(json!({"nbf": "later"})), "`nbf` is missing or malformed"),
            (with(json!({"aud": "vault"})), "none of the `audiences`"),
            (with(json!({"aud": []})), "none of the `audiences`"),
            (with(json!({"aud": null})), "`aud` is missing"),
            (with(json!({"iss": "https://other\n"})), "no issuer \"https://other\\n\""),
            (with(json!({"iss": [rsa.url]})), "no JWT"),
            (with(json!({"iss": ec.url})), foreign),
            (with(json!({"pad": "x".repeat(70_000)})), "limit of 64 KiB"),
            (format!("{}.{}.", encoded(&json!({"alg": "none"})), encoded(&claims)), "algorithm"),
            (signed("rsa", json!({"alg": "HS256", "kid": "rsa"})), "algorithm"),
            (signed("rsa", json!({"alg": "ES256", "kid": "rsa"})), foreign),
            (signed("rsa", json!({"alg": "RS256", "crit": ["x"], "x": 1})), "critical header"),
            (signed("other", json!({"alg": "RS256", "kid": "rsa"})), foreign),
            (signed("ec", json!({"alg": "ES256", "jku": format!("{}/jwks", ec.url)})), foreign),
            (signed("ec", json!({"alg": "ES256", "jwk": own_key})), foreign),
            (good[0].replace(good[0].split('.').nth(1).unwrap(), &as_bob), foreign),
            ("a-static-secret".into(), "no JWT"),
        ];
        std::thread::scope(|scope| {
            for (token, cause) in &bad {
                scope.spawn(move || assert_refused(&webhook.review(token), cause));
            }
        });

        let audit = webhook.audit();
        assert_eq!(audit.len(), good.len() + bad.len());
        assert_eq!(audit[0]["groups"], json!(["dir:lab", "dir:team-a"]));
        let is_refusal =
            |line: &&Value| line["decision"] == "refused" && line["reason"].is_string();
        assert_eq!(audit.iter().filter(is_refusal).count(), bad.len());
        assert_eq!(webhook.metric("decisions_total{decision=\"refused\"}"), bad.len() as f64);
        let written = json!(audit).to_string() + &webhook.log();
        let tokens = good.iter().chain(bad.iter().map(|(token, _)| token));
        for part in tokens.flat_map(|token| token.split('.')).filter(|part| !part.is_empty()) {
            assert!(!written.contains(part), "{part}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn it_echoes_each_version_and_refuses_other_large_and_slow_requests() {
    let prometheus = built::downloaded("prometheus");
    on_kube_node!({
        write_maps();
        let issuer = Provider::start(9001, &["ec"]);
        write_policy(&issuer.entry(""));
        let webhook = Server::webhook(FROM_FOLDER);
        let mut silent = TcpStream::connect(("127.0.0.1", kube::WEBHOOK_PORT)).unwrap();
        let [mut slow_head, mut slow_body] = [(); 2].map(|()| webhook.connect());
        slow_head.send("POST /review HTTP/1.1\r\n");
        slow_body.send("POST /review HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");

        let (mut review, mut kept) =
            (token_review(&issuer.token("ann", json!({}))), webhook.connect());
        for version in ["authentication.k8s.io/v1", "authentication.k8s.io/v1beta1"] {
            review["apiVersion"] = version.into();
            let answer = kept.exchange_json("POST /review?timeout=30s", "", &review);
            assert_eq!(
                (&answer["apiVersion"], &answer["kind"]),
                (&json!(version), &review["kind"])
            );
            assert_eq!(answer["status"]["authenticated"], true);
        }
        let deep = format!("{{\"spec\":{}", "[".repeat(100_000));
        for (line, body, status) in [
            ("POST /review", &*review.to_string().replace("v1beta1", "v2"), 400),
            ("POST /review", &deep, 400),
            ("GET /review", "", 405),
            ("GET /", "", 404),
            ("GET /healthz", "", 200),
        ] {
            assert_eq!(webhook.connect().exchange(line, "", body).0, status, "{line}");
        }
        for (start, status) in [
            ("Content-Length: 131073\r\n\r\n".into(), 413),
            (format!("Transfer-Encoding: chunked\r\n\r\n20001\r\n{}", "x".repeat(0x20001)), 413),
            (format!("Large: {}", "x".repeat(128 << 10)), 431),
        ] {
            let mut connection = webhook.connect();
            connection.send(format!("POST /review HTTP/1.1\r\n{start}"));
            assert_eq!(connection.head().status, status);
        }
        sh("dpkg-deb --fsys-tarfile $deb | tar -xC /tmp ./usr/bin/promtool
            curl -sf --cacert $ca https://127.0.0.1:8443/metrics >/tmp/metrics
            /tmp/usr/bin/promtool check metrics </tmp/metrics")
        .envs([("deb", prometheus.to_str().unwrap()), ("ca", CA_FILE)])
        .ok();

        assert_eq!((slow_body.head().status, &*slow_head.rest()), (408, ""));
        assert_eq!(std::io::Read::read(&mut silent, &mut [0]).unwrap(), 0);
        assert_eq!(kept.exchange("GET /healthz", "", "").0, 200);

        sh("cd /run/https; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=renewed \\
                -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt")
        .ok();
        let by_new = "curl -sf --cacert /run/https/server.crt https://127.0.0.1:8443/healthz";
        wait_until("the new certificate is served", || sh(by_new).run().code == Some(0));
    });
}
