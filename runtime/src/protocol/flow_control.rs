//! Flow control: a window of credit for the frames that one PE sends to another.
//!
//! ```text
//! sender --frames, until their cost fills the window--> receiver
//! sender <--credit, once half a window is dequeued----- receiver
//! ```
//!
//! A sender holds what does not fit. Dequeuing a frame depends on no post and on no other message, so
//! credit always comes.

use std::collections::VecDeque;

/// The sender's side of a window, which holds frames of type `F`.
#[derive(Clone)]
pub(crate) struct SendWindow<F> {
    /// The cost of what has been sent and not credited.
    used: usize,
    /// The frames that wait for credit, with their costs. It is empty unless the window is full.
    held: VecDeque<(F, usize)>,
}

impl<F> Default for SendWindow<F> {
    fn default() -> Self {
        Self { used: 0, held: VecDeque::new() }
    }
}

/// The error for credit of more than was sent.
#[derive(Debug, PartialEq)]
pub(crate) struct ExcessCredit;

impl<F> SendWindow<F> {
    /// Whether a frame may go now, in which case its cost is counted. Otherwise it must be
    /// [held](Self::hold).
    #[inline]
    pub(crate) fn try_send(&mut self, size: usize, cost: usize) -> bool {
        let has_room = self.used < size;
        if has_room {
            self.used += cost;
        }
        has_room
    }

    #[cold]
    pub(crate) fn hold(&mut self, frame: F, cost: usize) {
        self.held.push_back((frame, cost));
    }

    /// Takes credit. The caller then sends what [`release`](Self::release) gives.
    pub(crate) fn on_credit(&mut self, amount: usize) -> Result<(), ExcessCredit> {
        self.used = self.used.checked_sub(amount).ok_or(ExcessCredit)?;
        Ok(())
    }

    /// The oldest held frame, if it may go now.
    pub(crate) fn release(&mut self, size: usize) -> Option<F> {
        let &(_, cost) = self.held.front()?;
        let (frame, _) = self.try_send(size, cost).then(|| self.held.pop_front())??;
        if self.held.is_empty() {
            self.held = VecDeque::new();
        }
        Some(frame)
    }
}

/// The receiver's side of a window.
#[derive(Clone, Default)]
pub(crate) struct ReceiveWindow {
    /// The cost of what has been dequeued and not credited.
    owed: usize,
}

impl ReceiveWindow {
    /// Counts a dequeued frame, and tells whether that has made credit due.
    #[inline(always)]
    pub(crate) fn on_dequeued(&mut self, size: usize, cost: usize) -> bool {
        let before = self.owed;
        self.owed += cost;
        before < size / 2 && self.owed >= size / 2
    }

    /// The credit to send, at any time after it has become due.
    pub(crate) fn take_credit(&mut self) -> usize {
        std::mem::take(&mut self.owed)
    }
}

#[cfg(test)]
mod tests {
    use super::super::orderings::{Model, explore};
    use super::*;

    const SIZE: usize = 4;
    const COSTS: [usize; 5] = [1, 2, 5, 1, 3];

    #[derive(Clone, Default)]
    struct Pair {
        sender: SendWindow<usize>,
        receiver: ReceiveWindow,
        dequeued: Vec<usize>,
    }

    #[derive(Clone)]
    enum Event {
        Send(usize),
        Frame(usize),
        /// The receiver may withhold credit for any time.
        Grant,
        Credit(usize),
    }

    impl Model for Pair {
        type Event = Event;

        fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
            match event {
                Event::Send(frame) => {
                    pending.extend((frame + 1 < COSTS.len()).then_some(Event::Send(frame + 1)));
                    match self.sender.try_send(SIZE, COSTS[frame]) {
                        true => pending.push(Event::Frame(frame)),
                        false => self.sender.hold(frame, COSTS[frame]),
                    }
                }
                Event::Frame(frame) => {
                    self.dequeued.push(frame);
                    pending.extend(
                        self.receiver.on_dequeued(SIZE, COSTS[frame]).then_some(Event::Grant),
                    );
                }
                Event::Grant => pending.push(Event::Credit(self.receiver.take_credit())),
                Event::Credit(amount) => {
                    self.sender.on_credit(amount).unwrap();
                    pending
                        .extend(std::iter::from_fn(|| self.sender.release(SIZE)).map(Event::Frame));
                }
            }
            let cost =
                |event: &Event| if let Event::Frame(frame) = event { COSTS[*frame] } else { 0 };
            assert!(
                pending.iter().map(cost).sum::<usize>() < SIZE + 5,
                "over by more than a frame"
            );
        }

        fn check(&self) {
            let mut dequeued = self.dequeued.clone();
            dequeued.sort_unstable();
            assert_eq!(dequeued, [0, 1, 2, 3, 4]);
        }
    }

    #[test]
    fn every_frame_arrives_and_the_receiver_is_never_flooded() {
        assert!(explore(&Pair::default(), &[Event::Send(0)]) > 1000);
    }

    #[test]
    fn credit_for_what_was_never_sent_is_refused() {
        assert_eq!(SendWindow::<()>::default().on_credit(1), Err(ExcessCredit));
    }
}
