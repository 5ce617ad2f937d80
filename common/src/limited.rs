//! Reading input that has a size limit. The module never calls this, as it allocates unchecked.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// Reads all of `source`. More than `limit` bytes is an error of the kind `FileTooLarge`.
pub fn read(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let message = format!("larger than the limit of {}", size_in_words(limit));
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

pub fn read_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read(File::open(path)?, limit)
}

fn size_in_words(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_up_to_the_limit_is_read_and_endless_input_is_refused() {
        assert_eq!(read(&b"abc"[..], 3).unwrap(), b"abc");
        for (limit, words) in [(3, "3 bytes"), (64 << 10, "64 KiB"), (1 << 20, "1 MiB")] {
            let error = read(io::repeat(0), limit).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::FileTooLarge);
            assert_eq!(error.to_string(), format!("larger than the limit of {words}"));
        }
    }
}
