//! S3 on MinIO, Consul, and an emulator of Google Cloud Storage.

use std::process::Command;
use std::sync::mpsc::Receiver;

use rig::{built, minio, mock, wait_until};
use serde_json::json;

use super::*;

const MAPS: &str = "passwd, group, shadow";
const ALL: &str = "ann:x:20001:10000:Ann:/home/ann:/bin/zsh\nbob:x:20002:10000::/home/bob:/bin/bash\n\
    lab:x:10000:ann,bob\nann:$6$hash:19000::90::::\nbob:*:::::::\n";

fn all() -> String {
    MAPS.split(", ").map(text).collect()
}

/// Whether `sign` went over the network, as strace saw it.
#[track_caller]
fn sync_downloads(variables: &[(&str, &str)], sign: &str) -> bool {
    let mut sync =
        sh("strace -f -o /tmp/received -s 9999 -e trace=recvfrom,sendto nsscachectl sync");
    sync.envs(variables.iter().copied()).ok();
    fs::read_to_string("/tmp/received").unwrap().contains(sign)
}

/// Stands in for a cloud's service of tokens, which no emulator has. Gives the requests.
fn serve_tokens(port: u16, reply: impl Fn(&str) -> String + Send + 'static) -> Receiver<String> {
    mock::serve(port, move |request| mock::reply(200, "", reply(request)))
}

#[test]
#[ignore = "needs root"]
fn s3_gives_json_objects_with_keys_from_the_environment_a_profile_or_the_instance() {
    minio::programs();
    on_node(|| {
        node::install();
        let (_minio, key) = (minio::start("maps"), KeyPair::new("k").line());
        let put = |map: &str, items: serde_json::Value| {
            fs::write("/tmp/object", items.to_string()).unwrap();
            minio::curl(&format!("maps/nss/{map}.json -T /tmp/object")).ok();
        };
        put(
            "passwd",
            json!([{"Key": "ann", "Value": {"uid": 20001, "gid": "10000", "comment": "Ann", "shell": "/bin/zsh"}},
            {"Key": "bob", "Value": {"uid": 20002, "gid": 10000}}, {"Key": "eve", "Value": {"uid": 20003, "gid": 10000, "home": "/\nroot::0:0:::"}}]),
        );
        put("group", json!([{"Key": "lab", "Value": {"gid": 10000, "members": "bob\nann"}}]));
        put(
            "shadow",
            json!([{"Key": "ann", "Value": {"passwd": "$6$hash", "lstchg": 19000, "max": 90}}]),
        );
        put("sshkey", json!([{"Key": "ann", "Value": {"sshPublicKey": key}}]));
        configure_source(
            "s3",
            &format!("{MAPS}, sshkey"),
            "s3_bucket = maps\ns3_MAP_object = nss/MAP.json",
        );
        assert!(
            sync_downloads(&minio::VARIABLES, "/bin/zsh")
                && !sync_downloads(&minio::VARIABLES, "/bin/zsh")
        );
        assert_eq!((&*all(), sh("nsscache-authkeys ann").ok()), (ALL, key + "\n"));

        let [endpoint, (_, id), (_, secret)] = minio::VARIABLES;
        let role = json!({"AccessKeyId": id, "SecretAccessKey": secret, "Token": ""});
        let asked = serve_tokens(8169, move |request| {
            if request.contains("credentials/node ") { role.to_string() } else { "node".into() }
        });
        let instance = [
            endpoint,
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:8169"),
            ("HOME", "/root"),
        ];
        sync_downloads(&instance, "");
        assert!(
            asked
                .try_iter()
                .nth(2)
                .unwrap()
                .to_lowercase()
                .contains("x-aws-ec2-metadata-token: node")
        );
        sh(&format!("mkdir /root/.aws; printf '[default]\\naws_access_key_id = {id}\\naws_secret_access_key = wrong\\n' >/root/.aws/credentials")).ok();
        let ran = ctl(&["sync"]).envs(instance).run();
        assert!(ran.stderr.contains("403 Forbidden: The request signature"), "{ran:?}");

        minio::curl("maps/nss/group.json -X DELETE").ok();
        assert!(
            ctl(&["sync"])
                .envs(minio::VARIABLES)
                .run()
                .stderr
                .contains("s3://maps/nss/group.json: there is no such file")
        );
        assert_eq!(all(), ALL);
    });
}

