//! Comparing each kind of name as its own world does, and the words of the names map.
//!
//! A rule that grants needs the exact name. One that denies takes any spelling, since directories and
//! sudo ignore case.

/// Starts a word of the names map that stands for a group's entry. No user's name holds it.
pub const ENTRY: &[u8] = b"/";

/// Starts the name of the line that has a group's marks.
pub const GROUP: &[u8] = b"/group/";

/// `allow_privileged` lists the user or the group.
pub const PRIVILEGED: &[u8] = b"+privileged";

/// It lists her primary gid.
pub const PRIVILEGED_GID: &[u8] = b"+privileged-gid";

/// The user or the group is from a merged directory, whose names the first does not vouch for.
pub const MERGED: &[u8] = b"+merged";

/// One of her groups is.
pub const IN_MERGED: &[u8] = b"+in-merged";

pub fn folded(name: &[u8]) -> Vec<u8> {
    str::from_utf8(name).map_or_else(|_| name.to_ascii_lowercase(), |it| it.to_lowercase().into())
}

pub fn is_alike(a: &[u8], b: &[u8]) -> bool {
    a.eq_ignore_ascii_case(b) || (!(a.is_ascii() && b.is_ascii()) && folded(a) == folded(b))
}

/// Whether a host's name or pattern means the node that has these names.
pub fn names_node(pattern: &[u8], node: &[&str]) -> bool {
    let pattern = pattern.strip_suffix(b".").unwrap_or(pattern);
    node.iter().any(|name| fits(pattern, name.as_bytes()))
}

/// The same for a denial, which also counts where that cannot be told: for a range in brackets, and
/// for a full name on a node that knows no domain of its own.
pub fn may_name_node(pattern: &[u8], node: &[&str]) -> bool {
    let before = |sign| pattern.split(|&byte| byte == sign).next().unwrap_or_default();
    let (short, has_no_domain) = (before(b'.'), node.iter().all(|name| !name.contains('.')));
    names_node(pattern, node)
        || (pattern.contains(&b'[') && names_node(&[before(b'['), b"*"].concat(), node))
        || (has_no_domain && short != b"*" && names_node(short, node))
}

/// `*` stands for any text and `?` for one byte. Going back only to the last `*` keeps it quick.
fn fits(mut pattern: &[u8], mut name: &[u8]) -> bool {
    let mut last_star: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, name, last_star) {
            ([], [], _) => return true,
            ([b'*', rest @ ..], ..) => (pattern, last_star) = (rest, Some((rest, name))),
            ([a, rest @ ..], [b, more @ ..], _) if *a == b'?' || a.eq_ignore_ascii_case(b) => {
                (pattern, name) = (rest, more)
            }
            (.., Some((rest, [_, more @ ..]))) => {
                (pattern, name, last_star) = (rest, more, Some((rest, more)))
            }
            _ => return false,
        }
    }
}
