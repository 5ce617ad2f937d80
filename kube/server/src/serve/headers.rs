//! Which headers pass the proxy, and which it adds.

use std::borrow::Cow;
use std::net::IpAddr;

use data_encoding::BASE64URL_NOPAD;
use hyper::HeaderMap;
use hyper::header::{
    AUTHORIZATION, CONNECTION, HeaderName, HeaderValue, InvalidHeaderValue, SEC_WEBSOCKET_PROTOCOL,
    UPGRADE,
};
use nsscache_sso_service::identity::Grant;
use nsscache_sso_service::serve;

/// That of the user's one extra. With no `/`, it is the same in a header as in a review.
pub const ISSUER_KEY: &str = "nsscache-issuer";
const ISSUER_HEADER: &str = "impersonate-extra-nsscache-issuer";

const OF_ONE_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// How each of those starts that could tell the API server who asks, or from where.
const OF_IDENTITY: [&str; 7] =
    ["authorization", "impersonate", "x-remote-", "x-forwarded-", "x-real-ip", "forwarded", "host"];

/// A browser can give a WebSocket no header, so a web console sends its token as a protocol's name.
const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

pub fn bearer_token(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    if headers.contains_key(AUTHORIZATION) {
        return serve::bearer_token(headers).map(Cow::Borrowed);
    }
    let encoded = protocols(headers).find_map(|it| it.strip_prefix(TOKEN_PROTOCOL))?;
    String::from_utf8(BASE64URL_NOPAD.decode(encoded.as_bytes()).ok()?).ok().map(Cow::Owned)
}

fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|it| it.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// Leaves of those only the wish to upgrade, and says whether there is one.
pub fn drop_those_of_one_hop(headers: &mut HeaderMap) -> bool {
    let values = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named = values.flat_map(|value| value.split(',')).filter_map(|it| it.trim().parse().ok());
    let named: Vec<HeaderName> = named.collect();
    let upgrade = headers.get(UPGRADE).filter(|_| named.contains(&UPGRADE)).cloned();
    for name in named.iter().map(HeaderName::as_str).chain(OF_ONE_HOP) {
        headers.remove(name);
    }
    let Some(protocol) = upgrade else { return false };
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
    true
}

pub fn impersonate(
    headers: &mut HeaderMap,
    Grant { user, issuer, .. }: &Grant,
    peer: IpAddr,
    own_token: HeaderValue,
) -> Result<(), InvalidHeaderValue> {
    let is_of_identity =
        |name: &&HeaderName| OF_IDENTITY.iter().any(|start| name.as_str().starts_with(start));
    for name in Vec::from_iter(headers.keys().filter(is_of_identity).cloned()) {
        headers.remove(name);
    }
    let others =
        Vec::from_iter(protocols(headers).filter(|it| !it.starts_with(TOKEN_PROTOCOL))).join(", ");
    if headers.remove(SEC_WEBSOCKET_PROTOCOL).is_some() && !others.is_empty() {
        headers.insert(SEC_WEBSOCKET_PROTOCOL, others.try_into()?);
    }
    headers.insert(AUTHORIZATION, own_token);
    let mut add = |name: &'static str, value: &str| {
        HeaderValue::from_bytes(value.as_bytes()).map(|value| _ = headers.append(name, value))
    };
    add("impersonate-user", &user.name)?;
    user.uid.iter().try_for_each(|uid| add("impersonate-uid", &uid.to_string()))?;
    user.groups.iter().try_for_each(|group| add("impersonate-group", group))?;
    add(ISSUER_HEADER, issuer)?;
    add("x-forwarded-for", &peer.to_string())
}
