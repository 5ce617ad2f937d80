//! The state files that the decision reads: their names, their folders, and how each is read.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::outcomes::oldest_success;
use crate::{Error, Escaped, Map, MapFile, Place, Places, Stamp};

/// The folder of the rules and the deny list, for maps in either of the standard folders.
pub const FOLDER: &str = "/etc/nsscache";

/// The login rules that `policy apply` has put in force.
pub const RULES: &str = ".nsscache-login";

/// The users whom `nsscachectl deny` has shut out, one name a line.
pub const DENIED: &str = ".nsscache-denied-1";

/// What the feed's manifest says ahead of its maps. Each line starts with one of the next two.
pub const REVOKED: &str = ".nsscache-revoked-1";
pub const FEED_SHUT_OUT: &[u8] = b"shutout:";
pub const FEED_DENIED: &[u8] = b"denied:";

/// What the directory shared with this machine's own accounts when this release first ran here.
pub const SHARED: &str = ".nsscache-shared-1";

/// The names to which this node grants something, and whether each was a merged directory's by then.
pub const GRANTED: &str = ".nsscache-granted-1";

/// How the last sync or pull of each map went. It is beside the maps.
pub const OUTCOMES: &str = ".nsscache-sync";

/// The folder in which the key command looks for the rules of these maps.
pub fn folder_for(places: Places<'_>) -> &Path {
    match places {
        Places::Folder(folder) => folder,
        Places::Standard | Places::File(_) => Path::new(FOLDER),
    }
}

/// The folder to which `nsscachectl` writes the rules of these maps. Unlike [`folder_for`], it
/// recognises a standard folder by any name, which takes system calls.
pub fn folder_of_rules(places: Places<'_>) -> &Path {
    let folder = folder_for(places);
    if is_standard_folder(folder) { Path::new(FOLDER) } else { folder }
}

/// Whether the module finds the maps in this folder by itself.
pub fn is_standard_folder(folder: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().unwrap_or(path.into());
    let mut texts = Places::Standard.texts(Map::Passwd).map(Place::to_path_buf);
    texts.any(|text| text.parent().is_some_and(|standard| real(standard) == real(folder)))
}

/// The folders whose deny lists count for `nsscache-kube` and the keeper.
pub fn folders_for_services(places: Places<'_>) -> Vec<PathBuf> {
    let passwd = MapFile::new(Map::Passwd, places).path();
    let linked = Some(passwd).filter(|it| it.is_symlink()).and_then(folder_of_target);
    [folder_of_rules(places).into()].into_iter().chain(linked).collect()
}

/// Container images link `passwd.cache` to a folder that a pull fills, and its rules count too.
fn folder_of_target(link: PathBuf) -> Option<PathBuf> {
    link.canonicalize().ok()?.parent().map(PathBuf::from)
}

pub struct LoginFiles {
    pub denied: Vec<u8>,
    pub rules: Option<Vec<u8>>,
}

/// The deny lists of both folders count for a login, and the rules of the first that has any.
pub fn read_login_files(places: Places<'_>, first: &Path) -> Result<LoginFiles, String> {
    let link = places.texts(Map::Passwd).map(Place::to_path_buf).find(|text| text.is_symlink());
    let (linked, mut lists, mut rules) = (link.and_then(folder_of_target), Vec::new(), None);
    for folder in [first].into_iter().chain(linked.as_deref()) {
        lists.extend(read_file(folder, DENIED)?.into_iter().chain(read_file(folder, REVOKED)?));
        rules = rules.or(read_file(folder, RULES)?);
    }
    Ok(LoginFiles { denied: lists.join(&b'\n'), rules })
}

/// The lists with these names in these folders, as one.
pub fn read_lists(folders: &[PathBuf], names: &[&str]) -> Result<Vec<u8>, String> {
    let mut lists = Vec::new();
    for (folder, name) in folders.iter().flat_map(|it| names.iter().map(move |name| (it, name))) {
        lists.extend(read_file(folder, name)?);
    }
    Ok(lists.join(&b'\n'))
}

pub fn listed_after<'a>(list: &'a [u8], start: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    denied_names(list).filter_map(move |line| line.strip_prefix(start))
}

pub fn denied_names(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|name| !name.is_empty())
}

/// When the directory was last known to be as the maps have it, in seconds since 1970.
pub fn read_at(places: Places<'_>) -> Option<u64> {
    let passwd = MapFile::new(Map::Passwd, places).path();
    let beside = |text: &Path| read_trusted(&text.with_file_name(OUTCOMES)).ok().flatten();
    oldest_success(&beside(&passwd).or_else(|| beside(&passwd.canonicalize().ok()?))?)
}

/// A state file's content, or `None` if it is missing. One that others could have written is an
/// error.
pub fn read_file(folder: &Path, name: &str) -> Result<Option<Vec<u8>>, String> {
    let path = folder.join(name);
    read_trusted(&path).map_err(|error| format!("{}: {error}", Escaped::path(&path)))
}

fn read_trusted(path: &Path) -> crate::Result<Option<Vec<u8>>> {
    match Stamp::of_path(path) {
        Err(Error::Missing) => return Ok(None),
        stamp => stamp?.check_trust()?,
    }
    let (file, _) = Stamp::open(Place::file(path))?;
    let mut content = Vec::new();
    let read = File::from(file).read_to_end(&mut content);
    read.map_err(|error| Error::System(error.try_into().unwrap_or(Errno::EIO)))?;
    Ok(Some(content))
}