#[test]
#[ignore = "needs root"]
fn consul_gives_a_key_for_each_field() {
    let consul = || built::conda_packages("consul", "consul").join("bin/consul");
    consul();
    on_node(|| {
        node::install();
        let rules = "primary_datacenter = \"lab\" disable_update_check = true acl { enabled = true default_policy = \"deny\" tokens { master = \"t0ken\" } }";
        let _consul = sh("exec $consul agent -dev -datacenter lab -hcl \"$rules\" >/dev/null")
            .env("consul", consul())
            .env("rules", rules)
            .in_background();
        let ask = |method: &str, key: &str, value: &str| {
            sh(&format!("curl -fsS -X {method} -H 'X-Consul-Token: t0ken' -d \"$value\" '127.0.0.1:8500/v1/kv/nss/{key}'")).env("value", value).run().code == Some(0)
        };
        wait_until("Consul takes keys", || ask("PUT", "passwd/ann/uid", "20001"));
        let fields = "passwd/ann/gid=10000 passwd/ann/comment=Ann passwd/ann/shell=/bin/zsh passwd/bob/uid=20002 passwd/bob/gid=10000 \
            group/lab/gid=10000 group/lab/members=ann\nbob shadow/ann/passwd=$6$hash shadow/ann/lstchg=19000 shadow/ann/max=90";
        assert!(
            fields
                .split(' ')
                .filter_map(|it| it.split_once('='))
                .all(|(key, value)| ask("PUT", key, value))
        );
        configure_source(
            "consul",
            MAPS,
            "consul_MAP_url = http://127.0.0.1:8500/v1/kv/nss/MAP/\nconsul_datacenter = lab",
        );
        let token = [("CONSUL_HTTP_TOKEN", "t0ken")];
        assert_eq!([(); 2].map(|()| sync_downloads(&token, "recurse")), [true, false]);
        assert_eq!(all(), ALL);
        assert!(ask("DELETE", "passwd/bob/?recurse", "") && sync_downloads(&token, "recurse"));
        assert_eq!(text("passwd"), ANN);
        assert_eq!((ctl(&["sync"]).run().code, &*text("passwd")), (Some(1), ANN));
    });
}

#[test]
#[ignore = "needs root"]
fn gcs_gives_lines_with_a_token_from_a_key_file_or_the_instance() {
    let emulator = || built::python_package("gcp-storage-emulator==2024.8.3");
    emulator();
    on_node(|| {
        node::install();
        let mut server = Command::new("/usr/bin/python3");
        server.args([
            "-m",
            "gcp_storage_emulator",
            "start",
            "--host=127.0.0.1",
            "--port=9023",
            "--in-memory",
            "--default-bucket=maps",
            "-q",
        ]);
        let _server = server.env("PYTHONPATH", emulator()).in_background();
        let put = |map: &str, content: &str| {
            let url = format!(
                "127.0.0.1:9023/upload/storage/v1/b/maps/o?uploadType=media&name=nss/{map}"
            );
            sh(&format!(
                "curl -fsS -H 'Content-Type: text/plain' --data-binary \"$content\" '{url}'"
            ))
            .env("content", content)
            .run()
            .code
                == Some(0)
        };
        wait_until("it takes objects", || put("passwd", ANN));
        assert!(put("group", "lab:*:10000:ann\n"));
        configure_source("gcs", "passwd, group", "gcs_bucket = maps\ngcs_MAP_object = nss/MAP");
        let host = ("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9023");
        assert!(sync_downloads(&[host], "/bin/zsh") && !sync_downloads(&[host], "/bin/zsh"));
        assert!(put("group", "lab:*:10000:\n") && sync_downloads(&[host], "lab:*"));
        assert_eq!(text("passwd") + &text("group"), format!("{ANN}lab:*:10000:\n"));

        let asked = serve_tokens(8170, |_| json!({"access_token": "t0ken"}).to_string());
        sync_downloads(&[host, ("GCE_METADATA_HOST", "127.0.0.1:8170")], "");
        assert!(
            asked.try_iter().last().unwrap().to_lowercase().contains("metadata-flavor: google")
        );
        let key = sh("openssl genpkey -quiet -algorithm rsa | tee /tmp/key.pem").ok();
        let account = json!({"type": "service_account", "client_email": "sync@example.org", "private_key": key, "token_uri": "http://127.0.0.1:8170/token"});
        fs::write("/tmp/account.json", account.to_string()).unwrap();
        sync_downloads(&[host, ("GOOGLE_APPLICATION_CREDENTIALS", "/tmp/account.json")], "");
        let request = asked.try_iter().last().unwrap();
        let (signed, signature) =
            request.split("assertion=").nth(1).unwrap().rsplit_once('.').unwrap();
        fs::write(
            "/tmp/signature",
            data_encoding::BASE64URL_NOPAD.decode(signature.as_bytes()).unwrap(),
        )
        .unwrap();
        sh("printf %s $signed | openssl dgst -sha256 -prverify /tmp/key.pem -signature /tmp/signature").env("signed", signed).ok();
    });
}
