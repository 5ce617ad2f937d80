use nsscache_common::Map;

use crate::testing::{Site, bytes};

#[test]
fn no_value_breaks_a_line_or_opens_an_account_without_a_password() {
    let mut site = Site::with_users(1);
    site.staff.user("uid=u0").gecos = bytes("A:n\nn");
    site.staff.add_shadow("uid=u0", "", ",,,,,,");
    site.staff.entries.keys[0].values = ["not a key\r\nk AAAA a: b\r\n"].into_iter().collect();
    assert!(site.sync().contains("dropped key 1"));
    assert_eq!(
        [Map::Passwd, Map::Shadow, Map::Sshkey].map(|map| site.text(map)),
        ["u0:x:20000:10000:A n n:/home/u0:\n", "u0:*:::::::\n", "u0:['k AAAA a: b']\n"]
    );
}

#[test]
fn keys_beyond_max_key_bytes_are_dropped() {
    let mut site = Site::with_users(1);
    let keys = (0..20).map(|number| format!("k AAAA {number} {}", "x".repeat(5_100)));
    site.staff.entries.keys[0].values = keys.collect();
    assert!(site.sync().contains("8 of its keys, beyond max_key_bytes"));
    assert_eq!(site.keys_of("u0").split(", ").count(), 12);
    site.staff.settings = "max_key_bytes = 200000".into();
    site.sync();
    assert_eq!(site.keys_of("u0").split(", ").count(), 20);
}

#[test]
fn no_order_of_runs_of_single_maps_leaves_keys_without_a_passwd_line() {
    let mut site = Site::with_users(1);
    site.staff.set_members("cn=lab", "ann");
    let (mut rng, mut is_there, mut had_keys) = (fastrand::Rng::with_seed(1), false, 0);
    for _ in 0..120 {
        if rng.u8(..5) == 0 {
            site.staff.remove("uid=ann");
            is_there = !is_there;
            if is_there {
                site.staff.add_user("ann", 30_000).claim.lasting_id = Some(1);
            }
        }
        let map = rng.choice(["passwd", "sshkey", "sshkey", "shadow", "group"]).unwrap();
        site.sync_only(map);
        let has_her = |map| site.text(map).starts_with("ann:");
        assert!(has_her(Map::Passwd) || !has_her(Map::Sshkey), "after {map}");
        had_keys += u32::from(has_her(Map::Sshkey));
    }
    assert!(had_keys > 10);
}
