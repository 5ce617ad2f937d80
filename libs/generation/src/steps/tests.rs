use super::*;

/// Each letter is a user with a key. `l` is a local account's, which passwd never has.
fn texts(users: &str) -> Texts {
    let text = |users: &str, rest: &str| {
        users.chars().flat_map(|user| format!("{user}:{rest}\n").into_bytes()).collect()
    };
    [(Map::Passwd, text(users, "x")), (Map::Sshkey, text(&format!("l{users}"), "key"))].into()
}

#[test]
fn a_name_that_changes_hands_has_neither_ones_keys_meanwhile() {
    let account = |uid: u32, key: &str| -> Texts {
        [(Map::Passwd, format!("a:x:{uid}:1:::\n").into()), (Map::Sshkey, key.to_owned().into())]
            .into()
    };
    let (old, new) = (account(1, "a:old\n"), account(2, "a:new\n"));
    let steps = steps(|map| old.get(&map).map(AsRef::as_ref), &new);
    let steps: Vec<_> = steps.iter().map(|(_, text)| str::from_utf8(text).unwrap()).collect();
    assert_eq!(steps, ["", "a:x:2:1:::\n", "a:new\n"]);
}

#[test]
fn no_step_leaves_a_directory_user_with_keys_and_no_passwd_line() {
    for (old, new, expected) in [
        ("ab", "ab", ""),
        ("a", "ab", "passwd:ab sshkey:lab"),
        ("ab", "a", "sshkey:la passwd:a"),
        ("ab", "ac", "sshkey:la passwd:ac sshkey:lac"),
    ] {
        let (old, new) = (texts(old), texts(new));
        let shown = |(map, text): (Map, Cow<'_, [u8]>)| {
            let users: String = lines(&text).map(|line| char::from(line[0])).collect();
            format!("{}:{users}", map.name())
        };
        let steps = steps(|map| old.get(&map).map(AsRef::as_ref), &new);
        assert_eq!(steps.into_iter().map(shown).collect::<Vec<_>>().join(" "), expected);
    }
}
