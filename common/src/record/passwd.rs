use super::fields::Fields;
use super::{Keys, Record, Skip};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Passwd<'a> {
    pub name: &'a [u8],
    pub password: &'a [u8],
    pub uid: u32,
    pub gid: u32,
    pub gecos: &'a [u8],
    pub home: &'a [u8],
    pub shell: &'a [u8],
}

impl<'a> Record<'a> for Passwd<'a> {
    #[inline(always)]
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        let password = fields.required()?;
        let uid = fields.id(Skip::BadUid)?;
        let gid = fields.id(Skip::BadGid)?;
        let from_gecos = fields.peek_rest();
        let mut gecos = fields.optional()?;
        let mut home = fields.optional()?;
        let mut shell = fields.last()?;
        if fields.has_several_left() {
            // nsscache writes a colon in a full name as it is, so count from the other end.
            let mut backwards = from_gecos.rsplitn(3, |&byte| byte == b':');
            [shell, home, gecos] = [(); 3].map(|()| backwards.next().unwrap_or_default());
        }
        Ok(Self { name, password, uid, gid, gecos, home, shell })
    }

    #[inline]
    fn keys(&self) -> Keys<'a> {
        Keys { id: Some(self.uid), ..Keys::named(self.name) }
    }
}
