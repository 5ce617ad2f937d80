//! The sshd that is running, and how it was started. Its command line beats its files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nix::unistd::Pid;

use super::vendor;

pub const MAIN: &str = "/etc/ssh/sshd_config";
const PID_FILE: &str = "/run/sshd.pid";

/// The flags of sshd that take a value.
const WITH_VALUE: &[u8] = b"CEbcfghkopu";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sshd {
    pub pid: Option<Pid>,
    /// The value of `-f`.
    pub file: Option<PathBuf>,
    /// Those of `-o`, and of `-p` as a setting.
    pub options: Vec<BString>,
}

impl Sshd {
    /// Of several, it is the one with the usual file. With none, it is one that would be started plainly.
    pub fn find() -> Self {
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = pids.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let rank = |it: &Self| (it.file.as_ref().is_some_and(|it| it != Path::new(MAIN)), it.pid);
        pids.filter_map(Self::listening_as).min_by_key(rank).unwrap_or_default()
    }

    pub fn config(&self) -> PathBuf {
        self.file.clone().unwrap_or_else(|| vendor::in_force(MAIN))
    }

    fn listening_as(pid: i32) -> Option<Self> {
        let read = |name| fs::read(format!("/proc/{pid}/{name}")).ok();
        (read("comm")? == b"sshd\n" && is_of_this_machine(pid)).then_some(())?;
        // Any user can give a process that name.
        read("status")?.contains_str("\nUid:\t0\t0\t").then_some(())?;
        Some(Self { pid: Some(Pid::from_raw(pid)), ..Self::parse(&read("cmdline")?)? })
    }

    /// It is `None` for a process that serves one connection.
    fn parse(command_line: &[u8]) -> Option<Self> {
        // From OpenSSH 8.2 on, the listener has its arguments in its title, with blanks between them.
        let title = command_line.strip_prefix(b"sshd: ");
        let (line, separator) = match title {
            Some(title) => (arguments_in(title)?, " "),
            None => (command_line.trim_end_with(|it| it == '\0'), "\0"),
        };
        let words = Vec::from_iter(line.split_str(separator).skip(1));
        let (mut sshd, mut rest) = (Self::default(), &words[..]);
        while let Some(word) = rest.split_off_first() {
            let letters = word.strip_prefix(b"-").unwrap_or_default();
            let (switches, flag) =
                letters.split_at(letters.find_byteset(WITH_VALUE).unwrap_or(letters.len()));
            switches.find_byteset("iRtTG").is_none().then_some(())?;
            let Some((flag, value)) = flag.split_first() else { continue };
            let mut value =
                Vec::from(if value.is_empty() { *rest.split_off_first()? } else { value });
            while title.is_some() && *flag == b'o' && !rest.is_empty() && !starts_a_flag(rest) {
                value.extend([b" ", *rest.split_off_first()?].concat());
            }
            match flag {
                b'f' => sshd.file = Some(Path::new("/").join(OsStr::from_bytes(&value))),
                b'o' => sshd.options.push(value.into()),
                b'p' => sshd.options.push([b"Port ", &value[..]].concat().into()),
                _ => {}
            }
        }
        Some(sshd)
    }
}

/// The title of a connection starts with the name that its user has typed, and has another end.
fn arguments_in(title: &[u8]) -> Option<&[u8]> {
    let (arguments, rest) = title.rsplit_once_str(" [listener]")?;
    let is_listener = rest.trim_end_with(|it| it == '\0' || it == ' ').ends_with(b" startups");
    (is_listener && arguments.starts_with(b"/")).then_some(arguments)
}

/// A title does not show where a setting ends, and a key command has flags of its own.
/// sshd takes nothing but flags, so only more of them can follow one of its own.
fn starts_a_flag(words: &[&[u8]]) -> bool {
    let [[b'-', letters @ ..], rest @ ..] = words else { return false };
    let are_flags = |words: &[&[u8]]| words.is_empty() || starts_a_flag(words);
    let [flag, value @ ..] = letters.trim_start_with(|it| "46Deq".contains(it)) else {
        return !letters.is_empty() && are_flags(rest);
    };
    let (value, rest) = match rest {
        [next, rest @ ..] if value.is_empty() => (*next, rest),
        _ => (value, rest),
    };
    match (flag, value) {
        (b'o', [first, ..]) => first.is_ascii_alphabetic(),
        (b'E' | b'c' | b'f' | b'h', [b'/', ..]) => are_flags(rest),
        (b'g' | b'p' | b'u', [first, ..]) => first.is_ascii_digit() && are_flags(rest),
        _ => false,
    }
}

/// A container's sshd shows here too, and so does the host's in a chroot. A confined unit may not look.
fn is_of_this_machine(pid: i32) -> bool {
    let id = |path: &str| fs::metadata(path).map(|it| (it.dev(), it.ino()));
    match id(&format!("/proc/{pid}/root/etc")) {
        Ok(theirs) => id("/etc").is_ok_and(|ours| ours == theirs),
        Err(_) => fs::read_to_string(PID_FILE).is_ok_and(|it| it.trim().parse() == Ok(pid)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_are_found_in_a_title_and_in_plain_arguments() {
        let command = "AuthorizedKeysCommand /keys -D -f /etc/keys -p 389 -u %u -f %f --all";
        let title = format!(
            "sshd: /usr/sbin/sshd -D -o {command} -oUsePAM=no -Dep 2222 -f /etc/own [listener] 0 of 10-100 startups\0\0"
        );
        let plain =
            format!("/usr/sbin/sshd\0-D\0-o\0{command}\0-oUsePAM=no\0-Dep\x002222\0-f/etc/own\0");
        let options = [command, "UsePAM=no", "Port 2222"].map(BString::from).into();
        let expected = Some(Sshd { pid: None, file: Some("/etc/own".into()), options });
        assert_eq!(
            [title, plain].map(|it| Sshd::parse(it.as_bytes())),
            [expected.clone(), expected]
        );
    }

    #[test]
    fn a_process_that_serves_one_connection_is_no_listener() {
        for line in [
            "sshd: ann [priv]\0",
            "sshd: root@pts/0\0",
            "sshd: /x -f/y [listener] 0 of 1-1 startups [priv]\0",
            "/usr/sbin/sshd\0-D\0-R\0",
            "sshd\0-i\0",
        ] {
            assert_eq!(Sshd::parse(line.as_bytes()), None, "{line}");
        }
    }
}
