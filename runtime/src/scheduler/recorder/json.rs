//! A [`Timeline`] in the JSON of the Trace Event Format.
//!
//! It is written by hand, since linking `serde_json` breaks the inference of `==` on numbers in every
//! program that does.

use std::io::Write;
use std::panic::catch_unwind;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;

use super::statistics::EntryPhase;
use super::timeline::{Category, Details, Nanos, Slice, Span, TICK, Timeline, Track};
use crate::scheduler::site::{PackedIndex, Site};
use crate::world::World;

/// Room for the text of a usual event.
const HEAD_BYTES: usize = 160;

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

/// JSON that is being written. It avoids `core::fmt`, which would take most of the time.
#[derive(Default)]
struct Json(Vec<u8>);

impl Json {
    #[inline(always)]
    fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(json.as_ref());
        self
    }

    #[inline]
    fn number(&mut self, number: u64) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// Writes an id, which is a string of hexadecimal digits.
    #[inline]
    fn id(&mut self, id: u64) -> &mut Self {
        let digits: [u8; 16] = std::array::from_fn(|place| {
            b"0123456789abcdef"[(id >> (60 - 4 * place)) as usize % 16]
        });
        self.raw("\"0x").raw(&digits[id.max(1).leading_zeros() as usize / 4..]).raw("\"")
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
    #[inline]
    fn micros(&mut self, nanos: Nanos) -> &mut Self {
        let [a, b, c] = [100, 10, 1].map(|unit| b'0' + (nanos % 1000 / unit % 10) as u8);
        self.number(nanos / 1000).raw([b'.', a, b, c])
    }

    /// Begins an event, and leaves it open after its name, its PE and its `phase`, which is the format's letter for its kind.
    fn begin(&mut self, name: &str, world: &World, pe: PeId, phase: &str) -> &mut Self {
        // Viewers take 0 for the kernel's idle task, and a thread with its process's number for the main one.
        let (pid, tid) = (1 + world.process_of(pe).0, 1 + world.process_count() + pe.0);
        self.raw(",\n{\"name\":").string(name).raw(r#","ph":""#).raw(phase);
        self.raw(r#"","pid":"#).number(pid.into()).raw(r#","tid":"#).number(tid.into())
    }

    fn category(&mut self, category: Category) -> &mut Self {
        self.raw(r#","cat":""#).raw(category.name()).raw("\"")
    }

    fn time(&mut self, time: Nanos) -> &mut Self {
        self.raw(r#","ts":"#).micros(time)
    }

    fn details(&mut self, Details { chare, tag, bytes }: &Details) -> &mut Self {
        // An index is shown by the user's code, whose panic must not unwind the supervisor.
        let name = |site: Site| catch_unwind(|| site.chare()).unwrap_or(site.method.chare.into());
        let texts = [("chare", chare.map(name)), ("tag", tag.as_ref().map(ToString::to_string))];
        let mut separator = "";
        self.raw(r#","args":{"#);
        for (key, text) in texts.iter().filter_map(|(key, text)| Some((key, text.as_ref()?))) {
            self.raw(std::mem::replace(&mut separator, ",")).string(key).raw(":").string(text);
        }
        if let &Some(bytes) = bytes {
            self.raw(separator).raw(r#""bytes":"#).number(bytes as u64);
        }
        self.raw("}")
    }
}

/// Writes one timeline. The fields that many events have in common are written once, as a *head* for each of those.
struct Writer {
    json: Json,
    world: World,
    /// The last id of an arrow or a track. Each event has one, which is unique in the job.
    id: u64,
    /// The heads of the arrows from each PE, and that of their ends.
    arrow_starts: FxHashMap<PeId, Json>,
    arrow_end: Json,
}

impl Writer {
    fn head(&self, category: Category, name: &str, phase: &str, details: &Details) -> Json {
        let mut head = Json(Vec::with_capacity(HEAD_BYTES));
        head.begin(name, &self.world, self.world.me(), phase).category(category).details(details);
        head
    }

    fn slice(&mut self, head: &Json, Span { began, ended, cause }: Span) {
        let Self { json, world, id, arrow_starts, arrow_end } = self;
        json.raw(&head.0).time(began).raw(r#","dur":"#).micros(ended - began).raw("}");
        *id += 1;
        // The receiver writes both ends, so that a broadcast has an arrow for each. Hosts' clocks can differ by more than a message takes.
        if let Some(from) = cause.filter(|from| from.nanos.get() < began + TICK) {
            let start = arrow_starts.entry(from.pe).or_insert_with(|| arrow(world, from.pe, "s"));
            json.raw(&start.0).time(from.nanos.get()).raw(r#","id":"#).id(*id).raw("}");
            // `bp` binds the end to the slice that it is in, and not to the next.
            json.raw(&arrow_end.0).time(began + TICK).raw(r#","bp":"e","id":"#).id(*id).raw("}");
        }
    }

    fn runs(&mut self, runs: impl Iterator<Item = (Site, Span, EntryPhase)>) {
        let mut heads = FxHashMap::<(usize, PackedIndex, EntryPhase), Json>::default();
        for (site, span, phase) in runs {
            let key = (std::ptr::from_ref(site.method).addr(), site.index, phase);
            let head = heads.entry(key).or_insert_with(|| {
                self.head(Category::Entry, &phase.name(site.method), "X", &Details::of_chare(site))
            });
            self.slice(head, span);
        }
    }

    fn other(&mut self, Slice { category, name, span, details, track }: &Slice) {
        if let Track::Pe = track {
            return self.slice(&self.head(*category, name, "X", details), *span);
        }
        self.id += 1;
        for (phase, time, details) in
            [("b", span.began, details), ("e", span.ended, &Details::default())]
        {
            let head = self.head(*category, name, phase, details);
            // Only a local id puts the track with its process.
            self.json.raw(&head.0).time(time).raw(r#","id2":{"local":"#).id(self.id).raw("}}");
        }
    }
}

/// The head of one end of an arrow.
fn arrow(world: &World, pe: PeId, phase: &str) -> Json {
    let mut head = Json::default();
    head.begin("message", world, pe, phase).category(Category::Message);
    head
}

impl Timeline {
    /// The events that name the PE and its process, each after a comma.
    pub(super) fn names_to_json(&self) -> Vec<u8> {
        let (world, mut json) = (&self.world, Json::default());
        for (event, name) in
            [("process_name", world.process().to_string()), ("thread_name", world.me().to_string())]
        {
            json.begin(event, world, world.me(), "M").time(0);
            json.raw(r#","args":{"name":"#).string(&name).raw("}}");
        }
        json.0
    }

    /// The events, each after a comma.
    pub(super) fn to_json(&self) -> Vec<u8> {
        let (world, me) = (self.world, self.world.me());
        let mut writer = Writer {
            json: Json(Vec::with_capacity((3 * self.runs.len() + self.sends.len()) * HEAD_BYTES)),
            world,
            id: u64::from(me.0) << 40 | self.earlier,
            arrow_starts: FxHashMap::default(),
            arrow_end: arrow(&world, me, "f"),
        };
        let regular = self.runs.iter().map(|&(site, span)| (site, span, EntryPhase::Regular));
        writer.runs(regular.chain(self.phases.iter().copied()));
        let [send, idle] = [(Category::Message, "send"), (Category::Idle, "idle")]
            .map(|(category, name)| writer.head(category, name, "X", &Details::default()));
        self.sends.iter().for_each(|&time| writer.slice(&send, Span::of_mark(time)));
        self.idle.iter().for_each(|&[began, ended]| writer.slice(&idle, Span::new(began, ended)));
        self.slices.iter().for_each(|slice| writer.other(slice));
        writer.json.0
    }
}
