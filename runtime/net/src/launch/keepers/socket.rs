//! [`MessageSocket`]: a blocking socket that carries whole values, and files.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::memory_file::MemoryFile;
use crate::launch::control_socket::send_all;

/// The bytes of a control message that has one descriptor.
const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));
/// The most bytes of a file that are received at a time.
const CHUNK: usize = 256 << 10;

/// A connected Unix or TCP socket. Each value on it follows its length, in 8 bytes.
///
/// One thread may send while another receives.
#[derive(Debug)]
pub struct MessageSocket(pub(super) File);

impl MessageSocket {
    /// Sends a value.
    pub fn send(&self, value: &impl Serialize) -> io::Result<()> {
        self.send_with(value, None)
    }

    /// Sends a value, and with it a descriptor, which only a Unix socket can carry.
    pub fn send_with(
        &self,
        value: &impl Serialize,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        self.send_encoded(&postcard::to_stdvec(value).map_err(io::Error::other)?, descriptor)
    }

    pub(super) fn send_encoded(
        &self,
        body: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let frame = [&(body.len() as u64).to_le_bytes()[..], body].concat();
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let bytes = [IoSlice::new(&frame)];
        let sent = retry_on_intr(|| sendmsg(&self.0, &bytes, &mut control, SendFlags::NOSIGNAL))?;
        send_all(&self.0, &frame[sent..])
    }

    /// Waits for a value. A socket that has closed gives [`ErrorKind::UnexpectedEof`].
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_with().map(|(value, _)| value)
    }

    /// Waits for a value, and returns it with the descriptor that it has brought, if any.
    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let (mut length, mut space) = ([0; 8], [MaybeUninit::uninit(); ONE_DESCRIPTOR]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let first = retry_on_intr(|| {
            let bytes = &mut [IoSliceMut::new(&mut length)];
            recvmsg(&self.0, bytes, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        (&self.0).read_exact(&mut length[first.bytes..])?;
        let mut body = Vec::new();
        copy_exactly(&self.0, &mut body, u64::from_le_bytes(length))?;
        let value = postcard::from_bytes(&body);
        Ok((value.map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?, descriptor))
    }

    /// Sends a file that is no longer written to. Within a host the receiver shares its pages, and nothing is copied.
    pub fn send_file(&self, file: &MemoryFile) -> io::Result<()> {
        let contents = file.open()?;
        let len = contents.metadata()?.len();
        if self.is_local() {
            return self.send_with(&len, Some(file.as_fd()));
        }
        self.send(&len)?;
        copy_exactly(&contents, &mut &self.0, len)
    }

    /// Waits for the whole of a file.
    pub fn receive_file(&self) -> io::Result<MemoryFile> {
        let (len, shared) = self.receive_with()?;
        if self.is_local() {
            return shared.map(Into::into).ok_or(io::Error::other("too many files are open"));
        }
        let file = MemoryFile::new()?;
        let mut contents = BufWriter::with_capacity(CHUNK, file.open()?);
        copy_exactly(&self.0, &mut contents, len)?;
        contents.flush().map(|()| file)
    }

    /// Has sending and receiving fail when they make no progress for so long.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        sockopt::set_socket_timeout(&self.0, Timeout::Send, timeout)?;
        Ok(sockopt::set_socket_timeout(&self.0, Timeout::Recv, timeout)?)
    }

    /// Has the socket count as closed once what has come so far has been received.
    pub fn stop_receiving(&self) {
        _ = rustix::net::shutdown(&self.0, Shutdown::Read);
    }

    pub(super) fn is_local(&self) -> bool {
        sockopt::socket_domain(&self.0) == Ok(AddressFamily::UNIX)
    }
}

fn copy_exactly(from: &File, to: &mut impl Write, len: u64) -> io::Result<()> {
    let is_whole = io::copy(&mut from.take(len), to)? == len;
    is_whole.then_some(()).ok_or(ErrorKind::UnexpectedEof.into())
}

impl From<OwnedFd> for MessageSocket {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<MessageSocket> for OwnedFd {
    fn from(socket: MessageSocket) -> Self {
        socket.0.into()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no sockets")]
    fn a_file_arrives_whole_by_either_kind_of_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let tcp = [near, listener.accept().unwrap().0].map(OwnedFd::from);
        let unix = <[_; 2]>::from(UnixStream::pair().unwrap()).map(OwnedFd::from);
        let bytes = Vec::from_iter((0..5_000_000_u32).map(|it| (it % 251) as u8));
        let file = MemoryFile::new().unwrap();
        std::fs::write(file.path(), &bytes).unwrap();
        for [near, far] in [tcp, unix].map(|pair| pair.map(MessageSocket::from)) {
            let file = file.clone();
            let sender = std::thread::spawn(move || near.send_file(&file).and(near.send(&"after")));
            let received = far.receive_file().unwrap();
            assert!(std::fs::read(received.path()).unwrap() == bytes);
            assert_eq!(far.receive::<String>().unwrap(), "after");
            sender.join().unwrap().unwrap();
            assert_eq!(far.receive::<String>().unwrap_err().kind(), ErrorKind::UnexpectedEof);
        }
    }
}
