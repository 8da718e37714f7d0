//! Packing an [`Inbox`] with its chare. A checkpoint stores these bytes, so a change here needs a new version of its format.
//!
//! Only messages go along. An inbox that has a receive pins its chare.

use std::cell::RefCell;
use std::rc::Rc;

use charmeuse_memory::{SourceSeed, Task};

use super::{Inbox, InboxMessage};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::matching::sequence::{ReorderBuffer, SequenceNumber};
use crate::matching::transfers::Transfers;
use crate::message::{BYTES, Payload};
use crate::scheduler::{PeLocal, Scheduler};

type Result<T = ()> = std::result::Result<T, PackError>;

/// Calls a closure with the inbox, which its rank or end keeps in a `RefCell`.
type WithInbox<R> = dyn Fn(&mut dyn FnMut(&mut Inbox<R>));

impl<R: 'static> Inbox<R> {
    /// Brings in the payloads that are still in their senders' processes, and then queues a system task of `on_staged`.
    /// Returns how many such tasks will come. Until then no message may arrive.
    pub(crate) fn stage(
        with_inbox: impl Fn(&mut dyn FnMut(&mut Self)) + 'static,
        transfers: &Transfers,
        on_staged: &dyn Fn() -> Task,
    ) -> usize {
        let mut payloads = Vec::new();
        with_inbox(&mut |inbox| {
            if inbox.messages().chain(inbox.early()).any(|it| it.payload.is_offered()) {
                inbox.is_staging = true;
                inbox.visit_payloads(|it| payloads.push(std::mem::replace(it, Payload::EMPTY)));
            }
        });
        if payloads.is_empty() {
            return 0;
        }
        let staged = RefCell::new(vec![Payload::EMPTY; payloads.len()]);
        let shared = Rc::new((staged, Box::new(with_inbox) as Box<WithInbox<R>>, on_staged()));
        // Each transfer has a clone of the `Rc`. The one that ends last gets its content, and puts all payloads back.
        let shares = std::iter::repeat_n(shared, payloads.len());
        for ((place, payload), share) in payloads.into_iter().enumerate().zip(shares) {
            transfers.stage(payload, BYTES, move |payload| {
                share.0.borrow_mut()[place] = payload;
                let Some((staged, with_inbox, task)) = Rc::into_inner(share) else { return };
                let mut staged = staged.into_inner().into_iter();
                with_inbox(&mut |inbox| {
                    inbox.visit_payloads(|it| *it = staged.next().expect("no message has come"));
                    inbox.is_staging = false;
                });
                Scheduler::with(|it| it.enqueue_system(task));
            });
        }
        1
    }

    /// Visits the payloads of all messages, in the same order each time.
    fn visit_payloads(&mut self, mut visit: impl FnMut(&mut Payload)) {
        let keys = Vec::from_iter(self.oldest_first().iter().map(|it| it.envelope.into()));
        for key in keys {
            // Every message of a key is taken from the front and put at the back, which leaves their order as it was.
            let mut aged = self.waiting.table.take_match(key).expect("the message is there");
            visit(&mut aged.1.payload);
            self.waiting.table.add_match(key, aged);
        }
        let early = self.senders.values_mut().flat_map(ReorderBuffer::early_mut);
        early.for_each(|message| visit(&mut message.payload));
    }

    fn oldest_first(&self) -> Vec<&InboxMessage> {
        let mut all = Vec::from_iter(self.waiting.table.matches());
        all.sort_unstable_by_key(|(age, _)| *age);
        all.into_iter().map(|(_, message)| message).collect()
    }

    /// Writes an inbox that has been [staged](Self::stage). `put` writes a payload as a `Source`.
    pub(crate) fn pack(
        &self,
        packer: &mut Packer<'_>,
        put: impl Fn(&mut Packer<'_>, &Payload) -> Result,
    ) -> Result {
        let put_message = |packer: &mut Packer<'_>, it: &InboxMessage| {
            packer.put_fixed(&(it.envelope, it.type_code))?;
            put(packer, &it.payload)
        };
        let waiting = self.oldest_first();
        packer.put_fixed(&waiting.len())?;
        waiting.into_iter().try_for_each(|it| put_message(packer, it))?;
        packer.put_fixed(&self.senders.len())?;
        for (sender, order) in &self.senders {
            packer.put_fixed(&(sender, order.due(), order.early().count()))?;
            for (number, message) in order.early() {
                packer.put_fixed(&number)?;
                put_message(packer, message)?;
            }
        }
        Ok(())
    }

    pub(crate) fn unpack(unpacker: &mut Unpacker<'_>) -> Result<Self> {
        let take_message = |unpacker: &mut Unpacker<'_>| {
            let (envelope, type_code) = unpacker.take_fixed()?;
            let payload = unpacker.take_seed(SourceSeed(BYTES))?.into();
            Result::Ok(InboxMessage { envelope, type_code, payload })
        };
        let mut inbox = Self::default();
        for _ in 0..unpacker.take_fixed::<usize>()? {
            inbox.waiting.keep(take_message(unpacker)?);
        }
        for _ in 0..unpacker.take_fixed::<usize>()? {
            let (sender, due, early): (u32, SequenceNumber, usize) = unpacker.take_fixed()?;
            let mut order = ReorderBuffer::starting_at(due);
            for _ in 0..early {
                let Ok(None) = order.admit(unpacker.take_fixed()?, take_message(unpacker)?) else {
                    return Err("a message that waits in it is out of turn".into());
                };
            }
            inbox.early += early;
            inbox.senders.insert(sender, order);
        }
        Ok(inbox)
    }
}
