//! What autofs makes of the value of an entry.

/// Each word, and whether it names a further map. `options` are those of the line that leads to the entry's map.
pub fn words<'v>(
    value: &'v [u8],
    options: &[u8],
) -> impl Iterator<Item = (&'v [u8], bool)> + use<'v> {
    let mut of_entry =
        options.split(|&byte| byte == b' ').filter_map(is_autofs).next_back().unwrap_or(false);
    let (mut of_offset, mut has_offset) = (of_entry, false);
    let last = value.iter().filter(|&&byte| byte == b' ').count();
    value.split(|&byte| byte == b' ').enumerate().map(move |(at, word)| {
        match word {
            [b'-', ..] => of_offset = is_autofs(word).unwrap_or(of_offset),
            // A path is an offset of a multiple mount, unless nothing follows it.
            [b'/', ..] if !(of_offset && at == last) => (of_offset, has_offset) = (of_entry, true),
            [_, ..] => return (word, of_offset),
            [] => {}
        }
        of_entry = if has_offset { of_entry } else { of_offset };
        (word, false)
    })
}

/// It is `None` if the options name no type.
fn is_autofs(options: &[u8]) -> Option<bool> {
    let plain = Vec::from_iter(options.iter().copied().filter(|byte| !b"\"\\".contains(byte)));
    let mut all = plain.strip_prefix(b"-").unwrap_or(&plain).split(|&byte| byte == b',');
    all.rfind(|it| it.starts_with(b"fstype=")).map(|it| it == b"fstype=autofs")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_maps_that_a_value_names_are_found() {
        for (value, options, expected) in [
            ("-rw one:/a", "", ""),
            ("-ro,fstype=autofs ldap:auto.a", "", "ldap:auto.a"),
            ("-fstype=\"autofs\" -Dx=& /etc/auto.a", "", "/etc/auto.a"),
            ("/a -fstype=autofs auto.a /b one:/b", "", "auto.a"),
            ("-fstype=autofs /a auto.a /b -fstype=nfs one:/b /c auto.c", "", "auto.a auto.c"),
            ("-fstype=autofs,-fstype=nfs auto.a", "", "auto.a"),
            ("auto.a", " -fstype=autofs", "auto.a"),
            ("-fstype=nfs one:/a", " -fstype=autofs", ""),
        ] {
            let maps =
                super::words(value.as_bytes(), options.as_bytes()).filter(|it| it.1).map(|it| it.0);
            assert_eq!(Vec::from_iter(maps).join(&b' '), expected.as_bytes(), "{value}");
        }
    }
}
