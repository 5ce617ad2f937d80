//! The site's own key command, which stays for the accounts that the directory lacks. sshd runs only one.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use nix::unistd::{Pid, setpgid};
use nsscache_common::access::names::is_alike;
use nsscache_common::access::{ClashKind, Door, Facts, Files, Refusal, User, decide};
use nsscache_common::record::{Record, Shutout, claimed_name};
use nsscache_common::{Error, Escaped, Key, Map, MapFile, Places, Store, check_ownership};

/// Whether she is none of the directory's, by any name. It fails with the reason if she is refused all the same.
pub fn is_for(user: &[u8], uid: Option<u32>, places: Places<'_>) -> Result<bool, String> {
    let files = Files::new(places);
    let decision = decide(User::named(user), Door::Key, SystemTime::now(), &files);
    if files.local().map_or(user == b"root", |local| local.has_user(user)) {
        // Neither a fault in the maps nor an entry that has taken its name shuts a local account out.
        let is_taken = matches!(&decision, Err(Refusal::Clash(it)) if it.kind != ClashKind::Mirror);
        return Ok(is_taken || !files.account(user).is_ok_and(|it| it.is_some()));
    }
    let has = |key: Key<'_>| match Store::new(Map::Passwd)
        .first(places, key, &|it| Map::Passwd.matches(it, key).then_some(()))
    {
        Err(Error::Missing) => Ok(false),
        found => found
            .map(|it| it.is_some())
            .map_err(|it| MapFile::new(Map::Passwd, places).describe(it)),
    };
    if has(Key::Name(user))? {
        return Ok(false);
    }
    decision.map_err(|refusal| format!("refused: {refusal}"))?;
    // Another name service may know one of our users as `Ann` or as `ann@example.org`.
    let has_her_uid = |uid| Ok::<_, String>(has(Key::Id(uid))? || is_shut_out(uid, places));
    let has_her_name = |map| any_line(map, places, &|it| is_alike(claimed_name(it), user));
    match uid.map_or(Ok(false), has_her_uid)?
        || [Map::Shutout, Map::Passwd].into_iter().any(has_her_name)
    {
        true => Err("refused: the directory has this user under another name".into()),
        false => Ok(true),
    }
}

pub fn is_shut_out(uid: u32, places: Places<'_>) -> bool {
    any_line(Map::Shutout, places, &|line| Shutout::parse(line).is_ok_and(|it| it.uid == Some(uid)))
}

/// A map that cannot be read may have any.
fn any_line(map: Map, places: Places<'_>, is_it: &dyn Fn(&[u8]) -> bool) -> bool {
    let found = MapFile::new(map, places).read(|text| {
        let mut is_listed = false;
        text.each_line(|_, line, _| is_listed |= is_it(line))?;
        Ok(is_listed)
    });
    found.unwrap_or_else(|error| error != Error::Missing)
}

/// What it prints. The worker calls this, so the deadline holds for whatever keeps its output open.
pub fn keys(program: &Path, arguments: &[OsString]) -> Result<Vec<u8>, String> {
    // sshd would check it before each run, and it may run as root.
    check_ownership(program)?;
    // All that it starts is then ended with the worker.
    let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
    // The pipe must not get the numbers that the worker has closed.
    let _placeholders = [(); 2].map(|()| File::open("/dev/null"));
    let failed = |cause: &dyn std::fmt::Display| format!("{}: {cause}", Escaped::path(program));
    let output = Command::new(program)
        .args(arguments)
        .stderr(Stdio::null())
        .output()
        .map_err(|it| failed(&it))?;
    if output.status.success() { Ok(output.stdout) } else { Err(failed(&output.status)) }
}
