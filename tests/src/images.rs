//! The images of `deploy/Containerfile`, built by buildah on stand-ins for the public ones.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{Run, built, node};

/// It runs in mount and process namespaces of its own, and keeps the network for `apt-get`.
const BUILD: &str = r#"
[ -e base.tgz ] || { rm -rf download; debootstrap --variant=minbase --make-tarball=$PWD/base.new bookworm download; mv base.new base.tgz; }
rm -f ./*.tar; mkdir -p scratch; mount -t tmpfs none scratch; out=$PWD; cd scratch
[ -e ../base.root ] || { debootstrap --variant=minbase --unpack-tarball=$out/base.tgz bookworm base
    rm -f base/var/cache/apt/archives/*.deb
    tar -cf ../base.new -C base .; mv ../base.new ../base.root; rm -rf base; }
for it in "$buildah"/*.deb; do dpkg -x "$it" tools; done
mount -t tmpfs none /var/lib; mount -t tmpfs none /var/tmp
# buildah starts itself again with no environment, so its libraries must be in the usual place.
[ ! -d tools/lib ] || cp -a tools/lib tools/usr
mount -t overlay -o lowerdir=/usr:$PWD/tools/usr none /usr
export BUILDAH_ISOLATION=chroot
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json
buildah() { verb=$1; shift; /usr/bin/buildah --root $PWD/root --runroot $PWD/run --storage-driver overlay $verb --signature-policy policy.json "$@"; }
stand_in() { mkdir -p empty; printf '%s\n' "$2" >empty/Containerfile; buildah build --pull-never -t $1 empty; }
with() { echo "FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends $* && rm -rf /var/lib/apt/lists/*"; }

mkdir empty; cp ../base.root empty/base.tar
stand_in debian:bookworm-slim 'FROM scratch
ADD base.tar /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["sleep", "infinity"]'
rm empty/base.tar
stand_in $(sed -n 's/^FROM \(rust:[^ ]*\).*/\1/p' "$project/deploy/Containerfile") "$(with make)
ENV CARGO_TARGET_DIR=/built"
stand_in nginx "$(with nginx-light)"
stand_in sshd "$(with openssh-server)"
for stage in sync openldap node; do
    buildah build --pull-never --layers -v "$release:/built/release:ro" --build-arg BASE=localhost/sshd \
        --target $stage -t $stage -f "$project/deploy/Containerfile" "$project"
done
save() { buildah push --disable-compression $1 docker-archive:$out/$(echo $1 | cut -d: -f1).tar:docker.io/library/$2; }
save debian:bookworm-slim pause:1
save nginx nginx:1.28
save sync nsscachectl:$version
save openldap nsscache-openldap:$version
save node login:1
"#;

/// The folder of the archives, which have the names that the chart asks for, and `login:1` for the
/// `node` stage over sshd. The stand-in for Rust's image compiles nothing: it is lent the programs
/// of `make dist`. A node has no network, so a test asks for the folder before it goes there.
pub static ARCHIVES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = built::rig_folder().join("images");
    if !node::is_inside() {
        std::fs::create_dir_all(&folder).unwrap();
        Command::new("unshare")
            .args([
                "--mount",
                "--pid",
                "--fork",
                "--mount-proc",
                "--kill-child",
                "sh",
                "-ec",
                BUILD,
            ])
            .env("buildah", built::downloaded_with_dependencies("buildah"))
            .env("project", built::project())
            .env("release", built::DIST.with_file_name("portable/x86_64-unknown-linux-gnu/release"))
            .env("version", env!("CARGO_PKG_VERSION"))
            .current_dir(&folder)
            .ok();
    }
    folder
});
