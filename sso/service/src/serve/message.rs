//! Reading a request, and making a reply.

use std::time::Duration;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use tokio::time::timeout;

/// For the handshake, for the head of the first request, and for a body that is read whole.
pub const TIMEOUT: Duration = Duration::from_secs(10);

const MAX_BODY_BYTES: usize = 128 << 10;

pub type Reply = Response<BoxBody<Bytes, hyper::Error>>;

/// Why a request gets no decision.
pub type Fault = (StatusCode, &'static str);

pub async fn read_body(body: Incoming) -> Result<Bytes, Fault> {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than the limit of 128 KiB");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large);
    }
    match timeout(TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large),
        Ok(Err(_)) => Err((StatusCode::BAD_REQUEST, "the body is cut short")),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, "the body took longer than the limit of 10 s")),
    }
}

pub fn reply(status: StatusCode, kind: &'static str, body: Vec<u8>) -> Reply {
    let mut reply = Response::new(Full::from(body).map_err(|never| match never {}).boxed());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

pub fn plain(status: StatusCode, text: &str) -> Reply {
    reply(status, "text/plain; charset=utf-8", format!("{text}\n").into())
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
