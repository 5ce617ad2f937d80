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
use nsscache_common::{Escaped, shown};

use super::record::{HEADING, Record};
use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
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
    let is_in_drop_in = |setting: &Setting| setting.file == Path::new(DROP_IN);
    for setting in
        present.iter().filter(|setting| setting.keyword == KEY_COMMAND && setting.is_conditional())
    {
        notes.tell(&format!(
            "{}: this Match block keeps its own AuthorizedKeysCommand",
            place(setting)
        ));
    }
    match effective(&present, KEY_COMMAND)
        .filter(|setting| !is_in_drop_in(setting) && setting.words != ["none"])
    {
        Some(own) if is_our_command(&own.words) => {
            notes.tell(&format!(
                "{}: sshd already runs {}, and that line stays",
                place(own),
                programs::KEY_COMMAND
            ));
            return Ok(());
        }
        Some(other) if !force => bail!(
            "{}: sshd already has another AuthorizedKeysCommand; --force overrides it",
            place(other)
        ),
        _ => {}
    }

    let command = programs::plain_key_command()?;
    // A Match block's command relies on the site's user, so then ours has to share it.
    let is_sites_user = |setting: &Setting| {
        setting.keyword == KEY_COMMAND_USER && !setting.is_conditional() && !is_in_drop_in(setting)
    };
    let has_own_blocks =
        present.iter().any(|setting| setting.keyword == KEY_COMMAND && setting.is_conditional());
    let sites_user = present.iter().find(|setting| has_own_blocks && is_sites_user(setting));
    let user =
        sites_user.and_then(|setting| setting.words.first()).map_or(B(command_user), |user| user);
    let is_overridden = |keyword| {
        present
            .iter()
            .any(|it| it.keyword == keyword && it.block == Block::All && !is_in_drop_in(it))
    };
    // Only an earlier block beats a `Match all`, and ours would beat the site's other blocks too.
    let needs_block =
        is_overridden(KEY_COMMAND) || (is_overridden(KEY_COMMAND_USER) && !has_own_blocks);
    if let Some(other) = effective(&present, KEY_COMMAND).filter(|_| needs_block && has_own_blocks)
    {
        bail!(
            "{}: this line under `Match all` cannot be overridden without the other Match blocks; remove it",
            place(other)
        );
    }
    let block = if needs_block { "Match all\n" } else { "" };
    let settings =
        format!("{block}AuthorizedKeysCommand {command} -- %u\nAuthorizedKeysCommandUser ");
    let drop_in = [HEADING, B(&settings), user, b"\n"].concat();
    let main = main_without_include()?.unwrap_or_default();
    let drafted = sshd_config::settings(&[(MAIN, &main), (DROP_IN, &drop_in)])?;
    let is_ours = |setting: &Setting| {
        is_in_drop_in(setting) || (has_own_blocks && setting.block == Block::All)
    };
    let comes_first = effective(&drafted, KEY_COMMAND).is_some_and(is_in_drop_in)
        && effective(&drafted, KEY_COMMAND_USER).is_some_and(is_ours);
    changes.own(DROP_IN, Some(drop_in), 0o644)?;
    changes.edit(
        MAIN,
        Some(if comes_first { main } else { [B(&INCLUDE.join("\n")), b"\n", &main].concat() }),
    )
}

pub(super) fn plan_removing(changes: &mut Changes, record: &Record) -> Result<()> {
    changes.edit(MAIN, main_without_include()?)?;
    if record.owns(DROP_IN)? { changes.own(DROP_IN, None, 0) } else { Ok(()) }
}

pub fn is_touched_by(changes: &Changes) -> bool {
    changes.touches(MAIN) || changes.touches(DROP_IN)
}

pub fn is_our_command(words: &[BString]) -> bool {
    let program = words.first().map(|path| OsStr::from_bytes(path));
    let program = program.map(|path| fs::canonicalize(path).unwrap_or(path.into()));
    program.is_some_and(|program| program.ends_with(programs::KEY_COMMAND))
}

/// `sshd -t` on the planned drop-in and the site's settings together, before either is touched.
pub fn check_draft(changes: &Changes, scratch: &Path) -> Result<()> {
    let (draft, drop_in) = (scratch.join("sshd_config"), scratch.join("drop-in"));
    fs::write(&drop_in, changes.new_content(DROP_IN).unwrap_or_default())?;
    fs::write(
        &draft,
        [b"Include \"", drop_in.as_os_str().as_bytes(), b"\"\nInclude ", B(MAIN), b"\n"].concat(),
    )?;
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

fn place(setting: &Setting) -> String {
    format!("{}:{}", shown(&setting.file), setting.line)
}
