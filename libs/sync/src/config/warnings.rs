//! Likely mistakes in a configuration that can be used all the same.

use std::collections::BTreeSet;
use std::path::Path;

use nsscache_common::{Escaped, is_world_readable, shown};

use super::ini::{Sections, Value};
use super::known;
use super::settings::Settings;

pub fn of_text(sections: &Sections, file: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, section) in sections {
        if let Some(hint) = suggestion(name, known::sections(), |it| format!("[{it}]")) {
            let name = Escaped(name.as_bytes());
            warnings.push(format!("{file}: the section [{name}] is ignored{hint}"));
        }
        for (key, Value { text, line }) in section.iter().filter(|_| name != known::SUFFIX) {
            let shown = Escaped(key.as_bytes());
            if let Some(hint) = suggestion(key, known::keys(), str::to_owned) {
                warnings.push(format!("{file}:{line}: the key {shown} is ignored{hint}"));
            } else if seems_to_end_in_a_comment(text) {
                warnings.push(format!(
                    "{file}:{line}: {shown} seems to end in a comment, which is part of its value; \
                     put the comment on a line of its own, or the value in quotes"
                ));
            }
        }
    }
    warnings
}

/// `all` are the settings of the configuration at `path`.
pub fn of_readable_secrets(path: &Path, all: &[Settings<'_>]) -> Vec<String> {
    let mut readable = BTreeSet::new();
    for (settings, key) in all.iter().flat_map(|it| known::SECRETS.map(|key| (it, key))) {
        let own_file = settings.get(&format!("{key}_file")).map(Path::new);
        let files = own_file.into_iter().chain(settings.get(key).map(|_| path));
        readable.extend(files.filter(|it| is_world_readable(it)).map(|it| (shown(it), key)));
    }
    let warning =
        |(it, key)| format!("{it} holds {key}, and every user can read it; chmod o-r {it}");
    readable.into_iter().map(warning).collect()
}

/// Gives `None` if `word` is known, and otherwise "; did you mean ...?" or, if none is close, "".
fn suggestion(
    word: &str,
    known: impl Iterator<Item = String>,
    show: fn(&str) -> String,
) -> Option<String> {
    let max_edits = (word.len() / 5).clamp(1, 3);
    let similar = Vec::from_iter(known.filter(|it| it.len().abs_diff(word.len()) <= max_edits));
    if similar.iter().any(|it| it == word) {
        return None;
    }
    let edits = |it: &String| strsim::damerau_levenshtein(&word.to_lowercase(), &it.to_lowercase());
    let nearest = similar.into_iter().min_by_key(edits).filter(|it| edits(it) <= max_edits);
    Some(nearest.map(|it| format!("; did you mean {}?", show(&it))).unwrap_or_default())
}

/// configparser knows comments only on lines of their own.
fn seems_to_end_in_a_comment(text: &str) -> bool {
    let is_quoted = ['"', '\''].iter().any(|&it| text.starts_with(it) && text.ends_with(it));
    let has_marker = [" #", "\t#", " ;", "\t;"].iter().any(|marker| text.contains(marker));
    !is_quoted && (has_marker || text.starts_with("# "))
}
