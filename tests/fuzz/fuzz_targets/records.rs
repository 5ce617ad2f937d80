//! A line that parses names what its own bytes say, however it is saved.
#![no_main]

use nsscache_common::Map;
use nsscache_common::record::{Passwd, Record, claimed_name, lines};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for line in lines(text).filter(|line| !line.contains(&0)) {
        for map in Map::ALL {
            check(map, line);
        }
        if let Ok(user) = Passwd::parse(line) {
            assert_eq!(user.gid, id_field(line, 3));
            assert!(!user.home.contains(&b':') && !user.shell.contains(&b':'));
        }
    }
});

fn check(map: Map, line: &[u8]) {
    let Ok(keys) = map.keys(line) else { return };
    if [Map::Netgroup, Map::Automount, Map::Sudoers].contains(&map) {
        // These have no colons between their fields.
        assert!(!keys.name.is_empty() && line.windows(keys.name.len()).any(|it| it == keys.name));
    } else {
        assert_eq!(keys.name, claimed_name(line));
        assert!(!matches!(keys.name, [] | [b'+' | b'-' | b'#', ..]));
    }
    if let Some(id) = keys.id {
        assert_eq!(id, id_field(line, 2));
    }
    if map == Map::Group {
        let listed = line.splitn(4, |&byte| byte == b':').nth(3).unwrap_or_default();
        let plainly = listed.split(|&byte| byte == b',').map(trim).filter(|name| !name.is_empty());
        assert!(keys.members.clone().eq(plainly));
    }

    let from_windows = [line.strip_suffix(b"\n").unwrap_or(line), b" \r\n"].concat();
    let same = map.keys(&from_windows).unwrap();
    assert_eq!((same.name, same.id), (keys.name, keys.id));
    assert!(same.members.eq(keys.members));
}

fn id_field(line: &[u8], number: usize) -> u32 {
    let field = trim(line.split(|&byte| byte == b':').nth(number).unwrap());
    assert!(field[0].is_ascii_digit());
    str::from_utf8(field).unwrap().parse().ok().filter(|&id| id != u32::MAX).unwrap()
}

fn trim(bytes: &[u8]) -> &[u8] {
    let is_text = |byte: &u8| !b" \t\n\x0b\x0c\r".contains(byte);
    let start = bytes.iter().position(is_text).unwrap_or(0);
    &bytes[start..bytes.iter().rposition(is_text).map_or(0, |last| last + 1)]
}
