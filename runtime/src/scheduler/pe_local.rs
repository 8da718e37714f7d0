//! [`PeLocal`]: state that each PE has one of, like Charm++'s `Ckpv` variables.
//!
//! A PE is made of *parts*. Each owns its state, and holds the lower parts that it uses. Two kinds of code
//! have no part at hand: a task, which may have come from another thread, and a call from the program, such
//! as a proxy's. They find their own part through a thread-local, which `job/pe.rs` sets while the PE runs.
//! No code uses that to reach a part above its own.

use std::rc::Rc;
use std::thread::LocalKey;

use charmeuse_memory::{Scoped, Task};

/// A part of a PE, which code on the PE's thread can find.
pub(crate) trait PeLocal: Sized + 'static {
    fn key() -> &'static LocalKey<Scoped<Self>>;

    /// Calls `work` with the part of this thread's PE.
    ///
    /// # Panics
    ///
    /// If this thread is not a PE.
    #[inline(always)]
    #[track_caller]
    fn with<R>(work: impl FnOnce(&Self) -> R) -> R {
        Self::check_thread();
        Scoped::with(
            Self::key(),
            #[inline(always)]
            |part| work(part.expect("checked above")),
        )
    }

    /// Panics, at the caller's line, unless this thread is a PE.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn check_thread() {
        if Scoped::with(Self::key(), |part| part.is_none()) {
            refuse_thread();
        }
    }

    /// As [`with`](Self::with), for code that may run on any thread.
    #[inline(always)]
    fn try_with<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(Self::key(), work)
    }

    /// A closure that gives `work` the part of the PE that calls it.
    #[inline(always)]
    fn bind(work: impl FnOnce(&Self)) -> impl FnOnce() {
        move || Self::with(work)
    }

    /// A task that gives `work` the part of the PE that runs it.
    #[inline]
    fn task(work: impl FnOnce(&Self) + Send + 'static) -> Task {
        Task::new(move || Self::with(work))
    }
}

#[cold]
#[track_caller]
fn refuse_thread() -> ! {
    panic!(
        "proxies, callbacks, readonlies, global pointers and channels work only on a PE's thread; \
         from another thread, use the handle that `cx.external()` gives"
    )
}

/// A [`PeLocal`] part of any type.
pub(crate) trait AnyPart {
    /// Makes this and the `others` the parts of this thread's PE during `work`.
    fn enter(&self, others: &[Rc<dyn AnyPart>], work: &mut dyn FnMut());
}

impl<P: PeLocal> AnyPart for P {
    fn enter(&self, others: &[Rc<dyn AnyPart>], work: &mut dyn FnMut()) {
        Scoped::lend(P::key(), self, || match others {
            [next, others @ ..] => next.enter(others, work),
            [] => work(),
        });
    }
}

/// Implements [`PeLocal`].
macro_rules! pe_local {
    ($part:ty) => {
        impl $crate::scheduler::PeLocal for $part {
            #[inline(always)]
            fn key() -> &'static std::thread::LocalKey<charmeuse_memory::Scoped<Self>> {
                use charmeuse_memory::Scoped;
                thread_local!(static CURRENT: Scoped<$part> = const { Scoped::new() });
                &CURRENT
            }
        }
    };
}
pub(crate) use pe_local;

/// Declares a [`PeLocal`] part. It gets a field and a parameter of `new` for each lower part that it `uses`
/// and each value that it is `given`. Its other fields start at their defaults, or as `= expression` says.
macro_rules! part {
    (@initial) => { Default::default() };
    (@initial $initial:expr) => { $initial };
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            uses($($used_visibility:vis $used:ident: $used_type:ty),* $(,)?)
            $(given($($given_visibility:vis $given:ident: $given_type:ty),*))?;
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty $(= $initial:expr)?,)*
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($used_visibility $used: std::rc::Rc<$used_type>,)*
            $($($given_visibility $given: $given_type,)*)?
            $($(#[$field_attribute])* $field_visibility $field: $type,)*
        }

        impl $name {
            #[allow(clippy::too_many_arguments, reason = "there is one for each part that it uses")]
            pub(crate) fn new($($used: std::rc::Rc<$used_type>,)* $($($given: $given_type),*)?) -> Self {
                $(let $field: $type = $crate::scheduler::part!(@initial $($initial)?);)*
                Self { $($field,)* $($used,)* $($($given,)*)? }
            }
        }

        $crate::scheduler::pe_local!($name);
    };
}
pub(crate) use part;
