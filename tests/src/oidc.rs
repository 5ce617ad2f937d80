//! A real OpenID Connect issuer on a node: npm's `oidc-provider`. Any password passes.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use data_encoding::BASE64URL_NOPAD;
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair,
    RSA_PKCS1_SHA256, RSA_PKCS1_SHA512, RSA_PSS_SHA256, RsaEncoding, RsaKeyPair,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::https::{self, CA_FILE, FOLDER};
use crate::{Background, Run, built, node, sh, wait_until};

/// The folders of Node.js and of the provider. A node has no network, so a test asks for them before
/// it goes there.
pub fn packages() -> [PathBuf; 2] {
    let programs = built::conda_packages("nodejs", "nodejs=22").join("bin");
    let path = built::rig_folder().join("oidc");
    if !node::is_inside() {
        let script = "exec 9>\"$path.lock\"; flock 9
            ! diff -rq -x node_modules tests/oidc \"$path\" || exit 0
            rm -rf \"$path\" \"$path.new\"; cp -r tests/oidc \"$path.new\"
            PATH=$programs:$PATH npm ci --omit=dev --ignore-scripts --prefix \"$path.new\"
            mv \"$path.new\" \"$path\"";
        let places = [("path", &path), ("programs", &programs)];
        sh(script).envs(places).current_dir(built::project()).ok();
    }
    [programs, path]
}

pub struct Provider {
    pub url: String,
    port: u16,
    signing_key: String,
    _process: Background,
}

impl Provider {
    /// The keys `ed` and `ec384` are Ed25519 and P-384, any other `ec…` is P-256, and the rest are
    /// RSA. The first signs.
    pub fn start(port: u16, keys: &[&str]) -> Self {
        Self::start_with(port, keys, "")
    }

    /// `max_age` is the seconds for which it lets its keys be cached.
    pub fn start_with(port: u16, keys: &[&str], max_age: &str) -> Self {
        https::make_certificates();
        keys.iter().for_each(|key| drop(private_key(key)));
        let [programs, package] = packages();
        let mut command = Command::new(programs.join("node"));
        command.arg("--experimental-strip-types").arg(package.join("provider.ts"));
        command.arg(port.to_string()).args(keys).current_dir(FOLDER).env("KEYS_MAX_AGE", max_age);
        command.stdout(File::create(format!("{FOLDER}/{port}.log")).unwrap()).stderr(Stdio::null());
        let process = command.in_background();
        wait_until("the issuer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let url = format!("https://127.0.0.1:{port}");
        Self { url, port, signing_key: keys[0].into(), _process: process }
    }

    /// Its entry in a policy, with the usual keys but for those in `more`.
    pub fn entry(&self, more: &str) -> String {
        let usual =
            "audiences = ['kubectl']\nclaim = 'email'\ndomains = ['example.org']\nprefix = 'dir:'";
        let is_given =
            |line: &&str| more.lines().any(|it| it.split(' ').next() == line.split(' ').next());
        let usual = Vec::from_iter(usual.lines().filter(|line| !is_given(line))).join("\n");
        let ca = fs::read_to_string(CA_FILE).unwrap().replace('\n', "\n  ");
        format!("[[issuer]]\nurl = '{}'\nca = '''\n  {ca}'''\n{usual}\n{more}\n", self.url)
    }

    /// What it would give `user`, with `changes` made, in which a null removes a claim.
    pub fn claims(&self, user: &str, changes: Value) -> Value {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut claims = json!({
            "iss": self.url, "aud": "kubectl", "sub": user, "iat": now, "exp": now + 3600,
            "email": format!("{user}@example.org"), "email_verified": true,
        });
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    /// Signed with its own key, for the tokens that it would not make or that need no login.
    pub fn token(&self, user: &str, changes: Value) -> String {
        let key = &self.signing_key;
        let algorithm = if key.starts_with("ec") { "ES256" } else { "RS256" };
        sign(key, &json!({"alg": algorithm, "kid": key}), &self.claims(user, changes))
    }

    /// How many of this type it has made.
    pub fn grants(&self, kind: &str) -> usize {
        let log = self.log();
        log.lines().filter(|line| line.starts_with("granted ") && line.ends_with(kind)).count()
    }

    pub fn fetches_of_keys(&self) -> usize {
        self.log().matches("sent the keys\n").count()
    }

    fn log(&self) -> String {
        fs::read_to_string(format!("{FOLDER}/{}.log", self.port)).unwrap()
    }
}

/// In the way of the key's type, whatever the header claims.
pub fn sign(key: &str, header: &Value, claims: &Value) -> String {
    let [head, body] = [header, claims].map(|it| BASE64URL_NOPAD.encode(it.to_string().as_bytes()));
    let (message, random, der) = (format!("{head}.{body}"), SystemRandom::new(), private_key(key));
    let (der, text) = (der.secret_pkcs8_der(), message.as_bytes());
    let signature = if key.starts_with("ec") {
        let (p256, p384) = (&ECDSA_P256_SHA256_FIXED_SIGNING, &ECDSA_P384_SHA384_FIXED_SIGNING);
        let pair = EcdsaKeyPair::from_pkcs8(if key == "ec384" { p384 } else { p256 }, der, &random);
        pair.unwrap().sign(&random, text).unwrap().as_ref().to_vec()
    } else if key == "ed" {
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).unwrap().sign(text).as_ref().to_vec()
    } else {
        let padding: &dyn RsaEncoding = match header["alg"].as_str() {
            Some("PS256") => &RSA_PSS_SHA256,
            Some("RS512") => &RSA_PKCS1_SHA512,
            _ => &RSA_PKCS1_SHA256,
        };
        let mut signature = vec![0; 256];
        RsaKeyPair::from_pkcs8(der).unwrap().sign(padding, &random, text, &mut signature).unwrap();
        signature
    };
    format!("{message}.{}", BASE64URL_NOPAD.encode(&signature))
}

fn private_key(name: &str) -> PrivatePkcs8KeyDer<'static> {
    let path = format!("{FOLDER}/{name}");
    if !fs::exists(&path).unwrap() {
        let kind = match name {
            "ed" => "ed25519",
            "ec384" => "EC -pkeyopt ec_paramgen_curve:P-384",
            _ if name.starts_with("ec") => "EC -pkeyopt ec_paramgen_curve:P-256",
            _ => "RSA",
        };
        sh(&format!("openssl genpkey -algorithm {kind} -out {path}")).ok();
    }
    PrivatePkcs8KeyDer::from_pem_file(path).unwrap()
}

