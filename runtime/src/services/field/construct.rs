//! Making a field, or a wrapper.

use charmeuse_memory::device::Queue;
use charmeuse_memory::{FieldStore, Plain};
use ndarray::{Array, ArrayViewMut, Dimension, IntoDimension};

use super::error::Result;
use super::pending::QueuedCopies;
use super::{Field, FieldError, FieldOptions, HostData, Owned, Statistics, Status, Wrapper};

const MOST_AXES: usize = 5;

/// The bytes of one block, if a field can have this shape.
fn block_bytes<T>(shape: &[usize]) -> Result<usize> {
    let bytes = shape.iter().try_fold(size_of::<T>(), |bytes, &len| bytes.checked_mul(len.max(1)));
    if !(1..=MOST_AXES).contains(&shape.len()) || bytes.is_none_or(|it| it > isize::MAX as usize) {
        return Err(FieldError::BadShape { shape: shape.into() });
    }
    Ok(size_of::<T>() * shape[1..].iter().product::<usize>())
}

impl<T: Plain, D: Dimension> Field<T, D> {
    /// A field of zeros, whose kernels will run on `home`.
    ///
    /// # Errors
    ///
    /// If the shape is bad, or the host has no room.
    #[doc(alias = "FIELD_NEW")]
    pub fn new(home: &Queue, shape: impl IntoDimension<Dim = D>) -> Result<Self> {
        Self::with_options(home, shape, FieldOptions::new())
    }

    /// As [`new`](Self::new), with [options](FieldOptions).
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn with_options(
        home: &Queue,
        shape: impl IntoDimension<Dim = D>,
        options: FieldOptions<T>,
    ) -> Result<Self> {
        let FieldOptions { allocation, initial } = options;
        let (shape, host) = (shape.into_dimension(), Owned { store: None, allocation });
        let mut field = Self::assemble(home, shape, host, Status::Blank)?;
        field.initial = initial;
        if !allocation.is_delayed {
            field.provide_host(Some(initial))?;
        }
        Ok(field)
    }

    /// A field that takes over `array` as its fresh host side. This copies unless that is row-major.
    ///
    /// # Errors
    ///
    /// If the shape is bad.
    pub fn from_array(home: &Queue, array: Array<T, D>) -> Result<Self> {
        let (shape, len) = (array.raw_dim(), array.len());
        let values = if array.is_standard_layout() {
            let (mut values, first) = array.into_raw_vec_and_offset();
            values.drain(..first.unwrap_or(0));
            values.truncate(len);
            values
        } else {
            array.iter().copied().collect()
        };
        let host =
            Owned { store: Some(FieldStore::from_vec(values)), allocation: Default::default() };
        Self::assemble(home, shape, host, Status::HostFresh)
    }

    /// Makes it a new field of another shape, with the same options and statistics. The elements are
    /// discarded.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new), or if any of it is lent or in a queued copy.
    pub fn resize(&mut self, shape: impl IntoDimension<Dim = D>) -> Result<()> {
        self.check_idle()?;
        let mut resized = Self::with_options(&self.home, shape, self.options())?;
        resized.statistics = self.statistics;
        *self = resized;
        Ok(())
    }

    fn options(&self) -> FieldOptions<T> {
        FieldOptions { allocation: self.host.allocation, initial: self.initial }
    }
}

impl<'a, T: Plain, D: Dimension> Wrapper<'a, T, D> {
    /// A field whose fresh host side is `data`.
    ///
    /// # Errors
    ///
    /// If the shape is bad.
    pub fn wrap(home: &Queue, data: impl Into<ArrayViewMut<'a, T, D>>) -> Result<Self> {
        let data = data.into();
        Self::assemble(home, data.raw_dim(), data, Status::HostFresh)
    }
}

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    pub(super) fn assemble(home: &Queue, shape: D, host: H, status: Status) -> Result<Self> {
        Ok(Self {
            status,
            block: block_bytes::<T>(shape.slice())?,
            shape,
            host,
            device: None,
            home: home.clone(),
            initial: T::zeroed(),
            queued: QueuedCopies::default(),
            statistics: Statistics::default(),
        })
    }
}
