//! What matching tells a recorder.

use charmeuse_memory::Sink;

use super::device_copy::AfterTransfer;
use super::tag::Tag;
use crate::message::Payload;
use crate::scheduler::recorder::{Category, Details, Recorder};
use crate::scheduler::{PeLocal, Scheduler, Site};

fn details(site: Site, tag: Option<Tag>, bytes: usize) -> Details {
    Details { tag: tag.map(Tag::to_lazy_text), bytes: Some(bytes), ..Details::of_chare(site) }
}

#[cold]
pub(super) fn post(recorder: &Recorder, site: Site, tag: Tag, sink: &Sink) {
    recorder.mark(Category::Posting, "post", || details(site, Some(tag), sink.byte_capacity()));
}

#[cold]
pub(super) fn matched(recorder: &Recorder, site: Site, tag: Tag, payload: Option<&Payload>) {
    let bytes = payload.map_or(0, Payload::byte_len);
    recorder.mark(Category::Posting, "match", || details(site, Some(tag), bytes));
}

/// As [`Payload::copy_to`].
#[cold]
pub(super) fn copy(
    recorder: &Recorder,
    site: Site,
    tag: Option<Tag>,
    from: &Payload,
    to: &mut Sink,
) {
    recorder.begin(None);
    from.copy_to(to);
    recorder.end(Category::Transfer, "copy", || details(site, tag, to.byte_len()));
}

/// Has the end of a transfer that starts now recorded too.
#[cold]
pub(super) fn fetch(
    recorder: &Recorder,
    site: Site,
    tag: Option<Tag>,
    then: AfterTransfer,
) -> AfterTransfer {
    let began = recorder.now();
    Box::new(move |sink| {
        Scheduler::with(|scheduler| {
            if let Some(recorder) = scheduler.recorder() {
                recorder.aside(Category::Transfer, "fetch", began, || {
                    details(site, tag, sink.byte_len())
                });
            }
        });
        then(sink);
    })
}
