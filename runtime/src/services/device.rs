#![doc = include_str!("device.md")]

use std::cell::OnceCell;
use std::sync::{Arc, OnceLock};

#[doc(inline)]
pub use charmeuse_memory::device::{
    Backend, Device, DeviceError, NativeMemory, NativeQueue, Queue, UnknownBackend,
};
use charmeuse_memory::device::{QueueCompletion, QueueExt};
#[doc(inline)]
pub use charmeuse_memory::{
    Anywhere, DeviceBuffer, DeviceSendBuffer, DeviceView, DeviceViewMut, Memory, OnHost,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::completion::{Notify, on_behalf_of, running_site};
use crate::chare::object::cx::Cx;
use crate::chare::object::traits::Chare;
use crate::scheduler::{PeLocal, Scheduler, part};

/// The devices that a process's PEs have opened.
pub(crate) struct Devices {
    backend: OnceLock<Backend>,
    opened: Mutex<FxHashMap<usize, Device>>,
}

impl Devices {
    /// Without a `backend`, the best one is chosen on first use.
    pub(crate) fn new(backend: Option<Backend>) -> Self {
        Self { backend: backend.map(OnceLock::from).unwrap_or_default(), opened: Mutex::default() }
    }

    fn of(&self, scheduler: &Scheduler) -> Result<Device, DeviceError> {
        let backend = *self.backend.get_or_init(Backend::best);
        let number = scheduler.process().device_of(scheduler.me(), backend.device_count()?);
        let mut opened = self.opened.lock();
        let device =
            opened.get(&number).cloned().map_or_else(|| Device::open(backend, number), Ok)?;
        Ok(opened.entry(number).or_insert(device).clone())
    }
}

impl<C: Chare> Cx<C> {
    /// This PE's device. Outside a job, use [`Device::open`].
    ///
    /// A host's devices are shared out among its PEs, each device to a run of consecutive PEs, and
    /// the PEs of a process that get the same device share one [`Device`]. Processes to which a
    /// launcher has given different `CUDA_VISIBLE_DEVICES` each share out their own devices.
    ///
    /// The back end is the one that `+device NAME` or [`Job::device`](crate::Job::device) asks for,
    /// or else the [best](Backend::best) that this host has.
    ///
    /// # Errors
    ///
    /// If the device cannot be opened, or the back end that was asked for has none.
    pub fn device(&self) -> Result<Device, DeviceError> {
        PeDevice::with(PeDevice::get)
    }
}

part! {
    /// The part of a PE that opens its device, on first use.
    pub(crate) struct PeDevice {
        uses(scheduler: Scheduler) given(devices: Arc<Devices>);
        device: OnceCell<Device>,
    }
}

impl PeDevice {
    /// The device, if this PE has opened it.
    #[cfg(feature = "fields")]
    pub(super) fn opened(&self) -> Option<&Device> {
        self.device.get()
    }

    pub(super) fn get(&self) -> Result<Device, DeviceError> {
        if let Some(device) = self.device.get() {
            return Ok(device.clone());
        }
        let device = self.devices.of(&self.scheduler)?;
        Ok(self.device.get_or_init(|| device).clone())
    }
}

/// The type by which this crate may implement [`QueueCompletion`] for every [`Notify`].
#[doc(hidden)]
pub enum OnPe {}

impl<N: Notify<()>> QueueCompletion<OnPe, N> for Queue {
    type Output = N::Output;

    fn notify_when_done(&self, notify: N) -> N::Output {
        Scheduler::with(|scheduler| {
            let ((output, signal), site) = (notify.arm(), running_site());
            if let Some(mark) = scheduler.unless_failed(self.record_event()) {
                scheduler.after_event(mark.clone(), move || {
                    if Scheduler::with(|scheduler| scheduler.unless_failed(mark.finish())).is_some()
                    {
                        on_behalf_of(site, || signal(()));
                    }
                });
            }
            output
        })
    }
}
