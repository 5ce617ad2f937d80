//! A unit's `EnvironmentFile`, as systemd reads it.

/// A variable, or a line that sets none and so has no name.
pub struct Assignment<'a> {
    pub name: &'a [u8],
    pub value: Vec<u8>,
    /// All of its lines.
    pub written: &'a [u8],
}

pub fn assignments(mut text: &[u8]) -> Vec<Assignment<'_>> {
    let mut all = Vec::new();
    while !text.is_empty() {
        let line = nsscache_common::record::first_line(text);
        let is_comment = matches!(line.trim_ascii_start(), [b'#' | b';', ..]);
        let (name, (value, length)) =
            match line.iter().position(|&byte| byte == b'=').filter(|_| !is_comment) {
                Some(at) => (line[..at].trim_ascii(), value(text, at + 1)),
                None => (&[][..], (Vec::new(), line.len())),
            };
        all.push(Assignment { name, value, written: &text[..length] });
        text = &text[length..];
    }
    all
}

/// Gives the value that starts at `start`, and where its last line ends. A quote counts only before
/// any bare word, and a backslash joins two lines.
fn value(text: &[u8], start: usize) -> (Vec<u8>, usize) {
    let (mut value, mut quote, mut is_bare) = (Vec::new(), None, false);
    let mut bytes = text.iter().copied().enumerate().skip(start);
    while let Some((at, byte)) = bytes.next() {
        match (byte, quote) {
            (b'\n', None) => return (value.trim_ascii_end().into(), at + 1),
            (b'\\', None | Some(b'"')) => {
                value.extend(bytes.next().map(|it| it.1).filter(|&it| it != b'\n'))
            }
            (b'"' | b'\'', None) if !is_bare => quote = Some(byte),
            (b' ' | b'\t', None) if !is_bare => {}
            _ if Some(byte) == quote => quote = None,
            _ => {
                is_bare |= quote.is_none();
                value.push(byte);
            }
        }
    }
    (value.trim_ascii_end().into(), text.len())
}

/// The arguments that `$NAME` gives a command.
pub fn words(value: &str) -> Vec<String> {
    let mut quote = None;
    let words = value.split(|it: char| {
        if quote == Some(it) || (quote.is_none() && "\"'".contains(it)) {
            quote = quote.xor(Some(it));
        }
        quote.is_none() && it.is_whitespace()
    });
    words.filter(|word| !word.is_empty()).map(|word| word.replace(['"', '\''], "")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blanks_quotes_and_continued_lines_are_read_as_systemd_does() {
        let text = "# A=0\n  A = \"x\ny\" \r\nB=a \\\n it's\n;C=1\nC='--label \"a b\"'";
        let found = assignments(text.as_bytes());
        let named =
            found.iter().filter(|it| !it.name.is_empty()).map(|it| (it.name, &it.value[..]));
        let expected = [("A", "x\ny"), ("B", "a  it's"), ("C", "--label \"a b\"")];
        assert_eq!(Vec::from_iter(named), expected.map(|it| (it.0.as_bytes(), it.1.as_bytes())));
        assert_eq!(found.iter().map(|it| it.written).collect::<Vec<_>>().concat(), text.as_bytes());
        assert_eq!(words(expected[2].1), ["--label", "a b"]);
    }
}
