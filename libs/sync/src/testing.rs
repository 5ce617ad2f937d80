//! A site in memory, so that whole runs can be tested with no server and no files.

use std::ops::Range;

use anyhow::{Result, anyhow};
use nsscache_common::Map;
use nsscache_generation::guard::{Held, LossHistory};
use nsscache_generation::{Change, Contents, Destination, Text, Texts, Update, WriteLock};

use crate::config::Config;
use crate::source::directory::{
    Claim, Directory, Group, Keys, Members, Reading, Shadow, SudoRole, User, shadow_numbers,
};
use crate::{Basis, Entries, Mirrored, Progress, Run, Snapshot};

/// A directory. An entry goes by its origin, which is `uid=NAME` or `cn=NAME` unless a test gives one.
#[derive(Default)]
pub struct MemorySource {
    pub name: &'static str,
    /// Lines of its configuration.
    pub settings: String,
    pub is_down: bool,
    pub entries: Directory,
    primary_gid: i64,
}

impl MemorySource {
    /// It starts with one group, which is its users' primary one.
    pub fn new(name: &'static str, group: &str, primary_gid: i64) -> Self {
        let mut source = Self { name, primary_gid, ..Self::default() };
        source.add_group(group, primary_gid, "");
        source
    }

    pub fn add_user(&mut self, name: &str, uid: i64) -> &mut User {
        self.add_user_at(&format!("uid={name}"), name, uid)
    }

    /// Her one key has her origin and her directory as its comment.
    pub fn add_user_at(&mut self, origin: &str, name: &str, uid: i64) -> &mut User {
        let claim = claim(origin, name, uid);
        let values = [format!("k AAAA {origin}@{}", self.name)].into_iter().collect();
        self.entries.keys.push(Keys { origin: claim.origin.clone(), values });
        let (gid, home) = (Some(self.primary_gid), bytes(&format!("/home/{name}")));
        self.entries.users.push(User { claim, gid, home, ..User::default() });
        self.entries.users.last_mut().unwrap()
    }

    /// With the prefix `u`, they are `u0`, `u1` and so on. Gives their names, for a group.
    pub fn add_users(&mut self, prefix: &str, count: i64, first_uid: i64) -> String {
        let names = Vec::from_iter((0..count).map(|number| format!("{prefix}{number}")));
        for (name, uid) in names.iter().zip(first_uid..) {
            self.add_user(name, uid);
        }
        names.join(" ")
    }

    pub fn add_group(&mut self, name: &str, gid: i64, members: &str) -> &mut Group {
        self.add_group_at(&format!("cn={name}"), name, gid, members)
    }

    pub fn add_group_at(
        &mut self,
        origin: &str,
        name: &str,
        gid: i64,
        members: &str,
    ) -> &mut Group {
        let (claim, password) = (claim(origin, name, gid), b"*".into());
        self.entries.groups.push(Group { claim, password, ..Group::default() });
        self.set_members(origin, members);
        self.group(origin)
    }

    pub fn set_members(&mut self, origin: &str, members: &str) {
        self.group(origin).members = Members::named(members.split_whitespace().map(str::as_bytes));
    }

    /// Its one command is allowed, or denied after a `!`.
    pub fn add_role(&mut self, name: &str, user: &str, command: &str) -> &mut SudoRole {
        let [users, hosts, commands] = [user, "ALL", command].map(|it| it.split(' ').collect());
        let origin = format!("cn={name},ou=sudoers").as_bytes().into();
        self.entries.sudo_roles.push(SudoRole {
            origin,
            name: bytes(name),
            users,
            hosts,
            commands,
            ..SudoRole::default()
        });
        self.entries.sudo_roles.last_mut().unwrap()
    }

    /// Makes it a server that tells when its entries changed, and gives them all this time.
    pub fn date_all(&mut self, server: &str, changed_at: u64) {
        let Directory { users, groups, sudo_roles, readings, .. } = &mut self.entries;
        let reading = Reading { server: server.into(), ..Reading::default() };
        readings.extend([Map::Passwd, Map::Group, Map::Sudoers].map(|map| (map, reading.clone())));
        users.iter_mut().for_each(|it| it.claim.changed_at = changed_at);
        groups.iter_mut().for_each(|it| it.claim.changed_at = changed_at);
        sudo_roles.iter_mut().for_each(|it| it.changed_at = changed_at);
    }

