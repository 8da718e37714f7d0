//! A [`Timeline`] in the JSON of the Trace Event Format.
//!
//! It is written by hand, since linking `serde_json` breaks the inference of `==` on numbers in every
//! program that does.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::Write as _;
use std::panic::catch_unwind;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;

use super::statistics::EntryPhase;
use super::timeline::{Category, Details, Nanos, Slice, Span, TICK, Timeline, Track};
use crate::scheduler::site::{PackedIndex, Site};
use crate::world::World;

/// Room for the text of a usual event.
const EVENT_BYTES: usize = 160;
/// The most [`Prefixes`] that are kept, which is a few for each of some thousand chares.
const MOST_PREFIXES: usize = 16 << 10;

/// The two digits of each byte.
static HEXADECIMAL: [[u8; 2]; 256] = {
    let (digits, mut pairs, mut byte) = (b"0123456789abcdef", [[0; 2]; 256], 0);
    while byte < 256 {
        pairs[byte] = [digits[byte / 16], digits[byte % 16]];
        byte += 1;
    }
    pairs
};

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
        let count = id.max(1).ilog2() / 4 + 1;
        let pairs =
            (id << (64 - 4 * count)).to_be_bytes().map(|byte| HEXADECIMAL[usize::from(byte)]);
        // A copy of fixed size needs no call.
        self.raw("\"0x").raw(pairs.as_flattened());
        self.0.truncate(self.0.len() - 16 + count as usize);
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

    #[inline(always)]
    fn time(&mut self, time: Nanos) -> &mut Self {
        self.raw(r#","ts":"#).micros(time)
    }

    /// Writes what an event has in common with others of its kind and chare, and leaves it open within its `args`.
    fn prefix(
        &mut self,
        world: &World,
        category: Category,
        name: &str,
        phase: &str,
        chare: Option<Site>,
    ) -> &mut Self {
        self.begin(name, world, world.me(), phase).category(category).raw(r#","args":{"#);
        if let Some(site) = chare {
            // An index is shown by the user's code, whose panic must not unwind the supervisor.
            let name = catch_unwind(|| site.chare()).unwrap_or(site.method.chare.into());
            self.raw(r#""chare":"#).string(&name);
        }
        self
    }

    /// Begins a member of the object that is open.
    #[inline(always)]
    fn key(&mut self, key: &str) -> &mut Self {
        if self.0.last() != Some(&b'{') {
            self.raw(",");
        }
        self.raw("\"").raw(key).raw("\":")
    }
}

/// What tells one [prefix](Json::prefix) from another.
#[derive(PartialEq, Eq, Hash)]
struct PrefixKey {
    pe: PeId,
    category: Category,
    name: [usize; 2],
    chare: Option<(usize, PackedIndex)>,
}

/// A text's address and length, which are quicker to compare than its bytes.
fn identity(text: &'static str) -> [usize; 2] {
    [text.as_ptr().addr(), text.len()]
}

impl PrefixKey {
    #[inline(always)]
    fn new(pe: PeId, category: Category, name: [usize; 2], chare: Option<Site>) -> Self {
        let chare = chare.map(|site| (std::ptr::from_ref(site.method).addr(), site.index));
        Self { pe, category, name, chare }
    }
}

/// The [prefixes](Json::prefix) of a process's latest slices. Making one takes ten times as long as the rest of its event.
#[derive(Default)]
pub(super) struct Prefixes(FxHashMap<PrefixKey, Json>);

impl Prefixes {
    #[inline(always)]
    fn get(&mut self, key: PrefixKey, make: impl FnOnce(&mut Json) -> &mut Json) -> &[u8] {
        if self.0.len() >= MOST_PREFIXES {
            self.0.clear();
        }
        let new = || {
            let mut prefix = Json(Vec::with_capacity(EVENT_BYTES));
            make(&mut prefix);
            prefix
        };
        &self.0.entry(key).or_insert_with(new).0
    }
}

/// Writes one timeline.
struct Writer<'a> {
    json: Json,
    world: World,
    prefixes: &'a mut Prefixes,
    /// The last id of an arrow or a track. Each event has one, which is unique in the job.
    id: u64,
    /// The beginnings of the events for arrows from each PE, and that for their ends.
    arrow_starts: FxHashMap<PeId, Json>,
    arrow_end: Json,
    /// Room for the text of a tag.
    text: String,
}

impl Writer<'_> {
    /// Ends the event of a slice, whose `args` are open, and adds its arrow.
    fn end_slice(&mut self, Span { began, ended, cause }: Span) {
        let Self { json, world, id, arrow_starts, arrow_end, .. } = self;
        json.raw("}").time(began).raw(r#","dur":"#).micros(ended - began).raw("}");
        *id += 1;
        // The receiver writes both ends, so that a broadcast has an arrow for each. Hosts' clocks can differ by more than a message takes.
        if let Some(from) = cause.filter(|from| from.nanos.get() < began + TICK) {
            let start = arrow_starts.entry(from.pe).or_insert_with(|| arrow(world, from.pe, "s"));
            json.raw(&start.0).time(from.nanos.get()).raw(r#","id":"#).id(*id).raw("}");
            // `bp` binds the end to the slice that it is in, and not to the next.
            json.raw(&arrow_end.0).time(began + TICK).raw(r#","bp":"e","id":"#).id(*id).raw("}");
        }
    }

    fn run(&mut self, site: Site, span: Span, phase: EntryPhase) {
        // No text has the address 0, so these differ from any block's identity.
        let part = match phase {
            EntryPhase::Regular => [0, 0],
            EntryPhase::Post => [0, 1],
            EntryPhase::Serial(block) => identity(block),
        };
        let (world, category) = (&self.world, Category::Entry);
        let key = PrefixKey::new(world.me(), category, part, Some(site));
        self.json.raw(self.prefixes.get(key, |prefix| {
            prefix.prefix(world, category, &phase.name(site.method), "X", Some(site))
        }));
        self.end_slice(span);
    }

    /// Writes slices that differ only in their times.
    fn uniform_slices(
        &mut self,
        category: Category,
        name: &str,
        spans: impl Iterator<Item = Span>,
    ) {
        let mut prefix = Json::default();
        prefix.prefix(&self.world, category, name, "X", None);
        for span in spans {
            self.json.raw(&prefix.0);
            self.end_slice(span);
        }
    }

    fn slice(&mut self, &Slice { category, ref name, span, ref details, track }: &Slice) {
        let (world, chare) = (&self.world, details.chare);
        match (track, name) {
            (Track::Pe, &Cow::Borrowed(name)) => {
                let key = PrefixKey::new(world.me(), category, identity(name), chare);
                self.json.raw(
                    self.prefixes
                        .get(key, |prefix| prefix.prefix(world, category, name, "X", chare)),
                )
            }
            (Track::Pe, Cow::Owned(name)) => self.json.prefix(world, category, name, "X", chare),
            (Track::Own, name) => self.json.prefix(world, category, name, "b", chare),
        };
        self.tag_and_bytes(details);
        if let Track::Pe = track {
            return self.end_slice(span);
        }
        self.id += 1;
        self.end_on_own_track(span.began);
        self.json.prefix(&self.world, category, name, "e", None);
        self.end_on_own_track(span.ended);
    }

    fn tag_and_bytes(&mut self, details: &Details) {
        if let Some(tag) = details.tag {
            self.text.clear();
            _ = write!(self.text, "{tag}");
            self.json.key("tag").string(&self.text);
        }
        if let Some(bytes) = details.bytes {
            self.json.key("bytes").number(bytes as u64);
        }
    }

    /// Ends an event, whose `args` are open, on the track of the last id.
    fn end_on_own_track(&mut self, time: Nanos) {
        // Only a local id puts the track with its process.
        self.json.raw("}").time(time).raw(r#","id2":{"local":"#).id(self.id).raw("}}");
    }
}

/// The beginning of the event for one end of an arrow.
fn arrow(world: &World, pe: PeId, phase: &str) -> Json {
    let mut prefix = Json::default();
    prefix.begin("message", world, pe, phase).category(Category::Message);
    prefix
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
    pub(super) fn to_json(&self, prefixes: &mut Prefixes) -> Vec<u8> {
        let (world, me) = (self.world, self.world.me());
        let mut writer = Writer {
            json: Json(Vec::with_capacity((2 * self.runs.len() + self.len()) * EVENT_BYTES)),
            world,
            prefixes,
            id: u64::from(me.0) << 40 | self.earlier,
            arrow_starts: FxHashMap::default(),
            arrow_end: arrow(&world, me, "f"),
            text: String::new(),
        };
        self.runs.iter().for_each(|&(site, span)| writer.run(site, span, EntryPhase::Regular));
        self.phases.iter().for_each(|&(site, span, phase)| writer.run(site, span, phase));
        writer.uniform_slices(
            Category::Message,
            "send",
            self.sends.iter().copied().map(Span::of_mark),
        );
        let idle = self.idle.iter().map(|&[began, ended]| Span::new(began, ended));
        writer.uniform_slices(Category::Idle, "idle", idle);
        self.slices.iter().for_each(|slice| writer.slice(slice));
        writer.json.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_prefixes_are_kept_and_each_is_its_own() {
        let mut prefixes = Prefixes::default();
        for number in (0..=MOST_PREFIXES).chain([0, MOST_PREFIXES]) {
            let key = PrefixKey::new(PeId(0), Category::User, [0, number], None);
            assert_eq!(
                prefixes.get(key, |it| it.number(number as u64)),
                number.to_string().as_bytes()
            );
        }
        assert_eq!(prefixes.0.len(), 2);
    }

    #[test]
    fn an_id_has_just_its_digits() {
        for id in [0, 1, 0xf, 0x10, 0xabc, 3 << 40 | 9, u64::MAX] {
            assert_eq!(Json::default().id(id).0, format!("\"{id:#x}\"").as_bytes());
        }
    }
}
