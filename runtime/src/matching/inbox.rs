//! [`Inbox`]: the order in which the messages of a channel or a rank enter their [`Table`], and under which key.
//!
//! Active messages overtake each other, so each sender numbers its own, and they enter in that order. From there
//! MPI's rules hold: a message meets the oldest receive that fits it, and a receive the oldest message.
//!
//! The table pairs equal keys only. So a message enters under the pattern of the oldest receive that fits it, which
//! is one of four, and a receive under the envelope of the oldest message. Only a receive with a wildcard searches.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::envelope::{Envelope, Pattern};
use super::sequence::{ReorderBuffer, SequenceNumber};
use super::table::Table;
use crate::message::Payload;

/// One send of a channel or a rank, at its receiver.
pub(crate) struct Incoming {
    pub(crate) envelope: Envelope,
    /// Stands for the type of the payload, unless sender and receiver have agreed on that beforehand.
    pub(crate) element: u32,
    pub(crate) payload: Payload,
}

/// The place of a receive or a message in the order of arrival. Of two that fit, the lower is matched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age(u64);

/// The receives `R` and the messages of one rank, or of one end of a channel, that have not met.
pub(crate) struct Inbox<R> {
    /// For each sender, its messages that have overtaken earlier ones.
    senders: FxHashMap<u32, ReorderBuffer<Incoming>>,
    waiting: Waiting<R>,
}

/// The table of an inbox, and what chooses its keys where there are wildcards.
struct Waiting<R> {
    table: Table<Pattern, (Age, R), (Age, Incoming)>,
    /// How many of the table's receives have a wildcard.
    wildcards: usize,
    /// The envelopes of the table's messages.
    arrivals: BTreeMap<Age, Envelope>,
    clock: u64,
}

impl<R> Default for Inbox<R> {
    fn default() -> Self {
        let (senders, table, arrivals) = Default::default();
        Self { senders, waiting: Waiting { table, wildcards: 0, arrivals, clock: 0 } }
    }
}

impl<R> Inbox<R> {
    /// Enters a receive, and returns it with its message if that is waiting.
    #[inline(always)]
    pub(crate) fn post(&mut self, pattern: Pattern, receive: R) -> Option<(R, Incoming)> {
        let waiting = &mut self.waiting;
        let (key, age) = (waiting.key_of_receive(pattern), waiting.stamp());
        waiting.wildcards += usize::from(key.has_wildcard());
        let ((_, receive), (age, message)) = waiting.table.add_post(key, (age, receive))?;
        waiting.arrivals.remove(&age);
        Some((receive, message))
    }

    /// The message that a receive would meet.
    pub(crate) fn probe(&self, pattern: Pattern) -> Option<&Incoming> {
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
        message: Incoming,
        mut on_kept: impl FnMut(&Incoming),
    ) -> Result<Vec<(R, Incoming)>, Incoming> {
        let (sender, mut pairs) = (self.senders.entry(sender).or_default(), Vec::new());
        if sender.is_past(number) {
            return Err(message);
        }
        let mut due = sender.admit(number, message);
        while let Some(message) = due {
            if let Some(receive) = self.waiting.take_receive(message.envelope) {
                pairs.push((receive, message));
            } else {
                on_kept(&message);
                self.waiting.keep(message);
            }
            due = sender.next();
        }
        Ok(pairs)
    }

