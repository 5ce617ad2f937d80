//! What a sync tells the feed about its reading of the directory.

use rig::slapd::{Slapd, TREE};

use super::*;
use crate::sync::{configure, lab, replacing, user};

#[test]
#[ignore = "needs root"]
fn the_manifests_time_is_that_of_the_last_good_reading() {
    on_node(|| {
        set_up(0);
        let ann = user("uid=ann", "ann", 19_999, "userPassword: {crypt}$6$s$hash\n");
        let mut slapd = Slapd::start(&format!("{TREE}{ann}{}", lab(&["ann"])), "");
        configure(&Slapd::config(&slapd.uri), "");
        let sync = || sh("nsscachectl sync --feed /srv/feed --sign-key /srv/feed.key").run();
        let next_second = || sh("sleep 1").ok();
        sync();
        let first = manifest();
        sh("cp -a /etc/nsscache /srv/earlier").ok();

        slapd.stop();
        next_second();
        assert_eq!(sync().code, Some(1));
        assert!(publish("--dir /etc/nsscache").run().stderr.contains("the last sync failed"));
        assert_eq!(manifest(), first);

        slapd.restart();
        assert!(sync().stdout.contains("shadow: 1 entries; 0 added, 0 changed"));
        assert!(
            manifest()["read_at"].as_u64() > first["read_at"].as_u64() && manifest()["serial"] == 1
        );

        // A publisher that is behind cannot undo a revocation.
        slapd.modify(&replacing("uid=ann", "shadowExpire", "1"));
        sync();
        let ran = publish("--dir /srv/earlier").run();
        assert!(ran.code == Some(1) && ran.stderr.contains("it has later changes"), "{ran:?}");

        // The feed is the baseline of a sync that has lost its files.
        slapd.modify(&crate::sync::many_users(50));
        sync();
        crate::sync::delete(&slapd, 0..40);
        fs::remove_dir_all("/etc/nsscache").unwrap();
        let (before, ran) = (manifest()["maps"].take(), sync());
        assert!(ran.code == Some(1) && ran.stderr.contains("would lose 40 of its 51"), "{ran:?}");
        assert_eq!(manifest()["maps"], before);
    });
}
