use super::fields::Fields;
use super::{Keys, Names, Record, Skip};

#[derive(Clone, Debug)]
pub struct Group<'a> {
    pub name: &'a [u8],
    pub password: &'a [u8],
    pub gid: u32,
    pub members: Names<'a>,
}

impl<'a> Record<'a> for Group<'a> {
    #[inline(always)]
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        let password = fields.required()?;
        let gid = fields.id(Skip::BadGid)?;
        Ok(Self { name, password, gid, members: Names::new(fields.last()?) })
    }

    #[inline]
    fn keys(&self) -> Keys<'a> {
        Keys { name: self.name, id: Some(self.gid), members: self.members.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct Gshadow<'a> {
    pub name: &'a [u8],
    pub password: &'a [u8],
    pub admins: Names<'a>,
    pub members: Names<'a>,
}

impl<'a> Record<'a> for Gshadow<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        let password = fields.optional()?;
        let admins = Names::new(fields.optional()?);
        Ok(Self { name, password, admins, members: Names::new(fields.last()?) })
    }

    #[inline]
    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}
