use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nsscache_common::Places;

use super::Status;
use crate::maps::folders::Cache;

const HOUR: Duration = Duration::from_secs(3600);

fn write(folder: &Path, name: &str, text: &str) {
    fs::write(folder.join(name), text).unwrap();
    fs::set_permissions(folder.join(name), Permissions::from_mode(0o644)).unwrap();
}

#[test]
fn an_entry_is_a_name_and_in_sshkey_a_user_who_has_keys() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "passwd.cache", "\u{feff}ann:x:1:1:::\nann:x:2:1:::\nnul:x:3:1:\0::\n");
    write(folder.path(), "sshkey.cache", "ann:k1\nann:k2\nbob:\ncy:[]\ndee:['']\neve:['k']\n");
    let status = Status::of_maps(Cache(Places::Folder(folder.path())), None);
    assert_eq!(Vec::from_iter(status.maps.iter().map(|map| map.entries)), [Some(1), Some(2)]);
}

#[test]
fn a_map_is_as_old_as_its_last_sync_or_else_as_its_text() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let problems = |age| Status::of_maps(Cache(Places::Folder(folder)), age).problems.join("\n");
    write(folder, "passwd.cache", "ann:x:1:1:::\n");
    let text = File::open(folder.join("passwd.cache")).unwrap();
    text.set_modified(SystemTime::now() - 3 * HOUR).unwrap();
    assert_eq!([None, Some(4 * HOUR)].map(problems), ["", ""]);
    assert!(problems(Some(HOUR)).ends_with("too old: changed 3h ago, and --max-age is 1h"));

    let synced_at = |time: u64| {
        write(folder, ".nsscache-sync", &format!(r#"{{"passwd":{{"last_success":{time}}}}}"#));
        problems(Some(HOUR))
    };
    assert_eq!(synced_at(nsscache_common::clock::now()), "");
    assert!(synced_at(1).contains("too old: synced"));
    assert!(synced_at(u64::MAX).contains("of unknown age: synced in the future"));
}
