//! The feed's protocol, between real publishers and pullers. The feed is in a temporary folder and
//! the node is in memory.

mod policy;
mod publishing;
mod pulling;
mod refusals;
mod steering;
mod trouble;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use nsscache_common::Map;
use nsscache_common::clock::now;
use nsscache_generation::feed::{Kind, Manifest, sha256};
use nsscache_generation::{Destination, Generation, Receiver, Text, Texts, Update};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};
use tempfile::{NamedTempFile, TempDir};

use super::keys::Signed;
use super::store::{Fetched, FileRequest, Source, Store, Validator};
use super::*;

/// The seeds of two signing keys.
const KEY: u8 = 1;
const OTHER_KEY: u8 = 2;

/// When the directory was read, unless a test says otherwise.
const READ_AT: u64 = 1_000_000;

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    static REQUESTS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

fn warn(warning: &str) {
    WARNINGS.with_borrow_mut(|warnings| warnings.push(warning.into()));
}

/// The warnings since the last call.
fn warnings() -> String {
    WARNINGS.take().join("\n")
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, cause: &str) {
    let error = format!("{:#}", result.expect_err(cause));
    assert!(error.contains(cause), "no {cause:?} in {error:?}");
}

/// The maps of the users with these numbers. Each has a key that does not compress.
fn users(numbers: Range<u64>) -> Texts {
    let each = |rest: &dyn Fn(u64) -> String| {
        numbers.clone().map(|n| format!("u{n}:{}\n", rest(n))).collect::<String>().into()
    };
    let key = |n| {
        let mut rng = fastrand::Rng::with_seed(n);
        format!("ssh-rsa {}", (0..200).map(|_| rng.alphanumeric()).collect::<String>())
    };
    Texts::from([
        (Map::Passwd, each(&|n| format!("x:{}:10000::/:/bin/sh", 20_000 + n))),
        (Map::Shadow, each(&|_| "*:::::::".into())),
        (Map::Sshkey, each(&key)),
    ])
}

