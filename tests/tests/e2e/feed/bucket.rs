//! A feed in a bucket of MinIO's.

use rig::minio::{self, VARIABLES};
use rig::mock::{self, reply};
use serde_json::json;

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

/// Only the services that hand out keys are imitated. MinIO checks each signature, also that of `AssumeRole`.
#[test]
#[ignore = "needs root"]
fn keys_come_from_where_awss_own_tools_take_them_and_a_public_bucket_needs_none() {
    minio::programs();
    on_node(|| {
        set_up(3);
        let _minio = minio::start("feeds");
        let [endpoint, (_, id), (_, secret)] = VARIABLES;
        let keys = json!({"AccessKeyId": id, "SecretAccessKey": secret, "Expiration": "2099-01-01T00:00:00Z"});
        let xml =
            format!("<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>");
        fs::write("/tmp/keys.json", keys.to_string()).unwrap();
        let asked = mock::serve(8169, move |request| match request.to_lowercase() {
            it if it.contains("webidentitytoken=t0ken") => reply(200, "", &xml),
            it if it.contains("authorization: t0ken") || it.contains("credentials/node ") => {
                reply(200, "", &keys)
            }
            it if it.contains("/latest/") => reply(200, "", "node"),
            _ => reply(403, "", ""),
        });
        sh("echo t0ken >/tmp/token; mkdir /root/.aws").ok();
        fs::write(
            "/root/.aws/credentials",
            format!("[plain]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n"),
        )
        .unwrap();
        let config = "[profile role]\nrole_arn = arn:aws:iam::1:role/a\nsource_profile = plain\n\
                      [profile process]\ncredential_process = cat /tmp/keys.json\n[profile sso]\nsso_account_id = 1\n";
        fs::write("/root/.aws/config", config).unwrap();
        let no_instance = ("AWS_EC2_METADATA_DISABLED", "true");
        let ways: [&[_]; 6] = [
            &[],
            &[no_instance, ("AWS_PROFILE", "plain")],
            &[no_instance, ("AWS_PROFILE", "role")],
            &[no_instance, ("AWS_PROFILE", "process")],
            &[
                no_instance,
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:8169/task"),
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "/tmp/token"),
            ],
            &[
                no_instance,
                ("AWS_ROLE_ARN", "a"),
                ("AWS_WEB_IDENTITY_TOKEN_FILE", "/tmp/token"),
                ("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:8169"),
            ],
        ];
        for (users, way) in (4..).zip(ways) {
            write_users("/srv/maps", 0..users);
            for mut command in [publish(&format!("--feed {PLACE}")), pull(PLACE)] {
                command.envs([endpoint]).envs(way.iter().copied()).ok();
            }
            assert_node_is_current();
        }
        for (variable, cause) in [
            (no_instance, "no keys for S3"),
            (("AWS_PROFILE", "typo"), "no profile typo"),
            (("AWS_PROFILE", "sso"), "single sign-on is not read"),
            (
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://other.test/"),
                "neither https:// nor on this machine",
            ),
        ] {
            let ran = pull(PLACE).envs([endpoint, variable]).run();
            assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
        }
        fs::write("/tmp/slow", "[default]\ncredential_process = exec sleep 50 2>&-\n").unwrap();
        let slow =
            [endpoint, ("AWS_CONFIG_FILE", "/tmp/slow"), ("AWS_SHARED_CREDENTIALS_FILE", "/none")];
        publish("").ok();
        let ran = pull(&format!("{PLACE} /srv/feed --dir /srv/mirrored")).envs(slow).run();
        assert!(ran.code == Some(0) && ran.stderr.contains("still looking for keys"), "{ran:?}");

        let public = json!({"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::feeds/*"]}
        ]});
        fs::write("/tmp/policy", public.to_string()).unwrap();
        minio::curl("'feeds?policy=' -T /tmp/policy").ok();
        assert!(asked.try_iter().count() > 0);
        pull(&format!("{PLACE} --dir /srv/other")).envs([endpoint]).ok();
        assert_eq!(asked.try_iter().count(), 0);
    });
}

#[test]
#[ignore = "needs root"]
fn a_bucket_may_be_in_another_region_want_its_name_in_the_host_and_be_busy() {
    on_node(|| {
        set_up(0);
        let mut busy = 3;
        let asked = mock::serve(9000, move |request| match request.to_lowercase() {
            it if !it.contains("host: feeds.store.test") => {
                reply(403, "", "<Message>Not by path</Message>")
            }
            it if !it.contains("eu-north-1") => {
                reply(301, "x-amz-bucket-region: eu-north-1\r\n", "")
            }
            _ if busy > 0 => (busy -= 1, reply(503, "", "<Code>SlowDown</Code>")).1,
            _ => reply(404, "", ""),
        });
        sh("echo 127.0.0.1 store.test feeds.store.test >>/etc/hosts; mkdir /root/.aws").ok();
        let said = || {
            pull("s3://feeds")
                .envs(VARIABLES)
                .env("AWS_ENDPOINT_URL", "http://store.test:9000")
                .run()
                .stderr
        };
        assert!(said().contains("Not by path"));
        fs::write("/root/.aws/config", "[default]\ns3 =\n  addressing_style = virtual\n").unwrap();
        assert!(said().contains("there is no feed here"));
        assert_eq!(asked.try_iter().count(), 6);
    });
}
