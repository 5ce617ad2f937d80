//! Giving each contestant its own `/etc`, module, indexes and daemon on the node.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use rig::node::{self, TARGET};
use rig::slapd::SUFFIX;
use rig::{Background, Run, released, sh, wait_until};

use crate::contestant::Contestant::{self, *};
use crate::data::Directory;

/// Where the loader finds the module, ours or Debian's.
const MODULE: &str = "/usr/local/lib/libnss_cache.so.2";

const NSCD_CONF: &str = "\
enable-cache passwd yes\npositive-time-to-live passwd 3600\nnegative-time-to-live passwd 3600
suggested-size passwd 4001\nshared passwd yes\npersistent passwd no\ncheck-files passwd no
enable-cache group yes\npositive-time-to-live group 3600\nnegative-time-to-live group 3600
suggested-size group 4001\nshared group yes\npersistent group no\ncheck-files group no
";

const SSSD_CONF: &str = "\
[sssd]\nservices = nss\ndomains = bench
[nss]\nmemcache_timeout = 3600\nentry_negative_timeout = 3600
[domain/bench]\nid_provider = proxy\nproxy_lib_name = cache\nauth_provider = none
";

/// Installs every contestant's programs on the node.
pub fn install() {
    node::install();
    sh("cp -a $peers/usr/. /usr/
        if [ -d $peers/lib ]; then cp -a $peers/lib/. /usr/lib/; fi
        mv /usr/lib/*/libnss_cache.so.2.0 /run/debian-libnss-cache.so
        rm /usr/lib/*/libnss_cache.so.2
        cp $target/release/libnss_floor.so /usr/local/lib/libnss_floor.so.2
        ldconfig")
    .env("peers", format!("{TARGET}/bench/peers"))
    .env("target", TARGET)
    .ok();
}

/// Lays out the `/etc` of each of these contestants. They share one copy of the texts.
pub fn prepare(contestants: &[Contestant], users: u32) {
    let texts = texts(users);
    fs::create_dir_all(&texts).unwrap();
    Directory::new(users).write(Path::new(&texts));
    // A new link changes a file's ctime, so all are made before any index.
    for &contestant in contestants {
        sh("cp -a /etc $etc; ln $texts/*.cache $etc")
            .env("etc", etc(contestant, users))
            .env("texts", &texts)
            .ok();
    }
    for &contestant in contestants {
        let etc = etc(contestant, users);
        match contestant {
            Ours => drop(Command::new("nsscachectl").args(["index", "--dir", &etc]).ok()),
            Released => {
                let ctl = released::shipped_programs().join("nsscachectl");
                Command::new(ctl).args(["index", "--dir", &etc]).ok();
            }
            Libnss => {
                for (map, field, suffix) in [
                    ("passwd", 0, "ixname"),
                    ("passwd", 2, "ixuid"),
                    ("group", 0, "ixname"),
                    ("group", 2, "ixgid"),
                ] {
                    write_nsscache_index(&format!("{etc}/{map}.cache"), field, suffix);
                }
            }
            Files => {
                drop(sh("cat passwd.cache >>passwd; cat group.cache >>group").current_dir(etc).ok())
            }
            Db => ["passwd", "group"].into_iter().for_each(|map| write_database(&etc, map)),
            _ => {}
        }
    }
}

/// Turns this process's own mount namespace into the contestant's machine.
pub fn enter(contestant: Contestant, users: u32, is_overlay: bool) -> Option<Background> {
    let etc = etc(contestant, users);
    (if is_overlay { node::overlay } else { node::bind })(&etc, "/etc");
    // The daemons look up their own accounts.
    node::use_services(&format!("files {}", contestant.service()));
    match contestant {
        Libnss | LibnssUnindexed => node::bind("/run/debian-libnss-cache.so", MODULE),
        Released | ReleasedUnindexed => {
            let programs = released::shipped_programs();
            let bind = |name, place| node::bind(programs.join(name).to_str().unwrap(), place);
            bind("libnss_cache.so", MODULE);
            bind("nsscache-authkeys", "/usr/local/bin/nsscache-authkeys");
            bind("nsscachectl", "/usr/local/bin/nsscachectl");
        }
        Db => node::bind(&etc, "/var/lib/misc"),
        Nscd => {
            node::tmpfs("/run/nscd", "mode=755");
            fs::write("/etc/nscd.conf", NSCD_CONF).unwrap();
            return Some(start_daemon(&["nscd", "--foreground"], "/run/nscd/socket"));
        }
        Sssd => {
            node::tmpfs("/var/lib/sss", "mode=755");
            sh("mkdir -p /etc/sssd /var/log/sssd; cd /var/lib/sss; mkdir -p db mc pubconf pipes/private
                printf %s \"$conf\" >/etc/sssd/sssd.conf; chmod 600 /etc/sssd/sssd.conf")
            .env("conf", SSSD_CONF)
            .ok();
            return Some(start_daemon(
                &["sssd", "--interactive", "--logger=files"],
                "/var/lib/sss/pipes/nss",
            ));
        }
        _ => {}
    }
    None
}

/// SSSD with its usual settings, as a client of slapd, on a machine of its own.
pub struct SssdOnLdap(Background);

impl SssdOnLdap {
    pub fn start(uri: &str) -> Self {
        let conf = format!(
            "[sssd]\nservices = nss, pam\ndomains = bench\n\
             [domain/bench]\nid_provider = ldap\nauth_provider = none\nldap_uri = {uri}\nldap_search_base = {SUFFIX}\n\
             access_provider = ldap\nldap_access_order = expire\nldap_account_expire_policy = rhds\n\
             ldap_ns_account_lock = description\n"
        );
        let script = "mkdir -p /var/lib/sss /etc/sssd /var/log/sssd
            mount -t tmpfs none /var/lib/sss; mount -t tmpfs none /etc/sssd
            cd /var/lib/sss; mkdir -p db mc pubconf pipes/private
            printf %s \"$conf\" >/etc/sssd/sssd.conf; chmod 600 /etc/sssd/sssd.conf
            sed s/cache/sss/ /etc/nsswitch.conf >nsswitch.conf; mount --bind nsswitch.conf /etc/nsswitch.conf
            echo account required pam_sss.so >/etc/pam.d/sss
            exec sssd --interactive --logger=files";
        let mut daemon = Command::new("unshare");
        daemon.args(["--mount", "sh", "-ec", script]).env("conf", conf).stdout(Stdio::null());
        let sssd = Self(daemon.process_group(0).in_background());
        wait_until("SSSD answers", || sssd.run("id").arg(Directory::name(1)).run().code == Some(0));
        sssd
    }

    /// By PAM's account check, which is where it heeds a lock.
    pub fn admits(&self, user: &str) -> bool {
        self.run("pamtester").args(["sss", user, "acct_mgmt"]).run().code == Some(0)
    }

    pub fn run(&self, program: &str) -> Command {
        beside(&self.0, program)
    }
}

impl Drop for SssdOnLdap {
    /// So that it takes its helpers along.
    fn drop(&mut self) {
        self.0.signal(Signal::SIGTERM);
        let _ = self.0.0.wait();
    }
}

/// A program that sees the files which `process` sees.
pub fn beside(process: &Background, program: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--mount", "--target", &process.0.id().to_string(), program]);
    command
}

pub fn texts(users: u32) -> String {
    format!("/run/bench/{users}")
}

fn etc(contestant: Contestant, users: u32) -> String {
    format!("/run/bench/{users}-{contestant:?}")
}

fn start_daemon(command: &[&str], socket: &str) -> Background {
    let daemon = Command::new(command[0])
        .args(&command[1..])
        .stdout(Stdio::null())
        .process_group(0)
        .in_background();
    wait_until(&format!("{} listens", command[0]), || Path::new(socket).exists());
    daemon
}

/// Rows of one width, sorted as text: the key, the line's offset, and NULs after each.
fn write_nsscache_index(text: &str, field: usize, suffix: &str) {
    let (content, mut offset) = (fs::read_to_string(text).unwrap(), 0);
    let mut rows = Vec::new();
    for line in content.lines() {
        rows.push(format!("{}\0{offset}\0", line.split(':').nth(field).unwrap()));
        offset += line.len() + 1;
    }
    rows.sort();
    let width = rows.iter().map(String::len).max().unwrap();
    let padded: String = rows.iter().map(|row| format!("{row:\0<width$}\n")).collect();
    fs::write(format!("{text}.{suffix}"), padded).unwrap();
}

/// libnss-db finds a line by `0` and its number, `.` and its name, or `=` and its id.
fn write_database(etc: &str, map: &str) {
    let source = format!("{etc}/{map}.source");
    let mut keyed = BufWriter::new(File::create(&source).unwrap());
    for (number, line) in
        fs::read_to_string(format!("{etc}/{map}.cache")).unwrap().lines().enumerate()
    {
        let field = |at| line.split(':').nth(at).unwrap();
        writeln!(keyed, "0{number} {line}\n.{} {line}\n={} {line}", field(0), field(2)).unwrap();
    }
    keyed.flush().unwrap();
    Command::new("makedb").args(["-o", &format!("{etc}/{map}.db"), &source]).ok();
    fs::remove_file(source).unwrap();
}
