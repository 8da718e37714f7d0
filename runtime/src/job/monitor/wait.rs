//! Everything that can wait on a PE.

use crate::chare::address::ids::CollectionId;
use crate::chare::object::record::SdagWait;
use crate::job::parts::ProgramParts;
use crate::matching::{ListedPost, Tag};
use crate::message::Refnum;
use crate::scheduler::{MethodInfo, Site};

/// What something on a PE waits for.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// A message's parameter, for a post.
    Match {
        buffer: &'static str,
        tag: Tag,
    },
    /// A message, for a `when`.
    Unclaimed {
        refnum: Option<Refnum>,
    },
    /// A message, for its element.
    MissingElement {
        was_destroyed: bool,
    },
    Post {
        tag: Tag,
    },
    /// `declared` is its line, or none in an async entry.
    When {
        trigger: &'static MethodInfo,
        declared: Option<&'static str>,
        refnum: Option<Refnum>,
    },
    Reply {
        source: Option<&'static MethodInfo>,
    },
    /// An async entry, for a future of the user's.
    Future,
    /// A member's next contribution, which is missing only if that reduction has begun anywhere.
    Contribution {
        collection: CollectionId,
        number: u64,
    },
    /// A reduction, for `done_inserting`.
    Insertions,
    SectionReduction,
}

/// All that waits on this PE, with the chare and entry that it belongs to.
pub(super) fn all_in(parts: &ProgramParts) -> Vec<(Site, Wait)> {
    let mut waits = Vec::new();
    let post = |listed: &ListedPost| (listed.site, Wait::Post { tag: listed.tag });
    parts
        .pending
        .visit_matches(|site, buffer, tag| waits.push((site, Wait::Match { buffer, tag })));
    parts.matcher.visit_posts(|listed| waits.push(post(listed)));
    parts.replies.visit(|site, source| waits.push((site, Wait::Reply { source })));
    parts.executor.visit_unexplained(|site| waits.push((site, Wait::Future)));
    parts.sections.visit(|site| waits.push((site, Wait::SectionReduction)));
    parts.locations.visit_held(|_, site, was_destroyed| {
        waits.push((site, Wait::MissingElement { was_destroyed }))
    });
    for collection in parts.directory.collections() {
        let state = parts.reductions.state(&collection);
        waits.extend(
            state
                .latest
                .filter(|_| !state.manager.is_allowed())
                .map(|site| (site, Wait::Insertions)),
        );
    }
    parts.directory.visit(|chare| {
        let record = chare.record();
        record.tags.visit_posts(|listed| waits.push(post(listed)));
        if let Some(number) = parts.reductions.next_of(record) {
            waits.push((
                record.site(),
                Wait::Contribution { collection: record.id.collection, number },
            ));
        }
        let Some(sdag) = record.extras_if_any().and_then(|extras| extras.sdag.get()) else {
            return;
        };
        sdag.visit(record, &mut |waiting| {
            waits.push(match waiting {
                SdagWait::When { site, declared, trigger, refnum } => {
                    (site, Wait::When { trigger, declared, refnum })
                }
                SdagWait::Message { trigger, refnum } => {
                    (record.site_of(trigger), Wait::Unclaimed { refnum })
                }
            });
        });
    });
    waits
}
