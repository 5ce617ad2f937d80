//! `watch --from`, on the stored parts of format 1, which every later release has to read.

use std::io::Write;
use std::process::Stdio;

use rig::{Ran, built, sample};

use super::*;

/// The `seed` sample in two parts.
fn stored_parts() -> Site {
    Site::empty().filled_from(&built::project().join("tests/stored/parts-1"))
}

fn watch(parts: &Site, pod: &Site) -> Command {
    let mut command = pod.ctl();
    command.args(["watch", "--from"]).arg(&parts.folder).arg("--dir").arg(&pod.folder);
    command
}

fn once(parts: &Site, pod: &Site) -> Ran {
    watch(parts, pod).arg("--once").run()
}

fn modes(pod: &Site) -> String {
    sh("find . -printf '%P %m\n' | LC_ALL=C sort | xargs").current_dir(&pod.folder).run().stdout
}

const MODES: &str = "755 group.cache 644 group.cache.idx 444 passwd.cache 644 passwd.cache.idx 444 \
    shadow.cache 600 shadow.cache.idx 400 sshkey.cache 644 sshkey.cache.idx 444\n";

#[test]
fn a_whole_generation_replaces_all_the_maps() {
    let (parts, pod) = (stored_parts(), directory('a', 1, 40));
    pod.write("gshadow", "lab:hash::\n");
    pod.index();
    sh("chmod 1777 .").current_dir(&pod.folder).ok();
    let before = modes(&pod);
    assert!(watch(&parts, &pod).arg("--dry-run").ok().contains(" is whole\n"));
    assert_eq!(modes(&pod), before);

    assert!(once(&parts, &pod).stdout.contains(" installed\n"));
    assert_eq!(texts(&pod), texts(&Site::empty().filled_from(&sample("seed"))));
    assert_eq!(modes(&pod), MODES);
    assert_eq!(pod.ctl().arg("status").ok().matches(" current ").count(), 4);

    let inodes = || sh("ls -iA").current_dir(&pod.folder).ok();
    let before = inodes();
    assert_eq!((once(&parts, &pod).code, inodes()), (Some(0), before));
    assert!(once(&parts, &parts).stderr.contains("--from and --dir must differ"));
}

#[test]
fn the_sidecar_mends_what_is_done_to_its_folder() {
    let (parts, pod) = (stored_parts(), Site::empty());
    let _sidecar = watch(&parts, &pod).stdout(Stdio::null()).in_background();
    let is_right = || modes(&pod) == MODES;
    wait_until("it has installed the maps", is_right);
    let installed = texts(&pod);
    // As a kubelet does for an fsGroup.
    sh("chmod g+rw *.cache *.idx; chmod 2777 .").current_dir(&pod.folder).ok();
    wait_until("the modes are back", is_right);
    let mut passwd = fs::File::options().append(true).open(pod.text("passwd")).unwrap();
    passwd.write_all(b"intruder:x:0:0::/:\n").unwrap();
    wait_until("the text is back", || texts(&pod) == installed);
}

#[test]
#[ignore = "needs root"]
fn a_full_volume_changes_no_map_and_anothers_folder_becomes_roots() {
    node::on_node(|| {
        node::tmpfs("/run/pod", "size=16k,uid=1000,mode=777");
        let (parts, pod) = (stored_parts(), Site::on_node("/run/pod"));
        pod.write("passwd", "old:x:1000:1000::/:\n");
        let before = texts(&pod);
        let ran = once(&parts, &pod);
        assert!(ran.code == Some(1) && ran.stderr.contains("No space left"), "{ran:?}");
        assert_eq!(texts(&pod), before);
        assert_eq!(sh("stat -c '%u %a' /run/pod").ok(), "0 755\n");
    });
}
