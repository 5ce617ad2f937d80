//! Where a feed lies, as the operator writes it.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use nsscache_common::shown;
use nsscache_net::Warn;
use nsscache_net::s3::Access;
use url::Url;

use super::bucket::Bucket;
use super::folder::{Folder, Mount};
use super::requests::Credentials;
use super::store::{Source, Store};
use super::web::Site;

#[derive(Clone, Debug)]
pub enum Address {
    Folder(PathBuf),
    Web(Url),
    /// The prefix is empty, or ends in a slash.
    Bucket {
        name: String,
        prefix: String,
    },
}

impl Address {
    pub fn parse(text: &OsStr) -> Result<Self> {
        let Some((scheme, rest)) = text.to_str().and_then(|text| text.split_once("://")) else {
            ensure!(!text.is_empty(), "it is empty");
            return Ok(Self::Folder(text.into()));
        };
        let url = || Url::parse(&format!("{scheme}://{rest}"));
        match scheme.to_lowercase().as_str() {
            "s3" => {
                let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                ensure!(!name.is_empty(), "it names no bucket");
                let folders = prefix.split('/').filter(|folder| !folder.is_empty());
                Ok(Self::Bucket {
                    name: name.into(),
                    prefix: folders.map(|folder| format!("{folder}/")).collect(),
                })
            }
            "http" | "https" => {
                let url = url()?;
                ensure!(
                    url.username().is_empty() && url.password().is_none(),
                    "every user could read a password in the URL; use --token-file"
                );
                Ok(Self::Web(url))
            }
            "file" => url()?.to_file_path().map(Self::Folder).map_err(|()| anyhow!("not a path")),
            _ => bail!("it is none of a folder, http://, https:// and s3://"),
        }
    }

    pub(super) fn source<'a>(
        &self,
        credentials: &Credentials,
        warn: Warn<'a>,
    ) -> Result<Box<dyn Source + 'a>> {
        Ok(match self {
            Self::Folder(path) => Box::new(Mount::new(path.clone())),
            Self::Web(url) => Box::new(Site::new(url, credentials, warn)?),
            Self::Bucket { name, prefix } => {
                Box::new(Bucket::new((name, prefix), Access::AnonymousFirst, credentials, warn)?)
            }
        })
    }

    pub(super) fn store<'a>(&self, warn: Warn<'a>) -> Result<Box<dyn Store + 'a>> {
        Ok(match self {
            Self::Folder(path) => Box::new(Folder(path.clone())),
            Self::Web(_) => {
                bail!("a feed is published to a folder that the server shows, or to s3://")
            }
            Self::Bucket { name, prefix } => Box::new(Bucket::new(
                (name, prefix),
                Access::Signed,
                &Credentials::default(),
                warn,
            )?),
        })
    }
}

/// It leaves out a URL's query, which may be a secret.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => f.write_str(&shown(path)),
            Self::Web(url) => f.write_str(&url[..url::Position::AfterPath]),
            Self::Bucket { name, prefix } => {
                write!(f, "s3://{name}/{}", prefix.trim_end_matches('/'))
            }
        }
    }
}
