//! How a checkpoint's contents fit the job that restarts from it, on one PE.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::part_path;
use super::manifest::{Contents, SavedCollection, Version};
use super::names::{self, ChareMeaning, Meanings, Names};
use super::part::{Index, Packed, PartReader};
use super::{Result, about, version1};
use crate::buffer::UnpackContext;
use crate::model::call::callback::Callback;
use crate::model::chare::{Args, Kind, Seat, Tenant};
use crate::model::collective::section::DestroyedMembers;
use crate::model::collective::total::Checksum;
use crate::model::create::collection::{Build, branch_seat};
use crate::model::letter::registry::DeclaredChare;
use crate::model::moving::portable::{Hook, Portable};
use crate::model::moving::tape::{Encoding, Reader};
use crate::model::moving::{Restart, install, pack};
use crate::model::pe::Pe;
use crate::model::place::address::{All, Key};
use crate::model::place::layout::Layout;
use crate::model::place::rebase::Rebase;
use crate::model::schema::Document;
use crate::model::waiting::alarms::SavedTimer;
use crate::provider::PeId;

/// What PE 0 tells the others.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Brief {
    pub(super) folder: OsString,
    pub(super) version: Version,
    pub(super) contents: Contents,
    pub(super) args: Args,
}

/// This PE's or process's branch of a collection, which has been read and has had no hook yet.
pub(super) struct Branch {
    own: Rc<dyn Tenant>,
    /// The branches that this one is to absorb, in their order.
    others: Vec<Rc<dyn Tenant>>,
    chare: usize,
    build: Build,
    /// For a nodegroup, the count of contributions that its PEs share.
    contributions: Arc<AtomicU64>,
}

pub(super) struct Plan {
    folder: PathBuf,
    version: Version,
    pub(super) contents: Contents,
    pub(super) restart: Restart,
    chares: Vec<Result<ChareMeaning>>,
    readonlies: Vec<Result<Option<usize>>>,
    rebase: Arc<Rebase>,
}

impl Plan {
    /// Also opens the arrays and groups on this PE, with no members.
    pub(super) fn new(pe: &Pe, Brief { folder, version, contents, args }: Brief) -> Result<Self> {
        let (registry, is_version_1) = (&pe.program.registry, version == Version::One);
        let new = if is_version_1 { version1::names_of(registry) } else { Names::of(registry) };
        let Meanings { chares, entries, readonlies } = contents.names.meanings(&new, registry)?;
        let (topology, old) = (pe.topology(), contents.parts.len());
        let restart =
            Restart { args, old_pe_count: old, old_process_count: contents.processes as usize };
        let (job, pes, layouts) = (pe.program.job.0, topology.pes(), Default::default());
        let rebase = Rebase { job, pes, layouts, entries, is_version_1 }.into();
        let mut plan =
            Self { folder: folder.into(), version, contents, restart, chares, readonlies, rebase };
        plan.contents.serials.give_to(pe);
        for saved in &plan.contents.collections {
            let kind = plan.declared(pe, saved.chare)?.kind;
            Arc::make_mut(&mut plan.rebase).layouts.insert(
                saved.id,
                match kind {
                    Kind::Group => Layout::of_group(topology),
                    Kind::NodeGroup => Layout::of_node_group(topology),
                    _ => saved.layout.rescaled(old as u32, topology.pes()),
                },
            );
            if kind != Kind::NodeGroup {
                plan.build(pe, saved)?.found(pe, saved.began_full, None)?;
            }
        }
        Ok(plan)
    }

    fn meaning(&self, chare: usize) -> Result<&ChareMeaning> {
        let meaning = self.chares.get(chare).ok_or("it is corrupt: a chare has no type")?;
        meaning.as_ref().map_err(String::clone)
    }

