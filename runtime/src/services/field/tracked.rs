//! The calls that keep a field's status true.

use charmeuse_memory::{AccessMode, FieldStore, Plain};
use ndarray::iter::{AxisIter, AxisIterMut};
use ndarray::{Dimension, RemoveAxis};

use super::access::Mode;
use super::error::Result;
use super::host::{self, PROVIDED};
use super::options::FieldOptions;
use super::status::Side;
use super::{Access, Field, FieldError, HostData, ReadOnly, ReadWrite, Status, WriteOnly};

/// # Errors
///
/// Each of these fails if the status is [`Undefined`](Status::Undefined), if a part is
/// [out](Self::lend) that the access could meet, or if memory runs out or the device fails.
#[expect(clippy::missing_errors_doc, reason = "above, for all")]
impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    /// The elements on the host, after [`sync_host`](Self::sync_host).
    #[inline]
    pub fn get_host_data<A: Access>(&mut self, access: A) -> Result<A::Host<'_, T, D>> {
        self.sync_host(access)?;
        A::host(self)
    }

    /// The elements on the device, after [`sync_device`](Self::sync_device).
    #[inline]
    pub fn get_device_data<A: Access>(&mut self, access: A) -> Result<A::Device<'_, T>> {
        self.sync_device(access)?;
        A::device(self)
    }

    /// Makes the host fresh. If only the device is, and the access reads, this waits for the home
    /// queue's kernels and copies.
    #[inline]
    pub fn sync_host<A: Access>(&mut self, _: A) -> Result<()> {
        self.sync(Side::Host, A::MODE)
    }

    /// Makes the device fresh, with a copy if only the host is and the access reads.
    #[inline]
    pub fn sync_device<A: Access>(&mut self, _: A) -> Result<()> {
        self.sync(Side::Device, A::MODE)
    }

    /// A view of each block on the host, as by [`ReadOnly`]. Other threads can take them.
    pub fn blocks(&mut self) -> Result<AxisIter<'_, T, D::Smaller>>
    where
        D: RemoveAxis,
    {
        Ok(self.get_host_data(ReadOnly)?.into_outer_iter())
    }

    /// As [`blocks`](Self::blocks), with the access [`ReadWrite`].
    #[doc(alias = "GET_VIEW")]
    pub fn blocks_mut(&mut self) -> Result<AxisIterMut<'_, T, D::Smaller>>
    where
        D: RemoveAxis,
    {
        Ok(self.get_host_data(ReadWrite)?.into_outer_iter_mut())
    }

    /// A field that owns a copy of these elements, made on the host and fresh only there. This field is read as
    /// by [`ReadOnly`].
    pub fn clone_on_host(&mut self) -> Result<Field<T, D>> {
        let mut clone = self.blank_clone()?;
        clone.provide_host(None)?;
        clone.get_host_data(WriteOnly)?.assign(&self.get_host_data(ReadOnly)?);
        Ok(clone)
    }

    /// As [`clone_on_host`](Self::clone_on_host), on the device. The clone has no host memory until it needs
    /// some.
    pub fn clone_on_device(&mut self) -> Result<Field<T, D>> {
        let mut clone = self.blank_clone()?;
        clone.sync_device(WriteOnly)?;
        self.sync_device(ReadOnly)?;
        let bytes = self.bytes(&self.all_blocks());
        let [from, to] =
            [&mut self.device, &mut clone.device].map(|it| it.as_mut().expect(PROVIDED));
        from.copy_now(bytes, to)?;
        Ok(clone)
    }
}

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    fn blank_clone(&mut self) -> Result<Field<T, D>> {
        let allocation = self.host.owned().map(|owned| owned.allocation).unwrap_or_default();
        let options = FieldOptions { allocation, initial: self.initial };
        let mut clone = Field::with_options(&self.home, self.shape.clone(), options.delayed())?;
        clone.host.allocation = allocation;
        Ok(clone)
    }

    #[inline]
    pub(super) fn sync(&mut self, side: Side, mode: Mode) -> Result<()> {
        let has_loans = host::store(&mut self.host).is_some_and(|it| it.has_loans())
            || self.device.as_ref().is_some_and(FieldStore::has_loans);
        if has_loans || !self.status.is_fresh(side) {
            self.refresh(side, mode)?;
        }
        self.status =
            if mode == Mode::ReadOnly { self.status.with(side) } else { Status::only(side) };
        Ok(())
    }

    #[inline(never)]
    fn refresh(&mut self, side: Side, mode: Mode) -> Result<()> {
        if self.status == Status::Undefined {
            return Err(FieldError::Undefined);
        }
        let usage = if mode == Mode::ReadOnly { AccessMode::Read } else { AccessMode::Write };
        self.check_loans(&self.all_blocks(), usage)?;
        if self.status.is_fresh(side) {
            return Ok(());
        }
        let (is_blank, reads) = (self.status == Status::Blank, mode != Mode::WriteOnly);
        match side {
            Side::Host => self.provide_host(is_blank.then_some(self.initial))?,
            Side::Device => {
                self.provide_device(None)?;
                if is_blank && reads {
                    self.device.as_mut().expect(PROVIDED).fill(self.initial)?;
                }
            }
        }
        if reads && !is_blank { self.copy_now(side, self.all_blocks(), 0) } else { Ok(()) }
    }
}

impl<T: Plain, D: Dimension, H: HostData<T, D>> Drop for Field<T, D, H> {
    fn drop(&mut self) {
        if !H::IS_BORROWED {
            return;
        }
        let copied = match self.status {
            Status::DeviceFresh => self.sync_host(ReadOnly),
            _ => self.wait(),
        };
        if let (Err(error), false) = (copied, std::thread::panicking()) {
            panic!("a wrapper cannot copy its data back: {error}");
        }
    }
}
