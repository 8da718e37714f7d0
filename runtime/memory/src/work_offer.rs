//! [`WorkOffer`]: a closure on one thread's stack, which other threads may call for a while.

use std::ptr::NonNull;

use parking_lot::RwLock;

/// Does a piece of some work, and tells whether there was one.
type Piece<'a> = dyn Fn() -> bool + Sync + 'a;

/// A closure whose lifetime has been forgotten.
struct Erased(NonNull<Piece<'static>>);

// SAFETY: it stands for a shared reference to a closure that is `Sync`.
unsafe impl Send for Erased {}
// SAFETY: as for `Send`.
unsafe impl Sync for Erased {}

/// The place where one thread offers work. A helper holds the lock for reading while it runs the closure.
#[derive(Default)]
pub struct WorkOffer(RwLock<Option<Erased>>);

/// Takes an offer back when it is dropped, which waits for the helpers.
struct Withdraw<'a>(&'a WorkOffer);

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        *self.0.0.write() = None;
    }
}

impl WorkOffer {
    /// Lets other threads call `piece` while `own` runs, unless something is on offer already, which `own` is told by
    /// `false`. When this returns or
    /// unwinds, none is calling it.
    pub fn offer_while<R>(&self, piece: &Piece<'_>, own: impl FnOnce(bool) -> R) -> R {
        // SAFETY: only the lifetime changes. The pointer is used only under the lock, and `Withdraw` removes it before
        // the borrow ends. No caller can forget that guard.
        let erased = unsafe {
            std::mem::transmute::<NonNull<Piece<'_>>, NonNull<Piece<'static>>>(piece.into())
        };
        if self.0.read_recursive().is_some() {
            return own(false);
        }
        let mut place = self.0.write();
        let withdraw = place.is_none().then(|| {
            *place = Some(Erased(erased));
            Withdraw(self)
        });
        drop(place);
        own(withdraw.is_some())
    }

    /// Does a piece of what is on offer, and tells whether there was one.
    pub fn help(&self) -> bool {
        let Some(place) = self.0.try_read() else { return false };
        // SAFETY: the closure lives until it is withdrawn, which waits for this lock.
        place.as_ref().is_some_and(|piece| unsafe { piece.0.as_ref() }())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn no_helper_is_left_in_a_closure_that_has_gone() {
        let (offer, is_over) = (WorkOffer::default(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    offer.help();
                    std::thread::yield_now();
                }
            });
            for _ in 0..if cfg!(miri) { 5 } else { 50 } {
                let [begun, ended] = &*Box::new([0, 0].map(AtomicUsize::new));
                let piece = || {
                    begun.fetch_add(1, SeqCst);
                    std::thread::yield_now();
                    ended.fetch_add(1, SeqCst) > 0
                };
                offer.offer_while(&piece, |_| {
                    assert!(
                        !offer.offer_while(&|| unreachable!("the place is taken"), |is_offered| {
                            is_offered
                        })
                    );
                    while begun.load(SeqCst) == 0 {
                        std::thread::yield_now();
                    }
                });
                assert_eq!(begun.load(SeqCst), ended.load(SeqCst));
            }
            is_over.store(true, SeqCst);
        });
    }
}
