//! One line of JSON on standard output for each decision. It never holds a token.

use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::Value;

use crate::counters::{ALLOWED, CUT, LOST_LINES, REFUSED};
use crate::identity::{Grant, Refusal};

#[derive(Default, Serialize)]
struct Line<'a> {
    time: String,
    decision: &'a str,
    peer: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    issuer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    /// The proxy's: the method and path, without the query.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate: Option<&'a Value>,
}

pub fn decision(peer: IpAddr, request: Option<&str>, outcome: &Result<Grant, Refusal>) {
    let (count, line) = match outcome {
        Ok(grant) => (&ALLOWED, Line { decision: "allowed", ..Line::of(grant) }),
        Err(Refusal { why, issuer, user }) => (
            &REFUSED,
            Line {
                decision: "refused",
                issuer: issuer.as_deref(),
                user: user.as_deref(),
                reason: Some(why),
                ..Line::default()
            },
        ),
    };
    count.fetch_add(1, Relaxed);
    Line { request, ..line }.write(peer);
}

/// Says whether the line is written.
#[must_use]
pub fn certified(peer: IpAddr, grant: &Grant, certificate: &Value) -> bool {
    ALLOWED.fetch_add(1, Relaxed);
    let (user, certificate) = (Some(&*grant.user.account), Some(certificate));
    Line { decision: "certified", user, groups: None, certificate, ..Line::of(grant) }.write(peer)
}

pub fn cut(peer: IpAddr, request: &str, grant: &Grant, why: &str) {
    CUT.fetch_add(1, Relaxed);
    Line { decision: "cut", request: Some(request), reason: Some(why), ..Line::of(grant) }
        .write(peer);
}

impl<'a> Line<'a> {
    fn of(Grant { issuer, user, .. }: &'a Grant) -> Self {
        let groups = Some(&*user.groups);
        Self { issuer: Some(issuer), user: Some(&user.name), groups, ..Self::default() }
    }

    fn write(self, peer: IpAddr) -> bool {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut text = Vec::with_capacity(512);
        let made = serde_json::to_writer(&mut text, &Self { time, peer: Some(peer), ..self });
        text.push(b'\n');
        let is_written = made.is_ok() && io::stdout().write_all(&text).is_ok();
        LOST_LINES.fetch_add((!is_written).into(), Relaxed);
        is_written
    }
}
