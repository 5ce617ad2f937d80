//! Telling a sound SSH key from a broken one.

use data_encoding::{BASE64, BASE64_NOPAD};
use nsscache_common::key_line::{KeyLine, known_type};
use sha2::{Digest, Sha256};

/// The SHA256 fingerprint of the key on `line`, or why sshd cannot use it.
pub fn fingerprint(line: &[u8]) -> Result<String, &'static str> {
    Ok(format!("SHA256:{}", BASE64_NOPAD.encode(&Sha256::digest(check(line)?))))
}

/// The blob of the key on `line`, or why sshd cannot use it.
pub fn check(line: &[u8]) -> Result<Vec<u8>, &'static str> {
    if line.contains(&0) {
        return Err("it holds a NUL byte");
    }
    let key =
        KeyLine::parse(line).ok_or("it is not of the form [options] type base64 [comment]")?;
    let blob = BASE64.decode(key.blob).or(Err("its base64 is damaged"))?;
    // A key of a type that we do not know may be laid out in a way that we do not know.
    if let Some(key_type) = known_type(key.key_type) {
        let strings = strings(&blob).ok_or("it is cut short")?;
        if strings.first() != Some(&key_type.as_bytes()) {
            return Err("it is of another type than its line says");
        }
        if strings.len() != string_count(key_type) {
            return Err("it has the wrong number of parts");
        }
    }
    Ok(blob)
}

/// A blob is a row of strings, each after its length in four bytes.
fn strings(mut blob: &[u8]) -> Option<Vec<&[u8]>> {
    let mut strings = Vec::new();
    while !blob.is_empty() {
        let (length, rest) = blob.split_first_chunk()?;
        let (string, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        strings.push(string);
        blob = rest;
    }
    Some(strings)
}

fn string_count(key_type: &str) -> usize {
    let plain = match key_type {
        "ssh-dss" => 5,
        _ if key_type.contains("ed25519") => 2,
        _ => 3,
    };
    // A security key adds the name of its application.
    plain + usize::from(key_type.starts_with("sk-"))
}
