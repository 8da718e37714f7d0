//! [`ActiveMessage`] and [`Messenger`]: sending a message, and handling the frames that arrive.

use std::any::{TypeId, type_name};
use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::sync::Arc;

use charmeuse_memory::{Task, ToThread};
use charmeuse_net::{Frame, PeId};
use scopeguard::{ScopeGuard, guard};

use super::decoder::Decoder;
use super::encoder::Encoder;
use super::format::{DecodeError, DecodeResult, HandlerId};
use super::handlers::{Handlers, MessageType};
use super::memo::Memo;
use super::options::Options;
use super::payload::Payload;
use super::wire::Wire;
use crate::scheduler::blame::drop_blaming;
use crate::scheduler::recorder::Stamp;
use crate::scheduler::{PeLocal, Scheduler, TrafficClass, part};

/// Something that one PE tells another, with the code that acts on it there.
pub(crate) trait ActiveMessage: Sized + Send + 'static {
    /// The part of the receiving PE that handles it.
    type Handler: PeLocal;

    /// False of the messages that watch the job, which quiescence does not count. They are sent by
    /// [`send_urgent`](Messenger::send_urgent).
    const IS_WORK: bool = true;
    /// Whether flow control may hold it back. If not, it has no payloads.
    const IS_PACED: bool = Self::IS_WORK;
    /// Whether its handling is a system task, which no priority of the program's holds off. It may then run
    /// constructors and hooks, but must queue any other entry.
    const IS_SYSTEM: bool = false;
    /// Whether its handling only passes calls on. No priority holds that off either, since other PEs wait for the
    /// calls. But flow control treats it as one of them.
    const IS_RELAY: bool = false;

    /// Whether it is handled while the PE [holds frames](Messenger::hold_frames) back.
    const IS_START: bool = false;

    fn handle(self, handler: &Self::Handler);

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>);

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self>;

    /// Decodes the rest of a frame, and handles it or queues it.
    fn receive(frame: &mut Decoder<'_>) -> DecodeResult<()> {
        decode_and_handle::<Self>(frame)
    }

    /// How reports name it.
    fn describe() -> String {
        type_name::<Self>().into()
    }

    /// The report for sending it in a job that has not added it to its [`Handlers`].
    fn why_unregistered() -> String {
        format!("{} has no handler in this job", Self::describe())
    }

    /// Drops a message that was queued and will not be handled.
    fn discard(self) {
        drop_blaming(self, || format!("{}, as a message for it was dropped", Self::describe()));
    }

    /// Prepares it for the thread that will handle it, and returns what gives it back there.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn pack(self, _to: ToThread) -> impl FnOnce() -> Self + Send + 'static {
        move || self
    }

    /// One closure type for all the ways that a message is queued, so that it is compiled once.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn into_work_for(self, to: ToThread) -> impl FnOnce() + Send + 'static {
        let queued = guard(self.pack(to), |unpack| unpack().discard());
        move || Self::Handler::with(|handler| ScopeGuard::into_inner(queued)().handle(handler))
    }

    /// What handles it later, on this thread.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn into_work(self) -> impl FnOnce() + Send + 'static {
        self.into_work_for(ToThread::Same)
    }
}

/// What [`ActiveMessage::receive`] does by default.
pub(crate) fn decode_and_handle<M: ActiveMessage>(frame: &mut Decoder<'_>) -> DecodeResult<()> {
    let message = M::decode(frame)?;
    frame.end()?;
    frame.is_system = M::IS_SYSTEM;
    if frame.count_arrival(M::IS_WORK, M::IS_PACED) {
        M::Handler::with(|handler| message.handle(handler));
    } else if M::IS_RELAY {
        frame.queue(Task::new(|| {}), M::IS_PACED);
        frame.with_options(message.into_work());
    } else {
        frame.queue(Task::new(message.into_work()), M::IS_PACED);
    }
    Ok(())
}

