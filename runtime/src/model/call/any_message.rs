//! An entry's message without its type.
//!
//! Little is compiled for each entry. Broadcasts, multicasts and the general way of a call take an
//! [`AnyMessage`], and so are compiled once. Its arguments' type does not mention the entry, which
//! lets a derived chare's entry take them over.

use std::any::{Any, TypeId, type_name};
use std::fmt;

use smallvec::SmallVec;

use super::deliver::{self, deliver};
use super::manner::Manner;
use super::method::{Entry, Message, Method, Param, Payloads};
use crate::buffer::{FastAny, downcast_ref};
use crate::matching::{Payload, Post};
use crate::model::chare::{Chare, Cx, Kind, Tenant};
use crate::model::collective::section::SectionHandle;
use crate::model::letter::codec;
use crate::model::letter::options::Options;
use crate::model::letter::parcel::Load;
use crate::model::letter::type_hash::TypeHash;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::moving::tape::{Reader, Tape};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::scheduler::{BufferInfo, MethodInfo};

/// An [`Entry`] as a value.
pub(crate) struct AnyEntry {
    pub(crate) info: &'static MethodInfo,
    pub(crate) manner: Manner,
    pub(crate) kind: Kind,
    pub(crate) chare: fn() -> TypeHash,
    /// Its marker type, which unlike `info` differs between a template's instances.
    pub(crate) marker: TypeId,
    pub(crate) marker_name: fn() -> &'static str,
    pub(crate) params_name: fn() -> &'static str,
    types: TypeId,
    decode: fn(&mut Decoder<'_>, &MethodInfo) -> wire::Result<Box<dyn AnyArguments>>,
    join: fn(&mut dyn AnyArguments, SectionHandle) -> bool,
    deliver: fn(&Pe, &dyn Tenant, Given<'_>),
    /// For an entry that has a post entry.
    parking: Option<Parking>,
}

struct Parking {
    resume: fn(&Pe, Key, Box<dyn AnyArguments>, Post),
    save: fn(&dyn AnyArguments, &mut Tape<'_>) -> Result<(), String>,
    load: fn(&mut Reader<'_>) -> Result<Box<dyn AnyArguments>, String>,
}

impl Parking {
    const fn of<E: Entry>() -> Self {
        Self {
            resume: |pe, key, arguments, post| {
                let Arguments::<_, _, E::Posts> { params, views, .. } =
                    Given::Original(arguments).typed();
                deliver::resume::<E>(pe, key, params, views, post);
            },
            save: |arguments, tape| {
                let arguments = downcast_ref::<Arguments<_, E::Views, E::Posts>>(arguments);
                E::save(&arguments.expect(ITS_OWN).params, tape)
            },
            load: |reader| {
                let (views, posts) = (E::Views::empty(), E::Posts::empty());
                Ok(Box::new(Arguments { params: E::load(reader)?, views, posts }))
            },
        }
    }
}

impl AnyEntry {
    pub(crate) const fn of<E: Entry>() -> &'static Self {
        &const {
            Self {
                info: E::INFO,
                manner: E::MANNER,
                kind: E::Chare::KIND,
                chare: TypeHash::of::<E::Chare>,
                marker: TypeId::of::<E>(),
                marker_name: type_name::<E>,
                params_name: type_name::<E::Params>,
                types: TypeId::of::<Types<<E::Chare as Chare>::Proxy, E>>(),
                decode: Arguments::<E::Params, E::Views, E::Posts>::decode,
                join: Self::join::<E>,
                deliver: Self::deliver::<E>,
                parking: if E::Posts::LEN > 0 { Some(Parking::of::<E>()) } else { None },
            }
        }
    }

    pub(crate) fn inheritable(&self) -> Inheritable {
        Inheritable::with_buffers_of(self.info, self.types, self.info.name)
    }

    fn join<E: Entry>(arguments: &mut dyn AnyArguments, handle: SectionHandle) -> bool {
        E::join(Arguments::<E::Params, E::Views, E::Posts>::params_in(arguments), handle)
    }

    fn deliver<E: Entry>(pe: &Pe, tenant: &dyn Tenant, given: Given<'_>) {
        let (cx, Arguments { params, views, posts }) = (Cx::known(tenant), given.typed());
        deliver::<E>(pe, cx, Message { params, views, posts });
    }
}

impl fmt::Display for AnyEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} as `{}`", self.info, (self.marker_name)())
    }
}

/// The proxy `P` for one chare, and the arguments of `E`.
type Types<P, E> = (P, <E as Method>::Params, <E as Method>::Views, <E as Method>::Posts);

/// Names a base's entry for a derived chare, which cannot name its marker: a public marker could
/// have no private type among its parameters.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Inheritable {
    types: TypeId,
    /// Payloads have no type, and a template's instances may differ in nothing else.
    elements: SmallVec<[TypeId; 2]>,
    name: &'static str,
}

impl Inheritable {
    /// The entry `name` of the chare with proxy `P`, if it takes what `D` does.
    pub(crate) fn new<P: 'static, D: Entry>(name: &'static str) -> Self {
        Self::with_buffers_of(D::INFO, TypeId::of::<Types<P, D>>(), name)
    }

    fn with_buffers_of(method: &MethodInfo, types: TypeId, name: &'static str) -> Self {
        Self { types, elements: method.buffers().map(|buffer| buffer.element.id).collect(), name }
    }
}

