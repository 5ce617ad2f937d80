use std::path::Path;

use anyhow::Result;
use nsscache_common::access::FOLDER;
use nsscache_node::upkeep::Upkeep;

use crate::report::output::Printer;

/// The packages run this, so that a node need not wait for its next sync or pull.
pub fn run() -> Result<bool> {
    let mut upkeep = Upkeep::new(Path::new(FOLDER));
    upkeep.before(&Printer);
    upkeep.after(&Printer).map(|()| true)
}
