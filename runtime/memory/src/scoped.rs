//! [`Scoped`]: a thread-local that lends a reference for the length of a call.
//!
//! The `scoped-tls` crate does the same, but other crates cannot inline it, and every message
//! reads one of these twice.

use std::cell::Cell;
use std::thread::LocalKey;

pub struct Scoped<T>(Cell<*const T>);

// What takes `work` is compiled for each entry, so the rest is kept out of it.
impl<T> Scoped<T> {
    pub const fn new() -> Self {
        Self(Cell::new(std::ptr::null()))
    }

    /// Lends `value` to all that `work` calls.
    #[inline]
    pub fn lend<R>(key: &'static LocalKey<Self>, value: &T, work: impl FnOnce() -> R) -> R {
        let _loan = Loan::begin(key, value);
        work()
    }

    /// Calls `work` with what is lent on this thread, if anything.
    #[inline(always)]
    pub fn with<R>(key: &'static LocalKey<Self>, work: impl FnOnce(Option<&T>) -> R) -> R {
        // SAFETY: the pointer is set only while `lend`, further up this stack, borrows the value,
        // and `work` cannot keep the reference.
        work(unsafe { Self::lent(key).as_ref() })
    }

    #[inline]
    fn lent(key: &'static LocalKey<Self>) -> *const T {
        key.with(|scoped| scoped.0.get())
    }
}

/// Restores the outer loan when it is dropped.
struct Loan<T: 'static> {
    key: &'static LocalKey<Scoped<T>>,
    outer: *const T,
}

impl<T> Loan<T> {
    #[inline]
    fn begin(key: &'static LocalKey<Scoped<T>>, value: &T) -> Self {
        Self { key, outer: key.with(|scoped| scoped.0.replace(value)) }
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        self.key.with(|scoped| scoped.0.set(self.outer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    thread_local!(static NUMBER: Scoped<u8> = const { Scoped::new() });

    #[test]
    fn a_loan_ends_with_its_call_even_on_a_panic() {
        let lent = || Scoped::with(&NUMBER, |number| number.copied());
        Scoped::lend(&NUMBER, &1, || {
            let inner = || Scoped::lend(&NUMBER, &2, || std::panic::panic_any(lent()));
            let seen = std::panic::catch_unwind::<_, ()>(inner).unwrap_err();
            assert_eq!((seen.downcast_ref(), lent()), (Some(&Some(2_u8)), Some(1)));
        });
        assert_eq!(lent(), None);
    }
}
