//! The parts of an `authorized_keys` line, found as sshd finds them.

use crate::record::is_blank;

/// How every key blob starts in base64: with the three zero bytes of its type's length.
const BLOB_START: &[u8] = b"AAAA";

/// Each plain key type, and the other words that sshd takes for it.
const KNOWN_TYPES: [&[&str]; 8] = [
    &["ssh-ed25519"],
    &["ssh-rsa", "rsa-sha2-256", "rsa-sha2-512"],
    &["ecdsa-sha2-nistp256"],
    &["ecdsa-sha2-nistp384"],
    &["ecdsa-sha2-nistp521"],
    &["sk-ssh-ed25519@openssh.com"],
    &["sk-ecdsa-sha2-nistp256@openssh.com", "webauthn-sk-ecdsa-sha2-nistp256@openssh.com"],
    &["ssh-dss"],
];

/// The usual name of the key type that `word` stands for, if it is one we know.
pub fn known_type(word: &[u8]) -> Option<&'static str> {
    let names = KNOWN_TYPES.iter().find(|names| names.iter().any(|name| name.as_bytes() == word));
    names?.first().copied()
}

/// `[options] type blob [comment]`. The parts that are absent are empty.
#[derive(Debug, PartialEq, Eq)]
pub struct KeyLine<'a> {
    pub options: &'a [u8],
    pub key_type: &'a [u8],
    pub blob: &'a [u8],
    pub comment: &'a [u8],
}

impl<'a> KeyLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        Self::after_options(&[], line).or_else(|| {
            let (options, rest) = split_unquoted(line, is_separator)?;
            Self::after_options(options, rest)
        })
    }

    fn after_options(options: &'a [u8], rest: &'a [u8]) -> Option<Self> {
        let (key_type, rest) = word(rest);
        let (blob, comment) = word(rest);
        // A quote shows that this word is still an option, whatever follows the blank in it.
        let is_key = known_type(key_type).is_some()
            || (blob.starts_with(BLOB_START) && !key_type.contains(&b'"'));
        let key = Self { options, key_type, blob, comment: comment.trim_ascii_start() };
        (is_key && !blob.is_empty()).then_some(key)
    }

    pub fn is_cert_authority(&self) -> bool {
        let mut rest = self.options;
        while let Some((option, after)) = split_unquoted(rest, |byte| byte == b',')
            && !rest.is_empty()
        {
            if option.eq_ignore_ascii_case(b"cert-authority") {
                return true;
            }
            rest = after;
        }
        false
    }
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let start = text.iter().take_while(|&&byte| is_blank(byte)).count();
    let mut parts = text.get(start..).unwrap_or_default().splitn(2, |&byte| is_separator(byte));
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// Splits around the first `is_end` byte outside quotes. An unclosed quote spoils the text.
fn split_unquoted(text: &[u8], is_end: impl Fn(u8) -> bool) -> Option<(&[u8], &[u8])> {
    let (mut quoted, mut previous) = (false, 0);
    for (at, &byte) in text.iter().enumerate() {
        if byte == b'"' && previous != b'\\' {
            quoted = !quoted;
        } else if !quoted && is_end(byte) {
            return Some((text.get(..at)?, text.get(at + 1..)?));
        }
        previous = byte;
    }
    (!quoted).then_some((text, &[]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> Option<[&str; 4]> {
        let key = KeyLine::parse(line.as_bytes())?;
        Some([key.options, key.key_type, key.blob, key.comment].map(|p| str::from_utf8(p).unwrap()))
    }

    #[test]
    fn finds_the_parts() {
        assert_eq!(parts("ssh-rsa AAAAb"), Some(["", "ssh-rsa", "AAAAb", ""]));
        assert_eq!(parts("ssh-new\tAAAAb  a \"b"), Some(["", "ssh-new", "AAAAb", "a \"b"]));
        let options = r#"command="x AAAA \" ssh-rsa AAAAc",no-pty"#;
        let line = format!("{options} ssh-rsa AAAAb c");
        assert_eq!(parts(&line), Some([options, "ssh-rsa", "AAAAb", "c"]));
    }

    #[test]
    fn other_lines_have_no_parts() {
        for line in ["", "ssh-rsa", "not a key", "command=\"open ssh-rsa AAAAb"] {
            assert_eq!(parts(line), None, "{line}");
        }
    }

    #[test]
    fn cert_authority_counts_only_as_a_whole_option() {
        let is_authority = |options: &str| {
            let line = format!("{options} ssh-rsa AAAAb cert-authority");
            KeyLine::parse(line.as_bytes()).unwrap().is_cert_authority()
        };
        assert!(is_authority("cert-authority"));
        assert!(is_authority(r#"principals="a,b",Cert-Authority,no-pty"#));
        assert!(!is_authority(r#"command="x,cert-authority,y""#));
        assert!(!is_authority(""));
    }
}
