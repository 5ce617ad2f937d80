use super::fields::trim;
use super::{Keys, Record, Skip};

/// A line of sudoers. A comment at its end names its role; with none, the line is its own name.
#[derive(Clone, Debug)]
pub struct SudoRule<'a> {
    pub role: &'a [u8],
    pub rule: &'a [u8],
}

impl SudoRule<'_> {
    pub const MARK: &'static [u8] = b" # sudoRole ";
}

impl<'a> Record<'a> for SudoRule<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let line = trim(line);
        if matches!(line, [] | [b'#'] | [b'#', b' ', ..]) {
            return Err(Skip::Comment);
        }
        let role = line.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
        let rule = line.strip_suffix(role).and_then(|rest| rest.strip_suffix(Self::MARK));
        Ok(rule.map_or(Self { role: line, rule: line }, |rule| Self { role, rule }))
    }

    fn keys(&self) -> Keys<'a> {
        Keys::named(self.role)
    }
}
