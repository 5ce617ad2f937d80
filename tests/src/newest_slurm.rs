//! The newest Slurm that Debian has, in the place of this machine's, with the plugin built for it.

use std::path::PathBuf;

use crate::{Run, built, node, sh};

const SUITE: &str = "forky";
pub const RELEASE: &str = "26.05";

/// apt gets a state of its own, so that nothing is installed. Kerberos stays ours, since the KDC needs its own libraries.
const UNPACK: &str = r#"
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | head -n 1)
    state=$new.apt; rm -rf "$state" "$new"; mkdir -p "$state/lists/partial" "$state/archives/partial" "$new"; touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:-http://deb.debian.org/debian} $suite main" >"$state/list"
    own_apt() {
        apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::SourceList="$state/list" -o Dir::Etc::SourceParts=- \
            -o Dir::Cache="$state" -o Dir::State::Lists="$state/lists" -o Dir::State::status="$state/status" "$@"
    }
    own_apt update; own_apt install --download-only --no-install-recommends slurmctld slurmd slurmdbd slurm-client
    for deb in "$state"/archives/slurm*.deb "$state"/archives/lib*.deb "$state"/archives/zlib*.deb; do
        case ${deb##*/} in libkrb5* | libk5* | libgssapi* | libpam* | libperl* | *-perl_* | libsystemd-shared*) ;; *) dpkg-deb -x "$deb" "$new" ;; esac
    done
    rm -r "$state" "$new/usr/share""#;

/// A node has no compiler, so a test asks for this before it goes there.
pub fn build_plugin() {
    if !node::is_inside() {
        let _lock = built::lock("spank");
        built::make("spank").arg(format!("SLURM_VERSION={RELEASE}")).ok();
    }
}

/// Call it after `Realm::start`.
pub fn install_plugin() {
    let script = "install $target/spank/release/libnsscache_spank.so /usr/local/lib/nsscache";
    sh(script).env("target", built::target()).ok();
}

/// Nor has it a network.
pub fn fetch() -> PathBuf {
    built::fetched(&format!("slurm-{RELEASE}"), || {
        let mut unpack = sh(UNPACK);
        unpack.env("suite", SUITE);
        unpack
    })
}

/// Its glibc comes along, and runs this machine's older programs too.
pub fn install() {
    assert!(node::is_inside());
    sh("rm -r /usr/lib/*/slurm-wlm; cp -a --remove-destination $tree/usr/. /usr; ldconfig
        for it in slurmd slurmstepd; do [ ! -e /usr/sbin/$it-wlm ] || ln -sf $it-wlm /usr/sbin/$it; done")
    .env("tree", fetch())
    .ok();
    let version = sh("slurmctld -V").ok();
    assert!(
        version.contains(RELEASE),
        "Debian {SUITE} now has {version}; change RELEASE and the manual"
    );
}
