//! Locks that cannot be read, that vanish, or that only new settings bring.

use anyhow::{Result, ensure};
use nsscache_common::Map;
use nsscache_generation::guard::{Batch, Guard, Kind, Subject};

use super::restore::{HeldUsers, expiry};
use crate::progress::Summary;
use crate::resolve::ledger::Holder;
use crate::resolve::rules::DirectoryRules;
use crate::source::directory::{Age, User};
use crate::source::reasons::{self, ACCOUNT_ENABLED, ALLOW_HIDDEN, HIDDEN};

const DAY: u64 = 86_400;

/// A holder, and the position of her entry.
type Served<'a> = (&'a Holder, usize);

/// Gives the names of the users whose locks have ended.
pub(super) fn hold_locks(
    users: &mut HeldUsers<'_, '_>,
    own: &DirectoryRules<'_>,
    guard: &mut Guard,
) -> Result<Vec<Vec<u8>>> {
    let served =
        Vec::from_iter(users.entries.of(own).filter_map(|(_, holder, at)| Some((holder, at?))));
    hold_hidden(users, own, &served, guard)?;
    hold_configured(users, own, &served, guard)?;
    Ok(hold_vanished(users, own, &served, guard))
}

/// One user whose lock cannot be read is shut out. Many at once are a right that was lost.
fn hold_hidden(
    users: &mut HeldUsers<'_, '_>,
    own: &DirectoryRules<'_>,
    served: &[Served<'_>],
    guard: &mut Guard,
) -> Result<()> {
    let (all, last) = (&mut users.entries.all, users.last);
    let its = all.iter().filter(|it| it.claim.rank == own.rank && !it.claim.name.is_empty());
    let (count, hiding) = (its.clone().count(), its.filter(|it| it.hidden_lock.is_some()));
    // The bind account may still be shown its own.
    let is_most = hiding.clone().count() > (count / 2).max(usize::from(count > 1));
    let objection = hiding.clone().next().filter(|_| is_most).map(|user| {
        let (label, lock) = (user.claim.label("user"), user.hidden_lock.unwrap_or_default());
        let advice = match lock {
            ACCOUNT_ENABLED => "give the application the right User.Read.All".into(),
            _ => format!("let the bind account read that, or set {ALLOW_HIDDEN}"),
        };
        format!("{label} shows no {lock}, nor do most others, so disabled users would be let in; {advice}")
    });
    let is_first = users.inputs.previous.text(Map::Passwd).is_empty() && served.is_empty();
    ensure!(objection.is_none() || !is_first, "refused: {}", objection.unwrap_or_default());

    let is_hidden = |user: &User| user.hidden_lock.is_some() && user.disabled.is_none();
    let hidden = served
        .iter()
        .filter(|(it, at)| is_hidden(&all[*at]) && last.why_disabled(&it.name).is_none());
    let (subject, before) =
        (Subject::new(own.key(), Map::Passwd, Kind::HiddenLock), || served.len());
    let held = guard
        .judge(Batch { objection, ..Batch::new(subject, hidden.map(|it| &*it.0.name), &before) });
    let mut summary = Summary::of("user");
    for user in all.iter_mut().filter(|it| it.claim.rank == own.rank && is_hidden(it)) {
        if !held.contains(&*user.claim.name) {
            summary.add("shut out, since the bind account is not shown its lock", || {
                user.claim.label("user")
            });
            user.disabled = Some(last.why_disabled(&user.claim.name).unwrap_or(HIDDEN));
        }
    }
    summary.report(users.inputs.progress);
    Ok(())
}

/// Once such an entry changes, its lock counts as the directory's own word.
fn hold_configured(
    users: &mut HeldUsers<'_, '_>,
    own: &DirectoryRules<'_>,
    served: &[Served<'_>],
    guard: &mut Guard,
) -> Result<()> {
    let subject = Subject::new(own.key(), Map::Passwd, Kind::ConfiguredLock);
    let is_new = users.merged.is_reconfigured(own.rank, Map::Passwd);
    let filter = own.config.settings(Map::Passwd).get("ldap_disabled_filter");
    // Such a filter locks whoever lacks something, as all do once their group is renamed.
    let locks_all = filter.is_some_and(|it| it.contains('!'))
        && served.iter().all(|it| users.entries.all[it.1].disabled.is_some());
    let is_new = is_new || locks_all;
    if !is_new && !guard.has_hold(&subject) {
        return Ok(());
    }
    let zero_is_never =
        own.config.settings(Map::Shadow).switch("shadow_expire_zero_is_never", false)?;
    let today = i32::try_from(users.inputs.read_at / DAY)?;
    let has_expired = |holder: &Holder, user: &User| {
        let day = expiry(users.present(&user.claim.origin).shadow);
        day.is_some_and(|day| day <= today && (day != 0 || !zero_is_never))
            && expiry(users.last.user(&holder.name).shadow.as_ref()).is_none_or(|day| day > today)
    };
    let is_configured = |&&(holder, at): &&Served<'_>| {
        let user = &users.entries.all[at];
        (is_new || guard.holds(&subject, &holder.name))
            && user.claim.age != Age::Changed
            && users.last.why_disabled(&holder.name).is_none()
            && if user.disabled.is_some() {
                user.is_lock_configured
            } else {
                has_expired(holder, user)
            }
    };
    let locked = Vec::from_iter(served.iter().filter(is_configured));
    let objection =
        (locks_all && locked.len() > 1).then(|| "ldap_disabled_filter would lock all".into());
    let (names, before) = (locked.iter().map(|it| &*it.0.name), || served.len());
    let held = guard.judge(Batch { objection, ..Batch::new(subject, names, &before) });
    for &(holder, at) in locked.into_iter().filter(|it| held.contains(&*it.0.name)) {
        let user = &mut users.entries.all[at];
        if user.disabled.take().is_none() {
            let origin = user.claim.origin.clone();
            users.restore_shadow(origin, users.last.user(&holder.name).shadow);
        }
    }
    Ok(())
}

/// An unlock that only leaves the attribute out looks just like a lost right to read it.
fn hold_vanished(
    users: &mut HeldUsers<'_, '_>,
    own: &DirectoryRules<'_>,
    served: &[Served<'_>],
    guard: &mut Guard,
) -> Vec<Vec<u8>> {
    let (all, last) = (&mut users.entries.all, users.last);
    let has_locks = last.disabled().next().is_some();
    let locked = served
        .iter()
        .filter(|_| has_locks)
        .filter_map(|&(it, at)| Some((&*it.name, at, last.why_disabled(&it.name)?)));
    let locked = Vec::from_iter(locked);
    let open = Vec::from_iter(locked.iter().filter(|it| all[it.1].disabled.is_none()));
    let vanished =
        Vec::from_iter(open.iter().filter(|it| !reasons::is_ended_by(it.2, all[it.1].shown_locks)));
    let is_hidden = vanished
        .iter()
        .any(|it| reasons::is_an_attribute(it.2) && all[it.1].claim.age == Age::Unchanged);
    let (subject, before) =
        (Subject::new(own.key(), Map::Passwd, Kind::VanishedLock), || locked.len());
    let held = guard.judge(Batch {
        objection: is_hidden.then(|| "a lock has left an entry that has not changed".into()),
        ..Batch::new(subject, vanished.iter().map(|it| it.0), &before)
    });
    let (held, open): (Vec<_>, Vec<_>) = open.into_iter().partition(|it| held.contains(it.0));
    held.into_iter().for_each(|&(_, at, why)| all[at].disabled = Some(why));
    open.into_iter().map(|it| it.0.to_vec()).collect()
}