fn private_key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn saved(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

/// Gives the serial that the feed has afterwards.
fn publish(feed: &mut Feed<'_>, texts: &Texts, read_at: u64) -> Result<u64> {
    let current = feed.read()?;
    feed.write(Update {
        current: &current,
        new: &generation(texts, read_at),
        recheck: &|_| Ok(()),
        dry_run: false,
    })?;
    Ok(feed.published.as_ref().unwrap().serial)
}

fn generation(texts: &Texts, read_at: u64) -> Generation {
    Generation { texts: texts.clone(), read_at, ..Generation::default() }
}

/// A folder that holds a feed, or a copy of one.
struct Mirror(TempDir);

impl Mirror {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(texts: &Texts) -> Self {
        let mirror = Self::empty();
        mirror.publish(texts);
        mirror
    }

    fn copy(&self) -> Self {
        let copy = Self::empty();
        fs::create_dir(copy.path("files")).unwrap();
        let files = self.file_names().into_iter().map(|name| format!("files/{name}"));
        for path in files.chain(["manifest".into()]) {
            fs::copy(self.path(&path), copy.path(&path)).unwrap();
        }
        copy
    }

    fn address(&self) -> Address {
        Address::Folder(self.0.path().into())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn file_names(&self) -> Vec<String> {
        self.address().store(&warn).unwrap().list().unwrap()
    }

    fn publisher(&self, key: u8) -> Feed<'static> {
        let key = saved(&private_key(key).to_openssh(LineEnding::LF).unwrap());
        Feed::new(self.address(), SigningKey::read(key.path(), &warn).unwrap(), &warn).unwrap()
    }

    /// Publishes as a process that has just started does.
    fn publish(&self, texts: &Texts) -> u64 {
        publish(&mut self.publisher(KEY), texts, READ_AT).unwrap()
    }

    fn manifest(&self) -> Manifest {
        Signed::split(&fs::read(self.path("manifest")).unwrap()).unwrap().verify().unwrap()
    }

    /// The path of the file of this kind that the manifest names.
    fn file(&self, kind: Kind) -> PathBuf {
        let manifest = self.manifest();
        let link = match kind {
            Kind::Snapshot => manifest.snapshot,
            Kind::Delta => manifest.delta.unwrap(),
            Kind::Policy => manifest.policy.unwrap(),
        };
        self.path("files").join(link.file(kind).unwrap())
    }

    /// What a new node gets.
    fn texts(&self) -> Texts {
        Node::following(self).texts
    }
}

fn edit_text(texts: &mut Texts, map: Map, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut text = texts[&map].to_vec();
    edit(&mut text);
    texts.insert(map, text.into());
}

fn edit_file(path: PathBuf, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut content = fs::read(&path).unwrap();
    edit(&mut content);
    fs::write(path, content).unwrap();
}

/// Answers conditional requests as a web server does, and logs the kind of each file that it sends.
struct Server(Box<dyn Source>);

impl Source for Server {
    fn get(&mut self, request: &FileRequest<'_>) -> Result<Fetched> {
        let fetched = self.0.get(request)?;
        if matches!(&fetched, Fetched::File(_, Some(tag)) if Some(tag) == request.unless) {
            return Ok(Fetched::Unchanged);
        }
        let kind = request.path.rsplit('.').next().unwrap();
        REQUESTS.with_borrow_mut(|requests| requests.push(kind.into()));
        Ok(fetched)
    }
}

#[derive(Clone, PartialEq)]
struct Node {
    texts: Texts,
    state: Option<Vec<u8>>,
    revoked: Vec<u8>,
    trusted_keys: Vec<u8>,
}

impl Node {
    fn new() -> Self {
        Self { texts: Texts::new(), state: None, revoked: Vec::new(), trusted_keys: vec![KEY] }
    }

    #[track_caller]
    fn following(mirror: &Mirror) -> Self {
        let mut node = Self::new();
        node.pull(&[mirror]).unwrap();
        node
    }

    fn pull(&mut self, mirrors: &[&Mirror]) -> Result<Pulled> {
        self.pull_with(mirrors, false)
    }

    fn pull_with(&mut self, mirrors: &[&Mirror], starts_over: bool) -> Result<Pulled> {
        let addresses = Vec::from_iter(mirrors.iter().map(|mirror| mirror.address()));
        let mut puller = Puller::new(&addresses, &Credentials::default(), &warn)?;
        for (mirror, address) in puller.mirrors.iter_mut().zip(addresses) {
            mirror.source = Box::new(Server(address.source(&Credentials::default(), &warn)?));
        }
        puller.pull(&self.trusted(), self, starts_over)
    }

    fn trusted(&self) -> Trusted {
        let line = |&key: &u8| private_key(key).public_key().to_openssh().unwrap() + "\n";
        let keys = saved(&self.trusted_keys.iter().map(line).collect::<String>());
        Trusted::read(&[keys.path().into()]).unwrap()
    }

    /// Pulls, and gives the kinds of the files that it took to arrive at `expected`.
    #[track_caller]
    fn downloads(&mut self, mirror: &Mirror, expected: &Texts) -> String {
        REQUESTS.take();
        self.pull(&[mirror]).unwrap();
        assert!(self.texts == *expected);
        REQUESTS.take().join(" ")
    }

    #[track_caller]
    fn assert_refuses(&self, mirror: &Mirror, cause: &str) {
        let mut node = self.clone();
        assert_fails(node.pull(&[mirror]).map(drop), cause);
        assert!(node == *self, "the node has changed: {cause}");
    }
}

impl Receiver for Node {
    fn saved_state(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.state.clone())
    }

    fn state_place(&self) -> String {
        "the state".into()
    }

    fn has_text(&mut self, map: Map, digest: &str) -> bool {
        self.texts.get(&map).is_some_and(|text| sha256(text) == digest)
    }

    fn text(&self, map: Map) -> Text {
        self.texts.get(&map).cloned().unwrap_or_default()
    }

    fn edit_revoked(&mut self, edit: &dyn Fn(&[u8]) -> Vec<u8>) -> Result<()> {
        self.revoked = edit(&self.revoked);
        Ok(())
    }

    fn receive(&mut self, state: &[u8], digests: &BTreeMap<Map, String>, due: Texts) -> Result<()> {
        self.state = Some(state.into());
        self.texts.extend(due);
        self.texts.retain(|map, _| digests.contains_key(map));
        Ok(())
    }
}
