//! What is held, as it is kept from one run to the next.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use nsscache_common::Map;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// What a batch would do to its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Gone,
    /// Another id, name or home.
    Identity,
    /// A group would have no member left.
    Members,
    /// Single memberships that a changed configuration takes.
    Memberships,
    Password,
    Expiry,
    Shell,
    Hosts,
    HiddenLock,
    VanishedLock,
    ConfiguredLock,
    /// The server has an older version than was seen before.
    Older,
}

const KINDS: [(Kind, &str); 12] = [
    (Kind::Gone, "gone"),
    (Kind::Identity, "identity"),
    (Kind::Members, "members"),
    (Kind::Memberships, "memberships"),
    (Kind::Password, "password"),
    (Kind::Expiry, "expiry"),
    (Kind::Shell, "shell"),
    (Kind::Hosts, "hosts"),
    (Kind::HiddenLock, "hidden-lock"),
    (Kind::VanishedLock, "vanished-lock"),
    (Kind::ConfiguredLock, "configured-lock"),
    (Kind::Older, "older"),
];

impl Kind {
    /// Whether `--allow-removed` covers it.
    pub(super) fn is_a_removal(self) -> bool {
        matches!(self, Self::Gone | Self::Members | Self::Memberships)
    }

    fn name(self) -> &'static str {
        KINDS.iter().find(|it| it.0 == self).map_or("", |it| it.1)
    }
}

/// Each is judged by itself, so that a small directory cannot vanish within what a large one may lose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    /// The name of a merged directory. The first has none.
    pub directory: String,
    pub map: Map,
    pub kind: Kind,
}

impl Subject {
    pub fn new(directory: &str, map: Map, kind: Kind) -> Self {
        Self { directory: directory.into(), map, kind }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Holds(pub(super) BTreeMap<Subject, Hold>);

#[derive(Clone, Default, PartialEq)]
pub(super) struct Hold {
    /// The limit under which it tripped.
    pub percent: f64,
    pub names: BTreeSet<Vec<u8>>,
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One for each name, with fields between tabs and no newline.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        self.0.iter().flat_map(|(Subject { directory, map, kind }, Hold { percent, names })| {
            names.iter().map(move |name| {
                let [from, name] =
                    [directory.as_bytes(), name].map(|it| percent_encode(it, ESCAPED));
                format!("{from}\t{}\t{}\t{percent}\t{name}", map.name(), kind.name())
            })
        })
    }

    pub fn add_line(&mut self, line: &str) -> Result<()> {
        let [directory, map, kind, percent, name] = Vec::from_iter(line.split('\t'))[..] else {
            anyhow::bail!("its fields are not those of a hold")
        };
        let kind = KINDS.iter().find(|it| it.1 == kind).context("no such kind of hold")?.0;
        let map = Map::named(map).context("no such map")?;
        let subject = Subject::new(&percent_decode_str(directory).decode_utf8()?, map, kind);
        let hold = self.0.entry(subject).or_default();
        hold.percent = percent.parse()?;
        hold.names.insert(percent_decode_str(name).collect());
        Ok(())
    }
}