    pub(super) fn declared<'a>(&self, pe: &'a Pe, chare: usize) -> Result<&'a DeclaredChare> {
        Ok(&pe.program.registry.chares[self.meaning(chare)?.declared])
    }

    pub(super) fn portable<'a>(&self, pe: &'a Pe, chare: usize) -> Result<&'a Portable> {
        Ok(&pe.program.registry.portables[self.meaning(chare)?.portable.clone()?])
    }

    fn build(&self, pe: &Pe, saved: &SavedCollection) -> Result<Build> {
        let all = All { job: pe.program.job, id: saved.id, layout: self.rebase.layouts[&saved.id] };
        Ok(Build::again(all, self.declared(pe, saved.chare)?.chare, saved.map, saved.anchor))
    }

    pub(super) fn path(&self, pe: u32) -> PathBuf {
        part_path(Path::new(&self.folder), self.contents.generation, pe)
    }

    /// Opens the file of an old PE.
    pub(super) fn open(&self, from: u32) -> Result<PartReader> {
        self.contents.parts[from as usize].open(self.path(from), from, self.version)
    }

    /// The old PEs whose chares this one reads.
    pub(super) fn parts(&self, pe: &Pe) -> impl Iterator<Item = u32> {
        let (old, new, me) =
            (self.contents.parts.len() as u64, u64::from(self.rebase.pes), pe.scheduler.id());
        (0..old as u32).filter(move |&it| u64::from(it) * new / old == me.0.into())
    }

    pub(super) fn has_same_pes(&self) -> bool {
        self.contents.parts.len() == self.rebase.pes as usize
    }

    /// Where a saved branch goes: to each branch that begins as it, or to the one that absorbs it.
    pub(super) fn heirs(
        &self,
        pe: &Pe,
        kind: Kind,
        key: Key,
    ) -> impl Iterator<Item = PeId> + use<> {
        let (topology, Restart { old_pe_count, old_process_count, .. }) =
            (pe.topology(), &self.restart);
        let (old, new, step) = match kind {
            Kind::NodeGroup => (*old_process_count, topology.processes, topology.per_process),
            _ => (*old_pe_count, topology.pes(), 1),
        };
        (key.index.low as u32 % new..new).step_by(old).map(move |branch| PeId(branch * step))
    }

    /// Has `work` deserialise something that was saved.
    fn reading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.rebase.apply(|| match self.version {
            Version::One => UnpackContext::run_version_1(work),
            Version::Two => UnpackContext::run([], work),
        })
    }

    pub(super) fn value<T: DeserializeOwned>(&self, saved: &Document) -> Result<T> {
        self.reading(|| saved.read())
    }

    /// Sets the saved readonlies that the program still has.
    pub(super) fn restore_readonlies(&self, pe: &Pe, values: &[Option<Document>]) -> Result {
        for (place, value) in self.readonlies.iter().zip(values) {
            let Some(value) = value else { continue };
            let Some(place) = place.clone()? else { continue };
            let (registry, codec) = (&pe.program.registry, &pe.program.registry.readonlies[place]);
            self.reading(|| pe.program.readonlies.restore(codec, value)).map_err(|cause| {
                let path = names::path(registry, codec.module, codec.name);
                format!("the readonly `{path}` cannot be read: {cause}")
            })?;
        }
        Ok(())
    }

    /// Restores what no chare owned on the old PEs whose branches come to this one: their timers, and
    /// the destroyed members of sections.
    pub(super) fn restore_unowned(&self, pe: &Pe) -> Result {
        let olds = pe.scheduler.id().0..self.contents.parts.len() as u32;
        for from in olds.step_by(self.rebase.pes as usize) {
            let Index { timers, dropouts, .. } = self.open(from)?.into_index();
            let restored = match self.version {
                Version::One => self.value::<version1::Timers>(&timers).map(|all| {
                    all.into_iter().for_each(|(delay, to)| _ = pe.alarms.set(pe, None, delay, to));
                }),
                Version::Two => self
                    .value::<Vec<SavedTimer>>(&timers)
                    .map(|all| all.into_iter().for_each(|timer| pe.alarms.restore(pe, timer))),
            };
            restored.map_err(|cause| about(&self.path(from))(format!("a timer: {cause}")))?;
            if let Some(dropouts) = dropouts {
                self.value::<DestroyedMembers>(&dropouts)
                    .map_err(about(&self.path(from)))?
                    .restore(pe);
            }
        }
        Ok(())
    }

    /// Has a callback for a branch that has been absorbed go to the branch that has absorbed it.
    pub(super) fn redirect(&self, callback: &mut Callback<()>) {
        let Some(to) = callback.chare_mut() else { return };
        let Some(layout) = self.rebase.layouts.get(&to.key.collection) else { return };
        // Only a group or a nodegroup has fewer indices than it had.
        if layout.home(to.key.index).is_none() && layout.grid.len > 0 {
            to.key.index.low %= layout.grid.len;
            to.pe = self.rebase.home(to.key);
        }
    }

    fn unpack(&self, pe: &Pe, seat: Seat, packed: &Packed<'_>) -> Result<Rc<dyn Tenant>> {
        let Packed { record, from, schema, bytes } = packed;
        let (portable, site) = (self.portable(pe, record.chare)?, seat.site());
        // An index whose type has changed cannot be shown.
        let mut shows_index = true;
        let unpack = |reader: &mut Reader<'_>| {
            if reader.is_described() {
                let checked = (portable.check_index)(record.key.index, reader);
                shows_index = checked.is_ok();
                checked.map_err(|cause| format!("its index: {cause}"))?;
            }
            pack::unpack(pe, portable, seat, reader)
        };
        let tenant =
            self.reading(|| Reader::all_in(Encoding::saved(schema.as_deref()), bytes, unpack));
        tenant.or_else(|cause| {
            let path = names::chare_path(&pe.program.registry, self.declared(pe, record.chare)?);
            let index = if shows_index { (site.method.index)(site.index) } else { String::new() };
            Err(about(&self.path(*from))(format!("{path}{index} cannot be read: {cause}")))
        })
    }

    /// Unpacks a chare that is in no collection, and that no message can reach.
    fn unpack_apart(&self, pe: &Pe, packed: &Packed<'_>) -> Result<Rc<dyn Tenant>> {
        let info = self.portable(pe, packed.record.chare)?.info;
        self.unpack(pe, Seat::new(packed.record.key, None, info), packed)
    }

    /// Fails if a chare cannot be unpacked. It is dropped again, as it would be after a move.
    pub(super) fn try_out(&self, pe: &Pe, packed: &Packed<'_>) -> Result {
        let (tenant, messages) = (self.unpack_apart(pe, packed)?, pe.parked.of(packed.record.key));
        pack::discard(pe, self.portable(pe, packed.record.chare)?, &*tenant, &messages);
        Ok(())
    }

    /// Unpacks a chare here as `key`, and files it. Reductions begin anew.
    pub(super) fn restore(&self, pe: &Pe, key: Key, packed: &Packed<'_>) -> Result<Rc<dyn Tenant>> {
        let portable = self.portable(pe, packed.record.chare)?;
        let collection =
            portable.kind.is_collection().then(|| pe.directory.collection(key.collection));
        let enrolment = collection
            .as_ref()
            .map(|it| it.gathering.borrow_mut().enrol(Checksum::of_original(key.index)));
        let mut seat = Seat::new(key, collection, portable.info);
        if let Some(enrolment) = enrolment {
            seat = seat.enrolled(enrolment);
        }
        if portable.kind == Kind::NodeGroup {
            seat = seat.of_branch();
        }
        self.unpack(pe, seat, packed).inspect(|tenant| install(pe, tenant))
    }

    /// Unpacks the saved branches that this PE or process is heir to, which are in their order.
    pub(super) fn read_branch(
        &self,
        pe: &Pe,
        saved: &SavedCollection,
        branches: &[Packed<'_>],
    ) -> Result<Branch> {
        let portable = self.portable(pe, saved.chare)?;
        let (build, contributions) = (self.build(pe, saved)?, Arc::<AtomicU64>::default());
        let key = match portable.kind {
            Kind::NodeGroup => branch_seat(pe, build, contributions.clone(), portable.info).key,
            _ => Key { collection: saved.id, index: u64::from(pe.scheduler.id().0).into() },
        };
        let mut tenants = Vec::new();
        for packed @ Packed { record, from, .. } in branches {
            let waiting =
                || (pe.unclaimed.get(), pe.parked.of(key).len() + pe.parked.of(record.key).len());
            let before = waiting();
            tenants.push(match tenants.is_empty() {
                true => self.restore(pe, key, packed)?,
                false => self.unpack_apart(pe, packed)?,
            });
            if record.key != key && waiting() != before {
                let name = portable.info.chare;
                let cause = format!(
                    "messages wait in a branch of {name}, so it cannot be copied or absorbed"
                );
                return Err(about(&self.path(*from))(cause));
            }
        }
        Ok(Branch {
            own: tenants.remove(0),
            others: tenants,
            chare: saved.chare,
            build,
            contributions,
        })
    }

    /// Runs a branch's hooks, and gives the other PEs of the process their shares of a nodegroup's.
    pub(super) fn start_branch(&self, pe: &Pe, branch: Branch) -> Result {
        let Branch { own, others, chare, build, contributions } = branch;
        let (portable, process) = (self.portable(pe, chare)?, pe.scheduler.process());
        for other in others {
            (portable.absorb)(pe, &*own, &*other);
            pack::discard(pe, portable, &*other, &[]);
        }
        (portable.run)(pe, &*own, Hook::Restarted(&self.restart));
        let shared = portable.share.filter(|_| portable.kind == Kind::NodeGroup);
        for (share, neighbour) in
            shared.into_iter().flat_map(|it| process.pes().skip(1).map(move |pe| (it, pe)))
        {
            let (share, contributions, info) = (share(&*own), contributions.clone(), portable.info);
            // By the way that the next wave takes, and so before it.
            pe.submit(PeId(neighbour), move |pe| {
                pe.directory.insert(share(branch_seat(pe, build, contributions, info)))
            });
        }
        Ok(())
    }
}
