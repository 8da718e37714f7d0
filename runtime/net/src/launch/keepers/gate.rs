//! [`Gate`]: connections between processes that prove to each other that they know their job's secret.
//!
//! ```text
//! listener ◄─ a random challenge from each ─► caller
//! listener ◄─ the caller's proof ──────────── caller
//! listener ── the listener's proof ─────────► caller
//! ```
//!
//! A proof is a keyed hash of both challenges, of the listener's name and of the prover's side. So the secret is never
//! sent, and a program that has taken over a dead keeper's port learns nothing that it could use. On a Unix socket each
//! side must also be the other's user.

use std::hash::Hasher;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytemuck::Pod;
use rustix::net::{SocketFlags, accept_with, sockopt};
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher24};

use super::address::{Address, Listener};
use super::detach;
use super::socket::MessageSocket;
use crate::error::Result;
use crate::launch::control_socket::{WIRE_VERSION, send_all};
use crate::random::random;

/// The most callers of one listening socket that have yet to give their proof. Any more wait in the kernel's queue.
const MOST_UNVERIFIED: usize = 64;
/// The pause after a failure to accept, as when no more files can be opened.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What a job's keepers and its owner know, and nobody else.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Secret([u8; 16]);

/// Which end of a connection gives a proof.
#[derive(Clone, Copy)]
enum Side {
    Listener,
    Caller,
}

impl Secret {
    /// A random one.
    pub fn new() -> Result<Self> {
        random().map(Self)
    }

    fn proof(&self, side: Side, listener: u128, challenges: [u128; 2]) -> [u8; 16] {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        let words = [WIRE_VERSION.into(), side as u128, listener, challenges[0], challenges[1]];
        words.iter().for_each(|word| hasher.write(&word.to_le_bytes()));
        hasher.finish128().as_bytes()
    }
}

/// Why no connection was made.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// The host answers that nothing listens there any more.
    #[error("it has ended")]
    Gone,
    /// The listener may still be there.
    #[error(transparent)]
    Unreachable(io::Error),
}

/// Whether an error shows that the process at the other end has closed its socket.
pub(super) fn shows_closing(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

/// Makes and accepts the connections of one job.
#[derive(Clone, Copy)]
pub struct Gate {
    /// What both ends must know.
    pub secret: Secret,
    /// How long the other end may be silent. A new connection has this as its [time-out](MessageSocket::set_timeout).
    pub timeout: Duration,
}

impl Gate {
    /// Connects to a listener.
    pub fn dial(&self, address: &Address) -> std::result::Result<MessageSocket, DialError> {
        let (mut has_closed, mut doubt) = (false, None);
        for socket in address.connect(self.timeout).map_err(DialError::Unreachable)? {
            match socket.and_then(|socket| self.shake_hands(socket, Side::Caller, address.name)) {
                Ok(socket) => return Ok(socket),
                Err(cause) if shows_closing(&cause) => has_closed = true,
                Err(cause) => doubt = Some(cause),
            }
        }
        // An address may lead to some other host, whose refusal says nothing of the listener.
        Err(match doubt {
            None if has_closed => DialError::Gone,
            doubt => DialError::Unreachable(doubt.unwrap_or(ErrorKind::HostUnreachable.into())),
        })
    }

    /// Accepts callers until this process ends. Each that knows the secret is given to `serve`, on a thread of its own.
    pub fn serve(
        self,
        listener: Listener,
        serve: impl Fn(MessageSocket) + Send + Sync + 'static,
    ) -> Result<()> {
        let (name, serve) = (listener.address.name, Arc::new(serve));
        listener.sockets.into_iter().try_for_each(|listening| {
            let serve = serve.clone();
            let (return_permit, permits) = mpsc::channel();
            (0..MOST_UNVERIFIED).for_each(|_| _ = return_permit.send(()));
            detach("listener", move || {
                for () in permits {
                    let accepted = accept_with(&listening, SocketFlags::CLOEXEC);
                    let (serve, return_own) = (serve.clone(), return_permit.clone());
                    let is_served = accepted.is_ok_and(|socket| {
                        let greet = move || {
                            let verified = self.shake_hands(socket, Side::Listener, name);
                            _ = return_own.send(());
                            _ = verified.map(&*serve);
                        };
                        detach("caller", greet).is_ok()
                    });
                    if !is_served {
                        std::thread::sleep(ACCEPT_PAUSE);
                        _ = return_permit.send(());
                    }
                }
            })
        })
    }

    fn shake_hands(&self, socket: OwnedFd, side: Side, name: u128) -> io::Result<MessageSocket> {
        let socket = MessageSocket::from(socket);
        socket.set_timeout(Some(self.timeout))?;
        let require = |is_right: bool| {
            is_right.then_some(()).ok_or(io::Error::other("another program has answered"))
        };
        if socket.is_local() {
            require(sockopt::socket_peercred(socket.0.as_fd())?.uid == rustix::process::geteuid())?;
        } else {
            sockopt::set_tcp_nodelay(&socket.0, true)?;
        }
        let mine: u128 = random().map_err(io::Error::other)?;
        send_all(&socket.0, &mine.to_le_bytes())?;
        let theirs = u128::from_le_bytes(read(&socket)?);
        match side {
            Side::Caller => {
                let proof = |side| self.secret.proof(side, name, [theirs, mine]);
                send_all(&socket.0, &proof(Side::Caller))?;
                require(proof(Side::Listener) == read::<[u8; 16]>(&socket)?)?;
            }
            Side::Listener => {
                let proof = |side| self.secret.proof(side, name, [mine, theirs]);
                let is_known = proof(Side::Caller) == read::<[u8; 16]>(&socket)?;
                // A stranger is answered too, or it would take the closing socket for a keeper's death.
                send_all(&socket.0, &if is_known { proof(Side::Listener) } else { [0; 16] })?;
                require(is_known)?;
            }
        }
        Ok(socket)
    }
}

fn read<T: Pod>(socket: &MessageSocket) -> io::Result<T> {
    let mut value = T::zeroed();
    (&socket.0).read_exact(bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

#[cfg(all(test, not(miri)))]
mod tests {
    use super::*;
    use crate::launch::keepers::Exposure;

    fn gate() -> Gate {
        Gate { secret: Secret::new().unwrap(), timeout: Duration::from_secs(100) }
    }

    #[test]
    fn only_a_caller_with_the_secret_is_served() {
        let (own, listener) = (gate(), Listener::new(Exposure::Local).unwrap());
        let (address, (served, words)) = (listener.address.clone(), mpsc::channel::<String>());
        own.serve(listener, move |socket| _ = served.send(socket.receive().unwrap())).unwrap();
        for _ in 0..2 * MOST_UNVERIFIED {
            let refusal = gate().dial(&address).unwrap_err();
            assert_eq!(refusal.to_string(), "another program has answered");
        }
        own.dial(&address).unwrap().send(&"owner").unwrap();
        assert_eq!(words.recv().unwrap(), "owner");
    }

    #[test]
    fn a_listener_that_has_closed_is_gone() {
        let address = Listener::new(Exposure::Local).unwrap().address;
        assert!(matches!(gate().dial(&address), Err(DialError::Gone)));
    }
}
