//! `docs/guide/from-sssd.md`.

use rig::guide::Guide;
use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, Slapd};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, sh, wait_until};

use super::{locking_jdoe, start_directory};
use crate::machine::reset_login_settings;
use crate::sync::configure;

const INSTALL_SSSD: &str = r#"
    for package in $server/*.deb $module; do dpkg-deb -x $package /tmp/sssd; done
    cp -a /tmp/sssd/usr/. /usr; [ ! -d /tmp/sssd/lib ] || cp -a /tmp/sssd/lib/. /usr/lib; ldconfig
    mkdir -p /etc/sssd /var/log/sssd /var/lib/sss; cd /var/lib/sss; mkdir -p db mc pubconf pipes/private
    printf 'AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\nAuthorizedKeysCommandUser nobody\n' >>/etc/ssh/sshd_config
    umask 77; printf %s "$settings" >/etc/sssd/sssd.conf"#;

#[test]
#[ignore = "needs root"]
fn a_user_keeps_her_ids_and_logs_in_once_sssd_has_stopped() {
    let server = built::downloaded_with_dependencies("sssd-ldap");
    let module = built::downloaded("libnss-sss");
    on_node(|| {
        let key = KeyPair::new("jdoe");
        let slapd = start_directory(&key, "");
        node::install();
        reset_login_settings();
        let settings = format!(
            "[sssd]\nservices = nss, ssh\ndomains = site\n[domain/site]\nid_provider = ldap\n\
             auth_provider = none\nldap_uri = {}\nldap_search_base = {SUFFIX}\n",
            slapd.uri
        );
        sh(INSTALL_SSSD)
            .env("server", &server)
            .env("module", &module)
            .env("settings", settings)
            .ok();
        node::use_services("files sss");
        let sssd = sh("exec sssd --interactive --logger=files").in_background();
        wait_until("SSSD answers", || sh("id jdoe").run().code == Some(0));
        let ids_before = sh("id jdoe").ok();
        let mut guide = Guide::open("from-sssd")
            .without_systemd("nsscache-follow")
            .replace("sudo systemctl disable --now sssd", &format!("kill {}", sssd.0.id()));
        let sshd = Sshd::start();

        // The comparison has to show an id that would change.
        configure(&Slapd::config(&slapd.uri), "ldap_offset = 5");
        let ran = guide.step("Sync beside SSSD").run();
        assert!(ran.code == Some(1) && ran.stdout.contains("> jdoe:10006:"), "{ran:?}");
        configure(&Slapd::config(&slapd.uri), "");
        guide.step("Sync beside SSSD").ok();

        sshd.reloaded_by(|| guide.step("Switch").ok());
        assert_eq!(sh("grep sss /etc/nsswitch.conf").run().code, Some(1));
        assert_eq!(sshd.login("jdoe", &key, "id"), Some(ids_before));
        slapd.modify(&locking_jdoe());
        wait_until("she is refused", || sshd.login("jdoe", &key, "true").is_none());
    });
}
