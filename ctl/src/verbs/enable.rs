use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use clap::builder::{OsStringValueParser, TypedValueParser};
use nix::unistd::geteuid;
use nsscache_common::access::FOLDER;
use nsscache_delivery::feed::{Address, Trusted};
use nsscache_generation::WriteLock;
use nsscache_node::settings::pull_service::{self, Pull};
use nsscache_node::settings::{self, Options};
use nsscache_node::system::sudoers;
use nsscache_node::upkeep::Upkeep;

use super::pull::{self, Node};
use crate::flags::{FeedAccess, address_parser};
use crate::report::edits;
use crate::report::output::{Printer, say, warning};
use crate::sessions;

const PERIOD: Duration = Duration::from_secs(2);

/// Make this machine use the cache for users, groups, SSH keys and sudo
///
/// Adds `cache` to nsswitch.conf, a drop-in each for sshd and sudo, and a check to PAM. All is checked
/// first, and taken back on failure. Run it again to repair drift; it remembers its options.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl enable --sudo-group slurm-admins\n  \
                        nsscachectl enable --pull https://feed.example.org/feed --trust feed.key.pub")]
pub struct Args {
    /// Let this group's members run anything with sudo, without a password; may be repeated, and
    /// replaces the groups of an earlier run
    #[arg(long, value_name = "GROUP", value_parser = OsStringValueParser::new().try_map(group_name))]
    sudo_group: Vec<OsString>,

    /// The account that sshd runs the key command as, unless the site's own command has one
    /// [default: nobody]
    #[arg(long, value_name = "USER", value_parser = account_name)]
    command_user: Option<String>,

    /// Stop asking another AuthorizedKeysCommand, which otherwise stays for the accounts that the
    /// directory lacks; `disable` brings it back
    #[arg(long)]
    force: bool,

    /// Check directory users' passwords with nsscache-password, wherever PAM asks pam_unix
    #[arg(long)]
    passwords: bool,

    /// Take sss out of nsswitch.conf and PAM; `disable` puts it back
    #[arg(long)]
    without_sss: bool,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Also pull this feed, now and from then on; may be repeated for mirrors
    #[arg(id = "sources", long = "pull", requires = "trust", value_name = "SOURCE", value_parser = address_parser())]
    sources: Vec<Address>,

    #[command(flatten)]
    access: FeedAccess,
}

pub fn run(args: &Args) -> Result<bool> {
    ensure!(args.dry_run || geteuid().is_root(), "enable needs root");
    let (pulls, write_lock) = (!args.sources.is_empty(), WriteLock::default());
    let recorded = if pulls { recorded_pull()? } else { None };
    let every = recorded.as_ref().and_then(|it| it.every);
    let access = recorded.map_or(args.access.clone(), |it| args.access.clone().or(it.access));
    let options = Options {
        sudo_groups: args.sudo_group.iter().map(|group| group.as_bytes().into()).collect(),
        command_user: args.command_user.clone(),
        force: args.force,
        passwords: args.passwords,
        without_sss: args.without_sss,
        pull: pulls.then(|| args.pull_service(&access, every)).transpose()?,
    };
    let node = || Node::new(&args.sources, &access, Path::new(FOLDER), &write_lock, &warning);
    let get_maps = || {
        if pulls { node().pull_without_policy().context("no setting was changed") } else { Ok(()) }
    };
    let enabled = settings::enable(options, get_maps, args.dry_run, &Printer);
    let changes = edits::report("enable", args.dry_run, enabled)?;
    if changes.is_empty() {
        say!("already enabled; nothing to change");
    }
    if args.dry_run {
        return Ok(true);
    }
    let is_well = settings::announce(&changes, &Printer);
    let kept_up = Upkeep::new(Path::new(FOLDER)).after(&Printer);
    if pulls {
        let enforced = node().pull(false);
        pull_service::start(&Printer).context("enabled, but no change will reach this node")?;
        enforced.context("enabled, but not all of the feed is in force")?;
    }
    if !changes.is_empty() {
        say!("enabled; `nsscachectl doctor USER` checks a login");
    }
    sessions::after(kept_up, Path::new(FOLDER)).map(|()| is_well)
}

/// The options with which the service pulls now, if it does.
fn recorded_pull() -> Result<Option<pull::Args>> {
    #[derive(Parser)]
    struct Recorded {
        #[command(flatten)]
        args: pull::Args,
    }
    let options = pull_service::recorded_options()?;
    if options.is_empty() {
        return Ok(None);
    }
    let words = ["pull", "source", "--trust=keys"].map(String::from).into_iter().chain(options);
    let unusable = |error: clap::Error| {
        let cause = error.to_string().lines().next().unwrap_or_default().replace("error: ", "");
        anyhow!("{}: its OPTIONS are not those of `pull`: {cause}", pull_service::SETTINGS)
    };
    Ok(Some(Recorded::try_parse_from(words).map_err(unusable)?.args))
}

impl Args {
    /// The same flags for the service. Paths are made absolute, since it starts in another folder.
    fn pull_service(&self, access: &FeedAccess, every: Option<Duration>) -> Result<Pull> {
        let word = |path: &Path| {
            let word = path::absolute(path)?.into_os_string().into_string().ok();
            word.with_context(|| format!("{path:?} is not UTF-8, which systemd needs"))
        };
        let source = |address: &Address| match address {
            Address::Folder(folder) => word(folder),
            Address::Web(url) => Ok(url.to_string()),
            Address::Bucket { .. } => Ok(address.to_string()),
        };
        let mut options = vec![
            format!("--every={}", humantime::format_duration(every.unwrap_or(PERIOD)))
                .replace(' ', ""),
        ];
        for (flag, file) in access.files() {
            options.push(format!("{flag}={}", word(file)?));
        }
        options.extend(access.apply_policy.then(|| "--apply-policy".into()));
        options.extend(access.label.iter().map(|(key, value)| format!("--label={key}={value}")));
        let keys = Trusted::read(&access.trust)?.to_text()?;
        Ok(Pull { sources: self.sources.iter().map(source).collect::<Result<_>>()?, options, keys })
    }
}

fn group_name(name: OsString) -> Result<OsString> {
    sudoers::check_group_name(name.as_bytes())?;
    Ok(name)
}

fn account_name(name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ensure!(is_plain && !name.is_empty(), "use letters, digits, `.`, `_` and `-` only");
    Ok(name.into())
}
