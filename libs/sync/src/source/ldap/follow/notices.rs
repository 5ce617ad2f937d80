//! The ways in which servers tell which entries have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use data_encoding::HEXLOWER;
use nsscache_net::Failure;

use crate::source::directory::{Bytes, integer};
use crate::source::ldap::ber::{
    BOOLEAN, ENUMERATED, Elements, INTEGER, OCTETS, SEQUENCE, element, nest, number,
};
use crate::source::ldap::entry::Entry;
use crate::source::ldap::plan::Job;
use crate::source::ldap::search::{Scope, Search, request};
use crate::source::ldap::session::{Ending, Reply, Session, malformed};
use crate::source::ldap::{ACTIVE_DIRECTORY, dn, filter};

const SYNC_REQUEST: &[u8] = b"1.3.6.1.4.1.4203.1.9.1.1";
const SYNC_STATE: &[u8] = b"1.3.6.1.4.1.4203.1.9.1.2";
const SYNC_DONE: &[u8] = b"1.3.6.1.4.1.4203.1.9.1.3";
const PERSISTENT_SEARCH: &[u8] = b"2.16.840.1.113730.3.4.3";
const ENTRY_CHANGE: &[u8] = b"2.16.840.1.113730.3.4.7";

const REFRESH_REQUIRED: u64 = 4096;

const USN: &str = "uSNChanged";
const HIGHEST_USN: &str = "highestCommittedUSN";
const USN_PERIOD: Duration = Duration::from_secs(1);

/// 389 DS leaves roles out unless the filter names their class.
const EVERY_ENTRY: &str = "(|(objectClass=*)(objectClass=ldapSubEntry))";

/// Parts of the names of object classes, in lower case.
const RULE_CLASSES: [&str; 3] = ["nsroledefinition", "cossuperdefinition", "costemplate"];
const LEAF_CLASSES: [&str; 7] =
    ["person", "account", "device", "dnsnode", "idnsrecord", "krbprincipal", "ipahost"];

pub struct Notice {
    pub dn: Bytes,
    pub old_dn: Option<Bytes>,
    pub id: Option<Bytes>,
    pub kind: Kind,
    pub is_deleted: bool,
}

/// What else can change along with an entry.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Nothing.
    Leaf,
    /// Whom a filter on `memberOf` finds.
    Group,
    /// Who is locked: 389 DS can work that out from roles.
    Rule,
    Other,
}

pub enum Notices {
    /// RFC 4533, in OpenLDAP. Each base's cookie moves with every write, also one that we may not see.
    ContentSync { cookies: BTreeMap<Bytes, Vec<u8>>, has_heard: bool, has_moved: bool },
    /// In 389 DS.
    PersistentSearch,
    /// Active Directory numbers its changes. It shows us no deletions.
    Numbers { bases: BTreeSet<Bytes>, highest: i64, asked_at: Instant },
}

impl Notices {
    /// Or else why the server will tell of no change.
    pub fn start(
        session: &mut Session<'_>,
        jobs: &[Job<'_>],
    ) -> Result<Result<Self, String>, Failure> {
        let wanted = ["namingContexts", "supportedCapabilities", "supportedControl"];
        let lists =
            |root: &Entry<'_>| wanted.map(|name| Vec::from_iter(root.all(name).map(Bytes::from)));
        let [contexts, capabilities, controls] =
            session.one(&Search::of_entry(b""), &wanted, lists)?.unwrap_or_default();
        let mut bases = BTreeSet::new();
        for job in jobs {
            bases.insert(widest_base(session, job.search.base, &contexts)?);
        }
        if capabilities.iter().any(|it| **it == *ACTIVE_DIRECTORY) {
            let highest = highest_number(session)?;
            for job in jobs {
                let add =
                    |lacks: &mut bool, entry: &Entry<'_>| *lacks |= entry.first(USN).is_none();
                if session.search(&job.search, &[USN], &add)?.items {
                    return Ok(Err(format!(
                        "the bind account may not read {USN}, which tells of changes"
                    )));
                }
            }
            return Ok(Ok(Self::Numbers { bases, highest, asked_at: Instant::now() }));
        }
        let is_persistent = controls.iter().any(|it| **it == *PERSISTENT_SEARCH);
        let (mut cookies, mut controls) = (BTreeMap::new(), Vec::new());
        for base in &bases {
            controls.push(if is_persistent {
                let (every_change, yes) = (number(INTEGER, 15), element(BOOLEAN, &[0xff]));
                critical(PERSISTENT_SEARCH, &[every_change, yes.clone(), yes])
            } else {
                let Some(cookie) = present_cookie(session, base)? else {
                    let advice = "OpenLDAP needs `overlay syncprov` for that";
                    return Ok(Err(format!(
                        "the server offers no way to tell of changes; {advice}"
                    )));
                };
                let refresh_and_persist = number(ENUMERATED, 3);
                cookies.insert(base.clone(), cookie.clone());
                critical(SYNC_REQUEST, &[refresh_and_persist, cookie])
            });
        }
        let mut way = match is_persistent {
            true => Self::PersistentSearch,
            false => Self::ContentSync { cookies, has_heard: false, has_moved: false },
        };
        for (base, control) in bases.iter().zip(controls) {
            let search = Search { base, scope: Scope::Sub, filter: filter::parse(EVERY_ENTRY)? };
            let search = request(&search, &["objectClass", way.id_attribute()], 0);
            session.send_standing(&[search, control].concat())?;
        }
        // The server works on our requests side by side, so this one gets time to begin or to fail.
        Ok(match way.next(session, Duration::from_millis(100), &mut false) {
            Err(Failure::Permanent(refusal)) => Err(format!("{refusal:#}")),
            heard => Ok(heard.map(|_| way)?),
        })
    }

    pub fn id_attribute(&self) -> &'static str {
        match self {
            Self::ContentSync { .. } => "entryUUID",
            Self::PersistentSearch => "nsUniqueId",
            Self::Numbers { .. } => "objectGUID",
        }
    }

