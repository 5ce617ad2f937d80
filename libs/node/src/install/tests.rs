use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nsscache_common::Map;
use nsscache_generation::Texts;

use super::derived::subids::without_overlaps;
use super::installer::{Installer, TextFile};
use super::parts::Parts;
use crate::Warnings;
use crate::state::{LAST_PULL, LEDGER};

fn texts(maps: &[(Map, &str)]) -> Texts {
    maps.iter().map(|&(map, text)| (map, text.to_owned().into())).collect()
}

fn files_in(folder: &Path) -> [TextFile; Map::ALL.len()] {
    Map::ALL.map(|map| TextFile::in_folder(folder, map))
}

fn install(folder: &Path, old: &Texts, new: &Texts) -> Vec<Map> {
    Installer::prepare(&files_in(folder), old, new).unwrap().commit().unwrap()
}

/// The name, mode and content of each file.
fn listing(folder: &Path) -> Vec<String> {
    let describe = |entry: fs::DirEntry| {
        let mode = entry.metadata().unwrap().permissions().mode() & 0o777;
        let text = fs::read_to_string(entry.path()).unwrap_or_default();
        format!("{} {mode:o} {}", entry.file_name().display(), text.trim())
    };
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().flatten().map(describe).collect();
    files.sort();
    files
}

#[test]
fn dropped_maps_go_first_and_no_user_has_keys_without_a_passwd_line() {
    let folder = tempfile::tempdir().unwrap();
    let old = texts(&[(Map::Passwd, "a:x:1:1:::\n"), (Map::Sshkey, "a:k\n"), (Map::Shadow, "a")]);
    install(folder.path(), &Texts::new(), &old);
    assert_eq!(listing(folder.path())[1], "shadow.cache 600 a");
    for stale in ["shadow.cache.idx", "passwd.cache.ixname", ".group.cache.tmp-dead"] {
        fs::write(folder.path().join(stale), "").unwrap();
    }
    let new = texts(&[(Map::Passwd, "b:x:2:1:::\n"), (Map::Sshkey, "b:k\n")]);
    let order = [Map::Shadow, Map::Sshkey, Map::Passwd, Map::Sshkey];
    assert_eq!(install(folder.path(), &old, &new), order);
    assert_eq!(listing(folder.path()), ["passwd.cache 644 b:x:2:1:::", "sshkey.cache 644 b:k"]);
}

#[test]
fn an_unchanged_text_is_written_only_if_its_mode_is_wrong() {
    let (folder, same) = (tempfile::tempdir().unwrap(), texts(&[(Map::Shadow, "a")]));
    install(folder.path(), &Texts::new(), &same);
    assert_eq!(install(folder.path(), &same, &same), []);
    fs::set_permissions(folder.path().join("shadow.cache"), Permissions::from_mode(0o644)).unwrap();
    assert_eq!(install(folder.path(), &same, &same), [Map::Shadow]);
    assert_eq!(listing(folder.path()), ["shadow.cache 600 a"]);
}

#[test]
fn a_draft_that_cannot_be_written_changes_nothing() {
    let (folder, old) = (tempfile::tempdir().unwrap(), texts(&[(Map::Passwd, "old")]));
    install(folder.path(), &Texts::new(), &old);
    let files = [
        TextFile::in_folder(folder.path(), Map::Passwd),
        TextFile::in_folder(&folder.path().join("missing"), Map::Sshkey),
    ];
    let new = texts(&[(Map::Passwd, "new"), (Map::Sshkey, "new")]);
    assert!(Installer::prepare(&files, &old, &new).is_err());
    assert_eq!(listing(folder.path()), ["passwd.cache 644 old"]);
}

#[test]
fn when_a_rename_fails_only_the_state_before_the_texts_is_new() {
    let folder = tempfile::tempdir().unwrap();
    let (files, new) = (files_in(folder.path()), texts(&[(Map::Passwd, "new")]));
    let [before, after] = [LEDGER, LAST_PULL].map(|name| name.at(folder.path()));
    let mut installer = Installer::prepare(&files, &Texts::new(), &new).unwrap();
    installer.state_before = Some(before.draft(b"").unwrap());
    installer.state_after.push(after.draft(b"").unwrap());
    fs::create_dir(folder.path().join("passwd.cache")).unwrap();
    assert!(installer.commit().is_err());
    assert!(before.path.exists() && !after.path.exists());
}

#[test]
fn parts_that_make_no_whole_generation_leave_the_previous_one() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stored/parts-1");
    for (damage, cause) in [
        ("rm part-0", "part-0 is missing"),
        ("rm part-1", "part-1 is missing"),
        (": >part-1", "part-1: not a part"),
        ("truncate -s -1 part-1", "part-1 is damaged"),
        ("truncate -s 1T part-1", "part-1: larger than the limit of 1 MiB"),
        ("rm part-1; mkfifo part-1", "part-1: not a regular file"),
        ("chmod 666 part-1", "writ"),
        ("sed -i '1s/\"format\":1/\"format\":2/' part-0", "part-0: of format 2"),
        ("sed -i '1s/\"bytes\":/&999/' part-0 part-1", "its checksum is wrong"),
    ] {
        let [from, folder] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (from, folder) = (from.path(), folder.path());
        let script = format!("cp \"$0\"/* . && chmod 644 * && {damage}");
        let status = Command::new("sh").args(["-c", &script, stored]).current_dir(from).status();
        assert!(status.unwrap().success());
        install(folder, &Texts::new(), &texts(&[(Map::Passwd, "old")]));
        let installed = Parts { from, folder, dry_run: false }.install(&Warnings(&|_| {}));
        let error = format!("{:#}", installed.unwrap_err());
        assert!(error.contains(cause), "{damage}: {error}");
        assert_eq!(listing(folder), ["passwd.cache 644 old"]);
    }
}

#[test]
fn a_subordinate_range_that_overlaps_a_local_line_or_account_is_withheld() {
    let text = b"free:1000:100\nline:2050:100\naccount:3000:100\nsame:4000:100\n";
    let local: [&[u8]; 2] = [b"root:2000:100", b"same:4000:100"];
    let (lines, withheld) = without_overlaps(text, &local, vec![1100, 3099]);
    assert_eq!(lines, [b"free:1000:100"]);
    assert_eq!(withheld, [&b"line"[..], b"account"]);
}
