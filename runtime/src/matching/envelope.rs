//! MPI's matching: receives that may leave the source or the tag open.
//!
//! A message meets the oldest receive that fits it, and a receive the oldest message. Both are queued
//! by key and stamped with their age. So only a receive with a wildcard ever searches.

use std::collections::BTreeMap;

use super::queues::Queues;

/// Keeps one group's messages from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Context(pub(crate) u64);

/// What a rank's message is matched by: its communicator, its sender and its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Envelope {
    pub(crate) context: Context,
    pub(crate) source: u32,
    pub(crate) tag: u32,
}

/// What a receive takes. `None` fits any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub(crate) context: Context,
    pub(crate) source: Option<u32>,
    pub(crate) tag: Option<u32>,
}

/// The pattern that fits no other envelope.
impl From<Envelope> for Pattern {
    #[inline]
    fn from(Envelope { context, source, tag }: Envelope) -> Self {
        Self { context, source: Some(source), tag: Some(tag) }
    }
}

impl Pattern {
    pub(crate) fn fits(self, envelope: Envelope) -> bool {
        self.context == envelope.context
            && self.source.is_none_or(|source| source == envelope.source)
            && self.tag.is_none_or(|tag| tag == envelope.tag)
    }

    #[inline]
    fn exact(self) -> Option<Envelope> {
        Some(Envelope { context: self.context, source: self.source?, tag: self.tag? })
    }
}

/// The place of a receive or a message in the order of arrival. Of two that fit, the lower is matched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age(u64);

/// The receives `R` and messages `M` of one rank that have not met.
pub(crate) struct Envelopes<R, M> {
    receives: Queues<Pattern, (Age, R)>,
    /// How many of those have a wildcard.
    open_receives: usize,
    messages: Queues<Envelope, (Age, M)>,
    arrivals: BTreeMap<Age, Envelope>,
    clock: u64,
}

impl<R, M> Default for Envelopes<R, M> {
    fn default() -> Self {
        Self {
            receives: Queues::default(),
            open_receives: 0,
            messages: Queues::default(),
            arrivals: BTreeMap::new(),
            clock: 0,
        }
    }
}

impl<R, M> Envelopes<R, M> {
    #[inline]
    fn stamp(&mut self) -> Age {
        self.clock += 1;
        Age(self.clock)
    }

    /// The message that a receive would meet.
    #[inline]
    pub(crate) fn probe(&self, pattern: Pattern) -> Option<(Envelope, &M)> {
        let search = || self.arrivals.values().copied().find(|&envelope| pattern.fits(envelope));
        let envelope = pattern.exact().or_else(search)?;
        self.messages.first(envelope).map(|(_, message)| (envelope, message))
    }

    #[inline(always)]
    pub(crate) fn add_receive(&mut self, pattern: Pattern, receive: R) -> Option<(R, Envelope, M)> {
        if !self.arrivals.is_empty()
            && let Some((envelope, _)) = self.probe(pattern)
        {
            let (age, message) = self.messages.take(envelope, |_| true).expect("seen above");
            self.arrivals.remove(&age);
            return Some((receive, envelope, message));
        }
        let age = self.stamp();
        self.open_receives += usize::from(pattern.exact().is_none());
        self.receives.push(pattern, (age, receive));
        None
    }

    /// The receive that a message meets. Without one it must be [kept](Self::keep).
    #[inline(always)]
    pub(crate) fn take_receive(&mut self, envelope: Envelope) -> Option<R> {
        let mut pattern = Pattern::from(envelope);
        if self.open_receives > 0 {
            pattern = self.oldest_that_covers(pattern);
        }
        let (_, receive) = self.receives.take(pattern, |_| true)?;
        self.open_receives -= usize::from(pattern.exact().is_none());
        Some(receive)
    }

    pub(crate) fn keep(&mut self, envelope: Envelope, message: M) {
        let age = self.stamp();
        self.arrivals.insert(age, envelope);
        self.messages.push(envelope, (age, message));
    }

    fn oldest_that_covers(&self, exact: Pattern) -> Pattern {
        let with_tags = |source| [exact.tag, None].map(|tag| Pattern { source, tag, ..exact });
        let patterns = [exact.source, None].into_iter().flat_map(with_tags);
        let posted = patterns.filter_map(|it| Some((self.receives.first(it)?.0, it)));
        posted.min_by_key(|&(age, _)| age).map_or(exact, |(_, pattern)| pattern)
    }

    pub(crate) fn receives(&self) -> impl Iterator<Item = (Pattern, &R)> {
        self.receives.iter().map(|(&pattern, (_, receive))| (pattern, receive))
    }

    pub(crate) fn messages(&self) -> impl Iterator<Item = (Envelope, &M)> {
        self.messages.iter().map(|(&envelope, (_, message))| (envelope, message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Receive(Pattern),
        Probe(Pattern),
        Arrive(Envelope),
    }

    fn step() -> impl Strategy<Value = Step> {
        let context = || (0..2_u64).prop_map(Context);
        let pattern = || {
            (context(), option::of(0..3_u32), option::of(0..3_u32))
                .prop_map(|(context, source, tag)| Pattern { context, source, tag })
        };
        let envelope = (context(), 0..3_u32, 0..3_u32)
            .prop_map(|(context, source, tag)| Envelope { context, source, tag });
        prop_oneof![
            3 => pattern().prop_map(Step::Receive),
            1 => pattern().prop_map(Step::Probe),
            3 => envelope.prop_map(Step::Arrive),
        ]
    }

    /// The standard's own rule, written apart from [`Pattern::fits`].
    fn agree(receive: Pattern, message: Envelope) -> bool {
        let [source, tag] =
            [receive.source.unwrap_or(message.source), receive.tag.unwrap_or(message.tag)];
        Envelope { context: receive.context, source, tag } == message
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        /// MPI's rules come to two lists, each searched from its front.
        #[test]
        fn matches_as_mpi_does(steps in prop::collection::vec(step(), 0..200)) {
            let mut table = Envelopes::default();
            let mut receives = Vec::<(Pattern, usize)>::new();
            let mut messages = Vec::<(Envelope, usize)>::new();
            for (now, step) in steps.into_iter().enumerate() {
                match step {
                    Step::Probe(pattern) => prop_assert_eq!(
                        table.probe(pattern).map(|(envelope, &then)| (envelope, then)),
                        messages.iter().copied().find(|it| agree(pattern, it.0))
                    ),
                    Step::Receive(pattern) => {
                        let met = messages.iter().position(|it| agree(pattern, it.0));
                        let met = met.map(|at| messages.remove(at));
                        receives.extend(met.is_none().then_some((pattern, now)));
                        let expected = met.map(|(envelope, then)| (now, envelope, then));
                        prop_assert_eq!(table.add_receive(pattern, now), expected);
                    }
                    Step::Arrive(envelope) => {
                        let met = receives.iter().position(|it| agree(it.0, envelope));
                        let met = met.map(|at| receives.remove(at).1);
                        messages.extend(met.is_none().then_some((envelope, now)));
                        prop_assert_eq!(table.take_receive(envelope), met);
                        met.is_none().then(|| table.keep(envelope, now));
                    }
                }
                prop_assert_eq!(table.receives().count(), receives.len());
                prop_assert_eq!((table.messages().count(), table.arrivals.len()), (messages.len(), messages.len()));
            }
        }
    }
}
