//! Ending all of one user whom an operator names.

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::User;
use nsscache_common::access::{Door, Facts, Files};
use nsscache_common::record::{Record, Shutout};
use nsscache_common::{Escaped, Map, Places};

use super::ending::{Outcome, Reach, carry_out};
use super::neighbours;
use super::process::Proc;
use super::signals::CHASE;
use crate::Notes;
use crate::revoked::{Revoked, Standing, is_reserved, resolve};

/// `user` is a name, or else a uid.
pub fn end_user(
    user: &[u8],
    places: Places<'_>,
    dry_run: bool,
    notes: &dyn Notes,
) -> Result<Outcome> {
    let (files, proc, shown) = (Files::for_service(places), Proc::open()?, Escaped(user));
    let local = files.local().map_err(anyhow::Error::msg)?;
    ensure!(!local.has_user(user), "{shown} is a local account, whose processes we never end");
    let named = uid_of(user, &files);
    let Some(uid) = named.or_else(|| str::from_utf8(user).ok()?.parse().ok()) else {
        let nameless = proc.uids()?.into_iter().filter(|&it| resolve(it).is_none());
        let nameless = Vec::from_iter(nameless.map(|it| it.to_string())).join(", ");
        let hint = if nameless.is_empty() {
            nameless
        } else {
            format!(". These run here without a name: {nameless}")
        };
        bail!("{shown} is neither a user nor a recorded leaver here; give her uid{hint}");
    };
    ensure!(
        !is_reserved(uid) && !local.has_uid(uid),
        "uid {uid} is a local account's or nobody's, whose processes we never end"
    );

    let standing = Standing::new(places, Door::Session).ok();
    let mut holders = standing.as_ref().map_or(Ok(Vec::new()), |it| it.names_of(uid))?;
    holders.extend(resolve(uid));
    let name = if named.is_some() { user } else { holders.first().map_or(user, Vec::as_slice) };
    let against = |name: &[u8]| standing.as_ref()?.against(name).map(|it| it.to_string());
    let other = holders.iter().find(|it| *it != name && against(it).is_none());
    if let Some(other) = other {
        bail!(
            "{} has uid {uid} too and is not shut out, and their processes cannot be told apart",
            Escaped(other)
        );
    }
    let reason = against(name).unwrap_or_else(|| {
        if !holders.is_empty() {
            notes.warn(&format!(
                "{shown} is not shut out and can come back; see `nsscachectl deny`"
            ));
        }
        "an operator has asked for it".into()
    });
    let (user, all) =
        (Revoked { uid, name: name.into(), reason, is_by_hand: true }, proc.all(CHASE)?);
    ensure!(
        !neighbours::have_local_account(&all, uid),
        "uid {uid} is a local account's in another container"
    );
    let mut outcomes = [Outcome::planned(user, Reach::Everything, &all)];
    if !dry_run {
        carry_out(&mut outcomes, &proc, &all).context("some processes may have been ended")?;
    }
    let [outcome] = outcomes;
    Ok(outcome)
}

/// The machine's own answer counts first, since her processes have that uid.
fn uid_of(user: &[u8], files: &Files<'_>) -> Option<u32> {
    let resolved = || Some(User::from_name(str::from_utf8(user).ok()?).ok()??.uid.as_raw());
    let of_leaver = || Shutout::parse(&files.line(Map::Shutout, user).ok()?).ok()?.uid;
    resolved().or_else(|| Some(files.account(user).ok()??.uid)).or_else(of_leaver)
}
