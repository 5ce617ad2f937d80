//! The three methods of lookup agree, and a store moves between them when it should.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nsscache_common::image::{self, Image};
use nsscache_common::index::Index;
use nsscache_common::{
    Enumeration, Error, Key, Map, MapFile, Method, Place, Places, Store, Text, scan,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tempfile::{TempDir, tempdir};

const NAMES: &[&[u8]] = &[
    b"ann", b"anna", b"joann", b"ANN", b"a", b"1", b"10", b"x", b"a n", b"\xe9", b"", b"+ann",
    b"#ann",
];
const IDS: &[u32] = &[0, 1, 10, 100, 101, 2_147_483_648, 4_294_967_294, 4_294_967_295];

fn file(folder: &Path, map: Map) -> MapFile<'_> {
    MapFile::new(map, Places::Folder(folder))
}

fn stable_text(folder: &Path, map: Map) -> Text {
    loop {
        match file(folder, map).open().unwrap() {
            text if text.is_stable() => return text,
            _ => sleep(Duration::from_millis(2)),
        }
    }
}

fn folder_with(map: Map, content: &[u8]) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(Place::text(folder.path(), map).to_path_buf(), content).unwrap();
    folder
}

fn write_index(folder: &Path, map: Map) {
    let bytes = image::build(&stable_text(folder, map)).unwrap();
    fs::write(Place::text(folder, map).index().to_path_buf(), &*bytes).unwrap();
}

fn first(image: &Image, map: Map, key: Key<'_>) -> Result<Option<Vec<u8>>, image::Unusable> {
    image.find(key, |line| map.matches(line, key).then(|| line.to_vec()))
}

fn enumerate(folder: &Path, map: Map) -> Vec<Vec<u8>> {
    let mut enumeration = Enumeration::start(&file(folder, map)).unwrap();
    let take = |line: &[u8]| Ok::<_, ()>(map.keys(line).is_ok().then(|| line.to_vec()));
    std::iter::from_fn(|| enumeration.next_with(take).unwrap()).collect()
}

/// Lines made of the same few names and ids, so that keys repeat and hide in other fields.
fn content() -> impl Strategy<Value = Vec<u8>> {
    let name = || select(NAMES).prop_map(<[u8]>::to_vec);
    let id = || {
        (select(&["", "", "", "0", " ", "-"][..]), select(IDS))
            .prop_map(|(lead, id)| format!("{lead}{id}").into_bytes())
    };
    let field = prop_oneof![
        30 => id(),
        30 => prop::collection::vec(name(), 0..5).prop_map(|names| names.join(&b',')),
        20 => Just(vec![]),
        1 => Just(b"\0".to_vec()),
        // Makes lines cross the chunks of a scan and the blocks of an image.
        1 => (0..50_000_usize).prop_map(|len| vec![b'z'; len]),
    ];
    let line = (
        select(&["", "", "", " "][..]),
        name(),
        id(),
        prop::collection::vec(field, 0..8),
        select(&["\n", "\n", "\r\n"][..]),
    )
        .prop_map(|(indent, name, id, rest, end)| {
            let fields = [vec![name, b"x".to_vec(), id], rest].concat().join(&b':');
            [indent.as_bytes(), &fields, end.as_bytes()].concat()
        });
    (select(&["", "\u{feff}"][..]), prop::collection::vec(line, 0..120), 0..4_usize).prop_map(
        |(mark, lines, cut)| {
            let all = lines.concat();
            [mark.as_bytes(), &all[..all.len().saturating_sub(cut)]].concat()
        },
    )
}

