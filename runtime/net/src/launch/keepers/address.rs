//! Where a keeper listens.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::launch::connect::{connect_to_each, outward_addresses};
use crate::launch::host::HostIdentity;
use crate::random::random;

/// From where a [`Listener`] can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exposure {
    /// Only from this network namespace, by an abstract Unix socket.
    Local,
    /// Also from other hosts, by TCP.
    Network,
}

/// How to connect to a [`Listener`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// Its [network namespace](HostIdentity::network).
    network: u64,
    /// A random number that tells it from all others, and that names its Unix socket.
    pub(super) name: u128,
    tcp: Vec<SocketAddr>,
}

impl Address {
    fn unix(&self) -> io::Result<unix::SocketAddr> {
        unix::SocketAddr::from_abstract_name(format!("charmeuse-keeper-{:x}", self.name))
    }

    /// Tries each way to the listener, and yields the outcomes as they come.
    pub(super) fn connect(
        &self,
        timeout: Duration,
    ) -> io::Result<Box<dyn Iterator<Item = io::Result<OwnedFd>>>> {
        if self.network == HostIdentity::this().network {
            let socket = UnixStream::connect_addr(&self.unix()?).map(OwnedFd::from);
            return Ok(Box::new(std::iter::once(socket)));
        }
        if self.tcp.is_empty() {
            return Err(io::Error::new(ErrorKind::HostUnreachable, "it listens only on its host"));
        }
        let attempts = connect_to_each(&self.tcp, timeout)?.into_iter();
        Ok(Box::new(attempts.map(|(_, socket)| socket.map(OwnedFd::from))))
    }
}

/// The listening sockets of one keeper.
pub struct Listener {
    /// How others reach it.
    pub address: Address,
    /// The Unix socket, and then those of TCP.
    pub(super) sockets: Vec<OwnedFd>,
}

impl Listener {
    /// Begins to listen. Callers wait until a [`Gate`](super::Gate) serves it.
    pub fn new(exposure: Exposure) -> Result<Self> {
        let name = random()?;
        let listen = || {
            let ips = if exposure == Exposure::Network { outward_addresses() } else { Vec::new() };
            // An interface that is down or still being set up is no reason to give up.
            let listeners = Vec::from_iter(ips.iter().flat_map(|&ip| TcpListener::bind((ip, 0))));
            let tcp = listeners.iter().map(TcpListener::local_addr).collect::<io::Result<_>>()?;
            let address = Address { network: HostIdentity::this().network, name, tcp };
            let mut sockets = vec![UnixListener::bind_addr(&address.unix()?)?.into()];
            sockets.extend(listeners.into_iter().map(OwnedFd::from));
            io::Result::Ok(Self { address, sockets })
        };
        listen().map_err(|cause| Error::system("listen for other processes", cause))
    }

    /// The sockets, for handing to the process that is to serve them.
    pub fn sockets(&self) -> impl ExactSizeIterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd)
    }

    /// Takes over the sockets of a listener that another process has made.
    pub fn adopt(address: Address, sockets: Vec<OwnedFd>) -> Self {
        Self { address, sockets }
    }
}
