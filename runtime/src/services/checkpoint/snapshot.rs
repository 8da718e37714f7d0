//! What one paused PE adds to a checkpoint.

use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Result;
use super::failures::Failures;
use super::manifest::SavedCollection;
use super::names;
use super::part::{Part, Writer};
use crate::buffer::{PackContext, PackMode};
use crate::model::chare::{Kind, Tenant};
use crate::model::letter::type_hash::TypeHash;
use crate::model::moving::pack;
use crate::model::moving::portable::{NOT_MIGRATABLE, Portable};
use crate::model::moving::tape::Tape;
use crate::model::pe::Pe;
use crate::model::place::collection::Collection;
use crate::model::schema::Document;
use crate::scheduler::Site;

/// The subject of an error in writing a file.
const FILES: &str = "the files";

/// Has `work` serialise something for a checkpoint. `name` is for its error.
fn saving<T>(name: impl FnOnce() -> String, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut value = None;
    let packed = PackContext::new(PackMode::Checkpoint).pack(|| work().map(|it| value = Some(it)));
    packed.map_err(|cause| format!("{} cannot be saved: {cause}", name()))?;
    Ok(value.expect("it has been made"))
}

pub(super) fn document(
    name: &str,
    value: &impl Serialize,
    failures: &mut Failures,
) -> Option<Document> {
    failures.note(name, saving(|| name.into(), || Document::of(value)))
}

pub(super) fn readonlies(pe: &Pe, failures: &mut Failures) -> Vec<Option<Document>> {
    let registry = &pe.program.registry;
    let documents = registry.readonlies.iter().map(|codec| {
        let name = format!("the readonly `{}`", names::path(registry, codec.module, codec.name));
        failures.note(&name, saving(|| name.clone(), || pe.program.readonlies.describe(codec)))?
    });
    documents.collect()
}

/// A type of chare, as a snapshot needs it.
struct ChareType<'a> {
    /// The type's place among the [names](names::Names).
    place: usize,
    type_name: &'static str,
    portable: Option<&'a Portable>,
}

fn chare_types(pe: &Pe) -> FxHashMap<TypeHash, ChareType<'_>> {
    let registry = &pe.program.registry;
    let types = registry.chares.iter().enumerate().map(|(place, it)| {
        (
            it.chare,
            ChareType { place, type_name: it.type_name, portable: registry.portable(it.chare) },
        )
    });
    types.collect()
}

/// An array that has no elements is saved whatever their type is, as its proxies may still be used.
pub(super) fn collections(pe: &Pe) -> Vec<SavedCollection> {
    let (types, all) = (chare_types(pe), pe.directory.collections());
    let mut all = Vec::from_iter(all.into_iter().filter(|it| it.is_created()));
    all.sort_by_key(|it| (it.charter().family.borrow().iter().position(|&id| id == it.id), it.id));
    let save = |collection: &Rc<Collection>| {
        let (id, charter) = (collection.id, collection.charter());
        SavedCollection {
            id,
            chare: types[&charter.chare].place,
            layout: charter.all.layout,
            map: charter.map,
            anchor: charter.family.borrow().first().copied().filter(|&first| first != id),
            began_full: charter.began_full,
            is_done_inserting: collection.gathering.borrow().is_allowed,
        }
    };
    all.iter().map(save).collect()
}

/// Reports the things here that wait, and that no chare takes along.
fn check_loose_ends(pe: &Pe, failures: &mut Failures) {
    let mut found = Vec::new();
    let mut note = |site: Option<Site>, what| {
        let place = site.map(|site| format!(": {site}")).unwrap_or_default();
        let subject = format!("{what} {}", site.map_or("", |it| it.method.chare));
        found.push((format!("{what} cannot be saved{place}"), subject));
    };
    pe.matcher.visit_posts(|post| {
        note(Some(post.site), "a post on a tag of the PE, the process or a nodegroup")
    });
    pe.whereabouts
        .visit_held(|_, site| note(Some(site), "a message for an element that does not exist"));
    pe.sections.visit(pe, |site| note(Some(site), "a reduction of a section that is under way"));
    for collection in pe.directory.collections() {
        let gathering = collection.gathering.borrow();
        if gathering.is_under_way() {
            note(gathering.latest, "a reduction that is under way");
        }
    }
    found.sort_unstable();
    found.into_iter().for_each(|(report, subject)| failures.add(&subject, report));
}

/// Writes this PE's chares and timers. No message may have a transfer under way. After a failure the
/// other types of chare are still serialised, though not written, so that all failures are found.
pub(super) fn write(pe: &Pe, path: PathBuf) -> std::result::Result<Part, Failures> {
    let (mut keys, is_first) = (Vec::new(), pe.scheduler.id() == pe.scheduler.process().first_pe());
    pe.directory.visit(|tenant| keys.push(tenant.seat().key));
    keys.sort_unstable_by_key(|key| (key.collection, key.index));
    let (types, mut failures) = (chare_types(pe), Failures::default());
    let tenants =
        || keys.iter().filter_map(|&key| pe.directory.get(key)).map(|it| (&types[&it.chare()], it));
    // First, so that nothing is written in vain.
    for (chare, tenant) in tenants() {
        if let Some(cause) =
            obstacle(pe, chare, &*tenant).filter(|_| !failures.has(chare.type_name))
        {
            let report = format!("{} cannot be saved: {cause}", tenant.seat().site().chare());
            failures.add(chare.type_name, report);
        }
    }
    check_loose_ends(pe, &mut failures);
    let timers = document("a timer", &pe.alarms.unowned(pe), &mut failures);
    let dropouts = document("a section", &pe.sections.destroyed_members(), &mut failures);

    let mut writer = Writer::new(path);
    for (chare, tenant) in tenants()
        .filter(|(it, _)| is_first || it.portable.is_none_or(|it| it.kind != Kind::NodeGroup))
    {
        let Some(portable) = chare.portable.filter(|_| !failures.has(chare.type_name)) else {
            continue;
        };
        if !failures.is_empty() {
            writer.abandon();
        }
        let (seat, messages) = (tenant.seat(), pe.parked.of(tenant.seat().key));
        let pack = |tape: &mut Tape<'_>| {
            (portable.save_index)(seat.key.index, tape)?;
            pack::pack(pe, portable, &*tenant, &messages, tape)
        };
        let added =
            writer.add(chare.place, seat.key, |tape| saving(|| seat.site().chare(), || pack(tape)));
        failures.note(chare.type_name, added);
    }
    match timers.zip(dropouts).filter(|_| failures.is_empty()) {
        Some((timers, dropouts)) => {
            failures.note(FILES, writer.finish(timers, dropouts)).ok_or(failures)
        }
        None => Err(failures),
    }
}

/// What ties a chare to this job, as far as shows without packing it.
fn obstacle(pe: &Pe, chare: &ChareType<'_>, tenant: &dyn Tenant) -> Option<&'static str> {
    let Some(portable) = chare.portable else { return Some(NOT_MIGRATABLE) };
    let messages = pe.parked.of(tenant.seat().key);
    if portable.kind == Kind::NodeGroup && !messages.is_empty() {
        return Some("it is a nodegroup, and a message of its waits for a post");
    }
    pack::pin(pe, tenant.seat(), &messages)
}
