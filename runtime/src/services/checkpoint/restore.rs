//! [`Restorer`]: puts what a checkpoint holds back in place on one PE.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use charmeuse_net::PeId;
use charmeuse_net::launch::Ending;

use super::contents::SavedCollection;
use super::error::{Error, Result, in_file};
use super::format::Version;
use super::keeper_link::{KeeperLink, ToKeeper};
use super::pe_image::{LoadedChare, PeImageIndex};
use super::plan::{RestartInfo, RestartPlan};
use super::serials::SerialCounters;
use super::{names, version1};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::call::section_callbacks::SavedSection;
use crate::chare::entry::holds::Holds;
use crate::chare::entry::parking::Parking;
use crate::chare::lifecycle::collections::Collections;
use crate::chare::migration::arrival::Arrivals;
use crate::chare::migration::pack::ChareCodec;
use crate::chare::migration::vtable::Hook;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::Kind;
use crate::chare::program::registry::Registry;
use crate::chare::readonly::Readonlies;
use crate::chare::reduction::collection::{ContributorState, Reductions, checksum_of_original};
use crate::chare::reduction::section::Sections;
use crate::chare::reduction::unfinished::SavedSubtotal;
use crate::chare::sdag::driver::SdagDriver;
use crate::chare::waiting::timers::{SavedTimer, Timers};
use crate::encoding::PackError;
use crate::encoding::document::Document;
use crate::encoding::packer::{Encoding, Unpacker};
use crate::protocol::recovery::Outcome;
use crate::scheduler::{PeLocal, Scheduler, part};

/// A branch of a group or a nodegroup that has been unpacked, and has had no hook yet.
struct RestoredBranch {
    saved: SavedCollection,
    /// The branch itself, and then those that it is to absorb.
    chares: Vec<Rc<dyn AnyChare>>,
    /// For a nodegroup, the count of contributions that its PEs share.
    contributions: Arc<AtomicU64>,
}

part! {
    /// The part of a PE that puts what a checkpoint holds back in place.
    pub(crate) struct Restorer {
        uses(
            scheduler: Scheduler, readonlies: Readonlies, directory: Directory, parking: Parking,
            timers: Timers, reductions: Reductions, sections: Sections, sdag: SdagDriver,
            codec: ChareCodec, arrivals: Arrivals, collections: Collections,
            serials: SerialCounters, holds: Holds,
        ) given(registry: Arc<Registry>, keeper: Option<Arc<KeeperLink>>);
        plan: OnceCell<RestartPlan>,
        /// The saved branches that have come to this PE, first as bytes and then unpacked.
        loaded_branches: RefCell<BTreeMap<CollectionId, Vec<LoadedChare>>>,
        branches: RefCell<Vec<RestoredBranch>>,
        /// The main chares, singletons and elements here that have yet to have their hooks.
        pub(super) restored: RefCell<Vec<ChareId>>,
        /// The sections of callbacks and the subtotals of reductions that this PE has read, until they are sent to their PEs.
        pub(super) sections_read: RefCell<Vec<SavedSection>>,
        pub(super) subtotals: RefCell<Vec<SavedSubtotal>>,
    }
}

impl Restorer {
    /// Makes the plan, and opens the checkpoint's arrays and groups on this PE, with no members.
    pub(super) fn begin(&self, info: RestartInfo) -> Result {
        let given = self.keeper.as_deref().map(KeeperLink::given_paths).unwrap_or_default();
        let plan = RestartPlan::new(info, given, self.registry.clone(), &self.scheduler.world)?;
        let plan = self.plan.get_or_init(|| plan);
        self.serials.set(plan.info.contents.serials);
        for saved in &plan.info.contents.collections {
            let spec = plan.spec(saved)?;
            if spec.kind == Kind::NodeGroup {
                // It is opened with its branch, and needs a record until then so as not to count as destroyed.
                self.directory.collection(saved.id);
            } else {
                self.collections.open(saved.id, spec, saved.began_full, None)?;
            }
        }
        self.directory.last_saved.set(plan.info.contents.serials.collections);
        Ok(())
    }

    pub(super) fn plan(&self) -> &RestartPlan {
        self.plan.get().expect("the first stage has made it")
    }

    /// Sets the saved readonlies that the program still has.
    pub(super) fn restore_readonlies(&self, values: &[Option<Document>]) -> Result {
        for (place, value) in self.plan().readonlies.iter().zip(values) {
            let Some(value) = value else { continue };
            let Some(place) = place.clone()? else { continue };
            let codec = &self.registry.readonlies[place];
            let restored = self.plan().reading(|| self.readonlies.store.restore(codec, value));
            restored.map_err(|it| Error::Unreadable(names::readonly(&self.registry, codec), it))?;
        }
        Ok(())
    }

