//! A chare with all that waits in it, as bytes. A checkpoint stores these, so a change here needs a
//! new version of its format.

use std::rc::Rc;

use charmeuse_memory::{
    ElementType, Labelled, OverflowPolicy, SinkSeed, SourceSeed, Task, short_name,
};

use super::vtable::MigratableVTable;
use crate::chare::entry::any_message::AnyEntry;
use crate::chare::entry::parking::{ParkedMessage, Parking};
use crate::chare::entry::table::Entries;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::population::BalancingState;
use crate::chare::object::record::{Attachment, ChareRecord, Gone};
use crate::chare::sdag::codec::SdagCodec;
use crate::chare::sdag::translation::Translation;
use crate::chare::waiting::timers::Timers;
use crate::encoding::PackError;
use crate::encoding::packer::{Encoding, Packer, Unpacker};
use crate::matching::{
    ListedPost, Matcher, MessageId, PendingMessages, Post, PostSlot, PostedBuffer, Tag,
};
use crate::message::{Options, Payload, Wire};
use crate::scheduler::{BufferInfo, MethodInfo, part};

type Result<T = ()> = std::result::Result<T, PackError>;

/// Every kind of [`Attachment`] that a packed chare can have.
#[derive(Clone, Copy)]
pub(crate) struct AttachmentKinds(pub(crate) &'static [&'static Attachment]);

part! {
    /// The part of a PE that packs and unpacks chares, for a migration or a checkpoint.
    pub(crate) struct ChareCodec {
        uses(wire: Wire, entries: Entries, pending: PendingMessages, matcher: Matcher, parking: Parking, timers: Timers)
        given(attachments: AttachmentKinds);
    }
}

