//! [`Creations`]: drives the [order of creations](crate::protocol::creation), and opens the PE for messages
//! once the main chares' collections are constructed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use charmeuse_memory::Task;
use serde::{Deserialize, Serialize};

use super::tree_broadcast::{Broadcast, broadcast};
use crate::chare::address::ids::CollectionId;
use crate::chare::object::collection::Collection;
use crate::chare::object::directory::Directory;
use crate::matching::Header;
use crate::message::{Handlers, Messenger};
use crate::protocol::creation::{Creation, CreationId, CreationOrder, Frontier};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::Reach;

part! {
    /// The part of a PE that knows which collections it has created and constructed.
    pub(crate) struct Creations {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory);
        order: RefCell<CreationOrder<Task>> = CreationOrder::new(scheduler.me()).into(),
        /// The main chares' constructors, or their hooks in a restart, are running.
        pub(crate) is_main_running: Cell<bool>,
        /// The creations that open this PE for messages, from when it hears of them until they are constructed.
        opening: RefCell<Option<Frontier>>,
        awaiting_open: RefCell<Vec<Task>>,
        /// The bound arrays that still lack elements somewhere, and the broadcasts that wait for each of their creations.
        incomplete: RefCell<BTreeMap<CollectionId, CreationId>>,
        awaiting_completion: RefCell<BTreeMap<CreationId, Vec<Task>>>,
    }
}

impl Creations {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<Broadcast<JoinCreations>>();
    }

    /// The creations that come before whatever this PE sends next.
    #[inline]
    pub(crate) fn frontier(&self) -> Frontier {
        self.order.borrow_mut().frontier()
    }

    /// As [`CreationOrder::local_frontier`].
    #[inline(always)]
    pub(crate) fn local_frontier(&self) -> Frontier {
        self.order.borrow_mut().local_frontier()
    }

    /// Has what this PE sends from now on come after `frontier` too.
    pub(crate) fn follow(&self, frontier: &Frontier) {
        self.order.borrow_mut().follow(frontier);
    }

    /// Begins a creation by this PE, which every PE must then [construct](Self::construct).
    pub(crate) fn create(&self) -> Creation {
        self.order.borrow_mut().create()
    }

    /// Whether all of `frontier` has been constructed here.
    #[inline(always)]
    pub(crate) fn has_constructed(&self, frontier: &Frontier) -> bool {
        frontier.is_empty() || self.order.borrow().missing(frontier).is_none()
    }

    /// Queues `retry` when one more of `frontier` has been constructed here, or at once if all have.
    pub(crate) fn wait_for(&self, frontier: &Frontier, retry: Task) {
        let mut order = self.order.borrow_mut();
        match order.missing(frontier) {
            Some(missing) => order.wait_for(missing, retry),
            None => self.scheduler.enqueue_system(retry),
        }
    }

    /// Calls `work` once all of `frontier` has been constructed here: at once, if it has.
    #[inline]
    pub(crate) fn after<P: PeLocal>(
        &self,
        frontier: &Frontier,
        part: &P,
        work: impl FnOnce(&P) + Send + 'static,
    ) {
        if self.has_constructed(frontier) {
            work(part)
        } else {
            self.hold(frontier.clone(), Task::new(move || P::with(work)))
        }
    }

    #[cold]
    fn hold(&self, frontier: Frontier, task: Task) {
        if self.has_constructed(&frontier) {
            return task.run();
        }
        self.wait_for(&frontier.clone(), Self::task(move |this| this.hold(frontier, task)));
    }

    /// Counts a creation as constructed. This comes before the constructors, so that what they create follows it.
    pub(crate) fn construct(&self, creation: &Creation) {
        let released = self.order.borrow_mut().construct(creation);
        self.scheduler.enqueue_all_system(released);

        self.open_if_due();
        if self.order.borrow().should_join() {
            self.scheduler.postpone(Self::task(Self::join));
        }
    }

    fn join(&self) {
        if self.order.borrow().should_join() {
            broadcast(&self.messenger, Reach::Pes, JoinCreations(self.create()), ());
        }
    }

    /// Lets messages be delivered once all of `frontier` has been constructed here.
    pub(crate) fn open_after(&self, frontier: &Frontier) {
        self.opening.replace(Some(frontier.clone()));
        self.open_if_due();
    }

    fn open_if_due(&self) {
        if self.opening.borrow_mut().take_if(|frontier| self.has_constructed(frontier)).is_some() {
            self.directory.is_open.set(true);
            self.scheduler.enqueue_all_system(self.awaiting_open.take());
        }
    }

    /// Whether this PE may deliver messages to the chares of `collection` yet.
    pub(crate) fn is_open_for(&self, collection: CollectionId) -> bool {
        self.directory.is_open.get()
            && (collection.is_singletons() || !self.directory.collection(collection).is_awaited())
    }

    /// Queues `retry` when this PE, which is not [open for](Self::is_open_for) `collection`, may be.
    pub(crate) fn wait_until_open(&self, collection: CollectionId, retry: Task) {
        if self.directory.is_open.get() {
            self.directory.collection(collection).when_created(&self.scheduler, retry);
        } else {
            self.awaiting_open.borrow_mut().push(retry);
        }
    }

    /// Holds back the broadcasts to a bound array that has just been constructed here, and those that
    /// follow its creation, until it [is complete](Self::set_complete).
    pub(crate) fn set_incomplete(&self, array: CollectionId, creation: CreationId) {
        self.order.borrow_mut().set_incomplete(creation);
        self.incomplete.borrow_mut().insert(array, creation);
    }

    pub(crate) fn set_complete(&self, array: CollectionId) {
        if let Some(creation) = self.incomplete.borrow_mut().remove(&array) {
            self.order.borrow_mut().set_complete(creation);
            let held = self.awaiting_completion.borrow_mut().remove(&creation);
            self.scheduler.enqueue_all_system(held.unwrap_or_default());
        }
    }

    /// Whether a broadcast to `target` that comes after `frontier` may be delivered here now.
    pub(crate) fn admits_broadcast(&self, target: &Collection, frontier: &Frontier) -> bool {
        self.directory.is_open.get()
            && target.is_created()
            && self.has_constructed(frontier)
            && self.incomplete_before(target.id, frontier).is_none()
    }

    /// Queues `retry` when a broadcast that is not [admitted](Self::admits_broadcast) may be.
    pub(crate) fn hold_broadcast(&self, target: &Collection, frontier: &Frontier, retry: Task) {
        if !self.is_open_for(target.id) {
            return self.wait_until_open(target.id, retry);
        }
        match self.incomplete_before(target.id, frontier) {
            Some(creation) => {
                self.awaiting_completion.borrow_mut().entry(creation).or_default().push(retry)
            }
            None => self.wait_for(frontier, retry),
        }
    }

    /// The creation of an incomplete array that is `target`, or that `after` follows.
    fn incomplete_before(&self, target: CollectionId, after: &Frontier) -> Option<CreationId> {
        let own = self.incomplete.borrow().get(&target).copied();
        own.or_else(|| self.order.borrow().incomplete_before(after))
    }
}

/// A creation of nothing, which takes the place of many in every PE's frontier.
#[derive(Clone, Serialize, Deserialize)]
struct JoinCreations(Creation);

impl Header<()> for JoinCreations {
    type Handler = Creations;
    const IS_SYSTEM: bool = true;

    fn handle(self, creations: &Creations, (): ()) {
        creations
            .after(&self.0.after.clone(), creations, move |creations| creations.construct(&self.0));
    }
}
