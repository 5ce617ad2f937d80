use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use nsscache_common::{Escaped, Map, MapFile, shown};
use nsscache_node::homes::{Homes, Outcome, Provided};
use nsscache_node::maps::entries::Entries;

use crate::flags::CacheDir;
use crate::report::output::{problem, say};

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
    let homes = Homes {
        passwd: MapFile::new(Map::Passwd, args.cache.cache().0),
        local: &Entries::local(Map::Passwd),
        base: &std::path::absolute(&args.base)?,
        recursive: args.recursive,
        dry_run: args.dry_run,
    };
    let mut is_well = true;
    homes.provide_for(&args.users, |name, provided| {
        is_well &= provided.is_ok();
        print(Escaped(name), provided, args.dry_run);
    })?;
    Ok(is_well)
}

fn print(user: Escaped<'_>, provided: Provided, dry_run: bool) {
    let (would, did, home) = match provided {
        Ok(None | Some((Outcome::AlreadyHers, _))) => return,
        Ok(Some((Outcome::Created, home))) => ("would create", "created", home),
        Ok(Some((Outcome::HandedOver, home))) => ("would hand over", "handed over", home),
        Err(error) => return problem(format!("{user}: {error:#}")),
    };
    say!("{user}: {} {}", if dry_run { would } else { did }, shown(&home));
}
