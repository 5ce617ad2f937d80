use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use nsscache_common::record::Passwd;
use nsscache_common::{Escaped, Map, MapFile, shown};
use nsscache_node::homes::{Homes, Outcome, Provided};
use nsscache_node::maps::entries::Entries;

use crate::flags::CacheDir;
use crate::report::output::{say, warn};

/// Create missing home directories from /etc/skel, and hand root-owned ones to their users
///
/// Without USER it takes $PAM_USER or $SLURM_JOB_USER, and without those every user in the cache.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl homes --base /mnt/home jdoe")]
pub struct Args {
    #[arg(value_name = "USER")]
    users: Vec<OsString>,

    /// Touch only homes strictly below this folder
    #[arg(long, value_name = "DIR", default_value = "/home")]
    base: PathBuf,

    /// Also take over a root-owned home that holds more than the skeleton
    #[arg(long)]
    recursive: bool,

    #[command(flatten)]
    cache: CacheDir,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    ensure!(args.dry_run || geteuid().is_root(), "homes needs root");
    let from_caller = ["PAM_USER", "SLURM_JOB_USER"].into_iter().find_map(env::var_os);
    if args.users.is_empty()
        && env::var_os("PAM_TYPE").is_some_and(|stage| stage == "close_session")
    {
        return Ok(true);
    }
    let passwd = MapFile::new(Map::Passwd, args.cache.cache().0);
    let local = Entries::local(Map::Passwd);
    // Whatever state the cache is in, a local admin has to get her session.
    let is_local_login = args.users.is_empty()
        && from_caller
            .as_ref()
            .is_some_and(|name| local.named::<Passwd<'_>>(name.as_bytes()).is_some());
    if is_local_login {
        return Ok(true);
    }
    let base = std::path::absolute(&args.base)?;
    let homes = Homes {
        passwd,
        local: &local,
        base: &base,
        recursive: args.recursive,
        dry_run: args.dry_run,
    };

    let mut is_well = true;
    let mut report = |name: &[u8], provided: Provided| {
        let (would, did, home) = match provided {
            Ok(None | Some((Outcome::AlreadyHers, _))) => return,
            Ok(Some((Outcome::Created, home))) => ("would create", "created", home),
            Ok(Some((Outcome::HandedOver, home))) => ("would hand over", "handed over", home),
            Err(error) => {
                is_well = false;
                return warn!("nsscachectl: {}: {error:#}", Escaped(name));
            }
        };
        say!("{}: {} {}", Escaped(name), if args.dry_run { would } else { did }, shown(&home));
    };
    let is_named = !args.users.is_empty();
    let mut names = if is_named { args.users.clone() } else { Vec::from_iter(from_caller) };
    names.sort_unstable();
    if names.is_empty() {
        homes.provide_all(&mut report)?;
    }
    for name in names {
        report(name.as_bytes(), homes.provide_one(name.as_bytes(), is_named));
    }
    Ok(is_well)
}
