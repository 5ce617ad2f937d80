//! The sudoers map: one line for each role, which means what the role means to sudo in LDAP.

mod options;
mod syntax;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use nsscache_common::Escaped;
use nsscache_common::record::SudoRule;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::progress::Summary;
use crate::resolve::ledger::AccountTable;
use crate::resolve::{Inputs, Users, rank_of_origin};
use crate::source::directory::{SudoRole, User, label};
use crate::source::list::List;
use syntax::negation;

/// Checks a sudoers text, and says why it is refused.
pub type Visudo<'a> = &'a dyn Fn(&[u8]) -> Result<()>;

/// Each refused role takes several runs of visudo to find.
const MAX_REFUSED: usize = 100;

struct Line<'a> {
    role: &'a SudoRole,
    text: Vec<u8>,
}

struct Writer<'a> {
    inputs: &'a Inputs<'a>,
    users: &'a Users<'a>,
    /// The users, and the groups after `%`, whom no role may name. sudo ignores their case.
    barred: HashSet<Vec<u8>>,
    summary: Summary,
}

pub fn render(
    inputs: &Inputs<'_>,
    users: &Users<'_>,
    fetched: &[SudoRole],
    groups: &AccountTable,
    visudo: Visudo<'_>,
) -> Result<Vec<u8>> {
    let barred = barred(inputs, users, groups);
    let mut writer = Writer { inputs, users, barred, summary: Summary::of("value") };
    let roles = writer.in_order(fetched)?;
    let lines = writer.lines(roles)?;
    writer.checked_text(lines, visudo)
}

fn is_defaults(role: &SudoRole) -> bool {
    role.name.eq_ignore_ascii_case(b"defaults")
}

fn denies(role: &SudoRole) -> bool {
    role.commands.iter().any(syntax::is_denial)
}

fn marked(rule: Vec<u8>, role: &SudoRole) -> Vec<u8> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ').add(b'\\');
    let name: &[u8] = if role.name.is_empty() { &role.origin } else { &role.name };
    [&rule, SudoRule::MARK, percent_encode(name, ESCAPED).to_string().as_bytes(), b"\n"].concat()
}

