//! `status` as nsscache prints it: each map's two timestamps, through a template.

use std::env;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use nsscache_common::{Map, MapFile, shown};
use nsscache_node::fs::folder_of;
use nsscache_node::install::derived::automount;
use nsscache_node::state::timestamps;
use time::{OffsetDateTime, UtcOffset};

const TEMPLATE: &str = "NSS map: %(map)s\n%(key)s: %(value)s";
const AUTOMOUNT_TEMPLATE: &str =
    "NSS map: %(map)s\nAutomount map: %(automount)s\n%(key)s: %(value)s";

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "As nsscache, with each map's timestamps in place of the table")]
pub struct Timestamps {
    /// Only this map; may be repeated
    #[arg(short, long)]
    pub map: Vec<String>,

    /// Show times as seconds since 1970
    #[arg(long)]
    epoch: bool,

    /// The format, with %(map)s, %(key)s and %(value)s
    #[arg(long, value_name = "FORMAT")]
    template: Option<String>,

    /// The same for each of automount's files, also with %(automount)s
    #[arg(long, value_name = "FORMAT")]
    automount_template: Option<String>,
}

impl Timestamps {
    /// Any of these flags asks for them, and so does calling the program by the name `nsscache`.
    pub fn are_wanted(&self) -> bool {
        *self != Self::default()
            || env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("nsscache"))
    }

    /// `folder` holds the timestamps.
    pub fn render(&self, text: &MapFile<'_>, folder: &Path) -> Result<String> {
        if text.map != Map::Automount {
            let template = self.template.as_deref().unwrap_or(TEMPLATE);
            return self.render_both(text.map, folder, template, None);
        }
        let template = self.automount_template.as_deref().unwrap_or(AUTOMOUNT_TEMPLATE);
        let render = |file: &Path| self.render_both(text.map, folder, template, Some(&shown(file)));
        automount::files_in(folder_of(&text.path()))?.iter().map(|file| render(file)).collect()
    }

    fn render_both(
        &self,
        map: Map,
        folder: &Path,
        template: &str,
        automount_file: Option<&str>,
    ) -> Result<String> {
        let render = |kind| {
            let key = format!("last-{kind}-timestamp");
            let value = self.format(timestamps::read(folder, map, kind)?);
            let mut fields = vec![("map", map.name()), ("key", &key), ("value", &value)];
            fields.extend(automount_file.map(|file| ("automount", file)));
            Ok(fill(template, &fields).context("--template")? + "\n")
        };
        ["modify", "update"].into_iter().map(render).collect()
    }

    fn format(&self, time: Option<SystemTime>) -> String {
        if self.epoch {
            time.map_or(0, |time| OffsetDateTime::from(time).unix_timestamp()).to_string()
        } else {
            time.map_or("Unknown".into(), asctime)
        }
    }
}

fn asctime(time: SystemTime) -> String {
    let utc = OffsetDateTime::from(time);
    let offset = UtcOffset::local_offset_at(utc).ok();
    let local = offset.and_then(|offset| utc.checked_to_offset(offset)).unwrap_or(utc);
    let (weekday, month) = (local.weekday().to_string(), local.month().to_string());
    let (day, year, (hour, minute, second)) = (local.day(), local.year(), local.to_hms());
    format!("{weekday:.3} {month:.3} {day:2} {hour:02}:{minute:02}:{second:02} {year}")
}

/// As Python's `%` does: `%%`, and `%(name)s` or `%(name)d` with a width.
pub(super) fn fill(mut template: &str, fields: &[(&str, &str)]) -> Result<String> {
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
        let field = fields.iter().find(|(known, _)| *known == name);
        let (_, value) = field.context("only map, key and value can be named")?;
        let columns = format!("0{}", width.trim_start_matches('-')).parse::<u8>();
        let columns = usize::from(columns.context("a width is no number below 256")?);
        text += &if width.starts_with('-') {
            format!("{value:<columns$}")
        } else {
            format!("{value:>columns$}")
        };
        template = rest;
    }
    Ok(text + template)
}
