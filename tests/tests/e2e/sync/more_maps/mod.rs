//! Netgroups, automount, sudoers and subordinate ids, from a real slapd to the programs that read them.

mod automount;
mod subids;
mod sudoers;

use rig::built;
use rig::node::{self, on_node};
use rig::slapd::SUFFIX;

use super::*;

const MAPS: [&str; 5] = ["netgroup", "automount", "sudoers", "subuid", "subgid"];

/// Those of RFC 2307bis and of FreeIPA that no package has.
fn own_schema() -> String {
    let text = "EQUALITY caseExactMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.15";
    let names = "automountMapName automountKey ipaOwner ipaSubUidNumber ipaSubUidCount ipaSubGidNumber ipaSubGidCount";
    (1..)
        .zip(names.split(' '))
        .map(|(n, name)| format!("attributetype ( 1.1.16.{n} NAME '{name}' {text} )\n"))
        .collect()
}

const PACKAGES: [&str; 3] = ["autofs", "autofs-ldap", "sudo-ldap"];

fn download() {
    PACKAGES.iter().for_each(|package| drop(built::downloaded(package)));
}

/// `maps` are synced beside the accounts: ann and bob in `lab`.
#[must_use]
fn serve_maps(maps: &str, entries: &str) -> Slapd {
    node::install();
    for package in PACKAGES {
        sh("dpkg-deb -x $deb /tmp/unpacked").env("deb", built::downloaded(package)).ok();
    }
    let schemas = "include /tmp/unpacked/etc/ldap/schema/autofs.schema\ninclude /tmp/unpacked/usr/share/doc/sudo-ldap/schema.OpenLDAP\n";
    let unit =
        |name| format!("dn: ou={name},{SUFFIX}\nobjectClass: organizationalUnit\nou: {name}\n\n");
    let accounts =
        user("uid=ann", "ann", 20_001, "") + &user("uid=bob", "bob", 20_002, "") + &lab(&["ann"]);
    let all = format!("{TREE}{}{accounts}{entries}", MAPS.map(unit).concat());
    let slapd = Slapd::start(
        &all,
        &format!("{schemas}{}sizelimit unlimited\n{}", own_schema(), rig::slapd::SYNCPROV),
    );
    let section = |map| format!("[{map}]\nldap_base = ou={map},{SUFFIX}\n");
    let sections = ["netgroup", "automount", "sudoers"].into_iter().filter(|it| maps.contains(it));
    let sections = String::from_iter(sections.map(section))
        .replace("[netgroup]\n", "[netgroup]\nldap_filter = (objectClass=nisNetgroup)\n");
    configure(
        &(sections + &Slapd::config(&slapd.uri)),
        &format!("maps = passwd, group, shadow, sshkey, {maps}"),
    );
    slapd
}

fn change_config(changes: &str) {
    configure(&fs::read_to_string("/etc/nsscache.conf").unwrap(), changes);
}

/// `attribute: value`, in a form that can hold any text.
fn value(attribute: &str, text: &str) -> String {
    format!("{attribute}:: {}\n", data_encoding::BASE64.encode(text.as_bytes()))
}

fn netgroup(name: &str, more: &str) -> String {
    format!("dn: cn={name},ou=netgroup,{SUFFIX}\nobjectClass: nisNetgroup\ncn: {name}\n{more}\n")
}

fn remove(slapd: &Slapd, rdns: &str) {
    slapd.modify(&format!("dn: {rdns},{SUFFIX}\nchangetype: delete\n"));
}

fn one_of_each() -> String {
    netgroup("ops", "nisNetgroupTriple: (-,ann,)\n")
        + &automount::homes()
        + &sudoers::role("ops", "sudoUser: +ops\nsudoHost: ALL\nsudoCommand: /usr/bin/id\n")
}

#[test]
#[ignore = "needs root"]
fn netgroups_are_written_as_nsscache_writes_them_and_no_value_becomes_two() {
    download();
    on_node(|| {
        let odd = ["two names", "(,,) x", "end\\", "new\nline"]
            .map(|it| value("memberNisNetgroup", it))
            .concat();
        let ops = netgroup(
            "ops",
            "nisNetgroupTriple: (node2,bob,)\nnisNetgroupTriple: (-,ann,lab)\nmemberNisNetgroup: inner\n",
        );
        let many: String = (0..30).map(|n| netgroup(&format!("z{n}"), "")).collect();
        let slapd = serve_maps(
            "netgroup",
            &(ops + &netgroup("inner", &odd) + &netgroup("ops ()", "") + &many),
        );
        let warnings = sync();
        assert!(
            warnings.contains("4 members") && warnings.contains("no netgroup can have such a name"),
            "{warnings}"
        );
        assert!(text("netgroup").starts_with("inner\nops (-,ann,lab) (node2,bob,) inner\nz0\n"));
        assert!(sh("getent -s cache netgroup ops node2 bob '*'").ok().ends_with("= 1\n"));
        (0..15).for_each(|n| remove(&slapd, &format!("cn=z{n},ou=netgroup")));
        assert_fails_unchanged("netgroup would lose 15 of its 32");
    });
}

