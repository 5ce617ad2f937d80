use bstr::ByteSlice;

use super::sshd_hook::drop_in;
use crate::system::sshd::KEY_COMMAND;
use crate::system::sshd_config::{self, effective};
use crate::system::sshd_process::Sshd;

/// The settings in our drop-in, for an sshd that has this main file and these options.
fn settings_for(main: &str, options: &[&str], keeps: bool) -> anyhow::Result<String> {
    let options = options.iter().map(|&it| it.into()).collect();
    let sshd = Sshd { pid: None, file: Some("/main".into()), options };
    let present = sshd_config::settings(&sshd, &[("/main", main.as_bytes())]).unwrap();
    let text =
        drop_in(&present, "/ours", "nobody", effective(&present, KEY_COMMAND).filter(|_| keeps))?;
    Ok(Vec::from_iter(text.lines().skip(1).map(|line| line.to_str_lossy())).join("; "))
}

#[test]
fn the_drop_in_beats_match_all_and_the_command_line_and_spares_the_sites_other_blocks() {
    let our_settings = |main: &str| settings_for(main, &[], false);
    let usual = "AuthorizedKeysCommand /ours -- %u; AuthorizedKeysCommandUser nobody";
    let user = "AuthorizedKeysCommandUser daemon\n";
    let block = "Match User a\nAuthorizedKeysCommand /theirs\n";
    let all = "Match all\nAuthorizedKeysCommand /theirs\n";
    assert_eq!(our_settings(user).unwrap(), usual);
    assert_eq!(our_settings(all).unwrap(), format!("Match all; {usual}"));
    assert_eq!(
        settings_for("", &["AuthorizedKeysCommand=/theirs"], false).unwrap(),
        format!("Match all; {usual}")
    );
    assert_eq!(our_settings(&[user, block].concat()).unwrap(), usual.replace("nobody", "daemon"));
    assert!(our_settings(&[block, all].concat()).is_err());
}

#[test]
fn a_command_that_is_kept_has_the_arguments_and_the_user_that_it_had() {
    for (theirs, kept) in [("/theirs", "/theirs %u"), ("/theirs 'a b' %f ", "/theirs 'a b' %f")] {
        let main = format!("AuthorizedKeysCommand {theirs}\nAuthorizedKeysCommandUser daemon\n");
        assert_eq!(
            settings_for(&main, &[], true).unwrap(),
            format!(
                "AuthorizedKeysCommand /ours --username %u --uid %U --else {kept}; AuthorizedKeysCommandUser daemon"
            )
        );
    }
}
