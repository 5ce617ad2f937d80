//! The job's file of tickets, in a folder where every user may write.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nsscache_common::shown;
use nsscache_node::fs::folder_of;
use ring::rand::{self, SystemRandom};

use super::state;
use nsscache_kerberos::{Cache, Kerberos, Ticket};

/// rpc.gssd looks at names that start with `krb5cc`. Nobody can guess this one and take it first.
pub fn new_name(folder: &Path, uid: u32, job: u32) -> Result<PathBuf> {
    let random = rand::generate(&SystemRandom::new()).map_err(|_| anyhow!("no randomness"))?;
    let random = u64::from_ne_bytes(random.expose());
    Ok(folder.join(format!("krb5cc_{uid}_{job}_{random:016x}")))
}

/// The job, if `new_name` could have given this name. Those of sshd, SSSD and auks end otherwise.
pub fn job_of(name: &str) -> Option<u32> {
    let ["krb5cc", uid, job, random] = Vec::from_iter(name.split('_'))[..] else { return None };
    let is_random = random.len() == 16 && random.bytes().all(|byte| byte.is_ascii_hexdigit());
    job.parse().ok().filter(|_| is_random && uid.parse::<u32>().is_ok())
}

/// The user may have run `kdestroy`, and another user may then have taken the name.
pub fn is_filled(path: &Path, uid: u32) -> bool {
    fs::symlink_metadata(path).is_ok_and(|it| it.is_file() && it.uid() == uid && it.len() > 0)
}

/// The library writes a cache by its path, which root must not do among other users' files.
pub fn content_for(kerberos: &Kerberos, ticket: &Ticket) -> Result<Vec<u8>> {
    let scratch = state::scratch()?;
    let path = scratch.path().join("cache");
    Cache::in_file(kerberos, &path)?.fill(ticket)?;
    Ok(fs::read(path)?)
}

/// Writes the file by a rename, so that no link is followed and no reader sees a part. It is not
/// synced, since no job outlives its machine.
pub fn replace(path: &Path, content: &[u8], uid: u32, gid: u32) -> Result<()> {
    let write = || {
        let mut draft =
            tempfile::Builder::new().prefix(".nsscache-krb-").tempfile_in(folder_of(path))?;
        draft.write_all(content)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o600))?;
        fchown(draft.as_file(), Some(uid), Some(gid))?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("writing {}", shown(path)))
}
