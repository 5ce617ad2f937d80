//! What the maps have for one user.

use std::cell::OnceCell;

use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::record::{Passwd, Record};
use nsscache_generation::named_lines;

use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, RestrictionKind};
use crate::source::directory::{Reason, Shadow, User};
use crate::source::list::List;
use crate::source::map_files::lines::Reader;
use crate::source::reasons;

type Lines<'a> = HashMap<&'a [u8], Vec<&'a [u8]>>;

pub struct LastUsers<'a> {
    inputs: &'a Inputs<'a>,
    passwd: HashMap<&'a [u8], &'a [u8]>,
    disabled: HashMap<&'a [u8], Reason>,
    /// Most runs never look at these maps.
    others: [(Map, OnceCell<Lines<'a>>); 3],
}

pub struct LastUser {
    /// Its claim says nothing but her uid.
    pub user: User,
    pub shadow: Option<Shadow>,
    pub keys: List,
    pub hosts: Option<List>,
}

impl<'a> LastUsers<'a> {
    pub fn new(inputs: &'a Inputs<'a>, table: &'a AccountTable) -> Self {
        let mut passwd = HashMap::default();
        passwd.reserve(table.holders.len());
        for (name, line) in named_lines(Map::Passwd, inputs.previous.text(Map::Passwd)) {
            passwd.entry(name).or_insert(line);
        }
        let disabled = table.restricted(RestrictionKind::Disabled);
        let disabled = disabled.map(|it| (&*it.name, reasons::known(&it.why))).collect();
        let others = [Map::Shadow, Map::Sshkey, Map::Host].map(|map| (map, OnceCell::new()));
        Self { inputs, passwd, disabled, others }
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.passwd.contains_key(name)
    }

    pub fn passwd(&self, name: &[u8]) -> Option<Passwd<'a>> {
        Passwd::parse(self.passwd.get(name)?).ok()
    }

    pub fn why_disabled(&self, name: &[u8]) -> Option<Reason> {
        self.disabled.get(name).copied()
    }

    pub fn disabled(&self) -> impl Iterator<Item = &[u8]> {
        self.disabled.keys().copied()
    }

    pub fn user(&self, name: &[u8]) -> LastUser {
        let mut reader = Reader::default();
        // A line that is not valid has granted nothing so far either.
        let mut add = |map, line| reader.add(map, line).unwrap_or_default();
        self.passwd.get(name).into_iter().for_each(|line| add(Map::Passwd, line));
        for (map, lines) in &self.others {
            let lines = lines.get_or_init(|| {
                let mut all = Lines::default();
                for (name, line) in named_lines(*map, self.inputs.previous.text(*map)) {
                    all.entry(name).or_default().push(line);
                }
                all
            });
            lines.get(name).into_iter().flatten().for_each(|line| add(*map, line));
        }
        let mut found = reader.directory;
        let mut user =
            User { disabled: self.why_disabled(name), ..found.users.pop().unwrap_or_default() };
        // That is how a sync without shadow marks a user who is shut out.
        user.password.take_if(|it| **it == *b"!");
        LastUser {
            user,
            shadow: found.shadows.pop(),
            keys: found.keys.pop().map(|it| it.values).unwrap_or_default(),
            hosts: found.hosts.into_iter().next().map(|it| it.1),
        }
    }
}
