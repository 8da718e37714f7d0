//! Letters between PEs: their kinds, their numbering, and their encoding between processes.

pub(crate) mod checked;
pub(crate) mod codec;
pub(crate) mod lending;
pub(crate) mod options;
pub(crate) mod parcel;
pub(crate) mod pull;
pub(crate) mod registry;
pub(crate) mod type_hash;
pub(crate) mod wire;

use options::Options;
use registry::LetterId;
use wire::{Decoder, Encoder};

use crate::model::pe::Pe;
use crate::provider::PeId;

/// Something that one PE tells another.
pub(crate) trait Letter: Sized + Send + 'static {
    /// False of the letters that watch the job, which quiescence does not count. They are sent by
    /// [`send_first`](Self::send_first).
    const IS_WORK: bool = true;
    /// Whether flow control may hold it back. If not, it has no payloads.
    const IS_PACED: bool = Self::IS_WORK;

    /// Acts on it, at its destination.
    fn open(self, pe: &Pe);
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>);
    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self>;

    /// Decodes the rest of a frame, and opens it.
    fn open_frame(frame: Decoder<'_>) -> wire::Result<()> {
        frame.open::<Self>()
    }

    /// How reports name it.
    fn describe() -> String {
        std::any::type_name::<Self>().into()
    }

    /// Has any PE open it, later.
    #[inline(always)]
    #[track_caller]
    fn send(self, pe: &Pe, to: PeId) {
        if pe.scheduler.moves_to(to) {
            pe.run_on(to, opening(self));
        } else {
            // A move, so that the other branch can keep the letter in registers.
            let letter = self;
            letter.transmit(pe, to, None);
        }
    }

    /// As [`send`](Self::send), with `options` in force while it is opened.
    #[inline(never)]
    #[track_caller]
    fn send_with(self, pe: &Pe, to: PeId, options: Options) {
        if options.moves_to(pe, to) {
            options.queue_on(pe, to, Pe::task(opening(self)));
        } else {
            self.transmit(pe, to, Some(&options).filter(|options| !options.is_plain()));
        }
    }

    /// Has any PE open it as soon as it arrives, whatever is queued there.
    fn send_first(self, pe: &Pe, to: PeId) {
        if !pe.scheduler.is_near(to) {
            return self.transmit(pe, to, None);
        }
        pe.submit(to, move |pe| {
            if !Self::IS_WORK {
                pe.scheduler.count_as_errand();
            }
            self.open(pe);
        });
    }

    /// Has a PE open a copy. Only in a simulation is that a PE of this process.
    #[inline(never)]
    #[track_caller]
    fn transmit(&self, pe: &Pe, to: PeId, options: Option<&Options>) {
        if Self::IS_WORK {
            pe.scheduler.count_sent();
        }
        let mut frame = Encoder::new(pe, to);
        if let Some(options) = options {
            frame.options(options);
        }
        frame.plain(&LetterId::of::<Self>(pe));
        self.encode(&mut frame);
        frame.send(options.unwrap_or(&Options::default()), Self::IS_PACED);
    }
}

/// One closure type for all the ways that a letter is queued, so that it is compiled once.
#[inline(always)]
pub(crate) fn opening(letter: impl Letter) -> impl FnOnce(&Pe) + Send + 'static {
    move |pe| letter.open(pe)
}

/// Implements a letter's `encode` and `decode` with serde.
macro_rules! encoded_by_serde {
    () => {
        fn encode<'a>(&'a self, frame: &mut $crate::model::letter::wire::Encoder<'a>) {
            frame.value(self);
        }

        fn decode(
            frame: &mut $crate::model::letter::wire::Decoder<'_>,
        ) -> $crate::model::letter::wire::Result<Self> {
            frame.value()
        }
    };
}

pub(crate) use encoded_by_serde;
