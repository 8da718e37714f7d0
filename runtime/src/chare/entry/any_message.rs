//! An entry's message without its type.
//!
//! Broadcasts, multicasts and calls that leave the fast path take an [`AnyMessage`], and so are compiled once and
//! not for each entry. Its arguments' type does not mention the entry, which lets a derived chare's entry
//! take them over.

use std::any::{Any, TypeId};
use std::fmt;

use charmeuse_memory::FastAny;

use super::attributes::EntryAttributes;
use super::method::{Method, Payloads};
use crate::chare::address::ids::ChareId;
use crate::chare::object::collection::Collection;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::section_handle::SectionHandle;
use crate::chare::object::traits::Kind;
use crate::encoding::type_hash::TypeHash;
use crate::encoding::{Param, codec};
use crate::matching::Post;
use crate::message::{DecodeResult, Decoder, Encoder, Options, Payload};
use crate::scheduler::blame::{drop_blaming, message_for};
use crate::scheduler::{BufferInfo, MethodInfo, PackedIndex, Scheduler};

/// An [`Entry`](super::method::Entry) as a value: its declaration, and the functions that are compiled for it.
pub(crate) struct AnyEntry {
    pub(crate) info: &'static MethodInfo,
    pub(crate) attributes: EntryAttributes,
    pub(crate) kind: Kind,
    pub(crate) chare: fn() -> TypeHash,
    /// The entry's marker type, which unlike `info` differs between a template's instances.
    pub(crate) marker: TypeId,
    pub(crate) marker_name: fn() -> &'static str,
    pub(crate) params_name: fn() -> &'static str,
    /// The id of its [`Signature`].
    pub(super) signature: TypeId,
    pub(super) decode: fn(&mut Decoder<'_>, &MethodInfo) -> DecodeResult<Box<dyn AnyArguments>>,
    pub(super) set_handle: fn(&mut dyn AnyArguments, SectionHandle) -> bool,
    pub(super) deliver: fn(&dyn AnyChare, Box<dyn AnyArguments>),
    pub(super) deliver_copy: fn(&dyn AnyChare, &dyn AnyArguments),
    /// This is present for an entry that has a post entry.
    pub(super) resume: Option<Resume>,
}

/// Runs the regular entry of a message that has waited for its buffers.
type Resume = fn(ChareId, Box<dyn AnyArguments>, &mut Post);

impl fmt::Display for AnyEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} as `{}`", self.info, (self.marker_name)())
    }
}

/// The proxy `P` for one chare, and the types of the arguments of `E`.
pub(super) type Signature<P, E> =
    (P, <E as Method>::Params, <E as Method>::Views, <E as Method>::Posts);

/// An entry and its arguments.
pub(crate) struct AnyMessage {
    /// This can be replaced by an entry that has the same parameters.
    pub(crate) entry: &'static AnyEntry,
    pub(super) arguments: Box<dyn AnyArguments>,
}

impl AnyMessage {
    /// Shows a send of it to the recorder, if there is one, and adds its stamp to `options`.
    #[inline]
    pub(crate) fn record(&mut self, scheduler: &Scheduler, options: Options) -> Options {
        let Some(recorder) = scheduler.recorder() else { return options };
        Options { sent: recorder.send(self.entry.info, || self.byte_len()), ..options }
    }

    /// As [`record`](Self::record), with the options that the entry's attributes imply too.
    pub(crate) fn options_for_send(&mut self, scheduler: &Scheduler, options: Options) -> Options {
        self.record(scheduler, self.entry.attributes.adjust(scheduler.me(), options))
    }

    /// The message's length as it would cross a network.
    fn byte_len(&mut self) -> usize {
        let buffers: usize = self.payloads().map(|(payload, _)| payload.byte_len()).sum();
        buffers + self.arguments.params_len()
    }

