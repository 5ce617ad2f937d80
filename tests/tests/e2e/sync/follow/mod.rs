//! `sync --follow`, against real slapd, 389 DS, Samba and scim2-server.

mod histories;
mod other_servers;

use std::process::Stdio;

use nix::sys::signal::Signal;
use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, SYNCPROV};
use rig::{Background, wait_until};

use super::*;

const MAPS: [&str; 4] = ["passwd", "group", "shadow", "sshkey"];

fn start(flags: &str) -> Background {
    let log = fs::File::create("/tmp/follow.log").unwrap();
    let _ = fs::remove_file("/etc/nsscache/.nsscache-sync");
    let mut follower = sh(&format!("exec nsscachectl sync --follow {flags}"));
    let follower = follower.stdout(log.try_clone().unwrap()).stderr(log).in_background();
    wait_until("it has synced", || {
        is_well() && ctl(&["status", "--prometheus"]).ok().contains("\nnsscache_map_last_success")
    });
    follower
}

fn log() -> String {
    fs::read_to_string("/tmp/follow.log").unwrap()
}

fn is_well() -> bool {
    ctl(&["status"]).run().code == Some(0)
}

fn last_success() -> u64 {
    json(&mut ctl(&["status", "--json"]))["maps"][0]["last_success"].as_u64().unwrap()
}

fn serve_and_tell(entries: &str, settings: &str) -> Slapd {
    node::install();
    let slapd = Slapd::start(
        &[TREE, entries].concat(),
        &format!("sizelimit unlimited\n{settings}\n{SYNCPROV}"),
    );
    configure(&Slapd::config(&slapd.uri), "");
    slapd
}

/// The full sync has no past, so a group must not list a leaver by name.
#[track_caller]
fn assert_catches_up_with_a_full_sync() {
    let script = "rm -rf /tmp/full; sed 's,^files_dir.*,files_dir = /tmp/full\\nlockfile = /tmp/lock,' \
        /etc/nsscache.conf >/tmp/full.conf; nsscachectl sync -c /tmp/full.conf --force-write";
    sh(script).ok();
    let full = MAPS.map(|map| fs::read_to_string(format!("/tmp/full/{map}.cache")).unwrap());
    let start = std::time::Instant::now();
    wait_until("it has caught up", || MAPS.map(text) == full || start.elapsed().as_secs() > 40);
    assert_eq!(MAPS.map(text), full, "{}", log());
    assert!(!log().contains("reading all of it"), "{}", log());
}

#[test]
#[ignore = "needs root"]
fn it_fetches_only_what_changes_and_a_burst_is_one_generation() {
    on_node(|| {
        // More than a search without paging may give.
        let limits = "sizelimit size.soft=500 size.hard=500 size.prtotal=unlimited";
        let monitor = "database monitor\naccess to * by * read\n";
        node::install();
        let entries = format!("{TREE}{}{}", many_users(600), lab(&[]));
        let slapd = Slapd::start(&entries, &format!("{limits}\n{SYNCPROV}{monitor}"));
        configure(&Slapd::config(&slapd.uri), "follow_heartbeat_seconds = 1");
        let entries_sent = || -> u32 {
            let script = "ldapsearch -xLLL -H ldap://127.0.0.1 -b cn=Entries,cn=Statistics,cn=Monitor monitorCounter";
            sh(script).ok().split_whitespace().last().unwrap().parse().unwrap()
        };
        sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key").ok();
        let mut follower = start("--feed /tmp/feed --sign-key /tmp/key");
        let manifest =
            || sh("tail -n 1 /tmp/feed/manifest | grep -o '.serial.:[0-9]*,.read_at.:[0-9]*'").ok();

        let (sent, since, first) = (entries_sent(), last_success(), manifest());
        wait_until("it has said twice that all is well", || last_success() > since + 1);
        assert!(manifest() > first && manifest().starts_with("\"serial\":1,"));
        slapd.modify(&replacing("uid=u1", "description", "of no interest"));
        slapd.modify(
            &(0..5)
                .map(|n| replacing(&format!("uid=u{n}"), "loginShell", "/bin/zsh"))
                .collect::<String>(),
        );
        wait_until("the shells have changed", || {
            text("passwd").matches("zsh").count() == 5 && log().contains("serial 2")
        });
        assert!(entries_sent() - sent < 60, "{}", entries_sent() - sent);
        assert_eq!(log().matches("passwd: 600 entries").count(), 2, "{}", log());

        // Neither of these is a change in the directory.
        sh("rm /etc/nsscache/group.cache").ok();
        wait_until("the map is back", || fs::exists("/etc/nsscache/group.cache").unwrap());
        let soon = sh("date -u -d '3 seconds' +%Y%m%d%H%M%SZ").ok();
        configure(&Slapd::config(&slapd.uri), "ldap_attr_pwdendtime = description");
        follower.signal(Signal::SIGTERM);
        assert!(follower.0.wait().unwrap().success() && is_well());
        slapd.modify(&replacing("uid=u1", "description", soon.trim()));
        let _follower = start("");
        wait_until("her time is up", || text("shadow").contains("\nu1:*::::::1:"));
    });
}

