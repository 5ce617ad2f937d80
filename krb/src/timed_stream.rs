//! A limit on waiting for a connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

/// A connection with one deadline for everything, so that a trickle of bytes cannot hold it.
pub struct TimedStream {
    pub stream: TcpStream,
    pub deadline: Instant,
}

impl TimedStream {
    fn before_deadline(
        &mut self,
        io: impl FnOnce(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let late = || io::Error::new(ErrorKind::TimedOut, "timed out");
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(late());
        }
        self.stream.set_read_timeout(Some(left))?;
        self.stream.set_write_timeout(Some(left))?;
        io(&self.stream).map_err(|it| if it.kind() == ErrorKind::WouldBlock { late() } else { it })
    }
}

impl Read for TimedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.before_deadline(|mut stream| stream.read(buffer))? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            length => Ok(length),
        }
    }
}

impl Write for TimedStream {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.before_deadline(|mut stream| stream.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
