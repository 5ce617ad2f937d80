//! With shadow's `getsubids` as the reader.

use super::*;

/// The starts of her ranges, which have to be the same for uids and gids.
#[track_caller]
fn starts(user: &str) -> Vec<u64> {
    let [uids, gids] = ["", "-g"].map(|flag| sh(&format!("getsubids {flag} {user}")).run().stdout);
    assert_eq!(uids, gids);
    uids.lines().map(|line| line.split(' ').nth(2).unwrap().parse().unwrap()).collect()
}

const fn nth(number: u64) -> u64 {
    (1 << 31) + number * 65_536
}

#[test]
#[ignore = "needs root"]
fn a_range_is_allotted_once_and_stays_clear_of_every_other_id() {
    download();
    on_node(|| {
        let slapd = serve_maps("subuid, subgid", &user("uid=high", "high", nth(1) as u32 + 5, ""));
        sh(&format!("for file in subuid subgid; do printf 'root:100000:65536\\ndaemon:{}:10\\n' >/etc/$file; done", nth(5))).ok();
        sync();
        assert_eq!(
            ["ann", "bob", "high", "root"].map(starts),
            [[nth(0)], [nth(2)], [nth(3)], [100_000]]
        );

        remove(&slapd, "uid=ann,ou=users");
        slapd.modify(
            &(replacing("uid=bob", "uidNumber", "20009")
                + &user("uid=al", "al", 20_000, "")
                + &user("uid=cy", "cy", 20_003, "")),
        );
        assert!(
            sync().contains("would overlap this machine's own lines or accounts, first that of cy")
        );
        assert_eq!(
            ["ann", "bob", "al", "cy", "daemon"].map(starts),
            [vec![], vec![nth(2)], vec![nth(4)], vec![], vec![nth(5)]]
        );

        let before = text("subuid");
        fs::remove_file("/etc/nsscache/.nsscache-ledger").unwrap();
        sync();
        assert_eq!(text("subuid"), before);

        change_config("maps = passwd, group, shadow, sshkey");
        sync();
        assert_eq!(sh("cut -d: -f1 /etc/subuid").ok(), "root\ndaemon\n");
    });
}

#[test]
#[ignore = "needs root"]
fn a_group_can_say_who_gets_one() {
    download();
    on_node(|| {
        let _slapd = serve_maps("subuid, subgid", &group("builders", 10_001, "memberUid: bob\n"));
        change_config("subid_group = builders\nsubid_start = 500000\nsubid_count = 1000");
        sync();
        assert_eq!(text("subgid"), "bob:500000:1000\n");
    });
}

#[test]
#[ignore = "needs root"]
fn freeipas_ranges_are_taken_as_they_are_unless_they_overlap() {
    download();
    on_node(|| {
        let range = |id: &str, owner: &str, start: u64| {
            format!(
                "dn: cn={id},ou=subuid,{SUFFIX}\nobjectClass: device\nobjectClass: extensibleObject\ncn: {id}\nipaOwner: uid={owner},ou=users,{SUFFIX}\n\
                 ipaSubUidNumber: {start}\nipaSubUidCount: 65536\nipaSubGidNumber: {start}\nipaSubGidCount: 65536\n\n"
            )
        };
        let slapd = serve_maps("subuid, subgid", &range("b", "bob", nth(7)));
        sh(&format!(
            "printf '\\n[subuid]\\nldap_base = ou=subuid,{SUFFIX}\\n' >>/etc/nsscache.conf"
        ))
        .ok();
        sync();
        slapd.modify(&(range("a", "ann", nth(7) - 1) + &range("c", "ann", 0)));
        assert!(sync().contains("overlaps another"));
        assert_eq!(["ann", "bob"].map(starts), [vec![], vec![nth(7)]]);
    });
}
