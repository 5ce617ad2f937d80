//! `status` as nsscache prints it: each map's two timestamps, through a template.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use nsscache_common::Map;
use nsscache_node::state::timestamps;
use time::{OffsetDateTime, UtcOffset};

pub const TEMPLATE: &str = "NSS map: %(map)s\n%(key)s: %(value)s";

pub const AUTOMOUNT_TEMPLATE: &str =
    "NSS map: %(map)s\nAutomount map: %(automount)s\n%(key)s: %(value)s";

/// `file` is one of automount's.
pub fn render(
    map: Map,
    file: Option<&str>,
    folder: &Path,
    template: &str,
    as_epoch: bool,
) -> Result<String> {
    let mut text = String::new();
    for kind in ["modify", "update"] {
        let time = timestamps::read(folder, map, kind)?;
        let value = match (time, as_epoch) {
            (_, true) => {
                time.map_or(0, |time| OffsetDateTime::from(time).unix_timestamp()).to_string()
            }
            (time, false) => time.map_or("Unknown".into(), asctime),
        };
        let key = format!("last-{kind}-timestamp");
        let mut fields = vec![("map", map.name()), ("key", &key), ("value", &value)];
        fields.extend(file.map(|file| ("automount", file)));
        text += &(fill(template, &fields).context("--template")? + "\n");
    }
    Ok(text)
}

fn asctime(time: SystemTime) -> String {
    let utc = OffsetDateTime::from(time);
    let local = UtcOffset::local_offset_at(utc)
        .ok()
        .and_then(|offset| utc.checked_to_offset(offset))
        .unwrap_or(utc);
    let (weekday, month, (hour, minute, second)) =
        (local.weekday().to_string(), local.month().to_string(), local.to_hms());
    format!(
        "{weekday:.3} {month:.3} {:2} {hour:02}:{minute:02}:{second:02} {}",
        local.day(),
        local.year()
    )
}

/// As Python's `%` does: `%%`, and `%(name)s` or `%(name)d` with a width.
fn fill(mut template: &str, fields: &[(&str, &str)]) -> Result<String> {
    let mut text = String::new();
    while let Some((before, after)) = template.split_once('%') {
        text += before;
        if let Some(rest) = after.strip_prefix('%') {
            text.push('%');
            template = rest;
            continue;
        }
        let named = after.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let parts = named.and_then(|(name, rest)| Some((name, rest.split_once(['s', 'd', 'i'])?)));
        let Some((name, (width, rest))) = parts else {
            bail!("a % is neither %% nor of the form %(name)s")
        };
        let (_, value) = fields
            .iter()
            .find(|(known, _)| *known == name)
            .context("only map, key and value can be named")?;
        let columns: usize = format!("0{}", width.trim_start_matches('-'))
            .parse::<u8>()
            .context("a width is no number below 256")?
            .into();
        text += &if width.starts_with('-') {
            format!("{value:<columns$}")
        } else {
            format!("{value:>columns$}")
        };
        template = rest;
    }
    Ok(text + template)
}