impl ChareCodec {
    /// What ties a chare that has these waiting messages to its PE, as far as shows without packing it.
    pub(crate) fn pin_reason(
        &self,
        record: &ChareRecord,
        messages: &[MessageId],
    ) -> Option<&'static str> {
        if messages.iter().any(|&id| self.pending.waits_on_shared_tag(id)) {
            return Some("a message of its waits on a tag of the PE or the process");
        }
        let extras = record.extras_if_any()?;
        if !extras.async_entries.borrow().is_empty() {
            return Some("an async entry of its is live");
        }
        if extras.idle_entries.get() > 0 {
            return Some("a `[whenidle]` entry of its is live");
        }
        record.attachments().iter().find_map(|kind| (kind.pin_reason)(record))
    }

    /// Prepares a chare's attachments for packing. Returns how many system tasks of `on_staged` will be queued by the
    /// time that is done.
    pub(crate) fn stage(&self, record: &ChareRecord, on_staged: impl Fn() -> Task) -> usize {
        record.attachments().iter().map(|kind| (kind.stage)(record, &on_staged)).sum()
    }

    /// Writes a chare. Its `messages` are in order, and none has a transfer under way. It has been [staged](Self::stage).
    pub(crate) fn pack(
        &self,
        vtable: &MigratableVTable,
        chare: &dyn AnyChare,
        messages: &[MessageId],
        packer: &mut Packer<'_>,
    ) -> Result {
        // First, so that its regions come before the buffers that they have lent.
        (vtable.save)(chare, packer)?;
        let record = chare.record();
        packer.put_fixed(&record.balancing())?;
        let sdag = vtable.sdag_in(record);
        packer.put_fixed(&sdag.is_some())?;
        sdag.map_or(Ok(()), |sdag| (sdag.save)(chare, packer))?;

        let mut posts = Ok(());
        record.tags.visit_posts(|post| {
            if posts.is_ok() {
                posts = self.pack_post(vtable, post, packer);
            }
        });
        posts.and_then(|()| packer.put_fixed(&None::<()>))?;

        packer.put_fixed(&messages.len())?;
        messages.iter().try_for_each(|&id| self.pack_message(id, packer))?;
        let place = |id| messages.binary_search(&id).expect("a match is a message's");
        let matches = record.tags.matches().into_iter().map(|(id, buffer)| (place(id), buffer));
        packer.put_fixed(&Vec::from_iter(matches))?;
        self.timers.pack(record.id, packer)?;
        let sections = record.extras_if_any().map(|it| it.sections.borrow());
        packer.put_fixed(&sections.as_deref().filter(|it| !it.is_empty()))?;
        record.attachments().iter().try_for_each(|kind| {
            packer.put_fixed(&kind.name)?;
            (kind.pack)(record, packer)
        })
    }

    fn pack_post(
        &self,
        vtable: &MigratableVTable,
        post: &ListedPost,
        packer: &mut Packer<'_>,
    ) -> Result {
        let PostedBuffer { sink, excess } = &post.posted;
        let name = short_name(sink.element().name());
        let place = self.elements(vtable, &name).position(|it| it == sink.element());
        let unknown = || format!("it has posted a buffer of {name}, which no entry of its takes");
        let head = Some((post.tag, post.site.method.name, &name, place.ok_or_else(unknown)?));
        packer.put_fixed(&(head, *excess == OverflowPolicy::Truncate, post.id))?;
        packer.put(&Labelled(sink.element(), sink))
    }

    fn pack_message(&self, id: MessageId, packer: &mut Packer<'_>) -> Result {
        let info =
            self.parking.with_message(id, |ParkedMessage { options, message, .. }| {
                let (entry, info) = (self.entries.id_of(message.entry), message.entry.info);
                packer.put_fixed(&(entry, options.priority, options.refnum))?;
                self.entries.save_params(message, packer)?;
                let views = Vec::from_iter(message.payloads().take(info.views.len()));
                packer.put_named(info.views.iter().map(|it| it.name), |packer, place| {
                    let (view, declared) = &views[place];
                    packer.put(&Labelled(declared.element, Payload::clone(view).into_source()))
                })?;
                Result::Ok(info)
            })?;
        self.pending.with_slots(id, |slots| {
            packer.put_named(info.posts.iter().map(|it| it.name), |packer, place| {
                let (PostSlot { payload, tag, buffer }, element) =
                    (&slots[place], info.posts[place].element);
                packer.put_fixed(&(tag, payload.is_none()))?;
                match payload {
                    Some(payload) => packer.put(&Labelled(element, payload.clone().into_source())),
                    None => packer
                        .put(&Labelled(element, &buffer.as_ref().expect("it has settled").sink)),
                }
            })
        })
    }

    /// Frees what has been packed, and the chare itself.
    pub(crate) fn discard(
        &self,
        vtable: &MigratableVTable,
        chare: &dyn AnyChare,
        messages: &[MessageId],
    ) {
        let record = chare.record();
        messages.iter().for_each(|&id| self.parking.discard(id));
        record.tags.clear();
        self.timers.discard(record.id);
        vtable.sdag_in(record).inspect(|sdag| (sdag.clear)(chare));
        record.release_attachments(Gone::Moved);
        chare.drop_value();
    }

    fn entries(&self, vtable: &MigratableVTable) -> impl Iterator<Item = &'static MethodInfo> {
        let all = self.entries.iter();
        all.filter(|entry| (entry.chare)() == vtable.chare).map(|entry| entry.info)
    }

    /// The types with this short name that the chare's entries receive.
    fn elements(
        &self,
        vtable: &MigratableVTable,
        name: &str,
    ) -> impl Iterator<Item = &'static ElementType> {
        let elements = self.entries(vtable).flat_map(|entry| entry.posts).map(|it| it.element);
        elements.filter(move |element| short_name(element.name()) == name)
    }

    /// Reads a chare into `record`. It is not in the directory yet. Its SDAG state needs a `translation` if it is from a
    /// checkpoint that has outlines.
    pub(crate) fn unpack(
        &self,
        vtable: &MigratableVTable,
        record: ChareRecord,
        translation: Option<&Translation>,
        unpacker: &mut Unpacker<'_>,
    ) -> Result<Rc<dyn AnyChare>> {
        let chare = (vtable.load)(record, unpacker)?;
        let (record, balancing) = (chare.record(), unpacker.take_fixed::<BalancingState>()?);
        if balancing != BalancingState::default() {
            record.update_balancing(|it| *it = balancing);
        }
        if unpacker.take_fixed()? {
            SdagCodec::load(vtable.sdag, &*chare, translation, unpacker)
                .map_err(|error| error.within("its SDAG"))?;
        }

        while let Some((tag, method, name, place)) =
            unpacker.take_fixed::<Option<(Tag, &str, &str, usize)>>()?
        {
            let element = self.elements(vtable, name).nth(place).ok_or_else(|| {
                format!("it has posted a buffer of {name}, which no entry of its takes now")
            })?;
            let truncates = unpacker.take_fixed()?;
            let excess = if truncates { OverflowPolicy::Truncate } else { OverflowPolicy::Refuse };
            let id = match unpacker.is_version_1() {
                true => self.matcher.new_post_id(),
                false => unpacker.take_fixed()?,
            };
            let sink = unpacker.take_seed(Labelled(element, SinkSeed(element)));
            let sink = sink.map_err(|error| error.within(format_args!("its post on {tag}")))?;
            let method = self.entries(vtable).find(|it| it.name == method).unwrap_or(vtable.info);
            let posted = PostedBuffer { sink, excess };
            self.matcher.post_as(id, &record.tags, record.site_of(method), tag, posted);
        }

        let mut messages = Vec::new();
        for _ in 0..unpacker.take_fixed::<usize>()? {
            let (entry, priority, refnum) = unpacker.take_fixed()?;
            let entry = self.entries.get(entry).filter(|it| (it.chare)() == vtable.chare);
            let entry = entry.ok_or("a message that waits in it is for another chare's entry")?;
            let options = Options { priority, refnum, ..Options::default() };
            let message = self.unpack_message(entry, options, record, unpacker);
            let name = entry.info.name;
            messages
                .push(message.map_err(|error| error.within(format!("a message for `{name}`")))?);
        }
        for (message, buffer) in unpacker.take_fixed::<Vec<(usize, u32)>>()? {
            let is_matched = messages.get(message).is_some_and(|(id, order)| {
                order
                    .get(buffer as usize)
                    .is_some_and(|&at| self.matcher.match_again(&record.tags, *id, at))
            });
            is_matched.then_some(()).ok_or("a match is no message's")?;
        }
        if !unpacker.is_version_1() {
            self.timers.unpack(record.id, unpacker)?;
            if let Some(sections) = unpacker.take_fixed()? {
                record.extras().sections.replace(sections);
            }
            while !unpacker.is_at_end() {
                let name = unpacker.take_fixed::<&str>()?;
                let kind = self.attachments.0.iter().find(|it| it.name == name);
                (kind.ok_or(PackError::LeftOver)?.unpack)(record, unpacker)?;
            }
        }
        Ok(chare)
    }

    /// Parks a message. Also returns the place that each of its `nocopypost` parameters has now, in the order
    /// that they were saved.
    fn unpack_message(
        &self,
        entry: &'static AnyEntry,
        options: Options,
        record: &ChareRecord,
        unpacker: &mut Unpacker<'_>,
    ) -> Result<(MessageId, Vec<u32>)> {
        if entry.info.posts.is_empty() {
            return Err("the entry has no `nocopypost` parameter now".into());
        }
        let load = |unpacker: &mut Unpacker<'_>| self.entries.load_params(entry, unpacker);
        let mut message = match unpacker.is_version_1() {
            true => Unpacker::all_in(Encoding::Version1, unpacker.take_fixed()?, load),
            false => load(unpacker),
        }?;
        let (info, names) =
            (entry.info, |all: &[BufferInfo]| Vec::from_iter(all.iter().map(|it| it.name)));
        let source = |unpacker: &mut Unpacker<'_>, element| {
            unpacker.take_seed(Labelled(element, SourceSeed(element)))
        };

        let mut views = Vec::from_iter(message.payloads().take(info.views.len()));
        unpacker.take_named(&names(info.views), |unpacker, place| {
            let (view, declared) = &mut views[place];
            source(unpacker, declared.element).map(|source| **view = source.into())
        })?;

        let (mut post, mut order) = (Post::new(record.site_of(info)), Vec::new());
        post.slots.extend(info.posts.iter().map(|_| PostSlot {
            payload: None,
            tag: None,
            buffer: None,
        }));
        unpacker.take_named(&names(info.posts), |unpacker, place| {
            let (slot, element) = (&mut post.slots[place], info.posts[place].element);
            let is_full;
            (slot.tag, is_full) = unpacker.take_fixed()?;
            match is_full {
                true => {
                    slot.buffer =
                        Some(unpacker.take_seed(Labelled(element, SinkSeed(element)))?.into())
                }
                false => slot.payload = Some(source(unpacker, element)?.into()),
            }
            order.push(place as u32);
            Ok(())
        })?;
        let id = self.wire.with_options(options, || self.parking.park(record.id, message, post));
        self.parking.rearm(id);
        Ok((id, order))
    }
}