fn joined(lines: &[Line<'_>]) -> Vec<u8> {
    lines.iter().flat_map(|line| &line.text).copied().collect()
}

/// `lines` start at `first` among all of them.
fn find_refused(
    lines: &[Line<'_>],
    first: usize,
    visudo: Visudo<'_>,
    found: &mut Vec<(usize, String)>,
) -> Result<()> {
    let Err(why) = visudo(&joined(lines)) else { return Ok(()) };
    if lines.len() > 1 {
        let (one, other) = lines.split_at(lines.len() / 2);
        return find_refused(one, first, visudo, found)
            .and_then(|()| find_refused(other, first + one.len(), visudo, found));
    }
    ensure!(found.len() < MAX_REFUSED, "visudo refuses more than {MAX_REFUSED} roles: {why:#}");
    let why = format!("{why:#}");
    found.push((first, Escaped(why.lines().next().unwrap_or_default().as_bytes()).to_string()));
    Ok(())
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
    /// Of two lines sudo takes the later. Where LDAP leaves the order open, a denial wins.
    fn in_order<'r>(&self, fetched: &'r [SudoRole]) -> Result<Vec<&'r SudoRole>> {
        let mut roles = Vec::new();
        for role in fetched {
            let number = |text| str::from_utf8(text).ok()?.trim().parse::<f64>().ok();
            match role.order.as_deref().map_or(Some(0.0), number) {
                Some(order) => roles.push((order, (denies(role), &role.name, &role.origin), role)),
                None => self.skip(role, "its sudoOrder is no number")?,
            }
        }
        roles.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        roles.dedup_by_key(|(.., role)| &role.origin);
        roles.sort_by_key(|(.., role)| !is_defaults(role));
        Ok(roles.into_iter().map(|(.., role)| role).collect())
    }

    fn lines<'r>(&mut self, roles: Vec<&'r SudoRole>) -> Result<Vec<Line<'r>>> {
        let mut lines = Vec::new();
        for role in roles {
            let line = |rule| Line { role, text: marked(rule, role) };
            match if is_defaults(role) { self.defaults(role) } else { self.rules(role) } {
                Ok(rules) => lines.extend(rules.into_iter().map(line)),
                Err(why) => self.skip(role, &format!("{why:#}"))?,
            }
        }
        self.summary.report(self.inputs.progress);
        Ok(lines)
    }

    /// Leaves out the lines that visudo refuses.
    fn checked_text(&self, mut lines: Vec<Line<'_>>, visudo: Visudo<'_>) -> Result<Vec<u8>> {
        if visudo(&joined(&lines)).is_err() {
            visudo(b"")?;
            let mut refused = Vec::new();
            find_refused(&lines, 0, visudo, &mut refused)?;
            for (at, why) in refused.into_iter().rev() {
                self.skip(lines.remove(at).role, &why)?;
            }
            visudo(&joined(&lines))?;
        }
        Ok(joined(&lines))
    }

    /// Without a role that denies, another could grant what it is there to withhold.
    fn skip(&self, role: &SudoRole, why: &str) -> Result<()> {
        let role_label = label("role", &role.name, &role.origin);
        if denies(role) {
            bail!("{role_label} denies a command, and cannot be written: {why}");
        }
        let part = if is_defaults(role) { "an option of " } else { "" };
        self.inputs.progress.warn(&format!("skipped {part}{role_label}: {why}"));
        Ok(())
    }

    fn drop_value(&mut self, cause: &'static str, value: &[u8], role: &SudoRole) {
        let (value, role) = (Escaped(value), Escaped(&role.name));
        self.summary.add(cause, || format!("\"{value}\" of \"{role}\""));
    }

    fn defaults(&self, role: &SudoRole) -> Result<Vec<Vec<u8>>> {
        let mut rules = Vec::new();
        for option in role.options.iter() {
            match options::default(option) {
                Ok(rule) => rules.push(rule),
                Err(why) => self.skip(role, &format!("{why:#}"))?,
            }
        }
        Ok(rules)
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
        let users: List = role.users.iter().filter(|user| self.may_name(user, role)).collect();
        let commands: List = role.commands.iter().filter(|it| syntax::can_match(it)).collect();
        for command in role.commands.iter().filter(|it| !syntax::can_match(it)) {
            let cause = "dropped from roles, since a command needs its full path";
            self.drop_value(cause, command, role);
        }
        let denials: List = commands.iter().filter(|it| syntax::is_denial(it)).collect();
        // Another role may grant through a group to those whom this one may not name.
        let for_all =
            (users.iter().count() < role.users.iter().count()).then_some((&role.users, &denials));
        let mut rules = Vec::from_iter([(&users, &commands)].into_iter().chain(for_all));
        rules.retain(|(users, commands)| !users.is_empty() && !commands.is_empty());
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        let (settings, unwritten) = options::of_role(role)?;
        let cause = "dropped from roles, since sudoers has no such option for a single rule";
        unwritten.into_iter().for_each(|option| self.drop_value(cause, option, role));
        let hosts = list(&role.hosts, syntax::host).context("sudoHost")?;
        let rule = |(users, commands)| {
            let users = list(users, syntax::name).context("sudoUser")?;
            let commands = list(commands, syntax::command).context("sudoCommand")?;
            Ok([&users[..], b" ", &hosts, b" = ", &run_as(role)?, &settings, &commands].concat())
        };
        rules.into_iter().map(rule).collect()
    }

    /// A local account may have the name of an entry that is disabled or skipped.
    fn may_name(&mut self, value: &[u8], role: &SudoRole) -> bool {
        let ((is_negated, name), users) = (negation(value), self.users);
        if !is_negated && self.barred.contains(&name.to_ascii_lowercase()) {
            let cause = "dropped from roles, since another directory has it; may_name_users_of can allow that";
            self.drop_value(cause, name, role);
            return false;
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
