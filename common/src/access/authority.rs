//! Trusting an SSH authority for one user at a time. sshd then asks the decision about each certificate,
//! which it would not under `TrustedUserCAKeys`.

use super::facts::Facts;
use super::rules::Kind;

/// What her certificates name. With the uid in it, a later owner of her name inherits none.
pub fn principal(name: &[u8], uid: u32) -> String {
    let mut text = format!("{uid}:");
    // In a line's options, a comma would start another principal and a quote another option.
    for &byte in name {
        if byte.is_ascii_alphanumeric() || b"._-@".contains(&byte) {
            text.push(byte.into());
        } else {
            text += &format!("%{byte:02X}");
        }
    }
    text
}

/// The keys that the policy names. Rules that cannot be read name none.
pub fn keys(facts: &dyn Facts) -> Vec<&str> {
    let rules = facts.rules().ok().flatten().unwrap_or_default();
    rules.into_iter().filter(|it| it.kind == Kind::Authority).map(|it| it.value).collect()
}

/// Her lines of `authorized_keys`, which count only if the decision admits her. A local account has none,
/// even where the directory may share it.
pub fn lines(keys: &[&str], user: &[u8], facts: &dyn Facts) -> Vec<Vec<u8>> {
    let uid = || {
        let (uid, local) = (facts.account(user).ok()??.uid, facts.local().ok()?);
        (uid != 0 && user != b"root" && !local.has_user(user) && !local.has_uid(uid)).then_some(uid)
    };
    let Some(uid) = keys.first().and_then(|_| uid()) else { return Vec::new() };
    let line = |key| format!("cert-authority,principals=\"{}\" {key}", principal(user, uid)).into();
    keys.iter().map(line).collect()
}
