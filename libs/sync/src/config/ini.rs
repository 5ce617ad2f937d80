//! The INI dialect of Python's configparser. The INI crates do not tell which line a key is on.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::known;

pub const DEFAULT: &str = "DEFAULT";

/// Of a file, and of a value with its `%(key)s` replaced.
pub const MAX_BYTES: usize = 1 << 20;

pub struct Value {
    pub text: String,
    pub line: usize,
}

pub type Section = BTreeMap<String, Value>;

/// Errors never quote a line, which may hold a secret.
pub fn parse(text: &str, file: &str) -> Result<BTreeMap<String, Section>> {
    let mut sections = BTreeMap::<String, Section>::new();
    let (mut section, mut open_key) = (None, None::<(String, usize)>);
    for (line, whole) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let (content, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        let continued = open_key.as_ref().filter(|&&(_, key_indent)| indent > key_indent);
        if let Some(value) = continued.and_then(|(key, _)| sections.get_mut(section?)?.get_mut(key))
        {
            // Swallowed by the value above, a secret would be quoted in that value's error.
            let first_word =
                content.split(['=', ':']).next().unwrap_or_default().trim().to_lowercase();
            ensure!(
                !known::keys().any(|key| key == first_word),
                "{file}:{line}: {first_word} is indented, so it continues the key above"
            );
            value.text.extend((!value.text.is_empty()).then_some('\n'));
            value.text += content;
        } else if let Some((name, _)) =
            content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'))
        {
            (section, open_key) = (Some(name), None);
            sections.entry(name.into()).or_default();
        } else {
            let (key, text) = content
                .split_once(['=', ':'])
                .filter(|(key, _)| !key.trim().contains([' ', '\t']))
                .with_context(|| format!("{file}:{line}: neither a section nor a `key = value`"))?;
            let section =
                section.with_context(|| format!("{file}:{line}: a key before any [section]"))?;
            let (key, value) =
                (key.trim().to_lowercase(), Value { text: text.trim().into(), line });
            if let Some(earlier) =
                sections.entry(section.into()).or_default().insert(key.clone(), value)
            {
                bail!("{file}:{line}: {key} is already set on line {}", earlier.line);
            }
            open_key = Some((key, indent));
        }
    }
    Ok(sections)
}

/// configparser knows comments only on lines of their own.
pub fn seems_to_end_in_a_comment(text: &str) -> bool {
    let is_quoted =
        ['"', '\''].iter().any(|&quote| text.starts_with(quote) && text.ends_with(quote));
    !is_quoted
        && (text.starts_with("# ")
            || [" #", "\t#", " ;", "\t;"].iter().any(|sign| text.contains(sign)))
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
    spent: &mut usize,
) -> Result<String> {
    *spent += text.len();
    ensure!(*spent <= MAX_BYTES, "with each %(key)s replaced, it is longer than 1 MiB");
    let mut result = String::new();
    while let Some((before, after)) = text.split_once('%') {
        result += before;
        if let Some((key, rest)) = after.strip_prefix('(').and_then(|rest| rest.split_once(")s")) {
            let value = look_up(&key.to_lowercase()).filter(|_| depth > 0);
            result += &interpolate(
                value.context("a %(key)s in it names no key, or itself")?,
                look_up,
                depth - 1,
                spent,
            )?;
            text = rest;
        } else {
            result.push('%');
            text = after.strip_prefix('%').unwrap_or(after);
        }
    }
    Ok(result + text)
}
