//! The sync's ledger in Secrets, for a job that has no disk: `PREFIX-state`, and beyond what that
//! holds `PREFIX-state-1` and so on.
//!
//! Each piece is whole lines, so pieces of two versions still make a ledger, and the maps stand in
//! for the lines that are missing.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use nsscache_common::limited;
use nsscache_common::record::{first_line, lines};
use nsscache_generation::parts::{MAX_PARTS, SECRET_BYTES};
use nsscache_generation::{Contents, LEDGER, OldLists};

use super::api::{Api, Refusal};

/// It is followed by the number of pieces, a newline, and a gzip stream.
const HEADING: &str = "ledger-pieces 1 ";

/// The rest is for the keys of earlier releases, which go only once the ledger is there.
const PIECE_BYTES: usize = SECRET_BYTES * 3 / 4;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

pub fn read(api: &Api<'_>, current: &mut Contents) -> Result<()> {
    let first = api.layout.of_state(0, LEDGER).secret;
    current.ledger_place = format!("the ledger in the Secret {first}");
    let mut data = api.get_if_allowed(&first)?.unwrap_or_default().data;
    current.old_lists = OldLists::read(|name| Ok(data.remove(name)))?;
    let Some(piece) = data.get(LEDGER) else { return Ok(()) };
    let in_secret = |name: &str| {
        format!(
            "the ledger in the Secret {name} cannot be used; delete {first} to have the maps seed a new one"
        )
    };
    let mut text = Vec::new();
    for number in 1..unpack(piece, &mut text).with_context(|| in_secret(&first))? {
        let name = api.layout.of_state(number, LEDGER).secret;
        match api.get_if_allowed(&name)?.and_then(|mut secret| secret.data.remove(LEDGER)) {
            Some(piece) => drop(unpack(&piece, &mut text).with_context(|| in_secret(&name))?),
            None => (api.warn)(&format!(
                "a part of the ledger is missing with the Secret {name}; the maps stand in for it"
            )),
        }
    }
    current.ledger = Some(text.into());
    Ok(())
}

/// A role that does not name these Secrets gets a warning, and any other failure is an error.
pub fn write(api: &Api<'_>, ledger: &[u8], current: &Contents) -> Result<()> {
    // The first comes last, since it says how many there are.
    for (number, piece) in pack(ledger)?.iter().enumerate().rev() {
        match api.set(&api.layout.of_state(number, LEDGER), Some(piece), None, false) {
            Err(error) if Refusal::is(&error, Refusal::FORBIDDEN) => {
                (api.warn)(&format!(
                    "a later job will not know who holds which account: {error:#}"
                ));
                if number == 0 {
                    return Ok(());
                }
            }
            written => drop(written?),
        }
    }
    for key in current.old_lists.names() {
        api.set(&api.layout.of_state(0, key), None, None, false)?;
    }
    Ok(())
}

fn pack(ledger: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut streams, mut lines) = (Vec::new(), lines(ledger).peekable());
    while lines.peek().is_some() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        while let Some(line) = lines.next_if(|_| encoder.get_ref().len() < PIECE_BYTES) {
            encoder.write_all(line)?;
        }
        streams.push(encoder.finish()?);
    }
    let heading = format!("{HEADING}{}\n", streams.len());
    Ok(streams.iter().map(|stream| [heading.as_bytes(), stream].concat()).collect())
}

/// Appends the piece's lines to `text`, and gives the number of pieces.
fn unpack(piece: &[u8], text: &mut Vec<u8>) -> Result<usize> {
    let (heading, stream) = piece.split_at(first_line(piece).len());
    let count =
        str::from_utf8(heading).ok().and_then(|it| it.strip_prefix(HEADING)?.trim().parse().ok());
    let count = count
        .filter(|&count| count <= MAX_PARTS)
        .context("it is damaged, or from a later release")?;
    let mut lines =
        limited::Reader::new(GzDecoder::new(stream), MAX_UNPACKED_BYTES - text.len() as u64);
    let read = lines.read_to_end(text);
    ensure!(!lines.is_past_limit(), "it unpacks to more than 256 MiB");
    Ok(read.map(|_| count)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_ledger_is_cut_between_lines_into_pieces_that_fit() {
        let mut rng = fastrand::Rng::with_seed(1);
        let ledger: String = (0..200_000).map(|_| format!("{:x}\n", rng.u64(..))).collect();
        let (pieces, mut text) = (pack(ledger.as_bytes()).unwrap(), Vec::new());
        for piece in &pieces {
            assert_eq!(unpack(piece, &mut text).unwrap(), 3);
            assert!(piece.len() < SECRET_BYTES && text.ends_with(b"\n"));
        }
        assert!(text == ledger.as_bytes());
        assert!(unpack(&pieces[0][..1000], &mut text).is_err());
    }
}
