//! Running `nsscache-krb hook`, which does all that touches Kerberos.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const DEFAULT_PATHS: [&str; 2] = ["/usr/bin/nsscache-krb", "/usr/local/bin/nsscache-krb"];

/// The program has shorter limits of its own. This one is for when it is broken.
const TIMEOUT: Duration = Duration::from_secs(9);

pub struct Program {
    pub path: String,
    config: Option<String>,
}

/// Each field comes from a line that starts with the word in its comment.
#[derive(Default)]
pub struct Answer {
    /// `cache`: the value for `KRB5CCNAME`.
    pub cache: Option<String>,
    /// `say`: for the user to read.
    pub notes: Vec<String>,
    /// `refuse`: why the job must not run.
    pub refusal: Option<String>,
    /// `pag`: make one, and ask again.
    pub needs_pag: bool,
    /// The program stays for as long as this is open.
    pub connection: Option<UnixStream>,
}

impl Program {
    /// Reads the words after the plugin's path in `plugstack.conf`.
    pub fn from_arguments(words: &[String]) -> Result<Self, String> {
        let usual = DEFAULT_PATHS.into_iter().find(|path| Path::new(path).exists());
        let mut program = Self { path: usual.unwrap_or(DEFAULT_PATHS[0]).into(), config: None };
        for word in words {
            match word.split_once('=').filter(|(_, path)| path.starts_with('/')) {
                Some(("program", path)) => program.path = path.into(),
                Some(("config", path)) => program.config = Some(path.into()),
                _ => Err(format!("plugstack.conf: {word:?} is not program=/PATH or config=/PATH"))?,
            }
        }
        Ok(program)
    }

    pub fn ask(&self, arguments: &[String]) -> Answer {
        let mut answer = Answer::default();
        if let Err(error) = self.run(arguments, &mut answer) {
            answer.notes.push(format!("{}: {error}", self.path));
        }
        answer
    }

    fn run(&self, arguments: &[String], answer: &mut Answer) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut child = Command::new(&self.path)
            .args(self.config.iter().map(|path| format!("--config={path}")))
            .arg("hook")
            .args(arguments)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        let outcome = read_answer(&ours, answer);
        // The answer is complete. A program that stays has forked, so this process can go.
        if matches!(child.try_wait(), Ok(None)) {
            let _ = child.kill();
            let _ = child.wait();
        }
        answer.connection = Some(ours);
        outcome
    }
}

fn read_answer(stream: &UnixStream, answer: &mut Answer) -> io::Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let (mut lines, mut line) = (BufReader::new(stream.take(64 << 10)), String::new());
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        stream.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        line.clear();
        match lines.read_line(&mut line) {
            Ok(0) => return Err(io::Error::other("it ended without an answer")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(io::Error::other("it gave no answer in time"));
            }
            read => read?,
        };
        match line.trim_end_matches('\n').split_once(' ') {
            Some(("done", _)) => return Ok(()),
            Some(("cache", name)) => answer.cache = Some(name.into()),
            Some(("say", note)) => answer.notes.push(note.into()),
            Some(("refuse", why)) => answer.refusal = Some(why.into()),
            Some(("pag", _)) => answer.needs_pag = true,
            // A later program may say more.
            _ => {}
        }
    }
}
