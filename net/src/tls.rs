//! TLS settings for LDAP and HTTP.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
pub use rustls::ClientConfig;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[allow(
    deprecated,
    reason = "the other provider takes minutes more to build, for post-quantum key exchange"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Which servers to believe.
pub enum Trust {
    /// The site has switched checking off.
    Anyone,
    Roots(Vec<CertificateDer<'static>>),
}

impl Trust {
    pub fn system() -> Self {
        Self::Roots(rustls_native_certs::load_native_certs().certs)
    }

    pub fn file(file: &Path) -> Result<Self> {
        let roots = certificates(file)?;
        ensure!(!roots.is_empty(), "no PEM certificate in it");
        Ok(Self::Roots(roots))
    }

    /// With neither, the system's.
    pub fn file_and_folder(file: Option<&Path>, folder: Option<&Path>) -> Self {
        file.or(folder).map_or_else(Self::system, |_| {
            Self::Roots(rustls_native_certs::load_certs_from_paths(file, folder).certs)
        })
    }
}

pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_file_iter(file).and_then(Iterator::collect)?)
}

pub fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    Ok(PrivateKeyDer::from_pem_file(file)?)
}

pub(crate) fn for_http(trust: &Trust) -> TlsConfig {
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider());
    match trust {
        Trust::Anyone => config.disable_verification(true),
        Trust::Roots(roots) => config.root_certs(RootCerts::from(
            roots.iter().map(|root| Certificate::from_der(root).to_owned()),
        )),
    }
    .build()
}

/// `identity` is a client's certificates and key.
pub fn client_config(
    verifier: Verifier,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
) -> Result<Arc<ClientConfig>> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    }))
}

#[derive(Debug)]
pub struct Verifier {
    /// The usual verifier and its roots, or `None` where the site has switched checking off.
    trust: Option<(Arc<WebPkiServerVerifier>, Vec<CertificateDer<'static>>)>,
}

impl Verifier {
    pub fn new(trust: Trust) -> Result<Self> {
        let Trust::Roots(roots) = trust else { return Ok(Self { trust: None }) };
        ensure!(!roots.is_empty(), "found no CA certificate to trust");
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let usual =
            WebPkiServerVerifier::builder_with_provider(store.into(), provider()).build()?;
        Ok(Self { trust: Some((usual, roots)) })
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
        let verify = |(usual, _): &(Arc<WebPkiServerVerifier>, _)| {
            usual.verify_tls12_signature(message, certificate, signed)
        };
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let verify = |(usual, _): &(Arc<WebPkiServerVerifier>, _)| {
            usual.verify_tls13_signature(message, certificate, signed)
        };
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
