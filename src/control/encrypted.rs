//! A control connection after its handshake: a byte stream that only its two ends can read or write.
//!
//! A record is a little-endian `u16` length and one Noise transport message. Each direction numbers
//! its records, so one that is changed, repeated, dropped or reflected ends the connection.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use snow::StatelessTransportState;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

const HEADER: usize = size_of::<u16>();
const TAG: usize = 16;

/// The most plain bytes in a record. Its header and tag then cost a thousandth.
const MAX_PLAIN: usize = 16 << 10;

/// The length of a record that holds nothing.
pub(super) const EMPTY_RECORD: usize = HEADER + TAG;

/// Both directions of one connection.
#[derive(Debug)]
pub(crate) struct Session {
    pub(super) encryptor: Encryptor,
    pub(super) decryptor: Decryptor,
}

impl Session {
    pub(super) fn new(keys: StatelessTransportState) -> Self {
        let keys = Arc::new(keys);
        let decryptor =
            Decryptor { keys: keys.clone(), count: 0, ciphertext: vec![], plain: vec![], read: 0 };
        Self { encryptor: Encryptor { keys, count: 0 }, decryptor }
    }

    pub fn split(self, socket: tokio::net::TcpStream) -> (ReadHalf, WriteHalf) {
        let (reader, writer) = socket.into_split();
        (
            ReadHalf { socket: reader, decryptor: self.decryptor },
            WriteHalf { socket: writer, encryptor: self.encryptor },
        )
    }
}

#[derive(Debug)]
pub(super) struct Encryptor {
    keys: Arc<StatelessTransportState>,
    count: u64,
}

impl Encryptor {
    /// One record, which may be empty.
    pub fn record(&mut self, plain: &[u8]) -> Vec<u8> {
        let mut record = vec![0; HEADER + plain.len() + TAG];
        let (header, body) = record.split_at_mut(HEADER);
        header.copy_from_slice(&(body.len() as u16).to_le_bytes());
        self.keys.write_message(self.count, plain, body).expect("a record fits a Noise message");
        self.count += 1;
        record
    }

    fn encrypt(&mut self, plain: &[u8]) -> Vec<u8> {
        plain.chunks(MAX_PLAIN).map(|piece| self.record(piece)).collect::<Vec<_>>().concat()
    }
}

#[derive(Debug)]
pub(super) struct Decryptor {
    keys: Arc<StatelessTransportState>,
    count: u64,
    /// What has arrived and is not decrypted yet.
    ciphertext: Vec<u8>,
    /// The last record, of which `read` bytes were passed on.
    plain: Vec<u8>,
    read: usize,
}

impl Decryptor {
    pub fn push(&mut self, ciphertext: &[u8]) {
        self.ciphertext.extend_from_slice(ciphertext);
    }

    /// Decrypts the next record, and says whether all of it was there.
    pub fn decrypt_next(&mut self) -> io::Result<bool> {
        let Some((header, rest)) = self.ciphertext.split_first_chunk() else { return Ok(false) };
        let length = usize::from(u16::from_le_bytes(*header));
        if !(TAG..=MAX_PLAIN + TAG).contains(&length) {
            return Err(forged());
        }
        let Some(body) = rest.get(..length) else { return Ok(false) };
        let mut plain = vec![0; length - TAG];
        self.keys.read_message(self.count, body, &mut plain).map_err(|_| forged())?;
        (self.plain, self.read) = (plain, 0);
        self.count += 1;
        self.ciphertext.drain(..HEADER + length);
        Ok(true)
    }

    /// Moves plain bytes into `space`, if there are any.
    fn take(&mut self, space: &mut [u8]) -> io::Result<Option<usize>> {
        while self.read == self.plain.len() {
            if !self.decrypt_next()? {
                return Ok(None);
            }
        }
        let count = Read::read(&mut &self.plain[self.read..], space)?;
        self.read += count;
        Ok(Some(count))
    }
}

fn forged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "control traffic was changed on its way")
}

/// A blocking connection. Like a `TcpStream`, it is read and written through shared references.
#[derive(Debug)]
pub(crate) struct Stream {
    socket: TcpStream,
    encryptor: Mutex<Encryptor>,
    decryptor: Mutex<Decryptor>,
}

