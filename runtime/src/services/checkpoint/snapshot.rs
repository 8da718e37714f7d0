//! What one paused PE adds to a checkpoint.

use std::path::PathBuf;
use std::sync::Arc;

use charmeuse_memory::{PackContext, PackMode, Task};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::contents::SavedCollection;
use super::error::{Error, Result};
use super::failures::Failures;
use super::names;
use super::pe_image::{PeImage, PeImageWriter};
use crate::chare::call::section_callbacks::SectionCallbacks;
use crate::chare::entry::parking::Parking;
use crate::chare::location::Locations;
use crate::chare::migration::pack::ChareCodec;
use crate::chare::migration::vtable::{MigratableVTable, not_migratable};
use crate::chare::object::collection::{Collection, Descriptor};
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::Kind;
use crate::chare::program::registry::Registry;
use crate::chare::readonly::Readonlies;
use crate::chare::reduction::collection::{CollectionReductions, Reductions};
use crate::chare::reduction::section::Sections;
use crate::chare::waiting::timers::Timers;
use crate::encoding::PackError;
use crate::encoding::document::Document;
use crate::encoding::packer::Packer;
use crate::encoding::type_hash::TypeHash;
use crate::matching::Matcher;
use crate::scheduler::{Scheduler, Site, part};
use crate::services::channel::Channels;
use crate::services::files::Outputs;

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

part! {
    /// The part of a PE that writes what the PE holds into a checkpoint.
    pub(crate) struct Snapshot {
        uses(
            scheduler: Scheduler, readonlies: Readonlies, matcher: Matcher, directory: Directory,
            locations: Locations, parking: Parking, timers: Timers, reductions: Reductions,
            sections: Sections, codec: ChareCodec, outputs: Outputs, channels: Channels,
            section_callbacks: SectionCallbacks,
        ) given(pub(super) registry: Arc<Registry>);
    }
}

impl Snapshot {
    pub(super) fn readonlies(&self, failures: &mut Failures) -> Vec<Option<Document>> {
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
    pub(super) fn collections(&self) -> Vec<SavedCollection> {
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

    /// Reports what waits on this PE outside any chare, which a checkpoint cannot hold.
    fn check_unowned(&self, failures: &mut Failures) {
        let mut found = Vec::new();
        let mut note = |site: Option<Site>, what| {
            let place = site.map(|site| format!(": {site}")).unwrap_or_default();
            let subject = format!("{what} {}", site.map_or("", |it| it.method.chare));
            found.push((format!("{what} cannot be saved{place}"), subject));
        };
        self.matcher.visit_posts(|post| {
            note(Some(post.site), "a post on a tag of the PE, the process or a nodegroup")
        });
        self.locations.visit_held(|_, site, _| {
            note(Some(site), "a message for an element that does not exist")
        });
        self.sections
            .visit(|_, _, site, _| note(Some(site), "a reduction of a section that is under way"));
        for site in self.channels.abandoned_sends() {
            note(Some(site), "a send on a channel whose other end is not open");
        }
        for collection in self.directory.collections() {
            let state = self.reductions.state(&collection);
            if state.manager.is_under_way() {
                note(state.latest, "a reduction that is under way");
            }
        }
        found.sort_unstable();
        found.into_iter().for_each(|(report, subject)| failures.add(&subject, report));
    }

    /// Brings into this process the messages that wait in ranks and channels. Returns how many system tasks of
    /// `on_staged` will be queued by the time that is done.
    pub(super) fn stage(&self, on_staged: impl Fn() -> Task) -> usize {
        let mut tasks = 0;
        self.directory.visit(|chare| tasks += self.codec.stage(chare.record(), &on_staged));
        tasks
    }

    /// Writes this PE's chares and timers to its process's file. No message may have a transfer under way. After
    /// a failure the other types of chare are still serialised, though not written, so that all failures are found.
    pub(super) fn write(&self, path: PathBuf) -> Result<PeImage, Failures> {
        let (types, mut failures, mut ids) = (self.chare_types(), Failures::default(), Vec::new());
        self.directory.visit(|chare| ids.push(chare.record().id));
        ids.sort_unstable_by_key(|id| (id.collection, id.index));
        let chares = ids.iter().filter_map(|&id| self.directory.get(id)).map(|chare| {
            let (place, vtable) = types[&chare.type_hash()];
            (chare, place, self.registry.chares[place].type_name, vtable)
        });
        // The cheap checks come first, so that nothing is written in vain.
        for (chare, _, subject, vtable) in chares.clone() {
            if let Some(cause) = self.obstacle(vtable, &*chare).filter(|_| !failures.has(subject)) {
                let error = Error::Unsaveable(chare.record().site().chare(), cause.into());
                failures.add(subject, error.to_string());
            }
        }
        self.check_unowned(&mut failures);
        if let Some(path) = self.outputs.any_open() {
            failures.add(
                "a file",
                format!("{} is being written; wait for the callback of `close`", path.display()),
            );
        }
        let timers = document("a timer", &self.timers.unowned(), &mut failures);
        let dropouts = document("a section", &self.sections.destroyed_members(), &mut failures);

        // A process's first PE writes its nodegroups' branches.
        let is_first = self.scheduler.me() == self.scheduler.world.first_local_pe();
        let is_written = |vtable: &&MigratableVTable| is_first || vtable.kind != Kind::NodeGroup;
        let mut writer = PeImageWriter::new(path);
        for (chare, place, subject, vtable) in chares {
            let Some(vtable) = vtable.filter(|it| is_written(it) && !failures.has(subject)) else {
                continue;
            };
            if !failures.is_empty() {
                writer.abandon();
            }
            let (record, messages) = (chare.record(), self.parking.of(chare.record().id));
            let pack = |packer: &mut Packer<'_>| {
                (vtable.save_index)(record.id.index, packer)?;
                self.codec.pack(vtable, &*chare, &messages, packer)
            };
            let save = |packer: &mut Packer<'_>| saving(|| record.site().chare(), || pack(packer));
            failures.note(subject, writer.add(place, record.id, save));
        }
        let Some((timers, dropouts)) = timers.zip(dropouts).filter(|_| failures.is_empty()) else {
            return Err(failures);
        };
        failures
            .note(
                "the files",
                writer.finish(timers, dropouts, &self.section_callbacks.lists.borrow()),
            )
            .ok_or(failures)
    }

    /// What ties a chare to this job, as far as shows without packing it.
    fn obstacle(
        &self,
        vtable: Option<&MigratableVTable>,
        chare: &dyn AnyChare,
    ) -> Option<&'static str> {
        let Some(vtable) = vtable else { return Some(not_migratable(chare.type_name())) };
        let record = chare.record();
        let messages = self.parking.of(record.id);
        if vtable.kind == Kind::NodeGroup && !messages.is_empty() {
            return Some("it is a nodegroup, and a message of its waits for a post");
        }
        self.codec.pin_reason(record, &messages)
    }
}