    pub fn set_keys(&mut self, origin: &str, comments: &[&str]) {
        let keys = self.entries.keys.iter_mut().find(|it| *it.origin == *origin.as_bytes());
        keys.unwrap().values = comments.iter().map(|it| format!("k AAAA {it}")).collect();
    }

    /// `numbers` are the seven fields after the hash, with commas between them.
    pub fn add_shadow(&mut self, origin: &str, hash: &str, numbers: &str) {
        let fields = Vec::from_iter(numbers.split(',').map(str::as_bytes));
        let (origin, numbers) =
            (origin.as_bytes().into(), shadow_numbers(fields.try_into().unwrap()));
        self.entries.shadows.push(Shadow { origin, password: Some(bytes(hash)), numbers });
    }

    pub fn user(&mut self, origin: &str) -> &mut User {
        self.entries.users.iter_mut().find(|it| *it.claim.origin == *origin.as_bytes()).unwrap()
    }

    pub fn group(&mut self, origin: &str) -> &mut Group {
        self.entries.groups.iter_mut().find(|it| *it.claim.origin == *origin.as_bytes()).unwrap()
    }

    pub fn remove(&mut self, origin: &str) {
        self.entries.users.retain(|it| *it.claim.origin != *origin.as_bytes());
        self.entries.groups.retain(|it| *it.claim.origin != *origin.as_bytes());
        self.entries.shadows.retain(|it| *it.origin != *origin.as_bytes());
        self.entries.keys.retain(|it| *it.origin != *origin.as_bytes());
    }

    pub fn remove_users(&mut self, prefix: &str, numbers: Range<u32>) {
        numbers.for_each(|number| self.remove(&format!("uid={prefix}{number}")));
    }

    fn config(&self) -> Config {
        let maps = if self.settings.contains("maps =") { "" } else { ACCOUNT_MAPS };
        let (text, file) =
            (format!("[DEFAULT]\n{}\n{maps}\n", self.settings), format!("{}.conf", self.name));
        let mut config = Config::parse(&text, file.clone()).unwrap();
        config.path = file.into();
        config
    }

    fn read(&self) -> Result<Directory> {
        if self.is_down { Err(anyhow!("it is down")) } else { Ok(self.entries.clone()) }
    }
}

/// It refuses the command `/bin/refused`.
pub fn visudo(rules: &[u8]) -> Result<()> {
    anyhow::ensure!(!String::from_utf8_lossy(rules).contains("/bin/refused"), "visudo refuses it");
    Ok(())
}

const ACCOUNT_MAPS: &str = "maps = passwd, group, shadow, sshkey";

pub fn bytes(text: &str) -> Box<[u8]> {
    text.as_bytes().into()
}

fn claim(origin: &str, name: &str, id: i64) -> Claim {
    let (origin, lasting_id) = (origin.as_bytes().into(), Some(fastrand::u64(..)));
    Claim { origin, lasting_id, name: bytes(name), id: Some(id), ..Claim::default() }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryDestination {
    pub texts: Texts,
    pub ledger: Option<Text>,
    pub read_at: Option<u64>,
    pub is_down: bool,
    /// What another publisher writes between our read and our write.
    pub rival: Option<Texts>,
}

impl Destination for MemoryDestination {
    fn read(&mut self) -> Result<Contents> {
        anyhow::ensure!(!self.is_down, "the destination is down");
        let Self { texts, ledger, read_at, .. } = self.clone();
        Ok(Contents {
            texts,
            ledger,
            read_at,
            ledger_place: "the ledger".into(),
            ..Contents::default()
        })
    }

    fn write(&mut self, Update { new, recheck, dry_run, .. }: Update<'_>) -> Result<()> {
        if let Some(texts) = self.rival.take() {
            self.texts = texts;
            recheck(&self.read()?)?;
        }
        if !dry_run {
            self.texts.extend(new.texts.clone());
            self.ledger = new.ledger.clone().or(self.ledger.take());
            self.read_at = Some(new.read_at);
        }
        Ok(())
    }
}

/// Those of `nsscachectl sync`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flags<'a> {
    pub maps: &'a [&'a str],
    pub force_write: bool,
    pub allow_removed: usize,
    pub dry_run: bool,
}

