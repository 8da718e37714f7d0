//! A field's serialised form, with which it moves or is saved as part of a chare.

use std::cell::RefCell;
use std::ops::Range;

use charmeuse_memory::device::{Backend, Device, PinnedReuse, Queue};
use charmeuse_memory::{Buffer, FieldStore, Plain, SendBuffer};
use ndarray::Dimension;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::error::Result;
use super::options::HostAllocation;
use super::{Field, FieldError, Owned, Statistics, Status};
use crate::scheduler::{PeLocal, part};
use crate::services::device::PeDevice;

part! {
    /// The part of a PE that has the home queues of the fields that were deserialised on it.
    pub(crate) struct HomeQueues {
        uses();
        /// A queue for each back end and device number, where `None` is the PE's own device.
        queues: RefCell<FxHashMap<Option<(Backend, usize)>, Queue>>,
    }
}

/// The serialised form of a field. Checkpoints hold it, so it must stay as it is.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Field", bound = "")]
struct Saved<T: Plain> {
    shape: Vec<usize>,
    /// The fresh elements, or `None` if the field is blank.
    elements: Option<SendBuffer<T>>,
    /// The bytes that are lent, whose buffers follow with the same chare.
    lent: Vec<Range<usize>>,
    initial: SendBuffer<T>,
    is_delayed: bool,
    is_pinned: bool,
    is_pooled: bool,
    /// The back end and the number of its device, unless that is its PE's own.
    device: Option<(String, usize)>,
    statistics: Statistics,
}

/// Writes the fresh elements, from the device if only that has them. The field is left as it was.
///
/// Fails while its status is [`Undefined`](Status::Undefined), or a part of it is [lent](Field::lend),
/// unless that part is on the host and is posted by the chare that moves or is saved with the field.
impl<T: Plain, D: Dimension> Serialize for Field<T, D> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.saved().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

/// The field is fresh on the host only, unless it is blank. If it was on its PE's
/// [device](crate::Cx::device), it is on this PE's. The fields that come to one device of a PE all have
/// the same [home queue](Field::queue).
impl<'de, T: Plain, D: Dimension> Deserialize<'de> for Field<T, D> {
    fn deserialize<In: Deserializer<'de>>(input: In) -> std::result::Result<Self, In::Error> {
        let saved = Saved::<T>::deserialize(input)?;
        let home = home_queue(saved.device.as_ref()).map_err(de::Error::custom)?;
        let (rank, len) = (saved.shape.len(), saved.elements.as_ref().map(SendBuffer::len));
        if let Some(now) = D::NDIM.filter(|&now| now != rank) {
            return Err(de::Error::custom(format!("it was saved with {rank} axes, and has {now}")));
        }
        let mut shape = D::zeros(rank);
        shape.slice_mut().copy_from_slice(&saved.shape);
        if saved.initial.len() != 1 || len.is_some_and(|len| shape.size_checked() != Some(len)) {
            return Err(de::Error::custom("a field's elements do not fit its shape"));
        }
        Self::restore(&home, shape, saved).map_err(de::Error::custom)
    }
}

impl<T: Plain, D: Dimension> Field<T, D> {
    fn saved(&self) -> Result<Saved<T>> {
        let fresh = match self.status {
            Status::Blank => None,
            Status::HostFresh | Status::BothFresh => self.host.store.as_ref(),
            Status::DeviceFresh => self.device.as_ref(),
            Status::Undefined => return Err(FieldError::Undefined),
        };
        let (HostAllocation { is_delayed, pinning }, device) =
            (self.host.allocation, self.home.device());
        let is_own = PeDevice::try_with(|it| it.is_some_and(|it| it.opened() == Some(device)));
        let (elements, lent) = fresh.map(|it| it.pack::<T>(self.len())).transpose()?.unzip();
        Ok(Saved {
            shape: self.shape().into(),
            elements: elements.map(SendBuffer::from),
            lent: lent.unwrap_or_default(),
            initial: SendBuffer::from(&[self.initial]),
            is_delayed,
            is_pinned: pinning.is_some(),
            is_pooled: pinning == Some(PinnedReuse::Pooled),
            device: (!is_own).then(|| (device.backend().to_string(), device.number())),
            statistics: self.statistics,
        })
    }

    fn restore(home: &Queue, shape: D, saved: Saved<T>) -> Result<Self> {
        let Saved { elements, lent, initial, is_delayed, is_pinned, is_pooled, statistics, .. } =
            saved;
        let pinning =
            is_pinned.then_some(if is_pooled { PinnedReuse::Pooled } else { PinnedReuse::Never });
        let host = Owned { store: None, allocation: HostAllocation { is_delayed, pinning } };
        let status = if elements.is_some() { Status::HostFresh } else { Status::Blank };
        let mut field = Self::assemble(home, shape, host, status)?;
        (field.initial, field.statistics) = (initial[0], statistics);
        match elements {
            None if is_delayed => {}
            None => field.provide_host(Some(field.initial))?,
            Some(elements) if is_pinned => {
                field.provide_host(None)?;
                let store = field.host.store.as_mut().expect("it has just been allocated");
                store.get_mut(0..size_of_val(&*elements))?.copy_from_slice(&elements);
            }
            Some(elements) => {
                let values = Buffer::try_from(elements).map_or_else(|it| it.to_vec(), Vec::from);
                field.host.store = Some(FieldStore::from_vec(values));
            }
        }
        field.host.store.as_mut().map_or(Ok(()), |store| store.restore_loans(lent))?;
        Ok(field)
    }
}

/// The queue for a field that was on the device with this back end and number, or else on its PE's own.
fn home_queue(
    named: Option<&(String, usize)>,
) -> std::result::Result<Queue, Box<dyn std::error::Error>> {
    let wanted = match named {
        Some((backend, number)) => {
            let backend = backend.parse::<Backend>()?;
            Some((backend, number % backend.device_count()?))
        }
        None => None,
    };
    let open =
        || Device::open(wanted.map_or_else(Backend::best, |it| it.0), wanted.map_or(0, |it| it.1));
    HomeQueues::try_with(|home| {
        let Some(HomeQueues { queues }) = home else { return Ok(open()?.new_queue()?) };
        if let Some(queue) = queues.borrow().get(&wanted) {
            return Ok(queue.clone());
        }
        let device = if wanted.is_some() { open() } else { PeDevice::with(PeDevice::get) };
        let queue = device?.new_queue()?;
        queues.borrow_mut().insert(wanted, queue.clone());
        Ok(queue)
    })
}
