//! sshd's rule for a key command: it and every folder above it are root's, and nobody else may write.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::Escaped;

pub fn check_ownership(program: &Path) -> Result<(), String> {
    let needs = |is_met: bool, path: &Path, fault: &str| {
        if is_met { Ok(()) } else { Err(format!("{} {fault}", Escaped::path(path))) }
    };
    let failed = |error| format!("{}: {error}", Escaped::path(program));
    needs(program.is_absolute(), program, "is not an absolute path")?;
    let real = program.canonicalize().map_err(failed)?;
    needs(real.is_file(), &real, "is not a regular file")?;
    real.ancestors().try_for_each(|part| {
        let metadata = part.metadata().map_err(failed)?;
        needs(metadata.uid() == 0, part, "is not owned by root")?;
        needs(metadata.mode() & 0o022 == 0, part, "is writable by its group or by others")
    })
}
