//! Active messages whose payloads have to be in this process before they are handled.

use super::transfers::Transfers;
use crate::encoding::Param;
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, Payload, Wire};
use crate::scheduler::{BufferInfo, PeLocal, Priority, Scheduler};

/// When a message goes on that has had to wait for a payload.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Resume {
    /// It is only passed on, or is the runtime's own.
    AtOnce,
    /// It runs an entry, and so must not overtake more urgent messages.
    InTurn,
}

/// The part of a message that has payloads: a method's arguments, a packed element, or nothing.
pub(crate) trait Body: Clone + Send + 'static {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>);

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self>;

    /// How reports name it.
    fn describe() -> String;

    /// The body's `nocopy` parameters, and then its `nocopypost` ones.
    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)>;

    /// Calls `then` once its first `count` payloads are in this process: at once, if they are.
    #[inline]
    fn staged<P: PeLocal>(
        mut self,
        part: &P,
        count: usize,
        resume: Resume,
        then: impl FnOnce(&P, Self) + Send + 'static,
    ) {
        let offered = self.payloads().take(count).enumerate().find(|(_, it)| it.0.is_offered());
        let Some((at, (payload, declared))) = offered else { return then(part, self) };
        let payload = std::mem::replace(payload, Payload::EMPTY);
        let options = Wire::with(|wire| wire.options.get());
        let go_on = move |staged| {
            *self.payloads().nth(at).expect("found above").0 = staged;
            let go_on = P::task(move |part| self.staged(part, count, resume, then));
            let must_queue = resume == Resume::InTurn && Scheduler::with(Scheduler::has_priorities);
            Wire::with(|wire| match must_queue {
                true => wire.queue(options, go_on),
                false => wire.with_options(options, || go_on.run()),
            });
        };
        Transfers::with(|transfers| transfers.stage(payload, declared.element, go_on));
    }

    /// Calls `then` once all of its payloads are in this process, so that it can be cloned or passed on.
    #[inline]
    fn fetched<P: PeLocal>(self, part: &P, then: impl FnOnce(&P, Self) + Send + 'static) {
        self.staged(part, usize::MAX, Resume::AtOnce, then);
    }
}

impl Body for () {
    fn encode<'a>(&'a self, _: &mut Encoder<'a>) {}

    fn decode(_: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(())
    }

    fn describe() -> String {
        "a collection".into()
    }

    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        std::iter::empty()
    }
}

/// Says what is to be done with a [`Body`] of type `B`.
pub(crate) trait Header<B>: Param {
    /// The part of the receiving PE that does it.
    type Handler: PeLocal;

    /// As [`ActiveMessage::IS_SYSTEM`].
    const IS_SYSTEM: bool = false;
    /// As [`ActiveMessage::IS_RELAY`].
    const IS_RELAY: bool = false;

    fn handle(self, handler: &Self::Handler, body: B);

    /// Whether each PE that a broadcast brings this to handles it in a system task, though its frames may count as calls.
    fn is_system_task(&self) -> bool {
        Self::IS_SYSTEM
    }

    /// An urgent one overtakes what is queued.
    fn priority(&self) -> Priority {
        Priority::NORMAL
    }
}

/// An active message of a [`Header`] and a [`Body`], which is handled once the body's payloads have come.
pub(crate) struct WithBody<H, B>(pub(crate) H, pub(crate) B);

impl<H: Header<B>, B: Body> ActiveMessage for WithBody<H, B> {
    type Handler = H::Handler;
    const IS_SYSTEM: bool = H::IS_SYSTEM;
    const IS_RELAY: bool = H::IS_RELAY;

    fn handle(self, handler: &H::Handler) {
        let Self(header, body) = self;
        body.fetched(handler, move |handler, body| header.handle(handler, body));
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.0);
        self.1.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(Self(frame.value()?, B::decode(frame)?))
    }

    fn describe() -> String {
        B::describe()
    }
}