/// It has these settings, and the rest as comments.
#[test]
#[ignore = "needs root"]
fn the_settings_of_nsscaches_example_work() {
    download();
    on_node(|| {
        let slapd = serve_maps("netgroup", &one_of_each());
        let config = format!(
            "[DEFAULT]\nsource = ldap\ncache = files\nmaps = passwd, group, shadow, netgroup, automount\ntimestamp_dir = /var/lib/nsscache\n\
             ldap_uri = {}\nldap_base = ou=users,{SUFFIX}\nldap_filter = (objectclass=posixAccount)\nnssdb_dir = /var/lib/misc\n\
             files_dir = /etc\nfiles_cache_filename_suffix = cache\n\
             [group]\nldap_base = ou=groups,{SUFFIX}\nldap_filter = (objectclass=posixGroup)\n[shadow]\nldap_filter = (objectclass=shadowAccount)\n\
             [netgroup]\nldap_base = ou=netgroup,{SUFFIX}\nldap_filter = (objectclass=nisNetgroup)\nfiles_cache_filename_suffix =\n\
             [automount]\nldap_base = ou=automount,{SUFFIX}\nfiles_cache_filename_suffix =\ncache = files\n[suffix]\nprefix = \"\"\nsuffix = \"\"\n",
            slapd.uri
        );
        configure(&config, "");
        assert_eq!(
            sync(),
            "nsscachectl: warning: /etc/nsscache.conf:9: the key nssdb_dir is ignored\n"
        );
        assert_eq!(
            sh("cat /etc/netgroup /etc/auto.master; id -u ann").ok(),
            "ops (-,ann,)\n/home /etc/auto.home --timeout 60\n20001\n"
        );
        ctl(&["status"]).ok();
    });
}

#[test]
#[ignore = "needs root"]
fn every_map_is_followed_travels_in_the_feed_and_shows_in_status_and_check() {
    download();
    on_node(|| {
        let slapd = serve_maps(&MAPS.join(", "), &one_of_each());
        change_config("files_dir = /tmp/maps");
        sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key").ok();
        let _follower =
            sh("exec nsscachectl sync --follow --feed /tmp/feed --sign-key /tmp/key >/dev/null")
                .in_background();
        let pulled = |word: &str| {
            let pull =
                sh("nsscachectl pull /tmp/feed --trust /tmp/key.pub && cat /etc/nsscache/*.cache")
                    .run();
            pull.code == Some(0) && pull.stdout.contains(word)
        };
        rig::wait_until("the first generation", || pulled("sudoRole ops"));
        slapd.modify(&netgroup("later", ""));
        rig::wait_until("the netgroup", || pulled("later\n"));
        for map in MAPS {
            assert_eq!(text(map), fs::read_to_string(format!("/tmp/maps/{map}.cache")).unwrap());
        }
        assert_eq!(
            sh("cat /etc/nsscache/auto.master.cache").ok(),
            "/home /etc/nsscache/auto.home.cache --timeout 60\n"
        );
        assert_eq!(
            sh("getsubids ann; cat /etc/nsscache/sudoers.cache.d/rules").ok(),
            format!("0: ann 2147483648 65536\n{}", text("sudoers"))
        );

        let status = json(&mut ctl(&["status", "--json"]));
        let entries = |map| {
            status["maps"].as_array().unwrap().iter().find(|it| it["map"] == map).unwrap()["entries"].clone()
        };
        assert_eq!(
            (MAPS.map(entries), &status["ok"]),
            ([2, 3, 1, 2, 2].map(Into::into), &true.into())
        );
        ctl(&["check"]).ok();
        sh("cd /etc/nsscache; echo 'cut (a,b' >>netgroup.cache; echo broken >>automount.cache; echo 'a b c' >>sudoers.cache; echo cy:2147483650:9 >>subuid.cache").ok();
        let ran = ctl(&["check"]).run();
        for fault in ["netgroup.cache:3", "automount.cache:4", "syntax error", "subuid.cache:3"] {
            assert!(
                ran.code == Some(1) && (ran.stdout.clone() + &ran.stderr).contains(fault),
                "no {fault} in {ran:?}"
            );
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_first_format_of_each_file_of_these_maps_is_read() {
    download();
    on_node(|| {
        let slapd = serve_maps(&MAPS.join(", "), &one_of_each());
        sh(&format!(
            "cp -r --no-preserve=mode {}/tests/stored/maps-1/etc /; rm /etc/nsscache/sub?id.cache",
            node::PROJECT
        ))
        .ok();
        slapd.modify(&user("uid=cy", "cy", 20_003, ""));
        sync();
        // Its ledger has a range for a user who has left, and its records name her line and a mount point that is gone.
        let expected =
            "own:100000:65536\nann:2147549184:65536\nbob:2147614720:65536\ncy:2147680256:65536\n";
        assert_eq!(fs::read_to_string("/etc/subuid").unwrap(), expected);
        assert_eq!(sh("cd /etc/nsscache; echo auto.*").ok(), "auto.home.cache auto.master.cache\n");
    });
}
