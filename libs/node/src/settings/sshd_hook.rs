//! Making sshd run our key command, without editing any setting of the site's.
//!
//! sshd takes the first value that it reads. So our drop-in only has to come first, and another
//! command is sshd's again as soon as the drop-in goes. Meanwhile ours can ask it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bstr::{B, BString, ByteSlice};
use nsscache_common::{Escaped, shown};

use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::state::enabled::{Bytes, Enabled, HEADING};
use crate::system::sshd::{self, Effective, KEY_COMMAND, KEY_COMMAND_USER};
use crate::system::sshd_config::{self, Block, Setting, effective};
use crate::system::sshd_process::{MAIN, Sshd};
use crate::system::{programs, vendor};
use crate::{Notes, Warnings};

pub const DROP_IN: &str = "/etc/ssh/sshd_config.d/00-nsscache.conf";

/// Tops the main file where its own `Include` is missing or comes too late.
const INCLUDE: [&str; 2] = [
    "# The next line belongs to `nsscachectl enable`.",
    "Include /etc/ssh/sshd_config.d/00-nsscache.conf",
];

/// It stands for the distribution's file in one that we have made, and stays once the site adds to that.
const VENDORS: &[u8] = b"Include /usr/etc/ssh/sshd_config\n";

/// After this flag, our command has the site's.
pub const ELSE: &str = "--else";

/// The sshd that is running, as it is once `/etc` has the settings. One that has stopped will start as it did.
fn sshd_to_hook() -> Sshd {
    let mut sshd = Sshd::find();
    if sshd.pid.is_none() {
        let last = Enabled::read(&Warnings(&|_| {})).unwrap_or_default();
        sshd.file = last.sshd_config.map(PathBuf::from).filter(|it| it.exists());
        sshd.options = last.sshd_options.into_iter().map(|it| it.0.into()).collect();
    }
    Sshd { file: sshd.file.filter(|it| *it != vendor::path_of(MAIN)), ..sshd }
}

pub(super) fn plan_adding(
    changes: &mut Changes,
    enabled: &mut Enabled,
    force: bool,
    notes: &dyn Notes,
) -> Result<()> {
    let sshd = sshd_to_hook();
    let mut present = sshd_config::settings(&sshd, &[])?;
    for setting in present.iter().filter(|setting| is_command_of_a_block(setting)) {
        let place = setting.place();
        notes.tell(&format!("{place}: this Match block keeps its own AuthorizedKeysCommand"));
    }
    let in_force = effective(&present, KEY_COMMAND);
    if let Some(found) = in_force.filter(|it| !is_in_drop_in(it) && is_our_command(&it.words)) {
        let (place, ours) = (found.place(), programs::KEY_COMMAND);
        notes.tell(&format!("{place}: sshd already runs {ours}, and that line stays"));
        return Ok(());
    }
    let runs_alone =
        in_force.is_some_and(|it| is_in_drop_in(it) && it.words.iter().all(|it| it != ELSE));
    present.retain(|it| !is_in_drop_in(it));
    let other = effective(&present, KEY_COMMAND)
        .filter(|it| it.words != ["none"] && !is_our_command(&it.words));
    let overrides = other.is_some() && (force || enabled.overrides_command.unwrap_or(runs_alone));
    enabled.overrides_command = Some(overrides);
    if let Some(other) = other {
        let (place, command) = (other.place(), Escaped(&other.value));
        match overrides {
            true => {
                notes.warn(&format!("{place}: sshd no longer asks {command} for anybody's keys"))
            }
            false => notes.tell(&format!(
                "{place}: {command} stays, for the accounts that the directory lacks"
            )),
        }
    }
    let kept = other.filter(|_| !overrides);
    let drop_in = drop_in(&present, &programs::plain_key_command()?, &enabled.command_user, kept)?;

    let file = sshd.file.as_deref().unwrap_or(Path::new(MAIN));
    let file = file.to_str().with_context(|| format!("{} is not UTF-8", shown(file)))?;
    let (mut main, hooked) =
        (without_include(file)?, Sshd { file: Some(file.into()), ..sshd.clone() });
    let text = main.as_deref().unwrap_or(VENDORS);
    if !is_in_force(&sshd_config::settings(&hooked, &[(file, text), (DROP_IN, &drop_in)])?) {
        main = Some([B(&INCLUDE.join("\n")), b"\n", text].concat());
    }
    if let Some(earlier) = enabled.sshd_config.take().filter(|it| it != file) {
        changes.edit(&earlier, without_include(&earlier)?)?;
    }
    enabled.sshd_config = (file != MAIN).then(|| file.into());
    enabled.sshd_options = sshd.options.iter().map(|it| Bytes(it.to_vec())).collect();
    changes.write_as_root(DROP_IN, drop_in, 0o644)?;
    changes.edit(file, main)
}

