//! `nsscachectl doctor`: each fault is planted on a healthy node, and has to be named.

use rig::node::{self, on_old_and_new_nodes};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, sh};

use crate::machine::{ctl, fill_etc, json, reset_login_settings, start_nscd};

/// A script that plants the fault, and the verdict, step and words that have to name it.
const FAULTS: &[(&str, &str, &str, &str)] = &[
    (
        "sed -i 's/^passwd.*/passwd: files/' nsswitch.conf",
        "fail",
        "nsswitch",
        "`passwd:` lacks `cache`",
    ),
    (
        "sed -i 's/^passwd.*/passwd: files/' nsswitch.conf",
        "fail",
        "user",
        "glibc does not find the user",
    ),
    (
        "echo 'initgroups: files' >>nsswitch.conf",
        "fail",
        "groups",
        "lists the user in cache-admins",
    ),
    ("chmod 600 nsswitch.conf", "fail", "nsswitch", "not world-readable"),
    ("chmod 600 $module", "fail", "module", "not world-readable"),
    (
        "echo 'AuthenticationMethods password' >>ssh/sshd_config; sed -i 's/PasswordAuthentication no//' ssh/sshd_config",
        "fail",
        "sshd",
        "AuthenticationMethods",
    ),
    ("touch nologin", "fail", "sshd", "/etc/nologin keeps out"),
    (
        "sed -i '/^ann/s/AAAA/AAA/' sshkey.cache",
        "fail",
        "keys",
        "no keys in sshkey.cache that sshd can use",
    ),
    ("rm $module", "fail", "module", "does not load"),
    ("rm $module; echo text >$module", "fail", "module", "does not load"),
    (
        "rm $module; cp /tmp/debian/usr/lib/*/libnss_cache.so.2 $module",
        "fail",
        "module",
        "is not ours",
    ),
    ("rm group.cache", "fail", "files", "group.cache is missing"),
    ("chown 5 passwd.cache", "fail", "files", "not trusted: its owner"),
    ("chmod 666 sshkey.cache", "fail", "files", "world-writable"),
    ("chmod 600 passwd.cache", "fail", "files", "not world-readable"),
    ("nsscachectl index; echo >>group.cache", "warn", "files", "index stale"),
    (
        "mkdir nsscache; cp passwd.cache nsscache",
        "warn",
        "files",
        "hides /etc/nsscache/passwd.cache",
    ),
    ("echo Nonsense >>ssh/sshd_config", "fail", "sshd", "Nonsense"),
    ("echo 'PubkeyAuthentication no' >>ssh/sshd_config", "fail", "sshd", "PubkeyAuthentication"),
    (
        "sed -i 's/AllowGroups cache/AllowGroups other/' ssh/sshd_config",
        "fail",
        "sshd",
        "AllowGroups keeps the user out",
    ),
    ("echo 'DenyUsers a?n' >>ssh/sshd_config", "fail", "sshd", "DenyUsers keeps the user out"),
    ("touch -d tomorrow ssh/sshd_config", "warn", "sshd", "has changed since sshd read it"),
    ("rm $drop_in", "fail", "key command", "no AuthorizedKeysCommand"),
    (
        "printf 'Match User ann\nAuthorizedKeysCommand /bin/true\n' >>ssh/sshd_config",
        "fail",
        "key command",
        "another AuthorizedKeysCommand",
    ),
    (
        "printf 'Match all\nAuthorizedKeysCommand /bin/true\n' >>ssh/sshd_config",
        "fail",
        "key command",
        "another AuthorizedKeysCommand",
    ),
    ("chmod g+w /usr/local", "fail", "key command", "/usr/local is writable"),
    ("chown 5 /usr/local/bin/nsscache-authkeys", "fail", "key command", "not owned by root"),
    ("sed -i 's/nobody/ghost/' $drop_in", "fail", "key command", "ghost, does not exist"),
    ("chmod 600 sshkey.cache", "fail", "key command", "sshkey.cache: Permission denied"),
    (
        "sed -i 's/ -- / --key-type ssh-rsa /' $drop_in",
        "fail",
        "key command",
        "does not print the key",
    ),
    ("sed -i /^ann/d passwd.cache", "fail", "user", "ann is not in passwd.cache"),
    ("sed -i s/^ann/Ann/ passwd.cache", "fail", "user", "line 2 has Ann"),
    ("sed -i s/10002/-1/ passwd.cache", "fail", "user", "line 2 is skipped because the uid"),
    (
        "echo ann:x:900:900::/:/bin/sh >>passwd",
        "fail",
        "user",
        "a local account in /etc/passwd (uid 900) shadows",
    ),
    ("sed -i /^ann/d shadow.cache", "fail", "expiry", "no shadow entry"),
    ("sed -i 's/^ann.*/ann:*::::::1:/' shadow.cache", "fail", "expiry", "is disabled"),
    (
        "sed -i 's/^ann:./ann:!/' shadow.cache; sed -i 's/UsePAM yes/UsePAM no/' ssh/sshd_config",
        "fail",
        "expiry",
        "locked",
    ),
    ("sed -i 's,/bin/sh$,/bin/nosuch,' passwd.cache", "fail", "shell", "/bin/nosuch is missing"),
    ("chown 0 /home/ann", "fail", "home", "owned by root"),
    ("rm -r /home/ann", "warn", "home", "No such file"),
    ("sed -i /^ann/d sshkey.cache", "fail", "keys", "no keys"),
    ("echo \"ann:['cut\" >>sshkey.cache", "fail", "keys", "malformed"),
    ("sed -i '/^ann/d; s/^jdoe/ann/' sshkey.cache", "fail", "key", "is not listed"),
];

