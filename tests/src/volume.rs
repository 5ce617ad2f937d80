//! A volume, updated as a kubelet does it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

pub struct VolumeFile {
    pub name: String,
    pub content: Vec<u8>,
    pub mode: u32,
}

/// A new folder, one rename of `..data`, links for new names, and then away with the old ones.
pub fn project(volume: &Path, files: &[VolumeFile], fs_group: Option<u32>) {
    let new = tempfile::Builder::new().prefix("..").tempdir_in(volume).unwrap().keep();
    fs::set_permissions(&new, Permissions::from_mode(0o755)).unwrap();
    for file in files {
        let (path, mode) = (new.join(&file.name), file.mode | fs_group.map_or(0, |_| 0o440));
        fs::write(&path, &file.content).unwrap();
        chown(&path, None, fs_group).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    }
    let [data, draft] = ["..data", "..data_tmp"].map(|name| volume.join(name));
    let old = fs::read_link(&data);
    symlink(new.file_name().unwrap(), &draft).unwrap();
    fs::rename(&draft, &data).unwrap();
    for name in files.iter().map(|file| &file.name).filter(|name| !volume.join(name).is_symlink()) {
        symlink(format!("..data/{name}"), volume.join(name)).unwrap();
    }
    let Ok(old) = old.map(|old| volume.join(old)) else { return };
    for name in old.read_dir().unwrap().map(|entry| entry.unwrap().file_name()) {
        if !new.join(&name).exists() {
            fs::remove_file(volume.join(name)).unwrap();
        }
    }
    fs::remove_dir_all(old).unwrap();
}
