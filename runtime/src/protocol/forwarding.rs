//! Passing many calls on to an element that keeps moving.
//!
//! If all of them followed it at each move, n calls to an element that moves every few calls would cost n² hops. So its
//! home keeps the calls that have missed it often, and sends them a *window* at a time.
//!
//! ```text
//! home --a window of calls, and then an echo--> host
//! home <--the calls that have missed----------- host
//! home <--the echo: is the element still here?- host
//! ```
//!
//! The window doubles while no call misses, and is small again when one does. A move thus wastes at most about as many hops
//! as there were calls delivered since the move before.

use std::collections::BTreeMap;

const FIRST_WINDOW: usize = 4;

/// The calls `T` that wait at the home of one element, in the order of their priorities `P`.
pub(crate) struct ForwardingQueue<P, T> {
    waiting: BTreeMap<(P, u64), T>,
    arrivals: u64,
    window: usize,
}

impl<P, T> Default for ForwardingQueue<P, T> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), arrivals: 0, window: FIRST_WINDOW }
    }
}

impl<P: Copy + Ord, T> ForwardingQueue<P, T> {
    pub(crate) fn push(&mut self, priority: P, call: T) {
        self.arrivals += 1;
        self.waiting.insert((priority, self.arrivals), call);
    }

    /// Notes that a call of a window, or its echo, has not found the element.
    pub(crate) fn on_miss(&mut self) {
        self.window = FIRST_WINDOW;
    }

    /// Takes the calls to send next, the most urgent first.
    pub(crate) fn take_window(&mut self) -> Vec<(P, T)> {
        let calls = std::iter::from_fn(|| self.waiting.pop_first()).take(self.window);
        let calls = Vec::from_iter(calls.map(|((priority, _), call)| (priority, call)));
        self.window = self.window.max(2 * calls.len());
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hops_are_linear_however_often_the_element_moves() {
        const CALLS: usize = 10_000;
        for calls_per_move in [1, 7, 100, 3000, usize::MAX] {
            let (mut queue, mut delivered, mut hops, mut windows) =
                (ForwardingQueue::default(), Vec::new(), 0, 0);
            (0..CALLS).for_each(|call| queue.push(0, call));
            while delivered.len() < CALLS {
                let (mut window, until_move) =
                    (queue.take_window(), calls_per_move - delivered.len() % calls_per_move);
                (hops, windows) = (hops + window.len(), windows + 1);
                for (priority, missed) in window.split_off(until_move.min(window.len())) {
                    queue.on_miss();
                    queue.push(priority, missed);
                }
                delivered.extend(window.into_iter().map(|(_, call)| call));
            }
            delivered.sort_unstable();
            assert!(delivered.into_iter().eq(0..CALLS));
            assert!(hops <= 4 * CALLS, "{hops} hops");
            assert!(calls_per_move < CALLS || windows < 20, "{windows} round trips");
        }
    }
}