#[test]
#[ignore = "needs root"]
fn it_notices_a_dead_server_and_rereads_now_and_then() {
    on_node(|| {
        let slapd = serve_and_tell(&(many_users(3) + &lab(&[])), "");
        configure(&Slapd::config(&slapd.uri), "follow_heartbeat_seconds = 1\nldap_timelimit = 2");
        let follower = start("");
        slapd.signal(Signal::SIGSTOP);
        wait_until("it has noticed", || ctl(&["status"]).run().stderr.contains("timed out"));
        let since = last_success();
        sh("sleep 2").ok();
        assert_eq!(last_success(), since);
        slapd.signal(Signal::SIGCONT);
        delete(&slapd, 0..1);
        wait_until("it is in step", || is_well() && !text("passwd").contains("u0:"));
        drop(follower);

        configure(&Slapd::config(&slapd.uri), "follow_reread_seconds = 0.5");
        let _follower = start("");
        wait_until("it has read everything twice more", || log().matches("passwd: ").count() > 2);
    });
}

#[test]
#[ignore = "needs root"]
fn the_ledger_and_the_guards_hold_also_against_a_slow_mass_deletion() {
    on_node(|| {
        let slapd = serve_and_tell(&(many_users(100) + &lab(&["u0", "u99"])), "");
        configure(&Slapd::config(&slapd.uri), "follow_heartbeat_seconds = 1");
        let _follower = start("--allow-removed 100");
        slapd.modify(&user("uid=aaa", "aaa", 20_099, ""));
        wait_until("the copy is skipped", || log().contains("skipped user \"aaa\""));
        for step in 0..2 {
            delete(&slapd, step * 10..step * 10 + 10);
            wait_until("they have gone", || {
                text("passwd").lines().count() == 90 - step as usize * 10
            });
        }
        assert_eq!(text("group"), "lab:*:10000:u99\n");
        assert_eq!(log().matches("skipped user").count(), 1);
        delete(&slapd, 20..30);
        wait_until("it refuses", || {
            ctl(&["status"]).run().stderr.contains("would lose 10 of its 80")
        });
        assert_eq!(text("passwd").lines().count(), 80);

        wait_until("the operator gets the lock", || {
            ctl(&["sync", "--allow-removed", "10"]).run().code == Some(0)
        });
        delete(&slapd, 30..31);
        wait_until("it goes on", || is_well() && text("passwd").lines().count() == 69);
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_that_tells_of_no_change_is_polled_and_that_is_said_once() {
    on_node(|| {
        let slapd = serve(&(many_users(3) + &lab(&[])));
        configure(&Slapd::config(&slapd.uri), "follow_reread_seconds = 0.2");
        let _follower = start("--every 100ms");
        for first in 0..2 {
            delete(&slapd, first..first + 1);
            wait_until("she has gone", || text("passwd").lines().count() == 2 - first as usize);
            sh("sleep 0.3").ok();
        }
        assert_eq!(log().matches("OpenLDAP needs `overlay syncprov`").count(), 1, "{}", log());
    });
}

#[test]
#[ignore = "needs root"]
fn a_wrong_password_is_not_tried_in_quick_succession() {
    on_node(|| {
        let slapd = serve_and_tell(&many_users(3), "");
        write_secret("wrong");
        let bind = "ldap_bind_dn = cn=admin,dc=example,dc=local\nldap_bind_password_file = /etc/nsscache.secret";
        configure(&Slapd::config(&slapd.uri), bind);
        let syslog = crate::machine::Syslog::listen();
        let _follower = sh("exec nsscachectl sync --follow").stderr(Stdio::null()).in_background();
        wait_until("it has failed", || {
            ctl(&["status"]).run().stderr.contains("invalid credentials")
        });
        sh("sleep 2").ok();
        assert_eq!(syslog.lines().len(), 1);
    });
}

#[test]
#[ignore = "needs root"]
fn it_does_not_undo_what_a_run_with_a_newer_configuration_has_revoked() {
    on_node(|| {
        let slapd = serve_and_tell(&(many_users(5) + &lab(&[])), "");
        let follower = start("");
        follower.signal(Signal::SIGSTOP);
        configure(
            &Slapd::config(&slapd.uri),
            "ldap_filter = (&(objectClass=posixAccount)(!(uid=u3)))",
        );
        sync();
        delete(&slapd, 0..1);
        follower.signal(Signal::SIGCONT);
        wait_until("it has gone on", || !text("passwd").contains("u0:"));
        assert!(
            !text("passwd").contains("u3:") && !log().contains("1 added, 0 changed, 1 removed"),
            "{}",
            log()
        );
    });
}

#[test]
#[ignore = "needs root"]
fn changes_of_which_slapd_sends_no_notice_are_found_too() {
    on_node(|| {
        let settings = format!(
            "include /etc/ldap/schema/dyngroup.schema\naccess to dn.subtree=ou=hidden,{SUFFIX} by * none\n\
             access to * by * read\nmoduleload dynlist\nmoduleload refint\noverlay refint\n\
             refint_attributes member\noverlay dynlist\ndynlist-attrset groupOfURLs memberURL member"
        );
        let unit = |name| {
            format!("dn: ou={name},{SUFFIX}\nobjectClass: organizationalUnit\nou: {name}\n\n")
        };
        let outsider =
            |name, uid| user(&format!("uid={name}"), name, uid, "").replace("ou=users", "ou=away");
        let entries = [
            unit("hidden"),
            unit("away"),
            many_users(3),
            outsider("back", 30_000),
            user("uid=old", "old", 30_001, "description: left\n"),
            group(
                "ops",
                10_000,
                &format!("member: uid=old,ou=users,{SUFFIX}\nmember: uid=back,ou=away,{SUFFIX}\n"),
            ),
            format!(
                "dn: cn=zsh,ou=groups,{SUFFIX}\nobjectClass: groupOfURLs\nobjectClass: extensibleObject\ncn: zsh\n\
                 gidNumber: 10001\nmemberURL: ldap:///ou=users,{SUFFIX}??one?(loginShell=/bin/zsh)\n\n"
            ),
        ];
        let slapd = serve_and_tell(&entries.concat(), &settings);
        configure(
            &Slapd::config(&slapd.uri).replace("objectClass=posixGroup", "gidNumber=*"),
            "ldap_rfc2307bis = true\nldap_filter = (&(uid=*)(!(description=left)))\nfollow_heartbeat_seconds = 3",
        );
        let _follower = start("");
        let moving = |name: &str, from: &str, to: &str| {
            format!(
                "dn: uid={name},ou={from},{SUFFIX}\nchangetype: modrdn\nnewrdn: uid={name}\ndeleteoldrdn: 0\nnewsuperior: ou={to},{SUFFIX}\n"
            )
        };
        for (change, ops, zsh) in [
            (replacing("uid=u0", "loginShell", "/bin/zsh"), "", "u0"),
            (replacing("uid=u0", "loginShell", "/bin/sh"), "", ""),
            (moving("back", "away", "users"), "back", ""),
            (format!("{}changetype: delete\n", dn("uid=old")), "back", ""),
            (user("uid=old", "old", 30_002, ""), "back", ""),
            (moving("u1", "users", "hidden"), "back", ""),
        ] {
            slapd.modify(&change);
            let groups = format!("ops:*:10000:{ops}\nzsh:*:10001:{zsh}\n");
            wait_until(&groups, || text("group") == groups);
            assert_catches_up_with_a_full_sync();
        }
        assert!(!text("passwd").contains("u1:"));
    });
}

#[test]
#[ignore = "needs root"]
fn users_go_when_the_account_above_them_is_moved_away() {
    on_node(|| {
        let away = format!("dn: ou=away,{SUFFIX}\nobjectClass: organizationalUnit\nou: away\n\n");
        let below = user("uid=cy,uid=u0", "cy", 30_000, "");
        let slapd = serve_and_tell(&(many_users(3) + &below + &away + &lab(&[])), "");
        configure(&Slapd::config(&slapd.uri), "ldap_scope = sub");
        let _follower = start("");
        assert!(text("passwd").contains("cy:"));
        slapd.modify(&format!(
            "{}changetype: modrdn\nnewrdn: uid=u0\ndeleteoldrdn: 0\nnewsuperior: ou=away,{SUFFIX}\n",
            dn("uid=u0")
        ));
        wait_until("both have gone", || text("passwd").lines().count() == 2);
    });
}

/// A database without `syncprov` is as silent as the trees that FreeIPA computes.
#[test]
#[ignore = "needs root"]
fn a_tree_that_sends_no_notices_is_read_again() {
    on_node(|| {
        let base = format!("cn=compat,{SUFFIX}");
        let silent = format!(
            "moduleload syncprov\ndatabase mdb\nsuffix {base}\nsubordinate\nrootdn {}\ndirectory /tmp/compat\n",
            rig::slapd::ADMIN
        );
        node::install();
        fs::create_dir("/tmp/compat").unwrap();
        let slapd = Slapd::start(
            &(TREE.to_owned() + &many_users(2) + &lab(&[])),
            &(silent + "overlay syncprov"),
        );
        let netgroup = |members: &str| format!("nisNetgroupTriple: (-,u0,)\n{members}\n");
        slapd.modify(&format!(
            "dn: {base}\nobjectClass: applicationProcess\n\ndn: cn=staff,{base}\nobjectClass: nisNetgroup\n{}",
            netgroup("nisNetgroupTriple: (-,u1,)\n")
        ));
        let section =
            format!("[netgroup]\nldap_base = {base}\nldap_filter = (objectClass=nisNetgroup)\n");
        configure(
            &(section + &Slapd::config(&slapd.uri)),
            "maps = passwd, group, netgroup\nfollow_heartbeat_seconds = 1",
        );
        let _follower = start("");
        assert!(text("netgroup").contains("u1"));
        slapd.modify(&format!(
            "dn: cn=staff,{base}\nchangetype: modify\nreplace: nisNetgroupTriple\n{}",
            netgroup("")
        ));
        wait_until("she has left it", || !text("netgroup").contains("u1"));
    });
}
