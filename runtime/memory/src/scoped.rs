//! [`Scoped`]: a thread-local that lends a reference for the length of a call.
//!
//! The `scoped-tls` crate does the same, but other crates cannot inline it, and every message
//! reads one of these twice.

use std::cell::Cell;
use std::thread::LocalKey;

/// The contents of a thread-local: a reference that is set only for the length of a call.
pub struct Scoped<T>(Cell<*const T>);

// The functions that take `work` are compiled for each entry, so they are kept as short as possible.
impl<T> Scoped<T> {
    /// A value with nothing lent.
    #[expect(clippy::new_without_default, reason = "a thread-local needs a `const` value")]
    pub const fn new() -> Self {
        Self(Cell::new(std::ptr::null()))
    }

    /// Lends `value` to all that `work` calls.
    #[inline]
    pub fn lend<R>(key: &'static LocalKey<Self>, value: &T, work: impl FnOnce() -> R) -> R {
        let _restore = Restore::begin(key, value);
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

/// A guard that restores the thread-local's earlier reference when it is dropped.
struct Restore<T: 'static> {
    key: &'static LocalKey<Scoped<T>>,
    outer: *const T,
}

impl<T> Restore<T> {
    #[inline]
    fn begin(key: &'static LocalKey<Scoped<T>>, value: &T) -> Self {
        let replace = |scoped: &Scoped<T>| {
            let outer = scoped.0.get();
            // A probe reads the word from another thread, and a plain store would be removed around work that calls nothing.
            // SAFETY: the pointer is a live `Cell`'s, to whose contents there is never a reference.
            unsafe { scoped.0.as_ptr().write_volatile(value) };
            outer
        };
        Self { key, outer: key.with(replace) }
    }
}

impl<T> Drop for Restore<T> {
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
