use super::fields::{Fields, is_blank};
use super::{Keys, Record, Skip};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sshkey<'a> {
    pub name: &'a [u8],
    /// A key or a list of keys, for [`crate::key_list::parse`].
    pub value: &'a [u8],
}

impl<'a> Record<'a> for Sshkey<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        // Every line of a name counts, so a directory user " ann" would add keys to ann's.
        if line.first().copied().is_some_and(is_blank) {
            return Err(Skip::IndentedName);
        }
        let value = fields.peek_rest();
        fields.required()?;
        Ok(Self { name, value })
    }

    #[inline]
    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}
