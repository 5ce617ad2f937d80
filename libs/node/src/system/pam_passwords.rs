//! Making PAM ask `nsscache-password` before `pam_unix`.
//!
//! A right password goes on from where a right one for `pam_unix` would, and a wrong one goes to `pam_unix`. So
//! the site's lockouts and second factors hold as they are. No jump passes over our lines, so none has to change.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::authselect;
use super::pam::FOLDER;
use crate::fs::changes::Changes;

/// Debian's and SUSE's shared stack, and RHEL's two.
const STACKS: [&str; 3] = ["common-auth", "system-auth", "password-auth"];

const MARK: &str = " # nsscachectl passwords";

/// These check a directory's passwords. A line that stands in for `pam_sss` names it in its comment.
const OF_DIRECTORIES: [&str; 4] = ["pam_sss.so", "pam_krb5.so", "pam_ldap.so", "pam_winbind.so"];

/// These only tell local accounts from the others.
const SORTING: [&str; 3] = ["pam_localuser.so", "pam_usertype.so", "pam_succeed_if.so uid >"];

struct Rule {
    /// Its position among the file's lines.
    line: usize,
    /// In lower case, without its brackets.
    control: String,
    module: String,
    is_of_a_directory: bool,
    only_sorts: bool,
}

/// With no `command`, our lines go.
pub fn plan(changes: &mut Changes, command: Option<&str>) -> Result<()> {
    let paths = Vec::from_iter(
        STACKS.iter().map(|it| format!("{FOLDER}/{it}")).filter(|it| Path::new(it).exists()),
    );
    ensure!(command.is_none() || !paths.is_empty(), "{FOLDER} has none of {}", STACKS.join(", "));
    for path in paths {
        changes.rewrite(&path, |old| {
            let new = edited(old, command)?;
            if new != old && authselect::owns(&path) {
                return command.map_or(Ok(old.into()), |_| Err(authselect::pam_refusal(old, &new)));
            }
            Ok(new)
        })?;
    }
    Ok(())
}

fn edited(text: &[u8], command: Option<&str>) -> Result<Vec<u8>> {
    let mut lines = Vec::from_iter(
        text.lines_with_terminator().filter(|it| !it.trim_ascii_end().ends_with_str(MARK)),
    );
    let Some(command) = command else { return Ok(lines.concat()) };
    let rules =
        Vec::from_iter(lines.iter().enumerate().filter_map(|(at, line)| Rule::parse(at, line)));
    let unix = rules.iter().position(|it| it.module.ends_with("pam_unix.so"));
    let unix = unix.context("no `auth` line has pam_unix.so, to go by")?;
    let mut first = unix;
    while let Some(earlier) =
        (0..first).find(|&at| rules[at].jumps().any(|count| at + count >= first))
    {
        first = earlier;
    }
    // Directory users have had to pass what stands before the module that has checked their passwords so far.
    let goes_on = ["required", "requisite", "ok"].contains(&rules[unix].on_success());
    let last = rules
        .iter()
        .rposition(|it| it.is_of_a_directory)
        .filter(|_| !goes_on)
        .unwrap_or(unix)
        .max(unix);
    let matters = |&(at, it): &(usize, &Rule)| {
        let diverts = at < unix && it.jumps().next().is_some();
        at != unix && !it.is_of_a_directory && !it.only_sorts && (diverts || it.can_refuse())
    };
    if let Some((_, Rule { line, .. })) =
        rules.iter().enumerate().take(last).skip(first).find(matters)
    {
        bail!("a directory password would pass over line {}, which can refuse a user", line + 1);
    }
    let onward = match rules[unix].on_success() {
        "sufficient" | "done" => "sufficient".into(),
        "required" | "requisite" | "ok" => format!("[default={}]", unix - first + 1),
        other => format!(
            "[default={}]",
            unix - first + 1 + other.parse::<usize>().context("pam_unix.so decides nothing")?
        ),
    };
    // pam_exec cannot set credentials, and a jump admits nobody, so pam_permit does both.
    let ours = [
        "[success=3 default=ignore] pam_localuser.so".into(),
        format!("[success=ignore default=2] pam_exec.so quiet seteuid expose_authtok {command}"),
        "optional pam_permit.so".into(),
        format!("{onward} pam_permit.so"),
    ];
    let ours = String::from_iter(ours.map(|it: String| format!("auth {it}{MARK}\n")));
    lines.insert(rules[first].line, ours.as_bytes());
    Ok(lines.concat())
}

