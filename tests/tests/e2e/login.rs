//! The whole path on a throwaway node: getent, id, su, sudo and sshd.

use rig::node::{self, on_old_and_new_nodes};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, Site, sh};

use crate::machine::{JDOE_ID, fill_etc, maps};

fn install_in_etc(keys: &str) -> Site {
    node::install();
    fill_etc(keys)
}

/// Calls `lay_out` with the lines of `sshkey.cache`, and logs in before and after indexing.
fn assert_logins_work(lay_out: impl FnOnce(&str)) {
    let (jdoe, ann) = (KeyPair::new("jdoe"), KeyPair::new("for jdoe"));
    lay_out(&format!("jdoe:['{}']\nann:{}\n", jdoe.line(), ann.line()));
    sh("mkdir /home/jdoe /home/ann; echo '%cache-admins ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers")
        .ok();
    let sshd = Sshd::with_key_command("");
    for _ in ["scan", "index"] {
        assert_eq!(
            sh("getent passwd jdoe").ok(),
            "jdoe:x:10001:10000:Jane Doe:/home/jdoe:/bin/bash\n"
        );
        assert_eq!(sh("id jdoe").ok(), JDOE_ID);
        assert_eq!(sh("su - jdoe -c id").ok(), JDOE_ID);
        assert_eq!(
            sh("su ann -c 'id -Gn; sudo -n whoami'").ok(),
            "slurm-users cache-admins\nroot\n"
        );
        assert_eq!(sh("su jdoe -c 'sudo -n whoami'").run().code, Some(1));
        assert_eq!(sshd.login("jdoe", &jdoe, "id").as_deref(), Some(JDOE_ID));
        assert_eq!(sshd.login("ann", &ann, "whoami").as_deref(), Some("ann\n"));
        assert_eq!(sshd.login("jdoe", &ann, "id"), None);
        sh("umask 77; nsscachectl index").ok();
    }
}

#[test]
#[ignore = "needs root"]
fn users_log_in_from_etc() {
    on_old_and_new_nodes(|| assert_logins_work(|keys| drop(install_in_etc(keys))));
}

#[test]
#[ignore = "needs root"]
fn users_log_in_from_a_read_only_volume() {
    on_old_and_new_nodes(|| {
        node::install();
        let volume = Site::empty();
        assert_logins_work(|keys| {
            volume.project(&maps(keys));
            node::mount_read_only(&volume.folder, "/etc/nsscache");
        });
        sh("setpriv --reuid 65534 test -r /var/cache/nsscache/sshkey.cache.idx").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn the_first_and_the_last_of_500_keys_log_in() {
    on_old_and_new_nodes(|| {
        let keys: Vec<_> = (0..500).map(|number| KeyPair::new(&number.to_string())).collect();
        let lines: Vec<_> = keys.iter().map(KeyPair::line).collect();
        let site = install_in_etc(&format!("ann:['{}']\n", lines.join("', '")));
        let sshd = Sshd::with_key_command("-- %u");
        for _ in ["scan", "index"] {
            for key in [&keys[0], &keys[499]] {
                assert_eq!(sshd.login("ann", key, "whoami").as_deref(), Some("ann\n"));
            }
            site.index();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_scripts_filters_let_in_keys_and_certificates() {
    on_old_and_new_nodes(|| {
        let [plain, authority, certified, stranger] =
            ["plain", "ca", "certified", "stranger"].map(KeyPair::new);
        authority.certify(&certified, "ann");
        install_in_etc(&format!(
            "ann:command=\"echo forced\" {}\nann:cert-authority {}\n",
            plain.line(),
            authority.line()
        ));
        for arguments in [
            "--key-blob %k %u",
            r#"--username="%u" --key-type="%t" --key-fingerprint="%f" --key-blob="%k" --strict"#,
        ] {
            let sshd = Sshd::with_key_command(arguments);
            assert_eq!(sshd.login("ann", &plain, "whoami").as_deref(), Some("forced\n"));
            assert_eq!(sshd.login("ann", &certified, "whoami").as_deref(), Some("ann\n"));
            assert_eq!(sshd.login("ann", &stranger, "whoami"), None);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_directory_user_named_root_does_not_log_in_as_root() {
    on_old_and_new_nodes(|| {
        let key = KeyPair::new("mallory");
        let site = install_in_etc(&format!("root:{}\n", key.line()));
        let sshd = Sshd::with_key_command("");
        assert_eq!(sshd.login("root", &key, "id -u").as_deref(), Some("0\n"));
        site.write("passwd", "root:x:10003:10000::/:/bin/sh\n");
        assert_eq!(sshd.login("root", &key, "id -u"), None);
    });
}
