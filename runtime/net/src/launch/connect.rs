//! Connecting the processes that a launcher or an MPI program has started, on any hosts, in a tree of control sockets.
//!
//! Processes that share a network namespace use an abstract Unix socket, so a job on one host opens no
//! TCP port. The others use TCP. Each parent listens only until its children have connected.
//!
//! ```text
//! parent ── through the launcher: addresses, password, answer ──► child
//! parent ◄─ on the new socket: password, the child's number ───── child
//! parent ── answer ─────────────────────────────────────────────► child
//! ```
//!
//! The password and the answer are random, so neither side takes another program for its peer.

use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{SocketFlags, accept_with};

use super::control_socket::{ControlSocket, send_all};
use super::host::HostIdentity;
use super::launcher::Exchange;
use super::shape::{Shape, level_children};
use crate::error::{Error, LaunchError, Result};
use crate::random::random;
use crate::topology::ProcessId;
use crate::wait::wait_for;

/// The most addresses that a parent publishes, so that they fit in one of the launcher's values.
const MOST_ADDRESSES: usize = 12;
/// The most connections that are kept open while they have yet to give the password.
const MOST_UNVERIFIED: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The interval of TCP's keep-alive probes. A host that is silent for four of them is taken to be gone.
const KEEPALIVE: Duration = Duration::from_secs(10);

const NETWORK_KEY: &str = "charmeuse-network";
const CONTACT_KEY: &str = "charmeuse-contact";

/// Adds a socket to this process's parent, unless it is the first, and to each of its children.
pub(super) fn connect(
    launcher: &mut dyn Exchange,
    (me, processes): (ProcessId, u32),
    timeout: Duration,
    sockets: &mut Vec<ControlSocket>,
) -> Result<()> {
    let network = format!("{:x}", HostIdentity::this().network);
    let children = Vec::from_iter(level_children(me, processes));
    launcher.put(NETWORK_KEY, &network)?;
    launcher.fence()?;

    let is_near = |launcher: &mut dyn Exchange, other| {
        launcher.get(other, NETWORK_KEY).map(|theirs| theirs == network)
    };
    let near =
        children.iter().map(|&child| is_near(launcher, child)).collect::<Result<Vec<_>>>()?;
    let parent = Shape::Levels.parent(me);
    let parent = parent
        .map(|parent| is_near(launcher, parent).map(|is_near| (parent, is_near)))
        .transpose()?;
    let addresses = if near.contains(&false) { outward_addresses() } else { Vec::new() };
    let listening = random().and_then(|secrets| {
        listen(secrets, near.contains(&true), &addresses)
            .map_err(|cause| Error::system("listen for peers", cause))
    });
    // A process that cannot listen still takes part in the fence, since the others would wait in that.
    launcher
        .put(CONTACT_KEY, &listening.as_ref().map_or("none".into(), |(info, _)| info.to_text()))?;
    launcher.fence()?;
    let (info, listeners) = listening?;

    // Children are accepted first, so that a parent is always listening when its child connects.
    if let Some(child) = info.accept_children(listeners, children, launcher, timeout, sockets)? {
        return Err(LaunchError::Timeout { me, child }.into());
    }
    if let Some((parent, is_near)) = parent {
        let info = ListenerInfo::from_text(&launcher.get(parent, CONTACT_KEY)?);
        let info = info.ok_or(LaunchError::NoAddress(parent))?;
        let stream = if is_near {
            info.connect_unix(me).map_err(|source| LaunchError::Connect { me, parent, source })
        } else {
            info.connect_tcp(me).map_err(|source| LaunchError::ConnectByTcp { me, parent, source })
        };
        sockets.push(control_socket(parent, stream?));
    }
    Ok(())
}

/// The addresses of the interfaces that `UCX_NET_DEVICES` names, or else of all that reach other hosts.
pub(super) fn outward_addresses() -> Vec<IpAddr> {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let named = std::env::var("UCX_NET_DEVICES").unwrap_or_default();
    let is_named = |it: &if_addrs::Interface| named.split(',').any(|name| name == it.name);
    if interfaces.iter().any(is_named) {
        interfaces.retain(is_named);
    }
    interfaces.retain(|it| !it.is_loopback() && (it.ip().is_ipv4() || !it.is_link_local()));
    interfaces.sort_by_key(|it| it.ip().is_ipv6());
    interfaces.iter().map(|it| it.ip()).take(MOST_ADDRESSES).collect()
}

/// Connects to all addresses at once, since those behind a firewall answer nothing. Yields the outcomes as they come.
pub(super) fn connect_to_each(
    addresses: &[SocketAddr],
    timeout: Duration,
) -> io::Result<mpsc::Receiver<(SocketAddr, io::Result<TcpStream>)>> {
    let own = if_addrs::get_if_addrs().unwrap_or_default();
    // Every host may have the same address on a bridge for containers.
    let leads_there =
        |ip: IpAddr| own.iter().all(|interface| interface.ip() != ip) && !ip.is_loopback();
    let (report, reports) = mpsc::channel();
    for &address in addresses.iter().filter(|address| leads_there(address.ip())) {
        let report = report.clone();
        std::thread::Builder::new().spawn(move || {
            _ = report.send((address, TcpStream::connect_timeout(&address, timeout)));
        })?;
    }
    Ok(reports)
}

pub(super) fn control_socket(peer: ProcessId, stream: File) -> ControlSocket {
    // Without these a TCP socket is only slower, or blind to a host's death. They fail for a Unix one.
    _ = sockopt::set_tcp_nodelay(&stream, true);
    _ = sockopt::set_socket_keepalive(&stream, true);
    _ = sockopt::set_tcp_keepidle(&stream, KEEPALIVE);
    _ = sockopt::set_tcp_keepintvl(&stream, KEEPALIVE);
    _ = sockopt::set_tcp_keepcnt(&stream, 3);
    ControlSocket::new(peer, stream)
}

