//! The conditions of nsscache's example script, which narrow down the keys.

use data_encoding::{BASE64, BASE64_NOPAD, HEXLOWER};
use md5::Md5;
use nsscache_common::key_line::{KeyLine, known_type};
use regex_lite::Regex;
use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct Filter {
    pub key_type: Option<Vec<u8>>,
    pub fingerprint: Option<Vec<u8>>,
    pub blob: Option<Vec<u8>>,
    pub comment: Option<Regex>,
    pub options: Option<Regex>,
    pub strict: bool,
}

impl Filter {
    pub fn has_condition(&self) -> bool {
        self.names_a_key() || self.comment.is_some() || self.options.is_some()
    }

    pub fn keeps(&self, line: &[u8]) -> bool {
        if !self.has_condition() {
            return true;
        }
        let Some(key) = KeyLine::parse(line) else { return !self.strict };
        let search = |regex: &Option<Regex>, text| {
            regex.as_ref().map(|regex| regex.is_match(&String::from_utf8_lossy(text)))
        };
        // Each verdict is `None` where its condition is not set or cannot be checked.
        let verdicts = [
            self.is_offered(&key),
            search(&self.comment, key.comment),
            search(&self.options, key.options),
        ];
        all_checked(verdicts).unwrap_or(!self.strict)
    }

    fn names_a_key(&self) -> bool {
        self.key_type.is_some() || self.fingerprint.is_some() || self.blob.is_some()
    }

    /// Whether `key` may be the one that the client offers. sshd compares again, so doubt keeps it.
    fn is_offered(&self, key: &KeyLine<'_>) -> Option<bool> {
        // A certificate matches the line of its authority, of which sshd tells us nothing.
        if self.names_a_key() && key.is_cert_authority() {
            return Some(true);
        }
        let usual_name = |word| known_type(word).map_or(word, str::as_bytes);
        let verdict = all_checked([
            self.key_type.as_deref().map(|wanted| usual_name(wanted) == usual_name(key.key_type)),
            self.blob.as_deref().map(|wanted| wanted == key.blob),
            self.fingerprint.as_deref().and_then(|wanted| has_fingerprint(key.blob, wanted)),
        ]);
        // A type that we do not know may have spellings that we do not know.
        verdict.filter(|&matches| matches || known_type(key.key_type).is_some() || self.strict)
    }
}

/// Whether all the verdicts that were reached are good, if any was.
fn all_checked(verdicts: [Option<bool>; 3]) -> Option<bool> {
    verdicts.into_iter().flatten().reduce(|a, b| a && b)
}

fn has_fingerprint(blob: &[u8], wanted: &[u8]) -> Option<bool> {
    let blob = BASE64.decode(blob).ok()?;
    if let Some(wanted) = wanted.strip_prefix(b"SHA256:") {
        let unpadded = wanted.strip_suffix(b"=").unwrap_or(wanted);
        return Some(BASE64_NOPAD.encode(&Sha256::digest(blob)).as_bytes() == unpadded);
    }
    // Before OpenSSH 6.8 an MD5 fingerprint had no prefix.
    let is_bare_md5 = wanted.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b':');
    let pairs = wanted.strip_prefix(b"MD5:").or(is_bare_md5.then_some(wanted))?;
    let digits = pairs.iter().filter(|&&byte| byte != b':').map(u8::to_ascii_lowercase);
    Some(digits.eq(HEXLOWER.encode(&Md5::digest(blob)).bytes()))
}
