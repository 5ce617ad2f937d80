//! An object in S3, with the keys that AWS's own tools would find.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_net::http::{Method, Reply, Request, header};
use nsscache_net::s3::{self, Credentials, S3Action, VALIDITY, variable};
use serde_json::Value;
use url::Url;

use super::download::{Fetcher, File, answer_in};
use crate::config::value_in;

const INSTANCE: &str = "http://169.254.169.254";

pub fn get(fetcher: &Fetcher<'_>) -> Result<File> {
    let name = fetcher.settings.required("s3_bucket")?;
    let object =
        fetcher.settings.required(&format!("s3_{}_object", fetcher.settings.map.name()))?;
    let keys = keys(fetcher)?;
    let bucket = s3::bucket(name, in_profile("AWS_CONFIG_FILE", "config", "region")?)?;
    let identity = format!("{}{object}", bucket.base_url());
    fetcher.download(format!("s3://{name}/{object}"), &identity, "", |version| {
        let mut server = fetcher.server("s3", Some(bucket.base_url()), s3::ca_file().as_deref())?;
        server.explain = reason;
        let url = bucket.get_object(Some(&keys), object).sign(VALIDITY);
        Ok(answer_in(server.get_if_changed(&url, version)?, true))
    })
}

fn reason(reply: &Reply) -> Option<String> {
    let region = header(reply, "x-amz-bucket-region");
    let region = region.map(|it| format!(" The bucket's region is {it}; see AWS_REGION."));
    Some(s3::reason(reply)? + &region.unwrap_or_default())
}

fn keys(fetcher: &Fetcher<'_>) -> Result<Credentials> {
    if let Some(keys) = Credentials::from_env() {
        return Ok(keys);
    }
    let in_files = |key| match in_profile("AWS_SHARED_CREDENTIALS_FILE", "credentials", key)? {
        None => in_profile("AWS_CONFIG_FILE", "config", key),
        found => Ok(found),
    };
    let keys = in_files("aws_access_key_id")?.zip(in_files("aws_secret_access_key")?);
    match (keys, in_files("aws_session_token")?) {
        (Some((id, secret)), Some(token)) => Ok(Credentials::new_with_token(id, secret, token)),
        (Some((id, secret)), None) => Ok(Credentials::new(id, secret)),
        (None, _) => of_instance(fetcher)
            .context("no keys for S3 in AWS_ACCESS_KEY_ID, in ~/.aws, or from the instance's role"),
    }
}

/// `file_variable` can name another file than `~/.aws/<file>`.
fn in_profile(file_variable: &str, file: &str, key: &str) -> Result<Option<String>> {
    let in_home = || Some(env::home_dir()?.join(".aws").join(file));
    let path = variable(&[file_variable]).map(PathBuf::from).or_else(in_home);
    let profile = variable(&["AWS_PROFILE"]).unwrap_or("default".into());
    let prefix = if file == "config" && profile != "default" { "profile " } else { "" };
    let section = format!("{prefix}{profile}");
    path.filter(|path| path.exists()).map_or(Ok(None), |path| value_in(&path, &section, key))
}

fn of_instance(fetcher: &Fetcher<'_>) -> Result<Credentials> {
    let disabled = variable(&["AWS_EC2_METADATA_DISABLED"]).unwrap_or_default();
    ensure!(!disabled.eq_ignore_ascii_case("true"), "AWS_EC2_METADATA_DISABLED is set");
    let root = variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"]).unwrap_or(INSTANCE.into());
    let root = Url::parse(&root)?;
    let server = fetcher.metadata_server("s3", Duration::from_secs(2))?;
    let ask = |method: Method, path: &str, header: (&str, &str)| {
        let body = (method == Method::PUT).then_some(&b""[..]);
        let reply =
            server.send(&Request { method, body, ..Request::get(&root.join(path)?, &[header]) })?;
        ensure!(reply.status() == 200, "the instance has no role");
        Ok(String::from_utf8(reply.into_body())?)
    };
    let token =
        ask(Method::PUT, "latest/api/token", ("X-aws-ec2-metadata-token-ttl-seconds", "60"))?;
    let read = |role: &str| {
        let path = format!("latest/meta-data/iam/security-credentials/{}", role.trim());
        ask(Method::GET, &path, ("X-aws-ec2-metadata-token", token.trim()))
    };
    let keys: Value = serde_json::from_str(&read(&read("")?)?)?;
    let field = |it: &str| keys[it].as_str().with_context(|| format!("the role's keys lack {it}"));
    let (id, secret) = (field("AccessKeyId")?, field("SecretAccessKey")?);
    Ok(Credentials::new_with_token(id, secret, field("Token")?))
}
