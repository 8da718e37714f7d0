//! [`Descriptor`]: how one library's exported functions reach another's runtimes.

use std::ffi::{c_char, c_int};

use crate::arrays::RawArray;
use crate::library::Library;
use crate::sessions::{self, RawBootstrap};

/// The functions of one library's own copy of this crate. Libraries from any release may call each other's, so this
/// layout must stay as it is.
#[repr(C)]
pub(crate) struct Calls {
    pub(crate) start: unsafe extern "C" fn(
        Option<&Descriptor>,
        Option<&RawBootstrap>,
        *const c_char,
        i64,
    ) -> c_int,
    pub(crate) call: unsafe extern "C" fn(i64, *const c_char, *const RawArray, usize) -> c_int,
    pub(crate) stop: extern "C" fn(i64) -> c_int,
    pub(crate) error: extern "C" fn() -> *const c_char,
}

pub(crate) const OWN: Calls = Calls {
    start: sessions::start,
    call: sessions::call,
    stop: sessions::stop,
    error: sessions::error,
};

/// What a `charmeuse_library` pointer leads to.
#[repr(C)]
pub struct Descriptor {
    pub(crate) calls: Calls,
    /// This has Rust's ABI, so only the library's own `calls` may use it.
    pub(crate) make: fn() -> Box<dyn Library>,
}

impl Descriptor {
    /// Describes the library that `make` returns.
    pub const fn new(make: fn() -> Box<dyn Library>) -> Self {
        Self { calls: OWN, make }
    }
}