impl Stream {
    pub(super) fn new(socket: TcpStream, session: Session) -> Self {
        Self { socket, encryptor: session.encryptor.into(), decryptor: session.decryptor.into() }
    }

    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_read_timeout(timeout)
    }

    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_write_timeout(timeout)
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.socket.peer_addr()
    }

    /// Hands the connection to the current tokio runtime.
    pub fn into_split(self) -> io::Result<(ReadHalf, WriteHalf)> {
        self.socket.set_nonblocking(true)?;
        let encryptor = self.encryptor.into_inner().unwrap_or_else(PoisonError::into_inner);
        let decryptor = self.decryptor.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(Session { encryptor, decryptor }.split(tokio::net::TcpStream::from_std(self.socket)?))
    }
}

impl Read for &Stream {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let mut decryptor = self.decryptor.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some(count) = decryptor.take(space)? {
                return Ok(count);
            }
            match (&self.socket).read(space)? {
                0 => return Ok(0),
                count => decryptor.push(&space[..count]),
            }
        }
    }
}

impl Write for &Stream {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        // Held during the write, so that records leave in the order of their numbers.
        let mut encryptor = self.encryptor.lock().unwrap_or_else(PoisonError::into_inner);
        (&self.socket).write_all(&encryptor.encrypt(plain))?;
        Ok(plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Stream {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        (&*self).write(plain)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct ReadHalf {
    socket: OwnedReadHalf,
    decryptor: Decryptor,
}

impl ReadHalf {
    /// Cancel safe. Zero means that the other end has hung up.
    pub async fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(count) = self.decryptor.take(space)? {
                return Ok(count);
            }
            match self.socket.read(space).await? {
                0 => return Ok(0),
                count => self.decryptor.push(&space[..count]),
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct WriteHalf {
    socket: OwnedWriteHalf,
    encryptor: Encryptor,
}

impl WriteHalf {
    /// Not cancel safe.
    pub async fn write_all(&mut self, plain: &[u8]) -> io::Result<()> {
        // A record at a time, since the hub sends the same long frames on thousands of connections.
        for piece in plain.chunks(MAX_PLAIN) {
            self.socket.write_all(&self.encryptor.record(piece)).await?;
        }
        Ok(())
    }

    pub async fn shutdown(&mut self) -> io::Result<()> {
        self.socket.shutdown().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::handshake::tests::sessions;

    fn receive(decryptor: &mut Decryptor, ciphertext: &[u8]) -> io::Result<Vec<u8>> {
        let (mut plain, mut space) = (Vec::new(), [0; 700]);
        decryptor.push(ciphertext);
        while let Some(count) = decryptor.take(&mut space)? {
            plain.extend(&space[..count]);
        }
        Ok(plain)
    }

    #[test]
    fn bytes_survive_being_cut_anywhere_and_never_show() {
        let plain = b"node7 has failed".repeat(2500);
        for step in [1, 17, MAX_PLAIN + EMPTY_RECORD, usize::MAX] {
            let [mut caller, mut hub] = sessions();
            let ciphertext = caller.encryptor.encrypt(&plain);
            assert!(!ciphertext.windows(16).any(|window| window == &plain[..16]));
            let pieces =
                ciphertext.chunks(step).map(|piece| receive(&mut hub.decryptor, piece).unwrap());
            assert!(pieces.flatten().eq(plain.iter().copied()));
        }
    }

    #[test]
    fn a_changed_record_gives_no_bytes() {
        let [mut caller, mut hub] = sessions();
        let record = caller.encryptor.encrypt(b"leaving");
        for bit in 0..record.len() * 8 {
            let mut changed = record.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            // A length that has grown waits for more.
            changed.resize(MAX_PLAIN + EMPTY_RECORD, 0);
            assert!(receive(&mut hub.decryptor, &changed).is_err(), "bit {bit}");
            assert!(hub.decryptor.plain.is_empty());
            hub.decryptor.ciphertext.clear();
        }
        assert_eq!(receive(&mut hub.decryptor, &record).unwrap(), b"leaving");
    }

    #[test]
    fn a_record_decrypts_only_once_in_its_turn_at_the_other_end_of_its_connection() {
        let ([mut caller, mut hub], [_, mut other_hub]) = (sessions(), sessions());
        let [first, second] = [b"1", b"2"].map(|plain| caller.encryptor.encrypt(plain));
        assert!(receive(&mut caller.decryptor, &first).is_err());
        assert!(receive(&mut other_hub.decryptor, &first).is_err());
        assert!(receive(&mut hub.decryptor, &second).is_err());
        hub.decryptor.ciphertext.clear();
        assert_eq!(receive(&mut hub.decryptor, &first).unwrap(), b"1");
        assert!(receive(&mut hub.decryptor, &first).is_err());
    }
}
