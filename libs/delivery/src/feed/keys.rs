//! Signing a manifest as `ssh-keygen -Y sign` does, and checking that before it is parsed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::shown;
use nsscache_generation::feed::Manifest;
use nsscache_net::Warn;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

use crate::credentials::{read_text, warn_if_world_readable};

/// Keeps a signature that the key has made for another purpose from counting here.
const NAMESPACE: &str = "nsscache-feed";

const SIGNATURE_END: &str = "-----END SSH SIGNATURE-----\n";
const KEY_TYPE: &str = "ssh-ed25519";

pub struct SigningKey(PrivateKey);

impl SigningKey {
    pub fn read(path: &Path, warn: Warn<'_>) -> Result<Self> {
        let parse = |text: String| {
            ensure!(!text.starts_with("ssh-"), "it is a public key; give the file without .pub");
            let lines: String = text.lines().map(|line| format!("{}\n", line.trim())).collect();
            let key = PrivateKey::from_openssh(lines.trim()).ok();
            let key = key.filter(|key| key.algorithm() == Algorithm::Ed25519);
            let key = key.context("not an Ed25519 key of OpenSSH; see `ssh-keygen -t ed25519`")?;
            ensure!(!key.is_encrypted(), "it has a passphrase; `ssh-keygen -p -N ''` removes it");
            Ok(Self(key))
        };
        warn_if_world_readable(path, "the signing key", warn);
        parse(read_text(path)?).with_context(|| shown(path))
    }

    pub(super) fn sign(&self, manifest: &Manifest) -> Result<Vec<u8>> {
        let line = manifest.to_line()?;
        let signature = self.0.sign(NAMESPACE, HashAlg::Sha512, &line)?.to_pem(LineEnding::LF)?;
        Ok([signature.into_bytes(), line].concat())
    }

    pub(super) fn has_signed(&self, signed: &Signed<'_>) -> bool {
        self.0.public_key().key_data() == signed.signature.public_key()
    }
}

/// The keys whose signatures a node believes.
pub struct Trusted(Vec<PublicKey>);

impl Trusted {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut keys = Vec::new();
        for path in paths {
            let (text, before) = (read_text(path)?, keys.len());
            // Files that were joined with `cat` can each bring a byte-order mark.
            let lines =
                (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()));
            for (number, line) in lines.filter(|(_, it)| !it.is_empty() && !it.starts_with('#')) {
                keys.push(parse_key(line).with_context(|| format!("{}:{number}", shown(path)))?);
            }
            ensure!(keys.len() > before, "{}: it holds no key", shown(path));
        }
        Ok(Self(keys))
    }

    /// Gives one key a line.
    pub fn to_text(&self) -> Result<String> {
        self.0.iter().map(|key| Ok(key.to_openssh()? + "\n")).collect()
    }

    pub(super) fn verify(&self, file: &[u8]) -> Result<Manifest> {
        let signed = Signed::split(file)?;
        let signer = signed.signature.public_key();
        ensure!(
            self.0.iter().any(|key| key.key_data() == signer),
            "its signature is by the key {}, which --trust does not hold",
            signer.fingerprint(HashAlg::Sha256)
        );
        signed.verify()
    }
}

fn parse_key(line: &str) -> Result<PublicKey> {
    ensure!(!line.contains("PRIVATE KEY"), "a private key; give the .pub file, and keep this one");
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [KEY_TYPE, blob, ..] => {
            PublicKey::from_openssh(&format!("{KEY_TYPE} {blob}")).context("the key is damaged")
        }
        _ => bail!("not a public key that starts with {KEY_TYPE}"),
    }
}

pub(super) struct Signed<'a> {
    signature: SshSig,
    line: &'a [u8],
}

impl<'a> Signed<'a> {
    pub fn split(file: &'a [u8]) -> Result<Self> {
        let end = file.windows(SIGNATURE_END.len()).position(|it| it == SIGNATURE_END.as_bytes());
        let end = end.context("it has no signature, or is cut short")?;
        let (armour, line) = file.split_at(end + SIGNATURE_END.len());
        Ok(Self { signature: SshSig::from_pem(armour).context("its signature is damaged")?, line })
    }

    /// Checks the signature, but not whether its key is to be trusted.
    pub fn verify(&self) -> Result<Manifest> {
        let signer = PublicKey::from(self.signature.public_key().clone());
        let verified = signer.verify(NAMESPACE, self.line, &self.signature).ok();
        verified.context("its signature is wrong: it has been changed or cut short")?;
        Manifest::parse(self.line)
    }
}
