//! A whole map in memory, for the verbs that compare its lines with each other.

use std::ops::{ControlFlow, Range};
use std::path::Path;

use nsscache_common::record::{Record, Skip};
use nsscache_common::{Map, MapFile, Places, Result, scan};

#[derive(Default, PartialEq)]
pub struct Entries {
    text: Vec<u8>,
    /// Each line in order: where it is in `text`, or why it was dropped.
    lines: Vec<std::result::Result<Range<usize>, Skip>>,
}

impl Entries {
    pub fn read(file: &MapFile<'_>) -> Result<Self> {
        file.read_consistently(|text| {
            let mut entries = Self::default();
            text.each_line(|_, line, dropped| entries.push(line, dropped))?;
            Ok(entries)
        })
    }

    /// Reads only the lines that have `needle` in them. Their numbers are not those of the file.
    pub fn containing(file: &MapFile<'_>, needle: &[u8]) -> Result<Self> {
        file.read_consistently(|text| {
            let mut entries = Self::default();
            scan::lines_holding(text, needle, &mut |line| {
                entries.push(line, None);
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(entries)
        })
    }

    /// This machine's own `/etc/<map>`, as far as it can be read.
    pub fn local(map: Map) -> Self {
        let path = Path::new("/etc").join(map.name());
        Self::read(&MapFile::new(map, Places::File(&path)).even_untrusted()).unwrap_or_default()
    }

    /// Each line with its number.
    pub fn lines(&self) -> impl Iterator<Item = (u64, std::result::Result<&[u8], Skip>)> {
        (1..).zip(self.lines.iter().map(|line| line.clone().map(|range| &self.text[range])))
    }

    /// Each valid record with its line's number.
    pub fn numbered<'a, R: Record<'a>>(&'a self) -> impl Iterator<Item = (u64, R)> {
        self.lines().filter_map(|(number, line)| Some((number, line.and_then(R::parse).ok()?)))
    }

    pub fn records<'a, R: Record<'a>>(&'a self) -> impl Iterator<Item = R> {
        self.numbered().map(|(_, record)| record)
    }

    pub fn named<'a, R: Record<'a>>(&'a self, name: &[u8]) -> Option<R> {
        self.records().find(|record: &R| record.keys().name == name)
    }

    fn push(&mut self, line: &[u8], dropped: Option<Skip>) {
        let start = self.text.len();
        if dropped.is_none() {
            self.text.extend_from_slice(line);
        }
        self.lines.push(dropped.map_or(Ok(start..self.text.len()), Err));
    }
}
