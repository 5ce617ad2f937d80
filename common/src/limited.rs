//! Reading input that has a size limit. The module never calls this, as it allocates unchecked.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Take};
use std::path::Path;

/// The limit for a file of settings, a key or a certificate.
pub const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Reads all of `source`. More than `limit` bytes is an error of the kind `FileTooLarge`.
pub fn read(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

pub fn read_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read(File::open(path)?, limit)
}

/// Reads a file of settings or a secret, without its byte-order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    let text = String::from_utf8(without_bom(&read_file(path, MAX_TEXT_BYTES)?)?.into());
    text.map_err(|_| io::Error::other("encoded as Latin-1, or not text; save it as UTF-8"))
}

/// Drops a byte-order mark, and refuses what cannot be text.
pub fn without_bom(bytes: &[u8]) -> io::Result<&[u8]> {
    if bytes.contains(&0) {
        return Err(io::Error::other("encoded as UTF-16, or not text; save it as UTF-8"));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// Reads one line with its newline, or else what is left of `source`.
pub fn read_line(source: impl BufRead, limit: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    source.take(limit.saturating_add(1)).read_until(b'\n', &mut line)?;
    if line.len() as u64 > limit { Err(too_large(limit)) } else { Ok(line) }
}

/// Holds a stream to a limit as [`read`] does, where it is too large to be kept in memory.
pub struct Reader<R> {
    source: Take<R>,
    limit: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R, limit: u64) -> Self {
        Self { source: source.take(limit.saturating_add(1)), limit }
    }

    pub fn is_past_limit(&self) -> bool {
        self.source.limit() == 0
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.source.read(buffer)?;
        if self.is_past_limit() { Err(too_large(self.limit)) } else { Ok(bytes) }
    }
}

fn too_large(limit: u64) -> io::Error {
    let message = format!("larger than the limit of {}", size_in_words(limit));
    io::Error::new(ErrorKind::FileTooLarge, message)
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

    #[test]
    fn lines_and_streams_are_held_to_their_limits() {
        assert_eq!(read_line(&b"ab\ncd"[..], 3).unwrap(), b"ab\n");
        assert_eq!(read_line(&b"abc\n"[..], 3).unwrap_err().kind(), ErrorKind::FileTooLarge);
        let copy = |limit| io::copy(&mut Reader::new(&b"abc"[..], limit), &mut io::sink());
        assert_eq!(copy(3).unwrap(), 3);
        assert_eq!(copy(2).unwrap_err().kind(), ErrorKind::FileTooLarge);
    }
}
