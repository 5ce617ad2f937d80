//! What goes from PAM's side to root's, and back.

use std::ffi::CString;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nsscache_node::system::syslog::{Severity, Syslog};

pub const DEADLINE: Duration = Duration::from_secs(10);

/// Any other answer is the reason for a refusal.
pub const ADMITTED: &str = "admitted\n";

const MAX_BYTES: u64 = 4096;

pub struct Request {
    pub user: Vec<u8>,
    pub service: Vec<u8>,
    pub password: CString,
}

impl Request {
    pub fn encode(user: &[u8], service: &[u8], password: &[u8]) -> Vec<u8> {
        [user, service, password].join(&0)
    }

    /// Some releases of `pam_exec` end the password with a NUL.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let parts = Vec::from_iter(bytes.split(|&byte| byte == 0));
        let ([user, service, password] | [user, service, password, []]) = parts[..] else {
            bail!("the password holds a NUL");
        };
        Ok(Self { user: user.into(), service: service.into(), password: CString::new(password)? })
    }
}

pub fn read_all(from: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(MAX_BYTES + 1).read_to_end(&mut bytes).context("reading")?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "more than the limit of {MAX_BYTES} bytes");
    Ok(bytes)
}

pub fn log(severity: Severity, message: &str) {
    Syslog { program: "nsscache-password", has_timestamp: false, timeout: None }
        .send(severity, message);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_final_nul_is_no_part_of_the_password() {
        let password = |it: &[u8]| {
            Request::decode(&Request::encode(b"ann", b"su", it)).ok().map(|it| it.password)
        };
        assert_eq!(
            [password(b"a b\n"), password(b"a b\n\0")],
            [Some(c"a b\n".into()), Some(c"a b\n".into())]
        );
        assert_eq!([password(b"a\0b"), password(b"a\0\0")], [None, None]);
    }
}