pub const FORCED: Flags<'_> =
    Flags { maps: &[], force_write: true, allow_removed: 0, dry_run: false };

#[derive(Debug, Default)]
pub struct Outcome {
    pub error: Option<String>,
    /// One on each line.
    pub warnings: String,
    /// Each map's counts, and the entries that have changed.
    pub changes: Vec<String>,
}

impl Progress for std::sync::Mutex<Outcome> {
    fn fetched(&self, _: Map, _: usize) {}

    fn warn(&self, message: &str) {
        self.lock().unwrap().warnings += &format!("{message}\n");
    }

    fn changed(&self, changes: &[Change<'_>]) {
        let line = |Change { map, added, changed, removed, before, after }: &Change<'_>| {
            let entries = added.iter().chain(changed.iter().flatten()).chain(removed);
            let lines = String::from_iter(entries.map(|it| String::from_utf8_lossy(&it.lines)));
            format!("{map:?} {before} {after} {lines}")
        };
        self.lock().unwrap().changes = changes.iter().map(line).collect();
    }
}

impl Outcome {
    /// Gives the warnings.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.error.is_none(), "{self:?}");
        self.warnings
    }

    #[track_caller]
    pub fn fails(self, cause: &str) -> Self {
        assert!(
            self.error.as_ref().is_some_and(|it| it.contains(cause)),
            "no {cause:?} in {self:?}"
        );
        self
    }
}

#[derive(Default)]
pub struct Site {
    /// The first directory.
    pub staff: MemorySource,
    /// Those that it merges.
    pub merged: Vec<MemorySource>,
    pub files: MemoryDestination,
    pub published: Option<MemoryDestination>,
    pub local: Texts,
    /// Only a sync that follows carries it from run to run.
    pub history: Option<LossHistory>,
    /// The time at which the directories are read.
    pub clock: u64,
    /// The next run releases these.
    pub released: Vec<Vec<u8>>,
    pub grantees: std::collections::BTreeSet<nsscache_generation::policy::Subject>,
}

impl Site {
    /// One directory, with the group `lab` and the users `u0`, `u1` and so on from the uid 20000.
    pub fn with_users(count: i64) -> Self {
        let mut staff = MemorySource::new("staff", "lab", 10_000);
        staff.add_users("u", count, 20_000);
        Self { staff, ..Self::default() }
    }

    /// Merges the directory `guests`, which has the group `visitors`.
    pub fn and_guests(mut self) -> Self {
        self.merged.push(MemorySource::new("guests", "visitors", 30_000));
        self
    }

    pub fn guests(&mut self) -> &mut MemorySource {
        &mut self.merged[0]
    }

    pub fn run(&mut self, flags: Flags<'_>) -> Outcome {
        self.run_with(flags, None)
    }

    /// It also writes to `feed`.
    pub fn run_with(&mut self, flags: Flags<'_>, feed: Option<&mut dyn Destination>) -> Outcome {
        let directories = [&self.staff].into_iter().chain(&self.merged).map(MemorySource::read);
        let snapshot = Snapshot { directories: directories.collect(), read_at: self.clock + 1 };
        self.run_on(Entries::Read(snapshot), flags, feed).0
    }

    /// A follower's run, which takes the basis of the last and leaves its own.
    pub fn follow(&mut self, copy: &dyn Mirrored, basis: &mut Option<Basis>) -> Outcome {
        let outcome;
        (outcome, *basis) =
            self.run_on(Entries::Followed(copy, basis.take()), Flags::default(), None);
        outcome
    }