/// What a parent publishes through the launcher, so that its children can connect.
struct ListenerInfo {
    password: u128,
    answer: u128,
    /// The name of the Unix socket. Other users can list such names, so it is no secret.
    socket_name: u128,
    addresses: Vec<SocketAddr>,
}

/// A child's first message: the password, and its own number.
type Greeting = [u8; 20];

impl ListenerInfo {
    fn to_text(&self) -> String {
        let words = [self.password, self.answer, self.socket_name].map(|word| format!("{word:x}"));
        let addresses = self.addresses.iter().map(SocketAddr::to_string);
        Vec::from_iter(words.into_iter().chain(addresses)).join(",")
    }

    fn from_text(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        let mut word = || u128::from_str_radix(parts.next()?, 16).ok();
        let (password, answer, socket_name) = (word()?, word()?, word()?);
        let addresses = parts.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        Some(Self { password, answer, socket_name, addresses })
    }

    fn greeting(&self, from: ProcessId) -> Greeting {
        let bytes = [&self.password.to_le_bytes()[..], &from.0.to_le_bytes()].concat();
        bytes.try_into().expect("16 bytes and 4")
    }

    fn unix_address(&self) -> io::Result<unix::SocketAddr> {
        unix::SocketAddr::from_abstract_name(format!("charmeuse-{:x}", self.socket_name))
    }

    fn connect_unix(&self, me: ProcessId) -> io::Result<File> {
        self.handshake(me, UnixStream::connect_addr(&self.unix_address()?)?.into())
    }

    fn connect_tcp(&self, me: ProcessId) -> io::Result<File> {
        let mut failures = Vec::new();
        for (address, stream) in connect_to_each(&self.addresses, CONNECT_TIMEOUT)? {
            match stream.and_then(|stream| self.handshake(me, stream.into())) {
                Ok(stream) => return Ok(stream),
                Err(cause) => failures.push(format!("{address}: {cause}")),
            }
        }
        failures
            .extend(failures.is_empty().then(|| "it listens on no interface for others".into()));
        Err(io::Error::other(failures.join("; ")))
    }

    fn handshake(&self, me: ProcessId, stream: OwnedFd) -> io::Result<File> {
        let (mut stream, mut answer) = (File::from(stream), [0; 16]);
        send_all(&stream, &self.greeting(me))?;
        sockopt::set_socket_timeout(&stream, Timeout::Recv, Some(CONNECT_TIMEOUT))?;
        stream.read_exact(&mut answer)?;
        sockopt::set_socket_timeout(&stream, Timeout::Recv, None)?;
        let is_parent = answer == self.answer.to_le_bytes();
        is_parent.then_some(stream).ok_or_else(|| io::Error::other("another program answered"))
    }

    /// Accepts the `awaited` children. Returns one that is still missing after `timeout`, if there is one.
    fn accept_children(
        &self,
        listeners: Vec<OwnedFd>,
        mut awaited: Vec<ProcessId>,
        launcher: &dyn Exchange,
        timeout: Duration,
        sockets: &mut Vec<ControlSocket>,
    ) -> Result<Option<ProcessId>> {
        let (start, mut unverified) = (Instant::now(), Vec::<(File, Vec<u8>)>::new());
        while !awaited.is_empty()
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            let callers = unverified.iter().map(|(stream, _)| stream.as_fd());
            let all = callers.chain(listeners.iter().map(AsFd::as_fd));
            let Some(ready) = wait_for(all.chain(launcher.death_signal()), Some(left))? else {
                continue;
            };
            if let Some(listener) = ready.checked_sub(unverified.len()) {
                let listener = listeners.get(listener).ok_or(LaunchError::LauncherLost)?;
                let stream = accept_with(listener, SocketFlags::CLOEXEC);
                unverified.extend(stream.map(|stream| (stream.into(), Vec::new())));
                unverified.drain(..unverified.len().saturating_sub(MOST_UNVERIFIED));
                continue;
            }
            let ((mut stream, mut said), mut more) =
                (unverified.remove(ready), Greeting::default());
            let more = &mut more[said.len()..];
            let Ok(len @ 1..) = stream.read(more) else { continue };
            said.extend_from_slice(&more[..len]);
            if len < more.len() {
                unverified.push((stream, said));
            } else if let Some(place) =
                awaited.iter().position(|&child| said == self.greeting(child))
                && send_all(&stream, &self.answer.to_le_bytes()).is_ok()
            {
                sockets.push(control_socket(awaited.remove(place), stream));
            }
        }
        Ok(awaited.first().copied())
    }
}

/// Listens by TCP at `addresses`, and on a Unix socket if some child is in this network namespace.
fn listen(
    [password, answer, socket_name]: [u128; 3],
    is_near: bool,
    addresses: &[IpAddr],
) -> io::Result<(ListenerInfo, Vec<OwnedFd>)> {
    // An interface that is down or still being set up is no reason to give up.
    let tcp = Vec::from_iter(addresses.iter().flat_map(|&ip| TcpListener::bind((ip, 0))));
    let addresses = tcp.iter().map(TcpListener::local_addr).collect::<io::Result<_>>()?;
    let info = ListenerInfo { password, answer, socket_name, addresses };
    let mut listeners = Vec::from_iter(tcp.into_iter().map(OwnedFd::from));
    if is_near {
        listeners.push(UnixListener::bind_addr(&info.unix_address()?)?.into());
    }
    listeners.iter().try_for_each(|listener| rustix::io::ioctl_fionbio(listener, true))?;
    Ok((info, listeners))
}
