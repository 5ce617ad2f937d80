//! Debian hosts under real systemd, on a node. They share its network and its `/srv`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Background, Run, built, node, sh, wait_until};

/// Runs as process 1. No kernel setting can be changed from there, and no disk is seen.
const BOOT: &str = r#"
cd "$folder"; mount -t overlay -o "lowerdir=$base,upperdir=upper,workdir=work" none root; cd root
mount --bind /srv srv; mount --bind -o ro /run/target mnt
mount -t proc proc proc
for it in proc/sys proc/sysrq-trigger; do [ ! -e $it ] || mount --bind -o ro $it $it; done
mount -t sysfs -o ro sysfs sys; mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 none run; mount -t tmpfs -o mode=755 none dev; mkdir dev/pts dev/shm
for it in null zero full random urandom tty; do cp -a /dev/$it dev; done
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts; ln -s pts/ptmx dev/ptmx
pivot_root . media; cd /; hash -r; umount -l /media; mount --make-rshared /
exec env -i container=test setpriv \
    --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-audit_control,-audit_read,-mac_admin,-mac_override,-wake_alarm \
    /lib/systemd/systemd --unit=multi-user.target
"#;

/// They would reach for the machine's console, kernel or disks.
const MASKED: &str = "console-getty.service getty-static.service apt-daily.timer \
    apt-daily-upgrade.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer \
    systemd-sysctl.service systemd-binfmt.service systemd-journald-audit.socket";

/// The root folder from which each host starts. A test asks for it before it goes to a node.
pub fn base() -> PathBuf {
    // The programs are built for this machine's release.
    let script = ". /etc/os-release; rm -rf \"$new\"
        debootstrap --variant=minbase --include=systemd,dbus,libpam-systemd,openssh-server,sudo,krb5-user \
            $VERSION_CODENAME \"$new\"
        rm -f \"$new\"/var/cache/apt/archives/*.deb";
    built::fetched("systemd-root", || {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", script]);
        command
    })
}

pub struct Host {
    folder: TempDir,
    running: Option<Running>,
}

struct Running {
    cgroup: PathBuf,
    systemd: String,
    _unshare: Background,
}

impl Host {
    /// Only one host can have `sshd`, since they share the network.
    pub fn boot(name: &str, has_sshd: bool) -> Self {
        assert!(node::is_inside());
        let mut host = Self { folder: TempDir::new().unwrap(), running: None };
        let script = "mkdir -p work root upper/etc/systemd/system; cd upper/etc
            echo $name >hostname; : >machine-id
            echo 127.0.0.1 localhost $name feed.example.org ctl.cluster.test >hosts
            for unit in $masked; do ln -s /dev/null systemd/system/$unit; done";
        let masked = format!("{MASKED} {}", if has_sshd { "" } else { "ssh.service" });
        sh(script).envs([("name", name), ("masked", &masked)]).current_dir(&host.folder).ok();
        host.power_on();
        host
    }

    /// As after a loss of power.
    pub fn reboot(&mut self) {
        self.power_off();
        self.power_on();
    }

    pub fn power_off(&mut self) {
        self.running = None;
    }

    pub fn power_on(&mut self) {
        // The cgroup becomes the top of the host's tree. systemd's user managers have to enter it.
        let make = "own=$(findmnt -n -t cgroup2 -o TARGET | head -n 1)$(sed -n 's/^0:://p' /proc/self/cgroup)
            new=$(mktemp -d \"$own/nsscache-test.XXXXXX\"); chmod 755 \"$new\"; printf %s \"$new\"";
        let cgroup = PathBuf::from(sh(make).ok());
        let unshare = sh("echo 0 >\"$cgroup/cgroup.procs\"
            exec unshare --mount --pid --uts --ipc --cgroup --fork --kill-child sh -ec \"$boot\"")
        .envs([("cgroup", &*cgroup), ("folder", self.folder.path()), ("base", &base())])
        .env("boot", BOOT)
        .in_background();
        let child = format!("pgrep -x -P {} systemd", unshare.0.id());
        let running =
            self.running.insert(Running { cgroup, systemd: String::new(), _unshare: unshare });
        wait_until("systemd has started", || {
            running.systemd = sh(&child).run().stdout.trim().into();
            !running.systemd.is_empty()
        });
        wait_until("the host is up", || {
            let state = self.sh("systemctl is-system-running").run().stdout;
            ["running\n", "degraded\n"].contains(&&*state)
        });
    }

    /// Runs a script as root, in her home. Cargo's target folder is `/mnt`.
    pub fn sh(&self, script: &str) -> Command {
        let systemd = &self.running.as_ref().expect("the host is on").systemd;
        let mut command = Command::new("nsenter");
        command.args(["-t", systemd, "--mount", "--pid", "--uts", "--ipc", "--cgroup"]);
        command.args(["bash", "-eo", "pipefail", "-c", &format!("cd; {script}")]);
        command.env_clear().envs([("PATH", "/usr/sbin:/usr/bin"), ("HOME", "/root")]);
        command.env("DEBIAN_FRONTEND", "noninteractive");
        command
    }

    pub fn write(&self, path: &str, text: &str) {
        let script = format!("mkdir -p $(dirname {path}); printf %s \"$text\" >{path}");
        self.sh(&script).env("text", text).ok();
    }

    /// Installs, or upgrades to, these of the packages in a folder below the target folder.
    pub fn install(&self, folder: &Path, names: &str) {
        let folder = folder.strip_prefix(built::target()).unwrap().display();
        self.sh(&format!("apt-get install -y /mnt/{folder}/{{{names}}}_*.deb")).ok();
    }

    pub fn is_active(&self, unit: &str) -> bool {
        self.sh(&format!("systemctl is-active {unit}")).run().stdout == "active\n"
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() && self.running.is_some() {
            eprintln!("{}", self.sh("journalctl -n 60").run().stdout);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        fs::write(self.cgroup.join("cgroup.kill"), "1").unwrap();
        let events = || fs::read_to_string(self.cgroup.join("cgroup.events")).unwrap();
        wait_until("the host is off", || events().contains("populated 0"));
        sh("find \"$cgroup\" -depth -type d -exec rmdir {} +").env("cgroup", &self.cgroup).ok();
    }
}
