//! Our lines of `ssh_config`. Nothing in them may mean more to ssh or to a shell than it says.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::profile::{CERTIFICATE, KEY, USER};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

fn has_only(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || others.contains(it))
}

pub fn parse_pattern(text: &str) -> Result<String> {
    ensure!(
        has_only(text.trim(), ".-_:*?!"),
        "it is no host's name, nor a pattern with `*`, `?` and `!`"
    );
    Ok(text.trim().into())
}

/// Windows' ssh cannot run a path in quotes.
pub fn runnable(program: &Path) -> Option<String> {
    slashed(program).filter(|it| has_only(it, "/:._-+"))
}

/// ssh runs the program before it reads the rest, so that can make all three files.
pub fn block(hosts: &[String], program: &str, name: &str, folder: &Path) -> Result<String> {
    let (hosts, folder) = (hosts.join(","), quotable(folder)?);
    Ok(format!(
        "# Written by `nsscache-ssh setup`.\n\
         Match originalhost {hosts} exec \"{program} renew --name {name}\"\n  \
         IdentityFile \"{folder}/{KEY}\"\n  \
         CertificateFile \"{folder}/{CERTIFICATE}\"\n  \
         IdentitiesOnly yes\n  \
         Include \"{folder}/{USER}\"\n"
    ))
}

/// One line serves every profile.
pub fn include_line(folder: &Path) -> Result<String> {
    Ok(format!("Include \"{}/*/config\"", quotable(folder.parent().unwrap_or(folder))?))
}

/// The name comes from the server. With one that ssh would expand, she has to type it.
pub fn user_line(name: &str) -> String {
    let is_plain = has_only(name, "._-@+") && !name.starts_with('-');
    if is_plain { format!("User {name}\n") } else { String::new() }
}

/// Below a `Host` line it would hold only for that host. It is `None` if the text has the line already.
pub fn with_line_first(old: &[u8], line: &str) -> Result<Option<Vec<u8>>> {
    ensure!(!old.contains(&0), "it is not UTF-8");
    let rest = old.strip_prefix(BYTE_ORDER_MARK).unwrap_or(old);
    let starts_a_block = |line: &[u8]| {
        let word = line.split(|byte| b" \t=".contains(byte)).next().unwrap_or_default();
        word.eq_ignore_ascii_case(b"host") || word.eq_ignore_ascii_case(b"match")
    };
    let lines = rest.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    if lines.take_while(|it| !starts_a_block(it)).any(|it| it == line.as_bytes()) {
        return Ok(None);
    }
    let end: &[u8] = if rest.contains(&b'\r') { b"\r\n" } else { b"\n" };
    Ok(Some([&old[..old.len() - rest.len()], line.as_bytes(), end, rest].concat()))
}

fn slashed(path: &Path) -> Option<String> {
    Some(path.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
}

fn quotable(path: &Path) -> Result<String> {
    let is_special = |it: char| it.is_control() || "\"\\%$*?[".contains(it);
    let text = slashed(path).filter(|it| !it.contains(is_special));
    text.with_context(|| {
        format!("ssh's settings cannot name {}, for a character in it", path.display())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn her_own_settings_stay_as_they_were_saved() {
        let with = |old: &str| {
            with_line_first(old.as_bytes(), "Include x")
                .unwrap()
                .map(|it| String::from_utf8(it).unwrap())
        };
        assert_eq!(with("").unwrap(), "Include x\n");
        assert_eq!(with("Host a\n  Port 1").unwrap(), "Include x\nHost a\n  Port 1");
        assert_eq!(with("\u{feff}Host a\r\n").unwrap(), "\u{feff}Include x\r\nHost a\r\n");
        assert_eq!([with("\u{feff}Include x\r\n"), with("# mine\n Include x")], [None, None]);
        assert_eq!(with("HOST=a\nInclude x\n").unwrap(), "Include x\nHOST=a\nInclude x\n");
        assert!(with_line_first(b"\xff\xfeH\0o\0", "Include x").is_err());
    }

    #[test]
    fn no_name_or_path_becomes_a_setting_or_a_command() {
        assert_eq!(user_line("ann.lee@ad"), "User ann.lee@ad\n");
        assert_eq!(["a\nProxyCommand x", "-oX", "%h", "${A}", "a b", ""].map(user_line), [""; 6]);
        assert!(["a\" exec \"x", "a b", "", "#"].iter().all(|it| parse_pattern(it).is_err()));
        assert_eq!(runnable("/my tools/p".as_ref()), None);
        let block = |folder: &str| block(&["a".into()], "p", "n", folder.as_ref());
        assert!(block("/home/a b").is_ok() && block("/home/%h").is_err());
    }
}
