//! Getting new tokens by a refresh, the code flow or the device flow.

use std::thread::sleep;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Error, Result, anyhow, ensure};
use jsonwebtoken::dangerous::insecure_decode_claims;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    DeviceAuthorizationUrl, EndpointNotSet, EndpointSet, ErrorResponse, ExtraTokenFields,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope,
    StandardDeviceAuthorizationResponse, StandardRevocableToken, StandardTokenResponse,
    TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::browser::{self, Callback};
use crate::provider::Provider;
use crate::settings::{Flow, secure};
use crate::terminal::tell;

/// How long a user has to log in.
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
struct OfOpenId {
    id_token: Option<String>,
}

impl ExtraTokenFields for OfOpenId {}

impl fmt::Debug for OfOpenId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(a token)")
    }
}

type Reply = StandardTokenResponse<OfOpenId, BasicTokenType>;

type Client = oauth2::Client<
    BasicErrorResponse,
    Reply,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

#[derive(Default)]
pub struct Tokens {
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
}

impl From<Reply> for Tokens {
    fn from(reply: Reply) -> Self {
        let refresh_token = reply.refresh_token().map(|token| token.secret().clone());
        Self { id_token: reply.extra_fields().id_token.clone(), refresh_token }
    }
}

/// It gives no tokens if the issuer has ended the session, and an error if it may not have.
pub fn refresh(provider: &Provider<'_>, old: &str) -> Result<Tokens> {
    let token = RefreshToken::new(old.into());
    match client(provider)?.exchange_refresh_token(&token).request(&provider.http()) {
        Ok(reply) => {
            let Tokens { id_token, refresh_token } = reply.into();
            Ok(Tokens { id_token, refresh_token: refresh_token.or(Some(old.into())) })
        }
        Err(RequestTokenError::ServerResponse(refusal))
            if !["server_error", "temporarily_unavailable"].contains(&refusal.error().as_ref()) =>
        {
            tell(&format!("The session at {} has ended: {refusal}", provider.settings.issuer));
            Ok(Tokens::default())
        }
        Err(error) => Err(explained(error).context("refreshing the token")),
    }
}

pub fn log_in(provider: &Provider<'_>) -> Result<Tokens> {
    let has_device_flow = provider.discovery.device_authorization_endpoint.is_some();
    let tokens = match provider.settings.flow {
        Flow::Device => by_device(provider),
        Flow::Auto if has_device_flow && !browser::is_at_hand() => by_device(provider),
        Flow::Auto | Flow::Code => by_code(provider),
    }?;
    ensure!(tokens.id_token.is_some(), "the issuer gave no ID token");
    Ok(tokens)
}

fn by_code(provider: &Provider<'_>) -> Result<Tokens> {
    let endpoint = provider.discovery.authorization_endpoint.as_ref();
    let endpoint = secure(endpoint.context("the issuer has no code flow; try --flow device")?)?;
    let callback =
        Callback::listen(provider.settings.redirect_url.clone(), provider.settings.port)?;
    let client = client(provider)?
        .set_auth_uri(AuthUrl::from_url(endpoint))
        .set_redirect_uri(RedirectUrl::new(callback.address())?);
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let nonce = CsrfToken::new_random().into_secret();
    let mut request = client
        .authorize_url(CsrfToken::new_random)
        .add_scopes(provider.scopes().into_iter().map(Scope::new))
        .set_pkce_challenge(challenge)
        .add_extra_param("nonce", &nonce)
        // For a refresh token, Google asks for this, and the standard for the prompt.
        .add_extra_param("access_type", "offline");
    // Entra ID needs no prompt, and would ask for an administrator even after her consent for all.
    if provider.discovery.msgraph_host.is_none() {
        request = request.add_extra_param("prompt", "consent");
    }
    let (url, state) = request.url();
    tell(&format!("To log in, open this in a browser on this machine: {url}"));
    browser::open(&url);
    let code = AuthorizationCode::new(callback.wait_for_code(state.secret(), TIMEOUT)?);
    let reply = client.exchange_code(code).set_pkce_verifier(verifier).request(&provider.http());
    let tokens = Tokens::from(reply.map_err(explained)?);
    let is_ours = |token: &String| claims(token)["nonce"] == *nonce;
    ensure!(tokens.id_token.iter().all(is_ours), "the issuer's token is of another login");
    Ok(tokens)
}

