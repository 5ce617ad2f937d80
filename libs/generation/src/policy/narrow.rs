//! What counts of a faulty edit: all that can be read of it and takes access away.

use std::collections::{HashMap, HashSet};

use toml::{Table, Value};

use super::item::Item;
use super::names::NOBODY;

const LOGIN: &str = "login";
const SUDO: &str = "sudo";
const AUTHORITY: &str = "ssh_authority";
const SUBJECTS: [&str; 3] = ["user", "group", "netgroup"];

/// Gives `old` without the grants that `edited` has dropped, and with the denials that it has added.
/// With `keeps_logins`, no rule that allows a login goes. Neither text has to be a sound item.
pub fn narrowed(old: &str, edited: &str, keeps_logins: bool) -> String {
    let (Ok(before), Ok(new)) = (old.parse::<Table>(), edited.parse::<Table>()) else {
        return old.into();
    };
    let (mut sudo, mut login) = (rules(&before, SUDO), rules(&before, LOGIN));
    let (new_sudo, new_login) = (rules(&new, SUDO), rules(&new, LOGIN));
    let [kept_sudo, kept_login] = [&new_sudo, &new_login]
        .map(|all| HashSet::<_>::from_iter(all.iter().map(Value::to_string)));
    // Merely leaving it out could uncover a wider rule of a lower priority.
    for rule in sudo
        .iter_mut()
        .filter(|it| !kept_sudo.contains(&it.to_string()))
        .filter_map(Value::as_table_mut)
    {
        rule.retain(|key, _| SUBJECTS.contains(&key));
        rule.insert("exist".into(), false.into());
    }
    // A key that has leaked must not stay trusted for a typo elsewhere in its item.
    let (mut authorities, new_authorities) = (rules(&before, AUTHORITY), rules(&new, AUTHORITY));
    let (removed, kept): (Vec<_>, Vec<_>) =
        new_authorities.iter().partition(|it| is_off(it, "exist"));
    authorities
        .retain(|rule| is_off(rule, "exist") || kept.iter().any(|it| blob(it) == blob(rule)));
    if ["select", "priority"].iter().all(|key| before.get(*key) == new.get(*key)) {
        for rule in removed.into_iter().filter(|it| is_sound(AUTHORITY, it)) {
            match authorities.iter_mut().find(|it| blob(it) == blob(rule)) {
                Some(old) => *old = rule.clone(),
                None => authorities.push(rule.clone()),
            }
        }
        replace(&mut sudo, new_sudo.iter().filter(|it| is_off(it, "exist") && is_sound(SUDO, it)));
        let was_limited = login.iter().any(allows);
        let denials = new_login.iter().filter(|it| is_off(it, "allow") && !is_off(it, "exist"));
        let denials = denials.filter(|it| is_sound(LOGIN, it));
        // A rule that cannot be read may be the one that still allows her.
        let is_whole = new.contains_key(LOGIN) && new_login.iter().all(|it| is_sound(LOGIN, it));
        if is_whole && !keeps_logins {
            login.retain(|rule| !allows(rule) || kept_login.contains(&rule.to_string()));
        }
        replace(&mut login, denials);
        if was_limited && !login.iter().any(allows) {
            login.push(toml::toml! { user = NOBODY allow = true }.into());
        }
    }
    let mut after = before.clone();
    for (kind, all) in [(LOGIN, login), (SUDO, sudo), (AUTHORITY, authorities)] {
        if all != rules(&before, kind) {
            after.insert(kind.into(), all.into());
        }
    }
    if after == before { old.into() } else { after.to_string() }
}

/// The denials of a new item that is faulty, if it is clear which nodes it selects.
pub fn denials_of(text: &str) -> Option<String> {
    let mut head = text.parse::<Table>().ok()?;
    head.retain(|key, _| ![LOGIN, SUDO, AUTHORITY].contains(&key));
    // An unknown key may be a mistyped `select`.
    Item::parse("", "", &head.to_string()).ok()?;
    head.retain(|key, _| ["select", "priority"].contains(&key));
    let head = head.to_string();
    Some(narrowed(&head, text, true)).filter(|it| *it != head)
}

fn rules(item: &Table, kind: &str) -> Vec<Value> {
    item.get(kind).and_then(Value::as_array).cloned().unwrap_or_default()
}

fn blob(authority: &Value) -> Option<&str> {
    authority.get("key")?.as_str()?.split_whitespace().nth(1)
}

fn is_off(rule: &Value, key: &str) -> bool {
    rule.get(key).and_then(Value::as_bool) == Some(false)
}

fn allows(rule: &Value) -> bool {
    !is_off(rule, "allow") && !is_off(rule, "exist")
}

fn is_sound(kind: &str, rule: &Value) -> bool {
    let alone = Table::from_iter([(kind.into(), vec![rule.clone()].into())]);
    Item::parse("", "", &alone.to_string()).is_ok()
}

/// Each of `new` takes the place of any rule for its subject.
fn replace<'a>(all: &mut Vec<Value>, new: impl Iterator<Item = &'a Value>) {
    let subject = |rule: &Value| SUBJECTS.map(|key| rule.get(key).map(Value::to_string));
    let mut places = HashMap::<_, _>::from_iter(all.iter().map(subject).zip(0..));
    for rule in new {
        let at = *places.entry(subject(rule)).or_insert(all.len());
        if at < all.len() { all[at] = rule.clone() } else { all.push(rule.clone()) }
    }
}
