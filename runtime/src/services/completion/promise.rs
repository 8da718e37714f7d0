//! [`Promise`]: one future for many operations.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use super::Eventual;

/// Counts the operations that it is given to, and tells when all have completed.
///
/// ```
/// use charmeuse::completion::Promise;
/// use charmeuse::rma::{Segment, rput};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let table = Segment::<u64>::zeroed(3);
/// let promise = Promise::new();
/// for index in 0..3 {
///     rput(7, table.ptr().at(index), &promise)?;
/// }
/// assert_eq!(promise.pending(), 3);
/// promise.finish().await;
/// assert_eq!(table.to_vec(), [7, 7, 7]);
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
#[derive(Default)]
pub struct Promise(Rc<Count>);

/// What a promise shares with its operations.
#[derive(Default)]
struct Count {
    pending: Cell<usize>,
    /// Makes the promise's future ready. It is set when the promise is finished.
    signal: Cell<Option<Box<dyn FnOnce()>>>,
}

impl Promise {
    /// A promise with no operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many of its operations have not been signalled.
    pub fn pending(&self) -> usize {
        self.0.pending.get()
    }

    /// A future that is ready when all its operations have been signalled: at once, if none is pending.
    #[doc(alias = "finalize")]
    pub fn finish(self) -> Eventual<()> {
        if self.pending() == 0 {
            return Eventual::ready(());
        }
        let (eventual, signal) = Eventual::pending();
        self.0.signal.set(Some(Box::new(|| signal(()))));
        eventual
    }

    /// Counts one more operation as pending, until the returned closure is called.
    #[inline]
    pub(super) fn count(&self) -> impl FnOnce() + use<> {
        let count = self.0.clone();
        count.pending.update(|pending| pending + 1);
        move || {
            count.pending.update(|pending| pending - 1);
            if count.pending.get() == 0
                && let Some(signal) = count.signal.take()
            {
                signal();
            }
        }
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("pending", &self.pending()).finish()
    }
}
