//! OAuth's grant by client credentials (RFC 6749, 4.4).

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use data_encoding::BASE64;
use nsscache_net::http::{self, Method, Request};
use url::{Url, form_urlencoded};

use super::reply::json_in;
use crate::config::Settings;
use crate::source::directory::integer;

/// A server need not say how long its token lasts. One that is refused is replaced in any case.
const USUAL_LIFE_SECONDS: u64 = 3600;

#[derive(Clone)]
pub struct Credentials {
    pub url: Url,
    /// Where the URL is set.
    place: String,
    id: String,
    secret: String,
    scope: Option<String>,
}

pub struct Grant<'a> {
    pub http: http::Client<'a>,
    credentials: Credentials,
    /// The last token, and when to get the next.
    last: RefCell<Option<(String, Instant)>>,
    /// Whether the server wants the secret in a header.
    is_basic: Cell<bool>,
}

impl Credentials {
    /// `source` starts the keys, and `url` is what the key `url_key` comes to.
    pub fn read(
        settings: &Settings<'_>,
        source: &str,
        (url, url_key): (Url, &str),
        scope: Option<&str>,
    ) -> Result<Self> {
        let (id, key) = (format!("{source}_client_id"), format!("{source}_client_secret"));
        let secret = settings.secret(&key, &format!("NSSCACHE_{}", key.to_uppercase()))?;
        let missing = || format!("{} is not set, nor its file or variable", settings.place(&key));
        Ok(Self {
            url,
            place: settings.place(url_key),
            id: settings.required(&id)?.into(),
            secret: secret.with_context(missing)?.trim().into(),
            scope: scope.map(String::from),
        })
    }
}

impl<'a> Grant<'a> {
    pub fn new(http: http::Client<'a>, credentials: &Credentials) -> Result<Self> {
        let Credentials { url, place, .. } = credentials;
        let is_safe = !http.travels_in_the_clear(url);
        ensure!(is_safe, "{place}: the client's secret would travel without TLS; use https://");
        Ok(Self {
            http,
            credentials: credentials.clone(),
            last: None.into(),
            is_basic: false.into(),
        })
    }

    pub fn token(&self) -> Result<String> {
        let last = self.last.take().filter(|(_, due)| Instant::now() < *due);
        let (token, due) = last.map_or_else(|| self.ask(), Ok)?;
        self.last.replace(Some((token.clone(), due)));
        Ok(token)
    }

    pub fn forget(&self) {
        self.last.take();
    }

    fn ask(&self) -> Result<(String, Instant)> {
        let (Credentials { url, id, secret, scope, .. }, start) =
            (&self.credentials, Instant::now());
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(scope.iter().map(|it| ("scope", it)));
        let pair = [id, secret]
            .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
        let basic = format!("Basic {}", BASE64.encode(pair.join(":").as_bytes()));
        let mut headers = vec![("Content-Type", "application/x-www-form-urlencoded")];
        if self.is_basic.get() {
            headers.push(("Authorization", &basic));
        } else {
            form.append_pair("client_id", id).append_pair("client_secret", secret);
        }
        let (form, purpose) = (form.finish(), &format!("getting a token from {url}"));
        let (method, body) = (Method::POST, Some(form.as_bytes()));
        let request = Request { method, body, purpose, ..Request::get(url, &headers) };
        let reply = self.http.send(&request, |reply| match json_in(&reply)? {
            Err(rejection) if ![400, 401].contains(&rejection.status) => {
                Err(Error::from(rejection).into())
            }
            outcome => Ok(outcome),
        })?;
        let reply = match reply {
            // A client is registered for one of the two ways, and no server says which.
            Err(it) if it.code == "invalid_client" && !self.is_basic.replace(true) => {
                return self.ask();
            }
            reply => reply.context(purpose.clone())?,
        };
        let token = reply["access_token"].as_str().filter(|it| !it.contains(char::is_control));
        let token = token.with_context(|| format!("{purpose}: the reply has no access_token"))?;
        // Entra ID's first endpoints send it as text.
        let life = integer(reply["expires_in"].to_string().trim_matches('"').as_bytes());
        let life = life.and_then(|it| it.try_into().ok()).unwrap_or(USUAL_LIFE_SECONDS);
        Ok((token.into(), start + Duration::from_secs(life.min(USUAL_LIFE_SECONDS)).mul_f32(0.9)))
    }
}
