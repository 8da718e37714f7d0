//! The steps that all processes take together as a job starts.
//!
//! ```text
//! decide:  Values go up, each with a subtree's ─► process 0 decides ─► Values go down, each with a subtree's
//! ```
//!
//! So only process 0 ever holds a value of every process, and no other is told more than concerns it.

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::{ControlMessage, ProcessTree};
use crate::code::CodeSigner;
use crate::error::{Error, LaunchError, ProtocolError, Result};
use crate::topology::ProcessId;

/// Serialised values, each with the process that it is from or for.
type Values = Vec<(ProcessId, ByteBuf)>;

fn encode(value: &impl Serialize) -> ByteBuf {
    postcard::to_stdvec(value).expect("the runtime's own values serialise").into()
}

impl ProcessTree {
    /// Gives process 0 the values of all processes, in order, for `decide` to make one for each of them. Returns the
    /// one for this process. If `decide` fails, the others wait until that is [announced](Self::announce).
    pub fn decide<T: Serialize + DeserializeOwned, U: Serialize + DeserializeOwned>(
        &mut self,
        mine: &T,
        decide: impl FnOnce(Vec<T>) -> Result<Vec<U>>,
    ) -> Result<U> {
        let answers = match self.gather(mine)? {
            Some(all) => (0..).map(ProcessId).zip(decide(all)?.iter().map(encode)).collect(),
            None => self.next_values()?,
        };
        let mut by_hop = FxHashMap::<_, Values>::default();
        for answer in answers {
            by_hop.entry(self.shape.next_hop(self.me, answer.0)).or_default().push(answer);
        }
        for child in self.children() {
            child.write(&ControlMessage::Values(
                by_hop.remove(&Some(child.peer)).unwrap_or_default(),
            ));
        }
        let own = by_hop.get(&None).and_then(|own| postcard::from_bytes(&own[0].1).ok());
        own.ok_or_else(|| self.out_of_step(ProcessId::FIRST))
    }

    /// Gives all processes one new signer.
    pub fn code_signer(&mut self) -> Result<CodeSigner> {
        self.decide(&(), |all| Ok(vec![CodeSigner::new()?.0; all.len()])).map(CodeSigner)
    }

    /// Waits until all processes have called this.
    pub(super) fn barrier(&mut self) -> Result<()> {
        self.decide(&(), Ok)
    }

    /// Gives this process's value, and waits for those of all, in order. That takes the square of the processes in
    /// time and memory, so the runtime itself never does it.
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(
        &mut self,
        mine: &T,
    ) -> Result<Vec<T>> {
        let all = match self.gather(mine)? {
            Some(all) => vec![(self.me, encode(&all))],
            None => self.next_values()?,
        };
        self.children().for_each(|child| child.write(&ControlMessage::Values(all.clone())));
        let all = all.first().and_then(|(_, bytes)| postcard::from_bytes(bytes).ok());
        all.ok_or_else(|| self.out_of_step(ProcessId::FIRST))
    }

    /// Sends the values of this process's subtree up. Process 0 gets those of all, in order.
    fn gather<T: Serialize + DeserializeOwned>(&mut self, mine: &T) -> Result<Option<Vec<T>>> {
        let mut values = vec![(self.me, encode(mine))];
        for _ in 0..self.children().count() {
            values.extend(self.next_values()?);
        }
        if let Some(parent) = self.parent() {
            parent.write(&ControlMessage::Values(values));
            return Ok(None);
        }
        values.sort_by_key(|(process, _)| process.0);
        if !values.iter().map(|(process, _)| process.0).eq(0..=self.others) {
            let (me, expected, answered) = (self.me(), self.others + 1, values.len());
            return Err(ProtocolError::ProcessCount { me, expected, answered }.into());
        }
        let read = |(process, bytes): (ProcessId, ByteBuf)| {
            postcard::from_bytes(&bytes).map_err(|_| self.out_of_step(process))
        };
        values.into_iter().map(read).collect::<Result<_>>().map(Some)
    }

    fn next_values(&mut self) -> Result<Values> {
        loop {
            let received = self.next_message(None, None);
            if let Some((_, values)) = self.at_start(received)? {
                return Ok(values);
            }
        }
    }

    /// Takes what was received during the start, when any message but `Values` means that the job has failed.
    pub(super) fn at_start(
        &self,
        received: Result<Option<(ProcessId, ControlMessage)>>,
    ) -> Result<Option<(ProcessId, Values)>> {
        let error: Error = match received {
            Ok(None) => return Ok(None),
            Ok(Some((from, ControlMessage::Values(values)))) => return Ok(Some((from, values))),
            Ok(Some((from, ControlMessage::End(ending)))) => match ending.into_result() {
                Ok(_) => self.out_of_step(from),
                Err(report) => LaunchError::Reported(report.0).into(),
            },
            Ok(Some((from, _))) => self.out_of_step(from),
            Err(cause) if self.lost.is_some() && self.starts_from_main => {
                LaunchError::LostAtStart(cause.into()).into()
            }
            Err(error) => error,
        };
        Err(error)
    }
}