/// Holds every method to what reading all the lines in order gives.
fn assert_methods_agree(map: Map, content: &[u8], folder: &Path, keys: &[Key<'_>]) {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    let is_valid = |line: &&[u8]| !line.contains(&0) && map.keys(line).is_ok();
    let valid: Vec<_> = content.split_inclusive(|&byte| byte == b'\n').filter(is_valid).collect();

    assert_eq!(enumerate(folder, map), valid);
    write_index(folder, map);
    assert_eq!(enumerate(folder, map), valid);

    let text = stable_text(folder, map);
    let images = [
        Image::from_buffer(map, image::build(&text).unwrap()).unwrap(),
        Index::open(map, Place::text(folder, map).index(), |_| Ok(())).unwrap().image,
    ];
    let name_of = |&id| {
        let line = valid.iter().find(|line| map.matches(line, Key::Id(id)))?;
        Some(map.keys(line).unwrap().name)
    };
    for image in &images {
        let names = Vec::from_iter(IDS.iter().filter_map(name_of));
        assert_eq!(image.names_of(IDS.iter().copied()).unwrap(), names);
    }
    for &key in keys {
        let mut found: Vec<_> =
            valid.iter().copied().filter(|line| map.matches(line, key)).collect();
        found.truncate(if map == Map::Sshkey { usize::MAX } else { 1 });
        assert_eq!(scan::first(&text, key).unwrap().as_deref(), found.first().copied());
        for image in &images {
            assert_eq!(first(image, map, key).unwrap().as_deref(), found.first().copied());
        }

        let Key::Name(name) = key else { continue };
        let mut gids = Vec::new();
        for mut keys in valid.iter().map(|line| map.keys(line).unwrap()) {
            if keys.members.any(|member| member == name) && !gids.contains(&keys.id.unwrap()) {
                gids.extend(keys.id);
            }
        }
        assert_eq!(*scan::all_named(&text, name).unwrap(), found.concat());
        assert_eq!(scan::gids_of(&text, name).unwrap(), gids);
        for image in &images {
            assert_eq!(*image.all_named(name).unwrap(), found.concat());
            assert_eq!(image.gids_of(name).unwrap(), gids);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn scan_memory_and_index_agree(content in content()) {
        let names = NAMES.iter().copied().chain([&b"ann:x"[..], b"ann\n", b"nobody"]).map(Key::Name);
        let keys: Vec<_> = names.chain(IDS.iter().copied().map(Key::Id)).collect();
        for (map, folder) in Map::ALL.map(|map| (map, folder_with(map, &content))) {
            assert_methods_agree(map, &content, folder.path(), &keys);
        }
    }
}

#[test]
fn names_with_the_same_hash_stay_apart() {
    let mut seen = HashMap::new();
    let (one, other) = (0..)
        .map(|number| format!("u{number}"))
        .find_map(|name| {
            let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 32;
            seen.insert(hash, name.clone()).map(|earlier| (earlier, name))
        })
        .unwrap();
    let content =
        format!("{one}:x:1:{other}\n{other}:x:2:{one}\ng:x:3:{other},{one}\nh:x:4:{other}\n");
    let folder = folder_with(Map::Group, content.as_bytes());
    let keys = [Key::Name(one.as_bytes()), Key::Name(other.as_bytes())];
    assert_methods_agree(Map::Group, content.as_bytes(), folder.path(), &keys);
}

/// The methods that many lookups use, without repeats.
fn methods_used(map: Map, folder: &Path, expected: &[u8]) -> Vec<Method> {
    stable_text(folder, map);
    let store = Store::new(map);
    let ask = |_| {
        let (line, method) = store.all_named(Places::Folder(folder), b"ann").unwrap();
        assert_eq!(*line, *expected);
        method
    };
    let mut methods: Vec<_> = (0..200).map(ask).collect();
    methods.dedup();
    methods
}

#[test]
fn a_store_takes_the_cheapest_method_that_is_right() {
    let (line, same_size) = (b"ann:x:1:2:3:4:5:6:7\n", b"ann:x:9:2:3:4:5:6:7\n");
    for (map, unindexed, copied) in [
        (Map::Passwd, &[Method::Scan, Method::Memory][..], &[Method::Scan, Method::Index][..]),
        (Map::Shadow, &[Method::Scan], &[Method::Scan]),
    ] {
        let folder = folder_with(map, line);
        let (folder, text) = (folder.path(), Place::text(folder.path(), map).to_path_buf());
        assert_eq!(methods_used(map, folder, line), unindexed);
        write_index(folder, map);
        assert_eq!(methods_used(map, folder, line), [Method::Index]);
        fs::write(&text, line).unwrap();
        assert_eq!(methods_used(map, folder, line), copied);
        fs::write(&text, same_size).unwrap();
        assert_eq!(methods_used(map, folder, same_size), unindexed);
    }
}

#[test]
fn a_server_builds_no_image_while_an_indexer_may_be_at_work() {
    let (old, new) = (b"ann:x:1:1:::\n", b"ann:x:22:1:::\n");
    let (folder, store) = (folder_with(Map::Passwd, old), Store::for_server(Map::Passwd));
    let folder = folder.path();
    let ask = |expected: &[u8]| {
        let (line, method) = store.all_named(Places::Folder(folder), b"ann").unwrap();
        assert_eq!(*line, *expected);
        method
    };
    let last_method_after_writing = |line| {
        fs::write(folder.join("passwd.cache"), line).unwrap();
        stable_text(folder, Map::Passwd);
        sleep(Store::SERVER_FRESHNESS);
        (0..200).fold(None, |_, _| Some(ask(line))).unwrap()
    };
    assert_eq!(last_method_after_writing(old), Method::Memory);
    write_index(folder, Map::Passwd);
    let (start, lag) = (Instant::now(), Duration::from_secs(3));
    assert!(last_method_after_writing(new) == Method::Scan || start.elapsed() > lag);
    write_index(folder, Map::Passwd);
    assert_eq!(last_method_after_writing(new), Method::Index, "a copy is taken at once");

    // This time the indexer has died, and the changes go on.
    last_method_after_writing(old);
    sleep(lag);
    assert_eq!(last_method_after_writing(old), Method::Memory);
}

#[test]
fn a_read_during_which_the_text_changed_is_done_again() {
    let folder = folder_with(Map::Passwd, b"ann:x:1:1:::\n");
    stable_text(folder.path(), Map::Passwd);
    let mut outcomes = Vec::new();
    let line = file(folder.path(), Map::Passwd).read(|text| {
        let outcome = text.read_consistently(|| {
            let line = scan::first(text, Key::Name(b"ann"))?.map(|line| line.to_vec());
            if outcomes.is_empty() {
                fs::write(folder.path().join("passwd.cache"), b"ann:x:2:2:::\n").unwrap();
            }
            Ok(line)
        });
        outcomes.push(outcome.clone());
        outcome
    });
    assert_eq!(outcomes[0], Err(Error::Changing));
    assert_eq!(line.unwrap().unwrap(), b"ann:x:2:2:::\n");
}

#[test]
fn no_changed_byte_of_an_index_changes_an_answer() {
    // Long enough for the text and the tables to lie in different blocks.
    let content: String =
        (0..120).map(|n| format!("group-{n}:x:{n}:user-{n},user-{}\n", n / 2)).collect();
    let folder = folder_with(Map::Group, content.as_bytes());
    let sound = image::build(&stable_text(folder.path(), Map::Group)).unwrap();
    let answers = |image: &Image, n: u32| {
        let line = |key| first(image, Map::Group, key);
        let name = format!("group-{n}");
        Ok::<_, image::Unusable>((
            line(Key::Name(name.as_bytes()))?,
            line(Key::Id(n))?,
            image.gids_of(format!("user-{n}").as_bytes())?,
            image.names_of([n / 3, n].into_iter())?,
        ))
    };
    let open = |change: Option<usize>| {
        let mut bytes = nsscache_common::Buffer::copy_of(Map::Group, &sound).unwrap();
        if let Some(at) = change {
            bytes[at] ^= 1 << (at % 8);
        }
        Image::from_buffer(Map::Group, bytes)
    };
    let expected: Vec<_> = (0..=120).map(|n| answers(&open(None).unwrap(), n).unwrap()).collect();
    for at in 0..sound.len() {
        let Ok(image) = open(Some(at)) else { continue };
        for (n, expected) in (0..).zip(&expected) {
            // A store gives up an image at its first failure.
            let Ok(found) = answers(&image, n) else { break };
            assert_eq!(found, *expected, "byte {at}");
        }
        assert!(image.check().is_err(), "byte {at}");
    }
}

#[test]
fn duplicates_take_no_room_in_the_tables() {
    let content = "ann:x:1:1:::\n".repeat(1_000);
    let folder = folder_with(Map::Passwd, content.as_bytes());
    assert!(
        image::build(&stable_text(folder.path(), Map::Passwd)).unwrap().len() < content.len() + 200
    );
}

#[test]
fn a_line_that_its_writer_is_still_at_is_not_read() {
    let folder = folder_with(Map::Group, b"");
    let path = folder.path().join("group.cache");
    // Far longer than a tick in all, and always stopping where `anna` reads as `ann`.
    let write = || {
        let (mut file, mut longest_stall) = (fs::File::create(&path).unwrap(), Duration::ZERO);
        for gid in 0..100 {
            let start = Instant::now();
            file.write_all(format!("a\ng:x:{gid}:ann").as_bytes()).unwrap();
            sleep(Duration::from_millis(1));
            longest_stall = longest_stall.max(start.elapsed());
        }
        file.write_all(b"a\n").unwrap();
        longest_stall
    };
    // A writer that a busy machine stalls for a tick is beyond the promise, so that round is void.
    let gids = loop {
        let (gids, longest_stall) = std::thread::scope(|scope| {
            let (writer, store) = (scope.spawn(write), Store::new(Map::Group));
            let mut gids = Vec::new();
            while !writer.is_finished() {
                gids.extend(
                    store.gids_of(Places::Folder(folder.path()), b"ann").unwrap_or_default(),
                );
            }
            (gids, writer.join().unwrap())
        });
        if longest_stall < Duration::from_millis(8) || gids.is_empty() {
            break gids;
        }
    };
    assert_eq!(gids, []);
}
