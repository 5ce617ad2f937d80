//! The cache files, where a login looks for them.

use nix::errno::Errno;
use nsscache_common::{Error, Map, MapFile, Places, Stamp, count, shown, skipped_lines};
use nsscache_node::maps::index_state::IndexState;
use nsscache_node::system::sshd;

use super::{AS_ROOT, Steps, Verdict};

/// sshd, su and sudo pass on no `NSSCACHE_DIR`.
pub fn file(map: Map) -> MapFile<'static> {
    MapFile::new(map, Places::Standard)
}

pub fn check(steps: &mut Steps) {
    for map in Map::ALL {
        let (file, path) = (file(map), shown(&file(map).path()));
        let read = file.read(|text| {
            Ok((text.stamp(), skipped_lines(text, |_| true)?, IndexState::best(&file, text)))
        });
        match read {
            Ok((stamp, ..)) if map.about().is_basic && stamp.mode & 0o004 == 0 => {
                steps.fail(
                    "files",
                    format!(
                        "{path} is not world-readable, so users cannot look up their own names"
                    ),
                    format!("chmod 644 {path}"),
                );
            }
            Ok((_, skipped, _)) if !skipped.is_empty() => {
                let (lines, first) = (count(skipped.len(), "line"), skipped[0]);
                let detail = format!(
                    "{path} has {lines} that lookups skip, first line {}: {}",
                    first.line, first.cause
                );
                steps.warn("files", detail, "see `nsscachectl check`");
            }
            Ok((.., index @ (IndexState::Current | IndexState::Missing))) => {
                steps.ok("files", format!("{path}, index {}", index.name()))
            }
            Ok((.., index)) => steps.warn(
                "files",
                format!("{path}, index {}: lookups are right but slower", index.name()),
                "run `nsscachectl index`",
            ),
            Err(Error::Missing) => report_missing(map, steps),
            Err(Error::System(Errno::EACCES)) if map.is_secret() => {
                steps.warn("files", format!("{path} is not checked"), AS_ROOT)
            }
            Err(error @ (Error::WrongOwner(_) | Error::WorldWritable)) => {
                steps.fail(
                    "files",
                    format!("{path}: {error}"),
                    format!("chown root {path}; chmod go-w {path}"),
                );
            }
            Err(error) => steps.fail("files", format!("{path}: {error}"), "write the file again"),
        }

        let mut stamps = file
            .places
            .texts(map)
            .filter_map(|place| Some((shown(&place.to_path_buf()), Stamp::at(place).ok()?)));
        if let (Some((first, used)), Some((second, hidden))) = (stamps.next(), stamps.next())
            && used != hidden
        {
            steps.warn(
                "files",
                format!("{first} hides {second}"),
                "remove the one that is not kept up to date",
            );
        }
    }
}

fn report_missing(map: Map, steps: &mut Steps) {
    let verdict = match map {
        Map::Gshadow => return,
        Map::Sshkey if !sshd::is_installed() => return,
        // Whether its lack matters shows for each user.
        Map::Shadow => Verdict::Warn,
        Map::Passwd | Map::Group | Map::Sshkey => Verdict::Fail,
    };
    let name = map.name();
    steps.fault(
        verdict,
        "files",
        format!("{name}.cache is missing from /etc and /etc/nsscache"),
        format!("add {name} to the maps that are synced or mounted"),
    );
}
