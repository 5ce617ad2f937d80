//! TLS settings for LDAP and HTTP.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsConfigBuilder};

use crate::config::Settings;

#[allow(
    deprecated,
    reason = "the other provider takes minutes more to build, for post-quantum key exchange"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

pub fn for_http(roots: &[CertificateDer<'_>]) -> TlsConfigBuilder {
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::from(roots))
}

pub fn for_ldap(settings: &Settings<'_>) -> Result<Arc<ClientConfig>> {
    let demand = "ldap_tls_require_cert";
    let verifier = match settings.get(demand).unwrap_or("demand").to_lowercase().as_str() {
        "never" | "allow" => Verifier { trust: None },
        "try" | "demand" | "hard" => Verifier::trusting(settings)?,
        other => bail!(
            "{}: {other:?} is none of never, allow, try, demand and hard",
            settings.place(demand)
        ),
    };
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(certificate) = settings.get("ldap_tls_certfile") else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| settings.place("ldap_tls_certfile"))?;
    let key = PrivateKeyDer::from_pem_file(settings.get("ldap_tls_keyfile").unwrap_or(certificate))
        .with_context(|| settings.place("ldap_tls_keyfile"))?;
    Ok(Arc::new(
        builder
            .with_client_auth_cert(chain, key)
            .with_context(|| settings.place("ldap_tls_certfile"))?,
    ))
}

#[derive(Debug)]
struct Verifier {
    /// The usual verifier and its roots, or `None` where the site has switched checking off.
    trust: Option<(Arc<WebPkiServerVerifier>, Vec<CertificateDer<'static>>)>,
}

impl Verifier {
    fn trusting(settings: &Settings<'_>) -> Result<Self> {
        let [file, folder] = ["ldap_tls_cacertfile", "ldap_tls_cacertdir"]
            .map(|key| settings.get(key).map(Path::new));
        let roots = file.or(folder).map_or_else(system_roots, |_| {
            rustls_native_certs::load_certs_from_paths(file, folder).certs
        });
        ensure!(
            !roots.is_empty(),
            "{}: found no CA certificate to trust",
            settings.place("ldap_tls_cacertfile")
        );
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        Ok(Self {
            trust: Some((
                WebPkiServerVerifier::builder_with_provider(store.into(), provider()).build()?,
                roots,
            )),
        })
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
