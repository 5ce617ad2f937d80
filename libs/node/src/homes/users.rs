//! Whose homes a run is about, also when PAM or Slurm has started it.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use nsscache_common::record::Passwd;

use super::{Homes, Provided};
use crate::maps::entries::Entries;

pub enum Users {
    Named(Vec<OsString>),
    OfSession(OsString),
    All,
}

impl Users {
    /// It is `None` if there is nothing to do.
    pub fn select(mut named: Vec<OsString>, local: &Entries) -> Option<Self> {
        if !named.is_empty() {
            named.sort_unstable();
            return Some(Self::Named(named));
        }
        match ["PAM_USER", "SLURM_JOB_USER"].into_iter().find_map(env::var_os) {
            _ if env::var_os("PAM_TYPE").is_some_and(|stage| stage == "close_session") => None,
            // Whatever state the cache is in, a local administrator has to get her session.
            Some(name) if local.named::<Passwd<'_>>(name.as_bytes()).is_some() => None,
            name => Some(name.map_or(Self::All, Self::OfSession)),
        }
    }

    pub fn provide(
        &self,
        homes: &Homes<'_>,
        mut report: impl FnMut(&[u8], Provided),
    ) -> Result<()> {
        let (names, is_named) = match self {
            Self::Named(names) => (&names[..], true),
            Self::OfSession(name) => (std::slice::from_ref(name), false),
            Self::All => return homes.provide_all(report),
        };
        for name in names {
            report(name.as_bytes(), homes.provide_one(name.as_bytes(), is_named));
        }
        Ok(())
    }
}