/// An entry and its arguments.
pub(crate) struct AnyMessage {
    /// Can be replaced by one that has the same parameters.
    pub(crate) entry: &'static AnyEntry,
    arguments: Box<dyn AnyArguments>,
}

impl AnyMessage {
    pub(crate) fn new<E: Entry>(Message { params, views, posts }: Message<E>) -> Self {
        Self { entry: AnyEntry::of::<E>(), arguments: Box::new(Arguments { params, views, posts }) }
    }

    /// A message that waited for its buffers, with the parameters that were [saved](Self::save_params)
    /// and no buffers.
    pub(crate) fn load_params(
        entry: &'static AnyEntry,
        reader: &mut Reader<'_>,
    ) -> Result<Self, String> {
        let parking =
            entry.parking.as_ref().ok_or("the entry has no `nocopypost` parameter now")?;
        Ok(Self { entry, arguments: (parking.load)(reader)? })
    }

    fn parking(&self) -> &'static Parking {
        self.entry.parking.as_ref().expect("only a message that has a post entry waits for buffers")
    }

    pub(crate) fn save_params(&self, tape: &mut Tape<'_>) -> Result<(), String> {
        (self.parking().save)(&*self.arguments, tape)
    }

    /// Shows a send of it to the recorder, if there is one, and adds its stamp to `options`.
    #[inline]
    pub(crate) fn record(&mut self, pe: &Pe, options: Options) -> Options {
        let Some(recorder) = pe.scheduler.recorder() else { return options };
        Options { sent: recorder.send(self.entry.info, || self.byte_len()), ..options }
    }

    /// As it would cross a network.
    fn byte_len(&mut self) -> usize {
        let buffers: usize = self.payloads().map(|(payload, _)| payload.byte_len()).sum();
        buffers + self.arguments.params().map_or(0, |bytes| bytes.len())
    }

    /// Runs the regular entry, with the buffers of `post`.
    pub(super) fn resume(self, pe: &Pe, key: Key, post: Post) {
        (self.parking().resume)(pe, key, self.arguments, post);
    }

    /// As [`Entry::join`].
    pub(crate) fn join(&mut self, handle: SectionHandle) -> bool {
        (self.entry.join)(&mut *self.arguments, handle)
    }

    /// Runs the entry, which is one of `tenant`'s.
    pub(crate) fn deliver(self, pe: &Pe, tenant: &dyn Tenant) {
        (self.entry.deliver)(pe, tenant, Given::Original(self.arguments));
    }

    /// As [`deliver`](Self::deliver) on a clone, without a box for that.
    pub(crate) fn deliver_copy(&self, pe: &Pe, tenant: &dyn Tenant) {
        (self.entry.deliver)(pe, tenant, Given::Pattern(&*self.arguments));
    }
}

impl Clone for AnyMessage {
    fn clone(&self) -> Self {
        Self { entry: self.entry, arguments: self.arguments.duplicate() }
    }
}

impl Load for AnyMessage {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.entry(self.entry);
        self.arguments.encode(frame, self.entry.info);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let entry = frame.entry()?;
        let arguments = (entry.decode)(frame, entry.info).and_then(|it| frame.end().map(|()| it));
        Ok(Self { entry, arguments: arguments.map_err(|error| error.within(entry.info))? })
    }

    fn describe() -> String {
        "an entry".into()
    }

    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        self.arguments.payloads().into_iter().flatten().zip(self.entry.info.buffers())
    }
}

#[derive(Clone)]
struct Arguments<P, V, S> {
    params: P,
    views: V,
    posts: S,
}

const ITS_OWN: &str = "a message has its entry's arguments";

impl<P: Param, V: Payloads, S: Payloads> Arguments<P, V, S> {
    fn decode(frame: &mut Decoder<'_>, info: &MethodInfo) -> wire::Result<Box<dyn AnyArguments>> {
        let params = frame.value_before(V::LEN + S::LEN)?;
        let (views, posts) = (V::decode(frame, info.views)?, S::decode(frame, info.posts)?);
        Ok(Box::new(Self { params, views, posts }))
    }

    fn params_in(arguments: &mut dyn AnyArguments) -> &mut P {
        &mut (arguments as &mut dyn Any).downcast_mut::<Self>().expect(ITS_OWN).params
    }
}

trait AnyArguments: FastAny + Send {
    fn duplicate(&self) -> Box<dyn AnyArguments>;
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>, info: &MethodInfo);
    fn params(&self) -> codec::Result<Vec<u8>>;
    /// Its views and its posts.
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

    fn params(&self) -> codec::Result<Vec<u8>> {
        wire::try_encode(&self.params)
    }

    fn payloads(&mut self) -> [&mut [Payload]; 2] {
        [self.views.as_mut(), self.posts.as_mut()]
    }
}

/// The arguments for one delivery.
enum Given<'a> {
    Original(Box<dyn AnyArguments>),
    /// To be cloned.
    Pattern(&'a dyn AnyArguments),
}

impl Given<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn typed<A: Clone + 'static>(self) -> A {
        match self {
            Self::Original(original) => *(original as Box<dyn Any>).downcast().expect(ITS_OWN),
            Self::Pattern(pattern) => A::clone(downcast_ref(pattern).expect(ITS_OWN)),
        }
    }
}
