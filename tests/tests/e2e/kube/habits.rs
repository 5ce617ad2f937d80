//! `docs/reference/issuers.md`. None of these issuers runs here, so a mock has their habits.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use rig::mock::{self, reply};
use ring::digest::{SHA256, digest};
use url::form_urlencoded;

use super::*;

type Form = BTreeMap<String, String>;

const LIFE: u64 = 3600;

struct Mock {
    name: &'static str,
    url: String,
    /// The request that began the last login.
    login: Form,
}

impl Mock {
    fn answer(&mut self, request: &str) -> String {
        let target = request.split(' ').nth(1).unwrap();
        let (path, query) =
            target.split_once('?').unwrap_or((target, request.rsplit('\n').next().unwrap()));
        let form = Form::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        let has_header = request.contains(&BASE64.encode(b"CLIENT:s3cret"));
        let outcome = match path {
            "/.well-known/openid-configuration" => Ok(self.discovery()),
            "/keys" => Ok(keys()),
            "/authorize" => return self.authorize(form),
            "/device" => self.device(form),
            _ => self.token(&form, has_header),
        };
        let (status, body) =
            outcome.map_or_else(|error| (400, json!({"error": error})), |it| (200, it));
        reply(status, "Content-Type: application/json\r\n", body)
    }

    fn discovery(&self) -> Value {
        let at = |path: &str| format!("{}/{path}", self.url);
        json!({
            "issuer": self.url, "jwks_uri": at("keys"), "authorization_endpoint": at("authorize"),
            "token_endpoint": at("token"), "device_authorization_endpoint": at("device"),
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
            "msgraph_host": (self.name == "Entra ID").then_some("graph.microsoft.com"),
        })
    }

    fn authorize(&mut self, form: Form) -> String {
        let registered = match self.name {
            "Okta" => "http://127.0.0.1:18432/callback",
            "Google" => "http://127.0.0.1:",
            _ => "http://localhost:",
        };
        let needs_administrator = self.name == "Entra ID" && form.contains_key("prompt");
        let outcome = if form["redirect_uri"].starts_with(registered) && !needs_administrator {
            "code=c"
        } else {
            "error=no"
        };
        let location =
            format!("Location: {}?{outcome}&state={}\r\n", form["redirect_uri"], form["state"]);
        self.login = form;
        reply(302, &location, "")
    }

    fn device(&mut self, form: Form) -> Result<Value, &'static str> {
        if self.name == "Keycloak" && !form.contains_key("code_challenge_method") {
            return Err("invalid_request");
        }
        self.login = form;
        let key = if self.name == "Google" { "verification_url" } else { "verification_uri" };
        Ok(
            json!({"device_code": "d", "user_code": "U", key: self.url, "expires_in": self.number(900), "interval": self.number(1)}),
        )
    }

    fn token(&self, form: &Form, has_header: bool) -> Result<Value, &'static str> {
        let (Self { name, login, .. }, is_device) = (self, form.contains_key("device_code"));
        let proof = form
            .get("code_verifier")
            .map(|it| BASE64URL_NOPAD.encode(digest(&SHA256, it.as_bytes()).as_ref()));
        let has_secret = match is_device {
            true => [login, form][usize::from(*name == "Google")].contains_key("client_secret"),
            false => has_header,
        };
        if has_secret != ["Google", "Dex"].contains(name) {
            return Err("invalid_client");
        } else if !form.contains_key("refresh_token")
            && proof.as_ref() != login.get("code_challenge")
        {
            return Err("invalid_grant");
        }
        let (now, address) = (UNIX_EPOCH.elapsed().unwrap().as_secs(), "ann@example.org");
        let mut claims = match *name {
            "Entra ID" => json!({"upn": address, "iat": now - 300}),
            "Okta" => json!({"preferred_username": address, "email": address}),
            "Keycloak" => json!({"preferred_username": "ann", "email_verified": false}),
            _ => json!({"email": address, "email_verified": true, "hd": "example.org"}),
        };
        let usual = json!({"iss": self.url, "aud": "CLIENT", "sub": "x", "iat": now, "exp": now + LIFE, "nonce": login.get("nonce")});
        for (key, value) in usual.as_object().unwrap() {
            claims.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        let lasts = *name != "Google"
            || is_device
            || (login.contains_key("prompt") && login.contains_key("access_type"));
        let id_token = oidc::sign("ed", &json!({"alg": "EdDSA", "kid": "ed"}), &claims);
        Ok(
            json!({"access_token": "a", "token_type": "Bearer", "expires_in": self.number(LIFE), "id_token": id_token, "refresh_token": lasts.then_some("r")}),
        )
    }

    fn number(&self, number: u64) -> Value {
        if self.name == "Entra ID" { number.to_string().into() } else { number.into() }
    }
}

