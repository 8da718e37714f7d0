//! How reports name an entry and its chare.

use std::fmt;

use charmeuse_memory::{ElementType, Plain};
use serde::{Deserialize, Serialize};

/// A constructor or entry, as the `.ci` file declares it.
#[derive(Debug)]
pub struct MethodInfo {
    /// The chare's name.
    pub chare: &'static str,
    /// The method's name.
    pub name: &'static str,
    /// File and line.
    pub declared: &'static str,
    /// Shows an index of the chare's, in brackets, or nothing if it has none.
    pub index: fn(PackedIndex) -> String,
    /// The method's `nocopy` parameters.
    pub views: &'static [BufferInfo],
    /// The method's `nocopypost` and `nocopydevice` parameters.
    pub posts: &'static [BufferInfo],
    /// False of a `[notrace]` method.
    pub is_traced: bool,
}

impl MethodInfo {
    /// The method's `nocopy` parameters, and then its `nocopypost` ones.
    #[inline]
    pub(crate) fn buffers(&self) -> impl Iterator<Item = &'static BufferInfo> + use<> {
        self.views.iter().chain(self.posts)
    }
}

/// A `nocopy`, `nocopypost` or `nocopydevice` parameter.
#[derive(Debug)]
pub struct BufferInfo {
    pub(crate) name: &'static str,
    pub(crate) element: &'static ElementType,
    pub(crate) is_device: bool,
}

impl BufferInfo {
    /// The parameter `name`, an array of `T`.
    pub const fn of<T: Plain>(name: &'static str) -> Self {
        Self { name, element: ElementType::of::<T>(), is_device: false }
    }

    /// The `nocopydevice` parameter `name`, an array of `T`.
    pub const fn device<T: Plain>(name: &'static str) -> Self {
        Self { is_device: true, ..Self::of::<T>(name) }
    }
}

/// An array index of any type, packed into 128 bits. Numbers and grid points keep their order in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct PackedIndex {
    // Not a `u128`, whose alignment would keep a message out of a task's room.
    pub(crate) high: u64,
    pub(crate) low: u64,
}

impl From<u64> for PackedIndex {
    #[inline]
    fn from(low: u64) -> Self {
        Self { high: 0, low }
    }
}

impl PackedIndex {
    #[inline]
    pub(crate) fn from_bits(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }

    #[inline]
    pub(crate) fn bits(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }

    /// The [hash](Self::scrambled) of any two numbers.
    pub(crate) fn hash_pair(high: u64, low: u64) -> u64 {
        Self { high, low }.scrambled()
    }

    /// A hash in which no pattern of the indices is left, by two rounds of SplitMix64's finaliser.
    #[inline]
    pub(crate) fn scrambled(self) -> u64 {
        let mix = |word: u64| {
            let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            word ^ word >> 31
        };
        mix(mix(self.high) ^ self.low)
    }
}

/// One method of one chare, as errors and stall reports name the place where something has happened.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub(crate) method: &'static MethodInfo,
    pub(crate) index: PackedIndex,
}

impl Site {
    /// As in `Tile[3, 4]`.
    pub(crate) fn chare(&self) -> String {
        format!("{}{}", self.method.chare, (self.method.index)(self.index))
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MethodInfo { name, declared, .. } = self.method;
        write!(f, "chare {}, entry {name} ({declared})", self.chare())
    }
}

impl fmt::Display for MethodInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "chare {}, entry {} ({})", self.chare, self.name, self.declared)
    }
}
