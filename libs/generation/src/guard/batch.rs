//! What a guard is asked to judge.

use super::holds::Subject;

/// So few may always go, however small the map.
const FREE_REMOVALS: usize = 10;

/// The entries that one run would take something from, in one way.
pub struct Batch<'a> {
    pub subject: Subject,
    /// Each name, and how much it counts for.
    pub entries: Vec<(&'a [u8], usize)>,
    /// The names of which this run cannot tell, and whose hold so stays if they have one.
    pub undecided: &'a [Vec<u8>],
    /// How much has come in their place.
    pub gained: usize,
    /// How much there was. It is asked only if something would go.
    pub before: &'a dyn Fn() -> usize,
    /// Why it is held however small it is.
    pub objection: Option<String>,
    /// Whether only `--force-write` lets it through.
    pub needs_force: bool,
    /// The likely cause.
    pub hint: Option<&'a str>,
}

impl<'a> Batch<'a> {
    pub fn new(
        subject: Subject,
        names: impl IntoIterator<Item = &'a [u8]>,
        before: &'a dyn Fn() -> usize,
    ) -> Self {
        let entries = names.into_iter().map(|name| (name, 1)).collect();
        let needs_force = !subject.kind.is_a_removal();
        Self {
            subject,
            entries,
            undecided: &[],
            gained: 0,
            before,
            objection: None,
            needs_force,
            hint: None,
        }
    }

    /// For a map that no site can do without.
    pub fn empties_its_map(self, is_emptied: bool) -> Self {
        let objection = is_emptied.then(|| format!("{} would be empty", self.subject.map.name()));
        Self { needs_force: self.needs_force || is_emptied, objection, ..self }
    }
}

pub fn is_too_many(lost: usize, before: usize, percent: f64) -> bool {
    lost > FREE_REMOVALS && lost as f64 * 100.0 > percent * before as f64
}