    /// Restores what no chare owned on the old PEs whose branches come to this one: their timers, and the
    /// destroyed members of sections. It also reads the appendices of their images.
    pub(super) fn restore_unowned(&self) -> Result {
        let (plan, world) = (self.plan(), &self.scheduler.world);
        let olds = world.me().0..plan.restart.old_pe_count as u32;
        for from in olds.step_by(world.pe_count() as usize) {
            let (PeImageIndex { timers, dropouts, appendix, .. }, path) =
                (plan.open(from)?.index, plan.path(from));
            let refuse = |source| in_file(&path)(Error::Unreadable("a timer".into(), source));
            self.restore_timers(&timers).map_err(refuse)?;
            self.sections_read.borrow_mut().extend(appendix.sections);
            if let Some(subtotals) = appendix.subtotals {
                let refuse =
                    |source| in_file(&path)(Error::Unreadable("a reduction".into(), source));
                self.subtotals
                    .borrow_mut()
                    .extend(plan.value::<Vec<_>>(&subtotals).map_err(refuse)?);
            }
            if let Some(dropouts) = dropouts {
                self.sections.restore(plan.value(&dropouts).map_err(in_file(&path))?);
            }
        }
        Ok(())
    }

    fn restore_timers(&self, saved: &Document) -> Result<(), PackError> {
        if self.plan().info.version == Version::One {
            let all: version1::PeTimers = self.plan().value(saved)?;
            all.into_iter().for_each(|(delay, to)| _ = self.timers.set(None, delay, to));
        } else {
            let all: Vec<SavedTimer> = self.plan().value(saved)?;
            all.into_iter().for_each(|timer| self.timers.restore(timer));
        }
        Ok(())
    }