impl Rule {
    fn parse(line: usize, text: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(
            text.to_str_lossy()
                .split_whitespace()
                .filter(|it| !it.starts_with("quiet"))
                .map(String::from),
        )
        .join(" ");
        let [is_of_a_directory, only_sorts] =
            [&OF_DIRECTORIES[..], &SORTING].map(|all| all.iter().any(|it| words.contains(it)));
        let text = text.split_str("#").next()?.to_str_lossy().to_lowercase();
        let (kind, rest) = text.trim().split_once(char::is_whitespace)?;
        if kind == "@include" {
            return Some(Self {
                line,
                control: kind.into(),
                module: String::new(),
                is_of_a_directory,
                only_sorts,
            });
        }
        let rest = Some(rest.trim_start()).filter(|_| kind.trim_start_matches('-') == "auth")?;
        let (control, rest) = rest
            .strip_prefix('[')
            .map_or(rest.split_once(char::is_whitespace), |it| it.split_once(']'))?;
        Some(Self {
            line,
            control: control.into(),
            module: rest.split_whitespace().next()?.into(),
            is_of_a_directory,
            only_sorts,
        })
    }

    fn actions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.control.split_whitespace().map(|it| it.split_once('=').unwrap_or(("default", it)))
    }

    fn jumps(&self) -> impl Iterator<Item = usize> {
        self.actions().filter_map(|it| it.1.parse().ok())
    }

    /// An outcome for which a bracket says nothing is a failure.
    fn can_refuse(&self) -> bool {
        self.actions().all(|it| it.0 != "default")
            || self.actions().any(|it| {
                ["required", "requisite", "bad", "die", "include", "substack", "@include"]
                    .contains(&it.1)
            })
    }

    fn on_success(&self) -> &str {
        let action = |outcome| self.actions().find(|it| it.0 == outcome);
        action("success").or(action("default")).unwrap_or_default().1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of our first line, and the control of our last.
    fn placed(rules: &[&str]) -> Result<(usize, String)> {
        let old = String::from_iter(rules.iter().map(|it| format!("auth\t{it}\n")));
        let new = String::from_utf8(edited(old.as_bytes(), Some("/p"))?)?;
        assert_eq!(edited(new.as_bytes(), Some("/p"))?, new.as_bytes());
        assert_eq!(edited(new.as_bytes(), None)?, old.as_bytes());
        let first = new.lines().position(|it| it.ends_with(MARK)).unwrap();
        Ok((first + 1, new.lines().nth(first + 3).unwrap().split(' ').nth(1).unwrap().into()))
    }

    #[test]
    fn a_right_password_goes_on_from_where_pam_unix_would() {
        let end = ["requisite pam_deny.so", "required pam_permit.so"];
        for (start, line, onward) in [
            (&["[success=1 default=ignore] pam_unix.so nullok"][..], 1, "[default=2]"),
            (
                &[
                    "requisite pam_faillock.so preauth",
                    "[success=2 default=ignore] pam_unix.so",
                    "[default=die] pam_faillock.so",
                ],
                2,
                "[default=3]",
            ),
            (
                &[
                    "[success=2 default=ignore] pam_krb5.so",
                    "[success=1 default=ignore] pam_unix.so",
                ],
                1,
                "[default=3]",
            ),
            (
                &[
                    "required pam_env.so",
                    "[default=1 ignore=ignore success=ok] pam_usertype.so",
                    "[default=1 success=ok] pam_localuser.so",
                    "sufficient pam_unix.so",
                ],
                2,
                "sufficient",
            ),
            (&["required pam_env.so", "required /lib/security/pam_unix.so"], 2, "[default=1]"),
        ] {
            assert_eq!(
                placed(&[start, &end].concat()).unwrap(),
                (line, onward.into()),
                "{start:?}"
            );
        }
    }

    #[test]
    fn no_line_that_can_refuse_is_passed_over() {
        for line in ["required pam_oath.so", "[success=ok] pam_oath.so", "substack factors"] {
            let refusal =
                placed(&["[success=2 default=ignore] pam_krb5.so", line, "sufficient pam_unix.so"]);
            assert!(refusal.unwrap_err().to_string().contains("line 2"), "{line}");
        }
        for rules in [
            ["sufficient pam_unix.so", "required pam_oath.so", "sufficient pam_sss.so"],
            [
                "required pam_env.so",
                "[success=1 default=ignore] pam_succeed_if.so user ingroup otp",
                "sufficient pam_unix.so",
            ],
        ] {
            assert!(placed(&rules).unwrap_err().to_string().contains("line 2"), "{rules:?}");
        }
        assert!(
            placed(&[
                "sufficient pam_unix.so",
                "requisite pam_succeed_if.so uid >= 1000 quiet_success",
                "sufficient pam_sss.so"
            ])
            .is_ok()
        );
        assert!(
            placed(&["optional pam_unix.so"]).is_err()
                && placed(&["required pam_ldap.so"]).is_err()
        );
    }
}
