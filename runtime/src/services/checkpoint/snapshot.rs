//! What one paused PE adds to a checkpoint.

use std::path::PathBuf;
use std::rc::Rc;

use serde::Serialize;
use serde_bytes::ByteBuf;

use super::Result;
use super::manifest::SavedCollection;
use super::part::{Part, Writer};
use crate::buffer::{Errand, Packing};
use crate::model::chare::{Kind, Tenant};
use crate::model::letter::type_hash::TypeHash;
use crate::model::moving::pack;
use crate::model::moving::portable::NOT_MIGRATABLE;
use crate::model::moving::tape::Tape;
use crate::model::pe::Pe;
use crate::model::place::collection::Collection;

/// Has `work` serialise something for a checkpoint. `name` is for its error.
fn saving<T>(name: impl FnOnce() -> String, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut value = None;
    let packed = Packing::new(Errand::Checkpoint).pack(|| work().map(|it| value = Some(it)));
    packed.map_err(|cause| format!("{} cannot be saved: {cause}", name()))?;
    Ok(value.expect("it has been made"))
}

pub(super) fn bytes_of(name: &str, value: &impl Serialize) -> Result<ByteBuf> {
    let mut tape = Tape::default();
    saving(|| name.into(), || tape.put(value)).map(|()| tape.bytes.into())
}

pub(super) fn readonlies(pe: &Pe) -> Result<Vec<Option<ByteBuf>>> {
    let codecs = pe.program.registry.readonlies.iter();
    codecs
        .map(|it| {
            saving(|| format!("the readonly `{}`", it.name), || pe.program.readonlies.save(it))
        })
        .collect()
}

fn place_of(pe: &Pe, chare: TypeHash) -> Result<usize> {
    pe.program
        .registry
        .portables
        .iter()
        .position(|it| it.chare == chare)
        .ok_or(NOT_MIGRATABLE.into())
}

pub(super) fn collections(pe: &Pe) -> Result<Vec<SavedCollection>> {
    let mut all =
        Vec::from_iter(pe.directory.collections().into_iter().filter(|it| it.is_created()));
    all.sort_by_key(|it| (it.charter().family.borrow().iter().position(|&id| id == it.id), it.id));
    let save = |collection: &Rc<Collection>| {
        let (id, charter) = (collection.id, collection.charter());
        // One that has members has been refused by name.
        let chare = place_of(pe, charter.chare)
            .map_err(|cause| format!("an empty array cannot be saved: {cause}"))?;
        Ok(SavedCollection {
            id,
            chare,
            layout: charter.all.layout,
            map: charter.map,
            anchor: charter.family.borrow().first().copied().filter(|&first| first != id),
            began_full: charter.began_full,
            is_done_inserting: collection.gathering.borrow().is_allowed,
        })
    };
    all.iter().map(save).collect()
}

/// Fails for the first thing here that waits, and that no chare takes along.
fn check_loose_ends(pe: &Pe) -> Result {
    let mut causes = Vec::new();
    let mut note = |site, what| causes.push(format!("{what} cannot be saved: {site}"));
    pe.matcher.visit_posts(|post| {
        note(post.site, "a post on a tag of the PE, the process or a nodegroup")
    });
    pe.whereabouts.visit_held(|_, site| note(site, "a message for an element that does not exist"));
    pe.sections.visit(pe, |site| note(site, "a reduction of a section that is under way"));
    for collection in pe.directory.collections() {
        let gathering = collection.gathering.borrow();
        if gathering.is_under_way() {
            let site = gathering.latest.map(|site| format!(": {site}")).unwrap_or_default();
            causes.push(format!("a reduction that is under way cannot be saved{site}"));
        }
    }
    causes.into_iter().min().map_or(Ok(()), Err)
}

/// Writes this PE's chares and timers. No message may have a transfer under way.
pub(super) fn write(pe: &Pe, path: PathBuf) -> Result<Part> {
    let (mut keys, is_first) = (Vec::new(), pe.scheduler.id() == pe.scheduler.process().first_pe());
    pe.directory.visit(|tenant| keys.push(tenant.seat().key));
    keys.sort_unstable_by_key(|key| (key.collection, key.index));
    let tenants = || keys.iter().filter_map(|&key| pe.directory.get(key));
    // First, so that nothing is written in vain.
    let places = tenants().map(|it| saving(|| it.seat().site().chare(), || check(pe, &*it)));
    let places = places.collect::<Result<Vec<_>>>()?;
    check_loose_ends(pe)?;
    let timers = bytes_of("a timer", &pe.alarms.pending(pe))?;

    let mut writer = Writer::create(path)?;
    for (tenant, place) in tenants().zip(places) {
        let (seat, portable) = (tenant.seat(), &pe.program.registry.portables[place]);
        if is_first || portable.kind != Kind::NodeGroup {
            let messages = pe.parked.of(seat.key);
            writer.add(place, seat.key, |tape| {
                saving(
                    || seat.site().chare(),
                    || pack::pack(pe, portable, &*tenant, &messages, tape),
                )
            })?;
        }
    }
    writer.finish(timers)
}

/// The place of a chare's type, if nothing ties the chare to this job.
fn check(pe: &Pe, tenant: &dyn Tenant) -> Result<usize> {
    let (place, messages) = (place_of(pe, tenant.chare())?, pe.parked.of(tenant.seat().key));
    if pe.program.registry.portables[place].kind == Kind::NodeGroup && !messages.is_empty() {
        return Err("it is a nodegroup, and a message of its waits for a post".into());
    }
    pack::pin(pe, tenant.seat(), &messages).map_or(Ok(place), |cause| Err(cause.into()))
}