    /// Since the last listing. No server tells of an entry that moves to where we may not read, nor
    /// 389 DS of a role that we may not read, though it can lock its members.
    pub fn may_have_missed_changes(&self) -> bool {
        matches!(self, Self::PersistentSearch | Self::ContentSync { has_moved: true, .. })
    }

    pub fn note_listing(&mut self) {
        if let Self::ContentSync { has_moved, .. } = self {
            *has_moved = false;
        }
    }

    /// Waits up to `limit` for some. It sets `is_vague` if the server has not named every entry.
    pub fn next(
        &mut self,
        session: &mut Session<'_>,
        limit: Duration,
        is_vague: &mut bool,
    ) -> Result<Vec<Notice>, Failure> {
        let Self::Numbers { asked_at, .. } = self else {
            let news = session.take_news(limit)?;
            if let Self::ContentSync { has_heard, .. } = self {
                *has_heard |=
                    news.iter().filter_map(|it| Reply::decode(it)).any(|(_, it)| it.tag == 0x64);
            }
            let notices = news.iter().map(|message| self.notice_in(message, is_vague));
            return notices.filter_map(Result::transpose).collect();
        };
        sleep(USN_PERIOD.saturating_sub(asked_at.elapsed()).min(limit));
        if asked_at.elapsed() < USN_PERIOD {
            return Ok(Vec::new());
        }
        self.flush(session, USN_PERIOD * 10, is_vague)
    }

    /// Those of all changes until now. A server that is silent for `patience` counts as gone.
    pub fn flush(
        &mut self,
        session: &mut Session<'_>,
        patience: Duration,
        is_vague: &mut bool,
    ) -> Result<Vec<Notice>, Failure> {
        let id_attribute = self.id_attribute();
        session.set_patience(Some(patience.max(USN_PERIOD)));
        let Self::Numbers { bases, highest, asked_at } = self else {
            let is_moved = self.probe(session)?;
            session.set_patience(None);
            let notices = self.next(session, Duration::ZERO, is_vague)?;
            if let Self::ContentSync { has_heard, has_moved, .. } = self {
                *is_vague |= !mem::take(has_heard) && is_moved;
                *has_moved |= is_moved;
            }
            return Ok(notices);
        };
        let (first, last) = (*highest + 1, highest_number(session)?);
        session.set_patience(None);
        (*highest, *asked_at) = (last, Instant::now());
        let mut notices = Vec::new();
        for base in bases.iter().filter(|_| first <= last) {
            let filter = filter::parse(&format!("(&({USN}>={first})({USN}<={last}))"))?;
            let add =
                |all: &mut Vec<_>, entry: &Entry<'_>| all.push(Notice::of(entry, id_attribute));
            let search = Search { base, scope: Scope::Sub, filter };
            notices.extend(session.search(&search, &["objectClass", id_attribute], &add)?.items);
        }
        // Each number that no entry has may be a deletion's.
        *is_vague |= last + 1 - first != notices.len() as i64 || bases.len() > 1 && first <= last;
        Ok(notices)
    }

    /// Makes the server answer. Says whether a cookie has moved.
    fn probe(&mut self, session: &mut Session<'_>) -> Result<bool, Failure> {
        let Self::ContentSync { cookies, .. } = self else {
            return session.one(&Search::of_entry(b""), &["1.1"], |_| ()).map(|_| false);
        };
        let mut is_moved = false;
        for (base, cookie) in cookies {
            let present = present_cookie(session, base)?.unwrap_or_default();
            is_moved |= mem::replace(cookie, present) != *cookie;
        }
        Ok(is_moved)
    }

