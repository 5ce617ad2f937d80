//! Where sshd's settings stand. `sshd -T` tells their values, but not which file has them, nor
//! what they would be after a change.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bstr::{BString, ByteSlice};
use glob::Pattern;
use nsscache_common::shown;

use super::sshd_process::Sshd;
use crate::fs::read_if_present;

/// sshd's own limit.
const MAX_INCLUDE_DEPTH: usize = 16;

pub struct Setting {
    /// It is `None` for the command line.
    pub file: Option<PathBuf>,
    pub line: usize,
    /// The keyword is in lower case.
    pub keyword: BString,
    pub value: BString,
    pub words: Vec<BString>,
    pub block: Block,
}

/// The kind of `Match` block that a setting is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    None,
    /// `Match all`, which like any other block overrides what stands outside.
    All,
    Conditional,
}

impl Setting {
    pub fn place(&self) -> String {
        let in_file = |file: &PathBuf| format!("{}:{}", shown(file), self.line);
        self.file.as_ref().map_or("sshd's command line".into(), in_file)
    }

    pub fn is_conditional(&self) -> bool {
        self.block == Block::Conditional
    }
}

/// Every setting in the order that sshd reads them, as if the `drafts` had been written.
pub fn settings(sshd: &Sshd, drafts: &[(&str, &[u8])]) -> Result<Vec<Setting>> {
    let mut reader = Reader { drafts, settings: Vec::new() };
    reader.read_text(&bstr::join("\n", &sshd.options), None, Block::None, 0)?;
    reader.read(&sshd.config(), Block::None, 0)?;
    Ok(reader.settings)
}

/// The setting that holds where no condition is met: the first under `Match all`, or else the first.
pub fn effective<'a>(settings: &'a [Setting], keyword: &str) -> Option<&'a Setting> {
    let first_in = |block| settings.iter().find(|it| it.keyword == keyword && it.block == block);
    first_in(Block::All).or(first_in(Block::None))
}

/// Splits at blanks outside quotes, up to a comment.
pub fn words(mut text: &[u8]) -> Vec<BString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<BString>, None);
    while let Some(&byte) = text.split_off_first() {
        match byte {
            b'#' if word.is_none() => break,
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.extend(word.take()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => {
                (quote, word) = (Some(byte), Some(word.unwrap_or_default()))
            }
            b'\\' if matches!(text, [b'"' | b'\'' | b'\\' | b' ', ..]) => {
                word.get_or_insert_default().extend(text.split_off_first())
            }
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    words
}

struct Reader<'a> {
    drafts: &'a [(&'a str, &'a [u8])],
    settings: Vec<Setting>,
}

impl Reader<'_> {
    fn read(&mut self, file: &Path, outer: Block, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_INCLUDE_DEPTH, "{}: its includes never end", shown(file));
        let text = match self.drafts.iter().find(|(path, _)| file == Path::new(path)) {
            Some((_, draft)) => (*draft).to_owned(),
            None => read_if_present(file)?.unwrap_or_default(),
        };
        self.read_text(&text, Some(file), outer, depth)
    }

    fn read_text(
        &mut self,
        text: &[u8],
        file: Option<&Path>,
        outer: Block,
        depth: usize,
    ) -> Result<()> {
        let mut block = outer;
        for (line, text) in (1..).zip(text.lines()) {
            let text = text.trim_ascii_start();
            let Some((keyword, rest)) = text.find_byteset(" \t=").map(|end| text.split_at(end))
            else {
                continue;
            };
            let rest = rest.trim_start_with(|c| matches!(c, ' ' | '\t' | '='));
            let (keyword, words) = (BString::from(keyword.to_ascii_lowercase()), words(rest));
            match keyword.as_slice() {
                b"match" => {
                    let is_all = outer != Block::Conditional
                        && bstr::concat(&words).eq_ignore_ascii_case(b"all");
                    block = if is_all { Block::All } else { Block::Conditional };
                }
                b"include" => {
                    for pattern in &words {
                        for included in self.matching(&pattern.to_str_lossy()) {
                            self.read(&included, block, depth + 1)?;
                        }
                    }
                }
                [b'#', ..] => {}
                _ => {
                    let (file, value) = (file.map(PathBuf::from), rest.trim_ascii_end().into());
                    self.settings.push(Setting { file, line, keyword, value, words, block });
                }
            }
        }
        Ok(())
    }

    fn matching(&self, pattern: &str) -> Vec<PathBuf> {
        let pattern = Path::new("/etc/ssh").join(pattern).display().to_string();
        let options = glob::MatchOptions {
            require_literal_separator: true,
            require_literal_leading_dot: true,
            case_sensitive: true,
        };
        let Ok(parsed) = Pattern::new(&pattern) else { return Vec::new() };
        let drafts = self.drafts.iter().filter(|(path, _)| parsed.matches_with(path, options));
        let on_disk = glob::glob_with(&pattern, options).into_iter().flatten().flatten();
        let mut paths: Vec<_> = on_disk.chain(drafts.map(|(path, _)| path.into())).collect();
        paths.sort();
        paths.dedup();
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_as_sshd_splits_them() {
        assert_eq!(
            words(br#" /a\ b --user="%u x" '' \d a#b # c"#),
            ["/a b", "--user=%u x", "", r"\d", "a#b"]
        );
    }

    #[test]
    fn the_first_setting_under_match_all_holds_or_else_the_first() {
        let main = "Banner a\n#Port 1\nInclude nowhere/*.conf\nPORT = 4\nMatch User a\nBanner b\nMatch all\nBanner c\n";
        let drafts = [
            ("/main", main),
            ("/etc/ssh/nowhere/b.conf", "Port 3\n"),
            ("/etc/ssh/nowhere/a.conf", "Match User a\nPort 2\n"),
        ];
        let options = vec!["Banner=d".into(), "UsePAM no".into()];
        let sshd = Sshd { pid: None, file: Some("/main".into()), options };
        let settings =
            settings(&sshd, &drafts.map(|(path, text)| (path, text.as_bytes()))).unwrap();
        assert_eq!(effective(&settings, "port").unwrap().words, ["3"]);
        assert_eq!(effective(&settings, "banner").unwrap().line, 8);
        assert_eq!(effective(&settings, "usepam").unwrap().place(), "sshd's command line");
    }
}
