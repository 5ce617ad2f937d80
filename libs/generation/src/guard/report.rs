//! Telling the operator what is held, and how to lift it.

use std::collections::BTreeSet;

use nsscache_common::Escaped;

use super::batch::{Batch, is_too_many};
use super::holds::{Kind, Subject};

const MAX_NAMES: usize = 5;

/// One batch that a run has held.
#[derive(Clone, Debug)]
pub struct Held {
    pub subject: Subject,
    pub names: BTreeSet<Vec<u8>>,
    /// What would have happened, and why that is not believed.
    pub cause: String,
    /// The option that lets it through.
    lifted_by: String,
}

impl Held {
    pub(super) fn of(
        batch: &Batch<'_>,
        names: BTreeSet<Vec<u8>>,
        (lost, before): (usize, usize),
        percent: f64,
    ) -> Self {
        let Subject { directory, map, kind } = &batch.subject;
        let (map, share) = (map.name(), format!("{lost} of its {before}"));
        let without = |value| format!("{map} would lose the {value} of {share} users who have one");
        let effect = match kind {
            Kind::Gone => format!("{map} would lose {share} entries"),
            Kind::Identity => format!("{map} would give {share} entries other ids, names or homes"),
            Kind::Members => format!("{map} would lose {share} memberships, in emptied groups"),
            Kind::Memberships => format!("{map} would lose {share} memberships by new settings"),
            Kind::Password => without("password"),
            Kind::Expiry => without("expiry"),
            Kind::Shell => without("shell"),
            Kind::Hosts => without("hosts"),
            Kind::HiddenLock => format!("{map} has {share} users with a lock that cannot be read"),
            Kind::VanishedLock => without("lock"),
            Kind::ConfiguredLock => {
                format!("{map} would have {share} users locked by its settings")
            }
            Kind::Older => format!("{map} would go back to older entries"),
        };
        let why = match &batch.objection {
            Some(objection) => format!(": {objection}"),
            None if is_too_many(lost, before, percent) => {
                format!(", more than max_removed_percent ({percent})")
            }
            None => format!(", the rest of a loss of more than max_removed_percent ({percent})"),
        };
        let from = if directory.is_empty() { "".into() } else { format!("of {directory}, ") };
        let hint = batch.hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
        let lifted_by = match batch.needs_force {
            true => "--force-write".into(),
            false => {
                format!("--allow-removed {lost}")
            }
        };
        let (subject, cause) = (batch.subject.clone(), format!("{from}{effect}{why}{hint}"));
        Self { subject, names, cause, lifted_by }
    }

    /// `command` is the run's own, without the options that lift a hold.
    pub fn describe_all(all: &[Self], command: &str) -> Option<String> {
        let describe = |Self { names, cause, lifted_by, .. }: &Self| {
            let shown = names.iter().take(MAX_NAMES).map(|name| Escaped(name).to_string());
            let more = if names.len() > MAX_NAMES { " and more" } else { "" };
            format!(
                "held: {cause}; kept: {}{more}; {lifted_by} lifts it",
                Vec::from_iter(shown).join(", ")
            )
        };
        let held = Vec::from_iter(all.iter().map(describe)).join("; ");
        let advice = format!("`{command} --dry-run` shows all, and `{command}` takes that option");
        (!all.is_empty()).then(|| format!("{held}; all else has gone out; {advice}"))
    }
}
