//! Which names and ids the directory may hand out.

use anyhow::Result;
use nsscache_common::has_control;

use crate::config::Settings;
use crate::source::directory::valid_id;

/// `users`, and Active Directory's Domain Users.
const ORDINARY_GIDS: [u32; 2] = [100, 513];

/// `nobody`, its old 16-bit neighbour -1, and NFS's -2. Squashed and unmapped users become these.
pub const NOBODYS_IDS: [u32; 3] = [65_534, 65_535, 4_294_967_294];

pub const SYSTEM_USERS: &str = "root";
pub const SYSTEM_GROUPS: &str = "root sudo wheel shadow docker";

/// Stock sudoers and polkit rules, daemons' sockets, raw devices or the logs make these root's
/// equals. They are also names that a directory may have had for years.
pub const POWERFUL_GROUPS: &str =
    "adm admin disk google-sudoers incus-admin kmem libvirt libvirtd lxd microk8s snap_microk8s";

pub struct Limits<'a> {
    pub min_id: u32,
    allowed: Vec<&'a str>,
}

impl<'a> Limits<'a> {
    pub fn read(settings: &Settings<'a>) -> Result<Self> {
        let min_id = settings.number("min_id")?.unwrap_or(1000);
        Ok(Self { min_id, allowed: settings.list("allow_privileged") })
    }

    pub fn check_name(&self, name: &[u8], system_names: &str) -> Result<(), String> {
        if let Some(fault) = name_fault(name) {
            return Err(format!("its name {fault}"));
        }
        if is_among(name, system_names) && !self.allows(name) {
            return Err("its name is the system's; allow_privileged can list it".into());
        }
        Ok(())
    }

    /// `kind` is `uid` or `gid`.
    pub fn check_id(&self, kind: &str, id: Option<i64>, name: &[u8]) -> Result<u32, String> {
        let id = valid_id(id).ok_or_else(|| format!("it has no {kind} from 0 to 4294967294"))?;
        let is_ordinary = id >= self.min_id || (kind == "gid" && ORDINARY_GIDS.contains(&id));
        if is_ordinary || self.allows_id(id, name) {
            return Ok(id);
        }
        let min_id = self.min_id;
        Err(format!("its {kind} {id} is below min_id ({min_id}); allow_privileged can list it"))
    }

    /// Whether the id is reserved for all but those who have it already.
    pub fn reserves_id(&self, id: u32, name: &[u8]) -> bool {
        NOBODYS_IDS.contains(&id) && !self.allows_id(id, name)
    }

    /// Whether the name is reserved for all but a group that has it already.
    pub fn reserves_group(&self, name: &[u8]) -> bool {
        is_among(name, POWERFUL_GROUPS) && !self.allows(name)
    }

    /// Whether `allow_privileged` has the name or the id.
    pub fn lists(&self, name: &[u8], id: Option<u32>) -> bool {
        !self.allowed.is_empty() && id.is_some_and(|id| self.allows_id(id, name))
    }

    /// Id 0 has to be asked for outright, and a name of digits must not pass for an id.
    fn allows_id(&self, id: u32, name: &[u8]) -> bool {
        let may_go_by_name = (id != 0 || name == b"root") && !name.iter().all(u8::is_ascii_digit);
        self.allows(id.to_string().as_bytes()) || (may_go_by_name && self.allows(name))
    }

    fn allows(&self, word: &[u8]) -> bool {
        self.allowed.iter().any(|allowed| allowed.as_bytes() == word)
    }
}

/// The name by which `allow_privileged` can list a user. A site that lists `docker` means the
/// group, and not a user who takes that name.
pub fn listed_as(user: &[u8]) -> &[u8] {
    let mut groups = SYSTEM_GROUPS.split(' ').chain(POWERFUL_GROUPS.split(' '));
    if user != b"root" && groups.any(|group| group.as_bytes() == user) { b"" } else { user }
}

/// sudo matches names whatever their case.
fn is_among(name: &[u8], names: &str) -> bool {
    names.split(' ').any(|other| other.as_bytes().eq_ignore_ascii_case(name))
}

/// Why a name would be read as something else from a line or a list of members.
pub fn name_fault(name: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(name);
    if text.is_empty() {
        Some("is missing")
    } else if text.contains([':', ',', '\u{feff}']) || has_control(name) {
        Some("holds a colon, a comma, a control character or a byte-order mark")
    } else if text.trim() != text {
        Some("starts or ends with a blank")
    } else {
        text.starts_with(['#', '+', '-']).then_some("starts with #, + or -")
    }
}

pub fn breaks_a_line(field: &[u8]) -> bool {
    field.contains(&b':') || has_control(field)
}
