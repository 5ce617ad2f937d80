use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nsscache_common::Places;

use super::*;

const BLOB: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

/// The findings about lines, in valid maps of which one has this line added.
fn findings_with(map: &str, added: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("passwd", "jdoe:x:10001:10000::/home/jdoe:/bin/sh\n"),
        ("group", "lab:*:10000:jdoe\nadmins:*:10002:\n"),
        ("shadow", "jdoe:*:::::::\n"),
        ("sshkey", &format!("jdoe:ssh-ed25519 {BLOB}\n")),
    ] {
        let path = folder.path().join(format!("{name}.cache"));
        fs::write(&path, format!("{text}{}\n", if name == map { added } else { "" })).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    }
    let findings = run(Cache(Places::Folder(folder.path()))).into_iter();
    let prefix = format!("{}/", folder.path().display());
    findings.filter(|it| it.line.is_some()).map(|it| it.to_string().replace(&prefix, "")).collect()
}

#[test]
fn each_fault_in_a_line_is_named_with_its_place() {
    let (line, blob) = (format!("ssh-ed25519 {BLOB} c"), BLOB);
    for (map, added, finding) in [
        (
            "passwd",
            "bob:*:-1:1:::",
            "2: error: skipped: the uid is not a number from 0 to 4294967294",
        ),
        ("passwd", "b\0b:*:5000:5000:::", "2: error: skipped: the line holds a NUL byte"),
        ("passwd", "bob:*:5000:5000:::\r", "2: warning: repaired: the line ends in CRLF"),
        ("passwd", "bob:*:5000:5000::: ", "2: warning: repaired: the line ends in blanks"),
        (
            "passwd",
            "bob:*:5000:5000:a:b:/h:/s",
            "2: warning: repaired: the full name holds a colon",
        ),
        ("passwd", "jdoe:*:5000:5000:::", "2: error: duplicate name jdoe; line 1 wins"),
        (
            "passwd",
            "b\x1bb:*:10001:5000:::",
            r"2: error: duplicate uid 10001 for b\x1bb; line 1 wins",
        ),
        ("passwd", "bob:*:0:5000:::", "2: error: bob has uid 0"),
        ("passwd", "bob:*:5000:0:::", "2: error: bob has gid 0"),
        (
            "passwd",
            "daemon:*:5000:5000:::",
            "2: error: daemon clashes with the local daemon in /etc/passwd, who has uid 1, not 5000",
        ),
        (
            "passwd",
            "bob:*:1:5000:::",
            "2: error: bob clashes with the local daemon in /etc/passwd: both have uid 1",
        ),
        (
            "passwd",
            "bob:x:5000:5000:::",
            "2: error: bob has the password x but no shadow entry, so pam_unix refuses even a login by key",
        ),
        (
            "group",
            "g:*:5000:jdoe ,root",
            "3: warning: repaired: a member's name has blanks around it",
        ),
        ("group", "g:*:10000:", "3: error: duplicate gid 10000 for g; line 1 wins"),
        (
            "group",
            "sudo:*:27:jdoe",
            "3: warning: sudo adds members to the local group of that name",
        ),
        ("group", "g:*:0:", "3: error: g has gid 0"),
        (
            "group",
            "sudo:*:5000:",
            "3: error: sudo clashes with the local sudo in /etc/group, who has gid 27, not 5000",
        ),
        ("shadow", "bob:*:-1::::::", "2: warning: repaired: -1 is read as unset"),
        ("shadow", "jdoe:*:::::::", "2: error: duplicate name jdoe; line 1 wins"),
        ("sshkey", &format!("root:{line}"), "2: error: keys for root"),
        ("sshkey", &format!("ghost:{line}"), "2: warning: keys of the unknown user ghost"),
        ("sshkey", "jdoe:['cut", "2: error: skipped: the key list is malformed or cut short"),
        (
            "sshkey",
            &format!("jdoe:['{line}', 'words']"),
            "2: error: key 2 of jdoe is broken: it is not of the form [options] type base64 [comment]",
        ),
        (
            "sshkey",
            &format!("jdoe:ssh-ed25519 {}", &blob[..67]),
            "2: error: key 1 of jdoe is broken: its base64 is damaged",
        ),
        (
            "sshkey",
            &format!("jdoe:ssh-ed25519 {}", &blob[..64]),
            "2: error: key 1 of jdoe is broken: it is cut short",
        ),
        (
            "sshkey",
            &format!("jdoe:ssh-rsa {blob}"),
            "2: error: key 1 of jdoe is broken: it is of another type than its line says",
        ),
    ] {
        assert_eq!(findings_with(map, added), [format!("{map}.cache:{finding}")]);
    }
}