/// Plays the browser: sends each form that `url` leads to, as `user`. Gives the last page.
pub fn browse(url: &str, user: &str) -> String {
    let cookies = tempfile::NamedTempFile::new().unwrap();
    let fetch = |url: &str, fields: &[String]| {
        let mut curl = Command::new("curl");
        curl.args(["-sSL", "--cacert", CA_FILE, "-b"]).arg(cookies.path());
        curl.arg("-c").arg(cookies.path()).arg(url);
        curl.args(fields.iter().flat_map(|field| ["--data-urlencode", field])).ok()
    };
    let attribute = |tag: &str, name: &str| {
        let (_, rest) = tag.split_once('>')?.0.split_once(&format!(" {name}=\""))?;
        Some(rest.split('"').next()?.to_owned())
    };
    let mut page = fetch(url, &[]);
    for _ in 0..10 {
        let Some((_, form)) = page.split_once("<form") else { return page };
        let field = |input| match &*attribute(input, "name")? {
            name @ ("login" | "password") => Some(format!("{name}={user}")),
            name => Some(format!("{name}={}", attribute(input, "value")?)),
        };
        let fields = Vec::from_iter(form.split("<input").skip(1).filter_map(field));
        page = fetch(&attribute(form, "action").unwrap(), &fields);
    }
    panic!("the forms do not end: {page}");
}

/// The address that a login has shown in `file`.
pub fn shown_address(file: &str) -> String {
    let find = || {
        let text = fs::read_to_string(file).ok()?;
        let line = text
            .split_inclusive('\n')
            .find(|it| it.starts_with("To log in") && it.ends_with('\n'))?;
        line.split_whitespace().find(|word| word.starts_with("https://")).map(String::from)
    };
    wait_until("an address is shown", || find().is_some());
    find().unwrap()
}
