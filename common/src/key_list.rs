//! The value of a line of `sshkey.cache`: a bare key, or a Python list of strings.

use crate::record::{Skip, trim};

/// The key lines in `value`, without blank lines and comments. A bad list gives none at all.
pub fn parse(value: &[u8]) -> Result<Vec<Vec<u8>>, Skip> {
    let value = trim(value);
    let strings = match value.strip_prefix(b"[") {
        Some(list) => Cursor(list).strings().ok_or(Skip::BadKeyList)?,
        None => vec![value.to_vec()],
    };
    let lines = strings.iter().flat_map(|string| string.split(|&byte| byte == b'\n')).map(trim);
    // sshd would end a line at a NUL, and so see another line than the filters did.
    let is_key = |line: &&[u8]| !matches!(line, [] | [b'#', ..]) && !line.contains(&0);
    Ok(lines.filter(is_key).map(<[u8]>::to_vec).collect())
}

/// What is still to be read of a list.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn strings(&mut self) -> Option<Vec<Vec<u8>>> {
        let mut strings = Vec::new();
        while !self.skip_past(b"]") {
            strings.push(self.string()?);
            if !self.skip_past(b",") && !self.0.starts_with(b"]") {
                return None;
            }
        }
        self.0.is_empty().then_some(strings)
    }

    /// Skips blanks, and then `token` if it is next.
    fn skip_past(&mut self, token: &[u8]) -> bool {
        self.0 = trim(self.0);
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn string(&mut self) -> Option<Vec<u8>> {
        // Python 2 marks text with `u`, and Python 3 marks bytes with `b`.
        let is_bytes = !self.skip_past(b"u") && self.skip_past(b"b");
        let quote = *self.0.split_off_first().filter(|byte| matches!(byte, b'\'' | b'"'))?;
        let mut string = Vec::new();
        loop {
            let plain = memchr::memchr2(quote, b'\\', self.0)?;
            string.extend_from_slice(self.0.split_off(..plain)?);
            if *self.0.split_off_first()? == quote {
                return Some(string);
            }
            self.escape(is_bytes, &mut string)?;
        }
    }

    /// Appends what the escape after a backslash stands for.
    fn escape(&mut self, is_bytes: bool, string: &mut Vec<u8>) -> Option<()> {
        let is_octal = |byte: &&u8| matches!(byte, b'0'..=b'7');
        let code = match self.0.iter().take(3).take_while(is_octal).count() {
            0 => match *self.0.split_off_first()? {
                byte @ (b'\\' | b'\'' | b'"') => byte.into(),
                b'a' => 0x07,
                b'b' => 0x08,
                b't' => 0x09,
                b'n' => 0x0a,
                b'v' => 0x0b,
                b'f' => 0x0c,
                b'r' => 0x0d,
                b'x' => self.number(2, 16)?,
                b'u' if !is_bytes => self.number(4, 16)?,
                b'U' if !is_bytes => self.number(8, 16)?,
                // A character by its Unicode name, which `repr` never writes.
                b'N' if !is_bytes => return None,
                unknown => {
                    string.extend([b'\\', unknown]);
                    return Some(());
                }
            },
            digits => self.number(digits, 8)?,
        };
        match code {
            _ if is_bytes => string.push(code as u8),
            // Python's stand-ins for bytes that were not UTF-8.
            0xdc80..=0xdcff => string.push(code as u8),
            0xd800..=0xdfff => string.extend("\u{fffd}".bytes()),
            _ => string.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes()),
        }
        Some(())
    }

    fn number(&mut self, digits: usize, radix: u32) -> Option<u32> {
        let mut digits = self.0.split_off(..digits)?.iter();
        digits.try_fold(0, |code, &digit| Some(code * radix + char::from(digit).to_digit(radix)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_their_key_lines() {
        let cases: &[(&str, &[&[u8]])] = &[
            ("", &[]),
            ("[]", &[]),
            ("['']", &[]),
            ("# no key", &[]),
            (" k1 it's [a]: \\n ", &[b"k1 it's [a]: \\n"]),
            (r#"['k1', "it's"]"#, &[b"k1", b"it's"]),
            (r#"[ u'k1' , b"k2", ] "#, &[b"k1", b"k2"]),
            (r"['a\r\n# old\n\n b\n']", &[b"a", b"b"]),
            (r#"['\'q\' \\"d\\" \q ], [']"#, &[br#"'q' \"d\" \q ], ["#]),
            (r"['é\xa0\u200b\U0001f511\t\101\7z']", &["é\u{a0}\u{200b}🔑\tA\x07z".as_bytes()]),
            (r"[b'\xe9\u00e9', 'x\udce9']", &[b"\xe9\\u00e9", b"x\xe9"]),
            (r"['a\x00b', 'c']", &[b"c"]),
        ];
        for (value, expected) in cases {
            assert_eq!(parse(value.as_bytes()).unwrap(), *expected, "{value}");
        }
    }

    #[test]
    fn a_list_cut_anywhere_gives_no_keys() {
        let list = br#"['k1 ]', "k2 \x41']", 'k3\\']"#;
        assert_eq!(parse(list).unwrap().len(), 3);
        for end in 1..list.len() {
            assert_eq!(parse(&list[..end]), Err(Skip::BadKeyList), "cut at {end}");
        }
    }

    #[test]
    fn a_malformed_list_gives_no_keys() {
        let lists = [
            "[k]",
            "[,]",
            "['a' 'b']",
            "['a',,]",
            "['a']x",
            "['a', 1]",
            r"['\xg1']",
            r"['\UFFFFFFFF']",
        ];
        for list in lists {
            assert_eq!(parse(list.as_bytes()), Err(Skip::BadKeyList), "{list}");
        }
    }
}
