//! The last release, built from this checkout's history. Without that history there is no stand-in:
//! whatever needs the release fails.

use std::path::PathBuf;

use crate::{Run, built, node};

pub const COMMIT: &str = "d609f75";

/// Builds `$profile` in a checkout of the release. The dependencies that this checkout has already
/// compiled are copied first, which saves minutes; cargo compiles those again that differ.
const PREPARE: &str = r#"
    rm -rf "$folder"; mkdir -p "$folder/target/$profile"
    git archive -o "$folder/source.tar" "$commit"
    cd "$folder"; tar -xmf source.tar
    tar -c --format=posix -C "$compiled/$profile" --exclude='*nss*' --exclude='e2e-*' --exclude='slow-*' \
        .fingerprint build deps | tar -xC "target/$profile"
    export CARGO_TARGET_DIR=target
"#;

/// The folder of its Debian packages, whose programs are not optimised.
pub fn packages() -> PathBuf {
    // Naming a test gives the dependencies the features that they have in this checkout.
    let script = r#"
        "${CARGO:-cargo}" build --locked --workspace --features gssapi --lib --bins --test records \
            --config 'profile.dev.package."*".debug=false' --config profile.dev.incremental=false
        ln -s debug target/release
        DPKG_DEB_COMPRESSOR_TYPE=none scripts/deb"#;
    build("debug", script).join("target/deb")
}

/// The folder of its programs as they were shipped.
pub fn shipped_programs() -> PathBuf {
    build("release", "make all").join("target/release")
}

/// A node has no network, so a test asks for the release before it goes there.
fn build(profile: &str, script: &str) -> PathBuf {
    let name = format!("{COMMIT}-{profile}");
    let folder = built::rig_folder().join(&name);
    if !node::is_inside() {
        let _lock = built::lock(&name);
        if !folder.join(".whole").exists() {
            let mut build = built::outside_cargo("sh");
            build.arg("-ec").arg(format!("{PREPARE}{script}\ntouch .whole"));
            build.envs([("commit", COMMIT), ("profile", profile)]);
            build.env("folder", &folder).env("compiled", built::target());
            build.current_dir(built::project()).ok();
        }
    }
    folder
}
