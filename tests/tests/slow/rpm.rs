//! The RPMs as a site builds them itself.

use rig::rpm::assert_mirrored;
use rig::{Run, built, sh};
use tempfile::TempDir;

#[test]
fn the_spec_file_builds_every_package_from_source() {
    let top = TempDir::new().unwrap();
    let debs = &*built::PACKAGES;
    // rpm's own preamble sets PKG_CONFIG_PATH, for which cargo would replace what other tests run.
    let script = "rpmbuild -bb --nodeps --build-in-place --define '__spec_build_pre :' \\
        --define \"_topdir $top\" --define \"_dbpath $top/db\" deploy/rpm/nss-cache.spec";
    let mut build = built::outside_cargo("sh");
    build.args(["-ec", script]).env("top", top.path()).env("CARGO_TARGET_DIR", built::target());
    build.current_dir(built::project()).ok();
    let rpms = top.path().join("RPMS/x86_64");
    assert_mirrored(debs, &rpms);
    sh("rpm -qp --requires nsscachectl-*.rpm | grep libgssapi_krb5").current_dir(rpms).ok();
}
