use super::fields::{Fields, Names};
use super::{Keys, Record, Skip};

/// A name and a list, such as the values of a user's `host` attribute.
#[derive(Clone, Debug)]
pub struct Host<'a> {
    pub name: &'a [u8],
    pub hosts: Names<'a>,
}

impl<'a> Record<'a> for Host<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        let hosts = Names::new(fields.peek_rest());
        fields.required()?;
        Ok(Self { name, hosts })
    }

    #[inline]
    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}
