//! A real S3 server on a node.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Background, Run, built, sh, wait_until};

/// What leads a client to it, and lets it in.
pub const VARIABLES: [(&str, &str); 3] = [
    ("AWS_ENDPOINT_URL", "http://127.0.0.1:9000"),
    ("AWS_ACCESS_KEY_ID", "tester"),
    ("AWS_SECRET_ACCESS_KEY", "test/secret+key"),
];

/// A node has no network, so a test asks for this before it goes there.
pub fn programs() -> PathBuf {
    built::conda_packages("minio", "minio-server")
}

/// With one empty bucket.
pub fn start(bucket: &str) -> Background {
    fs::create_dir_all("/tmp/minio").unwrap();
    let minio = Command::new(programs().join("bin/minio"))
        .args(["server", "--quiet", "--address", "127.0.0.1:9000", "/tmp/minio"])
        .envs([("MINIO_ROOT_USER", VARIABLES[1].1), ("MINIO_ROOT_PASSWORD", VARIABLES[2].1)])
        .envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .in_background();
    wait_until("MinIO has the bucket", || curl(&format!("{bucket} -X PUT")).run().code == Some(0));
    minio
}

/// `arguments` start with a path.
pub fn curl(arguments: &str) -> Command {
    let mut curl = sh(&format!(
        "curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
         -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY $AWS_ENDPOINT_URL/{arguments}"
    ));
    curl.envs(VARIABLES);
    curl
}
