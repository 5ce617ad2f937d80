use super::fields::{Fields, decimal};
use super::{Keys, Record, Skip};

/// A user who is shut out, or will be.
#[derive(Clone, Debug)]
pub struct Shutout<'a> {
    pub name: &'a [u8],
    pub uid: Option<u32>,
    /// The first such day, counted as in shadow(5). It is 0 once that has come.
    pub day: i32,
}

impl<'a> Record<'a> for Shutout<'a> {
    /// A field that cannot be read lets nobody in.
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        let uid = decimal(fields.optional()?).and_then(|uid| uid.try_into().ok());
        let day = decimal(fields.last()?).and_then(|day| day.try_into().ok());
        Ok(Self { name, uid, day: day.unwrap_or(0) })
    }

    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}
