use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use nsscache_common::access::{Door, Files, User, decide};
use nsscache_common::{Escaped, Map};
use nsscache_delivery::feed::Address;
use nsscache_node::policy::Enforcer;
use nsscache_node::system::accounts;
use nsscache_sync::config::Config;

use crate::flags::{Common, FeedTarget, PolicyFolder, address_parser, folder_or_default};
use crate::report::output::{Printer, say, warning};
use crate::report::{audit, edits};
use crate::sessions;

#[derive(clap::Args)]
pub struct Args {
    user: OsString,

    #[command(flatten)]
    folder: PolicyFolder,

    /// Publish it to this feed, a folder or s3://BUCKET/PREFIX, for every node that pulls [default:
    /// $NSSCACHE_DENY_FEED, with the key in $NSSCACHE_SIGN_KEY]
    #[arg(long, value_name = "PLACE", requires = "sign_key", conflicts_with_all = ["dir", "dry_run"], value_parser = address_parser())]
    feed: Option<Address>,

    /// The feed's private key
    #[arg(long, value_name = "FILE", requires = "feed")]
    sign_key: Option<PathBuf>,

    /// Say why, in the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<OsString>,

    #[command(flatten)]
    common: Common,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    /// The chart sets the variables, since a denial in one of its own pods would reach no other.
    fn target(&self) -> Result<FeedTarget> {
        let usual = env::var_os("NSSCACHE_DENY_FEED").filter(|it| !it.is_empty());
        let Some(feed) = usual.filter(|_| self.feed.is_none() && self.folder.dir.is_none()) else {
            return Ok(FeedTarget::at(self.feed.clone(), self.sign_key.clone()));
        };
        ensure!(
            feed != "none",
            "no feed is published from here, so this would reach nobody; run it in the sync's pod of a release with feed.enabled, or lock her in the directory"
        );
        ensure!(!self.dry_run, "--dry-run is not for a feed, and NSSCACHE_DENY_FEED names one");
        let key = env::var_os("NSSCACHE_SIGN_KEY")
            .context("NSSCACHE_DENY_FEED needs NSSCACHE_SIGN_KEY")?;
        Ok(FeedTarget::at(
            Some(Address::parse(&feed).context("NSSCACHE_DENY_FEED")?),
            Some(key.into()),
        ))
    }
}

pub fn run(args: &Args, is_denied: bool, before_verb: &Common) -> Result<bool> {
    let (name, verb) = (args.user.as_bytes(), if is_denied { "deny" } else { "allow" });
    let target = args.target()?;
    let reason = args.reason.as_ref().map(|it| format!(" --reason \"{}\"", Escaped(it.as_bytes())));
    let verb = format!("{verb} {}{}{}", Escaped(name), target.flag(), reason.unwrap_or_default());
    if target.is_named() {
        let outcome = for_fleet(name, is_denied, (&target, &verb), &args.common.or(before_verb));
        return outcome.inspect_err(|error| audit::record(&verb, &[], Some(error))).map(|()| true);
    }
    let folder = folder_or_default(&args.folder.dir);
    let enforcer = Enforcer::new(&folder, args.dry_run, &Printer);
    let (user, changed) = (Escaped(name), enforcer.set_denied(name, is_denied));
    let changes = edits::report_applied(&verb, args.dry_run, changed);
    let changes = if args.dry_run { changes } else { sessions::after(changes, &folder) };
    if changes?.is_empty() {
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

/// It needs neither the directory nor the configuration.
fn for_fleet(
    name: &[u8],
    is_denied: bool,
    (target, verb): (&FeedTarget, &str),
    common: &Common,
) -> Result<()> {
    let user = Escaped(name);
    let is_a_name = !name.is_empty()
        && name.trim_ascii() == name
        && !name.iter().any(|it| it.is_ascii_control() || *it == b':');
    ensure!(is_a_name, "\"{user}\" is no user's name");
    let (mut feed, config) =
        (target.open()?.context("no feed is named")?, Config::read(&common.config_path()).ok());
    let files = config.and_then(|it| target.files(it.ledger_folder().ok()?));
    feed.disk = files.map(|it| Box::new(it) as _);
    if feed.disk.is_none() {
        warning(
            "without the sync's -c, this is forgotten if the feed's folder is lost before the next sync",
        );
    }
    let state = if is_denied {
        "shut out"
    } else {
        "no longer shut out; her keys return with the next sync"
    };
    match feed.set_denied(name, is_denied)? {
        Some(serial) => audit::announce(
            verb,
            format!("feed {}: serial {serial}: {user} is {state}", feed.address),
        ),
        None if is_denied => say!("{user} is shut out already; nothing to change"),
        None => say!("{user} is not shut out by `deny` in this feed; nothing to change"),
    }
    if is_denied
        && !feed
            .withhold_keys(name)
            .context("she is denied, but older nodes still have her keys")?
    {
        warning(&format!("the feed has no user {user}; check the spelling"));
    }
    Ok(())
}