    fn notice_in(&self, message: &[u8], is_vague: &mut bool) -> Result<Option<Notice>, Failure> {
        let (_, Reply { tag, content, controls }) = Reply::decode(message).ok_or_else(malformed)?;
        match tag {
            0x64 => {}
            0x65 => {
                let ending = Ending::decode(content).ok_or_else(malformed)?;
                if ending.code != REFRESH_REQUIRED {
                    ending.succeeded("listening for changes")?;
                }
                return Err(Failure::Temporary(
                    anyhow!("the server has stopped telling of changes"),
                    None,
                ));
            }
            // Of RFC 4533's messages, the set of ids alone stands for entries.
            0x79 => {
                let value = Elements(content).find(|&(tag, _)| tag == 0x81);
                *is_vague |= value.is_some_and(|(_, value)| value.first() == Some(&0xa3));
                return Ok(None);
            }
            _ => return Ok(None),
        }
        let entry = Entry::decode(content).ok_or_else(malformed)?;
        let mut notice = Notice::of(&entry, self.id_attribute());
        if let Some(mut state) = value_of(controls, SYNC_STATE) {
            notice.is_deleted = state.content() == Some(&[3]);
            notice.id = state.content().and_then(uuid_text).or(notice.id);
        } else if let Some(mut change) = value_of(controls, ENTRY_CHANGE) {
            notice.is_deleted = change.content() == Some(&[2]);
            notice.old_dn = change.find(|&(tag, _)| tag == OCTETS).map(|(_, dn)| dn.into());
        }
        Ok(Some(notice))
    }
}

impl Notice {
    fn of(entry: &Entry<'_>, id_attribute: &str) -> Self {
        let classes: Vec<_> = entry.all("objectClass").map(String::from_utf8_lossy).collect();
        let classes = classes.join(" ").to_lowercase();
        let kinds = [
            (Kind::Rule, &RULE_CLASSES[..]),
            (Kind::Group, &["group"]),
            (Kind::Leaf, &LEAF_CLASSES),
        ];
        let kind = kinds.into_iter().find(|(_, parts)| parts.iter().any(|it| classes.contains(it)));
        let (kind, id) = (kind.map_or(Kind::Other, |(kind, _)| kind), entry.first(id_attribute));
        Self { dn: entry.dn.into(), old_dn: None, id: id.map(Bytes::from), kind, is_deleted: false }
    }
}

/// The whole database if we may see it, since a filter can name a group that lies anywhere.
fn widest_base(
    session: &mut Session<'_>,
    base: &[u8],
    contexts: &[Bytes],
) -> Result<Bytes, Failure> {
    let origin = dn::normal(base);
    let depth = |context: &Bytes| dn::depth_below(&dn::normal(context), &origin);
    let context = contexts.iter().filter_map(|it| Some((depth(it)?, it))).min();
    let Some((_, context)) = context else { return Ok(base.into()) };
    let is_seen = session.one(&Search::of_entry(context), &["1.1"], |_| ())?.is_some();
    Ok(if is_seen { context.clone() } else { base.into() })
}

fn highest_number(session: &mut Session<'_>) -> Result<i64, Failure> {
    let read = |root: &Entry<'_>| {
        integer(root.first(HIGHEST_USN)?).filter(|it| (0..i64::MAX).contains(it))
    };
    let highest = session.one(&Search::of_entry(b""), &[HIGHEST_USN], read)?.flatten();
    Ok(highest.with_context(|| format!("the server does not show {HIGHEST_USN}"))?)
}

/// The BER of the cookie that stands for now, or `None` if the server lacks RFC 4533. Without one
/// it would first send every entry, and under a size limit that paging does not lift.
fn present_cookie(session: &mut Session<'_>, base: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
    let refresh_only = critical(SYNC_REQUEST, &[number(ENUMERATED, 1)]);
    session.send(&[request(&Search::of_entry(base), &["1.1"], 0), refresh_only].concat())?;
    loop {
        let Reply { tag: 0x65, content, controls } = session.receive()? else { continue };
        let ending = Ending::decode(content).ok_or_else(malformed)?;
        // A base that is wrong, or a server that is busy, fails a sync too.
        if matches!(ending.code, 32 | 34 | 51 | 52) {
            ending.succeeded("listening for changes")?;
        }
        let cookie = |mut done: Elements<'_>| {
            done.find(|&(tag, _)| tag == OCTETS)
                .map(|(tag, it)| element(tag, it))
                .unwrap_or_default()
        };
        return Ok(value_of(controls, SYNC_DONE).filter(|_| ending.code == 0).map(cookie));
    }
}

/// A request's controls.
fn critical(oid: &[u8], value: &[Vec<u8>]) -> Vec<u8> {
    let parts =
        [element(OCTETS, oid), element(BOOLEAN, &[0xff]), element(OCTETS, &nest(SEQUENCE, value))];
    nest(0xa0, &[nest(SEQUENCE, &parts)])
}

/// The parts of that control's value.
fn value_of<'a>(mut controls: Elements<'a>, oid: &[u8]) -> Option<Elements<'a>> {
    let (_, control) = controls.find(|(_, control)| Elements(control).content() == Some(oid))?;
    let (_, value) = Elements(control).skip(1).last()?;
    Elements(value).content().map(Elements)
}

/// As `entryUUID` has it.
fn uuid_text(bytes: &[u8]) -> Option<Bytes> {
    let parts =
        [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| Some(HEXLOWER.encode(bytes.get(part)?)));
    Some(parts.into_iter().collect::<Option<Vec<_>>>()?.join("-").into_bytes().into())
}
