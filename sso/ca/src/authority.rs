//! The signing key, and what a certificate says.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use nsscache_common::access::authority::principal;
use ring::rand::{self, SystemRandom};
use serde_json::{Value, json};
use ssh_key::certificate::Builder;
use ssh_key::{Algorithm, Certificate, HashAlg, PrivateKey, PublicKey};

/// sshd allows for no difference between clocks.
const BACKDATED_SECONDS: u64 = 300;

/// What a plain key may do. sshd's own settings can still forbid each.
const EXTENSIONS: [&str; 5] = [
    "permit-X11-forwarding",
    "permit-agent-forwarding",
    "permit-port-forwarding",
    "permit-pty",
    "permit-user-rc",
];

pub struct Authority(PrivateKey);

impl Authority {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(file);
        let lines =
            Vec::from_iter(text.trim_start_matches('\u{feff}').trim().lines().map(str::trim));
        let key = PrivateKey::from_openssh(lines.join("\n"))
            .ok()
            .filter(|it| it.algorithm() == Algorithm::Ed25519);
        let key =
            key.context("not a private Ed25519 key of OpenSSH; see `ssh-keygen -t ed25519`")?;
        ensure!(!key.is_encrypted(), "it has a passphrase; `ssh-keygen -p -N ''` removes it");
        Ok(Self(key))
    }

    /// As a policy names it, with no comment.
    pub fn public_key(&self) -> Result<String> {
        Ok(PublicKey::from(self.0.public_key().key_data().clone()).to_openssh()?)
    }

    /// `now` is in seconds since 1970.
    pub fn certify(
        &self,
        key: &PublicKey,
        (name, uid): (&str, u32),
        now: u64,
        life: Duration,
    ) -> Result<Certificate> {
        let nonce: [u8; 32] =
            rand::generate(&SystemRandom::new()).ok().context("no random bytes")?.expose();
        // Replicas share no counter. A JSON reader keeps 53 bits of a number.
        let serial = u64::from_be_bytes(*nonce.first_chunk().context("a short nonce")?) >> 11;
        let (start, end) = (now.saturating_sub(BACKDATED_SECONDS), now + life.as_secs());
        let mut draft = Builder::new(nonce, key.key_data().clone(), start, end)?;
        draft.serial(serial)?.key_id(name)?.valid_principal(principal(name.as_bytes(), uid))?;
        for extension in EXTENSIONS {
            draft.extension(extension, "")?;
        }
        Ok(draft.sign(&self.0)?)
    }
}

/// The key of a request, which is a line of a `.pub` file.
pub fn key_to_certify(line: &[u8]) -> Option<PublicKey> {
    let key = PublicKey::from_openssh(str::from_utf8(line).ok()?.trim()).ok()?;
    matches!(key.algorithm(), Algorithm::Ed25519 | Algorithm::SkEd25519).then_some(key)
}

/// For the audit trail. sshd logs the serial and both fingerprints at each login.
pub fn described(certificate: &Certificate) -> Value {
    let end = UNIX_EPOCH + Duration::from_secs(certificate.valid_before());
    json!({
        "serial": certificate.serial(),
        "principal": certificate.valid_principals().join(","),
        "key": certificate.public_key().fingerprint(HashAlg::Sha256).to_string(),
        "authority": certificate.signature_key().fingerprint(HashAlg::Sha256).to_string(),
        "until": humantime::format_rfc3339_seconds(end).to_string(),
    })
}

#[cfg(test)]
mod tests {
    use ssh_key::LineEnding;
    use ssh_key::private::Ed25519Keypair;

    use super::*;

    fn key(seed: u8) -> PrivateKey {
        Ed25519Keypair::from_seed(&[seed; 32]).into()
    }

    #[test]
    fn a_certificate_is_for_one_account_and_for_its_hours() {
        let (authority, hers) = (Authority(key(1)), key(2));
        let certify = || {
            authority
                .certify(hers.public_key(), ("a,b", 5001), 10_000, Duration::from_secs(3600))
                .unwrap()
        };
        let (certificate, signer) = (certify(), key(1).fingerprint(HashAlg::Sha256));
        assert_eq!(certificate.valid_principals(), ["5001:a%2Cb"]);
        assert!(certificate.cert_type().is_user() && certificate.critical_options().is_empty());
        let is_valid = |time| certificate.validate_at(time, [&signer]).is_ok();
        assert_eq!([9699, 9700, 13_599, 13_600].map(is_valid), [false, true, true, false]);
        assert_ne!(certificate.serial(), certify().serial());
        assert!(key_to_certify(certificate.to_openssh().unwrap().as_bytes()).is_none());
    }

    #[test]
    fn the_signing_key_is_read_however_it_was_saved_and_a_public_one_is_refused() {
        let (text, public) = (
            key(1).to_openssh(LineEnding::CRLF).unwrap(),
            key(1).public_key().to_openssh().unwrap(),
        );
        let pasted = format!("\u{feff}\n  {}\n", text.replace('\n', "\n  "));
        assert_eq!(Authority::parse(pasted.as_bytes()).unwrap().public_key().unwrap(), public);
        assert!(Authority::parse(public.as_bytes()).is_err());
    }
}
