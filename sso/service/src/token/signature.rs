//! ring's signature checks for `jsonwebtoken`. Of its own two backends, one takes minutes to build
//! and the other has an open advisory. There is no HMAC here, so no key can be taken for a secret.

use std::time::Instant;

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};
use ring::signature::{self as schemes, RsaPublicKeyComponents, UnparsedPublicKey};

use crate::counters::SIGNATURES;

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: |&algorithm, key| Ok(Box::new(Check(algorithm, key.clone()))),
    key_utils: KeyUtils::new_unimplemented(),
};

pub fn install() {
    // It fails only if this has been done already.
    let _ = PROVIDER.install_default();
}

struct Check(Algorithm, DecodingKey);

impl JwtVerifier for Check {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}

impl Verifier<Vec<u8>> for Check {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let by_rsa = |scheme| match self.1.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                // Some issuers write a sign byte.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                RsaPublicKeyComponents { n, e }.verify(scheme, message, signature).is_ok()
            }
            DecodingKeyKind::SecretOrDer(_) => false,
        };
        let by_curve = |scheme: &'static dyn schemes::VerificationAlgorithm| {
            let key = self.1.try_get_as_bytes().map(|point| UnparsedPublicKey::new(scheme, point));
            key.is_ok_and(|key| key.verify(message, signature).is_ok())
        };
        let start = Instant::now();
        #[allow(clippy::wildcard_enum_match_arm, reason = "what is not named is refused")]
        let is_valid = match self.0 {
            Algorithm::RS256 => by_rsa(&schemes::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => by_rsa(&schemes::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => by_rsa(&schemes::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => by_rsa(&schemes::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => by_rsa(&schemes::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => by_rsa(&schemes::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => by_curve(&schemes::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => by_curve(&schemes::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => by_curve(&schemes::ED25519),
            _ => false,
        };
        SIGNATURES.record(start);
        is_valid.then_some(()).ok_or_else(Error::new)
    }
}
