//! What the items that select a node come to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Error, Result, anyhow};

use super::entry::{Entry, Key, Subject, Sudo};
use super::item::Item;
use super::leavers::{Leavers, OnRevoke};

/// One entry of one item.
#[derive(Clone, Copy)]
pub struct ItemEntry<'a> {
    pub key: &'a Key,
    /// `None` if the item removes it.
    pub entry: Option<&'a Entry>,
    pub(super) item: &'a Item,
    line: usize,
}

/// For each key, the entry of the highest priority.
pub struct Merged<'a> {
    pub items: Vec<&'a str>,
    pub winners: Vec<ItemEntry<'a>>,
    /// An item whose rule that allows has given way to a denial which disagrees with it.
    pub overruled: Option<&'a str>,
    /// What the items without `select` deny, by themselves.
    pub denied_everywhere: BTreeSet<&'a Key>,
}

impl<'a> ItemEntry<'a> {
    pub(super) fn all_of(item: &'a Item) -> impl Iterator<Item = Self> {
        let entries = item.entries.iter();
        entries.map(move |(key, (line, it))| Self { key, entry: it.as_ref(), item, line: *line })
    }

    /// Of two entries that disagree, one that limits stays, and one that grants goes. What would destroy
    /// work or records never wins so.
    fn stricter(self, other: Self) -> Self {
        match (self.entry, other.entry) {
            (Some(Entry::OnRevoke(a)), Some(Entry::OnRevoke(b))) if b < a => return other,
            (Some(Entry::MaxRevokedPercent(a)), Some(Entry::MaxRevokedPercent(b))) if b < a => {
                return other;
            }
            (Some(Entry::OnRevoke(_) | Entry::MaxRevokedPercent(_)), _) => return self,
            (Some(Entry::SlurmAccount(rule)), Some(_)) => {
                return if rule.adopt { other } else { self };
            }
            _ => {}
        }
        let limits = |it: &Self| {
            matches!(
                it.entry,
                Some(
                    Entry::Login { allow: false, .. }
                        | Entry::HostAttribute
                        | Entry::AccessMap
                        | Entry::EveryDoor
                        | Entry::MaxAge(_)
                )
            )
        };
        // Without its last rule that allows, a node would be open to all.
        let allows = |it: &Self| matches!(it.entry, Some(Entry::Login { .. }));
        let both = [self, other];
        both.into_iter()
            .find(limits)
            .or(both.into_iter().find(allows))
            .unwrap_or(Self { entry: None, ..self })
    }

    pub fn is_a_denial(&self) -> bool {
        matches!(self.entry, Some(Entry::Login { allow: false, .. }))
    }

    pub(super) fn on_revoke(&self) -> Option<OnRevoke> {
        if let Some(Entry::OnRevoke(it)) = self.entry { Some(*it) } else { None }
    }

    pub fn item(&self) -> &'a str {
        &self.item.name
    }

    pub(super) fn disagreement(&self, other: &Self) -> Error {
        let (places, key, priority) =
            ([self.place(), other.place()].join(" and "), self.key, self.priority());
        anyhow!("{places} disagree on {key}, and both have the priority {priority}")
    }

    pub fn priority(&self) -> i64 {
        self.item.priority
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.item.file, self.line)
    }

    /// The users and groups that it names.
    pub fn subjects(&self) -> Vec<Subject> {
        match self.entry {
            Some(Entry::Login { subject, .. } | Entry::Sudo(subject, _)) => vec![subject.clone()],
            Some(Entry::MaxAgeExempt(groups)) => {
                groups.iter().cloned().map(Subject::Group).collect()
            }
            Some(Entry::SlurmAccount(rule)) if !rule.group.contains(['*', '?', '[']) => {
                vec![Subject::Group(rule.group.clone())]
            }
            Some(
                Entry::MaxAge(_)
                | Entry::OnRevoke(_)
                | Entry::MaxRevokedPercent(_)
                | Entry::SlurmAccount(_)
                | Entry::HostAttribute
                | Entry::AccessMap
                | Entry::EveryDoor
                | Entry::Share(_)
                | Entry::SshAuthority(_)
                | Entry::Issuer(_)
                | Entry::ApiServer(_),
            )
            | None => Vec::new(),
        }
    }
}

