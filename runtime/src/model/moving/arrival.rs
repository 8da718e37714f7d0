//! The new PE's part in a move.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::departure::portable;
use super::passage::Passage;
use super::portable::{Hook, NOT_MIGRATABLE};
use super::tape::Reader;
use super::{MoveId, Transit, pack};
use crate::buffer::{ElementType, Task, UnpackContext};
use crate::matching::Payload;
use crate::model::chare::{Life, Seat, Tenant};
use crate::model::collective::reduction::{self, Standing};
use crate::model::letter::Letter;
use crate::model::letter::parcel::{Load, Purpose};
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::place::whereabouts::Event;
use crate::scheduler::BufferInfo;
use crate::scheduler::recorder::{Category, Details, Stamp};

/// What the runtime knows of an element that moves, apart from its packed state.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Traveller {
    pub(super) key: Key,
    pub(super) standing: Standing,
    /// How many of its array's broadcasts it has had.
    pub(super) broadcasts: u64,
    /// How many payloads follow that of its own bytes.
    pub(super) bulk: usize,
}

/// Each traveller's bytes and then its bulk.
#[derive(Clone, Default)]
pub(crate) struct Cargo(pub(crate) Vec<Payload>);

impl Load for Cargo {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.0.len());
        self.0.iter().for_each(|payload| frame.payload(payload));
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let payloads = (0..frame.value::<usize>()?).map(|_| frame.payload(ElementType::of::<u8>()));
        payloads.collect::<wire::Result<_>>().map(Self)
    }

    fn describe() -> String {
        "an element that moves".into()
    }

    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        self.0.iter_mut().zip(std::iter::repeat(&const { BufferInfo::of::<u8>("state") }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub(super) id: MoveId,
    /// An insertion has joined the move.
    pub(super) has_newcomer: bool,
    /// The old PE has finished what was in its outbox when the elements left.
    pub(super) is_drained: bool,
    /// How many of the job's creations, and of the balancer's steps, come before it.
    pub(super) creations: u64,
    pub(super) steps: u64,
    pub(super) travellers: Vec<Traveller>,
    pub(super) left: Option<Stamp>,
}

impl Purpose<Cargo> for Arrival {
    fn fulfil(self, pe: &Pe, cargo: Cargo) {
        let arrays = Vec::from_iter(
            self.travellers.iter().map(|it| pe.directory.collection(it.key.collection)),
        );
        let broadcasts = arrays
            .iter()
            .zip(&self.travellers)
            .map(|(array, it)| (&array.broadcasts, it.broadcasts));
        let earlier = [(&pe.directory.creations, self.creations), (&pe.moves.steps, self.steps)];
        let behind =
            earlier.into_iter().chain(broadcasts).find(|(series, count)| series.count() < *count);
        if let Some((series, count)) = behind {
            return series.hold(count, Pe::task(move |pe| self.fulfil(pe, cargo)));
        }
        let newcomer = pe.moves.pending_joins.borrow_mut().remove(&self.id);
        if self.has_newcomer && newcomer.is_none() {
            let id = self.id;
            pe.moves
                .pending_joins
                .borrow_mut()
                .insert(id, Pe::task(move |pe| self.fulfil(pe, cargo)));
            return;
        }
        if !self.is_drained {
            pe.outbox.await_old_host(pe, self.id);
        }
        pe.scheduler.recorder().inspect(|recorder| recorder.begin(self.left));
        let mut sources = cargo.0.into_iter().map(Payload::into_source);
        let mut tenants = Vec::new();
        for (traveller, array) in self.travellers.iter().zip(&arrays) {
            let Some(portable) = pe.program.registry.portable(array.charter().chare) else {
                return pe.scheduler.fail(format!("an element cannot arrive: {NOT_MIGRATABLE}"));
            };
            let seat = traveller.standing.seat(Seat::new(
                traveller.key,
                Some(array.clone()),
                portable.info,
            ));
            let (site, bytes) = (seat.site(), sources.next().expect("each has its bytes"));
            let unpack =
                || Reader::all(bytes.bytes(), |reader| pack::unpack(pe, portable, seat, reader));
            match UnpackContext::run(sources.by_ref().take(traveller.bulk), unpack) {
                Ok(tenant) => tenants.push(tenant),
                Err(cause) => {
                    return pe.scheduler.fail(format!("{} cannot arrive: {cause}", site.chare()));
                }
            }
        }
        if let Some((recorder, first)) = pe.scheduler.recorder().zip(tenants.first()) {
            recorder.end(Category::Migration, "arrive", || Details::of_chare(first.seat().site()));
        }
        let counts = arrays.iter().map(|array| array.broadcasts.count()).collect();
        Passage::Landed(self.id, counts).send(pe, self.id.from);
        welcome(pe, &tenants, |seat| pe.whereabouts.announce(pe, seat, Event::Constructed));
        newcomer.into_iter().for_each(Task::run);
    }
}

/// Files a chare that has been unpacked.
pub(crate) fn install(pe: &Pe, tenant: &Rc<dyn Tenant>) {
    let seat = tenant.seat();
    pe.directory.insert(tenant.clone());
    if let Some(collection) = &seat.collection {
        collection.gathering.borrow_mut().admit(seat.next_reduction.get());
    }
    pe.moves.count(pe, seat.mobility(), 1);
    portable(pe, &**tenant).sdag.inspect(|sdag| (sdag.wake)(pe, &**tenant));
}

/// Files elements that were on their way, calls `announce` for each, and runs their hooks.
pub(super) fn welcome(pe: &Pe, tenants: &[Rc<dyn Tenant>], announce: impl Fn(&Seat)) {
    for tenant in tenants {
        pe.moves.count_transit(pe, tenant.chare(), Transit::Ended);
        install(pe, tenant);
        announce(tenant.seat());
    }
    // None can move on before all have had their hook.
    tenants.iter().for_each(|tenant| tenant.seat().life.set(Life::Packing));
    for tenant in tenants.iter().filter(|tenant| !tenant.seat().is_gone()) {
        (portable(pe, &**tenant).run)(pe, &**tenant, Hook::Arrived);
    }
    for seat in tenants.iter().map(|tenant| tenant.seat()) {
        if !seat.is_gone() {
            seat.life.set(Life::Staying);
        }
        reduction::advance(pe, seat.member_of());
    }
}
