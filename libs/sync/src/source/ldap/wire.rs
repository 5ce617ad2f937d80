//! A connection's bytes, through SASL's security layer once there is one (RFC 4422 3.7).

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use nsscache_net::stream::Stream;

/// The most that SASL can offer to take in one packet.
pub const MAX_PACKET_BYTES: u32 = 0xff_ffff;

#[cfg_attr(not(feature = "gssapi"), allow(dead_code))]
pub trait Layer: Send {
    /// Gives a packet, and how much of `plain` is in it.
    fn seal(&mut self, plain: &[u8]) -> io::Result<(Vec<u8>, usize)>;

    fn open(&mut self, packet: &[u8]) -> io::Result<Vec<u8>>;
}

pub struct Wire {
    pub stream: Stream,
    pub layer: Option<Box<dyn Layer>>,
    /// What has come of the next packet. It outlasts a read that times out.
    packet: Vec<u8>,
    opened: VecDeque<u8>,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self { stream, layer: None, packet: Vec::new(), opened: VecDeque::new() }
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(layer) = &mut self.layer else { return self.stream.read(buffer) };
        while self.opened.is_empty() {
            let length = self.packet.first_chunk().copied().map(u32::from_be_bytes);
            if length > Some(MAX_PACKET_BYTES) {
                return Err(io::Error::other(
                    "the server sent a packet that is not encrypted, or too large",
                ));
            }
            let missing = 4 + u64::from(length.unwrap_or(0)) - self.packet.len() as u64;
            if missing == 0 {
                self.opened = layer.open(&self.packet[4..])?.into();
                self.packet.clear();
            } else if (&mut self.stream).take(missing).read_to_end(&mut self.packet)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        self.opened.read(buffer)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(layer) = &mut self.layer else { return self.stream.write(bytes) };
        let (packet, taken) = layer.seal(bytes)?;
        self.stream.write_all(&[&(packet.len() as u32).to_be_bytes()[..], &packet].concat())?;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
