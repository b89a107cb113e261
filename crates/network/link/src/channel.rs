//! Bytes in each direction, through TLS or not. One thread may read while another writes.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::ops::Range;
use std::sync::Mutex;

use rustls::Connection;

use crate::lock;
use crate::socket::{Socket, ready};

const CIPHERTEXT_BYTES: usize = 128 << 10;

pub struct Channel {
    pub socket: Socket,
    /// Never held while waiting.
    tls: Option<Mutex<Connection>>,
}

/// The reader's ciphertext, read in larger pieces than TLS would ask for.
#[derive(Default)]
pub struct Ciphertext {
    bytes: Vec<u8>,
    unread: Range<usize>,
    may_hold_more: bool,
}

impl Ciphertext {
    /// Whether a read may succeed even though the socket is empty.
    pub fn may_hold_more(&self) -> bool {
        self.may_hold_more
    }
}

impl Channel {
    pub fn new(socket: Socket, tls: Option<Connection>) -> Channel {
        Channel { socket, tls: tls.map(Mutex::new) }
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Waits for as long as the socket is open.
    pub fn write_all(&self, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let taken = match &self.tls {
                None => self.when_writable(|mut socket| socket.write_vectored(parts))?,
                Some(tls) => {
                    let taken = lock(tls).writer().write_vectored(parts)?;
                    while lock(tls).wants_write() {
                        self.when_writable(|mut socket| lock(tls).write_tls(&mut socket))?;
                    }
                    taken
                }
            };
            IoSlice::advance_slices(&mut parts, taken);
        }
        Ok(())
    }

    fn when_writable(&self, write: impl Fn(&Socket) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match ready(write(&self.socket))? {
                Some(written) => return Ok(written),
                None => self.socket.wait_writable(),
            }
        }
    }

    /// Reads what has arrived into `to`, and perhaps what follows that into `then`. It never waits: 0 means nothing yet.
    pub fn read(&self, held: &mut Ciphertext, to: &mut [u8], then: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else {
            return self.read_socket(to, then);
        };
        let mut filled = 0;
        loop {
            let mut tls = lock(tls);
            filled += arrived(tls.reader().read(&mut to[filled..]))
                .or_else(|end| if filled > 0 { Ok(0) } else { Err(end) })?;
            held.may_hold_more = filled == to.len();
            if held.may_hold_more || (filled > 0 && held.unread.is_empty()) {
                return Ok(filled);
            }
            if held.unread.is_empty() {
                drop(tls);
                held.bytes.resize(CIPHERTEXT_BYTES, 0);
                held.unread = 0..self.read_socket(&mut held.bytes, &mut [])?;
                if held.unread.is_empty() {
                    return Ok(0);
                }
                continue;
            }
            match tls.read_tls(&mut &held.bytes[held.unread.clone()])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                taken => held.unread.start += taken,
            }
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }

    fn read_socket(&self, to: &mut [u8], then: &mut [u8]) -> io::Result<usize> {
        let mut socket = &self.socket;
        if then.is_empty() {
            return arrived(socket.read(to));
        }
        arrived(socket.read_vectored(&mut [IoSliceMut::new(to), IoSliceMut::new(then)]))
    }
}

/// Makes the end of the stream an error, and "not yet" a count of zero.
pub fn arrived(read: io::Result<usize>) -> io::Result<usize> {
    match ready(read)? {
        Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(count.unwrap_or(0)),
    }
}
