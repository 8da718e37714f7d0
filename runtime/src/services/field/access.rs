//! What a caller means to do with a field's data.

use charmeuse_memory::{DeviceView, DeviceViewMut, Plain};
use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::error::Result;
use super::host::PROVIDED;
use super::{Field, HostData};

/// What a caller means to do with a field's data: [`ReadOnly`], [`ReadWrite`] or [`WriteOnly`].
pub trait Access: sealed::HasMode + Copy {
    /// What [`Field::get_host_data`] gives: ndarray's `ArrayView` or `ArrayViewMut`.
    type Host<'a, T: Plain, D: Dimension + 'a>;
    /// What [`Field::get_device_data`] gives: a [`DeviceView`] or a [`DeviceViewMut`].
    type Device<'a, T: Plain>;

    #[doc(hidden)]
    fn host<T: Plain, D: Dimension>(
        field: &mut Field<T, D, impl HostData<T, D>>,
    ) -> Result<Self::Host<'_, T, D>>;

    #[doc(hidden)]
    fn device<T: Plain, D: Dimension>(
        field: &mut Field<T, D, impl HostData<T, D>>,
    ) -> Result<Self::Device<'_, T>>;
}

mod sealed {
    /// An [`Access`](super::Access) as a value.
    #[derive(Clone, Copy, PartialEq)]
    pub enum Mode {
        ReadOnly,
        ReadWrite,
        WriteOnly,
    }

    /// Gives the mode of an access, and keeps other crates from implementing one.
    pub trait HasMode {
        const MODE: Mode;
    }
}

pub(super) use sealed::Mode;

/// An access that only reads. Its side is brought up to date, and the other stays fresh if it was.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "RDONLY")]
pub struct ReadOnly;

/// An access that reads and writes. Its side is brought up to date, and becomes the only fresh one.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "RDWR")]
pub struct ReadWrite;

/// An access that only writes. Its side becomes the only fresh one, with no copy. An element that the caller
/// does not then write may have any value.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "WRONLY")]
pub struct WriteOnly;

macro_rules! accesses {
    ($($name:ident: $host:ident by $get:ident, $device:ident by $view:ident;)*) => {$(
        impl sealed::HasMode for $name {
            const MODE: Mode = Mode::$name;
        }

        impl Access for $name {
            type Host<'a, T: Plain, D: Dimension + 'a> = $host<'a, T, D>;
            type Device<'a, T: Plain> = $device<'a, T>;

            #[inline]
            fn host<T: Plain, D: Dimension>(
                field: &mut Field<T, D, impl HostData<T, D>>,
            ) -> Result<$host<'_, T, D>> {
                let block_range = field.block_range(field.all_blocks());
                field.host.$get(block_range)
            }

            #[inline]
            fn device<T: Plain, D: Dimension>(
                field: &mut Field<T, D, impl HostData<T, D>>,
            ) -> Result<$device<'_, T>> {
                let bytes = field.bytes(&field.all_blocks());
                Ok(field.device.as_mut().expect(PROVIDED).$view(bytes, &field.home)?)
            }
        }
    )*};
}

accesses! {
    ReadOnly: ArrayView by elements, DeviceView by view;
    ReadWrite: ArrayViewMut by elements_mut, DeviceViewMut by view_mut;
    WriteOnly: ArrayViewMut by elements_mut, DeviceViewMut by view_mut;
}
