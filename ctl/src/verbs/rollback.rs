//! `rollback` and `resume`.

use anyhow::{Context, Result, ensure};
use nsscache_common::clock::now;
use nsscache_delivery::feed::Feed;
use nsscache_generation::history::{RunKind, undo};
use nsscache_generation::{Destination, Generation};
use nsscache_node::state::history::{runs_after, was_rolled_back};
use nsscache_sync::ledger::Ledger;

use super::sync::{self, Setup};
use crate::flags::{Common, FeedTarget};
use crate::report::audit;
use crate::report::output::{say, warning};

/// Publish an earlier generation's accounts again, until `resume`
///
/// Revocations still pass meanwhile, and nobody gets back what was revoked since. Give it the sync's
/// options for the feed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl rollback 41 --feed /srv/feed --sign-key feed.key")]
pub struct Args {
    /// As `history` shows it
    serial: u64,

    /// Also give back the logins, keys and memberships that were revoked since
    #[arg(long)]
    force_write: bool,

    #[command(flatten)]
    publisher: Publisher,
}

#[derive(clap::Args)]
#[command(mut_arg("feed", |it| it.required(true)))]
pub struct Publisher {
    #[command(flatten)]
    feed: FeedTarget,

    #[command(flatten)]
    common: Common,
}

impl Publisher {
    fn open(&self, before_verb: &Common) -> Result<(Setup, Feed<'static>)> {
        let setup = sync::setup_of(&self.common.or(before_verb))?;
        let mut feed = self.feed.open()?.context("no feed is named")?;
        feed.disk = self.feed.files(setup.config.ledger_folder()?).map(|it| Box::new(it) as _);
        Ok((setup, feed))
    }
}

pub fn run(args: &Args, before_verb: &Common) -> Result<bool> {
    let verb = format!("rollback {}{}", args.serial, args.publisher.feed.flag());
    roll_back(args, &verb, before_verb).inspect_err(|error| audit::record(&verb, &[], Some(error)))
}

fn roll_back(args: &Args, verb: &str, before_verb: &Common) -> Result<bool> {
    let (setup, mut feed) = args.publisher.open(before_verb)?;
    let _lock = setup.files.wait_for_lock()?;
    let (history, own) = (setup.history()?, setup.destination(&warning)?.read()?);
    let (runs, mut texts, serial) = (history.runs()?, own.texts, args.serial);
    texts.retain(|map, _| setup.maps.contains(map));
    ensure!(texts.len() == setup.maps.len(), "this machine lacks some of its maps; sync first");
    ensure!(
        !was_rolled_back(&runs, serial),
        "serial {serial} is from during a rollback; give the serial to which that went"
    );
    let then = undo(&texts, &Vec::from_iter(runs_after(&runs, serial)?))?;
    let changed_at =
        own.ledger.and_then(|it| Ledger::parse(&it).ok()).map_or(0, |it| it.last_change());
    feed.force = args.force_write;
    feed.roll_back(
        serial,
        then,
        Generation {
            texts,
            changed_at,
            read_at: own.read_at.unwrap_or(0),
            ..Generation::default()
        },
    )?;
    let published = feed.published.as_ref().context("nothing was published")?;
    let revoked = if args.force_write { "with" } else { "less" };
    let how = format!("the accounts of serial {}, {revoked} what was revoked since", args.serial);
    audit::announce(
        verb,
        format!(
            "feed {}: serial {} has {how}, until `nsscachectl resume`",
            feed.address, published.serial
        ),
    );
    audit::record_taken_off(verb, &published.taken_off);
    history.mark(now(), published.serial, RunKind::Rollback).map(|()| true)
}

pub fn resume(args: &Publisher, before_verb: &Common) -> Result<bool> {
    let (setup, mut feed) = args.open(before_verb)?;
    let (_lock, serial) = (setup.files.wait_for_lock()?, feed.resume()?);
    match serial {
        Some(_) => audit::announce(
            "resume",
            format!("feed {}: it follows the directory again, from the next sync on", feed.address),
        ),
        None => say!("feed {} is not rolled back; nothing to change", feed.address),
    }
    // A rollback also ends when the feed's folder is lost.
    let (history, last) = (setup.history()?, serial.or(feed.next_serial().map(|it| it - 1)));
    match last.filter(|&it| history.runs().is_ok_and(|runs| was_rolled_back(&runs, it + 1))) {
        Some(last) => history.mark(now(), last, RunKind::Resume).map(|()| true),
        None => Ok(true),
    }
}
