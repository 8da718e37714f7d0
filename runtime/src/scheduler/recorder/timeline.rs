//! One PE's events, in the JSON of the Trace Event Format.
//!
//! It is written by hand, since linking `serde_json` breaks the inference of `==` on numbers in every
//! program that does.

use std::fmt::Write;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use charmeuse_net::PeId;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::scheduler::site::Site;
use crate::world::World;

/// An arrow must begin and end inside a slice, and a viewer may round a time by a nanosecond.
pub(super) const TICK: Duration = Duration::from_nanos(2);

/// The start of an arrow in a trace: where and when something was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pe: PeId,
    nanos: NonZeroU64,
}

impl Stamp {
    pub(super) fn new(pe: PeId, time: Duration) -> Self {
        Self { pe, nanos: NonZeroU64::new(time.as_nanos() as u64).unwrap_or(NonZeroU64::MIN) }
    }

    fn time(self) -> Duration {
        Duration::from_nanos(self.nanos.get())
    }
}

/// What an event is, for viewers that filter by that.
#[derive(Clone, Copy)]
pub(crate) enum Category {
    Entry,
    Idle,
    Message,
    Posting,
    Transfer,
    Migration,
    Reduction,
    User,
}

impl Category {
    fn name(self) -> &'static str {
        match self {
            Self::Entry => "entry",
            Self::Idle => "idle",
            Self::Message => "message",
            Self::Posting => "posting",
            Self::Transfer => "transfer",
            Self::Migration => "migration",
            Self::Reduction => "reduction",
            Self::User => "user",
        }
    }
}

/// What a viewer shows of a selected slice.
#[derive(Default)]
pub(crate) struct Details {
    pub(crate) chare: Option<String>,
    pub(crate) tag: Option<String>,
    pub(crate) bytes: Option<usize>,
}

impl Details {
    pub(crate) fn of_chare(site: Site) -> Self {
        Self { chare: Some(site.chare()), ..Self::default() }
    }
}

/// Writes the fields of one event. It avoids `core::fmt`, which would take most of the time of a traced message.
struct Event<'a>(MutexGuard<'a, String>);

impl Event<'_> {
    #[inline(always)]
    fn raw(&mut self, json: &str) -> &mut Self {
        self.0.push_str(json);
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// Writes an id, which is a string of hexadecimal digits.
    fn id(&mut self, id: u64) -> &mut Self {
        self.raw("\"0x");
        let digits = (0..=id.max(1).ilog2() / 4).rev().map(|place| (id >> (4 * place)) as u32 % 16);
        self.0.extend(digits.filter_map(|digit| char::from_digit(digit, 16)));
        self.raw("\"")
    }

    fn string(&mut self, mut text: &str) -> &mut Self {
        self.raw("\"");
        while let Some(at) = text.bytes().position(|it| matches!(it, b'"' | b'\\' | ..b' ')) {
            _ = write!(self.0, "{}\\u{:04x}", &text[..at], text.as_bytes()[at]);
            text = &text[at + 1..];
        }
        self.raw(text).raw("\"")
    }

    /// Writes a time in microseconds, the unit of the format.
    fn micros(&mut self, nanos: u64) -> &mut Self {
        self.number(nanos / 1000).raw(".");
        self.0.extend([100, 10, 1].map(|unit| char::from(b'0' + (nanos / unit % 10) as u8)));
        self
    }

    fn category(&mut self, category: Category) -> &mut Self {
        self.raw(r#","cat":""#).raw(category.name()).raw("\"")
    }

    fn details(&mut self, Details { chare, tag, bytes }: &Details) -> &mut Self {
        self.raw(r#","args":{"#);
        let mut separator = "";
        for (key, text) in [(r#""chare":"#, chare), (r#""tag":"#, tag)] {
            if let Some(text) = text {
                self.raw(std::mem::replace(&mut separator, ",")).raw(key).string(text);
            }
        }
        if let &Some(bytes) = bytes {
            self.raw(separator).raw(r#""bytes":"#).number(bytes as u64);
        }
        self.raw("}")
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        self.raw("}");
    }
}

/// The events that one PE has recorded, as text.
pub(super) struct Timeline {
    world: World,
    ids: u64,
    /// The events in JSON, each after a comma.
    pub(super) text: Arc<Mutex<String>>,
}

impl Timeline {
    pub(super) fn new(world: World) -> Self {
        let me = world.me();
        let this = Self { world, ids: 0, text: Arc::default() };
        for (event, name) in
            [("process_name", world.process().to_string()), ("thread_name", me.to_string())]
        {
            this.event(event, this.here(Duration::ZERO), "M")
                .raw(r#","args":{"name":"#)
                .string(&name)
                .raw("}");
        }
        this
    }

    fn here(&self, time: Duration) -> Stamp {
        Stamp::new(self.world.me(), time)
    }

    /// An id for an arrow or a track, which is unique in the job.
    fn new_id(&mut self) -> u64 {
        self.ids += 1;
        u64::from(self.world.me().0) << 40 | self.ids
    }

    /// Begins an event, which ends when the result is dropped. `phase` is the format's letter for its kind.
    #[inline(always)]
    fn event(&self, name: &str, at: Stamp, phase: &str) -> Event<'_> {
        // Viewers take 0 for the kernel's idle task, and a thread with its process's number for the main one.
        let pid = 1 + self.world.process_of(at.pe).0;
        let tid = 1 + self.world.process_count() + at.pe.0;
        let mut event = Event(self.text.lock());
        event.raw(",\n{\"name\":").string(name).raw(r#","ts":"#).micros(at.nanos.get());
        event.raw(r#","pid":"#).number(pid.into()).raw(r#","tid":"#).number(tid.into());
        event.raw(r#","ph":""#).raw(phase).raw("\"");
        event
    }

    pub(super) fn slice(&mut self, cat: Category, name: &str, span: [Duration; 2], args: &Details) {
        let length = (span[1] - span[0]).as_nanos() as u64;
        self.event(name, self.here(span[0]), "X")
            .raw(r#","dur":"#)
            .micros(length)
            .category(cat)
            .details(args);
    }

    /// A slice that others may overlap, on a track of its own.
    pub(super) fn aside(&mut self, cat: Category, name: &str, span: [Duration; 2], args: &Details) {
        // Only a local id puts the track with its process.
        let id = format!(r#","id2":{{"local":"{:#x}"}}"#, self.new_id());
        self.event(name, self.here(span[0]), "b").raw(&id).category(cat).details(args);
        self.event(name, self.here(span[1]), "e").raw(&id).category(cat);
    }

    /// The receiver writes both ends, so that a broadcast has an arrow for each.
    pub(super) fn arrow(&mut self, from: Stamp, to: Duration) {
        // Hosts' clocks can differ by more than a message takes.
        if from.time() >= to {
            return;
        }
        let id = self.new_id();
        // `bp` binds the end to the slice that it is in, and not to the next.
        for (at, phase, rest) in
            [(from, "s", r#","id":"#), (self.here(to), "f", r#","bp":"e","id":"#)]
        {
            self.event("message", at, phase).raw(rest).id(id).category(Category::Message);
        }
    }
}
