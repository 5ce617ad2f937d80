//! The reader stays in bounds and gives only lines of the key, even where the checksums agree
//! with the damage.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, thread};

use nsscache_common::image::{self, Image};
use nsscache_common::record::claimed_name;
use nsscache_common::{Buffer, Key, Map, MapFile, Places};

/// A sound image of one block, without its checksum.
static SOUND: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("group.cache"), "a:x:1:a,b\nb:x:2:b\na:x:3:\nc:x:2:c,a").unwrap();
    thread::sleep(Duration::from_millis(50));
    let text = MapFile::new(Map::Group, Places::Folder(folder.path())).open().unwrap();
    let image = image::build(&text).unwrap();
    image[..image.len() - 8].to_vec()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    read(Buffer::copy_of(Map::Group, data).unwrap());

    let mut patched = Buffer::copy_of(Map::Group, &SOUND).unwrap();
    for &[low, high, value] in data.as_chunks().0 {
        patched[usize::from(u16::from_le_bytes([low, high])) % SOUND.len()] = value;
    }
    image::seal(&mut patched).unwrap();
    read(patched);
});

fn read(bytes: Buffer) {
    let Ok(image) = Image::from_buffer(Map::Group, bytes) else { return };
    for (name, id) in [b"a", b"b", b"c", b"d"].into_iter().zip(1..) {
        if let Ok(found) = image.all_named(name) {
            assert!(found.is_empty() || claimed_name(&found) == name);
        }
        let line = image.find(Key::Id(id), |line| Map::Group.keys(line).ok().map(|keys| keys.id));
        let _ = (line, image.gids_of(name), image.check());
    }
}