/// [`ActiveMessage::pack`] for a message that has one payload.
#[inline(always)]
pub(crate) fn pack_payload<M: AsMut<Payload>>(mut message: M, to: ToThread) -> impl FnOnce() -> M {
    if to == ToThread::Another {
        message.as_mut().repack();
    }
    move || message
}

/// Implements an active message's `encode` and `decode` with serde.
macro_rules! encoded_by_serde {
    () => {
        fn encode<'a>(&'a self, frame: &mut $crate::message::Encoder<'a>) {
            frame.value(self);
        }

        fn decode(frame: &mut $crate::message::Decoder<'_>) -> $crate::message::DecodeResult<Self> {
            frame.value()
        }
    };
}
pub(crate) use encoded_by_serde;

impl Handlers {
    /// Adds a type of message, unless it has been added before.
    pub(crate) fn add<M: ActiveMessage>(&mut self) {
        let (id, name, is_start) = (TypeId::of::<M>(), type_name::<M>(), M::IS_START);
        self.insert(MessageType { id, name, is_start, describe: M::describe, receive: M::receive });
    }
}

part! {
    /// The part of a PE that sends and receives [`ActiveMessage`]s. It derefs to its [`Wire`].
    pub(crate) struct Messenger {
        uses(scheduler: Scheduler, wire: Wire) given(handlers: Arc<Handlers>);
        ids: Memo<HandlerId>,
        /// The frames that have come before the job's start has reached this process.
        held: RefCell<Option<Vec<Frame>>>,
        frame_sender: Cell<Option<PeId>>,
        is_closed: Cell<bool>,
    }
}

impl Deref for Messenger {
    type Target = Wire;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref(&self) -> &Wire {
        &self.wire
    }
}

impl Messenger {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn thread_of(&self, pe: PeId) -> ToThread {
        if pe == self.scheduler.me() { ToThread::Same } else { ToThread::Another }
    }

