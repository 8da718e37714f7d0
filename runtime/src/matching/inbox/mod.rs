//! [`Inbox`]: the order in which the messages of a channel or a rank enter their [`MatchTable`], and under which key.
//!
//! Active messages overtake each other, so each sender numbers its own, and they enter in that order. From there
//! MPI's rules hold: a message meets the oldest receive that fits it, and a receive the oldest message.
//!
//! The table pairs equal keys only. Four patterns can fit a message: with or without its source, and with or without
//! its tag. So a message looks for the oldest receive under those four keys. A receive with a wildcard finds the
//! envelope of its oldest message in an index, and enters under that.

mod moving;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::envelope::{Envelope, Pattern, Wildcards};
use super::sequence::{ReorderBuffer, SequenceNumber};
use super::table::MatchTable;
use crate::message::Payload;

/// One send of a channel or a rank, at its receiver.
pub(crate) struct InboxMessage {
    pub(crate) envelope: Envelope,
    /// What a rank checks the payload's type by: the code of the element type, or for a collective's message
    /// its label, which includes such a code. A channel's ends agree on their type when they connect, and send 0.
    pub(crate) type_code: u32,
    pub(crate) payload: Payload,
}

/// The place of a receive or a message in the order of arrival. Of two that fit, the lower is matched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age(u64);

/// The receives `R` and the messages of one rank, or of one end of a channel, that have not met.
pub(crate) struct Inbox<R> {
    /// For each sender, its messages that have overtaken earlier ones.
    senders: FxHashMap<u32, ReorderBuffer<InboxMessage>>,
    /// How many such messages there are in all.
    early: usize,
    /// The payloads have been taken out to be [staged](Self::stage).
    is_staging: bool,
    waiting: Waiting<R>,
}

/// The table of an inbox, and what chooses its keys where there are wildcards.
struct Waiting<R> {
    table: MatchTable<Pattern, (Age, R), (Age, InboxMessage)>,
    /// How many of the table's receives have a wildcard.
    wildcards: usize,
    /// The kinds of wildcard that the inbox has been asked for. A channel has none, and so pays for no index.
    indexed: Vec<Wildcards>,
    /// The envelope of each of the table's messages, under its pattern of each of those kinds.
    index: BTreeMap<(Pattern, Age), Envelope>,
    clock: u64,
}

impl<R> Default for Inbox<R> {
    fn default() -> Self {
        let (senders, table, indexed, index) = Default::default();
        Self {
            senders,
            early: 0,
            is_staging: false,
            waiting: Waiting { table, wildcards: 0, indexed, index, clock: 0 },
        }
    }
}

impl<R> Inbox<R> {
    /// Enters a receive, and returns it with its message if that is waiting.
    #[inline(always)]
    pub(crate) fn post(&mut self, pattern: Pattern, receive: R) -> Option<(R, InboxMessage)> {
        let waiting = &mut self.waiting;
        let (key, age) = (waiting.key_of_receive(pattern), waiting.stamp());
        waiting.wildcards += usize::from(key.has_wildcard());
        let ((_, receive), (age, message)) = waiting.table.add_post(key, (age, receive))?;
        assert!(!self.is_staging, "a receive was made for a chare that is leaving its PE");
        for kind in &waiting.indexed {
            waiting.index.remove(&(kind.applied_to(message.envelope), age));
        }
        Some((receive, message))
    }

    /// The message that a receive would meet.
    pub(crate) fn probe(&mut self, pattern: Pattern) -> Option<&InboxMessage> {
        let key = self.waiting.key_of_receive(pattern);
        self.waiting.table.first_match(key).map(|(_, message)| message)
    }

    /// Enters a sender's message once it is due, and after it those that have overtaken it. Returns those that meet
    /// a receive, in order, and shows `on_kept` the others.
    ///
    /// # Errors
    ///
    /// If the sender has used this number before, the message is returned.
    pub(crate) fn arrive(
        &mut self,
        (sender, number): (u32, SequenceNumber),
        message: InboxMessage,
        mut on_kept: impl FnMut(&InboxMessage),
    ) -> Result<Vec<(R, InboxMessage)>, InboxMessage> {
        let (sender, mut pairs) = (self.senders.entry(sender).or_default(), Vec::new());

        let mut due = sender.admit(number, message)?;
        self.early += usize::from(due.is_none());
        while let Some(message) = due {
            if let Some(receive) = self.waiting.take_receive(message.envelope) {
                pairs.push((receive, message));
            } else {
                on_kept(&message);
                self.waiting.keep(message);
            }
            due = sender.next().inspect(|_| self.early -= 1);
        }
        Ok(pairs)
    }

