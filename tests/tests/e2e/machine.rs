//! What the tests of a whole machine share.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use rig::ssh::Sshd;
use rig::{Background, Run, Site, built, node, sample, sh, wait_until};

pub const JDOE_ID: &str = "uid=10001(jdoe) gid=10000(slurm-users) groups=10000(slurm-users)\n";

/// The seed sample and one more user, who is an admin.
pub fn maps(keys: &str) -> [(&'static str, String); 4] {
    let seed = |map: &str| fs::read_to_string(sample("seed").join(format!("{map}.cache"))).unwrap();
    [
        ("passwd", seed("passwd") + "ann:x:10002:10000:Ann:/home/ann:/bin/sh\n"),
        ("group", seed("group") + "cache-admins:*:10002:ann\n"),
        ("shadow", seed("shadow") + "ann:*:::::::\n"),
        ("sshkey", seed("sshkey") + keys),
    ]
}

pub fn fill_etc(keys: &str) -> Site {
    let site = Site::on_node("/etc").filled_from(&sample("seed"));
    maps(keys).iter().for_each(|(map, text)| site.write(map, text));
    site.chmod("shadow", 0o600);
    site
}

/// Login settings as Debian installs them, that know nothing of the cache.
pub fn reset_login_settings() {
    node::use_services("files");
    Sshd::configure("");
    sh("sed -i '1i Include /etc/ssh/sshd_config.d/*.conf' /etc/ssh/sshd_config
        rm -f /etc/sudoers.d/*; echo '@includedir /etc/sudoers.d' >/etc/sudoers")
    .ok();
}

/// Every login setting, with its owner, mode and content.
pub fn login_settings() -> String {
    sh("for path in /etc/nsswitch.conf /etc/ssh /etc/sudoers /etc/sudoers.d /etc/pam.d /var/lib/nsscache; do
            [ ! -e $path ] || find $path -printf '%p %U:%G %m %l\n' -type f -exec cksum {} ';'
        done | sort")
    .ok()
}

pub fn ctl(arguments: &[&str]) -> Command {
    let mut command = Command::new("nsscachectl");
    command.args(arguments);
    command
}

/// What a verb prints with `--json`, whose `ok` has to agree with its exit status.
pub fn json(command: &mut Command) -> serde_json::Value {
    let ran = command.run();
    let report: serde_json::Value =
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!(ran.code, Some(if report["ok"] == true { 0 } else { 1 }));
    report
}

pub struct Syslog(Receiver<String>);

impl Syslog {
    /// It reads all the time, since other programs wait while the socket is full.
    pub fn listen() -> Self {
        // The key command drops its line if the queue is full. The node's network namespace has its own limit.
        assert!(node::is_inside());
        fs::write("/proc/sys/net/unix/max_dgram_qlen", "1000").unwrap();
        let (socket, (sender, lines)) = (UnixDatagram::bind("/dev/log").unwrap(), channel());
        // The key command runs as nobody.
        sh("chmod 666 /dev/log").ok();
        std::thread::spawn(move || {
            let mut buffer = [0; 65_536];
            while let Ok(length) = socket.recv(&mut buffer) {
                let _ = sender.send(String::from_utf8_lossy(&buffer[..length]).into());
            }
        });
        Self(lines)
    }

    /// What `nsscachectl` has sent since the last call: each line's priority and message.
    pub fn lines(&self) -> Vec<String> {
        self.lines_of("nsscachectl")
    }

    pub fn lines_of(&self, program: &str) -> Vec<String> {
        UnixDatagram::unbound().unwrap().send_to(b"end", "/dev/log").unwrap();
        let ours = |line: String| {
            let (head, message) = line.split_once("]: ")?;
            head.contains(&format!("{program}[")).then(|| format!("{}{message}", &head[..4]))
        };
        self.0.iter().take_while(|line| line != "end").filter_map(ours).collect()
    }
}

/// Starts a real nscd that keeps its answers until it is told otherwise.
pub fn start_nscd() -> Background {
    let keep = |map| {
        format!(
            "enable-cache {map} yes\npositive-time-to-live {map} 3600\ncheck-files {map} no\npersistent {map} no\n"
        )
    };
    fs::write("/etc/nscd.conf", keep("passwd") + &keep("group")).unwrap();
    sh("mkdir -p /run/nscd; dpkg-deb -x $deb /tmp/nscd; cp /tmp/nscd/usr/sbin/nscd /usr/sbin")
        .env("deb", built::downloaded("nscd"))
        .ok();
    let nscd = Command::new("nscd").arg("--foreground").in_background();
    wait_until("nscd answers", || sh("nscd --statistics").run().code == Some(0));
    nscd
}
