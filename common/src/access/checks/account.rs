//! What the maps say of her account.

use crate::Map;
use crate::access::facts::or_empty;
use crate::access::request::Request;
use crate::access::state::{FEED_SHUT_OUT, listed_after};
use crate::access::verdict::{Outcome, Permission, Refusal, refuse};
use crate::clock::{day_of, seconds};
use crate::record::{Record, Shutout};

pub fn local_account<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    Ok(request.is_local().then_some(Permission::LocalAccount))
}

/// Shadow counts too, since another program may have written the maps.
pub fn shut_out<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    if request.is_local() && request.account()?.is_none() {
        return Ok(None);
    }
    // A later check refuses her if it cannot be read.
    let ahead = request.facts.denied().unwrap_or_default();
    for name in request.spellings()? {
        refuse(
            listed_after(ahead, FEED_SHUT_OUT).any(|it| it == name).then_some(Refusal::ShutOut),
        )?;
        let line = request.facts.line(Map::Shutout, &name);
        let has_map = line.is_ok();
        let listed = Shutout::parse(&or_empty(line)?).ok().map(|it| it.day);
        let in_shadow = match request.shadow_end(&name) {
            Err(error) if has_map || error.is_forbidden => None,
            end => or_empty(end)?.flatten(),
        };
        let mut days = listed.into_iter().chain(in_shadow);
        refuse(days.any(|day| day <= day_of(seconds(request.now))).then_some(Refusal::ShutOut))?;
    }
    Ok(None)
}

/// A faulty line or a capital letter must not turn a user of the directory into a guest.
pub fn not_in_maps<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let (Request { user, facts, .. }, account) = (request, request.account_in_required_map()?);
    if facts.line(Map::Shutout, user.name).is_err() {
        // A door without PAM behind it cannot pass over a shadow map that it may not read.
        or_empty(request.shadow_end(user.name))?;
    }
    or_empty(request.groups().map(drop))?;
    if account.is_some() {
        return Ok(None);
    }
    refuse(request.is_local().then_some(Refusal::LocalAccount))?;
    for name in request.spellings()? {
        let is_known = facts.account(&name)?.is_some()
            || request.shadow_end(&name).is_ok_and(|it| it.is_some());
        refuse((is_known || !user.may_be_guest).then_some(Refusal::NotInCache))?;
    }
    Ok(None)
}

pub fn not_in_shadow<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    let needs_line = request.account()?.is_some_and(|it| it.is_shadowed) && !request.is_local();
    let lacks_it = needs_line && matches!(request.shadow_end(request.user.name), Ok(None));
    refuse(lacks_it.then_some(Refusal::NotInShadow))
}

pub fn root<'a>(request: &Request<'a, '_>) -> Outcome<'a> {
    refuse(request.account()?.filter(|account| account.uid == 0).map(|_| Refusal::LocalAccount))
}
