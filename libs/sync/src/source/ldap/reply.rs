//! A server's replies, and what their result codes mean (RFC 4511).

use anyhow::{Error, Result, anyhow};
use nsscache_common::Escaped;
use nsscache_net::Failure;

use super::ber::{self, Elements};

pub const SEARCH_ENTRY: u8 = 0x64;
pub const SEARCH_DONE: u8 = 0x65;

/// The controls by which OpenLDAP and 389 DS tell of a password that has run out or been reset.
pub const PASSWORD_POLICY: &[u8] = b"1.3.6.1.4.1.42.2.27.8.5.1";
const PASSWORD_EXPIRED: &[u8] = b"2.16.840.1.113730.3.4.4";
const POLICY_ERROR: u8 = 0x81;

pub struct Reply<'a> {
    pub request_id: u64,
    pub tag: u8,
    pub content: &'a [u8],
    pub controls: Elements<'a>,
}

impl<'a> Reply<'a> {
    pub fn decode(message: &'a [u8]) -> Option<Self> {
        let mut parts = Elements(message);
        let (request_id, (tag, content)) = (ber::to_number(parts.content()?)?, parts.next()?);
        let controls = Elements(parts.content().unwrap_or_default());
        Some(Self { request_id, tag, content, controls })
    }

    /// The parts of that control's value. The inner `None` stands for a value that is malformed.
    pub fn control(&self, oid: &[u8]) -> Option<Option<Elements<'a>>> {
        let mut controls = self.controls.map(|(_, control)| Elements(control));
        let value = controls.find(|&(mut it)| it.content() == Some(oid))?.skip(1).last();
        Some(value.and_then(|(_, value)| Elements(value).content()).map(Elements))
    }

    pub fn result(&self) -> Result<LdapResult> {
        let has_error = self
            .control(PASSWORD_POLICY)
            .flatten()
            .is_some_and(|mut it| it.any(|it| it.0 == POLICY_ERROR));
        let must_change_password = has_error || self.control(PASSWORD_EXPIRED).is_some();
        Ok(LdapResult {
            must_change_password,
            ..LdapResult::decode(self.content).ok_or_else(malformed)?
        })
    }
}

/// How an operation has ended.
pub struct LdapResult {
    pub code: u64,
    text: Vec<u8>,
    pub must_change_password: bool,
    /// The server's part of a SASL exchange.
    #[cfg_attr(not(feature = "gssapi"), allow(dead_code))]
    pub challenge: Vec<u8>,
}

impl LdapResult {
    fn decode(content: &[u8]) -> Option<Self> {
        let mut parts = Elements(content);
        let code = parts.content().filter(|digits| !digits.is_empty()).and_then(ber::to_number)?;
        let (_matched_dn, text) = (parts.content()?, parts.content()?);
        let challenge = parts.find(|&(tag, _)| tag == 0x87).unwrap_or_default().1;
        Some(Self {
            code,
            text: text[..text.len().min(500)].into(),
            challenge: challenge.into(),
            must_change_password: false,
        })
    }

    pub fn check(&self, doing: &str) -> Result<(), Failure> {
        let meaning = match self.code {
            0 => return Ok(()),
            3 => "the server's time limit cut the result short",
            4 | 11 => "the server's size limit cut the result short; raise it for this account",
            8 | 13 => {
                "the server requires TLS or stronger authentication; use ldaps:// or ldap_tls_starttls"
            }
            10 => {
                "the server refers to another one, and referrals are not followed; check ldap_base"
            }
            32 | 34 => "no such base or entry; check ldap_base and ldap_bind_dn",
            48 | 49 => "invalid credentials; check ldap_bind_dn and its password",
            50 => "access denied",
            51..=53 => "the server is busy, unavailable or unwilling",
            _ => "it failed",
        };
        Err(match self.code {
            3 | 51..=53 => Failure::Temporary(self.error(doing, meaning), None),
            _ => Failure::Permanent(self.error(doing, meaning)),
        })
    }

    /// `credentials` names what the administrator should check if the server refuses.
    pub fn check_sasl_bind(&self, doing: &str, credentials: &str) -> Result<(), Failure> {
        if !matches!(self.code, 7 | 48..=50) {
            return self.check(doing);
        }
        let advice = format!("check {credentials}, ldap_sasl_mech and ldap_sasl_authzid");
        Err(self.error(doing, &format!("the server refused; {advice}")).into())
    }

    pub fn error(&self, doing: &str, meaning: &str) -> Error {
        anyhow!("{doing}: {meaning} (LDAP result {} {})", self.code, Escaped(&self.text))
    }
}

pub fn malformed() -> Error {
    anyhow!("the server sent a malformed reply")
}
