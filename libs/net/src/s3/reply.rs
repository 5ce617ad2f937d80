//! What AWS says in a reply.

use anyhow::{Error, anyhow};

use crate::http::{REGION_HEADER, Reply, header};

/// It becomes part of a host's name.
pub fn region_in(reply: &Reply) -> Option<&str> {
    let region = header(reply, REGION_HEADER).or_else(|| element(reply, "Region"))?;
    Some(region).filter(|it| {
        !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    })
}

pub fn refusal(reply: &Reply) -> Error {
    let reason =
        element(reply, "Message").map(|it| format!(": {}", it.replace(char::is_control, " ")));
    anyhow!("HTTP {}{}", reply.status(), reason.unwrap_or_default())
}

/// The text of the first XML element of this name.
pub fn element<'r>(reply: &'r Reply, name: &str) -> Option<&'r str> {
    let (_, rest) = str::from_utf8(reply.body()).ok()?.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}
