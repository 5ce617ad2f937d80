//! When an entry last changed.

use super::entry::Entry;
use crate::source::locks::generalized_time;

/// An entry's time of change. The first is exact to a microsecond, but only OpenLDAP has it.
pub const CHANGED_AT: [&str; 2] = ["entryCSN", "modifyTimestamp"];

/// In microseconds since 1970, or 0 if the server does not tell.
pub fn changed_at(entry: &Entry<'_>) -> u64 {
    entry.of_first(&CHANGED_AT).find_map(microseconds).unwrap_or_default()
}

/// A change sequence number starts with a time.
pub fn microseconds(value: &[u8]) -> Option<u64> {
    let time = value.split(|&byte| byte == b'#').next()?;
    let fraction = time.get(15..21).filter(|_| time[14] == b'.');
    let fraction = fraction.and_then(|it| str::from_utf8(it).ok()?.parse::<u64>().ok());
    Some(u64::try_from(generalized_time(time)?).ok()? * 1_000_000 + fraction.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_server_s_time_is_read() {
        let second = 86_401_000_000;
        assert_eq!(microseconds(b"19700102000001.000250Z#000000#001#000000"), Some(second + 250));
        assert_eq!(microseconds(b"19700102000001.0Z"), Some(second));
        assert_eq!(microseconds(b"19700102000001Z"), Some(second));
        assert_eq!(microseconds(b"5c7f1a2b000000010000"), None);
    }
}
