//! One PE's events, in the JSON of the Trace Event Format.
//!
//! It is written by hand, since linking `serde_json` breaks the inference of `==` on numbers in every
//! program that does.

use std::fmt::{self, Display, Write};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use charmeuse_net::PeId;
use parking_lot::Mutex;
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

impl Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Entry => r#""cat":"entry""#,
            Self::Idle => r#""cat":"idle""#,
            Self::Message => r#""cat":"message""#,
            Self::Posting => r#""cat":"posting""#,
            Self::Transfer => r#""cat":"transfer""#,
            Self::Migration => r#""cat":"migration""#,
            Self::Reduction => r#""cat":"reduction""#,
            Self::User => r#""cat":"user""#,
        })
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

impl Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        let mut field = |f: &mut fmt::Formatter<'_>, key, value: &dyn Display| {
            write!(f, r#"{}"{key}":{value}"#, std::mem::replace(&mut separator, ","))
        };
        f.write_str(r#""args":{"#)?;
        self.chare.iter().try_for_each(|chare| field(f, "chare", &Quoted(chare)))?;
        self.tag.iter().try_for_each(|tag| field(f, "tag", &Quoted(tag)))?;
        self.bytes.iter().try_for_each(|bytes| field(f, "bytes", bytes))?;
        f.write_str("}")
    }
}

/// Shows text as a JSON string.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut rest, is_special) = (self.0, |c| matches!(c, '"' | '\\' | ..' '));
        f.write_char('"')?;
        while let Some(at) = rest.find(is_special) {
            write!(f, "{}\\u{:04x}", &rest[..at], rest.as_bytes()[at])?;
            rest = &rest[at + 1..];
        }
        write!(f, "{rest}\"")
    }
}

/// Shows a time in microseconds, the unit of the format.
struct Micros(Duration);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0.as_micros() as u64, self.0.subsec_nanos() % 1000)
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
        let mut this = Self { world, ids: 0, text: Arc::default() };
        let (process, start) = (world.process(), this.here(Duration::ZERO));
        this.push("process_name", start, format_args!(r#""ph":"M","args":{{"name":"{process}"}}"#));
        this.push("thread_name", start, format_args!(r#""ph":"M","args":{{"name":"{me}"}}"#));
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

    fn push(&mut self, name: &str, at: Stamp, rest: fmt::Arguments<'_>) {
        // Viewers take 0 for the kernel's idle task, and a thread with its process's number for the main one.
        let pid = 1 + self.world.process_of(at.pe).0;
        let tid = 1 + self.world.process_count() + at.pe.0;
        let (name, time) = (Quoted(name), Micros(at.time()));
        let mut text = self.text.lock();
        text.push_str(",\n");
        _ = write!(text, r#"{{"name":{name},"ts":{time},"pid":{pid},"tid":{tid},{rest}}}"#);
    }

    pub(super) fn slice(&mut self, cat: Category, name: &str, span: [Duration; 2], args: &Details) {
        let length = Micros(span[1] - span[0]);
        let rest = format_args!(r#""ph":"X","dur":{length},{cat},{args}"#);
        self.push(name, self.here(span[0]), rest);
    }

    /// A slice that others may overlap, on a track of its own.
    pub(super) fn aside(&mut self, cat: Category, name: &str, span: [Duration; 2], args: &Details) {
        // Only a local id puts the track with its process.
        let id = format!(r#""id2":{{"local":"{:#x}"}}"#, self.new_id());
        self.push(name, self.here(span[0]), format_args!(r#""ph":"b",{id},{cat},{args}"#));
        self.push(name, self.here(span[1]), format_args!(r#""ph":"e",{id},{cat}"#));
    }

    /// The receiver writes both ends, so that a broadcast has an arrow for each.
    pub(super) fn arrow(&mut self, from: Stamp, to: Duration) {
        // Hosts' clocks can differ by more than a message takes.
        if from.time() < to {
            let (cat, id) = (Category::Message, format!(r#""id":"{:#x}""#, self.new_id()));
            self.push("message", from, format_args!(r#""ph":"s",{id},{cat}"#));
            // `bp` binds it to the slice that it is in, and not to the next.
            self.push("message", self.here(to), format_args!(r#""ph":"f","bp":"e",{id},{cat}"#));
        }
    }
}