/// Returns the text of our drop-in, for an sshd that has the site's `present` settings.
pub(super) fn drop_in(
    present: &[Setting],
    command: &str,
    command_user: &str,
    kept: Option<&Setting>,
) -> Result<Vec<u8>> {
    let of_site = |keyword: &'static str| present.iter().filter(move |it| it.keyword == keyword);
    // The site's commands rely on the site's user, so then ours has to share it.
    let has_blocks = present.iter().any(is_command_of_a_block);
    let sites_user = effective(present, KEY_COMMAND_USER).filter(|_| has_blocks || kept.is_some());
    let user = sites_user.and_then(|it| it.words.first()).map_or(B(command_user), |user| user);
    // Only an earlier block beats a `Match all` or the command line, and ours would beat the site's other blocks too.
    let is_overridden =
        |keyword| of_site(keyword).any(|it| it.block == Block::All || it.file.is_none());
    let needs_block =
        is_overridden(KEY_COMMAND) || (is_overridden(KEY_COMMAND_USER) && !has_blocks);
    if let Some(other) = effective(present, KEY_COMMAND).filter(|_| needs_block && has_blocks) {
        bail!(
            "{}: {} cannot be overridden without the commands of the other Match blocks; remove it",
            other.place(),
            Escaped(&other.value)
        );
    }
    let arguments = match kept {
        // sshd gives the user to a command that has no arguments.
        Some(Setting { value, words, .. }) => {
            let user = if words.len() == 1 { " %u" } else { "" };
            [B(&format!("--username %u --uid %U {ELSE} ")), value, B(user)].concat()
        }
        None => b"-- %u".into(),
    };
    let block = if needs_block { "Match all\n" } else { "" };
    let start = format!("{block}AuthorizedKeysCommand {command} ");
    Ok([HEADING, B(&start), &arguments, b"\nAuthorizedKeysCommandUser ", user, b"\n"].concat())
}

/// Whether sshd would take the command and its user from our drop-in.
fn is_in_force(settings: &[Setting]) -> bool {
    let has_blocks = settings.iter().any(is_command_of_a_block);
    let is_our_user = |it: &Setting| {
        is_in_drop_in(it) || (has_blocks && (it.block == Block::All || it.file.is_none()))
    };
    effective(settings, KEY_COMMAND).is_some_and(is_in_drop_in)
        && effective(settings, KEY_COMMAND_USER).is_some_and(is_our_user)
}

fn is_in_drop_in(setting: &Setting) -> bool {
    setting.file.as_deref() == Some(Path::new(DROP_IN))
}

fn is_command_of_a_block(setting: &Setting) -> bool {
    setting.keyword == KEY_COMMAND && setting.is_conditional()
}

pub(super) fn plan_removing(changes: &mut Changes, enabled: &Enabled) -> Result<()> {
    for file in [MAIN].into_iter().chain(enabled.sshd_config.as_deref()) {
        changes.edit(file, without_include(file)?)?;
    }
    enabled.plan_removing(changes, &[DROP_IN])
}

pub fn is_touched_by(changes: &Changes) -> bool {
    let own = sshd_to_hook().file;
    [MAIN, DROP_IN]
        .into_iter()
        .chain(own.as_deref().and_then(Path::to_str))
        .any(|it| changes.touches(it))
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
    let main = sshd_to_hook().config();
    fs::write(
        &draft,
        [b"Include \"", drop_in, b"\"\nInclude \"", main.as_os_str().as_bytes(), b"\"\n"].concat(),
    )?;
    sshd::check(&draft)
}

pub fn check_installed() -> Result<()> {
    let command = Effective::read(&sshd_to_hook(), None)?.get(KEY_COMMAND).to_owned();
    ensure!(
        is_our_command(&sshd_config::words(&command)),
        "sshd would still run \"{}\" for keys",
        Escaped(&command)
    );
    Ok(())
}

fn without_include(file: &str) -> Result<Option<Vec<u8>>> {
    let without = |main: &[u8]| {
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
    let text = read_if_present(Path::new(file))?;
    Ok(text
        .as_deref()
        .map(without)
        .filter(|rest: &Vec<u8>| rest != VENDORS || Some(rest) == text.as_ref()))
}