    fn unpack(&self, record: ChareRecord, loaded: &LoadedChare) -> Result<Rc<dyn AnyChare>> {
        let (LoadedChare { saved, from, schema, bytes }, plan) = (loaded, self.plan());
        let (vtable, declared) = (plan.vtable(saved.chare)?, plan.declared(saved.chare)?);
        // An index whose type has changed cannot be shown.
        let (mut shows_index, index) = (true, record.id.index);
        let unpack = |unpacker: &mut Unpacker<'_>| {
            if unpacker.is_described() {
                let checked = (vtable.check_index)(saved.chare_id.index, unpacker);
                shows_index = checked.is_ok();
                checked.map_err(|error| error.within("its index"))?;
            }
            if plan.info.version >= Version::Four {
                record.next_reduction.set(unpacker.take_fixed()?);
            }
            self.codec.unpack(vtable, record, plan.sdag(saved.chare), unpacker)
        };
        let encoding = Encoding::saved(schema.as_deref());
        plan.reading(|| Unpacker::all_in(encoding, bytes.bytes(), unpack)).map_err(|source| {
            let index = if shows_index { (vtable.info.index)(index) } else { String::new() };
            let subject = names::chare_path(&self.registry, declared) + &index;
            in_file(&plan.path(*from))(Error::Unreadable(subject, source))
        })
    }

    /// Unpacks a chare outside its collection and the directory, where no message can reach it.
    fn unpack_apart(&self, loaded: &LoadedChare) -> Result<Rc<dyn AnyChare>> {
        let info = self.plan().vtable(loaded.saved.chare)?.info;
        self.unpack(ChareRecord::new(loaded.saved.chare_id, None, info), loaded)
    }

    /// Fails if a chare cannot be unpacked. The chare is dropped again, as it would be after a move.
    pub(super) fn check_unpacks(&self, loaded: &LoadedChare) -> Result {
        let (chare, messages) =
            (self.unpack_apart(loaded)?, self.parking.of(loaded.saved.chare_id));
        self.codec.discard(self.plan().vtable(loaded.saved.chare)?, &*chare, &messages);
        Ok(())
    }

    /// Unpacks a chare as `id`, and puts it in the directory. Its collection's reductions begin anew, from number 0.
    fn install(&self, id: ChareId, loaded: &LoadedChare) -> Result<Rc<dyn AnyChare>> {
        let vtable = self.plan().vtable(loaded.saved.chare)?;
        let is_member = vtable.kind.is_collection();
        let collection = is_member.then(|| self.directory.collection(id.collection));
        let mut record = ChareRecord::new(id, collection, vtable.info);
        if is_member {
            record = ContributorState::new(0, checksum_of_original(id.index)).apply(record);
        }
        if vtable.kind == Kind::NodeGroup {
            record = record.of_branch();
        }
        let chare = self.unpack(record, loaded)?;
        let next_reduction = chare.record().next_reduction.replace(0);
        self.arrivals.install(&chare);
        let finished = self.plan().info.finished_reductions.get(&id.collection);
        self.reductions
            .skip(chare.record(), finished.map_or(0, |it| next_reduction.saturating_sub(*it)));
        Ok(chare)
    }

    /// Restores a chare that is not a branch.
    pub(super) fn restore(&self, loaded: &LoadedChare) -> Result {
        let id = loaded.saved.chare_id;
        self.install(id, loaded).map(|_| self.restored.borrow_mut().push(id))
    }

    /// Makes a restored chare a member of its collection's reductions. This PE is its home.
    pub(super) fn enrol(&self, ChareId { collection, index }: ChareId) {
        if !collection.is_singletons() {
            let collection = self.directory.collection(collection);
            self.reductions.enrol_at_home(&collection, checksum_of_original(index));
        }
    }

    /// Keeps a saved branch that has come to this PE, which may have no plan yet.
    pub(super) fn keep_branch(&self, loaded: LoadedChare) {
        let mut all = self.loaded_branches.borrow_mut();
        all.entry(loaded.saved.chare_id.collection).or_default().push(loaded);
    }

    /// Unpacks the branches that have been kept. Of each collection's this PE takes over the first, which is to
    /// absorb the rest.
    pub(super) fn restore_branches(&self) -> Result {
        let mut all = self.loaded_branches.take();
        for saved in &self.plan().info.contents.collections {
            let Some(mut branches) = all.remove(&saved.id) else { continue };
            branches.sort_by_key(|it| it.saved.chare_id.index);
            let branch = self.restore_branch(saved.clone(), &branches)?;
            self.branches.borrow_mut().push(branch);
        }
        Ok(())
    }

    fn restore_branch(
        &self,
        saved: SavedCollection,
        all: &[LoadedChare],
    ) -> Result<RestoredBranch> {
        let (info, spec) = (self.plan().vtable(saved.chare)?.info, self.plan().spec(&saved)?);
        let contributions = Arc::<AtomicU64>::default();
        let id = if spec.kind == Kind::NodeGroup {
            self.collections.open_branch(saved.id, spec, contributions.clone(), info).id
        } else {
            ChareId { collection: saved.id, index: u64::from(self.scheduler.me().0).into() }
        };
        self.enrol(id);
        let mut chares = Vec::new();
        for loaded in all {
            let ids = [id, loaded.saved.chare_id];
            let waiting = || {
                (
                    self.sdag.unclaimed(),
                    ids.map(|id| (self.parking.of(id).len(), self.holds.has_calls_for(id))),
                )
            };
            let before = waiting();
            let chare = if chares.is_empty() {
                self.install(id, loaded)
            } else {
                self.unpack_apart(loaded)
            };
            chares.push(chare?);
            if loaded.saved.chare_id != id && waiting() != before {
                let cause = Error::BranchHasMessages(info.chare);
                return Err(in_file(&self.plan().path(loaded.from))(cause));
            }
        }
        Ok(RestoredBranch { saved, chares, contributions })
    }

    /// Runs the branches' hooks, and gives the other PEs of the process their shares of each nodegroup's.
    pub(super) fn start_branches(&self) -> Result {
        for RestoredBranch { saved, chares, contributions } in self.branches.take() {
            let (vtable, spec) = (self.plan().vtable(saved.chare)?, self.plan().spec(&saved)?);
            let own = &*chares[0];
            for other in &chares[1..] {
                (vtable.absorb)(own, &**other);
                self.codec.discard(vtable, &**other, &[]);
            }
            (vtable.run_hook)(own, Hook::Restarted(&self.plan().restart));
            let Some(share) = vtable.share.filter(|_| vtable.kind == Kind::NodeGroup) else {
                continue;
            };
            for neighbour in self.scheduler.process().pes().skip(1) {
                let (share, contributions, info) = (share(own), contributions.clone(), vtable.info);
                let insert = Self::task(move |it| {
                    let record = it.collections.open_branch(saved.id, spec, contributions, info);
                    it.directory.insert(share(record));
                });
                // The task goes through the mailbox, so that it runs before the neighbour takes the next stage.
                self.scheduler.run_next_on(PeId(neighbour), insert);
            }
        }
        Ok(())
    }

    /// Lets the collections' reductions and the timers go on, once every member is enrolled.
    pub(super) fn finish(&self) -> Result {
        let is_first = self.scheduler.me() == self.scheduler.world.first_local_pe();
        for saved in &self.plan().info.contents.collections {
            let collection = self.directory.collection(saved.id);
            match saved.is_done_inserting {
                _ if self.plan().declared(saved.chare)?.kind == Kind::NodeGroup && !is_first => {}
                true => self.reductions.allow(&collection),
                false => self.reductions.advance(&collection),
            }
        }

        self.keeper.iter().for_each(|keeper| keeper.release_given());
        self.timers.change_callbacks(|callback| self.plan().redirect(callback));
        Ok(())
    }

    /// Ends the job if a part of the restart has failed, and tells whether it has succeeded.
    pub(super) fn check(&self, outcome: Result) -> bool {
        let Err(cause) = outcome else { return true };
        let is_from_memory = self.plan.get().is_some_and(|plan| plan.info.folder.is_none());
        if let (Some(keeper), Some(tie), true) = (&self.keeper, cause.tie_to_size(), is_from_memory)
        {
            keeper.tell(ToKeeper::Ending(Outcome::NeedsSameSize(tie.to_string())));
        }
        self.scheduler.process().end(Ending::failure(format!("cannot restart: {cause}")));
        false
    }
}
