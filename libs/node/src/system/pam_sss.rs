//! Taking `pam_sss` out of PAM, and putting it back. Another line stands in for each, so that every jump lands
//! where it did, and has the old one in its comment.

use std::fs;

use anyhow::{Context, Result, ensure};
use bstr::{B, ByteSlice};

use super::authselect;
use super::pam::FOLDER;
use crate::fs::changes::Changes;

const MARK: &str = " # nsscachectl --without-sss: ";

pub fn plan(changes: &mut Changes, is_out: bool) -> Result<()> {
    let files = fs::read_dir(FOLDER).into_iter().flatten().flatten().map(|it| it.path());
    let mut paths = Vec::from_iter(
        files.filter(|it| it.is_file()).filter_map(|it| it.to_str().map(String::from)),
    );
    paths.sort();
    for path in paths {
        changes.rewrite(&path, |old| {
            let lines = old
                .lines_with_terminator()
                .map(|it| if is_out { without(it) } else { Ok(restored(it).into()) });
            let new = lines.collect::<Result<Vec<_>>>()?.concat();
            if new != old && authselect::owns(&path) {
                return if is_out {
                    Err(authselect::pam_refusal(old, &new))
                } else {
                    Ok(old.into())
                };
            }
            Ok(new)
        })?;
    }
    Ok(())
}

fn without(line: &[u8]) -> Result<Vec<u8>> {
    let code = line.split_str("#").next().unwrap_or_default();
    let words = || code.fields_with(char::is_whitespace);
    let is_sss =
        |word: &&[u8]| word.ends_with_str("pam_sss.so") || word.ends_with_str("pam_sss_gss.so");
    let Some(at) = words().position(|it| is_sss(&it)) else { return Ok(line.into()) };
    ensure!(
        !code.trim_ascii_end().ends_with(b"\\"),
        "a line of pam_sss goes on in the next; join the two"
    );
    let start = Vec::from_iter(words().take(at));
    let kind = start.first().context("a line of pam_sss has no type")?;
    let new = match &kind.to_ascii_lowercase()[..] {
        // Were it ignored, any other module's success would let her in with no password.
        b"auth" | b"-auth" | b"password" | b"-password" => {
            let spares_others =
                code.contains_str("user_unknown") || code.contains_str("ignore_unknown_user");
            ensure!(
                !spares_others,
                "a line of pam_sss lets other users pass, and what stands in would refuse root; take it out by hand"
            );
            [&start.join(&b' '), B(" pam_deny.so")].concat()
        }
        _ => [kind, B(" [default=ignore] pam_permit.so")].concat(),
    };
    Ok([&new, B(MARK), line].concat())
}

fn restored(line: &[u8]) -> &[u8] {
    line.split_once_str(MARK).map_or(line, |(_, old)| old)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stands_in_admits_nobody_and_gives_the_line_back() {
        for (old, start) in [
            (
                "auth\t[success=1 default=ignore]\tpam_sss.so use_first_pass\n",
                "auth [success=1 default=ignore] pam_deny.so #",
            ),
            ("-AUTH required /lib/pam_sss.so # site\r\n", "-AUTH required pam_deny.so #"),
            ("account sufficient pam_sss.so", "account [default=ignore] pam_permit.so #"),
            ("# auth required pam_sss.so\n", "# auth"),
        ] {
            let new = without(old.as_bytes()).unwrap();
            assert!(
                new.starts_with(start.as_bytes()) && without(&new).unwrap() == new,
                "{}",
                new.as_bstr()
            );
            assert_eq!(restored(&new), old.as_bytes());
        }
        assert!(without(b"auth required pam_sss.so ignore_unknown_user\n").is_err());
    }
}
