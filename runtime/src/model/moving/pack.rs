//! A chare with all that waits in it, as bytes. A checkpoint stores these, so a change here needs a
//! new version of its format.

use std::rc::Rc;

use super::portable::Portable;
use super::tape::{Reader, Tape};
use crate::buffer::{ElementType, Excess, Sink, Source, short_name};
use crate::matching::{MessageId, Payload, Post, Posting, Slot, Tag};
use crate::model::call::any_message::AnyMessage;
use crate::model::call::parked::{self, Parked};
use crate::model::chare::{Seat, Tenant};
use crate::model::letter::options::Options;
use crate::model::letter::parcel::Load;
use crate::model::pe::Pe;
use crate::scheduler::MethodInfo;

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
    tape.put(&seat.mobility())?;
    let sdag =
        portable.sdag.filter(|_| seat.extras_if_any().is_some_and(|it| it.sdag.get().is_some()));
    tape.put(&sdag.is_some())?;
    sdag.map_or(Ok(()), |sdag| (sdag.save)(tenant, tape))?;

    let mut posts = Ok(());
    seat.tags.visit_posts(|post| {
        let Posting { sink, excess } = &post.posting;
        let name = short_name(sink.element().name());
        let place = elements(pe, portable, &name).position(|it| it == sink.element());
        if posts.is_ok() {
            posts = match place.map(|place| Some((post.tag, post.site.method.name, &name, place))) {
                Some(head) => tape.put(&(head, *excess == Excess::Truncate, sink)),
                None => {
                    Err(format!("it has posted a buffer of {name}, which no entry of its takes"))
                }
            };
        }
    });
    posts.and_then(|()| tape.put(&None::<()>))?;

    tape.put(&messages.len())?;
    messages.iter().try_for_each(|&id| pack_message(pe, id, tape))?;
    let place = |id| messages.binary_search(&id).expect("a match is a message's");
    tape.put(&Vec::from_iter(
        seat.tags.matches().into_iter().map(|(id, buffer)| (place(id), buffer)),
    ))
}

fn pack_message(pe: &Pe, id: MessageId, tape: &mut Tape<'_>) -> Result {
    pe.parked.with(id, |Parked { options, message, .. }| {
        let (entry, views) =
            (pe.program.registry.entries.id_of(message.entry), message.entry.info.views.len());
        let params =
            message.params().map_err(|error| format!("a message cannot be serialised: {error}"))?;
        tape.put(&(entry, options.priority, options.refnum, serde_bytes::Bytes::new(&params)))?;
        message
            .payloads()
            .take(views)
            .try_for_each(|(view, _)| tape.put(&view.clone().into_source()))
    })?;
    pe.matcher.transfers.with_slots(id, |slots| {
        slots.iter().try_for_each(|Slot { payload, tag, buffer }| match (payload, buffer) {
            (Some(payload), _) => tape.put(&(tag, false, payload.clone().into_source())),
            (None, buffer) => {
                tape.put(&(tag, true, &buffer.as_ref().expect("it has settled").sink))
            }
        })
    })
}

/// Frees what has been packed, and the chare itself.
pub(crate) fn discard(pe: &Pe, portable: &Portable, tenant: &dyn Tenant, messages: &[MessageId]) {
    let seat = tenant.seat();
    messages.iter().for_each(|&id| drop((pe.parked.take(id), pe.matcher.transfers.collect(id))));
    seat.tags.clear();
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
    let (seat, mobility) = (tenant.seat(), reader.take::<super::Mobility>()?);
    if mobility.is_fixed
        || mobility.is_at_sync()
        || mobility.measured > 0.0
        || mobility.given.is_some()
    {
        seat.change_mobility(|it| *it = mobility);
    }
    if reader.take()? {
        (portable.sdag.ok_or("it has had SDAG")?.load)(pe, &*tenant, reader)?;
    }

    while let Some((tag, method, name, place)) =
        reader.take::<Option<(Tag, &str, &str, usize)>>()?
    {
        let element = elements(pe, portable, name).nth(place);
        let element = element.ok_or_else(|| format!("no entry of its takes a buffer of {name}"))?;
        let excess = if reader.take()? { Excess::Truncate } else { Excess::Refuse };
        let sink = reader.take_by(|it| Sink::deserialize(it, element))?;
        let method = entries(pe, portable).find(|it| it.name == method).unwrap_or(portable.info);
        pe.matcher.post(&seat.tags, seat.site_of(method), tag, Posting { sink, excess });
    }

    let messages = (0..reader.take::<usize>()?).map(|_| unpack_message(pe, portable, seat, reader));
    let messages = messages.collect::<Result<Vec<_>>>()?;
    for (place, buffer) in reader.take::<Vec<(usize, u32)>>()? {
        let is_matched =
            messages.get(place).is_some_and(|&id| pe.matcher.match_again(&seat.tags, id, buffer));
        is_matched.then_some(()).ok_or("a match is no message's")?;
    }
    Ok(tenant)
}

fn unpack_message(
    pe: &Pe,
    portable: &Portable,
    seat: &Seat,
    reader: &mut Reader<'_>,
) -> Result<MessageId> {
    let (entry, priority, refnum, params): (_, _, _, &[u8]) = reader.take()?;
    let entry = pe.program.registry.entries.get(entry).filter(|it| (it.chare)() == portable.chare);
    let message = entry.and_then(|entry| AnyMessage::with_params(entry, params));
    let mut message = message.ok_or("a message that waits in it cannot be deserialised")?;
    let info = message.entry.info;
    for (view, declared) in message.payloads().take(info.views.len()) {
        *view = reader.take_by(|it| Source::deserialize(it, declared.element))?.into();
    }
    let mut post = Post::new(seat.site_of(info));
    for declared in info.posts {
        let (tag, is_full) = reader.take()?;
        let (mut payload, mut buffer) = (None, None);
        match is_full {
            true => {
                buffer = Some(reader.take_by(|it| Sink::deserialize(it, declared.element))?.into())
            }
            false => {
                payload = Some(Payload::from(
                    reader.take_by(|it| Source::deserialize(it, declared.element))?,
                ))
            }
        }
        post.slots.push(Slot { payload, tag, buffer });
    }
    let options = Options { priority, refnum, ..Options::default() };
    let id = options.apply(pe, || parked::park(pe, seat.key, message, post));
    options.apply(pe, || parked::wake_if_full(pe, id));
    Ok(id)
}
