//! The types that a buffer may hold, and their description at run time.

use std::any::{TypeId, type_name};

/// The largest alignment that an element may have. No system has a smaller page, so every mapping has it.
pub(crate) const LARGEST_ALIGNMENT: usize = 4 << 10;

/// Data that can be moved as bytes: no pointers, no padding, and any bits are a value.
///
/// Integers, floats and arrays of them are plain. A struct of your own becomes plain with
/// `#[repr(C)]` and `#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not plain data, so a buffer cannot hold it",
    label = "buffers move as raw bytes",
    note = "use integers, floats, arrays of them, or a `#[repr(C)]` struct that derives `bytemuck::Pod`",
    note = "other types travel as ordinary parameters, without `nocopy` or `nocopypost`"
)]
pub trait Plain: bytemuck::Pod + Send + Sync {}

#[diagnostic::do_not_recommend]
impl<T: bytemuck::Pod + Send + Sync> Plain for T {}

/// The description of a [`Plain`] type, for code that does not know the type statically.
#[derive(Debug)]
pub struct ElementType {
    /// The type's identity.
    pub id: TypeId,
    name: fn() -> &'static str,
    /// The size of one element, which is not zero.
    pub size: usize,
    /// The alignment of an element, which is at most 4,096.
    pub align: usize,
}

impl ElementType {
    /// The description of `T`. It does not compile if a buffer cannot hold `T`.
    pub const fn of<T: Plain>() -> &'static Self {
        &const {
            assert!(size_of::<T>() > 0, "a buffer cannot hold a zero-sized type");
            assert!(
                align_of::<T>() <= LARGEST_ALIGNMENT,
                "a buffer's elements may be aligned to 4096 at most"
            );
            Self {
                id: TypeId::of::<T>(),
                name: type_name::<T>,
                size: size_of::<T>(),
                align: align_of::<T>(),
            }
        }
    }

    /// The type's full name.
    pub fn name(&self) -> &'static str {
        (self.name)()
    }

    /// The size of `len` elements.
    #[track_caller]
    pub(crate) fn bytes(&self, len: usize) -> usize {
        len.checked_mul(self.size).expect("the buffer is larger than the address space")
    }
}

/// A type's name without the modules in it, which another build may not share. A `Parcel` is called a `Vec`, which is what programs
/// see and what checkpoints store.
pub fn short_name(name: &str) -> String {
    let name = name.replace("charmeuse_memory::parcel::Parcel<", "Vec<");
    let pieces = name.split_inclusive(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | ':'));
    pieces.filter_map(|piece| piece.rsplit("::").next()).collect()
}

impl PartialEq for ElementType {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_name_has_no_modules() {
        let name = "app::grid::Tile<alloc::vec::Vec<(u8, [app::Cell; 3])>, 2>";
        assert_eq!(super::short_name(name), "Tile<Vec<(u8, [Cell; 3])>, 2>");
        assert_eq!(super::short_name(std::any::type_name::<crate::Parcel<u8>>()), "Vec<u8>");
    }
}
