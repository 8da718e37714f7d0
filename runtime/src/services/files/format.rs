//! [`Format`]: what a file has beside its array's elements, which are always in one piece and in row-major order.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use charmeuse_memory::Plain;

use super::npy;
use crate::encoding::Param;

/// The format of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Only the elements, in this host's byte order. Such a file is read as an array of one dimension.
    Raw,
    /// NumPy's `.npy`, for `numpy.load`.
    Npy,
    /// HDF5, for h5py, ParaView and the like. The array is the dataset of this name, which must be
    /// contiguous. This needs the Cargo feature `hdf5`, and HDF5's library.
    #[cfg(feature = "hdf5")]
    Hdf5(String),
}

mod sealed {
    #[cfg(not(feature = "hdf5"))]
    pub trait Known {}
    #[cfg(feature = "hdf5")]
    pub trait Known: hdf5_metno::H5Type {}
}

/// A number that a file can hold: an integer of up to 64 bits, or a float.
pub trait Element: Plain + Param + sealed::Known {
    /// NumPy's letter for its kind.
    #[doc(hidden)]
    const KIND: char;
}

macro_rules! elements {
    ($($kind:literal: $($number:ty)*;)*) => {$($(
        impl sealed::Known for $number {}

        impl Element for $number {
            const KIND: char = $kind;
        }
    )*)*};
}

elements! {
    'u': u8 u16 u32 u64;
    'i': i8 i16 i32 i64;
    'f': f32 f64;
}

/// NumPy's name for `T`.
fn dtype<T: Element>() -> String {
    let order = match size_of::<T>() {
        1 => '|',
        _ if cfg!(target_endian = "little") => '<',
        _ => '>',
    };
    format!("{order}{}{}", T::KIND, size_of::<T>())
}

/// How many bytes an array has, unless no file can be that long.
pub(super) fn byte_count<T>(shape: &[u64]) -> io::Result<u64> {
    let bytes =
        shape.iter().try_fold(size_of::<T>() as u64, |bytes, &extent| bytes.checked_mul(extent));
    bytes
        .filter(|&it| it < 1 << 62)
        .ok_or_else(|| io::Error::other(format!("an array of shape {shape:?} is too large")))
}

impl Format {
    /// Makes a file for an array, and returns where the elements go.
    pub(super) fn create<T: Element>(&self, path: &Path, shape: &[u64]) -> io::Result<u64> {
        let header = match self {
            Self::Raw => Vec::new(),
            Self::Npy => npy::header(&dtype::<T>(), shape),
            #[cfg(feature = "hdf5")]
            Self::Hdf5(name) => return super::hdf5::create::<T>(path, name, shape),
        };
        File::create_new(path)?.write_all(&header)?;
        Ok(header.len() as u64)
    }

    /// Returns where a file's elements are, and the shape of their array.
    pub(super) fn inspect<T: Element>(&self, path: &Path) -> io::Result<(u64, Vec<u64>)> {
        let file = File::open(path)?;
        let (length, size) = (file.metadata()?.len(), size_of::<T>() as u64);
        let (offset, shape) = match self {
            Self::Raw => (0, vec![length.div_ceil(size)]),
            Self::Npy => npy::read_header(file, &dtype::<T>())?,
            #[cfg(feature = "hdf5")]
            Self::Hdf5(name) => super::hdf5::inspect::<T>(path, name)?,
        };
        let needed = offset + byte_count::<T>(&shape)?;
        if length < needed {
            return Err(io::Error::other(format!(
                "it has {length} bytes, and its array needs {needed}"
            )));
        }
        Ok((offset, shape))
    }
}