    /// The fast path: takes a message's receive, if the message is its sender's next, none has overtaken it, and a
    /// receive fits it. Otherwise nothing changes, and the message must [`arrive`](Self::arrive).
    #[inline(always)]
    pub(crate) fn take_receive_in_order(
        &mut self,
        (sender, number): (u32, SequenceNumber),
        envelope: Envelope,
    ) -> Option<R> {
        let sender = self.senders.get_mut(&sender).filter(|it| it.is_only_next(number))?;
        self.waiting.take_receive(envelope).inspect(|_| sender.skip())
    }

    pub(crate) fn receives(&self) -> impl Iterator<Item = (Pattern, &R)> {
        self.waiting.table.posts().map(|(&pattern, (_, receive))| (pattern, receive))
    }

    /// The messages that wait for a receive.
    pub(crate) fn messages(&self) -> impl Iterator<Item = &InboxMessage> {
        self.waiting.table.matches().map(|(_, message)| message)
    }

    pub(crate) fn has_messages(&self) -> bool {
        self.waiting.table.has_matches()
    }

    pub(crate) fn has_early(&self) -> bool {
        self.early > 0
    }

    /// The messages that wait for earlier ones of their senders.
    pub(crate) fn early(&self) -> impl Iterator<Item = &InboxMessage> {
        self.senders.values().flat_map(ReorderBuffer::early).map(|(_, message)| message)
    }

    pub(crate) fn clear_receives(&mut self) {
        self.waiting.table.clear_posts();
        self.waiting.wildcards = 0;
    }
}

impl<R> Waiting<R> {
    #[inline]
    fn stamp(&mut self) -> Age {
        self.clock += 1;
        Age(self.clock)
    }

    /// The envelope of the oldest message that fits `pattern`, or else the pattern itself.
    #[inline]
    fn key_of_receive(&mut self, pattern: Pattern) -> Pattern {
        pattern
            .has_wildcard()
            .then(|| self.search(pattern))
            .flatten()
            .map_or(pattern, Pattern::from)
    }

    /// The envelope of the oldest message that fits a pattern with a wildcard.
    fn search(&mut self, pattern: Pattern) -> Option<Envelope> {
        let kind = pattern.wildcards();
        if !self.indexed.contains(&kind) {
            self.indexed.push(kind);
            for &(age, InboxMessage { envelope, .. }) in self.table.matches() {
                self.index.insert((kind.applied_to(envelope), age), envelope);
            }
        }
        let mut fitting = self.index.range((pattern, Age(0))..=(pattern, Age(self.clock)));
        fitting.next().map(|(_, &envelope)| envelope)
    }

    /// The pattern of the oldest receive that fits the same message as `exact`, or else that itself.
    fn key_of_message(&self, exact: Pattern) -> Pattern {
        let posted = exact.generalised().filter_map(|it| Some((self.table.first_post(it)?.0, it)));
        posted.min_by_key(|&(age, _)| age).map_or(exact, |(_, pattern)| pattern)
    }

    #[inline(always)]
    fn take_receive(&mut self, envelope: Envelope) -> Option<R> {
        let exact = Pattern::from(envelope);
        let key = if self.wildcards > 0 { self.key_of_message(exact) } else { exact };
        let (_, receive) = self.table.take_post(key)?;
        self.wildcards -= usize::from(key.has_wildcard());
        Some(receive)
    }

    /// Enters a message that no receive fits.
    fn keep(&mut self, message: InboxMessage) {
        let age = self.stamp();
        for kind in &self.indexed {
            self.index.insert((kind.applied_to(message.envelope), age), message.envelope);
        }
        self.table.add_match(message.envelope.into(), (age, message));
    }
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::matching::Context;

    #[derive(Clone, Copy, Debug)]
    enum Event {
        Receive(Pattern),
        Probe(Pattern),
        /// The flag says whether the message tries [`Inbox::take_receive_in_order`] first.
        Arrive(Envelope, bool),
    }

