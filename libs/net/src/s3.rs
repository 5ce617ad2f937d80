//! Finding an S3 bucket. The variables are those of AWS's own tools.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rusty_s3::UrlStyle;
pub use rusty_s3::actions::ListObjectsV2;
pub use rusty_s3::{Bucket, Credentials, S3Action};
use url::Url;

use crate::http::Reply;

/// How long a request's signature counts.
pub const VALIDITY: Duration = Duration::from_secs(900);

/// The value of the first of these environment variables that is set and not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

/// `region` counts unless a variable names one.
pub fn bucket(name: &str, region: Option<String>) -> Result<Bucket> {
    let region =
        variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]).or(region).unwrap_or("us-east-1".into());
    let own_endpoint = variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
    // AWS's certificate does not cover a name with dots.
    let is_by_path = own_endpoint.is_some() || name.contains('.');
    let style = if is_by_path { UrlStyle::Path } else { UrlStyle::VirtualHost };
    let endpoint = own_endpoint.unwrap_or(format!("https://s3.{region}.amazonaws.com"));
    let endpoint = Url::parse(&endpoint).context("AWS_ENDPOINT_URL or AWS_REGION")?;
    Bucket::new(endpoint, style, name.to_owned(), region)
        .context("AWS_ENDPOINT_URL, or the bucket's name")
}

pub fn ca_file() -> Option<PathBuf> {
    variable(&["AWS_CA_BUNDLE"]).map(PathBuf::from)
}

/// The reason in a refusal's body.
pub fn reason(reply: &Reply) -> Option<String> {
    let (_, rest) = str::from_utf8(reply.body()).ok()?.split_once("<Message>")?;
    Some(rest.split_once("</Message>")?.0.replace(char::is_control, " "))
}
