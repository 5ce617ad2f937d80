//! Whether the files have labels under which sshd and other confined programs may use them.

use std::fs;
use std::path::{Path, PathBuf};

use nsscache_common::{Map, Place, Places, SPARE_INDEX_FOLDER, shown};

use super::nss;
use super::steps::Steps;
use crate::system::programs;

const INSTALL_CONTEXTS: &str = "semodule -i /usr/share/selinux/packages/nsscache.cil";

pub fn check(steps: &mut Steps) {
    let Some(is_enforcing) = is_enforcing() else { return };
    let mut files: Vec<(PathBuf, &[&str])> = Vec::new();
    files.extend(nss::load_module().map(|path| (path, &["lib_t"][..])));
    files.extend(programs::key_command().map(|path| (path, &["bin_t"][..])));
    // A new file takes the label of its folder.
    files.extend(["/etc/nsscache", SPARE_INDEX_FOLDER].map(|it| (it.into(), &["etc_t"][..])));
    for map in Map::ALL {
        // SELinux gives `shadow_t` to whatever starts with /etc/shadow or /etc/gshadow.
        let is_shadow = matches!(map, Map::Shadow | Map::Gshadow);
        let types: &[_] = if is_shadow { &["etc_t", "shadow_t"] } else { &["etc_t"] };
        let places = Places::Standard.texts(map).chain(Places::Standard.indexes(map));
        files.extend(places.map(Place::to_path_buf).map(|path| (path, types)));
    }

    let steps_before = steps.0.len();
    for (path, wanted) in files {
        let Some(found) = type_of(&path).filter(|it| !wanted.contains(&it.as_str())) else {
            continue;
        };
        // Without an index a lookup is only slower.
        let is_spare = path.starts_with(SPARE_INDEX_FOLDER);
        let is_needed = !is_spare && path.extension().is_none_or(|it| it != "idx");
        let path = shown(&path);
        let first = if is_spare { format!("{INSTALL_CONTEXTS}; ") } else { String::new() };
        let detail = format!("{path} is labelled {found}, and sshd needs {}", wanted[0]);
        let fix = format!("{first}restorecon -R {path}");
        steps.fail_if(is_enforcing && is_needed, "selinux", detail, fix);
    }
    if steps.0.len() == steps_before {
        steps.ok("selinux", "the module, the key command and the maps have the right labels");
    }
}

/// `None` where SELinux is off.
fn is_enforcing() -> Option<bool> {
    fs::read("/sys/fs/selinux/enforce").ok().map(|mode| mode.starts_with(b"1"))
}

/// The `etc_t` of `system_u:object_r:etc_t:s0`.
fn type_of(path: &Path) -> Option<String> {
    let label = xattr::get_deref(path, "security.selinux").ok()??;
    String::from_utf8_lossy(&label).trim_end_matches('\0').split(':').nth(2).map(String::from)
}
