//! A long-running process that asks glibc what it is told to. `callers/ask.h` has the questions.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use crate::run::text;
use crate::{Background, built};

/// More than it takes for a process to keep an index mapped.
const BUSY_LOOKUPS: usize = 200;

pub struct Repl {
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
    process: Background,
}

impl Repl {
    /// One that follows the node's `nsswitch.conf`.
    pub fn of_node() -> Self {
        Self::start(&mut Command::new(built::rig_folder().join("repl")))
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (questions, answers) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        Self { questions, answers: BufReader::new(answers), process: Background(child) }
    }

    #[track_caller]
    pub fn ask(&mut self, question: impl AsRef<[u8]>) -> String {
        self.questions.write_all(&[question.as_ref(), b"\n"].concat()).unwrap();
        let mut answer = Vec::new();
        self.answers.read_until(b'\n', &mut answer).unwrap();
        assert_eq!(answer.pop(), Some(b'\n'), "the caller died: {:?}", self.process.0.wait());
        text(&answer)
    }

    /// Looks up missing names until the process is busy, and has stopped reading the text for them.
    pub fn warm_up(&mut self, database: &str) {
        crate::wait_until("the module holds an image", || {
            let question = format!("{database} name nobody-at-all");
            (0..BUSY_LOOKUPS).for_each(|_| drop(self.ask(&question)));
            let before = self.bytes_read();
            self.ask(&question);
            self.bytes_read() - before == question.len() as u64 + 1
        });
    }

    pub fn bytes_read(&self) -> u64 {
        self.number("io", "rchar:")
    }

    /// The number after `label` in one of the process's files in `/proc`.
    pub fn number(&self, file: &str, label: &str) -> u64 {
        let content = fs::read_to_string(self.proc_path(file)).unwrap();
        let value = content.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn mappings(&self) -> String {
        fs::read_to_string(self.proc_path("maps")).unwrap()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(self.proc_path("fd")).unwrap().count()
    }

    pub fn proc_path(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.process.0.id())
    }
}
