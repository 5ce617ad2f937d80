//! Judging a server's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::Trust;
use super::p521::provider;

#[derive(Debug)]
pub struct Verifier {
    /// The usual verifier, unless there is no root at all, and the roots. It is `None` where the
    /// site has switched checking off.
    trust: Option<(Option<Arc<WebPkiServerVerifier>>, Vec<CertificateDer<'static>>)>,
}

impl Verifier {
    pub fn new(trust: Trust) -> Self {
        let Trust::Roots(roots) = trust else { return Self { trust: None } };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(store.into(), provider()).build();
        Self { trust: Some((usual.ok(), roots)) }
    }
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
        let Some((usual, roots)) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let usual = usual.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        match usual.verify_server_cert(own, chain, name, ocsp, now) {
            // `openssl req -x509` makes a server's certificate its own CA, which OpenLDAP accepts
            // and the web's rules do not. This error comes only after the dates have passed.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && roots.contains(own) =>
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
        let verify = |_| {
            verify_tls12_signature(
                message,
                certificate,
                signed,
                &provider().signature_verification_algorithms,
            )
        };
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let verify = |_| {
            verify_tls13_signature(
                message,
                certificate,
                signed,
                &provider().signature_verification_algorithms,
            )
        };
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
