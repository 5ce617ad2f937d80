//! The INI dialect of Python's configparser. The INI crates do not tell which line a key is on.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::limited::MAX_TEXT_BYTES;

use super::known;

#[derive(Clone)]
pub struct Value {
    pub text: String,
    pub line: usize,
}

pub type Section = BTreeMap<String, Value>;
pub type Sections = BTreeMap<String, Section>;

/// A file, read to its end even if a line is faulty.
#[derive(Default)]
pub struct Ini {
    sections: Sections,
    /// The message for the first faulty line. It never quotes the line, which may hold a secret.
    fault: Option<String>,
    /// The keys and values of faulty lines.
    misplaced: Vec<(String, String)>,
    current_section: Option<String>,
    /// The key whose value a line continues if it is indented further, and that key's indent.
    current_key: Option<(String, usize)>,
}

impl Ini {
    pub fn parse(text: &str, file: &str) -> Self {
        let mut ini = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            if let Err(fault) = ini.add_line(number, line) {
                ini.fault.get_or_insert_with(|| format!("{file}:{number}: {fault}"));
                ini.misplaced.extend(assignment(line));
            }
        }
        ini
    }

    /// Fails if any line is faulty.
    pub fn sections(&self) -> Result<&Sections> {
        match &self.fault {
            Some(fault) => bail!("{fault}"),
            None => Ok(&self.sections),
        }
    }

    /// The first line of every value of `key`, in any section or on a faulty line.
    pub fn all_values(&self, key: &str) -> impl Iterator<Item = &str> {
        let placed = self.sections.values().filter_map(move |section| section.get(key));
        let misplaced = self.misplaced.iter().filter(move |(own, _)| own == key);
        placed
            .filter_map(|value| value.text.lines().next())
            .chain(misplaced.map(|(_, text)| &**text))
    }

    fn add_line(&mut self, number: usize, line: &str) -> Result<()> {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        if content.is_empty() || content.starts_with(['#', ';']) {
            return Ok(());
        }
        if let Some(value) = self.value_continued_at(indent) {
            // Swallowed by the value above, a secret would be quoted in that value's error.
            let word = content.split(['=', ':']).next().unwrap_or_default().trim().to_lowercase();
            let is_key = known::keys().any(|key| key == word);
            ensure!(!is_key, "{word} is indented, so it continues the key above");
            value.text += if value.text.is_empty() { "" } else { "\n" };
            value.text += content;
        } else if let Some((name, _)) = content.strip_prefix('[').and_then(|it| it.rsplit_once(']'))
        {
            self.current_section = Some(name.into());
            self.current_key = None;
            self.sections.entry(name.into()).or_default();
        } else {
            let (key, text) = assignment(line).context("neither a section nor a `key = value`")?;
            let name = self.current_section.clone().context("a key before any [section]")?;
            let section = self.sections.entry(name).or_default();
            if let Some(earlier) = section.get(&key) {
                bail!("{key} is already set on line {}", earlier.line);
            }
            section.insert(key.clone(), Value { text, line: number });
            self.current_key = Some((key, indent));
        }
        Ok(())
    }

    fn value_continued_at(&mut self, indent: usize) -> Option<&mut Value> {
        let (key, _) = self.current_key.as_ref().filter(|(_, own)| indent > *own)?;
        self.sections.get_mut(self.current_section.as_ref()?)?.get_mut(key)
    }
}

/// The key, in lower case, and the value of a line of the form `key = value`.
fn assignment(line: &str) -> Option<(String, String)> {
    let (key, text) = line.split_once(['=', ':'])?;
    (!key.trim().contains([' ', '\t'])).then(|| (key.trim().to_lowercase(), text.trim().into()))
}

/// Replaces `%%` and `%(key)s`, and removes one pair of quotes. Any other `%` stays.
pub fn expand<'a>(text: &str, look_up: &dyn Fn(&str) -> Option<&'a str>) -> Result<String> {
    let text = interpolate(text, look_up, 10, &mut 0)?;
    let unquoted =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    Ok(unquoted.unwrap_or(&text).into())
}

fn interpolate<'a>(
    mut text: &str,
    look_up: &dyn Fn(&str) -> Option<&'a str>,
    depth: u8,
    total_bytes: &mut u64,
) -> Result<String> {
    *total_bytes += text.len() as u64;
    ensure!(*total_bytes <= MAX_TEXT_BYTES, "with each %(key)s replaced, it is longer than 1 MiB");
    let mut result = String::new();
    while let Some((before, after)) = text.split_once('%') {
        result += before;
        if let Some((key, rest)) = after.strip_prefix('(').and_then(|rest| rest.split_once(")s")) {
            let value = look_up(&key.to_lowercase()).filter(|_| depth > 0);
            let value = value.context("a %(key)s in it names no key, or itself")?;
            result += &interpolate(value, look_up, depth - 1, total_bytes)?;
            text = rest;
        } else {
            result.push('%');
            text = after.strip_prefix('%').unwrap_or(after);
        }
    }
    Ok(result + text)
}
