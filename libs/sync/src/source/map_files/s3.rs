//! An object in S3.

use anyhow::Result;
use nsscache_net::s3::{Access, Action, Client};

use super::download::{Fetcher, File, answer_in};

pub fn get(fetcher: &Fetcher<'_>) -> Result<File> {
    let name = fetcher.settings.required("s3_bucket")?;
    let object =
        fetcher.settings.required(&format!("s3_{}_object", fetcher.settings.map.name()))?;
    let options = fetcher.options("s3", "AWS_CA_BUNDLE")?;
    let mut client = Client::new(name, Access::Signed, (None, None), options, fetcher.warn)?;
    let identity = format!("{}{object}", client.url());
    fetcher.download(format!("s3://{name}/{object}"), &identity, "", |version| {
        let condition = version.and_then(|version| version.split_once(": "));
        let accepted: &[_] = if condition.is_some() { &[304, 404] } else { &[404] };
        let reply = client.send(Action::Get(object), condition.as_slice(), accepted)?;
        fetcher.bounds.count_reply(reply.body().len() as u64)?;
        Ok(answer_in(reply, true))
    })
}
