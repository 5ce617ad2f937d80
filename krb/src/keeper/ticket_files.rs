//! The tickets on disk, one file for each uid.
//!
//! A file is a heading, a nonce, and the ticket under ChaCha20-Poly1305. The key is derived from
//! the keeper's own in the keytab, so a copy of the folder is of no use without that.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use nsscache_common::shown;
use nsscache_node::fs::{FileAccess, remove_if_present, remove_stale_drafts, replace};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{self, SystemRandom};

use crate::config::Config;
use nsscache_kerberos::{Kerberos, Keytab, Principal, Ticket};

const HEADING: &[u8] = b"nsscache-ticket 1\n";

pub struct TicketFiles {
    folder: PathBuf,
    keytab: PathBuf,
    keeper: Principal,
    /// The folder is locked, since a second keeper would bring back what this one has destroyed.
    lock: File,
}

impl TicketFiles {
    pub fn open(kerberos: &Kerberos, config: &Config) -> Result<Self> {
        let folder = config.state_dir.clone();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let lock = made.and_then(|()| File::open(&folder)).with_context(|| shown(&folder))?;
        lock.try_lock().with_context(|| format!("another keeper uses {}", shown(&folder)))?;
        let keeper = config.keeper_principal(kerberos)?;
        let files = Self { folder, keytab: config.keytab.clone(), keeper, lock };
        files.keys(kerberos)?;
        Ok(files)
    }

    pub fn uids(&self) -> Result<Vec<u32>> {
        let entries = fs::read_dir(&self.folder).with_context(|| shown(&self.folder))?;
        let uid =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".ticket")?.parse().ok();
        Ok(entries.flatten().filter_map(uid).collect())
    }

    pub fn read(&self, kerberos: &Kerberos, uid: u32) -> Result<Ticket> {
        let read = || {
            let file = fs::read(self.path(uid))?;
            let parts = file.strip_prefix(HEADING).and_then(<[u8]>::split_first_chunk);
            let (nonce, sealed) = parts.context("damaged, or from a later release")?;
            let open = |key: &LessSafeKey| {
                let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
                key.open_in_place(nonce, owner(uid), &mut text).ok().map(|it| it.to_vec())
            };
            let bytes = self.keys(kerberos)?.iter().find_map(open);
            Ticket::from_bytes(kerberos, bytes.context("damaged, or its key has left the keytab")?)
        };
        read().with_context(|| shown(&self.path(uid)))
    }

    pub fn write(&self, kerberos: &Kerberos, uid: u32, ticket: &Ticket) -> Result<()> {
        let random = rand::generate(&SystemRandom::new()).map_err(|_| anyhow!("no randomness"))?;
        let (nonce, mut text): ([u8; NONCE_LEN], _) = (random.expose(), ticket.bytes.clone());
        self.keys(kerberos)?[0]
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), owner(uid), &mut text)
            .map_err(|_| anyhow!("the ticket cannot be encrypted"))?;
        let path = self.path(uid);
        replace(&path, &[HEADING, &nonce, &text].concat(), &FileAccess::of_caller(0o600))
            .with_context(|| shown(&path))
    }

    pub fn remove(&self, uid: u32) -> Result<()> {
        remove_stale_drafts(&self.path(uid));
        remove_if_present(&self.path(uid))?;
        // Without a sync of the folder, a crash could bring the ticket back.
        Ok(self.lock.sync_all()?)
    }

    fn path(&self, uid: u32) -> PathBuf {
        self.folder.join(format!("{uid}.ticket"))
    }

    /// Returns at least one key, the newest first. The keytab is read each time, so it can change.
    fn keys(&self, kerberos: &Kerberos) -> Result<Vec<LessSafeKey>> {
        let keytab = Keytab::read(kerberos, &self.keytab)?;
        let ours = keytab.keys.iter().filter(|key| key.principal == self.keeper);
        let derive = |secret: &[u8]| {
            let extracted = Salt::new(HKDF_SHA256, HEADING).extract(secret);
            let key = extracted.expand(&[], &CHACHA20_POLY1305).ok()?;
            Some(LessSafeKey::new(UnboundKey::from(key)))
        };
        let keys: Vec<_> = ours.filter_map(|key| derive(&key.secret)).collect();
        ensure!(!keys.is_empty(), "{} has no key of {}", shown(&self.keytab), self.keeper);
        Ok(keys)
    }
}

/// Binds a file's content to its uid, so that it cannot be renamed to another user's.
fn owner(uid: u32) -> Aad<[u8; 4]> {
    Aad::from(uid.to_be_bytes())
}
