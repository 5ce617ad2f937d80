//! A feed in an S3 bucket.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use nsscache_net::Warn;
use nsscache_net::http::{Method, Reply};
use nsscache_net::s3::{self, ListObjectsV2, S3Action, VALIDITY};

use super::store::{FILES, Fetched, FileRequest, MANIFEST, Source, Store, TIME_LIMIT, Validator};
use super::web::{Credentials, Http};

const MAX_LISTING_BYTES: u64 = 2 << 20;
const MAX_LISTING_PAGES: usize = 100;

/// How S3 says that a condition has failed: it is gone, a rival is writing, or a rival has written.
const CONFLICTS: [u16; 3] = [404, 409, 412];

pub struct Bucket<'a> {
    http: Http<'a>,
    bucket: s3::Bucket,
    prefix: String,
    /// With none, requests are anonymous.
    keys: Option<s3::Credentials>,
}

impl<'a> Bucket<'a> {
    pub fn new(name: &str, prefix: &str, given: &Credentials, warn: Warn<'a>) -> Result<Self> {
        let (bucket, ca_file) = (s3::bucket(name, None)?, given.ca_file.clone().or(s3::ca_file()));
        let credentials = Credentials { ca_file, token_file: None, ..given.clone() };
        let http = Http::new(bucket.base_url(), &credentials, s3::reason, warn)?;
        Ok(Self { http, bucket, prefix: prefix.into(), keys: s3::Credentials::from_env() })
    }

    pub fn for_writing(name: &str, prefix: &str, warn: Warn<'a>) -> Result<Self> {
        let bucket = Self::new(name, prefix, &Credentials::default(), warn)?;
        ensure!(bucket.keys.is_some(), "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
        Ok(bucket)
    }

    fn write(
        &mut self,
        (path, content): (&str, &[u8]),
        headers: &[(&str, &str)],
        accepted: &[u16],
    ) -> Result<Reply> {
        let key = format!("{}{path}", self.prefix);
        let url = self.bucket.put_object(self.keys.as_ref(), &key).sign(VALIDITY);
        self.http.send((Method::PUT, &url), headers, Some(content), limits(0), accepted)
    }
}

fn limits(max_bytes: u64) -> (u64, Instant) {
    (max_bytes, Instant::now() + TIME_LIMIT)
}

impl Source for Bucket<'_> {
    fn get(&mut self, request: &FileRequest<'_>) -> Result<Fetched> {
        let key = format!("{}{}", self.prefix, request.path);
        self.http.get(&self.bucket.get_object(self.keys.as_ref(), &key).sign(VALIDITY), request)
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
        let (folder, mut names, mut token) = (format!("{}{FILES}/", self.prefix), Vec::new(), None);
        for _ in 0..MAX_LISTING_PAGES {
            let mut action = self.bucket.list_objects_v2(self.keys.as_ref());
            action.with_prefix(folder.as_str());
            token.into_iter().for_each(|token: String| action.with_continuation_token(token));
            let request = (Method::GET, &action.sign(VALIDITY));
            let reply = self.http.send(request, &[], None, limits(MAX_LISTING_BYTES), &[])?;
            let page = ListObjectsV2::parse_response(str::from_utf8(reply.body())?)?;
            let keys = page.contents.iter().filter_map(|object| object.key.strip_prefix(&folder));
            names.extend(keys.map(String::from));
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(names);
            }
        }
        bail!("the listing has more than {MAX_LISTING_PAGES} pages")
    }

    fn delete(&mut self, path: &str) -> Result<()> {
        let key = format!("{}{path}", self.prefix);
        let url = self.bucket.delete_object(self.keys.as_ref(), &key).sign(VALIDITY);
        self.http.send((Method::DELETE, &url), &[], None, limits(0), &[404]).map(drop)
    }
}
