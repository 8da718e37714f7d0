//! What one paused PE adds to a checkpoint.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::{PackContext, PackMode, Task};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Checkpointed;
use super::contents::{ByteOrder, Contents, FinishedReductions, Manifest, SavedCollection};
use super::error::{Error, Result};
use super::failures::Failures;
use super::names::{self, Names};
use super::obstacles::{Moment, Obstacles};
use super::pe_image::{Appendix, PackedImage, PeImageWriter};
use super::serials::Serials;
use crate::chare::call::section_callbacks::SectionCallbacks;
use crate::chare::entry::parking::Parking;
use crate::chare::migration::pack::ChareCodec;
use crate::chare::migration::vtable::MigratableVTable;
use crate::chare::object::collection::{Collection, Descriptor};
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::{Args, Kind};
use crate::chare::program::registry::Registry;
use crate::chare::readonly::Readonlies;
use crate::chare::reduction::collection::{CollectionReductions, Reductions};
use crate::chare::reduction::section::Sections;
use crate::chare::reduction::unfinished::UnfinishedReductions;
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::chare::waiting::timers::Timers;
use crate::encoding::PackError;
use crate::encoding::document::Document;
use crate::encoding::packer::Packer;
use crate::encoding::type_hash::TypeHash;
use crate::matching::{MessageId, PendingMessages};
use crate::scheduler::{PeLocal, Scheduler, part};

/// Has `work` serialise something for a checkpoint. `name` is for its error.
fn saving<T>(
    name: impl FnOnce() -> String,
    work: impl FnOnce() -> Result<T, PackError>,
) -> Result<T> {
    let packed = PackContext::new(PackMode::Checkpoint).pack(work);
    packed.map_err(|source| Error::Unsaveable(name(), source))
}

/// A value as a checkpoint holds it, unless that fails.
pub(super) fn document(
    name: &str,
    value: &impl Serialize,
    failures: &mut Failures,
) -> Option<Document> {
    failures.note(name, saving(|| name.into(), || Document::of(value)))
}

type ListedChare<'a> = (Rc<dyn AnyChare>, usize, &'static str, Option<&'a MigratableVTable>);

part! {
    /// The part of a PE that writes what the PE holds into a checkpoint.
    pub(crate) struct Snapshot {
        uses(
            scheduler: Scheduler, readonlies: Readonlies, directory: Directory, parking: Parking,
            pending: PendingMessages, timers: Timers, reductions: Reductions, sections: Sections,
            unfinished: UnfinishedReductions, section_callbacks: SectionCallbacks,
            quiescence: QuiescenceWaiters, codec: ChareCodec, obstacles: Obstacles,
        ) given(registry: Arc<Registry>);
        /// How many attachments of this PE's chares have yet to be staged.
        unstaged: Cell<usize>,
        /// On the main PE, the [arguments](Manifest::args) that each manifest gets.
        pub(super) first_args: RefCell<Option<Args>>,
    }
}

impl Snapshot {
    fn readonlies(&self, failures: &mut Failures) -> Vec<Option<Document>> {
        let documents = self.registry.readonlies.iter().map(|codec| {
            let name = names::readonly(&self.registry, codec);
            let saved = saving(|| name.clone(), || self.readonlies.store.describe(codec));
            failures.note(&name, saved)?
        });
        documents.collect()
    }

    /// The place of each type of chare among the [names](names::Names), and its table if it is migratable.
    fn chare_types(&self) -> FxHashMap<TypeHash, (usize, Option<&MigratableVTable>)> {
        let all = self.registry.chares.iter().enumerate();
        all.map(|(place, it)| (it.chare, (place, self.registry.vtable(it.chare)))).collect()
    }

    /// The job's collections. An array that has no elements is saved whatever its type, as its proxies may
    /// still be used.
    fn collections(&self) -> Vec<SavedCollection> {
        let (types, mut all) = (self.chare_types(), Vec::new());
        let mut add = |collection: &Collection, reductions: &CollectionReductions| {
            let &Descriptor { chare, layout, map, began_full, family, .. } =
                collection.descriptor();
            let (id, chare, is_done_inserting) =
                (collection.id, types[&chare].0, reductions.manager.is_allowed());
            all.push((
                family,
                SavedCollection {
                    id,
                    chare,
                    layout,
                    map,
                    anchor: None,
                    began_full,
                    is_done_inserting,
                },
            ));
        };
        for collection in
            self.directory.collections().iter().filter(|it| it.is_created() && it.is_alive())
        {
            add(collection, &self.reductions.state(collection));
        }
        self.directory.visit_dormant(|array| add(array, &array.unpack().unwrap_or_default()));
        all.sort_unstable_by_key(|(family, saved)| (*family, saved.id));
        for family in all.chunk_by_mut(|a, b| a.0 == b.0) {
            let first = family[0].1.id;
            family[1..].iter_mut().for_each(|(_, saved)| saved.anchor = Some(first));
        }
        all.into_iter().map(|(_, saved)| saved).collect()
    }

