//! A feed in an S3 bucket.

use std::time::Instant;

use anyhow::{Result, bail};
use nsscache_net::Warn;
use nsscache_net::http::Reply;
use nsscache_net::s3::{Access, Action, Client};

use super::requests::{self, Credentials};
use super::store::{FILES, Fetched, FileRequest, MANIFEST, Source, Store, TIME_LIMIT, Validator};

const MAX_LISTING_BYTES: u64 = 2 << 20;

/// How S3 says that a condition has failed: it is gone, a rival is writing, or a rival has written.
const CONFLICTS: [u16; 3] = [404, 409, 412];

pub struct Bucket<'a> {
    client: Client<'a>,
    prefix: String,
}

impl<'a> Bucket<'a> {
    pub fn new(
        (name, prefix): (&str, &str),
        access: Access,
        given: &Credentials,
        warn: Warn<'a>,
    ) -> Result<Self> {
        let tls = (given.ca_file.clone(), given.identity(warn)?);
        Ok(Self {
            client: Client::new(name, access, tls, requests::options(), warn)?,
            prefix: prefix.into(),
        })
    }

    fn key(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    fn client_for(&mut self, bytes: (u64, usize)) -> &mut Client<'a> {
        requests::limit(&mut self.client.http.options, bytes, Instant::now() + TIME_LIMIT);
        &mut self.client
    }

    fn write(
        &mut self,
        (path, content): (&str, &[u8]),
        headers: &[(&str, &str)],
        accepted: &[u16],
    ) -> Result<Reply> {
        let key = self.key(path);
        self.client_for((0, content.len())).send(Action::Put(&key, content), headers, accepted)
    }
}

impl Source for Bucket<'_> {
    fn get(&mut self, file: &FileRequest<'_>) -> Result<Fetched> {
        let key = self.key(file.path);
        requests::limit(&mut self.client.http.options, (file.max_bytes, 0), file.deadline);
        requests::get(file, |headers, accepted| {
            self.client.send(Action::Get(&key), headers, accepted)
        })
    }
}

impl Store for Bucket<'_> {
    fn put(&mut self, path: &str, content: &[u8]) -> Result<()> {
        self.write((path, content), &[], &[]).map(drop)
    }

    fn swap_manifest(&mut self, expected: Option<&Validator>, content: &[u8]) -> Result<bool> {
        let condition = match expected {
            None => ("If-None-Match", "*"),
            Some(Validator::Etag(tag)) => ("If-Match", tag.as_str()),
            Some(Validator::LastModified(_)) => bail!("the server gives no ETag"),
        };
        // A CDN in front of the bucket must not answer from its cache.
        let headers = [condition, ("Cache-Control", "no-cache")];
        Ok(self.write((MANIFEST, content), &headers, &CONFLICTS)?.status().is_success())
    }

    fn list(&mut self) -> Result<Vec<String>> {
        let folder = self.key(&format!("{FILES}/"));
        let keys = self.client_for((MAX_LISTING_BYTES, 0)).list(&folder)?;
        Ok(keys.iter().filter_map(|key| key.strip_prefix(&folder)).map(String::from).collect())
    }

    fn delete(&mut self, path: &str) -> Result<()> {
        let key = self.key(path);
        self.client_for((0, 0)).send(Action::Delete(&key), &[], &[404]).map(drop)
    }
}
