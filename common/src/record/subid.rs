use std::ops::Range;

use super::fields::Fields;
use super::{Keys, Record, Skip};

/// A line of `subuid` or `subgid`.
#[derive(Clone, Debug)]
pub struct Subid<'a> {
    pub name: &'a [u8],
    pub ids: Range<u32>,
}

impl<'a> Record<'a> for Subid<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        let mut number = || fields.id(Skip::BadRange);
        let mut numbers = [0; 2];
        numbers.iter_mut().try_for_each(|it| number().map(|found| *it = found))?;
        let [start, count] = numbers;
        let end = start.checked_add(count).filter(|_| count > 0).ok_or(Skip::BadRange)?;
        Ok(Self { name, ids: start..end })
    }

    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}
