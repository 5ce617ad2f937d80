//! What every record has: a parser, and the keys that find it.

use super::{Names, Skip};

pub trait Record<'a>: Sized {
    fn parse(line: &'a [u8]) -> Result<Self, Skip>;

    fn keys(&self) -> Keys<'a>;
}

/// What a lookup asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Name(&'a [u8]),
    Id(u32),
}

/// The parts of a record that the index has tables for.
pub struct Keys<'a> {
    pub name: &'a [u8],
    pub id: Option<u32>,
    /// The users who are granted `id`.
    pub members: Names<'a>,
}

impl<'a> Keys<'a> {
    #[inline]
    pub(crate) fn named(name: &'a [u8]) -> Self {
        Self { name, id: None, members: Names::default() }
    }

    #[inline]
    pub fn has(&self, key: Key<'_>) -> bool {
        match key {
            Key::Name(name) => self.name == name,
            Key::Id(id) => self.id == Some(id),
        }
    }
}
