//! The sudoers map: one line for each role, which means what the role means to sudo in LDAP.

mod options;
mod place;
mod syntax;

use std::cell::OnceCell;

use anyhow::{Context, Result, anyhow};
use foldhash::{HashMap, HashSet};
use nsscache_common::access::names::folded;
use nsscache_common::record::{SudoRule, lines};
use nsscache_common::{Escaped, Map};
use nsscache_generation::guard::{Guard, Names};
use nsscache_generation::sudoers::{
    Refused, Visudo, is_a_condition, role_of, why_broken, withhold, without_refused,
};
use percent_encoding::percent_decode;

use super::names::meanings;
use crate::progress::Summary;
use crate::resolve::ledger::{AccountTable, RestrictionKind, Review};
use crate::resolve::{Inputs, Users, hold_older, rank_of_origin};
use crate::source::directory::{Age, SudoRole, User, label};
use crate::source::list::List;
use crate::source::locks::generalized_time;
pub use place::in_their_place;
use syntax::{mark_of, negation};

type Meanings<'a> = HashMap<Vec<u8>, Vec<&'a [u8]>>;

/// What the rules depend on, beside the roles themselves.
#[derive(Default)]
pub struct RoleFacts {
    pub named: Names,
    /// When the next role that waits for its start begins.
    pub next_start: Option<u64>,
}

impl RoleFacts {
    pub fn of(roles: &[SudoRole], now: u64) -> Self {
        let named = roles.iter().flat_map(|it| it.users.iter()).map(|it| negation(it).1.into());
        let starts = roles.iter().filter_map(|it| u64::try_from(awaited_start(it)?).ok());
        Self { named: named.collect(), next_start: starts.filter(|&it| it > now).min() }
    }
}

/// Some releases of sudo go by the end alone, where a rule has a start too.
fn awaited_start(role: &SudoRole) -> Option<i64> {
    role.not_before.iter().min().and_then(generalized_time).filter(|_| !role.not_after.is_empty())
}

struct Writer<'a> {
    inputs: &'a Inputs<'a>,
    users: &'a Users<'a>,
    /// The users, and the groups after `%`, whom no role may name. sudo ignores their case.
    barred: HashSet<Vec<u8>>,
    /// The names map, and whom each name in it means.
    names: (&'a [u8], OnceCell<Meanings<'a>>),
    /// The groups that get no line, after `%`.
    skipped_groups: HashSet<Vec<u8>>,
    summary: Summary,
    lines: Vec<Vec<u8>>,
    failures: Vec<String>,
}

/// Also gives the faults of the roles that deny something. Any other is only a warning.
pub fn render(
    inputs: &Inputs<'_>,
    users: &Users<'_>,
    (fetched, groups, names): (&[SudoRole], &AccountTable, &[u8]),
    (review, guard): (&Review, &mut Guard),
    visudo: Visudo<'_>,
) -> (Vec<u8>, Vec<String>) {
    let (barred, summary) = (barred(inputs, users, groups), Summary::of("value"));
    let faulty = groups.skipped_origins();
    let served = HashSet::from_iter(
        groups.holders.iter().filter(|it| !faulty.contains(&*it.origin)).map(|it| &*it.name),
    );
    let skipped =
        groups.restricted(RestrictionKind::Skipped).filter(|it| !served.contains(&*it.name));
    let skipped_groups = skipped.map(|it| [b"%", &*it.name].concat()).collect();
    let names = (names, OnceCell::new());
    let mut writer = Writer {
        inputs,
        users,
        barred,
        names,
        skipped_groups,
        summary,
        lines: Vec::new(),
        failures: Vec::new(),
    };
    let (old, mut older) = (inputs.previous.text(Map::Sudoers), Vec::new());
    let older_marks =
        HashSet::from_iter(fetched.iter().filter(|it| it.age == Age::Older).map(mark_of));
    // Roles of one name share their last lines, which the first of them gets.
    let mut restored = HashSet::default();
    for (role, has_order) in in_order(fetched) {
        let first = writer.lines.len();
        writer.add(role, has_order);
        let (first, mark) = (first.min(writer.lines.len()), mark_of(role));
        if !older_marks.contains(&mark) {
            continue;
        }
        let is_first = restored.insert(mark.clone());
        let last = lines(old).filter(|line| is_first && role_of(line) == Some(&mark));
        let last = Vec::from_iter(last.map(Vec::from));
        let only_denies =
            is_first && last.is_empty() && role.commands.iter().all(syntax::is_denial);
        if writer.lines[first..] != last && !(only_denies && denies(role)) {
            older.push(role.name.to_vec());
            writer.lines.splice(first.., last);
        }
    }
    older.extend(keep_lacking(&mut writer.lines, old, review));
    hold_older(guard, "", Map::Sudoers, older.iter().map(Vec::as_slice));
    writer.summary.report(inputs.progress);
    writer.checked_text(fetched, visudo)
}

