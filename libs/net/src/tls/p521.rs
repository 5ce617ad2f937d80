//! ring's cryptography, and the P-521 signatures that it lacks. rustls's other provider has them,
//! but takes minutes more to build.

use std::sync::{Arc, LazyLock};

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use ring::digest::{self, Algorithm};
use rustls::SignatureScheme;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};

/// A P-521 key, used with this hash.
#[derive(Debug)]
struct P521(&'static Algorithm, AlgorithmIdentifier);

static ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 3] = [
    &P521(&digest::SHA512, alg_id::ECDSA_SHA512),
    &P521(&digest::SHA384, alg_id::ECDSA_SHA384),
    &P521(&digest::SHA256, alg_id::ECDSA_SHA256),
];

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, which only the other provider has"
)]
pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = rustls::crypto::ring::default_provider();
        let known = &mut provider.signature_verification_algorithms;
        known.all = [known.all, &ALGORITHMS].concat().leak();
        // In TLS 1.2 a scheme names only the hash, and goes with any curve. TLS 1.3 takes the first.
        let widened = known.mapping.iter().map(|&(scheme, usual)| {
            let hash = usual.first().map(|first| first.signature_alg_id());
            let ours = ALGORITHMS.iter().filter(|ours| Some(ours.signature_alg_id()) == hash);
            (scheme, &*Vec::from_iter(usual.iter().chain(ours).copied()).leak())
        });
        let own = (SignatureScheme::ECDSA_NISTP521_SHA512, &ALGORITHMS[..1]);
        known.mapping = Vec::from_iter(widened.chain([own])).leak();
        Arc::new(provider)
    });
    PROVIDER.clone()
}

impl SignatureVerificationAlgorithm for P521 {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let key = VerifyingKey::from_sec1_bytes(key).or(Err(InvalidSignature))?;
        let signature = Signature::from_der(signature).or(Err(InvalidSignature))?;
        // Zeros in front leave the number as it is, and let a short hash pass the crate's check.
        let hash = digest::digest(self.0, message);
        let padded = [&[0; 64][hash.as_ref().len()..], hash.as_ref()].concat();
        key.verify_prehash(&padded, &signature).or(Err(InvalidSignature))
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}
