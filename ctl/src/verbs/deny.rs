use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use anyhow::Result;
use nsscache_common::access::{Door, Files, User, decide};
use nsscache_common::{Escaped, Map};
use nsscache_node::policy::Enforcer;
use nsscache_node::system::accounts;

use crate::flags::{PolicyFolder, folder_or_default};
use crate::report::edits;
use crate::report::output::{Printer, say, warning};

#[derive(clap::Args)]
pub struct Args {
    user: OsString,

    #[command(flatten)]
    folder: PolicyFolder,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, is_denied: bool) -> Result<bool> {
    let (name, verb) = (args.user.as_bytes(), if is_denied { "deny" } else { "allow" });
    let folder = folder_or_default(&args.folder.dir);
    let enforcer = Enforcer::new(&folder, args.dry_run, &Printer);
    let (user, changed) = (Escaped(name), enforcer.set_denied(name, is_denied));
    if edits::report_applied(&format!("{verb} {user}"), args.dry_run, changed)?.is_empty() {
        say!(
            "{user} is {}; nothing to change",
            if is_denied { "shut out already" } else { "not shut out by `deny`" }
        );
    }
    if is_denied && !accounts::exists(Map::Passwd, name, enforcer.places()) {
        warning(&format!("there is no user {user} here; check the spelling"));
    }
    let files = Files::new(enforcer.places());
    if !is_denied
        && !args.dry_run
        && let Err(refusal) = decide(User::named(name), Door::Login, SystemTime::now(), &files)
    {
        warning(&format!("this node still refuses {user}: {refusal}"));
    }
    Ok(true)
}
