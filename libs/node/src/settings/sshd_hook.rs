//! Making sshd run our key command, without editing any setting of the site's.
//!
//! sshd takes the first value that it reads. So our drop-in only has to come first, and another
//! command is back in force as soon as the drop-in goes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use bstr::{B, BString, ByteSlice};
use nsscache_common::Escaped;

use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::state::enabled::{Enabled, HEADING};
use crate::system::programs;
use crate::system::sshd::{self, Effective, KEY_COMMAND, KEY_COMMAND_USER};
use crate::system::sshd_config::{self, Block, MAIN, Setting, effective};

pub const DROP_IN: &str = "/etc/ssh/sshd_config.d/00-nsscache.conf";

/// Tops the main file where its own `Include` is missing or comes too late.
const INCLUDE: [&str; 2] = [
    "# The next line belongs to `nsscachectl enable`.",
    "Include /etc/ssh/sshd_config.d/00-nsscache.conf",
];

pub(super) fn plan_adding(
    changes: &mut Changes,
    command_user: &str,
    force: bool,
    notes: &dyn Notes,
) -> Result<()> {
    let present = sshd_config::settings(&[])?;
    for setting in present.iter().filter(|setting| is_command_of_a_block(setting)) {
        let place = setting.place();
        notes.tell(&format!("{place}: this Match block keeps its own AuthorizedKeysCommand"));
    }
    let sites_command = effective(&present, KEY_COMMAND);
    if let Some(found) = sites_command.filter(|it| !is_in_drop_in(it) && it.words != ["none"]) {
        let (place, ours) = (found.place(), programs::KEY_COMMAND);
        if is_our_command(&found.words) {
            notes.tell(&format!("{place}: sshd already runs {ours}, and that line stays"));
            return Ok(());
        }
        ensure!(
            force,
            "{place}: sshd already has another AuthorizedKeysCommand; --force overrides it"
        );
    }
    let drop_in = drop_in(&present, &programs::plain_key_command()?, command_user)?;
    let mut main = main_without_include()?.unwrap_or_default();
    if !is_in_force(&sshd_config::settings(&[(MAIN, &main), (DROP_IN, &drop_in)])?) {
        main = [B(&INCLUDE.join("\n")), b"\n", &main].concat();
    }
    changes.write_as_root(DROP_IN, drop_in, 0o644)?;
    changes.edit(MAIN, Some(main))
}

/// Returns the text of our drop-in, for an sshd that has the `present` settings.
pub(super) fn drop_in(present: &[Setting], command: &str, command_user: &str) -> Result<Vec<u8>> {
    let of_site = |keyword: &'static str| {
        present.iter().filter(move |setting| setting.keyword == keyword && !is_in_drop_in(setting))
    };
    // A Match block's command relies on the site's user, so then ours has to share it.
    let has_blocks = present.iter().any(is_command_of_a_block);
    let sites_user = of_site(KEY_COMMAND_USER).find(|it| has_blocks && !it.is_conditional());
    let user = sites_user.and_then(|it| it.words.first()).map_or(B(command_user), |user| user);
    // Only an earlier block beats a `Match all`, and ours would beat the site's other blocks too.
    let is_overridden = |keyword| of_site(keyword).any(|setting| setting.block == Block::All);
    let needs_block =
        is_overridden(KEY_COMMAND) || (is_overridden(KEY_COMMAND_USER) && !has_blocks);
    if let Some(other) = effective(present, KEY_COMMAND).filter(|_| needs_block && has_blocks) {
        bail!(
            "{}: this line under `Match all` cannot be overridden without the other Match blocks; remove it",
            other.place()
        );
    }
    let block = if needs_block { "Match all\n" } else { "" };
    let settings =
        format!("{block}AuthorizedKeysCommand {command} -- %u\nAuthorizedKeysCommandUser ");
    Ok([HEADING, B(&settings), user, b"\n"].concat())
}

/// Whether sshd would take the command and its user from our drop-in.
fn is_in_force(settings: &[Setting]) -> bool {
    let has_blocks = settings.iter().any(is_command_of_a_block);
    let is_our_user = |it: &Setting| is_in_drop_in(it) || (has_blocks && it.block == Block::All);
    effective(settings, KEY_COMMAND).is_some_and(is_in_drop_in)
        && effective(settings, KEY_COMMAND_USER).is_some_and(is_our_user)
}

fn is_in_drop_in(setting: &Setting) -> bool {
    setting.file == Path::new(DROP_IN)
}

fn is_command_of_a_block(setting: &Setting) -> bool {
    setting.keyword == KEY_COMMAND && setting.is_conditional()
}

pub(super) fn plan_removing(changes: &mut Changes, enabled: &Enabled) -> Result<()> {
    changes.edit(MAIN, main_without_include()?)?;
    enabled.plan_removing(changes, &[DROP_IN])
}

pub fn is_touched_by(changes: &Changes) -> bool {
    changes.touches(MAIN) || changes.touches(DROP_IN)
}

pub fn is_our_command(words: &[BString]) -> bool {
    let program = words.first().map(|path| OsStr::from_bytes(path));
    let program = program.map(|path| fs::canonicalize(path).unwrap_or(path.into()));
    program.is_some_and(|program| program.ends_with(programs::KEY_COMMAND))
}

/// Runs `sshd -t` on the planned drop-in and the site's settings, before either is touched.
pub fn check_draft(changes: &Changes) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [draft, drop_in] = ["sshd_config", "drop-in"].map(|name| scratch.path().join(name));
    fs::write(&drop_in, changes.new_content(DROP_IN).unwrap_or_default())?;
    let drop_in = drop_in.as_os_str().as_bytes();
    fs::write(&draft, [b"Include \"", drop_in, b"\"\nInclude ", B(MAIN), b"\n"].concat())?;
    sshd::check(&draft)
}

pub fn check_installed() -> Result<()> {
    let command = Effective::read(None)?.get(KEY_COMMAND).to_owned();
    ensure!(
        is_our_command(&sshd_config::words(&command)),
        "sshd would still run \"{}\" for keys",
        Escaped(&command)
    );
    Ok(())
}

fn main_without_include() -> Result<Option<Vec<u8>>> {
    let without = |main: Vec<u8>| {
        let lines: Vec<_> = main.lines_with_terminator().collect();
        // Without our comment above it, the same line is the site's.
        let is_ours = |at: usize| {
            lines
                .get(at..at + 2)
                .is_some_and(|pair| pair.iter().map(|line| line.trim_ascii()).eq(INCLUDE.map(B)))
        };
        (0..lines.len())
            .filter(|&at| !is_ours(at) && !at.checked_sub(1).is_some_and(is_ours))
            .flat_map(|at| lines[at].bytes())
            .collect()
    };
    Ok(read_if_present(Path::new(MAIN))?.map(without))
}
