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
use rustls::{AlertDescription, CertificateError, ClientConnection, Error, StreamOwned};

pub use p521::provider;
use verifier::Verifier;

pub type ClientConfig = Arc<rustls::ClientConfig>;

/// Which servers to believe.
pub enum Trust {
    /// The site has switched checking off.
    Anyone,
    Roots(Vec<CertificateDer<'static>>),
}

impl Trust {
    pub fn system() -> Self {
        Self::system_and(None, None)
    }

    /// What cannot be read adds nothing.
    pub fn system_and(file: Option<&Path>, folder: Option<&Path>) -> Self {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.extend(rustls_native_certs::load_certs_from_paths(file, folder).certs);
        Self::Roots(roots)
    }

    pub fn only(file: Option<&Path>, folder: Option<&Path>) -> Result<Self> {
        let found = rustls_native_certs::load_certs_from_paths(file, folder);
        let why = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        ensure!(!found.certs.is_empty(), "found no CA certificate to trust, in PEM{why}");
        Ok(Self::Roots(found.certs))
    }
}

/// A client's certificate and key.
pub struct Identity(CertifiedKey);

impl Identity {
    /// The certificate is not parsed: judging it is the server's job, and rustls would refuse one
    /// of X.509 version 1.
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let chain: Vec<_> =
            CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect)?;
        ensure!(!chain.is_empty(), "found no PEM certificate");
        let key =
            PrivateKeyDer::from_pem_file(key).context("found no PEM key without a passphrase")?;
        let key = provider().key_provider.load_private_key(key);
        Ok(Self(CertifiedKey::new(
            chain,
            key.context("the key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")?,
        )))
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

pub(crate) fn handshake<S: Read + Write>(
    mut socket: S,
    host: &str,
    config: &ClientConfig,
) -> io::Result<StreamOwned<ClientConnection, S>> {
    let name =
        ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
    let mut connection = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
    while connection.is_handshaking() {
        connection.complete_io(&mut socket)?;
    }
    Ok(StreamOwned::new(connection, socket))
}

/// The cause and its cure, if `error` is one of TLS that trying again cannot mend. The settings are
/// those that name a CA and a client's certificate.
pub fn explain(error: &io::Error, ca_setting: &str, client_setting: &str) -> Option<String> {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let cure = if let Error::InvalidCertificate(fault) = error {
        let webpkis =
            if let CertificateError::Other(cause) = fault { cause.0.downcast_ref() } else { None };
        if matches!(fault, CertificateError::UnknownIssuer | CertificateError::BadSignature)
            || matches!(webpkis, Some(webpki::Error::CaUsedAsEndEntity))
        {
            format!("name the server's CA, or its self-signed certificate, in {ca_setting}")
        } else if matches!(
            fault,
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
        ) {
            "the host has to be in the certificate's subjectAltName, since its CN does not count"
                .into()
        } else {
            "the server needs a current X.509 version 3 certificate, with an RSA key of 2048 bits or \
             more, an elliptic key of NIST's or Ed25519, and no SHA-1"
                .into()
        }
    } else if let Error::AlertReceived(
        BadCertificate | CertificateExpired | CertificateRequired | UnknownCA,
    ) = error
    {
        format!("the server wants a client certificate that it trusts; see {client_setting}")
    } else if let Error::AlertReceived(
        AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion,
    )
    | Error::PeerIncompatible(_) = error
    {
        format!(
            "the server has to offer TLS 1.3, or 1.2 with ECDHE and an AEAD cipher; it may also want {client_setting}"
        )
    } else if let Error::InvalidMessage(_) = error {
        "this port does not seem to speak TLS".into()
    } else {
        return None;
    };
    Some(format!("{error}; {cure}"))
}

/// The hash is that of the certificate's own signature, but at least SHA-256.
pub(crate) fn end_point_digest(certificate: &CertificateDer<'_>) -> Vec<u8> {
    let is_signed_by = |oids: [&[u8]; 2]| {
        oids.iter().any(|oid| certificate.windows(oid.len()).any(|it| it == *oid))
    };
    // With RSA, and with ECDSA.
    let algorithm = if is_signed_by([
        b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d",
        b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x04",
    ]) {
        &digest::SHA512
    } else if is_signed_by([
        b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c",
        b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03",
    ]) {
        &digest::SHA384
    } else {
        &digest::SHA256
    };
    digest::digest(algorithm, certificate).as_ref().into()
}
