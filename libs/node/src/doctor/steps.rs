//! The steps of a report, each with its verdict and its fix. `nsscache-krb doctor` uses them too.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
pub struct Step {
    step: &'static str,
    pub verdict: Verdict,
    detail: String,
    fix: Option<String>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Warn => "warn",
            Verdict::Fail => "FAIL",
        };
        write!(f, "{verdict:4}  {:11} {}", self.step, self.detail)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n{:18}fix: {fix}", ""))
    }
}

#[derive(Default)]
pub struct Steps(pub Vec<Step>);

impl Steps {
    pub fn ok(&mut self, step: &'static str, detail: impl ToString) {
        self.0.push(Step { step, verdict: Verdict::Ok, detail: detail.to_string(), fix: None });
    }

    pub fn warn(&mut self, step: &'static str, detail: impl ToString, fix: impl ToString) {
        self.fail_if(false, step, detail, fix);
    }

    pub fn fail(&mut self, step: &'static str, detail: impl ToString, fix: impl ToString) {
        self.fail_if(true, step, detail, fix);
    }

    /// Adds a failure if `is_fatal`, and otherwise a warning.
    pub fn fail_if(
        &mut self,
        is_fatal: bool,
        step: &'static str,
        detail: impl ToString,
        fix: impl ToString,
    ) {
        let verdict = if is_fatal { Verdict::Fail } else { Verdict::Warn };
        self.0.push(Step { step, verdict, detail: detail.to_string(), fix: Some(fix.to_string()) });
    }
}

pub const ENABLE: &str = "run `nsscachectl enable`";
pub const AS_ROOT: &str = "run doctor as root";