const SETTINGS: &str = "/etc/nsswitch.conf /etc/passwd /etc/*.cache /etc/ssh /home/ann \
                        /usr/local/lib/libnss_cache.so.2 /usr/local/bin/nsscache-authkeys";

#[test]
#[ignore = "needs root"]
fn doctor_passes_a_healthy_node_and_names_each_fault() {
    let (debians_module, _) = (built::downloaded("libnss-cache"), built::downloaded("nscd"));
    on_old_and_new_nodes(|| {
        let key = KeyPair::new("laptop");
        node::install();
        reset_login_settings();
        fill_etc(&format!("ann:no-pty {}\n", key.line()));
        sh(
            "nsscachectl enable; nsscachectl homes; dpkg-deb -x $deb /tmp/debian
            echo 'AllowGroups cache-*' >>/etc/ssh/sshd_config; tar -cPf /tmp/healthy.tar $settings",
        )
        .env("deb", debians_module)
        .env("settings", SETTINGS)
        .ok();
        let sshd = Sshd::start();
        let doctor = || ctl(&["doctor", "ann", "--key", key.public().to_str().unwrap()]);

        assert!(sshd.login("ann", &key, "true").is_some());
        assert!(ctl(&["doctor"]).ok().ends_with("\n0 problems, 0 warnings\n"));
        let healthy = doctor().ok();
        for fact in [
            "ann has uid 10002 and gid 10000",
            "10000(slurm-users),10002(cache-admins)",
            "never expires",
            &format!("{} laptop (ssh-ed25519), with no-pty", key.fingerprint("sha256")),
            " is listed\n",
            "\n0 problems, 0 warnings\n",
        ] {
            assert!(healthy.contains(fact), "no {fact:?} in {healthy}");
        }

        let assert_named = |verdict: &str, step: &str, words: &str| {
            let report = json(doctor().arg("--json"));
            let names_it = |found: &serde_json::Value| {
                found["verdict"] == verdict
                    && found["step"] == step
                    && found["detail"].as_str().unwrap().contains(words)
                    && found["fix"].is_string()
            };
            assert!(
                report["steps"].as_array().unwrap().iter().any(names_it),
                "no {words:?} in {}",
                doctor().run().stdout
            );
            assert_eq!(report["ok"], verdict != "fail", "{words}");
        };
        // The newer sshd has no PAM, and so needs no shadow entry.
        let is_a_fault = |words| !node::has_newer_programs() || words != "no shadow entry";
        for (plant, verdict, step, words) in FAULTS.iter().filter(|fault| is_a_fault(fault.3)) {
            let variables = [
                ("module", "/usr/local/lib/libnss_cache.so.2"),
                ("drop_in", "/etc/ssh/sshd_config.d/00-nsscache.conf"),
            ];
            sh(plant).envs(variables).current_dir("/etc").ok();
            assert_named(verdict, step, words);
            sh("rm -rf /etc/nologin /etc/nsscache /etc/*.idx; chmod 755 /usr/local; tar -xpPf /tmp/healthy.tar")
                .ok();
        }
        sh("sed -i 's,/home/ann,/data/my lab/ann,' /etc/passwd.cache").ok();
        assert!(doctor().ok().contains("`nsscachectl homes --base '/data/my lab' ann`"));
        let _nscd = start_nscd();
        assert_named("warn", "nscd", "nscd is running");
    });
}
