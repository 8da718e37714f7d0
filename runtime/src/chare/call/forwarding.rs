//! [`Forwarding`]: drives the [forwarding](crate::protocol::forwarding) of calls that keep missing their element.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::ChareId;
use crate::chare::location::Locations;
use crate::chare::object::directory::Directory;
use crate::message::{ActiveMessage, Handlers, Messenger, Options, encoded_by_serde};
use crate::protocol::forwarding::ForwardingQueue;
use crate::protocol::location::Route;
use crate::scheduler::{PeLocal, Priority, Scheduler, part};

/// How often a call has not found its chare.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Misses(u8);

impl Misses {
    /// One move can cost a call this many: it is kept and passed on, both by the old PE and by the home.
    const OF_ONE_MOVE: u8 = 4;
    /// Marks a call that was sent in a window.
    pub(super) const IN_WINDOW: Self = Self(u8::MAX);

    pub(super) fn add_one(&mut self) {
        self.0 = self.0.saturating_add(1);
    }

    /// Whether the call has missed more often than one move explains, and so is to wait at the home for a window.
    pub(super) fn are_many(self) -> bool {
        self.0 > Self::OF_ONE_MOVE
    }
}

/// Sends a call to the PE that it is given.
type Forward = Box<dyn FnOnce(PeId)>;

/// Names a queue. Expedited, urgent, normal and unhurried calls have one each, so that none waits for a lesser one's echo.
/// The two orderings compare a call's priority with the expedited and with the normal one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueueId(ChareId, Ordering, Ordering);

impl QueueId {
    fn new(element: ChareId, priority: Priority) -> Self {
        Self(element, priority.cmp(&Priority::EXPEDITED), priority.cmp(&Priority::NORMAL))
    }
}

part! {
    /// The part of a home that keeps the calls which keep missing their element.
    pub(crate) struct Forwarding {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, locations: Locations);
        /// Each has an echo on its way, or waits for its element to arrive somewhere.
        queues: RefCell<BTreeMap<QueueId, ForwardingQueue<Priority, Forward>>>,
    }
}

impl Forwarding {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<Echo>();
    }

    /// Has `forward` send a call on when its turn has come.
    pub(super) fn add(
        &self,
        element: ChareId,
        priority: Priority,
        misses: Misses,
        forward: Forward,
    ) {
        let (id, mut queues) = (QueueId::new(element, priority), self.queues.borrow_mut());
        let is_new = !queues.contains_key(&id);
        let queue = queues.entry(id).or_default();
        queue.push(priority, forward);
        if misses == Misses::IN_WINDOW {
            queue.on_miss();
        }
        drop(queues);
        if is_new {
            self.send_window(id);
        }
    }

    fn send_window(&self, id @ QueueId(element, ..): QueueId) {
        let home = self.scheduler.me();
        let host = match self.locations.route(element) {
            Ok(Route::Forward(host)) => host,
            Ok(Route::Expected) => {
                return self.locations.hold(
                    element,
                    None,
                    Self::task(move |this| this.send_window(id)),
                );
            }
            // The element is here, or else the calls are dealt with as any for an element that is missing.
            Ok(Route::Vacant) | Err(_) => home,
        };
        let window = self
            .queues
            .borrow_mut()
            .get_mut(&id)
            .map(ForwardingQueue::take_window)
            .unwrap_or_default();
        let Some(&(priority, _)) = window.last() else {
            return drop(self.queues.borrow_mut().remove(&id));
        };
        window.into_iter().for_each(|(_, forward)| forward(host));
        self.send(host, Echo { element, priority, leg: Leg::Out { home } });
    }

    fn send(&self, to: PeId, echo: Echo) {
        let options = Options { priority: echo.priority, ..Options::default() };
        self.messenger.send_with(to, echo, options);
    }
}

/// Follows a window to its host, at the priority of its last call, and comes back.
#[derive(Serialize, Deserialize)]
struct Echo {
    element: ChareId,
    priority: Priority,
    leg: Leg,
}

/// Which way an [`Echo`] is going.
#[derive(Serialize, Deserialize)]
enum Leg {
    Out { home: PeId },
    Back { has_found: bool },
}

impl ActiveMessage for Echo {
    type Handler = Forwarding;

    fn handle(self, forwarding: &Forwarding) {
        match self.leg {
            Leg::Out { home } => {
                let has_found = forwarding.directory.get(self.element).is_some();
                forwarding.send(home, Self { leg: Leg::Back { has_found }, ..self });
            }
            Leg::Back { has_found } => {
                let id = QueueId::new(self.element, self.priority);
                if let Some(queue) =
                    forwarding.queues.borrow_mut().get_mut(&id).filter(|_| !has_found)
                {
                    queue.on_miss();
                }
                forwarding.send_window(id);
            }
        }
    }

    encoded_by_serde!();
}
