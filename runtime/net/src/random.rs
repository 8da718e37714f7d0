//! Random values from the kernel, for secrets and for names that must not repeat.
//!
//! `RandomState` is no source of secrets: a program can compute its keys from a hasher of its own.

use bytemuck::Pod;
use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::{Error, Result};

/// Returns a value that no program can predict.
pub fn random<T: Pod>() -> Result<T> {
    const { assert!(size_of::<T>() <= 256, "the kernel may fill a longer request only in part") };
    let mut value = T::zeroed();
    retry_on_intr(|| getrandom(bytemuck::bytes_of_mut(&mut value), GetRandomFlags::empty()))
        .map_err(|cause| Error::system("get random bytes", cause))?;
    Ok(value)
}
