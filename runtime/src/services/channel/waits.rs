//! What a PE's channels add to a detection round and to a stall report.

use super::end::{Channels, DROPPED};
use super::tagged::UnexpectedMessage;
use crate::protocol::quiescence::{IdleCounts, Unmatched};
use crate::services::two_sided;
use crate::services::wait::{ServiceWait, Waiter};

impl Channels {
    /// The active messages that have come and have no receive.
    fn unexpected(&self) -> Vec<UnexpectedMessage> {
        let late_messages = self.late_messages.borrow();
        let late_messages = late_messages.iter().map(|&(end, tag, ref payload)| {
            UnexpectedMessage { end, tag, bytes: payload.byte_len() }
        });
        late_messages.chain(self.ends.borrow().values().flat_map(|end| end.messages())).collect()
    }

    pub(crate) fn idle_counts(&self) -> IdleCounts {
        if self.made.get() == 0 {
            return IdleCounts::default();
        }
        let (tagged, others) = (self.tagged.unexpected(), self.unexpected());
        let state = |message: &UnexpectedMessage| match self.get(message.end) {
            Some(end) if end.has_owner() => Unmatched::Waiting,
            _ => Unmatched::Undeliverable,
        };
        let unsent = self.ends.borrow().values().any(|end| end.holds_sends());
        let states =
            tagged.iter().chain(&others).map(state).chain(unsent.then_some(Unmatched::Waiting));
        IdleCounts {
            received: tagged.len() as u64 + self.tagged.sends_taken(),
            unmatched: states.max().unwrap_or_default(),
            ..IdleCounts::default()
        }
    }

    pub(crate) fn waits(&self) -> Vec<ServiceWait> {
        let mut waits = Vec::from_iter(self.ends.borrow().values().flat_map(|end| end.waits()));
        for UnexpectedMessage { end: id, tag, bytes } in
            [self.tagged.unexpected(), self.unexpected()].concat()
        {
            let predicate = match self.get(id) {
                Some(end) if end.has_owner() && end.contents.device_order.is_some() => {
                    "a message waits for a receive, and so does its send"
                }
                Some(end) if end.has_owner() => two_sided::waiting_message(bytes),
                _ => DROPPED,
            };
            match self.name(id) {
                Some(name) => {
                    let detail = format!("with tag {tag} on {name}");
                    waits.push(ServiceWait {
                        site: name.site,
                        waiter: Waiter::Message,
                        predicate,
                        detail,
                    });
                }
                None => self.scheduler.fail(predicate),
            }
        }
        waits
    }
}
