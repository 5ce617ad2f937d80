//! One set of rules for TLS, for LDAP and HTTP alike.

mod p521;
mod verifier;

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ring::digest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConnection, Error};

pub use p521::provider;
pub use verifier::Trust;
use verifier::Verifier;

// These are the object identifiers of signature algorithms, in DER.
const RSA_SHA384: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c";
const RSA_SHA512: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d";
const ECDSA_SHA384: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03";
const ECDSA_SHA512: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x04";

pub type ClientConfig = Arc<rustls::ClientConfig>;

/// A client's certificate and key.
pub struct Identity(CertifiedKey);

impl Identity {
    /// The certificate is not parsed: checking it is the server's job, and rustls would refuse one
    /// of X.509 version 1.
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let chain: Vec<_> =
            CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect)?;
        ensure!(!chain.is_empty(), "found no PEM certificate");
        let key =
            PrivateKeyDer::from_pem_file(key).context("found no PEM key without a passphrase")?;
        let key = provider().key_provider.load_private_key(key);
        let key =
            key.context("the key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")?;
        Ok(Self(CertifiedKey::new(chain, key)))
    }
}

pub fn client_config(trust: Trust, identity: Option<Identity>) -> Result<ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?;
    let builder =
        builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::new(trust)));
    Ok(Arc::new(match identity {
        Some(Identity(key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    }))
}

pub(crate) fn handshake(
    socket: &mut (impl Read + Write),
    host: &str,
    config: &ClientConfig,
) -> io::Result<ClientConnection> {
    let name =
        ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
    let mut connection = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
    while connection.is_handshaking() {
        connection.complete_io(socket)?;
    }
    Ok(connection)
}

/// The cause and its remedy, if `error` is one of TLS that trying again cannot mend. The settings are
/// those that name a CA and a client's certificate.
#[allow(clippy::wildcard_enum_match_arm, reason = "rustls adds to its errors")]
pub fn explain(error: &io::Error, ca_setting: &str, client_setting: &str) -> Option<String> {
    use AlertDescription::*;
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let remedy = match error {
        Error::InvalidCertificate(fault) if has_unknown_issuer(fault) => {
            &format!("name the server's CA, or its self-signed certificate, in {ca_setting}")
        }
        Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "the host has to be in the certificate's subjectAltName, since its CN does not count",
        Error::InvalidCertificate(_) => {
            "the server needs a current X.509 version 3 certificate, with an RSA key of 2048 bits or \
             more, an elliptic key of NIST's or Ed25519, and no SHA-1"
        }
        Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | UnknownCA,
        ) => &format!("the server wants a client certificate that it trusts; see {client_setting}"),
        Error::AlertReceived(HandshakeFailure | ProtocolVersion) | Error::PeerIncompatible(_) => {
            &format!(
                "the server has to offer TLS 1.3, or 1.2 with ECDHE and an AEAD cipher; it may also want {client_setting}"
            )
        }
        Error::InvalidMessage(_) => "this port does not seem to speak TLS",
        _ => return None,
    };
    Some(format!("{error}; {remedy}"))
}

fn has_unknown_issuer(fault: &CertificateError) -> bool {
    matches!(fault, CertificateError::UnknownIssuer | CertificateError::BadSignature)
        || verifier::is_ca_used_as_server(fault)
}

/// Hashes a certificate with the hash of its own signature, but with at least SHA-256.
pub(crate) fn end_point_digest(certificate: &CertificateDer<'_>) -> Vec<u8> {
    let is_signed_with = |oid: &[u8]| certificate.windows(oid.len()).any(|bytes| bytes == oid);
    let algorithm = if is_signed_with(RSA_SHA512) || is_signed_with(ECDSA_SHA512) {
        &digest::SHA512
    } else if is_signed_with(RSA_SHA384) || is_signed_with(ECDSA_SHA384) {
        &digest::SHA384
    } else {
        &digest::SHA256
    };
    digest::digest(algorithm, certificate).as_ref().into()
}
