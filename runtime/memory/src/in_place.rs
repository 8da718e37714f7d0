//! Builds a value right where it goes. A copy by way of the stack would wait for the stores that have just made it.

/// As `Vec::push`, but makes the value only once it has room.
#[inline(always)]
pub fn push_in_place<T>(all: &mut Vec<T>, make: impl FnOnce() -> T) {
    all.reserve(1);
    let len = all.len();
    // SAFETY: there is room for one more, which is written before it is counted. `make` cannot reach the vector.
    unsafe {
        all.as_mut_ptr().add(len).write(make());
        all.set_len(len + 1);
    }
}
