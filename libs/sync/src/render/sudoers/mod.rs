//! The sudoers map: one line for each role, which means what the role means to sudo in LDAP.

mod options;
mod syntax;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use nsscache_common::Escaped;
use nsscache_common::record::SudoRule;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::Inputs;
use crate::Progress;
use crate::resolve::ledger::AccountTable;
use crate::resolve::merge::{directory_of, rank_of};
use crate::source::directory::{SudoRole, User, label};
use crate::source::list::List;
use crate::summary::Summary;
pub use syntax::names_in;
use syntax::negation;

/// Says why it does not pass these rules.
pub type Visudo<'a> = &'a dyn Fn(&[u8]) -> Result<()>;

/// Each takes several runs of visudo to find.
const MOST_REFUSED: usize = 100;

struct Line<'a> {
    role: &'a SudoRole,
    text: Vec<u8>,
}

struct Writer<'a> {
    inputs: &'a Inputs<'a>,
    /// In lower case, as sudo compares them: users, and groups after `%`, whom no role may name.
    barred: HashSet<Vec<u8>>,
    summary: Summary,
    progress: &'a dyn Progress,
}

pub(super) fn render(
    fetched: &[SudoRole],
    inputs: &Inputs<'_>,
    groups: &AccountTable,
    (visudo, progress): (Visudo<'_>, &dyn Progress),
) -> Result<Vec<u8>> {
    let mut writer =
        Writer { inputs, barred: barred(inputs, groups), summary: Summary::of("value"), progress };
    let mut roles = Vec::new();
    for role in fetched {
        let order = role
            .order
            .as_deref()
            .map_or(Some(0.0), |it| str::from_utf8(it).ok()?.trim().parse::<f64>().ok());
        match order {
            Some(order) => roles.push((order, role)),
            None => writer.skip(role, "its sudoOrder is no number")?,
        }
    }
    // Of two lines sudo takes the later. Where LDAP leaves the order open, a denial wins.
    let place = |role: &SudoRole| (denies(role), role.name.clone(), role.origin.clone());
    roles
        .sort_by(|(a, one), (b, other)| a.total_cmp(b).then_with(|| place(one).cmp(&place(other))));
    roles.dedup_by_key(|(_, role)| role.origin.clone());
    roles.sort_by_key(|(_, role)| !is_defaults(role));

    let mut lines = Vec::new();
    for (_, role) in roles {
        match writer.rules(role) {
            Ok(rules) => {
                lines.extend(rules.into_iter().map(|rule| Line { role, text: marked(rule, role) }))
            }
            Err(why) => writer.skip(role, &format!("{why:#}"))?,
        }
    }
    writer.summary.report(progress);
    if visudo(&joined(&lines)).is_err() {
        visudo(b"")?;
        let mut refused = Vec::new();
        find_refused(&lines, 0, visudo, &mut refused)?;
        for (at, why) in refused.into_iter().rev() {
            writer.skip(lines.remove(at).role, &why)?;
        }
        visudo(&joined(&lines))?;
    }
    Ok(joined(&lines))
}

fn is_defaults(role: &SudoRole) -> bool {
    role.name.eq_ignore_ascii_case(b"defaults")
}

fn denies(role: &SudoRole) -> bool {
    role.commands.iter().any(syntax::is_denial)
}

fn marked(rule: Vec<u8>, role: &SudoRole) -> Vec<u8> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ').add(b'\\');
    let name =
        percent_encode(if role.name.is_empty() { &role.origin } else { &role.name }, ESCAPED)
            .to_string();
    [&rule, SudoRule::MARK, name.as_bytes(), b"\n"].concat()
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
    ensure!(found.len() < MOST_REFUSED, "visudo refuses more than {MOST_REFUSED} roles: {why:#}");
    found.push((
        first,
        Escaped(format!("{why:#}").lines().next().unwrap_or_default().as_bytes()).to_string(),
    ));
    Ok(())
}

