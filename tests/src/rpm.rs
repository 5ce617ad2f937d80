//! What the RPMs must hold.

use std::path::Path;

use crate::{Run, sh};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each RPM has the programs, units, pages and completions of the Debian package of its name.
pub fn assert_mirrored(debs: &Path, rpms: &Path) {
    let run = |script: &str| sh(script).env("debs", debs).env("rpms", rpms).ok();
    let names = run("for it in $debs/*_amd64.deb; do dpkg-deb -f $it Package; done | sort");
    assert_eq!(run("rpm -qp --qf '%{NAME}\n' $rpms/*.x86_64.rpm | sort"), names);
    let files = "grep -E '/bin/.|\\.so|/systemd/system/.|/man./.|completions.*/.|functions/.' | sed 's,.*/,,; s/.gz$//' | sort";
    for name in names.lines() {
        let of_deb = run(&format!("dpkg-deb -c $debs/{name}_*_amd64.deb | {files}"));
        assert_ne!(of_deb, "");
        assert_eq!(run(&format!("rpm -qlp $rpms/{name}-{VERSION}-*.x86_64.rpm | {files}")), of_deb);
    }
}
