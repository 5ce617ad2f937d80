use super::fields::{is_blank, trim, trim_start};
use super::{Keys, Record, Skip};

#[derive(Clone, Debug)]
pub struct Netgroup<'a> {
    pub name: &'a [u8],
    pub members: NetgroupMembers<'a>,
}

/// What is still to be read. As in glibc, a triple that never closes ends them, and stays here.
#[derive(Clone, Debug)]
pub struct NetgroupMembers<'a>(pub &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetgroupMember<'a> {
    /// A host, a user and a domain. `None` stands for any.
    Triple([Option<&'a [u8]>; 3]),
    Nested(&'a [u8]),
}

impl<'a> Record<'a> for Netgroup<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (content, name) = (trim(line), word(line));
        match content.first() {
            None | Some(b'#') => Err(Skip::Comment),
            Some(_) if name.is_empty() => Err(Skip::IndentedName),
            Some(_) if !line.ends_with(b"\n") && content.contains(&b'\r') => Err(Skip::EndsInCr),
            Some(_) => Ok(Self {
                name,
                members: NetgroupMembers(content.get(name.len()..).unwrap_or_default()),
            }),
        }
    }

    #[inline]
    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}

impl<'a> NetgroupMembers<'a> {
    /// The next member, as it stands in the line.
    pub fn next_written(&mut self) -> Option<&'a [u8]> {
        let before = self.0;
        self.next().and_then(|_| before.get(..before.len() - self.0.len())).map(<[u8]>::trim_ascii)
    }
}

impl<'a> Iterator for NetgroupMembers<'a> {
    type Item = NetgroupMember<'a>;

    fn next(&mut self) -> Option<NetgroupMember<'a>> {
        self.0 = trim_start(self.0);
        let Some(mut rest) = self.0.strip_prefix(b"(") else {
            let name = self.0.split_off(..word(self.0).len())?;
            return (!name.is_empty()).then_some(NetgroupMember::Nested(name));
        };
        let mut triple = [None; 3];
        for (field, end) in triple.iter_mut().zip(*b",,)") {
            let written = rest.split_off(..rest.iter().position(|&byte| byte == end)?)?;
            rest.split_off_first();
            *field = Some(word(trim_start(written))).filter(|word| !word.is_empty());
        }
        self.0 = rest;
        Some(NetgroupMember::Triple(triple))
    }
}

fn word(text: &[u8]) -> &[u8] {
    text.split(|&byte| is_blank(byte)).next().unwrap_or_default()
}

/// Puts blanks in the place of each backslash that ends a line, and of that line's end.
pub fn join_continued_lines(mut text: &mut [u8]) {
    while let Some(rest) = memchr::memchr(b'\\', text).and_then(|at| text.split_off_mut(at..)) {
        match rest {
            [slash, end @ b'\n', ..] | [slash, b'\r', end @ b'\n', ..] => {
                (*slash, *end) = (b' ', b' ')
            }
            _ => {}
        }
        text = rest.get_mut(1..).unwrap_or_default();
    }
}
