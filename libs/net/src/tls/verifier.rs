//! Verifying a server's certificate.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::p521::provider;

/// Which servers to believe.
#[derive(Debug, Clone)]
pub enum Trust {
    /// The site has switched checking off.
    Anyone,
    Roots(Vec<CertificateDer<'static>>),
}

impl Trust {
    pub fn system() -> Self {
        Self::system_and(None, None)
    }

    /// A file or folder that cannot be read adds no roots.
    pub fn system_and(file: Option<&Path>, folder: Option<&Path>) -> Self {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.extend(rustls_native_certs::load_certs_from_paths(file, folder).certs);
        Self::Roots(roots)
    }

    /// With no file, the system's roots count.
    pub fn of_file(file: Option<&Path>) -> Result<Self> {
        let Some(path) = file else { return Ok(Self::system()) };
        Self::only(file, None).with_context(|| path.display().to_string())
    }

    pub fn only(file: Option<&Path>, folder: Option<&Path>) -> Result<Self> {
        let found = rustls_native_certs::load_certs_from_paths(file, folder);
        let why = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        ensure!(!found.certs.is_empty(), "found no CA certificate to trust, in PEM{why}");
        Ok(Self::Roots(found.certs))
    }
}

#[derive(Debug)]
pub struct Verifier {
    trust: Trust,
    /// rustls's own verifier, which cannot be built without a root.
    standard: Option<Arc<WebPkiServerVerifier>>,
}

impl Verifier {
    pub fn new(trust: Trust) -> Self {
        let Trust::Roots(roots) = &trust else { return Self { trust, standard: None } };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let standard = WebPkiServerVerifier::builder_with_provider(store.into(), provider());
        Self { trust, standard: standard.build().ok() }
    }
}

/// `openssl req -x509` makes a server's certificate its own CA, which OpenLDAP accepts and the web's
/// rules do not. This error comes only after the certificate's dates have been checked.
pub fn is_ca_used_as_server(fault: &CertificateError) -> bool {
    let CertificateError::Other(cause) = fault else { return false };
    matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Trust::Roots(roots) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let standard = self.standard.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        match standard.verify_server_cert(own, chain, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(fault))
                if is_ca_used_as_server(&fault) && roots.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Trust::Roots(_) = self.trust else { return Ok(HandshakeSignatureValid::assertion()) };
        let algorithms = provider().signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signed, &algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Trust::Roots(_) = self.trust else { return Ok(HandshakeSignatureValid::assertion()) };
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
