//! Keeping password hashes out of a feed, which more machines can read than should have them.

use std::borrow::Cow;
use std::ops::Range;

use nsscache_common::Map;
use nsscache_common::record::lines;

/// Each hash becomes `*`, also in a comment or a faulty line. A `!` before it stays, since sshd
/// takes that for a locked account.
pub fn without_hashes(map: Map, text: &[u8]) -> Cow<'_, [u8]> {
    if !map.about().has_passwords || lines(text).all(|line| hash_in(line).is_none()) {
        return text.into();
    }
    let mut masked = Vec::with_capacity(text.len());
    for line in lines(text) {
        match hash_in(line) {
            Some(hash) => masked.extend([&line[..hash.start], b"*", &line[hash.end..]].concat()),
            None => masked.extend_from_slice(line),
        }
    }
    masked.into()
}

fn hash_in(line: &[u8]) -> Option<Range<usize>> {
    let field = line.iter().position(|&byte| byte == b':')? + 1;
    let start = field + line[field..].iter().take_while(|&&byte| byte == b'!').count();
    let length = line[start..].iter().take_while(|byte| !b":\r\n".contains(byte)).count();
    Some(start..start + length).filter(|hash| !matches!(&line[hash.clone()], b"" | b"x" | b"*"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_go_and_all_else_stays() {
        let masked = |map, text: &str| without_hashes(map, text.as_bytes()).into_owned();
        assert_eq!(
            masked(Map::Shadow, "a:$6$s$h:1::\r\nb:!$y$h:2\nc:!!:\nd::\ne:x:\n#f:abJnggxhB/yWI\ng"),
            b"a:*:1::\r\nb:!*:2\nc:!!:\nd::\ne:x:\n#f:*\ng"
        );
        assert_eq!(masked(Map::Passwd, "a:$1$h:1:1:::\n"), b"a:*:1:1:::\n");
        assert_eq!(masked(Map::Sshkey, "a:ssh-rsa AAAA\n"), b"a:ssh-rsa AAAA\n");
    }
}
