//! A feed in a bucket of MinIO's.

use rig::minio::{self, VARIABLES};

use super::*;

const PLACE: &str = "s3://feeds/site/a+b";

#[test]
#[ignore = "needs root"]
fn a_bucket_is_published_to_pulled_from_and_pruned() {
    minio::programs();
    on_node(|| {
        set_up(20);
        let _minio = minio::start("feeds");
        let publish = |place: &str| {
            let mut command = publish(&format!("--feed {place}"));
            command.envs(VARIABLES);
            command
        };
        let assert_fails = |command: &mut Command, cause: &str| {
            let ran = command.run();
            assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
        };
        assert_fails(publish(PLACE).env_remove("AWS_ACCESS_KEY_ID"), "set AWS_ACCESS_KEY_ID");
        let wrong_key = ("AWS_SECRET_ACCESS_KEY", "wrong");
        assert_fails(publish(PLACE).envs([wrong_key]), "403 Forbidden: The request signature");
        assert_fails(&mut publish("s3://none"), "bucket does not exist");
        for users in [20, 21, 80, 300] {
            write_users("/srv/maps", 0..users);
            assert_eq!(publish(PLACE).run().stderr, "");
            pull(PLACE).envs(VARIABLES).ok();
            assert_node_is_current();
        }
        assert!(pull(&format!("{PLACE}/")).envs(VARIABLES).ok().contains("up to date"));
        assert_pull_is_refused("s3://feeds/other", "there is no feed here");
        write_users("/srv/maps", 0..100);
        assert_fails(&mut publish(PLACE), "passwd would lose 200");

        write_users("/srv/maps", 0..300);
        let snapshots = || minio::curl("'feeds?list-type=2'").ok().matches(".snapshot<").count();
        assert_eq!(snapshots(), 3);
        let list = "feeds/site/a%2Bb/retired-1.json";
        minio::curl(&format!("{list} | sed -E 's/:[0-9]+/:1/g' >/tmp/list")).ok();
        minio::curl(&format!("{list} -T /tmp/list")).ok();
        publish(PLACE).ok();
        assert_eq!(snapshots(), 1);
        assert!(texts_in(PLACE) == texts("/srv/maps"));

        // The service needs the keys that the first pull had, and no log may show them.
        crate::machine::reset_login_settings();
        let enable = format!("nsscachectl enable --pull {PLACE} --trust /srv/feed.key.pub");
        let script = format!("{enable}; echo SITES=own >>/etc/default/nsscache-pull; {enable}");
        assert!(!sh(&script).envs(VARIABLES).ok().contains(VARIABLES[2].1));
        sh("set -a; . /etc/default/nsscache-pull; [ $SITES = own ]; nsscachectl pull $SOURCES ${OPTIONS%--every*}").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn rivals_leave_a_feed_that_works() {
    minio::programs();
    on_node(|| {
        set_up(0);
        let _minio = minio::start("feeds");
        assert_rivals_leave_a_feed_that_works(PLACE);
    });
}