fn keys() -> Value {
    // The key is made at its first use.
    oidc::sign("ed", &Value::Null, &Value::Null);
    let x = sh("openssl pkey -in /run/https/ed -pubout -outform der | tail -c 32 | basenc --base64url | tr -d '=\n'").ok();
    json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "ed", "x": x}]})
}

#[test]
#[ignore = "needs root"]
fn a_user_of_each_issuer_gets_in_with_the_manuals_settings() {
    on_kube_node!({
        write_maps();
        https::make_certificates();
        let page = fs::read_to_string(built::project().join("docs/reference/issuers.md")).unwrap();
        sh(&format!("printf '#!/bin/sh\\nexec curl -sL --cacert {CA_FILE} \"$1\"\\n' >/run/browser; chmod +x /run/browser")).ok();
        for (port, name) in (9001..).zip(["Entra ID", "Okta", "Google", "Keycloak", "Dex"]) {
            let (part, url) = (
                page.split_once(&format!("## {name}\n")).unwrap().1,
                format!("https://127.0.0.1:{port}"),
            );
            let block = |kind: &str| {
                part.split_once(&format!("```{kind}\n")).unwrap().1.split_once("\n```").unwrap().0
            };
            let mut issuer = Mock { name, url: url.clone(), login: Form::new() };
            mock::serve_tls(port, move |request| issuer.answer(request));
            let entry = Vec::from_iter(block("toml").lines().filter(|it| !it.starts_with("url")))
                .join("\n");
            write_policy(&format!(
                "{entry}\nurl = '{url}'\nca = '''{}'''",
                fs::read_to_string(CA_FILE).unwrap()
            ));
            let webhook = Server::webhook(FROM_FOLDER);
            for flow in ["code", "device"] {
                let ann = |script: &str| {
                    as_user(&format!("/home/{port}{flow}"), script)
                        .env("BROWSER", "/run/browser")
                        .ok()
                };
                let setup = block("sh").replace("URL", "https://k8s").replace("ISSUER", &url);
                ann(&format!(
                    "echo s3cret >secret; {setup} --issuer-ca {CA_FILE} --flow {flow}; kubectl nsscache login"
                ));
                let token = "eval kubectl-nsscache $(kubectl config view -o json | jq -r '.users[0].user.exec.args | @sh')";
                for script in [
                    token,
                    &format!(
                        "sed -i 's/\"renew_at\":[0-9]*/\"renew_at\":1/' .kube/cache/nsscache/*.json; {token}"
                    ),
                ] {
                    let credential: Value = serde_json::from_str(&ann(script)).unwrap();
                    let status = webhook.review(credential["status"]["token"].as_str().unwrap());
                    assert_eq!(status["user"]["username"], "dir:ann", "{name}, {flow}: {status}");
                }
                let renew_at: u64 =
                    ann("jq .renew_at .kube/cache/nsscache/*.json").trim().parse().unwrap();
                assert!(renew_at < UNIX_EPOCH.elapsed().unwrap().as_secs() + LIFE, "{name}");
            }
        }
    });
}
