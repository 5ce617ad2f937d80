//! What is said on the keeper's port. It needs no Kerberos library, so it can be fuzzed alone.
//!
//! A connection carries four frames: a GSSAPI token each way, then one request and its reply,
//! each as JSON under `gss_wrap`. Times are in seconds since 1970.

mod cred;

use std::io::{self, ErrorKind, Read, Write};

use data_encoding::BASE64;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use cred::is_one_whole_ticket;

/// Each frame starts with this, which includes the protocol's version.
const MAGIC: [u8; 4] = *b"NKR1";

/// This is twice what Active Directory's largest ticket needs.
pub const MAX_FRAME_BYTES: usize = 128 << 10;

#[derive(Debug, PartialEq)]
pub enum Frame {
    Token(Vec<u8>),
    /// Why the keeper cannot authenticate the caller. Nothing vouches for it.
    Failure(Vec<u8>),
}

impl Frame {
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut head = [0; 9];
        from.read_exact(&mut head)?;
        let [magic @ .., kind, a, b, c, d] = head;
        let frame = match (magic, kind) {
            (MAGIC, b'T') => Self::Token,
            (MAGIC, b'F') => Self::Failure,
            _ => return Err(invalid("not version 1 of the keeper's protocol")),
        };
        let mut body = vec![0; within_limit(u32::from_be_bytes([a, b, c, d]) as usize)?];
        from.read_exact(&mut body)?;
        Ok(frame(body))
    }

    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let (kind, body) = match self {
            Self::Token(body) => (b'T', body),
            Self::Failure(body) => (b'F', body),
        };
        let length = within_limit(body.len())? as u32;
        to.write_all(&[&MAGIC[..], &[kind], &length.to_be_bytes(), body].concat())
    }
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_FRAME_BYTES {
        return Err(invalid(&format!("a frame of {length} bytes is over the limit of 128 KiB")));
    }
    Ok(length)
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

/// No request names the user: she is whoever Kerberos, or for a job Slurm, says.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `uid` is whom the caller takes herself for, so that a mix-up is noticed.
    Deposit {
        ticket: Bytes,
        uid: Option<u32>,
        partitions: Option<String>,
    },
    Status,
    Forget,
    Fetch {
        job: u32,
        uid: u32,
    },
    Ping,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// `time_limit` is that of a job which names none, in seconds.
    Deposited {
        held: Summary,
        is_new: bool,
        time_limit: Option<u64>,
    },
    Status(Option<Summary>),
    Forgotten(bool),
    Ticket(Bytes),
    /// `problem` keeps the keeper from serving the caller, whom Slurm knows as these `nodes`.
    Pong {
        time: u64,
        problem: Option<String>,
        nodes: Vec<String>,
    },
    /// The job's owner has no ticket, so the node gives up the one that it has.
    NoTicket,
    Refused(String),
    /// There is no answer now.
    Unavailable(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub principal: String,
    pub expires: u64,
    /// No renewal carries it past this.
    pub limit: u64,
    pub is_renewable: bool,
    /// Why the KDC last failed to renew or forward the ticket.
    pub trouble: Option<String>,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("no message has a map")
}

pub fn decode<T: DeserializeOwned>(json: &[u8]) -> io::Result<T> {
    Ok(serde_json::from_slice(json)?)
}

/// Bytes that JSON carries as base64.
#[derive(Clone, PartialEq)]
pub struct Bytes(pub Vec<u8>);

impl std::fmt::Debug for Bytes {
    /// The bytes may be a ticket, so they are not shown.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64.decode(text.as_bytes()).map(Self).map_err(D::Error::custom)
    }
}
