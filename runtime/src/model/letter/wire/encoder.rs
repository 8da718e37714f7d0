//! Writing a frame.

use bytemuck::Pod;
use serde::Serialize;

use super::{DESCRIBED, Data, Described, LENT, LENT_AND_WATCHED, Receipt, append, longest_copied};
use crate::buffer::Source;
use crate::matching::Payload;
use crate::model::call::any_message::AnyEntry;
use crate::model::letter::lending::SHORTEST_LENT;
use crate::model::letter::options::{Options, Stamped};
use crate::model::letter::registry::LetterId;
use crate::model::pe::Pe;
use crate::provider::{Frame, PeId};
use crate::scheduler::recycle;

/// From here on, a payload that ends a frame is not copied into it.
const SHORTEST_TAIL: usize = 512;

/// A frame being written.
pub struct Encoder<'a> {
    pe: &'a Pe,
    to: PeId,
    bytes: Vec<u8>,
    /// The last payload, if it is bulky. Only payloads can follow a payload.
    tail: &'a [u8],
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    pub(in crate::model::letter) fn new(pe: &'a Pe, to: PeId) -> Self {
        Self { pe, to, bytes: pe.spare_frame.take(), tail: &[] }
    }

    pub(in crate::model::letter) fn options(&mut self, options: &Options) {
        self.plain(&LetterId::OPTIONS);
        self.value(&Stamped(*options));
    }

    pub(crate) fn entry(&mut self, entry: &AnyEntry) {
        self.value(&self.pe.program.registry.entries.id_of(entry));
    }

    #[inline]
    pub(in crate::model::letter) fn send(&mut self, options: &Options, is_paced: bool) {
        let (scheduler, class) = (&self.pe.scheduler, is_paced.then(|| options.class()));
        if scheduler.is_near(self.to) {
            return self.send_near(*options);
        }
        scheduler.transmit(self.to, class, &mut self.bytes, self.tail);
        recycle(&mut self.bytes);
        self.pe.spare_frame.set(std::mem::take(&mut self.bytes));
    }

    /// The frame queues where the letter itself would have, and its payloads are shared.
    #[cold]
    fn send_near(&mut self, options: Options) {
        let (pe, to) = (self.pe, self.to);
        let shared = pe.shared.take();
        let mut frame = Frame::new(pe.scheduler.id(), [&self.bytes, self.tail].concat());
        options.queue_on(
            pe,
            to,
            Pe::task(move |pe| {
                pe.shared.replace(shared);
                pe.open_frame(&mut frame);
            }),
        );
    }

    #[inline]
    pub(crate) fn value<T: Serialize>(&mut self, value: &T) {
        append(&mut self.bytes, value);
    }

    /// Writes a value that may run a user's `Serialize`, and that so many payloads follow. If there
    /// are any, its length goes first.
    #[inline(always)]
    pub(crate) fn value_before<T: Serialize>(&mut self, value: &T, payloads: usize) {
        if payloads == 0 {
            return self.value(value);
        }
        self.plain(&0_usize);
        let start = self.bytes.len();
        self.value(value);
        let written = (self.bytes.len() - start).to_ne_bytes();
        self.bytes[start - written.len()..start].copy_from_slice(&written);
    }

    #[inline]
    pub(crate) fn plain(&mut self, value: &impl Pod) {
        self.bytes.extend_from_slice(bytemuck::bytes_of(value));
    }

    #[inline]
    pub(crate) fn payload(&mut self, payload: &'a Payload) {
        self.payload_lent_from(SHORTEST_LENT, payload);
    }

    /// The same for a sender who has been promised that a short one is done with at once.
    #[inline]
    pub(crate) fn buffered_payload(&mut self, payload: &'a Payload) {
        self.payload_lent_from(SHORTEST_LENT.max(longest_copied(self.pe) + 1), payload);
    }

    #[inline]
    fn payload_lent_from(&mut self, shortest: usize, payload: &'a Payload) {
        self.bytes.extend_from_slice(std::mem::take(&mut self.tail));
        match payload.source() {
            Some(source) if self.pe.scheduler.is_near(self.to) => self.share(source),
            Some(source) if source.byte_len() >= shortest && self.lend(source) => {}
            Some(source)
                if source.has_release_hook() || source.byte_len() > self.longest_inline() =>
            {
                self.describe(source)
            }
            _ => {
                self.plain(&(payload.byte_len() as u32));
                match payload.bytes() {
                    bulky if bulky.len() >= SHORTEST_TAIL => self.tail = bulky,
                    bytes => self.bytes.extend_from_slice(bytes),
                }
            }
        }
    }

    /// A payload that may be on a device, or bound for one.
    pub(crate) fn device_payload(&mut self, payload: &'a Payload) {
        let (scheduler, longest) = (&self.pe.scheduler, longest_copied(self.pe));
        let is_pulled =
            |source: &&Source| source.home_queue().is_some() || source.byte_len() > longest;
        match payload.source().filter(is_pulled) {
            Some(source) if !scheduler.is_near(self.to) => {
                let is_direct =
                    source.home_queue().is_none() || scheduler.reaches(source.backend());
                let data = Data::Pulled { bytes: source.byte_len(), is_direct };
                self.described(Some(self.hold(source)), data);
            }
            _ => self.buffered_payload(payload),
        }
    }

    /// A payload on the host, or on a device that the network reaches.
    pub(in crate::model::letter) fn reachable_payload(&mut self, payload: &'a Payload) {
        match payload.source().filter(|source| source.home_queue().is_some()) {
            Some(source) => self.described(None, self.offer(source)),
            None => self.payload(payload),
        }
    }

    #[cold]
    fn share(&mut self, source: &Source) {
        self.pe.shared.borrow_mut().push_back(source.clone());
        self.described(None, Data::Shared);
    }

    /// Tells whether it could.
    fn lend(&mut self, source: &Source) -> bool {
        let Some(lent) = self.pe.lending.lend(self.pe, self.to, source) else { return false };
        self.plain(&if source.has_release_hook() { LENT_AND_WATCHED } else { LENT });
        self.plain(&lent);
        self.pe.scheduler.network().attach_loan();
        true
    }

    /// Whatever the provider says, an inline length has 32 bits.
    #[inline]
    fn longest_inline(&self) -> usize {
        self.pe.scheduler.longest_inline().min(LENT_AND_WATCHED as usize - 1)
    }

    fn describe(&mut self, source: &Source) {
        let is_short = source.byte_len() <= self.longest_inline();
        let data = if is_short { Data::Inline(source.bytes()) } else { self.offer(source) };
        self.described(source.has_release_hook().then(|| self.hold(source)), data);
    }

    fn described(&mut self, receipt: Option<Receipt>, data: Data<'_>) {
        self.bytes.extend_from_slice(std::mem::take(&mut self.tail));
        self.plain(&DESCRIBED);
        self.value::<Described<'_>>(&(receipt, data));
    }

    fn hold(&self, source: &Source) -> Receipt {
        let slot = self.pe.unreceipted.borrow_mut().insert(source.clone());
        Receipt { sender: self.pe.scheduler.id(), slot }
    }

    fn offer(&self, source: &Source) -> Data<'static> {
        let serial = self.pe.scheduler.network().attach_offer(source.clone());
        Data::Offered { serial, bytes: source.byte_len() }
    }
}
