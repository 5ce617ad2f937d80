//! Comparing distinguished names, which servers spell in many ways (RFC 4514).

use data_encoding::HEXLOWER_PERMISSIVE;
use nsscache_common::backslashed;

use crate::source::directory::Origin;

/// One spelling for all that name the same entry: lower case, no optional blanks, the parts of a
/// multi-valued RDN sorted, and only separators escaped.
pub fn normal(dn: &[u8]) -> Origin {
    // `uniqueMember` may end in a bit string.
    let bits =
        dn.strip_suffix(b"'B").and_then(|rest| rest.windows(2).rposition(|pair| pair == b"#'"));
    let dn = &dn[..bits.unwrap_or(dn.len())];
    if dn.iter().all(|byte| byte.is_ascii() && !b"\\ +".contains(byte)) {
        return dn.to_ascii_lowercase().into();
    }
    let normal_rdn = |rdn| {
        let normal_pair = |pair: &[u8]| {
            pair.splitn(2, |&byte| byte == b'=').map(normal_text).collect::<Vec<_>>().join(&b'=')
        };
        let mut pairs: Vec<_> = split_unescaped(rdn, b'+').map(normal_pair).collect();
        pairs.sort();
        pairs.join(&b'+')
    };
    split_unescaped(dn, b',').map(normal_rdn).collect::<Vec<_>>().join(&b',').into()
}

/// Whether `value` is one of those in the first RDN of `origin`.
pub fn is_named_by(origin: &[u8], value: &[u8]) -> bool {
    let value = normal_value(value);
    split_unescaped(first_rdn(origin), b'+')
        .any(|pair| pair.splitn(2, |&byte| byte == b'=').nth(1) == Some(&value))
}

/// Active Directory names a member from a trusted forest by her SID, in a container for that.
pub fn foreign_sid(origin: &[u8]) -> Option<&[u8]> {
    let is_foreign = first_rdn(parent(origin)) == b"cn=foreignsecurityprincipals";
    first_rdn(origin).strip_prefix(b"cn=").filter(|it| is_foreign && it.starts_with(b"s-1-"))
}

/// The DNS name that the `dc=` parts at the end of `origin` spell.
pub fn domain(origin: &[u8]) -> Vec<u8> {
    let rdns = Vec::from_iter(split_unescaped(origin, b','));
    let mut labels = Vec::from_iter(rdns.iter().rev().map_while(|rdn| rdn.strip_prefix(b"dc=")));
    labels.reverse();
    labels.join(&b'.')
}

pub fn parent(origin: &[u8]) -> &[u8] {
    origin.get(first_rdn(origin).len() + 1..).unwrap_or_default()
}

fn first_rdn(origin: &[u8]) -> &[u8] {
    split_unescaped(origin, b',').next().unwrap_or_default()
}

/// How many levels `origin` lies below `base`, if it does. Both are in normal form.
pub fn depth_below(base: &[u8], origin: &[u8]) -> Option<usize> {
    let rdns = |dn| Vec::from_iter(split_unescaped(dn, b',').filter(|rdn| !rdn.is_empty()));
    rdns(origin).strip_suffix(&rdns(base)[..]).map(<[_]>::len)
}

fn split_unescaped(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut is_escaped = false;
    text.split(move |&byte| {
        let splits = byte == separator && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        splits
    })
}

fn normal_text(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while let Some(&byte) = text.split_off_first() {
        let digits = text.get(..2).filter(|_| byte == b'\\');
        match digits.and_then(|digits| HEXLOWER_PERMISSIVE.decode(digits).ok()) {
            Some(decoded) => {
                plain.extend(decoded);
                text = &text[2..];
            }
            None if byte == b'\\' => plain.extend(text.split_off_first()),
            None => plain.push(byte),
        }
    }
    normal_value(&plain)
}

fn normal_value(plain: &[u8]) -> Vec<u8> {
    // Outer blanks mean nothing to LDAP's matching rules for names, escaped or not. A tab does.
    let start = plain.iter().take_while(|&&byte| byte == b' ').count();
    let plain =
        &plain[start..plain.iter().rposition(|&byte| byte != b' ').map_or(start, |at| at + 1)];
    let lower = str::from_utf8(plain)
        .map_or_else(|_| plain.to_ascii_lowercase(), |text| text.to_lowercase().into_bytes());
    backslashed(&lower, b",+\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_entry_agree_and_others_do_not() {
        let same = |a: &str, b: &str| normal(a.as_bytes()) == normal(b.as_bytes());
        assert!(same(r"CN=Doe\, Jane, OU = A", r"cn=doe\2C jane,ou=a"));
        assert!(same("cn=É+uid=b,dc=c", r"UID=b+cn=\C3\A9,dc=c"));
        assert!(same("uid=a,dc=c#'01'B", "uid=A, dc=c"));
        assert!(same("cn=\ta,dc=c", r"cn=\09a,dc=c") && !same("cn=a,dc=c", r"cn=\09a,dc=c"));
        assert!(!same(r"cn=a\,ou=b,dc=c", "cn=a,ou=b,dc=c"));
        assert!(!same(r"cn=a\\,ou=b", r"cn=a\,ou=b"));
    }
}
