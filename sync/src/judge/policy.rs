//! Which names and ids a directory may hand out.

use anyhow::Result;

use crate::config::Settings;

/// `users`, and Active Directory's Domain Users.
const ORDINARY_GIDS: [u32; 2] = [100, 513];

pub const SYSTEM_USERS: &[&str] = &["root"];
pub const SYSTEM_GROUPS: &[&str] = &["root", "sudo", "wheel", "shadow", "docker"];

pub struct Policy<'a> {
    min_id: u32,
    allowed: Vec<&'a str>,
}

impl<'a> Policy<'a> {
    pub fn read(settings: &Settings<'a>) -> Result<Self> {
        Ok(Self {
            min_id: settings.number("min_id")?.unwrap_or(1000),
            allowed: settings.list("allow_privileged"),
        })
    }

    pub fn check_name(&self, name: &[u8], system_names: &[&str]) -> Result<(), String> {
        if let Some(fault) = name_fault(name) {
            return Err(format!("its name {fault}"));
        }
        // sudo matches names whatever their case.
        if system_names.iter().any(|system| system.as_bytes().eq_ignore_ascii_case(name))
            && !self.allows(name)
        {
            return Err("its name is the system's; allow_privileged can list it".into());
        }
        Ok(())
    }

    /// `kind` is `uid` or `gid`.
    pub fn check_id(&self, kind: &str, id: Option<i64>, name: &[u8]) -> Result<u32, String> {
        let id = id.and_then(|id| u32::try_from(id).ok()).filter(|&id| id != u32::MAX);
        let id = id.ok_or_else(|| format!("it has no {kind} from 0 to 4294967294"))?;
        let is_ordinary = id >= self.min_id || (kind == "gid" && ORDINARY_GIDS.contains(&id));
        // Id 0 has to be asked for outright, and a name of digits must not pass for an id.
        let may_go_by_name = (id != 0 || name == b"root") && !name.iter().all(u8::is_ascii_digit);
        let is_allowed =
            || self.allows(id.to_string().as_bytes()) || (may_go_by_name && self.allows(name));
        if is_ordinary || is_allowed() {
            return Ok(id);
        }
        Err(format!(
            "its {kind} {id} is below min_id ({}); allow_privileged can list it",
            self.min_id
        ))
    }

    /// A site that lists `docker` means the group, and not a user who takes that name.
    pub fn check_users_id(&self, kind: &str, id: Option<i64>, name: &[u8]) -> Result<u32, String> {
        let means_a_group =
            name != b"root" && SYSTEM_GROUPS.iter().any(|group| group.as_bytes() == name);
        self.check_id(kind, id, if means_a_group { b"" } else { name })
    }

    fn allows(&self, word: &[u8]) -> bool {
        self.allowed.iter().any(|allowed| allowed.as_bytes() == word)
    }
}

/// Why a name would be read as something else from a line or a list of members.
pub fn name_fault(name: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(name);
    if text.is_empty() {
        Some("is missing")
    } else if text.contains(|c: char| matches!(c, ':' | ',' | '\u{feff}') || c.is_control()) {
        Some("holds a colon, a comma, a control character or a byte-order mark")
    } else if text.trim() != text {
        Some("starts or ends with a blank")
    } else {
        text.starts_with(['#', '+', '-']).then_some("starts with #, + or -")
    }
}
