//! Maps as parts: one gzip stream, cut evenly, each piece under a line of JSON.
//! `docs/reference/parts-format.md` has the format.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use data_encoding::HEXLOWER;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use nsscache_common::Map;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::feed::sha256;
use crate::{Text, Texts, count_entries};

/// What the values of one Secret may add up to, and so the most that a part can be.
pub const SECRET_BYTES: usize = 1 << 20;

pub const MAX_PARTS: usize = 256;

/// The bound on decompression: what all the texts of a generation may add up to.
const MAX_TEXT_BYTES: u64 = 512 << 20;

const FORMAT: u64 = 1;

/// What a part leaves for its header.
const HEADER_BYTES: usize = 2048;

/// The key of a part in its Secret, and so the name of its file.
pub fn key(part: usize) -> String {
    format!("part-{part}")
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    part: usize,
    /// The checksum of this part's piece of the stream.
    sha256: String,
    #[serde(flatten)]
    generation: Summary,
}

/// What all the parts of one generation say alike.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// See [`checksum`].
    generation: String,
    pub parts: usize,
    maps: Vec<Listed>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Listed {
    map: String,
    bytes: u64,
    entries: usize,
}

impl Summary {
    /// Reads it from the header of any one part.
    pub fn of(part: &[u8]) -> Result<Self> {
        Ok(split(part)?.0.generation)
    }

    /// Enough of its checksum for a person to tell it by.
    pub fn name(&self) -> String {
        self.generation.chars().filter(char::is_ascii_hexdigit).take(12).collect()
    }

    pub fn entries(&self) -> BTreeMap<Map, usize> {
        self.maps.iter().filter_map(|it| Some((Map::named(&it.map)?, it.entries))).collect()
    }
}

/// Texts that are compressed but not yet cut.
pub struct Packed {
    maps: Vec<Listed>,
    stream: Vec<u8>,
}

impl Packed {
    pub fn new(texts: &Texts) -> Result<Self> {
        let listed = |(&map, text): (&Map, &Text)| Listed {
            map: map.name().into(),
            bytes: text.len() as u64,
            entries: count_entries(map, text),
        };
        let maps: Vec<_> = texts.iter().map(listed).collect();
        check_total(&maps)?;
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        texts.values().try_for_each(|text| encoder.write_all(text))?;
        Ok(Self { maps, stream: encoder.finish()? })
    }

    pub fn fewest_parts(&self) -> usize {
        self.stream.len().div_ceil(SECRET_BYTES - HEADER_BYTES)
    }

    pub fn cut(&self, parts: usize) -> Result<Vec<Vec<u8>>> {
        let (bytes, fewest) = (self.stream.len(), self.fewest_parts());
        ensure!(
            fewest <= MAX_PARTS,
            "the maps take {bytes} bytes compressed, more than {MAX_PARTS} parts hold"
        );
        ensure!(
            fewest <= parts,
            "--parts {parts} is too few: the maps take {bytes} bytes compressed, and need at least {fewest} parts"
        );
        let maps = self.maps.clone();
        let generation = Summary { generation: checksum(&maps, &self.stream), parts, maps };
        let start = |part: usize| (bytes as u64 * part as u64 / parts as u64) as usize;
        let with_header = |part| {
            let piece = &self.stream[start(part)..start(part + 1)];
            let (sha256, generation) = (sha256(piece), generation.clone());
            let header = serde_json::to_vec(&Header { format: FORMAT, part, sha256, generation })?;
            Ok([&header, &b"\n"[..], piece].concat())
        };
        (0..parts).map(with_header).collect()
    }
}

/// The generation that part 0 belongs to, if all of it is there and checks out. Parts beyond its
/// last are not asked for: they are left over from a higher count.
pub fn unpack(mut fetch: impl FnMut(usize) -> Result<Option<Vec<u8>>>) -> Result<(Summary, Texts)> {
    let (mut first, mut stream) = (None::<Summary>, Vec::new());
    for number in 0..MAX_PARTS {
        let name = key(number);
        let part = fetch(number)?.with_context(|| format!("{name} is missing"))?;
        let (header, piece) = split(&part).with_context(|| name.clone())?;
        let generation = first.get_or_insert_with(|| header.generation.clone());
        ensure!(
            header.generation == *generation,
            "{name} is of generation {}, cut in {}, and part-0 of {}, cut in {}",
            header.generation.name(),
            header.generation.parts,
            generation.name(),
            generation.parts
        );
        ensure!(header.part == number, "{name} holds {}", key(header.part));
        ensure!(header.sha256 == sha256(piece), "{name} is damaged: its checksum is wrong");
        stream.extend_from_slice(piece);
        if number + 1 == generation.parts {
            let texts = decompress(generation, &stream)
                .with_context(|| format!("generation {} is damaged", generation.name()))?;
            return Ok((header.generation, texts));
        }
    }
    bail!("more than {MAX_PARTS} parts")
}

fn split(part: &[u8]) -> Result<(Header, &[u8])> {
    ensure!(part.len() <= SECRET_BYTES, "larger than a Secret can be");
    let line = nsscache_common::record::first_line(part);
    crate::check_format(line, FORMAT, "a part")?;
    let header: Header = serde_json::from_slice(line).ok().context("its header is damaged")?;
    ensure!((1..=MAX_PARTS).contains(&header.generation.parts), "its header is damaged");
    Ok((header, &part[line.len()..]))
}