impl<'a> Merged<'a> {
    pub(super) fn of(items: impl Iterator<Item = &'a Item>) -> Result<Self> {
        let (merged, conflict) = Self::despite_conflicts(items);
        conflict.map_or(Ok(merged), Err)
    }

    pub(super) fn despite_conflicts(
        items: impl Iterator<Item = &'a Item>,
    ) -> (Self, Option<Error>) {
        let items: Vec<_> = items.collect();
        let (mut by_priority, mut conflict, mut allowing) = (BTreeMap::new(), None, Vec::new());
        for given in items.iter().copied().flat_map(ItemEntry::all_of) {
            let first = by_priority.entry((given.key, given.priority())).or_insert(given);
            if first.entry != given.entry {
                conflict.get_or_insert_with(|| first.disagreement(&given));
                let allows =
                    |it: &ItemEntry<'_>| matches!(it.entry, Some(Entry::Login { allow: true, .. }));
                allowing.extend([*first, given].into_iter().filter(allows));
                *first = first.stricter(given);
            }
        }
        let mut general = BTreeMap::new();
        for given in items.iter().filter(|it| it.selects_all()).flat_map(|it| ItemEntry::all_of(it))
        {
            let (rank, highest) = (
                (given.priority(), given.is_a_denial()),
                general.entry(given.key).or_insert((i64::MIN, false)),
            );
            *highest = rank.max(*highest);
        }
        let denied_everywhere = general.into_iter().filter(|(_, it)| it.1).map(|it| it.0).collect();
        let highest: BTreeMap<_, _> =
            by_priority.into_iter().map(|((key, _), given)| (key, given)).collect();
        let items = items.iter().map(|item| &*item.name).collect();
        let overruled = allowing.iter().find(|it| highest[it.key].priority() == it.priority());
        let overruled = overruled.map(ItemEntry::item);
        (
            Self { items, winners: highest.into_values().collect(), overruled, denied_everywhere },
            conflict,
        )
    }

    pub fn leavers(&self) -> Leavers {
        let mut all = Leavers::default();
        for (entry, _) in self.entries() {
            if let Entry::OnRevoke(it) = entry {
                all.on_revoke = Some(*it);
            } else if let Entry::MaxRevokedPercent(it) = entry {
                all.max_revoked_percent = Some(*it);
            } else if let Entry::SlurmAccount(it) = entry {
                all.slurm_accounts.push(it.clone());
            }
        }
        all
    }

    /// The entries that are in force, each with the name of its item.
    pub fn entries(&self) -> impl Iterator<Item = (&'a Entry, &'a str)> {
        self.winners.iter().filter_map(|given| Some((given.entry?, given.item())))
    }
}

impl fmt::Display for ItemEntry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = match self.entry {
            None => "removed".into(),
            Some(Entry::MaxAge(age)) => humantime::format_duration(*age).to_string(),
            Some(Entry::MaxAgeExempt(groups)) => Vec::from_iter(groups.iter().cloned()).join(", "),
            Some(Entry::HostAttribute | Entry::AccessMap | Entry::EveryDoor | Entry::Share(_)) => {
                "on".into()
            }
            Some(Entry::Login { allow, .. }) => if *allow { "allow" } else { "deny" }.into(),
            Some(Entry::Sudo(_, Sudo { commands, run_as, needs_password })) => {
                let commands =
                    Vec::from_iter(commands.iter().map(|words| words.join(" "))).join(", ");
                let commands = if commands.is_empty() { "any command" } else { &commands };
                let with = if *needs_password { "with" } else { "without" };
                format!("{commands} as {run_as}, {with} a password")
            }
            Some(Entry::SshAuthority(_)) => "trusted".into(),
            Some(Entry::OnRevoke(it)) => it.to_string(),
            Some(Entry::MaxRevokedPercent(it)) => it.to_string(),
            Some(Entry::SlurmAccount(it)) => {
                format!("below {}{}", it.parent, if it.adopt { ", adopting" } else { "" })
            }
            Some(Entry::Issuer(issuer)) => {
                format!("for the audiences {:?}", Vec::from_iter(&issuer.audiences))
            }
            Some(Entry::ApiServer(server)) => {
                server.webhook.as_ref().map_or("no webhook".into(), |url| format!("webhook {url}"))
            }
        };
        write!(f, "{}: {value}", self.key)
    }
}