    fn run_on(
        &mut self,
        entries: Entries<'_>,
        Flags { maps, force_write, allow_removed, dry_run }: Flags<'_>,
        feed: Option<&mut dyn Destination>,
    ) -> (Outcome, Option<Basis>) {
        let mut config = self.staff.config();
        config.merged = self.merged.iter().map(MemorySource::config).collect();
        let maps = config.maps(&Vec::from_iter(maps.iter().map(|it| it.to_string()))).unwrap();
        let progress = std::sync::Mutex::<Outcome>::default();
        let run = Run {
            config: &config,
            maps: &maps,
            local: &self.local,
            force_write,
            allow_removed,
            dry_run,
            released: &std::mem::take(&mut self.released),
            grantees: &self.grantees,
            renews_every: None,
            visudo: &visudo,
            progress: &progress,
            write_lock: &WriteLock::default(),
        };
        self.clock += 1;
        let mut others =
            Vec::from_iter(self.published.iter_mut().map(|it| it as &mut dyn Destination));
        others.extend(feed.map(|it| it as &mut dyn Destination));
        let mut no_history = LossHistory::default();
        let history = self.history.as_mut().unwrap_or(&mut no_history);
        let (failures, basis) = match run.sync(entries, history, &mut self.files, &mut others) {
            Ok(it) => (
                it.failures.into_iter().chain(Held::describe_all(&it.held, "sync")).collect(),
                it.basis,
            ),
            Err(error) => (vec![format!("{error:#}")], None),
        };
        let error = (!failures.is_empty()).then(|| failures.join("; "));
        (Outcome { error, ..progress.into_inner().unwrap() }, basis)
    }

    /// The warnings of a run that has to succeed.
    #[track_caller]
    pub fn sync(&mut self) -> String {
        self.run(Flags::default()).ok()
    }

    /// Syncs with these names released.
    #[track_caller]
    pub fn release(&mut self, names: &[&str]) -> String {
        self.released = names.iter().map(|&name| name.into()).collect();
        self.sync()
    }

    /// All but the names map, by which only denials go.
    pub fn granting_texts(&self) -> Texts {
        self.files.texts.clone().into_iter().filter(|it| it.0 != Map::Names).collect()
    }

    #[track_caller]
    pub fn sync_only(&mut self, map: &str) -> String {
        self.run(Flags { maps: &[map], ..Flags::default() }).ok()
    }

    /// The ledger may change, to note what is held.
    #[track_caller]
    pub fn assert_fails_unchanged(&mut self, cause: &str) -> Outcome {
        let texts =
            |site: &Self| (site.files.texts.clone(), site.published.clone().map(|it| it.texts));
        let (before, outcome) = (texts(self), self.run(Flags::default()).fails(cause));
        let changed =
            Map::ALL.into_iter().find(|map| self.files.texts.get(map) != before.0.get(map));
        assert!(texts(self) == before, "{cause}: {:?}", changed.map(|map| (map, self.text(map))));
        outcome
    }

    /// A run has to fail because this directory keeps its old entries.
    #[track_caller]
    pub fn assert_keeps(&mut self, directory: &str, cause: &str) {
        self.run(Flags::default()).fails(&format!("the directory {directory} keeps")).fails(cause);
    }

    pub fn text(&self, map: Map) -> String {
        String::from_utf8(self.files.texts.get(&map).cloned().unwrap_or_default().into()).unwrap()
    }

    /// From all maps.
    pub fn lines_starting_with(&self, letters: &[char]) -> String {
        let texts = String::from_iter(self.files.texts.keys().map(|&map| self.text(map)));
        texts.split_inclusive('\n').filter(|line| line.starts_with(letters)).collect()
    }

    pub fn members_of(&self, group: &str) -> String {
        let text = self.text(Map::Group);
        let line = text.lines().find(|line| line.split(':').next() == Some(group));
        line.and_then(|line| line.rsplit(':').next()).unwrap_or("no such group").replace(',', " ")
    }

    pub fn names(&self, map: Map) -> String {
        Vec::from_iter(self.text(map).lines().filter_map(|line| line.split(':').next())).join(" ")
    }

    /// Each as `NAME:UID`.
    pub fn users(&self) -> String {
        let account = |line: &str| Vec::from_iter(line.split(':').step_by(2).take(2)).join(":");
        Vec::from_iter(self.text(Map::Passwd).lines().map(account)).join(" ")
    }

    /// The comments of the keys that open this account.
    pub fn keys_of(&self, name: &str) -> String {
        let text = self.text(Map::Sshkey);
        let list = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        list.unwrap_or_default().replace("k AAAA ", "").replace(['[', ']', '\''], "")
    }
}
