//! Getting a current token with as little as will do: the stored one, a refresh, or a login.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::flows::{self, Tokens};
use crate::provider::Provider;
use crate::settings::Settings;
use crate::store::{Lock, Store, Stored};
use crate::terminal::tell;

/// So that a token does not expire on its way.
const MARGIN_SECONDS: u64 = 30;

const MAX_LIFE_SECONDS: u64 = 366 * 24 * 60 * 60;

pub struct Session<'a> {
    pub settings: &'a Settings,
    /// What a user is told to run.
    pub login_command: &'a str,
}

pub struct Token {
    pub id_token: String,
    /// When to get the next, in seconds since 1970 by this machine's clock.
    pub renew_at: u64,
}

impl Session<'_> {
    /// Fails unless the settings lead to an issuer.
    pub fn check(&self) -> Result<()> {
        Provider::discover(self.settings)?.client_secret().map(drop)
    }

    pub fn token(&self, may_log_in: bool) -> Result<Token> {
        let Stored { id_token, renew_at, .. } = self.current(may_log_in)?;
        let id_token = id_token.context("the issuer gave no ID token")?;
        Ok(Token { id_token, renew_at: renew_at.min(now() + MAX_LIFE_SECONDS) })
    }

    /// Whether [`Self::token`] may have to wait for another command's user.
    pub fn has_open_login(&self) -> bool {
        Store::open(self.settings).and_then(|it| it.read()).is_ok_and(|it| it.is_login_open)
    }

    /// Logs in anew, whatever is stored.
    pub fn log_in(&self) -> Result<()> {
        let store = Store::open(self.settings)?;
        let lock = store.lock()?;
        by_login(&Provider::discover(self.settings)?, &store, &lock)?;
        tell(&format!("Logged in at {}.", self.settings.issuer));
        Ok(())
    }

    pub fn log_out(&self) -> Result<()> {
        Store::open(self.settings)?.clear()
    }

    fn current(&self, may_log_in: bool) -> Result<Stored> {
        let Self { settings, login_command } = self;
        let is_current = |stored: &Stored| stored.id_token.is_some() && now() < stored.renew_at;
        let store = Store::open(settings)?;
        let stored = store.read()?;
        if is_current(&stored) {
            return Ok(stored);
        }
        let lock = store.lock()?;
        let mut stored = store.read()?;
        if is_current(&stored) {
            return Ok(stored);
        }
        if let Some(token) = &stored.refresh_token {
            let provider = Provider::discover(settings)?;
            stored = keep(flows::refresh(&provider, token)?, &provider, &store, &lock)?;
            if stored.id_token.is_some() {
                return Ok(stored);
            }
        }
        ensure!(may_log_in, "not logged in at {}; run `{login_command}`", settings.issuer);
        // Or each that has waited would open a tab of its own.
        ensure!(
            !(lock.has_waited && stored.is_login_open),
            "the login that another command began was not finished; run `{login_command}`"
        );
        by_login(&Provider::discover(settings)?, &store, &lock)
    }
}

fn by_login(provider: &Provider<'_>, store: &Store, lock: &Lock) -> Result<Stored> {
    let mut stored = store.read()?;
    stored.is_login_open = true;
    store.write(&mut stored, lock)?;
    keep(flows::log_in(provider)?, provider, store, lock)
}

/// The refresh token is kept whatever the other is like, since the one before it is spent.
fn keep(tokens: Tokens, provider: &Provider<'_>, store: &Store, lock: &Lock) -> Result<Stored> {
    let life = tokens.id_token.as_ref().map(|token| life_of(token, provider)).transpose();
    let mut stored = Stored::default();
    stored.refresh_token = tokens.refresh_token;
    if let Ok(Some(life)) = life {
        stored.id_token = tokens.id_token;
        stored.renew_at = now() + life - MARGIN_SECONDS.min(life / 2);
    }
    store.write(&mut stored, lock)?;
    life.map(|_| stored)
}

fn life_of(token: &str, provider: &Provider<'_>) -> Result<u64> {
    let (claims, settings) = (flows::claims(token), provider.settings);
    let audience = Value::from(&*settings.client_id);
    let is_for_us = claims["aud"] == audience
        || claims["aud"].as_array().is_some_and(|all| all.contains(&audience));
    ensure!(
        claims["iss"] == *settings.issuer && is_for_us,
        "the ID token is of another issuer, or for another client"
    );
    let end = claims["exp"].as_f64().context("the ID token has no end")?;
    let start = claims["iat"].as_f64().map(|it| it as u64);
    Ok(time_left(start, end as u64, provider.time.get(), now()).min(MAX_LIFE_SECONDS))
}

/// By the issuer's own clock, since this machine's may be off. A token's start may be dated back, as Entra ID does.
fn time_left(start: Option<u64>, end: u64, of_issuer: Option<u64>, ours: u64) -> u64 {
    let mut clocks = of_issuer.into_iter().chain([ours]);
    let plausible = clocks.find(|now| (start.unwrap_or(0)..end).contains(now));
    plausible.or(start).map_or(0, |now| end.saturating_sub(now))
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_token_lasts_from_the_issuers_time_or_else_from_ours_or_else_from_its_start() {
        let left = |of_issuer, ours| super::time_left(Some(700), 4600, of_issuer, ours);
        assert_eq!([left(Some(1000), 800), left(Some(1000), 9999), left(None, 1000)], [3600; 3]);
        assert_eq!([left(None, 9999), left(Some(1), 1)], [3900; 2]);
    }
}
