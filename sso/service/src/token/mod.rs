//! Whether a token is a current one of an issuer's. No error holds a part that would make it usable.

pub mod keys;
mod signature;

use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation, decode, decode_header};
use nsscache_generation::policy::Issuer;
use serde::Deserialize;
use serde_json::Value;

use keys::{Key, Keys};

const MAX_TOKEN_BYTES: usize = 64 << 10;

/// How far an issuer's clock may be ahead.
const CLOCK_SLACK_SECONDS: u64 = 60;

const NO_JWT: &str = "the token is no JWT that names an issuer";

/// An object.
pub type Claims = Value;

pub struct Verifier {
    pub issuer: Issuer,
    pub keys: Keys,
    /// One for each kind of key.
    validations: [Validation; 3],
}

/// The issuer that a token claims to be of.
pub fn claimed_issuer(token: &str) -> Result<String, String> {
    #[derive(Deserialize)]
    struct Claimed {
        iss: String,
    }
    if token.len() > MAX_TOKEN_BYTES {
        return Err("the token is larger than the limit of 64 KiB".into());
    }
    insecure_decode_claims(token).map(|Claimed { iss }| iss).or(Err(NO_JWT.into()))
}

impl Verifier {
    /// It takes over the keys of one of `earlier` that gets them in the same way.
    pub fn new(issuer: Issuer, earlier: &[Self]) -> Self {
        signature::install();
        let has_same_keys = |Self { issuer: it, .. }: &&Self| {
            (&it.url, &it.ca, &it.discovery_url) == (&issuer.url, &issuer.ca, &issuer.discovery_url)
        };
        let keys = earlier.iter().find(has_same_keys).map(|it| it.keys.clone());
        let families = [AlgorithmFamily::Rsa, AlgorithmFamily::Ec, AlgorithmFamily::Ed];
        let validations = families.map(|family| {
            let mut validation = Validation::new_for_family(family);
            validation.set_required_spec_claims(&["exp", "aud"]);
            validation.aud = Some(issuer.audiences.iter().cloned().collect());
            validation.validate_nbf = true;
            // The second takes the slack back for `exp`.
            validation.leeway = CLOCK_SLACK_SECONDS;
            validation.reject_tokens_expiring_in_less_than = CLOCK_SLACK_SECONDS;
            validation
        });
        Self { keys: keys.unwrap_or_else(|| Keys::follow(issuer.clone())), issuer, validations }
    }

    pub async fn verify(&self, token: &str) -> Result<Claims, String> {
        let header = decode_header(token).ok();
        let is_for = |header: &Header, it: &Validation| it.algorithms.contains(&header.alg);
        let validation = self.validations.iter().find(|it| header.iter().any(|h| is_for(h, it)));
        let Some((header, validation)) = header.zip(validation) else {
            return Err("the token's algorithm is not RS*, PS*, ES256, ES384 or EdDSA".into());
        };
        if header.crit.is_some() {
            return Err("the token has a critical header that we do not know".into());
        }
        if let Some(verdict) = check(token, &header, validation, &self.keys.present().keys) {
            return verdict;
        }
        let fetched = self.keys.renewed().await;
        check(token, &header, validation, &fetched.keys).unwrap_or_else(|| {
            Err(match fetched.fault {
                Some(fault) => format!("the issuer's keys cannot be fetched: {fault}"),
                None => "the token's signature is by none of the issuer's keys".into(),
            })
        })
    }
}

/// `None` if none of the keys has signed it.
fn check(
    token: &str,
    header: &Header,
    validation: &Validation,
    keys: &[Key],
) -> Option<Result<Claims, String>> {
    let may_be_meant = |key: &&Key| {
        key.algorithms.contains(&header.alg)
            && (header.kid.is_none() || key.id.is_none() || key.id == header.kid)
    };
    keys.iter().filter(may_be_meant).find_map(|key| {
        let error = match decode(token, &key.key, validation) {
            Ok(decoded) => return Some(Ok(decoded.claims)),
            Err(error) => error,
        };
        #[allow(clippy::wildcard_enum_match_arm, reason = "the rest could quote the token")]
        Some(Err(match error.kind() {
            ErrorKind::InvalidSignature => return None,
            ErrorKind::ExpiredSignature => "the token has expired".into(),
            ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
            ErrorKind::InvalidAudience => "the token is for none of the `audiences`".into(),
            ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                format!("the token's claim `{name}` is missing or malformed")
            }
            _ => "the token is malformed".into(),
        }))
    })
}
