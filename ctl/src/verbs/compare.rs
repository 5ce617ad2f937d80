use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use nsscache_common::{Map, count};
use nsscache_generation::Texts;
use nsscache_node::comparison::{Difference, Further, compare};
use nsscache_node::fs::read_if_present;
use nsscache_node::health;
use nsscache_node::system::name_service;
use nsscache_sync::ledger::{AccountTable, Ledger, RestrictionKind};

use crate::flags::CacheDir;
use crate::report::output::{problem, report, report_json};

/// Without a terminal, there is a line of progress after so many entries.
const ENTRIES_A_LINE: usize = 1000;

/// Show where the maps differ from what another name service answers
///
/// It asks for each user and group of the maps, each entry that the sync has skipped, and each member that the
/// service lists. It exits 1 if anything differs.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl compare --with sss")]
pub struct Args {
    /// The service, as nsswitch.conf would name it
    #[arg(long, value_name = "SERVICE", value_parser = service_name)]
    with: String,

    /// Further users to ask for, such as the owners of the homes
    #[arg(value_name = "USER")]
    users: Vec<OsString>,

    #[command(flatten)]
    cache: CacheDir,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    // SAFETY: no other thread has been started.
    #[allow(unsafe_code)]
    unsafe { name_service::use_only(&args.with) }?;
    let (cache, mut texts) = (args.cache.cache(), Texts::new());
    for map in [Map::Passwd, Map::Group, Map::Shutout] {
        texts.extend(read_if_present(&cache.file(map).path())?.map(|it| (map, it.into())));
    }
    ensure!(
        texts.get(&Map::Passwd).is_some_and(|it| !it.is_empty()),
        "there are no users to compare; run `nsscachectl sync`"
    );
    let ledger = health::read_ledger(cache)?;
    let mut further = Further::default();
    if let Some(Ledger { users, groups, .. }) = ledger.map(|it| Ledger::parse(&it)).transpose()? {
        let skipped = |table: &AccountTable| {
            table
                .restrictions
                .iter()
                .filter(|it| it.kind == RestrictionKind::Skipped)
                .map(|it| it.name.to_vec())
                .collect()
        };
        further = Further { users: skipped(&users), groups: skipped(&groups) };
    }
    further.users.extend(args.users.iter().cloned().map(OsString::into_vec));

    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("compared {pos} of {len}, {eta} left")?);
    let all = compare(&texts, further, &|done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        if bar.is_hidden() && done.is_multiple_of(ENTRIES_A_LINE) {
            problem(format_args!("compared {done} of {total}"));
        }
    });
    bar.finish_and_clear();
    let (all, service) = (all?, &args.with);
    if args.json {
        return report_json(&all).map(|()| all.differences.is_empty());
    }
    let line = |Difference { kind, name, field, ours, theirs }: &Difference| {
        format!("{kind} {name}: {field}: \"{ours}\" here, \"{theirs}\" in {service}\n")
    };
    let [users, groups, differences] =
        [(all.users, "user"), (all.groups, "group"), (all.differences.len(), "difference")]
            .map(|(number, noun)| count(number, noun));
    let lines = String::from_iter(all.differences.iter().map(line));
    report(&format!("{lines}{differences} among {users} and {groups}\n"))
        .map(|()| all.differences.is_empty())
}

fn service_name(name: &str) -> Result<String> {
    ensure!(
        !name.is_empty()
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it)),
        "give one name, such as sss"
    );
    Ok(name.into())
}
