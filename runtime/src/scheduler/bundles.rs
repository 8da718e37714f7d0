//! Short frames that travel together, since over TCP each send is a system call.
//!
//! The first few that a task sends to a PE go at once. Later ones gather, in bundles that double in
//! count, so that the receiver has work meanwhile. The last bundle goes when the task ends.

use charmeuse_net::{Frame, PeId};

/// The bytes that begin a bundle, and no message. Each frame follows its length in one byte.
pub(super) const BUNDLE: [u8; 4] = (u32::MAX - 2).to_le_bytes();
const SENT_ALONE: usize = 4;
/// In shared memory a send costs a cache line or two, and the receiver is better kept busy.
const LONGEST_IN_SHARED_MEMORY: usize = 384;
const LONGEST_ON_NETWORK: usize = 4 << 10;

/// What the running task has sent to one PE.
#[derive(Default)]
pub(super) struct Burst {
    task: u64,
    frames: usize,
    longest: usize,
    pub(super) bundle: Vec<u8>,
}

/// What has become of a frame that was offered to a [`Burst`].
#[derive(Debug, PartialEq)]
pub(super) enum Bundled {
    /// The caller sends the frame.
    No,
    /// The frame begins a bundle.
    First,
    More,
    /// The caller sends the bundle.
    Full,
}

impl Burst {
    /// Adds a frame to the bundle, unless it should go alone. `task` is the number of the running task.
    #[inline]
    pub(super) fn gather(
        &mut self,
        task: u64,
        frame: &[u8],
        shares_memory: impl FnOnce() -> bool,
    ) -> Bundled {
        self.frames =
            if std::mem::replace(&mut self.task, task) == task { self.frames + 1 } else { 1 };
        let (true, Ok(len)) = (self.frames > SENT_ALONE, u8::try_from(frame.len())) else {
            return Bundled::No;
        };
        let is_first = self.bundle.is_empty();
        if is_first {
            self.bundle.extend_from_slice(&BUNDLE);
            self.longest =
                if shares_memory() { LONGEST_IN_SHARED_MEMORY } else { LONGEST_ON_NETWORK };
        }
        self.bundle.push(len);
        self.bundle.extend_from_slice(frame);
        if self.frames.is_power_of_two() || self.bundle.len() >= self.longest {
            Bundled::Full
        } else if is_first {
            Bundled::First
        } else {
            Bundled::More
        }
    }
}

/// Takes the frames out of the bundle that came last.
#[derive(Default)]
pub(super) struct BundleReader {
    bundle: Frame,
    at: usize,
}

impl BundleReader {
    /// Swaps the bundle for a spent one, whose memory can be used again.
    pub(super) fn begin(&mut self, bundle: &mut Frame) {
        std::mem::swap(&mut self.bundle, bundle);
        self.at = BUNDLE.len();
    }

    /// Replaces `frame` with the next, and tells whether there was one. The error is the sender of a
    /// bundle that is cut short.
    #[inline]
    pub(super) fn next(&mut self, frame: &mut Frame) -> Result<bool, PeId> {
        let Frame { from, head, .. } = &self.bundle;
        let Some((&len, rest)) = head[self.at..].split_first() else { return Ok(false) };
        let bytes = rest.get(..len.into()).ok_or(*from)?;
        self.at += 1 + bytes.len();
        frame.from = *from;
        frame.head.clear();
        frame.head.extend_from_slice(bytes);
        frame.tail.clear();
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unbundled(bundle: Vec<u8>) -> Result<Vec<Vec<u8>>, PeId> {
        let (mut reader, mut frame) = (BundleReader::default(), Frame::new(PeId(3), bundle));
        reader.begin(&mut frame);
        let next = || reader.next(&mut frame).map(|is| is.then(|| frame.head.clone())).transpose();
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_burst_of_64_takes_eight_sends_and_the_next_task_starts_afresh() {
        let (mut burst, mut sends) = (Burst::default(), Vec::new());
        for number in 0..64 {
            match burst.gather(1, &[number], || false) {
                Bundled::No => sends.push(vec![vec![number]]),
                Bundled::Full => sends.push(unbundled(std::mem::take(&mut burst.bundle)).unwrap()),
                Bundled::First | Bundled::More => {}
            }
        }
        assert_eq!(Vec::from_iter(sends.iter().map(Vec::len)), [1, 1, 1, 1, 4, 8, 16, 32]);
        assert_eq!(sends.concat().concat(), Vec::from_iter(0..64));
        assert_eq!(
            [burst.gather(1, &[0; 256], || false), burst.gather(2, &[0], || false)],
            [Bundled::No, Bundled::No]
        );
    }

    #[test]
    fn a_bundle_that_is_cut_short_is_refused() {
        assert_eq!(unbundled([&BUNDLE[..], &[1, 9, 2, 9]].concat()), Err(PeId(3)));
    }
}
