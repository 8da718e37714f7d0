//! A chare with all that waits in it, as bytes. A checkpoint stores these, so a change here needs a
//! new version of its format.

use std::rc::Rc;

use super::portable::Portable;
use super::tape::{Encoding, Reader, Tape};
use crate::buffer::{ElementType, Labelled, OverflowPolicy, SinkSeed, SourceSeed, short_name};
use crate::matching::{MessageId, Payload, Post, Posting, Slot, Tag};
use crate::model::call::any_message::{AnyEntry, AnyMessage};
use crate::model::call::parked::{self, Parked};
use crate::model::chare::{Seat, Tenant};
use crate::model::letter::options::Options;
use crate::model::letter::parcel::Load;
use crate::model::pe::Pe;
use crate::scheduler::{BufferInfo, MethodInfo};

type Result<T = ()> = std::result::Result<T, String>;

/// What ties a chare that has these waiting messages to its PE, as far as shows without packing it.
pub(crate) fn pin(pe: &Pe, seat: &Seat, messages: &[MessageId]) -> Option<&'static str> {
    if messages.iter().any(|&id| pe.matcher.transfers.waits_on_shared_tag(id)) {
        return Some("a message of its waits on a tag of the PE or the process");
    }
    let extras = seat.extras_if_any()?;
    if !extras.tasks.borrow().is_empty() {
        return Some("an async entry of its is live");
    }
    if extras.idlers.get() > 0 {
        return Some("a `[whenidle]` entry of its is live");
    }
    pe.service.pin(seat)
}

/// Writes a chare. Its `messages` are in order, and none has a transfer under way.
pub(crate) fn pack(
    pe: &Pe,
    portable: &Portable,
    tenant: &dyn Tenant,
    messages: &[MessageId],
    tape: &mut Tape<'_>,
) -> Result {
    // First, so that its regions come before the buffers that they have lent.
    (portable.save)(pe, tenant, tape)?;
    let seat = tenant.seat();
    tape.put_fixed(&seat.mobility())?;
    let sdag =
        portable.sdag.filter(|_| seat.extras_if_any().is_some_and(|it| it.sdag.get().is_some()));
    tape.put_fixed(&sdag.is_some())?;
    sdag.map_or(Ok(()), |sdag| (sdag.save)(tenant, tape))?;

    let mut posts = Ok(());
    seat.tags.visit_posts(|post| {
        let Posting { sink, excess } = &post.posting;
        let name = short_name(sink.element().name());
        let place = elements(pe, portable, &name).position(|it| it == sink.element());
        if posts.is_ok() {
            posts = match place.map(|place| Some((post.tag, post.site.method.name, &name, place))) {
                Some(head) => tape
                    .put_fixed(&(head, *excess == OverflowPolicy::Truncate, post.id))
                    .and_then(|()| tape.put(&Labelled(sink.element(), sink))),
                None => {
                    Err(format!("it has posted a buffer of {name}, which no entry of its takes"))
                }
            };
        }
    });
    posts.and_then(|()| tape.put_fixed(&None::<()>))?;

    tape.put_fixed(&messages.len())?;
    messages.iter().try_for_each(|&id| pack_message(pe, id, tape))?;
    let place = |id| messages.binary_search(&id).expect("a match is a message's");
    tape.put_fixed(&Vec::from_iter(
        seat.tags.matches().into_iter().map(|(id, buffer)| (place(id), buffer)),
    ))?;
    pe.alarms.pack(pe, seat.key, tape)?;
    let sections = seat.extras_if_any().map(|it| it.sections.borrow());
    tape.put_fixed(&sections.as_deref().filter(|it| !it.is_empty()))
}

fn pack_message(pe: &Pe, id: MessageId, tape: &mut Tape<'_>) -> Result {
    let info = pe.parked.with(id, |Parked { options, message, .. }| {
        let (entry, info) = (pe.program.registry.entries.id_of(message.entry), message.entry.info);
        tape.put_fixed(&(entry, options.priority, options.refnum))?;
        message.save_params(tape)?;
        let views = Vec::from_iter(message.payloads().take(info.views.len()));
        tape.put_named(info.views.iter().map(|it| it.name), |tape, place| {
            let (view, declared) = &views[place];
            tape.put(&Labelled(declared.element, Payload::clone(view).into_source()))
        })?;
        Result::Ok(info)
    })?;
    pe.matcher.transfers.with_slots(id, |slots| {
        tape.put_named(info.posts.iter().map(|it| it.name), |tape, place| {
            let (Slot { payload, tag, buffer }, element) =
                (&slots[place], info.posts[place].element);
            tape.put_fixed(&(tag, payload.is_none()))?;
            match payload {
                Some(payload) => tape.put(&Labelled(element, payload.clone().into_source())),
                None => {
                    tape.put(&Labelled(element, &buffer.as_ref().expect("it has settled").sink))
                }
            }
        })
    })
}

/// Frees what has been packed, and the chare itself.
pub(crate) fn discard(pe: &Pe, portable: &Portable, tenant: &dyn Tenant, messages: &[MessageId]) {
    let seat = tenant.seat();
    messages.iter().for_each(|&id| drop((pe.parked.take(id), pe.matcher.transfers.collect(id))));
    seat.tags.clear();
    pe.alarms.discard(pe, seat.key);
    if seat.extras_if_any().is_some() {
        portable.sdag.inspect(|sdag| (sdag.clear)(pe, tenant));
        pe.service.on_leave(pe, seat);
    }
    tenant.evict();
}

