//! A folder of cache files, and the product pointed at it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use tempfile::TempDir;

use crate::volume::{self, VolumeFile};
use crate::{Repl, Run, built, node};

/// The three methods of lookup, and the index as a busy process uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Scan,
    Memory,
    Index,
    KeptIndex,
}

pub const METHODS: [Method; 4] = [Method::Scan, Method::Memory, Method::Index, Method::KeptIndex];

pub fn sample(name: &str) -> PathBuf {
    built::project().join("tests/samples").join(name)
}

pub fn samples() -> Vec<PathBuf> {
    let entries = sample("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).collect()
}

pub struct Site {
    pub folder: PathBuf,
    /// A temporary folder is named by `NSSCACHE_DIR`. A node's folder is found without help.
    temporary: Option<TempDir>,
}

impl Site {
    pub fn empty() -> Self {
        let temporary = TempDir::new().unwrap();
        fs::set_permissions(&temporary, Permissions::from_mode(0o755)).unwrap();
        Self { folder: temporary.path().into(), temporary: Some(temporary) }
    }

    /// A temporary site with these maps and their texts.
    pub fn with<T: AsRef<[u8]>>(maps: &[(&str, T)]) -> Self {
        let site = Self::empty();
        maps.iter().for_each(|(map, text)| site.write(map, text));
        site
    }

    pub fn on_node(folder: &str) -> Self {
        assert!(node::is_inside());
        fs::create_dir_all(folder).unwrap();
        Self { folder: folder.into(), temporary: None }
    }

    /// Copies in a sample, with nsscache's own indexes newer than its texts.
    pub fn filled_from(self, sample: &Path) -> Self {
        let mut files: Vec<_> =
            sample.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        for file in files {
            replace(&self.folder.join(file.file_name().unwrap()), &fs::read(&file).unwrap());
        }
        self
    }

    pub fn text(&self, map: &str) -> PathBuf {
        self.folder.join(format!("{map}.cache"))
    }

    pub fn index_of(&self, map: &str) -> PathBuf {
        self.folder.join(format!("{map}.cache.idx"))
    }

    /// Replaces a text by rename.
    pub fn write(&self, map: &str, text: impl AsRef<[u8]>) {
        replace(&self.text(map), text.as_ref());
    }

    pub fn write_index(&self, map: &str, bytes: &[u8]) {
        replace(&self.index_of(map), bytes);
    }

    pub fn chmod(&self, map: &str, mode: u32) {
        fs::set_permissions(self.text(map), Permissions::from_mode(mode)).unwrap();
    }

    /// Updates the folder as a kubelet updates a volume.
    pub fn project<T: AsRef<[u8]>>(&self, maps: &[(&str, T)]) {
        let file = |(map, text): &(&str, T)| VolumeFile {
            name: format!("{map}.cache"),
            content: text.as_ref().into(),
            mode: 0o644,
        };
        volume::project(&self.folder, &maps.iter().map(file).collect::<Vec<_>>(), None);
    }

    /// Waits until the module may remember the texts.
    pub fn wait_until_stable(&self) {
        sleep(Duration::from_millis(30));
    }

    pub fn index(&self) -> String {
        self.ctl().arg("index").ok()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        if self.temporary.is_some() {
            command
                .env("NSSCACHE_DIR", &self.folder)
                .env("LD_LIBRARY_PATH", built::module_folder());
        }
        command
    }

    pub fn ctl(&self) -> Command {
        self.command(built::program("nsscachectl"))
    }

    pub fn authkeys(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(built::program("nsscache-authkeys"));
        command.args(arguments);
        command
    }

    pub fn getent(&self, arguments: &[&str]) -> Command {
        let mut command = self.command("getent");
        command.args(["-s", "cache"]).args(arguments);
        command
    }

    /// One of the programs of `tests/callers`.
    pub fn caller(&self, name: &str) -> Command {
        self.command(built::rig_folder().join(name))
    }

    /// A process that asks our module alone.
    pub fn repl(&self) -> Repl {
        Repl::start(self.caller("repl").arg("cache"))
    }

    /// A process whose first lookups by key use this method, as far as the map allows.
    pub fn repl_by(&self, method: Method) -> Repl {
        if matches!(method, Method::Index | Method::KeptIndex) {
            self.index();
        } else {
            for map in ["passwd", "group", "shadow", "gshadow", "netgroup"] {
                let _ = fs::remove_file(self.index_of(map));
            }
        }
        let mut repl = self.repl();
        if matches!(method, Method::Memory | Method::KeptIndex) {
            repl.warm_up("passwd");
            repl.warm_up("group");
        }
        repl
    }

    /// Checks the answers to these questions, by each method.
    #[track_caller]
    pub fn assert_answers<Q: AsRef<str>, A: AsRef<str>>(&self, answers: &[(Q, A)]) {
        for method in METHODS {
            let mut repl = self.repl_by(method);
            for (question, expected) in answers {
                let question = question.as_ref();
                assert_eq!(repl.ask(question), expected.as_ref(), "{question}, by {method:?}");
            }
        }
    }
}

fn replace(path: &Path, content: &[u8]) {
    let draft = path.with_file_name(".draft");
    fs::write(&draft, content).unwrap();
    fs::set_permissions(&draft, Permissions::from_mode(0o644)).unwrap();
    fs::rename(draft, path).unwrap();
}
