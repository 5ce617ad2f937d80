//! Signing the token with which a service account asks for access.

use anyhow::{Context, Result};
use data_encoding::BASE64URL_NOPAD;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;

/// `claims` is JSON, and `key` an RSA key in PEM.
pub fn sign(claims: &str, key: &str) -> Result<String> {
    let key = PrivatePkcs8KeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.and_then(|key| RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok());
    let key = key.context("the private key is no RSA key in PKCS #8")?;
    let signed = [r#"{"alg":"RS256","typ":"JWT"}"#, claims]
        .map(|it| BASE64URL_NOPAD.encode(it.as_bytes()))
        .join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .ok()
        .context("signing")?;
    Ok(format!("{signed}.{}", BASE64URL_NOPAD.encode(&signature)))
}
