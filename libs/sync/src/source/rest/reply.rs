//! The JSON of a reply, or the server's reason for having none.

use anyhow::{Context, Result};
use nsscache_common::Escaped;
use nsscache_net::http::Reply;
use serde_json::Value;

const MAX_DETAIL_BYTES: usize = 500;

/// A server's word that a request is wrong.
#[derive(Debug, thiserror::Error)]
#[error("HTTP {status}{detail}")]
pub struct Rejection {
    pub status: u16,
    /// Graph's or OAuth's name for the error.
    pub code: String,
    detail: String,
}

/// Attribute names ignore case, and null is the same as absent.
pub fn field<'v>(object: &'v Value, name: &str) -> Option<&'v Value> {
    let in_any_case = || object.as_object()?.iter().find(|it| it.0.eq_ignore_ascii_case(name));
    object.get(name).or_else(|| Some(in_any_case()?.1)).filter(|value| !value.is_null())
}

pub fn json_in(reply: &Reply) -> Result<Result<Value, Rejection>> {
    let (body, status) = (parse(reply.body()), reply.status().as_u16());
    if status == 200 {
        return Ok(Ok(body.context("the reply is not JSON")?));
    }
    let body = body.unwrap_or_default();
    let code = body["error"].as_str().or(body["error"]["code"].as_str());
    // In the words of SCIM, of Graph and of OAuth.
    let details =
        [field(&body, "detail"), body.pointer("/error/message"), body.get("error_description")];
    let detail = details.into_iter().find_map(|it| it?.as_str()).or(code);
    let detail = detail.map(|it| &it.as_bytes()[..it.len().min(MAX_DETAIL_BYTES)]);
    let detail = detail.map(|it| format!(": {}", Escaped(it))).unwrap_or_default();
    Ok(Err(Rejection { status, code: code.unwrap_or_default().into(), detail }))
}

/// A name that was cut in the middle of a character must not spoil the page of a thousand users.
fn parse(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json)
        .or_else(|_| serde_json::from_str(&without_halves(&String::from_utf8_lossy(json))))
}

/// Puts the replacement character in place of each escape that is half a surrogate pair.
fn without_halves(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(json.len()), json);
    while let Some((before, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        let (length, is_half) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.chars().take(2).map(char::len_utf8).sum(), false),
        };
        mended.extend([before, if is_half { "\u{fffd}" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_a_character_spoils_only_itself() {
        let json =
            [&br#"["a\ud83d", "\ude00\ud83d\ude00", "\\ud83d", ""#[..], b"\xf0\x9f\"]"].concat();
        let expected = ["a\u{fffd}", "\u{fffd}\u{1f600}", "\\ud83d", "\u{fffd}"];
        assert_eq!(super::parse(&json).unwrap(), serde_json::json!(expected));
    }
}