    /// Takes the receive of the usual message, which is due and has one. Any other must [`arrive`](Self::arrive).
    #[inline(always)]
    pub(crate) fn take_due(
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
    pub(crate) fn messages(&self) -> impl Iterator<Item = &Incoming> {
        self.waiting.table.matches().map(|(_, message)| message)
    }

    /// The messages that wait for earlier ones of their senders.
    pub(crate) fn early(&self) -> impl Iterator<Item = &Incoming> {
        self.senders.values().flat_map(ReorderBuffer::early)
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
    fn key_of_receive(&self, pattern: Pattern) -> Pattern {
        let search = || self.arrivals.values().copied().find(|&envelope| pattern.fits(envelope));
        pattern.has_wildcard().then(search).flatten().map_or(pattern, Pattern::from)
    }

    /// The pattern of the oldest receive that fits the same message as `exact`, or else that itself.
    fn key_of_message(&self, exact: Pattern) -> Pattern {
        let with_tags = |source| [exact.tag, None].map(|tag| Pattern { source, tag, ..exact });
        let patterns = [exact.source, None].into_iter().flat_map(with_tags);
        let posted = patterns.filter_map(|it| Some((self.table.first_post(it)?.0, it)));
        posted.min_by_key(|&(age, _)| age).map_or(exact, |(_, pattern)| pattern)
    }

    #[inline(always)]
    fn take_receive(&mut self, envelope: Envelope) -> Option<R> {
        let exact = Pattern::from(envelope);
        let key = if self.wildcards > 0 { self.key_of_message(exact) } else { exact };
        let (_, receive) = self.table.take_post(key, |_| true)?;
        self.wildcards -= usize::from(key.has_wildcard());
        Some(receive)
    }

    /// Enters a message that no receive fits.
    fn keep(&mut self, message: Incoming) {
        let age = self.stamp();
        self.arrivals.insert(age, message.envelope);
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
        /// The flag says whether the message tries [`Inbox::take_due`] first.
        Arrive(Envelope, bool),
    }

    fn event() -> impl Strategy<Value = Event> {
        let context = || (0..2_u64).prop_map(Context);
        let pattern = || {
            (context(), option::of(0..3_u32), option::of(0..3_u32))
                .prop_map(|(context, source, tag)| Pattern { context, source, tag })
        };
        let envelope = (context(), 0..3_u32, 0..3_u32)
            .prop_map(|(context, source, tag)| Envelope { context, source, tag });
        prop_oneof![
            3 => pattern().prop_map(Event::Receive),
            1 => pattern().prop_map(Event::Probe),
            3 => (envelope, any::<bool>()).prop_map(|(it, is_hasty)| Event::Arrive(it, is_hasty)),
        ]
    }

    /// The standard's own rule, written apart from [`Pattern::fits`].
    fn agree(receive: Pattern, message: Envelope) -> bool {
        let [source, tag] =
            [receive.source.unwrap_or(message.source), receive.tag.unwrap_or(message.tag)];
        Envelope { context: receive.context, source, tag } == message
    }

    /// A message that is known by its `element`.
    fn message(envelope: Envelope, element: u32) -> Incoming {
        Incoming { envelope, element, payload: Payload::EMPTY }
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
                        inbox.probe(pattern).map(|it| (it.envelope, it.element)),
                        messages.iter().copied().find(|it| agree(pattern, it.0))
                    ),
                    Event::Receive(pattern) => {
                        let met = messages.iter().position(|it| agree(pattern, it.0));
                        let met = met.map(|at| (now, messages.remove(at).1));
                        receives.extend(met.is_none().then_some((pattern, now)));
                        prop_assert_eq!(inbox.post(pattern, now).map(|it| (it.0, it.1.element)), met);
                    }
                    Event::Arrive(envelope, is_hasty) => {
                        let met = receives.iter().position(|it| agree(it.0, envelope));
                        let met = met.map(|at| receives.remove(at).1);
                        messages.extend(met.is_none().then_some((envelope, now)));
                        let (turn, mut kept) = ((envelope.source, sent[envelope.source as usize].take()), 0);
                        let found = is_hasty.then(|| inbox.take_due(turn, envelope)).flatten().or_else(|| {
                            let pairs = inbox.arrive(turn, message(envelope, now), |_| kept += 1);
                            pairs.ok().unwrap().pop().map(|it| it.0)
                        });
                        prop_assert_eq!((found, kept), (met, u8::from(met.is_none())));
                    }
                }
                prop_assert_eq!(inbox.receives().count(), receives.len());
                prop_assert_eq!([inbox.messages().count(), inbox.waiting.arrivals.len()], [messages.len(); 2]);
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
            pairs.ok().map(|all| Vec::from_iter(all.iter().map(|it| (it.0, it.1.element))))
        };
        let expected = [Some(vec![]), Some(vec![(0, 0)]), Some(vec![(1, 1), (2, 2)]), None];
        assert_eq!([2, 0, 1, 1].map(&mut arrive), expected);
    }
}
