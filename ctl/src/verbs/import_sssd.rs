use std::path::{self, PathBuf};

use anyhow::{Result, ensure};
use nsscache_common::shown;
use nsscache_node::fs::changes::Changes;
use nsscache_node::fs::{FileAccess, read_if_present};
use nsscache_sync::sssd::{Import, Output};

use crate::report::output::{Printer, say, warning};

/// Write an nsscache.conf and a policy that do what an sssd.conf does
///
/// It also reads conf.d beside that file, and names each setting that it does not carry over.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl import-sssd /etc/sssd/sssd.conf --out /etc/nsscache.d"
)]
pub struct Args {
    #[arg(value_name = "FILE", default_value = "/etc/sssd/sssd.conf")]
    file: PathBuf,

    /// Where to write nsscache.conf, policy/ and any secrets
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Leave out the access rules that cannot be carried over, and so admit people whom SSSD refuses
    #[arg(long)]
    admit_more: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let folder = path::absolute(&args.out)?;
    let Import { files, left_out, lost_rules } = Import::read(&args.file, &folder)?;
    ensure!(
        lost_rules.is_empty() || args.admit_more,
        "nothing is written, since more people would get in than now:\n  {}\n\
         Give --admit-more to write it all the same, and then put rules of your own into the policy.",
        lost_rules.join("\n  ")
    );
    let mut changes = Changes::default();
    for Output { path, text, is_secret } in &files {
        let is_free = read_if_present(path)?.is_none_or(|old| old == text.as_bytes());
        ensure!(
            is_free,
            "nothing is written, since {} is there and differs; move it away first",
            shown(path)
        );
        changes.write(
            path.clone(),
            Some(text.clone().into()),
            FileAccess::of_caller(if *is_secret { 0o600 } else { 0o644 }),
        )?;
    }
    changes.apply(&Printer)?;
    left_out.iter().for_each(|line| say!("not carried over: {line}"));
    lost_rules.iter().for_each(|line| warning(&format!("admits more: {line}")));
    files.iter().for_each(|it| say!("wrote {}", shown(&it.path)));
    Ok(true)
}
