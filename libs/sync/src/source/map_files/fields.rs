//! Records from the JSON of S3 and of Consul, which both have a name and its fields.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use data_encoding::BASE64;
use nsscache_common::limited::without_bom;
use nsscache_common::{Map, key_list};
use serde_json::Value;

use super::lines::Claims;
use crate::source::directory::{
    Bytes, Directory, Group, Keys, Members, SHADOW_FIELDS, Shadow, User, integer, shadow_numbers,
};

type Fields = BTreeMap<String, Vec<u8>>;

fn items(content: &[u8]) -> Result<Vec<Value>> {
    serde_json::from_slice(without_bom(content)?).context("not a JSON array")
}

fn key_of(number: usize, item: &Value) -> Result<&str> {
    item["Key"].as_str().with_context(|| format!("item {number} has no Key"))
}

pub fn from_s3(map: Map, content: &[u8]) -> Result<Directory> {
    fn text(value: &Value) -> Vec<u8> {
        match value {
            Value::String(text) => text.clone().into(),
            Value::Array(items) => Vec::from_iter(items.iter().map(text)).join(&b'\n'),
            Value::Null | Value::Bool(_) | Value::Number(_) | Value::Object(_) => {
                value.to_string().into()
            }
        }
    }
    let mut entries = Vec::new();
    for (number, item) in (1..).zip(&items(content)?) {
        let fields = item["Value"].as_object().into_iter().flatten().filter(|it| !it.1.is_null());
        let fields = fields.map(|(name, value)| (name.clone(), text(value))).collect();
        entries.push((key_of(number, item)?.to_owned(), fields));
    }
    Ok(records(map, entries))
}

pub fn from_consul(map: Map, content: &[u8]) -> Result<Directory> {
    // An entry goes by its whole path, so that fields from two folders never make one account.
    let mut entries = BTreeMap::<String, Fields>::new();
    for (number, item) in (1..).zip(&items(content)?) {
        let key = key_of(number, item)?;
        // A folder has no value.
        let Some(((path, field), value)) = key.rsplit_once('/').zip(item["Value"].as_str()) else {
            continue;
        };
        let value =
            BASE64.decode(value.as_bytes()).with_context(|| format!("the value of {key:?}"))?;
        entries.entry(path.into()).or_default().insert(field.into(), value.trim_ascii_end().into());
    }
    let name = |path: &str| path.rsplit('/').next().unwrap_or_default().into();
    Ok(records(map, entries.into_iter().map(|(path, fields)| (name(&path), fields)).collect()))
}

fn records(map: Map, entries: Vec<(String, Fields)>) -> Directory {
    let (mut directory, mut claims) = (Directory::default(), Claims::default());
    for (name, fields) in &entries {
        let field = |name: &str| fields.get(name).map(Vec::as_slice);
        let or = |name: &str, default: &str| Bytes::from(field(name).unwrap_or(default.as_bytes()));
        let id = |name: &str| field(name).map(|text| integer(text).unwrap_or(-1));
        let mut claim = |id| claims.next(name.as_bytes(), id);
        if map == Map::Passwd {
            directory.users.push(User {
                claim: claim(id("uid")),
                password: field("passwd").filter(|it| *it != b"x").map(Bytes::from),
                gid: id("gid"),
                gecos: or("comment", ""),
                home: or("home", &format!("/home/{name}")),
                shell: or("shell", "/bin/bash"),
                ..User::default()
            });
        } else if map == Map::Group {
            let names = field("members").unwrap_or_default().split(|&byte| byte == b'\n');
            let members = Members::named(names.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty()));
            let (claim, password) = (claim(id("gid")), or("passwd", "x").into_vec().into());
            directory.groups.push(Group { claim, password, members, ..Group::default() });
        } else if map == Map::Shadow {
            let numbers = shadow_numbers(SHADOW_FIELDS.map(|it| field(it).unwrap_or_default()));
            let password = Some(or("passwd", "*"));
            directory.shadows.push(Shadow { origin: claim(None).origin, password, numbers });
        } else {
            // nsscache copies the value into the file, so it can be a list in that file's spelling.
            let value = or("sshPublicKey", "");
            let keys = key_list::parse(&value).unwrap_or_else(|_| vec![value.into()]);
            directory.keys.push(Keys { origin: claim(None).origin, values: keys.iter().collect() });
        }
    }
    directory
}