/// Puts back the roles that the server has yet to get, each after the one that it followed, since of
/// two lines the later wins. Gives their names.
fn keep_lacking(new: &mut Vec<Vec<u8>>, old: &[u8], review: &Review) -> Vec<Vec<u8>> {
    let old = Vec::from_iter(lines(old).filter_map(|line| Some((role_of(line)?, line))));
    let mut names = Vec::new();
    for (at, (mark, line)) in old.iter().enumerate() {
        let name = Vec::from_iter(percent_decode(mark));
        if review.lacks(Map::Sudoers, &name) {
            let place_of = |mark| new.iter().rposition(|it| role_of(it) == Some(mark));
            let after = old[..at].iter().rev().find_map(|(mark, _)| place_of(*mark));
            new.insert(after.map_or(0, |it| it + 1), line.to_vec());
            names.push(name);
        }
    }
    names
}

fn is_defaults(role: &SudoRole) -> bool {
    role.name.eq_ignore_ascii_case(b"defaults")
}

fn denies(role: &SudoRole) -> bool {
    role.commands.iter().any(syntax::is_denial)
}

/// Of two lines sudo takes the later. Where LDAP leaves the order open, a denial wins, and so a role
/// whose order is no number comes last. Each comes with whether its order is one.
fn in_order(fetched: &[SudoRole]) -> Vec<(&SudoRole, bool)> {
    let number = |text| str::from_utf8(text).ok()?.trim().parse::<f64>().ok();
    let mut roles = Vec::from_iter(fetched.iter().map(|role| {
        (
            role.order.as_deref().map_or(Some(0.0), number),
            (denies(role), &role.name, &role.origin),
            role,
        )
    }));
    let rank = |order: Option<f64>| order.unwrap_or(f64::INFINITY);
    roles.sort_by(|a, b| rank(a.0).total_cmp(&rank(b.0)).then(a.1.cmp(&b.1)));
    roles.dedup_by_key(|(.., role)| &role.origin);
    roles.sort_by_key(|(.., role)| !is_defaults(role));
    roles.into_iter().map(|(order, _, role)| (role, order.is_some())).collect()
}

/// The names that would mean somebody else than the first directory does.
fn barred(inputs: &Inputs<'_>, users: &Users<'_>, groups: &AccountTable) -> HashSet<Vec<u8>> {
    let is_foreign = |rank| !inputs.rules[0].may_name(rank);
    let (foreign, own): (Vec<_>, Vec<_>) =
        users.accepted.iter().partition(|it| is_foreign(it.claim.rank));
    let mut barred = HashSet::from_iter(foreign.iter().flat_map(|User { claim, .. }| {
        [claim.name.to_ascii_lowercase(), format!("#{}", claim.id.unwrap_or(-1)).into()]
    }));
    // A primary gid needs no group.
    let of_groups = groups.holders.iter().map(|group| group.id.map(i64::from));
    let known: HashSet<_> = own.iter().map(|user| user.gid).chain(of_groups).collect();
    let unknown = foreign.iter().filter(|user| !known.contains(&user.gid));
    barred.extend(unknown.filter_map(|user| Some(format!("%#{}", user.gid?).into())));
    for group in &groups.holders {
        if rank_of_origin(inputs.rules, &group.origin).is_some_and(is_foreign) {
            barred.insert([b"%", &*group.name.to_ascii_lowercase()].concat());
            barred.extend(group.id.map(|gid| format!("%#{gid}").into()));
        }
    }
    barred
}

