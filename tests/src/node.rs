//! A throwaway node: this machine's programs in namespaces of their own, where `/etc`, `/usr` and
//! `/var` can be changed freely, the network is loopback alone, and every process ends with the test.

use std::any::type_name_of_val;
use std::env;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{self, Command};

use nix::mount::{MsFlags, mount};
use nix::unistd::{geteuid, sethostname};

use crate::{Run, built, newer, newest_slurm, sh};

/// Where the checkout and cargo's target folder are on a node.
pub const PROJECT: &str = "/run/project";
pub const TARGET: &str = "/run/target";

/// Tells the process on the node which mount namespace it must not be in.
const OUTER_NAMESPACE: &str = "RIG_OUTER_NAMESPACE";
const OUTER_PROJECT: &str = "RIG_OUTER_PROJECT";
const OUTER_TARGET: &str = "RIG_OUTER_TARGET";
const HAS_NEWER_PROGRAMS: &str = "RIG_HAS_NEWER_PROGRAMS";

/// Runs the body of a test on a new node, by starting the test again there.
pub fn on_node(body: impl FnOnce()) {
    on_nodes(&[false], || {}, body);
}

/// The same, once with this machine's sshd and sudo, and once with OpenSSH 10.5 and sudo-rs.
pub fn on_old_and_new_nodes(body: impl FnOnce()) {
    newer::fetch();
    on_nodes(&[false, true], newer::install, body);
}

/// The same, once with this machine's Slurm and once with the newest.
pub fn on_old_and_new_slurm(body: impl FnOnce()) {
    newest_slurm::fetch();
    on_nodes(&[false, true], newest_slurm::install, body);
}

pub fn has_newer_programs() -> bool {
    env::var_os(HAS_NEWER_PROGRAMS).is_some()
}

fn on_nodes(are_newer: &[bool], install_newer: fn(), body: impl FnOnce()) {
    if is_inside() {
        set_up();
        if has_newer_programs() {
            install_newer();
        }
        return body();
    }
    let (_, closure) = type_name_of_val(&body).split_once("::").unwrap();
    let test = closure.strip_suffix("::{{closure}}").expect("a closure written in the test");
    for &is_newer in are_newer {
        let mut program = this_program_on_new_node();
        program.envs(is_newer.then_some((HAS_NEWER_PROGRAMS, "1")));
        let output = program.args(["--exact", test, "--include-ignored"]).ok();
        assert!(output.contains(" 1 passed;"), "{output}");
    }
}

/// Installs the product on this node, and names it in `nsswitch.conf`.
pub fn install() {
    assert!(is_inside());
    built::make_with_programs("install").ok();
    use_services("files cache");
}

pub fn use_services(services: &str) {
    assert!(is_inside());
    let lines =
        ["passwd", "group", "shadow", "gshadow"].map(|name| format!("{name}: {services}\n"));
    fs::write("/etc/nsswitch.conf", lines.concat() + "hosts: files\n").unwrap();
}

pub fn is_inside() -> bool {
    env::var_os(OUTER_NAMESPACE).is_some()
}

/// The program that this starts must call [`set_up`] first.
pub fn this_program_on_new_node() -> Command {
    assert!(geteuid().is_root(), "a throwaway node needs root");
    let mut command = Command::new("unshare");
    command
        .args([
            "--mount",
            "--net",
            "--pid",
            "--uts",
            "--ipc",
            "--fork",
            "--mount-proc",
            "--kill-child",
        ])
        .arg(env::current_exe().unwrap())
        .env_clear()
        .env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
        .env("HOME", "/root")
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:8169")
        .env(OUTER_NAMESPACE, fs::read_link("/proc/self/ns/mnt").unwrap())
        .env(OUTER_PROJECT, built::project())
        .env(OUTER_TARGET, built::target());
    command
}

pub fn set_up() {
    let outer = |name| env::var_os(name).unwrap();
    let namespace = fs::read_link("/proc/self/ns/mnt").unwrap();
    assert!(
        process::id() == 1 && namespace != Path::new(&outer(OUTER_NAMESPACE)),
        "not on a new node"
    );

    // Opened now, because they may be below a folder that is about to be covered.
    let [project, target, devices] = [outer(OUTER_PROJECT), outer(OUTER_TARGET), "/dev".into()]
        .map(|path| File::open(path).unwrap());
    let opened = |file: &File| format!("/proc/self/fd/{}", file.as_raw_fd());
    env::set_current_dir("/").unwrap();
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));

    tmpfs("/run", "mode=755");
    for (folder, place) in [(&project, PROJECT), (&target, TARGET)] {
        fs::create_dir(place).unwrap();
        bind(&opened(folder), place);
        remount_read_only(place);
    }
    for folder in ["/etc", "/usr", "/var"] {
        overlay(folder, folder);
    }
    for (folder, options) in
        [("/tmp", "mode=1777"), ("/home", "mode=755"), ("/root", "mode=700"), ("/dev", "mode=755")]
    {
        tmpfs(folder, options);
    }
    for device in ["null", "zero", "full", "random", "urandom", "tty", "fuse"] {
        let (outside, inside) =
            (format!("{}/{device}", opened(&devices)), format!("/dev/{device}"));
        if Path::new(&outside).exists() {
            File::create(&inside).unwrap();
            bind(&outside, &inside);
        }
    }
    fs::create_dir("/dev/pts").unwrap();
    mount(Some("devpts"), "/dev/pts", Some("devpts"), MsFlags::empty(), Some("ptmxmode=666"))
        .unwrap();
    symlink("pts/ptmx", "/dev/ptmx").unwrap();
    symlink("/proc/self/fd", "/dev/fd").unwrap();
    symlink("fd/1", "/dev/stdout").unwrap();

    // What has no overlay is the machine's own.
    remount_read_only("/");

    sethostname("localhost").unwrap();
    // sshd refuses a command below a folder that a group may write to, as on some CI machines.
    sh("ip link set lo up
        rm -rf /etc/hosts /etc/nsscache /etc/*.cache.i* /var/cache/nsscache /var/lib/nsscache
        rm -f /etc/passwd.cache /etc/group.cache /etc/shadow.cache /etc/gshadow.cache /etc/sshkey.cache
        echo '127.0.0.1 localhost' >/etc/hosts
        chmod go-w /usr/local /usr/local/bin")
    .ok();
}

pub fn tmpfs(folder: &str, options: &str) {
    fs::create_dir_all(folder).unwrap();
    mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some(options)).unwrap();
}

/// Shows `folder` at `place` as a container sees a volume.
pub fn mount_read_only(folder: &Path, place: &str) {
    fs::create_dir_all(place).unwrap();
    bind(folder.to_str().unwrap(), place);
    remount_read_only(place);
}

pub fn bind(from: &str, to: &str) {
    assert!(is_inside());
    mount(Some(from), to, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
}

fn remount_read_only(place: &str) {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    mount(None::<&str>, place, None::<&str>, flags, None::<&str>).unwrap();
}

/// Shows `lower` at `folder`, and keeps all changes to it in memory.
pub fn overlay(lower: &str, folder: &str) {
    assert!(is_inside());
    let [upper, work] = ["upper", "work"].map(|part| format!("/run/overlays{lower}/{part}"));
    for part in [&upper, &work] {
        fs::create_dir_all(part).unwrap();
    }
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work}");
    mount(Some("overlay"), folder, Some("overlay"), MsFlags::empty(), Some(options.as_str()))
        .unwrap();
}
