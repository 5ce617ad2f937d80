//! Reading the time of the last sync from JSON. A JSON crate would be linked into the module too.

/// The format has two levels. The limit keeps a damaged file from exhausting the stack.
const MAX_DEPTH: u8 = 16;

/// The oldest time in `{"MAP": {"last_success": TIME, ...}, ...}`. A damaged text has none.
pub fn oldest_success(json: &[u8]) -> Option<u64> {
    let mut parser = Parser { rest: str::from_utf8(json).ok()?, times: Vec::new() };
    parser.value(0, "")?;
    parser.times.into_iter().min().filter(|_| parser.rest.trim_ascii().is_empty())
}

struct Parser<'a> {
    rest: &'a str,
    times: Vec<u64>,
}

impl<'a> Parser<'a> {
    fn value(&mut self, depth: u8, key: &str) -> Option<()> {
        if depth > MAX_DEPTH {
            None
        } else if self.token('{').is_some() {
            self.list('}', |parser| {
                let key = parser.string()?;
                parser.token(':').and_then(|()| parser.value(depth + 1, key))
            })
        } else if self.token('[').is_some() {
            self.list(']', |parser| parser.value(depth + 1, ""))
        } else if self.rest.trim_ascii_start().starts_with('"') {
            self.string().map(drop)
        } else {
            let (word, rest) = self.rest.split_at(self.rest.find([',', '}', ']'])?);
            self.rest = rest;
            match word.trim_ascii() {
                "null" | "true" | "false" => Some(()),
                time if (depth, key) == (2, "last_success") => {
                    time.parse().ok().map(|time| self.times.push(time))
                }
                number => number.parse::<f64>().ok().map(drop),
            }
        }
    }

    fn list(&mut self, end: char, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        self.token(end).or_else(|| {
            item(self)?;
            while self.token(',').is_some() {
                item(self)?;
            }
            self.token(end)
        })
    }

    /// A string as it is written, with its escapes.
    fn string(&mut self) -> Option<&'a str> {
        self.token('"')?;
        let mut is_escaped = false;
        let (string, rest) = self.rest.split_once(|character| {
            let is_end = character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            is_end
        })?;
        self.rest = rest;
        Some(string)
    }

    fn token(&mut self, token: char) -> Option<()> {
        self.rest.trim_ascii_start().strip_prefix(token).map(|rest| self.rest = rest)
    }
}