fn by_device(provider: &Provider<'_>) -> Result<Tokens> {
    let endpoint = provider.discovery.device_authorization_endpoint.as_ref();
    let endpoint = secure(endpoint.context("the issuer has no device flow; try --flow code")?)?;
    let mut client =
        client(provider)?.set_device_authorization_url(DeviceAuthorizationUrl::from_url(endpoint));
    // Dex reads the client from the body alone, and would fail only after the user has logged in.
    let mut has_header_left =
        takes(provider, "client_secret_post") && provider.client_secret()?.is_some();
    if has_header_left {
        client = client.set_auth_type(AuthType::RequestBody);
    }
    let mut pkce = None::<(PkceCodeChallenge, PkceCodeVerifier)>;
    let started: StandardDeviceAuthorizationResponse = loop {
        let mut request =
            client.exchange_device_code().add_scopes(provider.scopes().into_iter().map(Scope::new));
        if let Some((challenge, _)) = &pkce {
            request = request
                .add_extra_param("code_challenge", challenge.as_str().to_owned())
                .add_extra_param("code_challenge_method", "S256");
        }
        let started = request.request(&provider.http());
        let refusal = if let Err(RequestTokenError::ServerResponse(it)) = &started {
            it.error().as_ref()
        } else {
            ""
        };
        match refusal {
            "invalid_client" if has_header_left => {
                (client, has_header_left) = (client.set_auth_type(AuthType::BasicAuth), false)
            }
            // No standard has PKCE in this flow, but Keycloak wants it for a client that is set to need it.
            "invalid_request" if pkce.is_none() => {
                pkce = Some(PkceCodeChallenge::new_random_sha256())
            }
            _ => break started.map_err(explained)?,
        }
    };
    let whole = started.verification_uri_complete().map(|url| url.secret());
    tell(&format!(
        "To log in, open {} in any browser, with the code {}",
        whole.unwrap_or(started.verification_uri()),
        started.user_code().secret()
    ));
    let timeout = Some(TIMEOUT.min(started.expires_in()));
    let mut request = client.exchange_device_access_token(&started);
    if let Some((_, verifier)) = pkce {
        request = request.add_extra_param("code_verifier", verifier.into_secret());
    }
    Ok(request.request(&provider.http(), sleep, timeout).map_err(explained)?.into())
}

/// Whether the issuer takes a secret in this way. Most that list no way take both.
fn takes(provider: &Provider<'_>, method: &str) -> bool {
    let listed = provider.discovery.token_endpoint_auth_methods_supported.as_ref();
    listed.is_none_or(|all| all.iter().any(|it| it == method))
}

/// Unverified, as is allowed for a token that came straight from its issuer over TLS.
pub fn claims(token: &str) -> Value {
    insecure_decode_claims(token).unwrap_or_default()
}

fn client(provider: &Provider<'_>) -> Result<Client> {
    let client = oauth2::Client::new(ClientId::new(provider.settings.client_id.clone()))
        .set_token_uri(TokenUrl::from_url(secure(&provider.discovery.token_endpoint)?));
    Ok(match provider.client_secret()? {
        Some(secret) if takes(provider, "client_secret_basic") => {
            client.set_client_secret(ClientSecret::new(secret))
        }
        Some(secret) => {
            client.set_client_secret(ClientSecret::new(secret)).set_auth_type(AuthType::RequestBody)
        }
        None => client.set_auth_type(AuthType::RequestBody),
    })
}

fn explained<T: ErrorResponse>(error: RequestTokenError<io::Error, T>) -> Error {
    match error {
        RequestTokenError::ServerResponse(refusal) => anyhow!("the issuer refuses: {refusal}"),
        RequestTokenError::Request(error) => error.into(),
        // The rest could quote a token.
        RequestTokenError::Parse(error, _) => {
            anyhow!("the issuer's reply is malformed at `{}`", error.path())
        }
        RequestTokenError::Other(why) => anyhow!(why),
    }
}
