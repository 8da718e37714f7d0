//! How a checkpoint's contents fit the job that restarts from it, on one PE.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::Result;
use super::folder::part_path;
use super::manifest::{Contents, SavedCollection};
use super::names::Meanings;
use super::part::{Part, Record};
use crate::buffer::Unpacking;
use crate::model::chare::{Args, Kind, Seat, Tenant};
use crate::model::collective::total::Checksum;
use crate::model::create::collection::{Build, branch_seat};
use crate::model::moving::portable::{Hook, Portable};
use crate::model::moving::tape::Reader;
use crate::model::moving::{Restart, install, pack};
use crate::model::pe::Pe;
use crate::model::place::address::{All, Key};
use crate::model::place::layout::Layout;
use crate::model::place::rebase::Rebase;
use crate::provider::PeId;

/// What PE 0 tells the others.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Brief {
    pub(super) folder: OsString,
    pub(super) contents: Contents,
    pub(super) args: Args,
}

/// A chare that has been read from its file, and not unpacked.
pub(super) struct Packed {
    pub(super) record: Record,
    /// The PE that saved it.
    pub(super) from: u32,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Plan {
    folder: PathBuf,
    pub(super) contents: Contents,
    pub(super) restart: Restart,
    chares: Vec<Result<usize>>,
    pub(super) readonlies: Vec<Option<usize>>,
    rebase: Rebase,
}

impl Plan {
    /// Also opens the arrays and groups on this PE, with no members.
    pub(super) fn new(pe: &Pe, Brief { folder, contents, args }: Brief) -> Result<Self> {
        let Meanings { chares, entries, readonlies } =
            contents.names.meanings(&pe.program.registry)?;
        let (topology, old) = (pe.topology(), contents.parts.len());
        let restart =
            Restart { args, old_pe_count: old, old_process_count: contents.processes as usize };
        let (layouts, missing) = Default::default();
        let rebase = Rebase { job: pe.program.job, pes: topology.pes(), layouts, entries, missing };
        let mut plan =
            Self { folder: folder.into(), contents, restart, chares, readonlies, rebase };
        plan.contents.serials.give_to(pe);
        for saved in &plan.contents.collections {
            let kind = plan.portable(pe, saved.chare)?.kind;
            plan.rebase.layouts.insert(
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

    pub(super) fn portable<'a>(&self, pe: &'a Pe, chare: usize) -> Result<&'a Portable> {
        let place = self.chares.get(chare).ok_or("it is corrupt: a chare has no type")?.clone()?;
        Ok(&pe.program.registry.portables[place])
    }

    fn build(&self, pe: &Pe, saved: &SavedCollection) -> Result<Build> {
        let all = All { job: pe.program.job, id: saved.id, layout: self.rebase.layouts[&saved.id] };
        Ok(Build::again(all, self.portable(pe, saved.chare)?.chare, saved.map, saved.anchor))
    }

    pub(super) fn path(&self, pe: u32) -> PathBuf {
        part_path(Path::new(&self.folder), self.contents.generation, pe)
    }

    /// The old PEs whose files this one reads.
    pub(super) fn parts(&self, pe: &Pe) -> impl Iterator<Item = (u32, &Part)> {
        let (old, new, me) =
            (self.contents.parts.len() as u64, u64::from(self.rebase.pes), pe.scheduler.id());
        (0..)
            .zip(&self.contents.parts)
            .filter(move |&(it, _)| u64::from(it) * new / old == me.0.into())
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
    pub(super) fn reading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.rebase.apply(|| Unpacking::run([], work))
    }

    pub(super) fn value<T: serde::de::DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        self.reading(|| Reader::all(bytes, Reader::take))
    }

    fn unpack(
        &self,
        pe: &Pe,
        portable: &Portable,
        seat: Seat,
        bytes: &[u8],
    ) -> Result<Rc<dyn Tenant>> {
        let site = seat.site();
        let unpack = || Reader::all(bytes, |reader| pack::unpack(pe, portable, seat, reader));
        self.reading(unpack).map_err(|cause| format!("{} cannot be read: {cause}", site.chare()))
    }

    /// Unpacks a chare here as `key`, and files it. Reductions begin anew.
    pub(super) fn restore(
        &self,
        pe: &Pe,
        chare: usize,
        key: Key,
        bytes: &[u8],
    ) -> Result<Rc<dyn Tenant>> {
        let portable = self.portable(pe, chare)?;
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
        self.unpack(pe, portable, seat, bytes).inspect(|tenant| install(pe, tenant))
    }

    /// Makes this PE's or process's branch from the saved ones that it is heir to, in their order.
    pub(super) fn restore_branch(
        &self,
        pe: &Pe,
        saved: &SavedCollection,
        branches: &[Packed],
    ) -> Result {
        let (portable, process) = (self.portable(pe, saved.chare)?, pe.scheduler.process());
        let shared = portable.share.filter(|_| portable.kind == Kind::NodeGroup);
        let (build, contributions) = (self.build(pe, saved)?, Arc::<AtomicU64>::default());
        let key = match shared {
            Some(_) => branch_seat(pe, build, contributions.clone(), portable.info).key,
            None => Key { collection: saved.id, index: u64::from(pe.scheduler.id().0).into() },
        };
        let mut own: Option<Rc<dyn Tenant>> = None;
        for Packed { record, from, bytes } in branches {
            let waiting =
                || (pe.unclaimed.get(), pe.parked.of(key).len() + pe.parked.of(record.key).len());
            let before = waiting();
            let tenant = match own {
                None => self.restore(pe, saved.chare, key, bytes),
                Some(_) => {
                    self.unpack(pe, portable, Seat::new(record.key, None, portable.info), bytes)
                }
            };
            let tenant = tenant.map_err(super::about(&self.path(*from)))?;
            if record.key != key && waiting() != before {
                let (name, path) = (portable.info.chare, self.path(*from));
                let cause = format!(
                    "messages wait in a branch of {name}, so it cannot be copied or absorbed"
                );
                return Err(super::about(&path)(cause));
            }
            if let Some(own) = &own {
                (portable.absorb)(pe, &**own, &*tenant);
                pack::discard(pe, portable, &*tenant, &[]);
            }
            own.get_or_insert(tenant);
        }
        let own = own.ok_or_else(|| format!("a branch of {} is missing", portable.info.chare))?;
        (portable.run)(pe, &*own, Hook::Restarted(&self.restart));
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
