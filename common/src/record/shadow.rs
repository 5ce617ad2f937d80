use super::fields::{Fields, decimal, trim_start};
use super::{Keys, Record, Skip};

/// Numbers are days, as in shadow(5); `None` is unset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shadow<'a> {
    pub name: &'a [u8],
    pub password: &'a [u8],
    pub last_change: Option<i32>,
    pub min: Option<i32>,
    pub max: Option<i32>,
    pub warn: Option<i32>,
    pub inactive: Option<i32>,
    pub expire: Option<i32>,
    pub flag: Option<u32>,
}

impl<'a> Record<'a> for Shadow<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, Skip> {
        let (name, mut fields) = Fields::after_name(line)?;
        let mut entry = Self { name, password: fields.required()?, ..Self::default() };
        entry.last_change = days(&mut fields, Blanks::Refused)?;
        entry.min = days(&mut fields, Blanks::Refused)?;
        entry.max = days(&mut fields, Blanks::Refused)?;
        if fields.peek_rest().is_empty() {
            // The old form, of five fields, is whole only if its newline says so.
            return if line.ends_with(b"\n") { Ok(entry) } else { Err(Skip::CutShort) };
        }
        entry.warn = days(&mut fields, Blanks::MeanUnset)?;
        entry.inactive = days(&mut fields, Blanks::Refused)?;
        entry.expire = days(&mut fields, Blanks::Refused)?;
        let flag = fields.last()?;
        if flag.contains(&b':') {
            return Err(Skip::TooManyFields);
        }
        entry.flag = number(flag)?;
        Ok(entry)
    }

    #[inline]
    fn keys(&self) -> Keys<'a> {
        Keys::named(self.name)
    }
}

impl Shadow<'_> {
    /// The first day on which pam_unix refuses the account: it has expired, or its password has been
    /// too old for too long.
    pub fn end(&self) -> Option<i32> {
        let set = |days: Option<i32>| days.filter(|&days| days >= 0);
        let inactive_from = || {
            let changed = self.last_change.filter(|&day| day > 0)?;
            changed.checked_add(set(self.max)?)?.checked_add(set(self.inactive)?)?.checked_add(1)
        };
        set(self.expire).into_iter().chain(inactive_from()).min()
    }
}

/// What a field of blanks alone means. glibc lets one pass in the warning period only.
enum Blanks {
    Refused,
    MeanUnset,
}

fn days(fields: &mut Fields<'_>, blanks: Blanks) -> Result<Option<i32>, Skip> {
    if fields.peek_rest().is_empty() {
        return Err(fields.too_few());
    }
    let field = fields.required()?;
    let field = match blanks {
        Blanks::Refused => field,
        Blanks::MeanUnset => trim_start(field),
    };
    Ok(number(field)?.map(u32::cast_signed).filter(|&days| days != -1))
}

/// Reads a number as `strtoul` does, which wraps a negative one around.
fn number(field: &[u8]) -> Result<Option<u32>, Skip> {
    let value = match trim_start(field) {
        _ if field.is_empty() => return Ok(None),
        [b'-', digits @ ..] if decimal(digits) == Some(1) => return Ok(None),
        [b'-', digits @ ..] => decimal(digits).map(u64::wrapping_neg),
        [b'+', digits @ ..] | digits => decimal(digits),
    };
    value.and_then(|value| u32::try_from(value).ok()).map(Some).ok_or(Skip::BadNumber)
}
