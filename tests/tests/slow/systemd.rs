//! The packages and their units under real systemd.

use std::fs;

use rig::krb::Realm;
use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, Slapd};
use rig::ssh::KeyPair;
use rig::systemd::{self, Host};
use rig::{Run, built, mock, sh, wait_until};

use crate::site::{Fleet, PACKAGES, lock, start_directory};

/// The files that `enable` and the policy edit or add.
const SETTINGS: &str = "find /etc/nsswitch.conf /etc/pam.d /etc/ssh/sshd_config* /etc/sudoers* \
    -type f -exec cksum {} + | sort";

#[test]
fn the_fleet_guide_outlasts_reboots_and_a_purge_leaves_no_setting() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        let mut fleet = Fleet::set_up(packages, packages);
        fleet.assert_a_lock_arrives(2);
        fleet.assert_the_policy_arrives(3);

        fleet.node.power_off();
        fleet.publisher.power_off();
        lock(&fleet.slapd, 4);
        fs::remove_dir_all("/srv/feed").unwrap();
        fleet.node.power_on();
        assert!(fleet.admits(4) && !fleet.admits(2) && !fleet.admits(3));
        fleet.publisher.power_on();
        wait_until("the lock has come", || !fleet.admits(4));
        wait_until("all is well", || fleet.node.sh("nsscachectl status").run().code == Some(0));

        let enable = "nsscachectl enable --pull /srv/feed --trust /etc/nsscache-sign.key.pub";
        assert!(fleet.publisher.sh(enable).run().stderr.contains("publishes"));
        fleet.assert_a_lock_arrives(5);

        let untouched = Host::boot("untouched", false).sh(SETTINGS).ok();
        for host in [&fleet.node, &fleet.publisher] {
            host.sh(&format!("apt-get purge -y {{{PACKAGES}}}")).ok();
            assert_eq!(host.sh(SETTINGS).ok(), untouched);
            let left = "find /etc /var/cache -name '*.idx' -o -name .nsscache-reserve
                find /etc/systemd -name 'nsscache*'; grep -slx nsscachectl /proc/*/comm || true";
            assert_eq!(host.sh(left).ok(), "");
        }
        assert!(!fleet.admits(1));
    });
}

#[test]
fn the_timer_syncs_until_the_follower_takes_over() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        let (slapd, mut host) = (start_directory(&KeyPair::new("key")), Host::boot("n1", false));
        host.install(packages, PACKAGES);
        host.write("/etc/nsscache.conf", &Slapd::config(&slapd.uri));
        host.sh("systemctl start nsscache-sync.service; nsscachectl enable").ok();
        let has_keys = |host: &Host, user| {
            !host.sh(&format!("nsscache-authkeys {user}")).run().stdout.is_empty()
        };
        assert!(has_keys(&host, "u1") && has_keys(&host, "u2"));

        lock(&slapd, 1);
        let soon = "[Timer]\nOnActiveSec=1ms\nRandomizedDelaySec=0\n";
        host.write("/etc/systemd/system/nsscache-sync.timer.d/soon.conf", soon);
        host.sh("systemctl enable nsscache-sync.timer").ok();
        host.reboot();
        wait_until("the timer has synced", || !has_keys(&host, "u1"));

        host.sh("systemctl enable --now nsscache-follow").ok();
        assert!(!host.is_active("nsscache-sync.timer"));
        lock(&slapd, 2);
        wait_until("the follower has synced", || !has_keys(&host, "u2"));

        let deletion =
            |number| format!("dn: uid=u{number},ou=users,{SUFFIX}\nchangetype: delete\n\n");
        slapd.modify(&String::from_iter((10..40).map(deletion)));
        let is_held =
            |host: &Host| host.sh("nsscachectl status").run().stderr.contains("--allow-removed");
        wait_until("the deletion is held", || is_held(&host));
        host.reboot();
        lock(&slapd, 3);
        wait_until("a lock passes the hold", || !has_keys(&host, "u3"));
        assert!(is_held(&host) && has_keys(&host, "u39"));
    });
}

#[test]
fn the_units_sign_with_the_keys_of_roots_profile() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        let asked = mock::serve(9000, |_| mock::reply(403, "", ""));
        let host = Host::boot("n1", false);
        host.install(packages, PACKAGES);
        for (path, text) in [
            (
                "/root/.aws/config",
                "[default]\nendpoint_url = http://127.0.0.1:9000\ncredential_process = cat /root/.aws/keys\n",
            ),
            ("/root/.aws/keys", r#"{"AccessKeyId": "OWN", "SecretAccessKey": "secret"}"#),
            (
                "/etc/nsscache.conf",
                "[DEFAULT]\nsource = s3\nmaps = passwd\nfiles_dir = /etc\ntimestamp_dir = /var/lib/nsscache\ns3_bucket = maps\ns3_passwd_object = passwd\n",
            ),
            (
                "/etc/default/nsscache-pull",
                "SOURCES=s3://feeds/site\nOPTIONS=--trust /etc/key.pub\n",
            ),
        ] {
            host.write(path, text);
        }
        host.sh("ssh-keygen -q -t ed25519 -N '' -f /etc/key").ok();
        for (unit, bucket) in [("sync", "GET /maps/"), ("pull", "GET /feeds/")] {
            host.sh(&format!("systemctl start --no-block nsscache-{unit}.service")).ok();
            wait_until(unit, || {
                asked.try_iter().any(|it| it.starts_with(bucket) && it.contains("Credential=OWN"))
            });
        }
    });
}

#[test]
fn the_watcher_indexes_and_keeps_sudos_rules_in_step() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        let host = Host::boot("n1", false);
        host.write("/etc/passwd.cache", "ann:x:10001:10000::/:/bin/sh\n");
        host.write("/etc/shadow.cache", "ann:*:::::::\n");
        host.write("/etc/group.cache", "lab:*:10000:\n");
        host.write("/etc/sudoers.cache", "ann ALL=(ALL) NOPASSWD: ALL\n");
        host.install(packages, PACKAGES);
        host.sh("chmod 600 /etc/shadow.cache; nsscachectl enable").ok();
        let has_sudo = || host.sh("sudo -l -U ann /bin/true").run().code == Some(0);
        assert!(host.is_active("nsscache-watch") && has_sudo());

        host.sh("echo 'bob ALL=(ALL) ALL' >/etc/new; mv /etc/new /etc/sudoers.cache").ok();
        wait_until("she has lost sudo", || !has_sudo());
        let index = || host.sh("cksum /var/cache/nsscache/passwd.cache.idx").run().stdout;
        let before = index();
        host.sh("echo bob:x:10002:10000::/:/bin/sh >>/etc/passwd.cache").ok();
        wait_until("there is a new index", || index() != before);
    });
}

#[test]
fn the_servers_answer_under_their_units() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        node::tmpfs("/srv", "mode=755");
        let mut realm = Realm::start("");
        realm.keeper = None;
        sh("cd /etc; cp -p krb5.conf krb5.keytab nsscache-krb.toml passwd.cache shadow.cache group.cache /srv
            cd /srv; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kube \
                -addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt
            ssh-keygen -q -t ed25519 -N '' -f ssh-ca")
        .ok();
        let mut host = Host::boot("n1", false);
        host.install(packages, &format!("{PACKAGES},nsscache-kube,nsscache-krb,nsscache-ssh-ca"));
        host.write(
            "/etc/policy/site.toml",
            "[[issuer]]\nurl = 'https://localhost:1'\naudiences = ['kubectl']\nclaim = 'sub'\nprefix = 'dir:'\n",
        );
        let webhook = "webhook --policy /etc/policy --listen 127.0.0.1:8443 --cert /etc/tls.crt --key /etc/tls.key";
        host.write("/etc/default/nsscache-kube", &format!("OPTIONS=\"{webhook}\"\n"));
        let authority = webhook
            .replace("webhook", "serve --signing-key /etc/ssh-ca --issuer https://sso.example.org")
            .replace("8443", "8445");
        host.write("/etc/default/nsscache-ssh-ca", &format!("OPTIONS=\"{authority}\"\n"));
        host.sh("cp -p /srv/* /etc; nsscachectl enable; install -d -o jdoe /home/jdoe
            systemctl enable nsscache-nscd nsscache-kube nsscache-ssh-ca nsscache-krb-keeper")
            .ok();
        host.reboot();

        let succeeds = |mut command: std::process::Command| command.run().code == Some(0);
        wait_until("the webhook and the authority are ready", || {
            succeeds(sh(
                "for port in 8443 8445; do curl -sf --cacert /srv/tls.crt https://localhost:$port/readyz; done",
            ))
        });
        // Without the module, glibc can know her only from the socket.
        wait_until("nscd's socket answers", || {
            succeeds(host.sh("unshare --mount sh -ec 'mount --bind /dev/null /etc/nsswitch.conf
                if id jdoe; then exit 1; fi
                mount -t tmpfs none /var; mkdir -p /var/run/nscd
                mount --bind /run/nsscache-nscd /var/run/nscd; id jdoe'"))
        });
        let deposit = "su jdoe -c 'echo pw | kinit -f -r 1d && nsscache-krb deposit'";
        wait_until("the keeper takes a ticket", || succeeds(host.sh(deposit)));
        host.sh("test -s /var/lib/nsscache-krb/10001.ticket; apt-get purge -y nsscache-krb nsscache-kube nsscache-ssh-ca
            test ! -e /var/lib/nsscache-krb")
        .ok();
        assert!(
            ["kube", "krb-keeper", "ssh-ca"]
                .iter()
                .all(|it| !host.is_active(&format!("nsscache-{it}")))
        );
    });
}

#[test]
fn the_socket_for_passwords_knows_its_caller_and_reads_the_keytab() {
    let (packages, _) = (&*built::PACKAGES, systemd::base());
    on_node(|| {
        let host = Host::boot("n1", false);
        host.install(packages, &format!("{PACKAGES},nsscache-password"));
        host.write("/etc/passwd.cache", "ann:*:20001:10000::/:/bin/sh\n");
        host.write("/etc/access.cache", "ann:*,principal=ann@TEST\n");
        // A keytab with no key, that only root can read.
        host.sh(
            r"umask 77; printf '\5\2' >/etc/krb5.keytab; systemctl start nsscache-password.socket",
        )
        .ok();
        let ask = |uid: u32| {
            let script = format!(
                "printf pw | PAM_USER=ann PAM_SERVICE=locker setpriv --reuid={uid} nsscache-password"
            );
            host.sh(&script).run().stderr
        };
        let [hers, anothers] = [20_001, 20_002].map(ask);
        assert!(hers.contains("KDC for realm"), "{hers}");
        assert!(anothers.contains("only its own password"), "{anothers}");
    });
}
