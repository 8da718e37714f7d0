//! A question that one PE asks of many, down a spanning tree, with the answers merged on the way up.
//!
//! ```text
//! root --Ask--> children --Ask--> ...    each PE answers once, now or later
//! root <--Answer-- children <--Answer--  each sends one answer for its subtree
//! ```

use std::any::Any;
use std::cell::{Cell, RefCell};

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::encoding::Param;
use crate::integer::next_serial;
use crate::message::{ActiveMessage, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::trim::Trim;
use crate::world::{Reach, SpanningTree};

/// Something to ask of every PE of a tree.
pub(crate) trait Query: Param {
    /// The part of each PE that answers, and that concludes on the root.
    type Handler: PeLocal;
    type Answer: Param;

    /// As [`ActiveMessage::IS_WORK`].
    const IS_WORK: bool = true;

    /// Runs on each PE, which must [answer](TreeQueries::answer) once.
    fn ask(self, handler: &Self::Handler, id: QueryId);

    fn merge(all: &mut Self::Answer, more: Self::Answer);

    /// Runs on the root.
    fn conclude(self, handler: &Self::Handler, all: Self::Answer);
}

/// Names one asking of a [`Query`], by its root and a count of that PE's queries.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct QueryId(PeId, u64);

/// The active message of a [`Query`], which has to be registered.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) enum QueryMessage<Q: Query> {
    Ask(QueryId, SpanningTree, Q),
    Answer(QueryId, Q::Answer),
}

/// A query that has passed a PE on its way down, and not yet on its way up.
struct Unanswered<Q: Query> {
    query: Q,
    parent: Option<PeId>,
    missing: usize,
    answers: Option<Q::Answer>,
}

part! {
    /// The part of a PE that passes queries down their trees, and the answers up.
    pub(crate) struct TreeQueries {
        uses(scheduler: Scheduler, messenger: Messenger);
        unanswered: RefCell<FxHashMap<QueryId, Box<dyn Any>>>,
        started: Cell<u64>,
    }
}

impl TreeQueries {
    /// Asks every PE of the job.
    pub(crate) fn ask_all<Q: Query>(&self, query: Q) {
        self.ask(SpanningTree::from_here(&self.scheduler.world, Reach::Pes), query);
    }

    /// Asks the PEs of a tree whose root is this PE.
    pub(crate) fn ask<Q: Query>(&self, tree: SpanningTree, query: Q) {
        let id = QueryId(self.scheduler.me(), next_serial(&self.started));
        QueryMessage::Ask(id, tree, query).handle(self);
    }

    pub(crate) fn answer<Q: Query>(&self, id: QueryId, mut answer: Q::Answer) {
        let unanswered = self.unanswered.borrow_mut().remove(&id);
        let Some(mut unanswered) = unanswered.and_then(|it| it.downcast::<Unanswered<Q>>().ok())
        else {
            return self.scheduler.fail("an answer came to no question that was asked");
        };
        unanswered.answers.take().into_iter().for_each(|earlier| Q::merge(&mut answer, earlier));
        unanswered.missing -= 1;
        match (unanswered.missing, unanswered.parent) {
            (0, Some(parent)) => {
                self.messenger.send_urgent(parent, QueryMessage::<Q>::Answer(id, answer))
            }
            (0, None) => Q::Handler::with(|handler| unanswered.query.conclude(handler, answer)),
            _ => {
                unanswered.answers = Some(answer);
                self.unanswered.borrow_mut().insert(id, unanswered);
            }
        }
    }

    pub(crate) fn trim(&self) {
        self.unanswered.borrow_mut().trim();
    }
}

impl<Q: Query> ActiveMessage for QueryMessage<Q> {
    type Handler = TreeQueries;
    const IS_SYSTEM: bool = true;
    const IS_WORK: bool = Q::IS_WORK;

    fn handle(self, queries: &TreeQueries) {
        let (id, tree, query) = match self {
            Self::Ask(id, tree, query) => (id, tree, query),
            Self::Answer(id, answer) => return queries.answer::<Q>(id, answer),
        };
        let Some(neighbours) = tree.neighbours(&queries.scheduler.world) else {
            return queries.scheduler.fail("a question came for a tree that this PE is not in");
        };
        let mut unanswered = Unanswered {
            query: query.clone(),
            parent: neighbours.parent,
            missing: 1,
            answers: None,
        };
        for child in neighbours.children(queries.scheduler.me()) {
            queries.messenger.send_urgent(child, Self::Ask(id, tree.clone(), query.clone()));
            unanswered.missing += 1;
        }
        queries.unanswered.borrow_mut().insert(id, Box::new(unanswered));
        Q::Handler::with(|handler| query.ask(handler, id));
    }

    encoded_by_serde!();
}
