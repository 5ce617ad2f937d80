//! Making a name that every program takes of an address or a display name.

use anyhow::Result;
use foldhash::HashSet;
use icu_normalizer::DecomposingNormalizerBorrowed;
use nsscache_common::Map;
use nsscache_common::access::names::{ENTRY, folded};
use nsscache_common::record::{Host, Record};
use nsscache_generation::identity::Match;
use nsscache_generation::named_lines;
use percent_encoding::percent_decode;

use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::Ledger;
use crate::resolve::limits::{POWERFUL_GROUPS, SYSTEM_GROUPS};
use crate::resolve::rules::DirectoryRules;
use crate::resolve::shaping::names::Naming;
use crate::source::directory::{Bytes, Claim, Directory, User};

/// What Debian, RHEL, their cloud images and a cluster's daemons have locally. A node refuses a user who
/// has such a name, or whose group has.
const USUAL_LOCAL_NAMES: &str = "_apt _chrony _ssh almalinux apache audio avahi azureuser backup bin cdrom centos \
    chrony cloud-user crontab daemon dbus debian dialout dip ec2-user fax floppy ftp games gnats halt input irc kvm \
    landscape list lock lp lpadmin mail man messagebus munge mysql netdev news nfsnobody nginx nobody nogroup nscd \
    ntp operator plugdev polkitd postdrop postfix postgres proxy render rocky rpc rpcuser sasl sgx shutdown slurm src \
    ssh ssh_keys sshd ssl-cert sssd staff statd sync sys syslog systemd-coredump systemd-journal systemd-network \
    systemd-oom systemd-resolve systemd-timesync tape tcpdump tss tty ubuntu users utempter utmp uucp uuidd video \
    voice www-data";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    User,
    Group,
}

/// The names that no newcomer can get, in lower case.
pub struct Names(HashSet<Vec<u8>>);

/// What her name is to be made of, unless the directory has a login name for her.
pub fn address_of(user: &User) -> Option<Bytes> {
    let of_kind = |kind: Match| {
        let start = kind.key(b"");
        user.identities
            .iter()
            .find_map(|it| Some(percent_decode(it.strip_prefix(&*start)?).collect()))
    };
    match &*user.claim.name {
        [] => of_kind(Match::Upn).or_else(|| of_kind(Match::Mail)),
        name => name.contains(&b'@').then(|| name.into()),
    }
}

pub fn avoided(own: &DirectoryRules<'_>) -> HashSet<Vec<u8>> {
    own.config.user_settings().list("avoid_names").iter().map(|it| folded(it.as_bytes())).collect()
}

impl Kind {
    pub fn word(self) -> &'static str {
        if self == Self::User { "user" } else { "group" }
    }

    /// utmp has room for 32 bytes of a user's name.
    fn max_bytes(self) -> usize {
        if self == Self::User { 32 } else { 64 }
    }

    pub fn safe(self, source: &[u8]) -> String {
        let text = String::from_utf8_lossy(source);
        let text = DecomposingNormalizerBorrowed::new_nfkd().normalize(&text).to_lowercase();
        let text = match text.rsplit_once('@').filter(|_| self == Self::User) {
            Some((local, _)) => local.trim_end_matches("#ext#"),
            None => &text,
        };
        let is_silent = |it| matches!(it, '\'' | '\u{2019}' | '\u{300}'..='\u{36f}');
        let text = text.replace(is_silent, "").replace('ß', "ss");
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"._".contains(it));
        let name = Vec::from_iter(words.filter(|it| !it.is_empty())).join("-");
        let name = name.trim_start_matches(['.', '_', '-']);
        // `chown` and others take a name of digits for an id.
        let start = match name.chars().next() {
            None => self.word(),
            Some('0'..='9') => &self.word()[..1],
            Some(_) => "",
        };
        self.fitted(&[start, name].concat(), "")
    }

    /// A group's ending is its own, so that no other can be made to wait for it.
    pub fn alternatives(self, name: &str, entry_id: u64) -> impl Iterator<Item = String> {
        (1_u32..).map(move |number| {
            let ending = match (self, number) {
                (Self::User, _) => (number + 1).to_string(),
                (Self::Group, 1) => format!("-{:06x}", entry_id >> 40),
                (Self::Group, _) => format!("-{:06x}-{number}", entry_id >> 40),
            };
            self.fitted(name, &ending)
        })
    }

    /// The names that several groups would have. Which of them a rule means, nothing can tell.
    pub fn contested<'a>(self, all: impl Iterator<Item = &'a [u8]>) -> HashSet<String> {
        let mut seen = HashSet::default();
        let names = all.take_while(|_| self == Self::Group).map(|it| self.safe(it));
        names.filter(|it| !seen.insert(it.clone())).collect()
    }

    fn fitted(self, name: &str, ending: &str) -> String {
        let start = &name[..name.len().min(self.max_bytes() - ending.len())];
        [start.trim_end_matches(['.', '_', '-']), ending].concat()
    }
}

impl Names {
    /// This machine's own accounts do not count, or two publishers would disagree.
    pub fn new(
        inputs: &Inputs<'_>,
        ledger: &Ledger,
        directories: &[Option<Directory>],
    ) -> Result<Self> {
        let fixed = [SYSTEM_GROUPS, POWERFUL_GROUPS, USUAL_LOCAL_NAMES]
            .into_iter()
            .flat_map(str::split_whitespace);
        let accounts = ledger.users.accounts().chain(ledger.groups.accounts()).map(|it| &*it.name);
        // A denial of a further name would fall on whoever took that.
        let lines = named_lines(Map::Names, inputs.previous.text(Map::Names));
        let further =
            lines.filter_map(|it| Host::parse(it.1).ok()).flat_map(|it| it.hosts).filter(|word| {
                !word.starts_with(b"+")
                    && !word.starts_with(ENTRY)
                    && ledger.just_released.iter().all(|it| **it != **word)
            });
        let mut taken =
            HashSet::from_iter(fixed.map(str::as_bytes).chain(accounts).chain(further).map(folded));
        for (own, directory) in inputs.rules.iter().zip(directories) {
            let (Some(Directory { users, groups, .. }), assigns) =
                (directory, own.config.assigns_ids())
            else {
                continue;
            };
            let naming = Naming::read(&own.config.user_settings())?;
            let users = users.iter().map(|it| &it.claim).filter(|it| !it.name.contains(&b'@'));
            let groups = groups.iter().map(|it| &it.claim).filter(|it| !assigns || it.id.is_some());
            taken.extend(
                users
                    .chain(groups)
                    .map(|it| folded(&own.suffixed(&naming.name(&it.name, &it.origin)))),
            );
        }
        Ok(Self(taken))
    }

    pub fn is_free(&self, own: &DirectoryRules<'_>, name: &str) -> bool {
        !self.0.contains(&folded(&own.suffixed(name.as_bytes())))
    }

    pub fn give(&mut self, own: &DirectoryRules<'_>, claim: &mut Claim, name: &str) {
        self.0.insert(folded(&own.suffixed(name.as_bytes())));
        claim.name = name.as_bytes().into();
    }
}