    /// Has any PE handle `message`, later.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(crate) fn send<M: ActiveMessage>(&self, to: PeId, message: M) {
        if self.scheduler.moves_to(to) {
            if M::IS_SYSTEM || M::IS_RELAY {
                return self.scheduler.run_system_on(to, Task::new(message.into_work()));
            }
            self.scheduler.run_on(to, message.into_work_for(self.thread_of(to)));
        } else {
            // A move, so that the other branch can keep the message in registers.
            let message = message;
            self.transmit(to, &message, None);
        }
    }

    /// As [`send`](Self::send), with `options` in force while the message is handled.
    #[inline(never)]
    #[track_caller]
    pub(crate) fn send_with<M: ActiveMessage>(&self, to: PeId, message: M, options: Options) {
        const { assert!(!M::IS_SYSTEM, "a system message has no priority") };
        if self.moves_to(to, &options) {
            self.queue_on(to, options, Task::new(message.into_work_for(self.thread_of(to))));
        } else {
            self.transmit(to, &message, Some(&options).filter(|options| !options.is_plain()));
        }
    }

    /// As [`send_with`](Self::send_with), where the only option is the start of an arrow in a trace. That still fits the task.
    #[inline]
    #[track_caller]
    pub(crate) fn send_stamped<M: ActiveMessage>(&self, to: PeId, message: M, sent: Stamp) {
        if !self.scheduler.moves_to(to) {
            return self.transmit(to, &message, Some(&Options::stamped(sent)));
        }
        let work = message.into_work_for(self.thread_of(to));
        self.scheduler.run_on(to, move || {
            Wire::with(|wire| wire.with_options(Options::stamped(sent), || Task::new(work).run()))
        });
    }

    /// Has any PE handle `message` as soon as it arrives, whatever is queued there.
    pub(crate) fn send_urgent<M: ActiveMessage>(&self, to: PeId, message: M) {
        if !self.scheduler.world.is_local(to) {
            return self.transmit(to, &message, None);
        }
        let handle = Scheduler::task(move |scheduler| {
            if !M::IS_WORK {
                scheduler.count_as_monitoring();
            }
            message.into_work()();
        });
        self.scheduler.run_next_on(to, handle);
    }

    /// Encodes `message`, and has a PE handle the copy. Only in a simulation is that a PE of this process.
    #[inline(never)]
    #[track_caller]
    pub(crate) fn transmit<M: ActiveMessage>(
        &self,
        to: PeId,
        message: &M,
        options: Option<&Options>,
    ) {
        if self.is_closed.get() {
            return;
        }
        if M::IS_WORK {
            self.scheduler.count_sent();
        }
        let mut frame = Encoder::new(&self.wire, to);
        if let Some(options) = options {
            frame.options(options);
        }
        let id = self.ids.get(TypeId::of::<M>(), || self.handlers.id_of(TypeId::of::<M>()));
        let Some(id) = id else { panic!("{}", M::why_unregistered()) };
        frame.plain(&id);
        message.encode(&mut frame);
        if self.scheduler.world.is_local(to) {
            let options = options.copied().unwrap_or_default();
            self.send_frame_locally(&frame, options, M::IS_SYSTEM || M::IS_RELAY);
        } else {
            let class = options.map_or(TrafficClass::Prompt, Options::traffic_class);
            let class = if M::IS_SYSTEM { TrafficClass::System } else { class };
            frame.transmit(M::IS_PACED.then_some(class));
        }
    }

    /// In a simulation, queues a frame where the message itself would have been. Its payloads are shared.
    #[cold]
    fn send_frame_locally(&self, encoder: &Encoder<'_>, options: Options, is_system: bool) {
        let (mut frame, shared) =
            (Frame::new(self.scheduler.me(), encoder.to_vec()), self.shared_payloads.take());
        let receive = Self::task(move |this| {
            this.shared_payloads.replace(shared);
            this.on_frame(&mut frame);
        });
        if is_system {
            self.scheduler.run_system_on(encoder.to, receive)
        } else {
            self.queue_on(encoder.to, options, receive)
        }
    }

    /// Handles a frame that has arrived, or queues it. One that cannot be read ends the job.
    #[inline(always)]
    pub(crate) fn on_frame(&self, frame: &mut Frame) {
        let (from, mut decoder) = (frame.from, Decoder::new(&self.wire, frame));
        let Ok(id) = decoder.header() else {
            return self.scheduler.fail(format!("an unreadable message came from {from}"));
        };
        let Some(message_type) = self.handlers.get(id) else { return decoder.receive_control(id) };
        if self.held.borrow().is_some() && !message_type.is_start {
            return self.hold(frame);
        }
        self.frame_sender.set(Some(from));
        if let Err(error) = (message_type.receive)(&mut decoder) {
            self.fail_to_read(message_type, &error);
        }
        self.frame_sender.set(None);
    }

    #[cold]
    fn hold(&self, frame: &mut Frame) {
        self.held.borrow_mut().get_or_insert_default().push(std::mem::take(frame));
    }

    #[cold]
    fn fail_to_read(&self, message_type: &MessageType, error: &DecodeError) {
        let subject = error.method().map_or_else(message_type.describe, ToString::to_string);
        self.scheduler.fail(format!("cannot read a message for {subject}: {error}"));
    }

    /// The sender of the frame that is being handled. A message that has moved does not name one.
    pub(crate) fn frame_sender(&self) -> Option<PeId> {
        self.frame_sender.get()
    }

    /// Keeps all frames but the job's [start](ActiveMessage::IS_START) until they are released.
    pub(crate) fn hold_frames(&self) {
        self.held.replace(Some(Vec::new()));
    }

    pub(crate) fn release_frames(&self) {
        for mut frame in self.held.take().into_iter().flatten() {
            self.scheduler.enqueue(Self::task(move |this| this.on_frame(&mut frame)));
        }
    }

    /// Sends no more frames, as the job is over. Destructors may still try to.
    pub(crate) fn close(&self) {
        self.is_closed.set(true);
    }
}