    /// The message's `nocopy` parameters, and then its `nocopypost` ones.
    pub(crate) fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        self.arguments.payloads().into_iter().flatten().zip(self.entry.info.buffers())
    }

    /// Runs the regular entry, with the buffers of `post`.
    pub(super) fn resume(self, chare: ChareId, post: &mut Post) {
        let resume =
            self.entry.resume.expect("only a message that has a post entry waits for buffers");
        resume(chare, self.into_arguments(), post);
    }

    /// As [`Entry::set_handle`](super::method::Entry::set_handle).
    pub(crate) fn set_handle(&mut self, handle: SectionHandle) -> bool {
        (self.entry.set_handle)(&mut *self.arguments, handle)
    }

    /// Runs the entry, which is one of `chare`'s.
    pub(crate) fn deliver(self, chare: &dyn AnyChare) {
        (self.entry.deliver)(chare, self.into_arguments());
    }

    /// As [`deliver`](Self::deliver) on a clone, without a box for that.
    pub(crate) fn deliver_copy(&self, chare: &dyn AnyChare) {
        (self.entry.deliver_copy)(chare, &*self.arguments);
    }

    /// Drops a message for the chare with this `index`, which a report then names.
    pub(crate) fn discard_for(self, index: PackedIndex) {
        let method = self.entry.info;
        drop_blaming(self.into_arguments(), || message_for(method, Some(index), "dropped"));
    }

    /// Leaves arguments that have no size, and so no allocation.
    #[inline(always)]
    fn take_arguments(&mut self) -> Box<dyn AnyArguments> {
        let none = Arguments::<(), [Payload; 0], [Payload; 0]> { params: (), views: [], posts: [] };
        std::mem::replace(&mut self.arguments, Box::new(none))
    }

    #[inline(always)]
    fn into_arguments(self) -> Box<dyn AnyArguments> {
        std::mem::ManuallyDrop::new(self).take_arguments()
    }
}

impl Drop for AnyMessage {
    fn drop(&mut self) {
        drop_blaming(self.take_arguments(), || message_for(self.entry.info, None, "dropped"));
    }
}

impl Clone for AnyMessage {
    fn clone(&self) -> Self {
        Self { entry: self.entry, arguments: self.arguments.duplicate() }
    }
}

/// The marshalled, `nocopy` and `nocopypost` arguments of a message, typed but without their entry.
#[derive(Clone)]
pub(super) struct Arguments<P, V, S> {
    pub(super) params: P,
    pub(super) views: V,
    pub(super) posts: S,
}

pub(super) const ITS_OWN: &str = "a message has its entry's arguments";

impl<P: Param, V: Payloads, S: Payloads> Arguments<P, V, S> {
    pub(super) fn decode(
        frame: &mut Decoder<'_>,
        info: &MethodInfo,
    ) -> DecodeResult<Box<dyn AnyArguments>> {
        let params = frame.value_before(V::LEN + S::LEN)?;
        let (views, posts) = (V::decode(frame, info.views)?, S::decode(frame, info.posts)?);
        Ok(Box::new(Self { params, views, posts }))
    }

    pub(super) fn params_in(arguments: &mut dyn AnyArguments) -> &mut P {
        &mut (arguments as &mut dyn Any).downcast_mut::<Self>().expect(ITS_OWN).params
    }
}

/// [`Arguments`] of any types.
pub(super) trait AnyArguments: FastAny + Send {
    fn duplicate(&self) -> Box<dyn AnyArguments>;
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>, info: &MethodInfo);
    fn params_len(&self) -> usize;
    /// The `nocopy` parameters, and the `nocopypost` ones.
    fn payloads(&mut self) -> [&mut [Payload]; 2];
}

impl<P: Param, V: Payloads, S: Payloads> AnyArguments for Arguments<P, V, S> {
    fn duplicate(&self) -> Box<dyn AnyArguments> {
        Box::new(self.clone())
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>, info: &MethodInfo) {
        frame.value_before(&self.params, V::LEN + S::LEN);
        self.views.encode(frame, info.views);
        self.posts.encode(frame, info.posts);
    }

    fn params_len(&self) -> usize {
        codec::encoded_len(&self.params)
    }

    fn payloads(&mut self) -> [&mut [Payload]; 2] {
        [self.views.as_mut(), self.posts.as_mut()]
    }
}

impl AnyEntry {
    /// Tells whether this entry may be called in `collection`. If that has been destroyed, the job ends.
    pub(crate) fn may_be_called(&self, directory: &Directory, collection: &Collection) -> bool {
        let refusal = || {
            format!(
                "{}::{} cannot be called: its {}",
                self.info.chare,
                self.info.name,
                self.kind.keyword()
            )
        };
        directory.check_alive(collection, refusal)
    }
}