    fn event() -> impl Strategy<Value = Event> {
        let context = || (0..2_u64).prop_map(Context);
        let pattern = || {
            (context(), option::of(0..3_u32), option::of(0..3_u32))
                .prop_map(|(context, source, tag)| Pattern::new(context, source, tag))
        };
        let envelope = (context(), 0..3_u32, 0..3_u32)
            .prop_map(|(context, source, tag)| Envelope { context, source, tag });
        prop_oneof![
            3 => pattern().prop_map(Event::Receive),
            1 => pattern().prop_map(Event::Probe),
            3 => (envelope, any::<bool>()).prop_map(|(it, is_hasty)| Event::Arrive(it, is_hasty)),
        ]
    }

    /// The standard's own rule.
    fn agree(receive: Pattern, message: Envelope) -> bool {
        let [source, tag] =
            [receive.source().unwrap_or(message.source), receive.tag().unwrap_or(message.tag)];
        Envelope { context: receive.context, source, tag } == message
    }

    /// A message that is known by its `type_code`.
    fn message(envelope: Envelope, type_code: u32) -> InboxMessage {
        InboxMessage { envelope, type_code, payload: Payload::EMPTY }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        /// MPI's rules come to two lists, each searched from its front.
        #[test]
        fn matches_as_mpi_does(events in prop::collection::vec(event(), 0..200)) {
            let (mut inbox, mut sent) = (Inbox::default(), [SequenceNumber::default(); 3]);
            let mut receives = Vec::<(Pattern, u32)>::new();
            let mut messages = Vec::<(Envelope, u32)>::new();
            for (now, event) in (0..).zip(events) {
                match event {
                    Event::Probe(pattern) => prop_assert_eq!(
                        inbox.probe(pattern).map(|it| (it.envelope, it.type_code)),
                        messages.iter().copied().find(|it| agree(pattern, it.0))
                    ),
                    Event::Receive(pattern) => {
                        let met = messages.iter().position(|it| agree(pattern, it.0));
                        let met = met.map(|at| (now, messages.remove(at).1));
                        receives.extend(met.is_none().then_some((pattern, now)));
                        prop_assert_eq!(inbox.post(pattern, now).map(|it| (it.0, it.1.type_code)), met);
                    }
                    Event::Arrive(envelope, is_hasty) => {
                        let met = receives.iter().position(|it| agree(it.0, envelope));
                        let met = met.map(|at| receives.remove(at).1);
                        messages.extend(met.is_none().then_some((envelope, now)));
                        let (turn, mut kept) = ((envelope.source, sent[envelope.source as usize].take()), 0);
                        let found = is_hasty.then(|| inbox.take_receive_in_order(turn, envelope)).flatten().or_else(|| {
                            let pairs = inbox.arrive(turn, message(envelope, now), |_| kept += 1);
                            pairs.ok().unwrap().pop().map(|it| it.0)
                        });
                        prop_assert_eq!((found, kept), (met, u8::from(met.is_none())));
                    }
                }
                prop_assert_eq!(inbox.receives().count(), receives.len());
                prop_assert_eq!(inbox.messages().count(), messages.len());
                prop_assert_eq!(inbox.has_messages(), !messages.is_empty());
                prop_assert_eq!(inbox.waiting.index.len(), inbox.waiting.indexed.len() * messages.len());
            }
        }
    }

    #[test]
    fn a_senders_messages_meet_their_receives_in_the_order_sent() {
        let envelope = Envelope { context: Context(0), source: 0, tag: 0 };
        let (mut inbox, mut sent) = (Inbox::default(), SequenceNumber::default());
        let turns = [(); 3].map(|()| (0, sent.take()));
        for receive in 0..3 {
            assert!(inbox.post(envelope.into(), receive).is_none());
        }
        let mut arrive = |place: usize| {
            let pairs = inbox.arrive(turns[place], message(envelope, place as u32), |_| {});
            assert_eq!(inbox.has_early(), inbox.early().next().is_some());
            pairs.ok().map(|all| Vec::from_iter(all.iter().map(|it| (it.0, it.1.type_code))))
        };
        let expected = [Some(vec![]), None, Some(vec![(0, 0)]), Some(vec![(1, 1), (2, 2)]), None];
        assert_eq!([2, 2, 0, 1, 1].map(&mut arrive), expected);
    }
}