impl Writer<'_> {
    fn add(&mut self, role: &SudoRole, has_order: bool) {
        let rules = match has_order {
            true if is_defaults(role) => Ok(self.defaults(role)),
            true => self.rules(role),
            false => Err(anyhow!("its sudoOrder is no number")),
        };
        let marked = |rule: Vec<u8>| [&rule, SudoRule::MARK, &mark_of(role), b"\n"].concat();
        match rules {
            Ok(rules) => self.lines.extend(rules.into_iter().map(marked)),
            Err(why) => {
                self.skip(role, &format!("{why:#}"));
                // A name that cannot be written may mean anybody.
                let users = role.users.iter().map(|it| syntax::name(it).unwrap_or(b"ALL".into()));
                let users = Vec::from_iter(users.filter(|_| denies(role)));
                withhold(&mut self.lines, &Vec::from_iter(users.iter().map(Vec::as_slice)));
            }
        }
    }

    /// Leaves out what visudo refuses. Each node asks its own visudo too.
    fn checked_text(mut self, fetched: &[SudoRole], visudo: Visudo<'_>) -> (Vec<u8>, Vec<String>) {
        // A condition of one role has to outlast another role that lifts it for the same user.
        self.lines.sort_by_key(|line| is_a_condition(line));
        let old = self.inputs.previous.text(Map::Sudoers);
        let (text, refused) = without_refused(&self.lines.concat(), visudo, old);
        if let Some(why) = (!refused.is_empty()).then(|| why_broken(visudo)).flatten() {
            self.failures.push(format!("no new sudo rule can be checked: {why:#}"));
        }
        for Refused { line, why } in refused {
            let role = fetched.iter().find(|role| role_of(&line) == Some(&mark_of(role)));
            role.into_iter().for_each(|role| self.skip(role, &why));
        }
        (text, self.failures)
    }

    fn skip(&mut self, role: &SudoRole, why: &str) {
        let role_label = label("role", &role.name, &role.origin);
        if denies(role) {
            self.failures.push(format!(
                "{role_label} denies a command, and cannot be written, so its users lose what the roles \
                 before it grant: {why}"
            ));
            return;
        }
        let part = if is_defaults(role) { "an option of " } else { "" };
        self.inputs.progress.warn(&format!("skipped {part}{role_label}: {why}"));
    }

    fn drop_value(&mut self, cause: &'static str, value: &[u8], role: &SudoRole) {
        let (value, role) = (Escaped(value), Escaped(&role.name));
        self.summary.add(cause, || format!("\"{value}\" of \"{role}\""));
    }

    fn defaults(&mut self, role: &SudoRole) -> Vec<Vec<u8>> {
        let mut rules = Vec::new();
        for option in role.options.iter() {
            match options::default(b"", option) {
                Ok(rule) => rules.push(rule),
                Err(why) => self.skip(role, &format!("{why:#}")),
            }
        }
        rules
    }

    fn rules(&mut self, role: &SudoRole) -> Result<Vec<Vec<u8>>> {
        let required =
            [("sudoUser", &role.users), ("sudoHost", &role.hosts), ("sudoCommand", &role.commands)];
        // Such a role matches nothing in LDAP either, so it withholds nothing.
        if let Some((attribute, _)) = required.iter().find(|(_, values)| values.is_empty()) {
            let role = label("role", &role.name, &role.origin);
            self.inputs.progress.warn(&format!("skipped {role}: it has no {attribute}"));
            return Ok(Vec::new());
        }
        let [excepted, also_denied] =
            [true, false].map(|is_negated| self.also_meant(role, is_negated));
        let named = Vec::from_iter(role.users.iter().filter(|user| self.may_name(user, role)));
        let users: List = named.iter().copied().chain(excepted.iter()).collect();
        let has_begun =
            awaited_start(role).is_none_or(|it| it <= self.inputs.read_at.cast_signed());
        let commands = role.commands.iter().filter(|it| syntax::can_match(it));
        let commands: List = commands.filter(|it| has_begun || syntax::is_denial(it)).collect();
        for command in role.commands.iter().filter(|it| !syntax::can_match(it)) {
            let cause = "dropped from roles, since a command needs its full path";
            self.drop_value(cause, command, role);
        }
        let denials: List = commands.iter().filter(|it| syntax::is_denial(it)).collect();
        // Another role may grant through a group to those whom this one may not name.
        let all: List = role.users.iter().chain(also_denied.iter()).collect();
        let for_all = (named.len() < role.users.iter().count()
            || !also_denied.is_empty()
            || !excepted.is_empty())
        .then_some((&all, &denials));
        let mut rules = Vec::from_iter([(&users, &commands)].into_iter().chain(for_all));
        rules.retain(|(users, commands)| !users.is_empty() && !commands.is_empty());
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        let (settings, unwritten) = options::of_role(role)?;
        let defaults = self.defaults_of_users(role, &users, unwritten)?;
        let hosts = list(&role.hosts, syntax::host).context("sudoHost")?;
        let rule = |(users, commands)| {
            let users = list(users, syntax::name).context("sudoUser")?;
            let commands = list(commands, syntax::command).context("sudoCommand")?;
            Ok([&users[..], b" ", &hosts, b" = ", &run_as(role)?, &settings, &commands].concat())
        };
        rules.into_iter().map(rule).chain(defaults.into_iter().map(Ok)).collect()
    }

    /// The uids of those whom the role's negated users, or its others, mean by names that sudo cannot see.
    fn also_meant(&self, role: &SudoRole, is_negated: bool) -> List {
        let wanted = role
            .users
            .iter()
            .map(negation)
            .filter(|it| it.0 == is_negated && (is_negated || denies(role)));
        let meant = wanted.filter_map(|(_, name)| {
            self.names.1.get_or_init(|| meanings(self.names.0)).get(&folded(name))
        });
        let uids = meant.flatten().filter_map(|name| self.users.named(name)?.claim.valid_id());
        let sign = if is_negated { "!" } else { "" };
        std::collections::BTreeSet::from_iter(uids)
            .iter()
            .map(|uid| format!("{sign}#{uid}"))
            .collect()
    }

    /// sudoers can tie these options to users, but then to no host and no time. So a role that has
    /// such limits keeps only those that ask more of its users.
    fn defaults_of_users(
        &mut self,
        role: &SudoRole,
        users: &List,
        options: Vec<&[u8]>,
    ) -> Result<Vec<Vec<u8>>> {
        let is_everywhere = role.hosts.iter().all(|host| host.trim_ascii() == b"ALL")
            && role.not_before.is_empty()
            && role.not_after.is_empty();
        let mut rules = Vec::new();
        for option in options.into_iter().filter(|_| !users.is_empty()) {
            let rule = options::default(
                &[b":", &list(users, syntax::name).context("sudoUser")?[..]].concat(),
                option,
            )?;
            if is_everywhere || is_a_condition(&rule) {
                rules.push(rule);
            } else {
                let cause = "dropped from roles, since sudoers cannot limit such an option to hosts or dates";
                self.drop_value(cause, option, role);
            }
        }
        Ok(rules)
    }

    /// A local account may have the name of an entry that is disabled or skipped.
    fn may_name(&mut self, value: &[u8], role: &SudoRole) -> bool {
        let ((is_negated, name), users) = (negation(value), self.users);
        if !is_negated && self.barred.contains(&name.to_ascii_lowercase()) {
            let cause = "dropped from roles, since another directory has it; may_name_users_of can allow that";
            self.drop_value(cause, name, role);
            return false;
        }
        if !is_negated
            && self.skipped_groups.contains(name)
            && !role.commands.iter().all(syntax::is_denial)
        {
            self.drop_value("granted nothing, since that group is skipped", name, role);
        }
        let is_active = users.named(name).map(|user| user.disabled.is_none());
        is_negated || is_active.unwrap_or(!users.skipped_names.contains(name))
    }
}

fn run_as(role: &SudoRole) -> Result<Vec<u8>> {
    // An empty value stands for the user herself, as no value does between brackets.
    let users: List = role.run_as_users.iter().filter(|it| !matches!(*it, b"" | b"\"\"")).collect();
    let users = list(&users, syntax::name).context("sudoRunAsUser")?;
    let groups = list(&role.run_as_groups, syntax::name).context("sudoRunAsGroup")?;
    Ok(match (role.run_as_users.is_empty(), groups.is_empty()) {
        (true, true) => Vec::new(),
        (false, true) => [b"(", &users[..], b") "].concat(),
        (_, false) => [b"(", &users[..], b" : ", &groups, b") "].concat(),
    })
}

/// In LDAP a negated value wins wherever it stands, and in a file only if it comes last.
fn list(values: &List, write: fn(&[u8]) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let written = |value| {
        let text = write(value).with_context(|| format!("\"{}\"", Escaped(value)))?;
        Ok((syntax::is_denial(value), text))
    };
    let mut all = values.iter().map(written).collect::<Result<Vec<_>>>()?;
    all.sort_by_key(|(is_denial, _)| *is_denial);
    Ok(all.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join(&b", "[..]))
}
