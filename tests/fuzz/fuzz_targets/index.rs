//! Even where the checksums agree with the damage, the reader stays in bounds, gives only lines of
//! the key, and gives no answer that the image's own bytes do not hold.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, thread};

use nsscache_common::image::{self, Image, Unusable};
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
    answers(data);

    let mut patched = Buffer::copy_of(Map::Group, &SOUND).unwrap();
    image::seal(&mut patched).unwrap();
    let (right, mut unsealed) = (answers(&patched).unwrap(), patched.to_vec());
    assert_eq!(right[0], Ok((b"a:x:1:a,b\n".into(), Some(b"a:x:1:a,b\n".into()), vec![1, 2])));

    let mut patched = Buffer::copy_of(Map::Group, &SOUND).unwrap();
    for &[low, high, value] in data.as_chunks().0 {
        let at = usize::from(u16::from_le_bytes([low, high])) % SOUND.len();
        (patched[at], unsealed[at]) = (value, value);
    }
    // Damage that the checksums do not agree with changes no answer.
    for (answer, right) in answers(&unsealed).into_iter().flatten().zip(right) {
        assert!(answer.is_err() || answer == right);
    }
    image::seal(&mut patched).unwrap();
    answers(&patched);
});

/// By name, by id, and a member's gids.
type Answer = Result<(Vec<u8>, Option<Vec<u8>>, Vec<u32>), Unusable>;

fn answers(bytes: &[u8]) -> Option<Vec<Answer>> {
    let image = Image::from_buffer(Map::Group, Buffer::copy_of(Map::Group, bytes).unwrap()).ok()?;
    let holds = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
    let answer = |(name, id): (&[u8; 1], u32)| {
        let by_name = image.all_named(name).inspect(|found| {
            assert!(found.is_empty() || claimed_name(found) == name);
        });
        let take = |line: &[u8]| Map::Group.matches(line, Key::Id(id)).then(|| line.to_vec());
        let by_id = image.find(Key::Id(id), take).inspect(|found| {
            if let Some(line) = found {
                let field = line.split(|&byte| byte == b':').nth(2).unwrap();
                let field = String::from_utf8_lossy(field);
                assert!(holds(line) && field.trim().parse() == Ok(id));
            }
        });
        // They have to stand in a list that starts with this very name.
        let gids = image.gids_of(name).inspect(|gids| {
            let words: Vec<_> = gids.iter().flat_map(|gid| gid.to_le_bytes()).collect();
            let is_her_list =
                |list: &[u8]| list[..5] == [1, 0, 0, 0, name[0]] && list[8..] == words[..];
            assert!(gids.is_empty() || bytes.windows(8 + words.len()).any(is_her_list));
        });
        Ok((by_name?.to_vec(), by_id?, gids?))
    };
    Some([b"a", b"b", b"c", b"d"].into_iter().zip(1..).map(answer).collect())
}
