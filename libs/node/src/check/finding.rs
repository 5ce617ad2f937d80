//! A fault that `check` has found, and where.

use std::fmt;
use std::path::Path;

use nsscache_common::shown;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub(super) file: String,
    pub(super) line: Option<u64>,
    cause: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{}{line}: {severity}: {}", self.file, self.cause)
    }
}

/// Collects the findings about one file.
pub struct FileReport<'a> {
    findings: &'a mut Vec<Finding>,
    file: String,
}

impl<'a> FileReport<'a> {
    pub fn new(path: &Path, findings: &'a mut Vec<Finding>) -> Self {
        Self { findings, file: shown(path) }
    }

    pub fn add(&mut self, severity: Severity, line: impl Into<Option<u64>>, cause: impl ToString) {
        let (file, line, cause) = (self.file.clone(), line.into(), cause.to_string());
        self.findings.push(Finding { severity, file, line, cause });
    }

    pub fn error(&mut self, line: impl Into<Option<u64>>, cause: impl ToString) {
        self.add(Severity::Error, line, cause);
    }

    pub fn warning(&mut self, line: impl Into<Option<u64>>, cause: impl ToString) {
        self.add(Severity::Warning, line, cause);
    }
}