fn entries(pe: &Pe, portable: &Portable) -> impl Iterator<Item = &'static MethodInfo> {
    let all = pe.program.registry.entries.iter();
    all.filter(|entry| (entry.chare)() == portable.chare).map(|entry| entry.info)
}

/// The types with this short name that the chare's entries receive.
fn elements(
    pe: &Pe,
    portable: &Portable,
    name: &str,
) -> impl Iterator<Item = &'static ElementType> {
    let buffers = entries(pe, portable).flat_map(|entry| entry.posts);
    buffers.map(|buffer| buffer.element).filter(move |element| short_name(element.name()) == name)
}

/// Reads a chare into `seat`. It is not filed yet.
pub(crate) fn unpack(
    pe: &Pe,
    portable: &Portable,
    seat: Seat,
    reader: &mut Reader<'_>,
) -> Result<Rc<dyn Tenant>> {
    let tenant = (portable.load)(seat, reader)?;
    let (seat, mobility) = (tenant.seat(), reader.take_fixed::<super::Mobility>()?);
    if mobility.is_fixed
        || mobility.is_at_sync()
        || mobility.measured > 0.0
        || mobility.given.is_some()
    {
        seat.change_mobility(|it| *it = mobility);
    }
    if reader.take_fixed()? {
        let sdag = portable.sdag.ok_or("it has had SDAG")?;
        (sdag.load)(pe, &*tenant, reader).map_err(|cause| format!("its SDAG: {cause}"))?;
    }

    while let Some((tag, method, name, place)) =
        reader.take_fixed::<Option<(Tag, &str, &str, usize)>>()?
    {
        let element = elements(pe, portable, name).nth(place).ok_or_else(|| {
            format!("it has posted a buffer of {name}, which no entry of its takes now")
        })?;
        let excess =
            if reader.take_fixed()? { OverflowPolicy::Truncate } else { OverflowPolicy::Refuse };
        let id =
            if reader.is_version_1() { pe.matcher.new_post_id() } else { reader.take_fixed()? };
        let sink = reader.take_seed(Labelled(element, SinkSeed(element)));
        let sink = sink.map_err(|cause| format!("its post on {tag}: {cause}"))?;
        let method = entries(pe, portable).find(|it| it.name == method).unwrap_or(portable.info);
        pe.matcher.post_as(id, &seat.tags, seat.site_of(method), tag, Posting { sink, excess });
    }

    let mut messages = Vec::new();
    for _ in 0..reader.take_fixed::<usize>()? {
        let (entry, priority, refnum) = reader.take_fixed()?;
        let entry =
            pe.program.registry.entries.get(entry).filter(|it| (it.chare)() == portable.chare);
        let entry = entry.ok_or("a message that waits in it is for another chare's entry")?;
        let options = Options { priority, refnum, ..Options::default() };
        let message = unpack_message(pe, entry, options, seat, reader);
        messages.push(
            message.map_err(|cause| format!("a message for `{}`: {cause}", entry.info.name))?,
        );
    }
    for (message, buffer) in reader.take_fixed::<Vec<(usize, u32)>>()? {
        let found =
            messages.get(message).and_then(|(id, order)| Some((*id, *order.get(buffer as usize)?)));
        let is_matched =
            found.is_some_and(|(id, buffer)| pe.matcher.match_again(&seat.tags, id, buffer));
        is_matched.then_some(()).ok_or("a match is no message's")?;
    }
    if !reader.is_version_1() {
        pe.alarms.unpack(pe, seat.key, reader)?;
        if let Some(sections) = reader.take_fixed()? {
            seat.extras().sections.replace(sections);
        }
    }
    Ok(tenant)
}

/// Parks a message. Also returns the place that each of its `nocopypost` parameters has now, in the order
/// that they were saved.
fn unpack_message(
    pe: &Pe,
    entry: &'static AnyEntry,
    options: Options,
    seat: &Seat,
    reader: &mut Reader<'_>,
) -> Result<(MessageId, Vec<u32>)> {
    let load = |reader: &mut Reader<'_>| AnyMessage::load_params(entry, reader);
    let mut message = match reader.is_version_1() {
        true => Reader::all_in(Encoding::Version1, reader.take_fixed()?, load),
        false => load(reader),
    }?;
    let (info, names) =
        (entry.info, |all: &[BufferInfo]| Vec::from_iter(all.iter().map(|it| it.name)));
    let source =
        |reader: &mut Reader<'_>, element| reader.take_seed(Labelled(element, SourceSeed(element)));

    let mut views = Vec::from_iter(message.payloads().take(info.views.len()));
    reader.take_named(&names(info.views), |reader, place| {
        let (view, declared) = &mut views[place];
        source(reader, declared.element).map(|source| **view = source.into())
    })?;

    let (mut post, mut order) = (Post::new(seat.site_of(info)), Vec::new());
    post.slots.extend(info.posts.iter().map(|_| Slot { payload: None, tag: None, buffer: None }));
    reader.take_named(&names(info.posts), |reader, place| {
        let (slot, element) = (&mut post.slots[place], info.posts[place].element);
        let is_full;
        (slot.tag, is_full) = reader.take_fixed()?;
        match is_full {
            true => {
                slot.buffer = Some(reader.take_seed(Labelled(element, SinkSeed(element)))?.into())
            }
            false => slot.payload = Some(source(reader, element)?.into()),
        }
        order.push(place as u32);
        Ok(())
    })?;
    let id = options.apply(pe, || parked::park(pe, seat.key, message, post));
    options.apply(pe, || parked::wake_if_full(pe, id));
    Ok((id, order))
}
