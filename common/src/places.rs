//! Where a map's text and index are looked for.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::Map;

/// The environment variable that replaces every standard folder.
pub const DIR_VARIABLE: &CStr = c"NSSCACHE_DIR";

/// Holds the indexes of texts that are on a read-only volume.
pub const SPARE_INDEX_FOLDER: &str = "/var/cache/nsscache";

const TEXT_FOLDERS: [&str; 2] = ["/etc", "/etc/nsscache"];
const INDEX_FOLDERS: [&str; 3] = ["/etc", "/etc/nsscache", SPARE_INDEX_FOLDER];

#[derive(Clone, Copy, Debug)]
pub enum Places<'a> {
    Standard,
    /// Texts and indexes are all in this folder.
    Folder(&'a Path),
    /// This text, with its index beside it or in a standard folder.
    File(&'a Path),
}

impl<'a> Places<'a> {
    /// The places meant by a value of [`DIR_VARIABLE`].
    pub fn from_variable(value: Option<&'a OsStr>) -> Self {
        let folder = value.filter(|value| !value.is_empty());
        folder.map_or(Self::Standard, |folder| Self::Folder(Path::new(folder)))
    }

    /// The paths that `map`'s text may have, in the order they are tried.
    pub fn texts(self, map: Map) -> impl Iterator<Item = Place<'a>> {
        let standard: &[_] = if matches!(self, Self::Standard) { &TEXT_FOLDERS } else { &[] };
        self.given_then(standard, map)
    }

    /// The paths that `map`'s index may have, in the order they are tried.
    pub fn indexes(self, map: Map) -> impl Iterator<Item = Place<'a>> {
        let standard: &[_] = if matches!(self, Self::Folder(_)) { &[] } else { &INDEX_FOLDERS };
        self.given_then(standard, map).map(Place::index)
    }

    fn given_then(self, folders: &'static [&str], map: Map) -> impl Iterator<Item = Place<'a>> {
        let given = match self {
            Self::Standard => None,
            Self::Folder(folder) => Some(Place::text(folder, map)),
            Self::File(path) => Some(Place::file(path)),
        };
        let standard = folders.iter().map(move |folder| Place::text(Path::new(*folder), map));
        given.into_iter().chain(standard)
    }
}

/// A path kept in parts, so that the module needs no allocation for a usual one.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// A folder if there is a map to name the file after, or else the text's own path.
    start: &'a Path,
    map: Option<Map>,
    is_index: bool,
}

impl<'a> Place<'a> {
    pub fn text(folder: &'a Path, map: Map) -> Self {
        Self { start: folder, map: Some(map), is_index: false }
    }

    pub fn file(path: &'a Path) -> Self {
        Self { start: path, map: None, is_index: false }
    }

    /// The index beside this text.
    pub fn index(self) -> Self {
        Self { is_index: true, ..self }
    }

    pub fn to_path_buf(self) -> PathBuf {
        OsStr::from_bytes(&self.parts().concat()).into()
    }

    pub(crate) fn with_c_str<T>(
        self,
        call: impl FnOnce(&CStr) -> nix::Result<T>,
    ) -> nix::Result<T> {
        // A thread of the host may have little stack, so a long path goes on the heap.
        let (mut short, mut long) = ([0; 128], Vec::new());
        let length = self.parts().iter().map(|part| part.len()).sum::<usize>() + 1;
        if length > short.len() {
            long.try_reserve_exact(length).or(Err(Errno::ENOMEM))?;
            long.resize(length, 0);
        }
        let zeros = if long.is_empty() { &mut short[..] } else { &mut long };
        call(self.join_into(zeros).ok_or(Errno::ENAMETOOLONG)?)
    }

    /// `zeros` supplies the final NUL.
    #[inline(never)]
    fn join_into(self, zeros: &mut [u8]) -> Option<&CStr> {
        let mut end = 0;
        for part in self.parts() {
            zeros.get_mut(end..end + part.len())?.copy_from_slice(part);
            end += part.len();
        }
        CStr::from_bytes_with_nul(zeros.get(..=end)?).ok()
    }

    fn parts(self) -> [&'a [u8]; 5] {
        let start = self.start.as_os_str().as_bytes();
        let suffix: &[u8] = if self.is_index { b".idx" } else { b"" };
        let slash: &[u8] = if start.ends_with(b"/") { b"" } else { b"/" };
        match self.map {
            Some(map) => [start, slash, map.name().as_bytes(), b".cache", suffix],
            None => [start, b"", b"", b"", suffix],
        }
    }
}
