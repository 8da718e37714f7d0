//! Bringing one message to every PE, or to every process.
//!
//! Between processes it goes down a tree from the sender. Each process receives the payloads once,
//! into memory of the runtime's own, which serves its PEs and its children in the tree. So no
//! member waits for another's post.

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::matching::{Body, Header, WithBody};
use crate::message::{Messenger, Options};
use crate::scheduler::PeLocal;
use crate::world::tree::Neighbours;
use crate::world::{Reach, SpanningTree};

/// Forwards a message down a spanning tree, and has its header `H` handled on every PE of the tree.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TreeBroadcast<H> {
    tree: SpanningTree,
    header: H,
}

/// The active message that [`broadcast`] sends, which has to be registered.
pub(crate) type Broadcast<H, B = ()> = WithBody<TreeBroadcast<H>, B>;

/// Has every PE, or the first of every process, handle `header` with its own clone of `body`.
pub(crate) fn broadcast<H: Header<B>, B: Body>(
    messenger: &Messenger,
    reach: Reach,
    header: H,
    body: B,
) {
    TreeBroadcast { tree: SpanningTree::from_here(&messenger.scheduler().world, reach), header }
        .handle(messenger, body);
}

impl<H: Header<B>, B: Body> Header<B> for TreeBroadcast<H> {
    type Handler = Messenger;
    const IS_SYSTEM: bool = H::IS_SYSTEM;
    const IS_RELAY: bool = true;

    fn handle(self, messenger: &Messenger, body: B) {
        let scheduler = messenger.scheduler();
        let Some(Neighbours { remote_children, .. }) = self.tree.neighbours(&scheduler.world)
        else {
            return scheduler.fail("a broadcast came for a tree that this PE is not in");
        };
        let (priority, is_system_task) = (self.header.priority(), self.header.is_system_task());
        let options = (priority.is_urgent() && !H::IS_SYSTEM)
            .then(|| Options { priority, ..Options::default() });
        let message = WithBody(self, body);
        remote_children
            .into_iter()
            .for_each(|child| messenger.transmit(child, &message, options.as_ref()));

        let (WithBody(Self { tree, header }, body), pes) = (message, scheduler.world.local_pes());
        let count = if tree.reach == Reach::Pes { pes.len() } else { 1 };
        for ((header, body), to) in std::iter::repeat_n((header, body), count).zip(pes.map(PeId)) {
            let work = move || H::Handler::with(|handler| header.handle(handler, body));
            if priority.is_urgent() {
                scheduler.run_next_on(to, Task::new(work))
            } else if is_system_task {
                scheduler.run_system_on(to, Task::new(work))
            } else {
                scheduler.run_on(to, work)
            }
        }
    }
}
