use super::fields::trim;
use super::{Keys, Record, Skip};

/// One line of one of autofs's files. All of them travel as one map, with tabs between the fields.
#[derive(Clone, Debug)]
pub struct Automount<'a> {
    /// The file's name between `auto.` and the suffix.
    pub stem: &'a [u8],
    pub key: &'a [u8],
    /// In the master map, one that starts with `auto.` names another of the files.
    pub value: &'a [u8],
    name: &'a [u8],
}

impl Automount<'_> {
    pub const MASTER: &'static [u8] = b"master";
    pub const PREFIX: &'static [u8] = b"auto.";
    /// In any other map, a word that starts with this names one of the files.
    pub const SUBMAP: &'static [u8] = b"file:auto.";

    /// With the prefix, a suffix and the marks of a draft, it stays within a file name's 255 bytes.
    pub fn is_stem(stem: &[u8]) -> bool {
        (1..=200).contains(&stem.len()) && stem.iter().all(|&byte| byte > b' ' && byte != b'/')
    }
}

impl<'a> Record<'a> for Automount<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let line = trim(line);
        let mut fields = line.splitn(3, |&byte| byte == b'\t');
        match [(); 3].map(|()| fields.next()) {
            [Some([] | [b'#', ..]), ..] => Err(Skip::Comment),
            [Some(stem), Some(key), Some(value)] if Self::is_stem(stem) => {
                let name = line.get(..stem.len() + 1 + key.len()).unwrap_or_default();
                Ok(Self { stem, key, value, name })
            }
            [_, _, Some(_)] => Err(Skip::BadFileName),
            [_, _, None] => Err(Skip::TooFewFields),
        }
    }

    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}
