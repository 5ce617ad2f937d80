use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use nsscache_common::{Escaped, Map, access};
use nsscache_node::policy::Enforcer;
use nsscache_node::system::accounts;

use crate::flags::PolicyFolder;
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
    let folder = args.folder.path();
    let enforcer = Enforcer::new(&folder, args.dry_run, &Printer);
    let (user, changed) = (Escaped(name), enforcer.set_denied(name, is_denied));
    if edits::report(&format!("{verb} {user}"), args.dry_run, changed)?.is_empty() {
        say!(
            "{user} is {}; nothing to change",
            if is_denied { "shut out already" } else { "not shut out by `deny`" }
        );
    }
    if is_denied && !accounts::exists(Map::Passwd, name, enforcer.places()) {
        warning(&format!("there is no user {user} here; check the spelling"));
    }
    let verdict = access::judge(enforcer.places(), name);
    if !is_denied && !args.dry_run && !verdict.is_admitted {
        warning(&format!("the policy still refuses {user}: {}", verdict.why));
    }
    Ok(true)
}
