//! The ends of one chare's channels: they are opened for it, packed with it, and given up when it is gone.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_memory::Task;
use charmeuse_memory::device::Device;

use super::address::{ChannelName, EndAddress, EndId, EndKey};
use super::end::{ChannelEnd, EndRoute, OwnerState};
use super::traffic::Channels;
use crate::chare::object::record::{Attachment, ChareRecord, Gone};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::matching::Inbox;
use crate::scheduler::{PeLocal, Site};

/// The ends of a chare's channels go along with it.
pub(crate) static ENDS: Attachment = Attachment {
    name: "channels",
    pin_reason: |chare| Channels::with(|it| it.of(chare).iter().find_map(|end| end.pin_reason())),
    stage: |chare, on_staged| Channels::with(|it| it.stage(chare, on_staged)),
    pack: |chare, packer| Channels::with(|it| it.pack(chare, packer)),
    unpack: |_, unpacker| Channels::with(|it| it.unpack(unpacker)),
    release: |chare, gone| Channels::with(|it| it.on_leave(chare, gone)),
};

/// What an end is opened with.
pub(super) struct NewEnd {
    pub(super) name: ChannelName,
    pub(super) element_name: &'static str,
    pub(super) device: Option<Device>,
    pub(super) can_move: bool,
    /// An end that comes with its chare has a key already.
    pub(super) key: Option<EndKey>,
}

impl Channels {
    pub(super) fn open(&self, chare: &ChareRecord, new: NewEnd) -> Rc<ChannelEnd> {
        let NewEnd { name, element_name, device, can_move, key } = new;
        // A simulation's job number comes from its seed, and so can be the same after a restart. Counting on from the serial of each
        // end that arrives keeps a new end of the same chare from getting that end's key.
        let serial = key.map_or(0, |it| it.origin.end.0).max(self.made.get());
        self.made.set(serial.checked_add(1).expect("a PE can open 2^32 - 1 channels in all"));
        let address = EndAddress { pe: self.scheduler.me(), end: EndId(serial) };
        let key = key.unwrap_or(EndKey {
            chare: chare.id,
            job: self.scheduler.world.job(),
            origin: address,
        });
        let end = Rc::new(ChannelEnd {
            address,
            name,
            key,
            can_move,
            element_name,
            device,
            owner: Cell::new(OwnerState::Present),
            times_packed: Cell::new(0),
            route: Cell::new(None),
            holds_sends: Cell::new(false),
            counted_as: Cell::default(),
            state: RefCell::default(),
        });
        self.ends.borrow_mut().insert(address.end, end.clone());
        self.by_chare.borrow_mut().entry(chare.id).or_default().insert(key, address.end);
        chare.attach(&ENDS);
        end
    }

    /// The ends of a chare that are open.
    fn of(&self, chare: &ChareRecord) -> Vec<Rc<ChannelEnd>> {
        let by_chare = self.by_chare.borrow();
        by_chare.get(&chare.id).into_iter().flatten().filter_map(|(_, &id)| self.get(id)).collect()
    }

    /// Forgets the ends that have gone along with a chare. Its others lose their receives, and their sends still go.
    fn on_leave(&self, record: &ChareRecord, gone: Gone) {
        for end in self.of(record) {
            if gone == Gone::Moved && end.has_owner() {
                end.owner.set(OwnerState::Moved);
                drop((end.route.take(), end.state.take()));
                self.recount(&end);
                self.remove(&end);
                continue;
            }
            end.owner.set(OwnerState::Destroyed);
            end.state.borrow_mut().inbox.clear_receives();
            let receives = std::mem::take(&mut end.state.borrow_mut().receives);
            if let Some(EndRoute::Tags(_)) = end.route.get() {
                receives.iter().for_each(|(id, _)| self.tagged.cancel(end.address.end, id));
            }
            self.close_if_done(&end);
        }
    }
}

/// Packing the ends of a chare, after [their handles](super::serial). A checkpoint stores these bytes, so a change here
/// needs a new version of its format.
impl Channels {
    fn owned_by(&self, chare: &ChareRecord) -> impl Iterator<Item = Rc<ChannelEnd>> {
        self.of(chare).into_iter().filter(|end| end.has_owner())
    }

    fn stage(&self, chare: &ChareRecord, on_staged: &dyn Fn() -> Task) -> usize {
        let stage = |end: Rc<ChannelEnd>| {
            end.times_packed.set(0);
            Inbox::stage(
                move |work| work(&mut end.state.borrow_mut().inbox),
                &self.transfers,
                on_staged,
            )
        };
        self.owned_by(chare).filter(|end| end.can_move).map(stage).sum()
    }

    fn pack(&self, chare: &ChareRecord, packer: &mut Packer<'_>) -> Result<(), PackError> {
        for end in self.owned_by(chare) {
            match end.times_packed.get() {
                0 => {
                    return Err(
                        format!("its {} is open, and is not serialised with it", end.name).into()
                    );
                }
                1 => {}
                _ => return Err(format!("its {} is serialised more than once", end.name).into()),
            }
            let state = end.state.borrow();
            packer.put_fixed(&Some((end.key, state.sent)))?;
            state.inbox.pack(packer, |packer, payload| match packer.is_described() && payload.is_awaited() {
                true => Err(format!("a message waits in its {} whose send has a future or a callback; receive it first, or send it with `()`", end.name).into()),
                false => packer.put(&payload.clone().into_source()),
            })?;
        }
        packer.put_fixed(&None::<()>)
    }

    fn unpack(&self, unpacker: &mut Unpacker<'_>) -> Result<(), PackError> {
        while let Some((key, sent)) = unpacker.take_fixed()? {
            let end =
                self.find(key).ok_or("it had a channel open, which its state no longer has")?;
            let mut state = end.state.borrow_mut();
            (state.sent, state.inbox) = (sent, Inbox::unpack(unpacker)?);
            drop(state);
            self.recount(&end);
        }
        Ok(())
    }

    /// Where the ends were opened that have lost their handles, and still wait for the other end to be opened.
    pub(crate) fn unconnected(&self) -> Vec<Site> {
        let ends = self.ends.borrow();
        ends.values()
            .filter(|it| !it.has_owner() && it.route.get().is_none())
            .map(|it| it.name.site)
            .collect()
    }
}
