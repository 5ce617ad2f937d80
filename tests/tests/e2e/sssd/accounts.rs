//! Ids, names and homes under each of SSSD's settings, and the way to the controller.

use std::fs;

use rig::domain::{self, Domain, NAME, Sssd};
use rig::node::on_node;
use rig::{Run, sh};

use super::install;
use crate::machine::ctl;

const IMPORT: &str = "rm -rf /etc/nsscache.d /etc/passwd.cache* /etc/group.cache* /etc/shutout.cache* /etc/.nsscache-ledger /var/lib/nsscache
    cd /etc; rm -f shadow.cache* sshkey.cache* names.cache* identity.cache* access.cache*
    nsscachectl import-sssd --out /etc/nsscache.d; ln -sf nsscache.d/nsscache.conf /etc; nsscachectl sync";

#[test]
#[ignore = "needs root"]
fn compare_finds_nothing_under_each_setting_and_all_that_is_changed_by_hand() {
    domain::packages();
    on_node(|| {
        install();
        let _domain = Domain::start(&domain::generated(60));
        for settings in [
            "use_fully_qualified_names = true\nfallback_homedir = /home/%u@%d\ndefault_shell = /bin/bash",
            "case_sensitive = preserving\noverride_homedir = %H/%l/%f/%U\nhomedir_substring = /u",
            "auto_private_groups = true\n[sssd]\noverride_space = _\n[nss]\nfallback_homedir = /n/%u",
            "ldap_idmap_range_size = 2000000\nldap_idmap_default_domain_sid = S-1-5-21-1111111111-2222222222-3333333333",
            "ldap_id_mapping = false",
            "",
        ] {
            let _sssd = Sssd::start(settings);
            sh(IMPORT).ok();
            let ran = ctl(&["compare", "--with", "sss"]).run();
            assert!(
                ran.code == Some(0) && ran.stdout.starts_with("0 differences among "),
                "{settings}: {ran:?}"
            );
        }

        let _sssd = Sssd::start("");
        sh("cd /etc; sed -i '/^user3:/d; /^user6:/s/:1[0-9]*:/:4242:/; /^user9:/s/$/x/' passwd.cache
            sed -i '/^team 2:/s/,user42//; s/^ready:/Ready:/' group.cache")
        .ok();
        let ran = ctl(&["compare", "--with", "sss", "--json", "user3"]).run();
        let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        let found = report["differences"].as_array().unwrap().iter();
        let found = Vec::from_iter(
            found.map(|it| format!("{} {}", it["name"], it["field"]).replace('"', "")),
        );
        assert_eq!(
            found,
            ["user42 groups", "user6 uid", "user9 shell", "Ready name", "user3 entry"]
        );
        assert_eq!(ran.code, Some(1));
    });
}

#[test]
#[ignore = "needs root"]
fn the_sync_takes_its_sites_server_and_the_machines_key_and_maps_as_winbind_does() {
    domain::packages();
    on_node(|| {
        install();
        let _domain = Domain::start(&domain::generated(20));
        // `net ads join` puts the machine's account last.
        sh(r#"printf 'rkt /etc/krb5.keytab\n%s\nrkt /etc/krb5.keytab\nwkt /etc/last.keytab\n' "$(klist -k | grep -F 'NODE1$' | sed 's/.*/delent 1/')" | ktutil
            klist -k /etc/last.keytab | sed -n 4p | grep host/"#)
        .ok();
        let add = |name: &str, record: &str| {
            sh(&format!(
                "samba-tool dns add 127.0.0.1 {NAME} {name} {record} -U Administrator%{}",
                domain::PASSWORD
            ))
            .ok()
        };
        add("far", "A 127.0.0.9");
        add("_ldap._tcp", &format!("SRV 'far.{NAME} 389 0 65535'"));
        add("_ldap._tcp", "SRV 'dc.elsewhere.test 389 0 65535'");
        let example = fs::read_to_string(format!(
            "{}/deploy/examples/active-directory.conf",
            rig::node::PROJECT
        ))
        .unwrap();
        let example = example
            .replace("dc=example,dc=com", domain::BASE)
            .replace("/etc/krb5.keytab", "/etc/last.keytab");
        let rid = "ldap_id_mapping = rid\nldap_idmap_range_min = 100000\nldap_idmap_range_max = 399999\nldap_retry_max = 1";
        crate::sync::configure(&example, rid);
        let ran = ctl(&["sync"]).run();
        assert!(ran.code == Some(0) && !ran.stderr.contains("trying the next"), "{ran:?}");
        assert!(ran.stderr.contains("its RID leads outside"), "{ran:?}");
        let ids = sh("getent -s cache passwd user0 some.user1 | cut -d: -f3,4").ok();
        assert_eq!(ids, "110000:100513\n340001:105000\n");

        crate::sync::configure(&example, &format!("{rid}\nldap_site = Nowhere"));
        let ran = ctl(&["sync"]).run();
        assert!(
            ran.code == Some(0) && ran.stderr.contains(&format!("ldap://far.{NAME}:389")),
            "{ran:?}"
        );
        assert!(!ran.stderr.contains("elsewhere"), "{ran:?}");
    });
}