fn decompress(generation: &Summary, stream: &[u8]) -> Result<Texts> {
    ensure!(generation.generation == checksum(&generation.maps, stream), "its checksum is wrong");
    check_total(&generation.maps)?;
    let (mut decoder, mut texts) = (GzDecoder::new(stream), Texts::new());
    for listed in &generation.maps {
        let mut text = Vec::new();
        text.try_reserve_exact(usize::try_from(listed.bytes)?)?;
        let bytes = decoder.by_ref().take(listed.bytes).read_to_end(&mut text)?;
        ensure!(bytes as u64 == listed.bytes, "it holds less than its header says");
        // A later release may publish a map that this one has no use for.
        texts.extend(Map::named(&listed.map).map(|map| (map, text.into())));
    }
    ensure!(decoder.read(&mut [0])? == 0, "it holds more than its header says");
    ensure!(!texts.is_empty(), "it holds no map");
    Ok(texts)
}

fn check_total(maps: &[Listed]) -> Result<()> {
    let total = maps.iter().map(|listed| listed.bytes).fold(0, u64::saturating_add);
    ensure!(
        total <= MAX_TEXT_BYTES,
        "the maps take {total} bytes, and parts may hold {} MiB",
        MAX_TEXT_BYTES >> 20
    );
    Ok(())
}

/// It covers the list too, so that no damage can move the border between two maps.
fn checksum(maps: &[Listed], bytes: &[u8]) -> String {
    let mut hasher = Sha256::new();
    for Listed { map, bytes, entries } in maps {
        hasher.update(format!("{map} {bytes} {entries}\n"));
    }
    HEXLOWER.encode(&hasher.chain_update(bytes).finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(user: &str) -> Texts {
        let passwd = format!("{user}:x:1000:1000::/:\n").into();
        [(Map::Passwd, passwd), (Map::Shadow, Text::new()), (Map::Sshkey, b"\xe9\0"[..].into())]
            .into()
    }

    fn unpacked(parts: &[Vec<u8>]) -> Result<Texts, String> {
        let unpacked = unpack(|number| Ok(parts.get(number).cloned()));
        unpacked.map(|(_, texts)| texts).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn any_count_of_parts_gives_the_texts_back_and_the_header_fits() {
        let mut packed = Packed::new(&texts("ann")).unwrap();
        for count in [1, 2, 7, MAX_PARTS] {
            assert_eq!(unpacked(&packed.cut(count).unwrap()), Ok(texts("ann")));
        }
        let longest = |map: Map| Listed {
            map: map.name().into(),
            bytes: MAX_TEXT_BYTES,
            entries: MAX_TEXT_BYTES as usize,
        };
        packed.maps = Map::ALL.map(longest).into();
        packed.stream = vec![0; 3 * (SECRET_BYTES - HEADER_BYTES)];
        assert!(packed.cut(3).unwrap().iter().all(|part| part.len() <= SECRET_BYTES));
        packed.stream.push(0);
        assert!(packed.cut(3).unwrap_err().to_string().ends_with("at least 4 parts"));
    }

    #[test]
    fn no_flipped_bit_and_no_cut_goes_unnoticed() {
        for count in [1, 2] {
            let whole = Packed::new(&texts("ann")).unwrap().cut(count).unwrap();
            for (number, part) in whole.iter().enumerate() {
                for at in 0..part.len() {
                    let flipped = |bit: u8| {
                        let mut part = part.clone();
                        part[at] ^= 1 << bit;
                        part
                    };
                    for damaged in (0..8).map(flipped).chain([part[..at].to_vec()]) {
                        let mut parts = whole.clone();
                        parts[number] = damaged;
                        assert!(unpacked(&parts).is_err(), "byte {at} of part {number}");
                    }
                }
            }
        }
    }

    #[test]
    fn parts_of_two_generations_or_counts_do_not_mix() {
        let cut = |user, count| Packed::new(&texts(user)).unwrap().cut(count).unwrap();
        let (two, three, other) = (cut("ann", 2), cut("ann", 3), cut("bob", 2));
        let of = |parts: &[&Vec<u8>]| unpacked(&parts.iter().copied().cloned().collect::<Vec<_>>());
        assert_eq!(of(&[&other[0], &other[1], &three[2]]), Ok(texts("bob")));
        assert_eq!(of(&[&two[0]]).unwrap_err(), "part-1 is missing");
        assert_eq!(of(&[&two[1], &two[0]]).unwrap_err(), "part-0 holds part-1");
        for second in [&other[1], &three[1]] {
            assert!(of(&[&two[0], second]).unwrap_err().starts_with("part-1 is of generation"));
        }
    }

    #[test]
    fn decompression_stops_where_the_header_says_and_the_header_has_a_limit() {
        let mut packed = Packed::new(&[(Map::Passwd, vec![0; 1 << 20].into())].into()).unwrap();
        for (bytes, cause) in [
            (10, "more than its header says"),
            (2 << 20, "less than its header says"),
            (MAX_TEXT_BYTES + 1, "parts may hold 512 MiB"),
            (u64::MAX, "parts may hold 512 MiB"),
        ] {
            packed.maps[0].bytes = bytes;
            assert!(unpacked(&packed.cut(1).unwrap()).unwrap_err().ends_with(cause), "{bytes}");
        }
    }
}
