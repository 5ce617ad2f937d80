//! Whether the files have labels under which sshd and other confined programs may use them.

use std::path::{Path, PathBuf};

use crate::system::{programs, selinux};
use nsscache_common::{Map, Place, Places, SPARE_INDEX_FOLDER, shown};

use super::{Steps, Verdict, nss};

const INSTALL_CONTEXTS: &str = "semodule -i /usr/share/selinux/packages/nsscache.cil";

pub fn check(steps: &mut Steps) {
    let Some(is_enforcing) = selinux::is_enforcing() else { return };
    let mut files: Vec<(PathBuf, &[&str])> = Vec::new();
    files.extend(nss::load_module().map(|path| (path, &["lib_t"][..])));
    files.extend(programs::key_command().map(|path| (path, &["bin_t"][..])));
    // A new file takes the label of its folder.
    files.extend(["/etc/nsscache", SPARE_INDEX_FOLDER].map(|it| (it.into(), &["etc_t"][..])));
    for map in Map::ALL {
        // The policy gives the second to whatever starts with /etc/shadow or /etc/gshadow.
        let is_shadow = matches!(map, Map::Shadow | Map::Gshadow);
        let types: &[_] = if is_shadow { &["etc_t", "shadow_t"] } else { &["etc_t"] };
        let places = Places::Standard.texts(map).chain(Places::Standard.indexes(map));
        files.extend(places.map(Place::to_path_buf).map(|path| (path, types)));
    }

    let mut is_well = true;
    for (path, wanted) in files {
        let Some(found) = selinux::type_of(&path).filter(|it| !wanted.contains(&it.as_str()))
        else {
            continue;
        };
        is_well = false;
        // Without an index a lookup is only slower.
        let is_spare = path.starts_with(Path::new(SPARE_INDEX_FOLDER));
        let is_needed = !is_spare && path.extension().is_none_or(|it| it != "idx");
        let path = shown(&path);
        let first = if is_spare { format!("{INSTALL_CONTEXTS}; ") } else { String::new() };
        steps.fault(
            if is_enforcing && is_needed { Verdict::Fail } else { Verdict::Warn },
            "selinux",
            format!("{path} is labelled {found}, and sshd needs {}", wanted[0]),
            format!("{first}restorecon -R {path}"),
        );
    }
    if is_well {
        steps.ok("selinux", "the module, the key command and the maps have the right labels");
    }
}
