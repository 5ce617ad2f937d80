use std::collections::{BTreeMap, HashMap};
use std::env;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use nsscache_common::record::Passwd;
use nsscache_common::{Escaped, Map, MapFile};

use crate::cache_dir::CacheDir;
use crate::entries::Entries;
use crate::home::{Home, Outcome};
use crate::output::{say, shown, warn};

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

/// Everyone who has an account here.
struct Users<'a> {
    directory: HashMap<&'a [u8], Passwd<'a>>,
    local: HashMap<&'a [u8], Passwd<'a>>,
    /// The uids that have each home. A folder comes just before all that are below it.
    homes: BTreeMap<&'a Path, Vec<u32>>,
}

pub fn run(args: &Args) -> Result<bool> {
    ensure!(args.dry_run || geteuid().is_root(), "homes needs root");
    let from_caller = ["PAM_USER", "SLURM_JOB_USER"].into_iter().find_map(env::var_os);
    if args.users.is_empty()
        && env::var_os("PAM_TYPE").is_some_and(|stage| stage == "close_session")
    {
        return Ok(true);
    }
    let file = MapFile::new(Map::Passwd, args.cache.places());
    let local = Entries::local(Map::Passwd);
    // Whatever state the cache is in, a local admin has to get her session.
    let is_local_login = args.users.is_empty()
        && from_caller
            .as_ref()
            .is_some_and(|name| local.named::<Passwd<'_>>(name.as_bytes()).is_some());
    if is_local_login {
        return Ok(true);
    }
    let directory = Entries::read(&file).with_context(|| shown(&file.path()))?;
    let users = Users::new(&directory, &local);
    let base = std::path::absolute(&args.base)?;

    let is_named = !args.users.is_empty();
    let mut names: Vec<&[u8]> = match &from_caller {
        _ if is_named => args.users.iter().map(|user| user.as_bytes()).collect(),
        Some(user) => vec![user.as_bytes()],
        None => users.directory.keys().copied().collect(),
    };
    names.sort_unstable();
    let mut is_well = true;
    for name in names {
        match serve(name, is_named, &users, &base, args) {
            Ok(None) => {}
            Ok(Some(done)) => say!("{}: {done}", Escaped(name)),
            Err(error) => {
                warn!("nsscachectl: {}: {error:#}", Escaped(name));
                is_well = false;
            }
        }
    }
    Ok(is_well)
}

/// What was done, if anything. A user who is none of our business is a problem only if named.
fn serve(
    name: &[u8],
    is_named: bool,
    users: &Users<'_>,
    base: &Path,
    args: &Args,
) -> Result<Option<String>> {
    let user = match (users.directory.get(name), users.local.get(name)) {
        (Some(user), Some(local)) if local.uid != user.uid => {
            bail!("a local account has this name, with another uid")
        }
        (Some(user), _) => user,
        (None, None) if is_named => bail!("not in passwd.cache"),
        (None, _) => return Ok(None),
    };
    let path = home_of(user);
    let Some(home) = Home::new(user, base) else {
        ensure!(!is_named, "{} is not strictly below {}", shown(path), shown(base));
        return Ok(None);
    };
    ensure!(user.uid != 0, "has uid 0");
    let is_shared = || users.share(user, base);
    let (would, did) =
        match home.provide(is_shared, args.recursive, args.dry_run).with_context(|| shown(path))? {
            Outcome::AlreadyHers => return Ok(None),
            Outcome::Created => ("would create", "created"),
            Outcome::HandedOver => ("would hand over", "handed over"),
        };
    Ok(Some(format!("{} {}", if args.dry_run { would } else { did }, shown(path))))
}

impl<'a> Users<'a> {
    fn new(directory: &'a Entries, local: &'a Entries) -> Self {
        let mut homes = BTreeMap::<_, Vec<_>>::new();
        let mut by_name = |entries: &'a Entries| {
            let mut users = HashMap::new();
            for user in entries.records::<Passwd<'a>>() {
                homes.entry(home_of(&user)).or_default().push(user.uid);
                users.entry(user.name).or_insert(user);
            }
            users
        };
        Self { directory: by_name(directory), local: by_name(local), homes }
    }

    /// Whether another user's home is the same folder, inside it, or around it below `base`.
    fn share(&self, user: &Passwd<'_>, base: &Path) -> bool {
        let home = home_of(user);
        let around = home
            .ancestors()
            .take_while(|&folder| folder != base)
            .filter_map(|folder| self.homes.get(folder));
        let after = self.homes.range::<&Path, _>((Bound::Excluded(home), Bound::Unbounded));
        let inside = after.take_while(|(other, _)| other.starts_with(home)).map(|(_, uids)| uids);
        around.chain(inside).flatten().any(|&uid| uid != user.uid)
    }
}

fn home_of<'a>(user: &Passwd<'a>) -> &'a Path {
    Path::new(OsStr::from_bytes(user.home))
}
