use bstr::ByteSlice;

use super::sshd_hook::drop_in;
use crate::system::sshd_config::{self, MAIN};

/// The settings in our drop-in, for an sshd that has this main file.
fn our_settings(main: &str) -> anyhow::Result<String> {
    let present = sshd_config::settings(&[(MAIN, main.as_bytes())]).unwrap();
    let text = drop_in(&present, "/ours", "nobody")?;
    Ok(Vec::from_iter(text.lines().skip(1).map(|line| line.to_str_lossy())).join("; "))
}

#[test]
fn the_drop_in_beats_match_all_and_spares_the_sites_other_blocks() {
    let usual = "AuthorizedKeysCommand /ours -- %u; AuthorizedKeysCommandUser nobody";
    let user = "AuthorizedKeysCommandUser daemon\n";
    let block = "Match User a\nAuthorizedKeysCommand /theirs\n";
    let all = "Match all\nAuthorizedKeysCommand /theirs\n";
    assert_eq!(our_settings(user).unwrap(), usual);
    assert_eq!(our_settings(all).unwrap(), format!("Match all; {usual}"));
    assert_eq!(our_settings(&[user, block].concat()).unwrap(), usual.replace("nobody", "daemon"));
    assert!(our_settings(&[block, all].concat()).is_err());
}
