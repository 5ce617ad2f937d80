//! The steps that `doctor` follows, in the order that a login takes them.

mod account;
mod key_path;
mod maps;
mod nss;
mod policy;
mod selinux;
mod sshd_rules;
mod sync;

use std::ffi::OsStr;
use std::fmt;

use crate::system::sshd::{self, Effective};
use serde::Serialize;

pub use key_path::OfferedKey;
pub use sync::{LedgerFacts, LedgerParser, LedgerRemark};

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
struct Steps(Vec<Step>);

impl Steps {
    fn ok(&mut self, step: &'static str, detail: impl ToString) {
        self.0.push(Step { step, verdict: Verdict::Ok, detail: detail.to_string(), fix: None });
    }

    fn warn(&mut self, step: &'static str, detail: impl ToString, fix: impl ToString) {
        self.fault(Verdict::Warn, step, detail, fix);
    }

    fn fail(&mut self, step: &'static str, detail: impl ToString, fix: impl ToString) {
        self.fault(Verdict::Fail, step, detail, fix);
    }

    fn fault(
        &mut self,
        verdict: Verdict,
        step: &'static str,
        detail: impl ToString,
        fix: impl ToString,
    ) {
        self.0.push(Step { step, verdict, detail: detail.to_string(), fix: Some(fix.to_string()) });
    }
}

const ENABLE: &str = "run `nsscachectl enable`";
const AS_ROOT: &str = "run doctor as root";

pub fn run(
    user: Option<&OsStr>,
    key: Option<&OfferedKey>,
    parse_ledger: LedgerParser,
) -> Vec<Step> {
    let mut steps = Steps::default();
    nss::check(&mut steps);
    selinux::check(&mut steps);
    maps::check(&mut steps);
    maps::check_users(user.is_none(), &mut steps);
    sync::check(&mut steps);
    user.inspect(|user| sync::check_user(user.as_encoded_bytes(), parse_ledger, &mut steps));
    policy::check(user, &mut steps);
    let settings =
        sshd::is_installed().then(|| sshd_rules::read_settings(user, &mut steps)).flatten();
    if !sshd::is_installed() {
        steps.ok("sshd", "not installed");
    }
    let account = user.and_then(|user| account::check(user, settings.as_ref(), &mut steps));
    if let Some((settings, account)) = settings.as_ref().zip(account.as_ref()) {
        sshd_rules::check_access(settings, account, &mut steps);
    }
    let listed = user.and_then(|user| key_path::check_listing(user, key, &mut steps));
    if let Some(settings) = &settings {
        key_path::check_command(
            settings,
            account.as_ref(),
            listed.as_ref().filter(|_| account.is_some()),
            &mut steps,
        );
    }
    steps.0
}

/// Whether sshd leaves the account checks to PAM. su and sudo always do.
fn uses_pam(settings: Option<&Effective>) -> bool {
    settings.is_none_or(|settings| settings.get("usepam") == "yes")
}
