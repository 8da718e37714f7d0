//! Everything that can wait on a PE.

use crate::matching::{Listing, Tag};
use crate::model::letter::options::Refnum;
use crate::model::pe::Pe;
use crate::model::place::address::CollectionId;
use crate::model::sdag::Waiting;
use crate::scheduler::{MethodInfo, Site};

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
    Homeless {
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
pub(super) fn all_on(pe: &Pe) -> Vec<(Site, Wait)> {
    let mut waits = Vec::new();
    let post = |listing: &Listing| (listing.site, Wait::Post { tag: listing.tag });
    pe.matcher
        .transfers
        .visit_matches(|site, buffer, tag| waits.push((site, Wait::Match { buffer, tag })));
    pe.matcher.visit_posts(|listing| waits.push(post(listing)));
    pe.replies.visit(|site, source| waits.push((site, Wait::Reply { source })));
    pe.tasks.visit_unexplained(|site| waits.push((site, Wait::Future)));
    pe.sections.visit(pe, |site| waits.push((site, Wait::SectionReduction)));
    pe.whereabouts.visit_held(|key, site| {
        waits.push((site, Wait::Homeless { was_destroyed: pe.whereabouts.was_destroyed(key) }));
    });
    for collection in pe.directory.collections() {
        let gathering = collection.gathering.borrow();
        waits.extend(
            gathering.latest.filter(|_| !gathering.is_allowed).map(|site| (site, Wait::Insertions)),
        );
    }

    pe.directory.visit(|tenant| {
        let seat = tenant.seat();
        seat.tags.visit_posts(|listing| waits.push(post(listing)));
        if let Some(number) = seat.collection.as_ref().and_then(|it| it.next_reduction_of(seat)) {
            waits.push((
                seat.site(),
                Wait::Contribution { collection: seat.key.collection, number },
            ));
        }
        let Some(sdag) = seat.extras_if_any().and_then(|extras| extras.sdag.get()) else { return };
        sdag.visit(seat, &mut |waiting| {
            waits.push(match waiting {
                Waiting::When { site, declared, trigger, refnum } => {
                    (site, Wait::When { trigger, declared, refnum })
                }
                Waiting::Message { trigger, refnum } => {
                    (seat.site_of(trigger), Wait::Unclaimed { refnum })
                }
            });
        });
    });
    waits
}
