//! A whole provider, as small as one can be: Unix sockets between the processes of one host.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use charmeuse::provider::{
    Activity, Endpoint, Error, Flags, Frame, Messages, OfferId, Opening, PeId, Provider, Result,
    Table, Transfers,
};
use charmeuse::{Buffer, SendBuffer};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tempfile::TempDir;

/// The provider `sockets`, which is its own tables too.
pub struct Sockets;

impl Provider for Sockets {
    fn name(&self) -> &'static str {
        "sockets"
    }

    fn probe(&self) -> Result<String> {
        Ok("Unix sockets".into())
    }

    fn tables(&self) -> Vec<Table> {
        vec![
            Table::new::<dyn Messages>(&Sockets, Flags::ORDERED),
            Table::new::<dyn Transfers>(&Sockets, Flags::NONE),
        ]
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let folder = Arc::new(TempDir::new().map_err(Error::new)?);
        let path = |pe: PeId| format!("{}/{}", folder.path().display(), pe.0);
        let listen = |pe| {
            let listener = UnixListener::bind(path(pe))?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        let listeners = opening.pes().map(listen).collect::<io::Result<Vec<_>>>();
        let listeners = listeners.map_err(Error::new)?;
        let paths = opening.exchange(opening.pes().map(|pe| path(pe).into()).collect())?;
        let paths: Arc<[_]> = paths.iter().map(|it| String::from_utf8_lossy(it).into()).collect();
        let station = |(me, listener)| {
            let (paths, _folder) = (paths.clone(), folder.clone());
            Box::new(Station { me, listener, paths, _folder, state: State::default() }) as _
        };
        Ok(opening.pes().zip(listeners).map(station).collect())
    }
}

/// On the wire, each follows its length and its sender.
#[derive(Serialize, Deserialize)]
enum Record {
    Message(ByteBuf),
    Wanted(u64),
    Data(u64, ByteBuf),
    Received(u64),
}

struct Station {
    me: PeId,
    listener: UnixListener,
    paths: Arc<[String]>,
    _folder: Arc<TempDir>,
    state: State,
}

#[derive(Default)]
struct State {
    /// Each with what has yet to be written, or has been read and is not a whole record.
    outgoing: HashMap<PeId, (UnixStream, VecDeque<u8>)>,
    incoming: Vec<(UnixStream, Vec<u8>)>,
    frames: VecDeque<Frame>,
    offers: HashMap<u64, SendBuffer<u8>>,
    /// Requests, which may come before their offers are made.
    wanted: Vec<(PeId, u64)>,
    fetches: HashMap<OfferId, Buffer<u8>>,
    fetched: VecDeque<(OfferId, Buffer<u8>)>,
    taken: u64,
}

fn unless_blocked(outcome: io::Result<usize>) -> Result<usize> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        outcome => outcome.map_err(Error::new),
    }
}

impl Station {
    fn post(&mut self, to: PeId, record: Record) -> Result<()> {
        if !self.state.outgoing.contains_key(&to) {
            let stream = UnixStream::connect(&self.paths[to.0 as usize]).map_err(Error::new)?;
            stream.set_nonblocking(true).map_err(Error::new)?;
            self.state.outgoing.insert(to, (stream, VecDeque::new()));
        }
        let body = postcard::to_stdvec(&(self.me, record)).map_err(Error::new)?;
        let (_, unsent) = self.state.outgoing.get_mut(&to).expect("connected above");
        unsent.extend(&body.len().to_le_bytes());
        unsent.extend(&body);
        Ok(())
    }

    fn act_on(&mut self, from: PeId, record: Record) -> Result<()> {
        match record {
            Record::Message(bytes) => {
                self.state.frames.push_back(Frame::new(from, bytes.into_vec()))
            }
            Record::Wanted(serial) => self.state.wanted.push((from, serial)),
            Record::Data(serial, bytes) => {
                let offer = OfferId { from, serial };
                let sink = self.state.fetches.remove(&offer).filter(|it| it.len() == bytes.len());
                let mut sink = sink.ok_or_else(|| Error::new("data came that fits no fetch"))?;
                sink.copy_from_slice(&bytes);
                self.state.fetched.push_back((offer, sink));
                self.post(from, Record::Received(serial))?;
            }
            Record::Received(serial) => {
                self.state.offers.remove(&serial);
                self.state.taken += 1;
            }
        }
        Ok(())
    }
}

impl Endpoint for Station {
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        while let Ok((stream, _)) = self.listener.accept() {
            stream.set_nonblocking(true).map_err(Error::new)?;
            self.state.incoming.push((stream, Vec::new()));
        }
        let mut records = Vec::new();
        for (stream, unread) in &mut self.state.incoming {
            unless_blocked(stream.read_to_end(unread))?;
            let mut rest = &unread[..];
            while let Some((len, after)) = rest.split_first_chunk()
                && let Some((body, after)) = after.split_at_checked(usize::from_le_bytes(*len))
            {
                records.push(postcard::from_bytes(body).map_err(Error::new)?);
                rest = after;
            }
            unread.drain(..unread.len() - rest.len());
        }
        let activity = if records.is_empty() { Activity::Idle } else { Activity::Busy };
        records.into_iter().try_for_each(|(from, record)| self.act_on(from, record))?;
        for (from, serial) in std::mem::take(&mut self.state.wanted) {
            match self.state.offers.get(&serial) {
                Some(source) => self.post(from, Record::Data(serial, source.to_vec().into()))?,
                None => self.state.wanted.push((from, serial)),
            }
        }
        for (stream, unsent) in self.state.outgoing.values_mut().filter(|it| !it.1.is_empty()) {
            let written = unless_blocked(stream.write(unsent.as_slices().0))?;
            unsent.drain(..written);
        }
        Ok(activity)
    }

    /// Its PEs never sleep.
    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(None)
    }

    fn route(&mut self, _: PeId) -> Result<String> {
        Ok("a Unix socket".into())
    }

    fn drain(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn disconnect(&mut self) -> Result<bool> {
        self.state = State::default();
        Ok(true)
    }
}

impl Messages for Sockets {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        at.state::<Station>().post(to, Record::Message([head, tail].concat().into()))
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        at.state::<Station>().state.frames.pop_front().map(|next| *frame = next).is_some()
    }
}

impl Transfers for Sockets {
    fn longest_inline(&self) -> usize {
        1000
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        _: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        at.state::<Station>().state.offers.insert(serial, source);
        Ok(())
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        let station = at.state::<Station>();
        station.state.fetches.insert(offer, sink);
        station.post(offer.from, Record::Wanted(offer.serial))
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        at.state::<Station>().state.fetched.pop_front()
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        at.state::<Station>().state.taken
    }
}
