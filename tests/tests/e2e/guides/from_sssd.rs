//! `docs/guide/from-sssd.md`, on a node that runs real SSSD against a real domain controller.

use rig::domain::{self, BASE, Domain, NAME, PASSWORD, Sssd, group, person};
use rig::guide::{Guide, INSTALL_PACKAGES};
use rig::node::on_node;
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh, wait_until};

use crate::machine::login_settings;
use crate::sssd::install;

/// As Debian's packages leave them, and with one key that opens every account.
const USE_SSSD: &str = r#"
    sed -i -E 's/^(passwd|group|shadow): files/& sss/' /etc/nsswitch.conf; echo 'automount: sss' >>/etc/nsswitch.conf
    cd /etc/pam.d
    sed -i -E '/^auth.*pam_unix/{s/success=1/success=2/;a auth [success=1 default=ignore] pam_sss.so use_first_pass
        }' common-auth
    printf 'account sufficient pam_localuser.so\naccount [default=bad success=ok user_unknown=ignore] pam_sss.so\n' >>common-account
    echo 'session optional pam_sss.so' >>common-session
    echo "$key" >/etc/ssh/keys; echo 'AuthorizedKeysFile /etc/ssh/keys' >>/etc/ssh/sshd_config"#;

const PEOPLE: [&str; 5] = ["jdoe", "wren oak", "late", "outsider", "off"];

#[test]
#[ignore = "needs root"]
fn compare_finds_nothing_among_2000_users_and_the_same_people_get_in_before_and_after() {
    domain::packages();
    on_node(|| {
        install();
        let people = [
            person("JDoe", 2001, ""),
            person("Wren Oak", 2002, ""),
            person("late", 412_345, ""),
            person("outsider", 2004, ""),
            person("off", 2005, "userAccountControl: 514\n"),
            group("Lab Staff", 2101, &["Wren Oak", "late"], ""),
            group("HPC-Users", 2102, &["JDoe", "Lab Staff", "off"], ""),
        ];
        let mut domain = Domain::start(&(domain::generated(2000) + &people.concat()));
        let key = KeyPair::new("all");
        sh(USE_SSSD).env("key", key.line()).ok();
        let filter =
            format!("DOM:{NAME}:(memberOf:1.2.840.113556.1.4.1941:=CN=HPC-Users,CN=Users,{BASE})");
        let sssd = Sssd::start(&format!(
            "access_provider = ad\nad_access_filter = {filter}\ndefault_shell = /bin/sh"
        ));
        let sshd = Sshd::start();
        let who_gets_in = || {
            PEOPLE.map(|it| {
                (
                    sshd.login(it, &key, "id -u; id -G | xargs -n1 | sort"),
                    Sshd::admits_password(it, PASSWORD),
                )
            })
        };
        let (before, settings) = (who_gets_in(), login_settings());
        assert_eq!(
            before.each_ref().map(|it| (it.0.is_some(), it.1)),
            [true, true, true, false, false].map(|it| (it, it))
        );

        let mut guide = Guide::open("from-sssd")
            .omit(INSTALL_PACKAGES)
            .omit("sudo apt install ./target/deb/nsscache-password_*.deb")
            .without_systemd("nsscache-follow")
            .replace("sudo systemctl disable --now sssd", &format!("kill {}", sssd.0.0.id()));
        let ran = guide.step("Import the settings").run();
        assert!(
            ran.code == Some(1)
                && ran.stderr.contains("group policies")
                && ran.stderr.contains("--admit-more"),
            "{ran:?}"
        );
        sh("test ! -e /etc/nsscache.d").ok();
        guide = guide.replace("--out /etc/nsscache.d", "--out /etc/nsscache.d --admit-more");
        assert!(
            guide
                .step("Import the settings")
                .ok()
                .contains("not carried over: /etc/sssd/sssd.conf:6: dyndns_update")
        );
        let ran = guide.step("Sync beside SSSD").run();
        assert!(
            ran.code == Some(0) && ran.stdout.contains("0 differences among 2010 users"),
            "{ran:?}"
        );
        assert!(ran.stderr.contains("compared 1000 of "), "{ran:?}");

        sshd.reloaded_by(|| guide.step("Switch").ok());
        assert_eq!(
            sh("sed 's/#.*//' /etc/nsswitch.conf /etc/pam.d/* | grep 'sss'").run().code,
            Some(1)
        );
        assert_eq!(who_gets_in(), before);
        assert!(!Sshd::admits_password("jdoe", "wrong"));
        domain.modify(&format!(
            "dn: {}\nchangetype: modify\ndelete: member\nmember: {}\n",
            domain::dn("Lab Staff"),
            domain::dn("late")
        ));
        wait_until("she is refused", || sshd.login("late", &key, "true").is_none());
        domain.stop();
        assert!(
            sshd.login("jdoe", &key, "true").is_some() && !Sshd::admits_password("jdoe", PASSWORD)
        );

        sh("kill $(cat /run/nsscache-follow.pid)").ok();
        guide
            .replace("sudo systemctl disable --now nsscache-follow\n", "")
            .omit("sudo systemctl enable --now sssd")
            .step("Go back")
            .ok();
        let of_etc = |all: &str| {
            Vec::from_iter(
                all.lines()
                    .filter(|it| it.contains("/etc/") && !it.contains("/etc/sudoers"))
                    .map(String::from),
            )
        };
        assert_eq!(of_etc(&login_settings()), of_etc(&settings));
    });
}