    /// Brings into this process the data of all messages that wait here, and then runs `then` as an idle task. The job
    /// must be paused.
    pub(super) fn settle(&self, then: Task) {
        let mut messages = Vec::new();
        self.parking.visit(|_, message| messages.push(message));
        messages.iter().for_each(|&message| self.pending.stage_offers(message));
        let on_staged = || Self::task(|it| it.unstaged.update(|count| count - 1));
        self.directory.visit(|chare| {
            let tasks = self.codec.stage(chare.record(), on_staged);
            self.unstaged.update(|count| count + tasks);
        });
        self.when_settled(messages, then);
    }

    pub(super) fn when_settled(&self, mut messages: Vec<MessageId>, then: Task) {
        self.scheduler.when_idle(Self::task(move |this| {
            while messages.pop_if(|it| this.pending.has_settled(*it)).is_some() {}
            match messages.is_empty() && this.unstaged.get() == 0 && this.unfinished.has_combined()
            {
                true => then.run(),
                false => this.when_settled(messages, then),
            }
        }));
    }

    /// This PE's chares in the order of their ids, each with the place and the name of its type, and its table.
    fn chares(&self) -> Vec<ListedChare<'_>> {
        let (types, mut ids) = (self.chare_types(), Vec::new());
        self.directory.visit(|chare| ids.push(chare.record().id));
        ids.sort_unstable_by_key(|id| (id.collection, id.index));
        let chares = ids.iter().filter_map(|&id| self.directory.get(id)).map(|chare| {
            let (place, vtable) = types[&chare.type_hash()];
            (chare, place, self.registry.chares[place].type_name, vtable)
        });
        chares.collect()
    }

    /// Packs this PE's chares and timers, with `writer`. No message may have a transfer under way.
    /// After a failure the other types of chare are still serialised, though not kept, so that all failures are found.
    pub(super) fn pack(
        &self,
        moment: Moment,
        mut writer: PeImageWriter,
    ) -> Result<PackedImage, Failures> {
        // The cheap checks come first, so that nothing is written in vain.
        let mut failures = self.obstacles.all(moment);
        let subtotals = Some(self.unfinished.take_saved()).filter(|it| !it.is_empty());
        let subtotals =
            subtotals.and_then(|it| document("a reduction that is under way", &it, &mut failures));
        let timers = document("a timer", &self.timers.unowned(), &mut failures);
        let dropouts = document("a section", &self.sections.destroyed_members(), &mut failures);

        // A process's first PE writes its nodegroups' branches.
        let is_first = self.scheduler.me() == self.scheduler.world.first_local_pe();
        let is_written = |vtable: &&MigratableVTable| is_first || vtable.kind != Kind::NodeGroup;
        for (chare, place, subject, vtable) in self.chares() {
            let Some(vtable) = vtable.filter(|it| is_written(it) && !failures.has(subject)) else {
                continue;
            };
            if !failures.is_empty() {
                writer.abandon();
            }
            let (record, messages) = (chare.record(), self.parking.of(chare.record().id));
            let pack = |packer: &mut Packer<'_>| {
                (vtable.save_index)(record.id.index, packer)?;
                packer.put_fixed(&record.next_reduction.get())?;
                self.codec.pack(vtable, &*chare, &messages, packer)
            };
            let save = |packer: &mut Packer<'_>| saving(|| record.site().chare(), || pack(packer));
            failures.note(subject, writer.add(place, record.id, save));
        }
        let Some((timers, dropouts)) = timers.zip(dropouts).filter(|_| failures.is_empty()) else {
            return Err(failures);
        };
        let sections = self.section_callbacks.saved();
        Ok(writer.finish(timers, dropouts, Appendix { sections, subtotals }))
    }

    /// The manifest of the job as it is now, on the main PE. It has yet to be given its generation and its images.
    pub(super) fn manifest(
        &self,
        callback: Callback<Checkpointed>,
        serials: Serials,
        mut failures: Failures,
    ) -> Result<Manifest, Failures> {
        let readonlies = self.readonlies(&mut failures);
        let name = "its own callback, or one that waits for quiescence,";
        let callbacks =
            document(name, &(callback, &*self.quiescence.callbacks.borrow()), &mut failures);
        let Some(callbacks) = callbacks.filter(|_| failures.is_empty()) else {
            return Err(failures);
        };
        let contents = Contents {
            generation: 0,
            processes: self.scheduler.world.process_count(),
            pe_images: Vec::new(),
            names: Names::of(&self.registry),
            serials,
            collections: self.collections(),
        };
        let finished_reductions = FinishedReductions::default();
        Ok(Manifest {
            byte_order: ByteOrder::NATIVE,
            contents,
            callbacks,
            readonlies,
            finished_reductions,
            requests: None,
            args: self.first_args.borrow().clone(),
        })
    }
}