/// The names that would mean somebody else than the first directory does.
fn barred(inputs: &Inputs<'_>, groups: &AccountTable) -> HashSet<Vec<u8>> {
    let (own, foreign): (Vec<_>, Vec<_>) =
        inputs.users.accepted.iter().partition(|it| inputs.rules[0].may_name(it.claim.rank));
    let mut barred = HashSet::from_iter(foreign.iter().flat_map(|User { claim, .. }| {
        [claim.name.to_ascii_lowercase(), format!("#{}", claim.id.unwrap_or(-1)).into()]
    }));
    // A primary gid needs no group.
    let of_groups = groups.holders.iter().map(|group| group.id.map(i64::from));
    let known: HashSet<_> = own.iter().map(|user| user.gid).chain(of_groups).collect();
    let unknown = foreign.iter().filter(|user| !known.contains(&user.gid));
    barred.extend(unknown.filter_map(|user| Some(format!("%#{}", user.gid?).into())));
    for group in &groups.holders {
        if rank_of(inputs.rules, directory_of(&group.origin))
            .is_some_and(|rank| !inputs.rules[0].may_name(rank))
        {
            barred.insert([b"%", &*group.name.to_ascii_lowercase()].concat());
            barred.extend(group.id.map(|gid| format!("%#{gid}").into()));
        }
    }
    barred
}

impl Writer<'_> {
    /// Without a role that denies, another could grant what it is there to withhold.
    fn skip(&self, role: &SudoRole, why: &str) -> Result<()> {
        let role_label = label("role", &role.name, &role.origin);
        if denies(role) {
            bail!("{role_label} denies a command, and cannot be written: {why}");
        }
        let part = if is_defaults(role) { "an option of " } else { "" };
        self.progress.warn(&format!("skipped {part}{role_label}: {why}"));
        Ok(())
    }

    fn drop_value(&mut self, cause: &'static str, value: &[u8], role: &SudoRole) {
        self.summary
            .add(cause, || format!("\"{}\" of \"{}\"", Escaped(value), Escaped(&role.name)));
    }

    fn rules(&mut self, role: &SudoRole) -> Result<Vec<Vec<u8>>> {
        if is_defaults(role) {
            let mut rules = Vec::new();
            for option in role.options.iter() {
                match options::default(option) {
                    Ok(rule) => rules.push(rule),
                    Err(why) => self.skip(role, &format!("{why:#}"))?,
                }
            }
            return Ok(rules);
        }
        for (attribute, values) in
            [("sudoUser", &role.users), ("sudoHost", &role.hosts), ("sudoCommand", &role.commands)]
        {
            if values.is_empty() {
                // It matches nothing in LDAP either, so it withholds nothing.
                self.progress.warn(&format!(
                    "skipped {}: it has no {attribute}",
                    label("role", &role.name, &role.origin)
                ));
                return Ok(Vec::new());
            }
        }
        let users: List = role.users.iter().filter(|user| self.may_name(user, role)).collect();
        let commands: List = role
            .commands
            .iter()
            .filter(|command| {
                let can_match = syntax::can_match(command);
                if !can_match {
                    self.drop_value(
                        "dropped from roles, since a command needs its full path",
                        command,
                        role,
                    );
                }
                can_match
            })
            .collect();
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
        for option in unwritten {
            self.drop_value(
                "dropped from roles, since sudoers has no such option for a single rule",
                option,
                role,
            );
        }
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
        let ((is_negated, name), users) = (negation(value), self.inputs.users);
        if !is_negated && self.barred.contains(&name.to_ascii_lowercase()) {
            self.drop_value("dropped from roles, since another directory has it; may_name_users_of can allow that", name, role);
            return false;
        }
        is_negated
            || users
                .named(name)
                .map_or(!users.has_skipped_name(name), |user| user.disabled.is_none())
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
        write(value)
            .with_context(|| format!("\"{}\"", Escaped(value)))
            .map(|it| (syntax::is_denial(value), it))
    };
    let mut all = values.iter().map(written).collect::<Result<Vec<_>>>()?;
    all.sort_by_key(|(is_denial, _)| *is_denial);
    Ok(all.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join(&b", "[..]))
}
