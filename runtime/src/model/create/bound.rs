//! The creation of a bound array with its elements.
//!
//! Each home constructs its elements, but sends those whose family is on another PE there. Until
//! all of those exist the array is *incomplete*, and every PE holds back its broadcasts and the
//! broadcasts that were sent after its creation.
//!
//! ```text
//! PE 0 --wave--> each PE
//! PE 0 <-answer- each PE: the elements that I sent away are constructed
//! PE 0 --Completion--> each PE: deliver the broadcasts
//! ```

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::buffer::Task;
use crate::model::collective::broadcast::spread;
use crate::model::collective::tree::Reach;
use crate::model::collective::wave::{self, Question, WaveId};
use crate::model::letter::parcel::Purpose;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::place::address::CollectionId;

/// The bound arrays that are incomplete, as far as one PE knows.
#[derive(Default)]
pub(crate) struct IncompleteArrays(RefCell<FxHashMap<CollectionId, Incomplete>>);

#[derive(Default)]
struct Incomplete {
    /// The array's number among the job's creations.
    number: u64,
    /// How many elements this PE has sent away that are not known to be constructed.
    unconstructed: usize,
    unanswered: Option<WaveId>,
    /// The broadcasts that wait for the array.
    held: Vec<Task>,
}

impl IncompleteArrays {
    pub(super) fn add(&self, array: CollectionId, number: u64) {
        self.0.borrow_mut().insert(array, Incomplete { number, ..Incomplete::default() });
    }

    fn with<R>(&self, array: CollectionId, work: impl FnOnce(&mut Incomplete) -> R) -> R {
        work(self.0.borrow_mut().get_mut(&array).expect("an array is incomplete until all answer"))
    }

    pub(super) fn count_sent_away(&self, array: CollectionId) {
        self.with(array, |it| it.unconstructed += 1);
    }

    /// An array that holds back a broadcast to `target` which follows so many `creations`.
    #[inline]
    pub(crate) fn in_the_way(&self, target: CollectionId, creations: u64) -> Option<CollectionId> {
        let arrays = self.0.borrow();
        if arrays.is_empty() {
            return None;
        }
        arrays.iter().find(|&(&id, it)| id == target || it.number < creations).map(|(&id, _)| id)
    }

    /// Queues `task` when `array` is complete.
    pub(crate) fn hold(&self, array: CollectionId, task: Task) {
        self.with(array, |it| it.held.push(task));
    }

    fn answer_if_constructed(&self, pe: &Pe, array: CollectionId) {
        if let Some(wave) = self.with(array, |it| it.unanswered.take_if(|_| it.unconstructed == 0))
        {
            wave::answer::<Completion>(pe, wave, ());
        }
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.0.take()
    }
}

/// Tells a home that an element which it sent to its family has been constructed.
#[derive(Serialize, Deserialize)]
pub(crate) struct ConstructedAway(pub(super) CollectionId);

impl Letter for ConstructedAway {
    fn open(self, pe: &Pe) {
        pe.incomplete_arrays.with(self.0, |it| it.unconstructed -= 1);
        pe.incomplete_arrays.answer_if_constructed(pe, self.0);
    }

    encoded_by_serde!();
}

/// Asks each PE whether an array is complete, and then tells each that it is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Completion(pub(super) CollectionId);

impl Question for Completion {
    type Answer = ();
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        let array = pe.directory.collection(self.0);
        if !array.is_created() {
            return array.hold(Pe::task(move |pe| self.ask(pe, wave)));
        }
        pe.incomplete_arrays.with(self.0, |it| it.unanswered = Some(wave));
        pe.incomplete_arrays.answer_if_constructed(pe, self.0);
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        spread(pe, Reach::Pes, self, ());
    }
}

impl Purpose<()> for Completion {
    fn fulfil(self, pe: &Pe, (): ()) {
        let array = pe.incomplete_arrays.0.borrow_mut().remove(&self.0);
        array.into_iter().flat_map(|it| it.held).for_each(|task| pe.scheduler.enqueue(task));
    }
}
