//! [`Forwarder`]: passes on a message of a rank or a channel, by the [location protocol](crate::protocol::location),
//! when the chare that it is for has moved.

use charmeuse_memory::Task;

use crate::chare::address::ids::ChareId;
use crate::chare::location::Locations;
use crate::chare::object::directory::HomeError;
use crate::chare::ordering::creations::Creations;
use crate::matching::Transfers;
use crate::message::{ActiveMessage, BYTES, Messenger, Payload};
use crate::protocol::location::Route;
use crate::scheduler::{PeLocal, part};

/// Why a message has nowhere to go.
pub(super) enum Absence {
    /// This PE is the chare's home, and there is no such chare.
    Vacant,
    NoHome(HomeError),
}

part! {
    /// The part of a PE that passes on or keeps the messages of ranks and channels whose chares are not here.
    pub(crate) struct Forwarder {
        uses(transfers: Transfers, creations: Creations, locations: Locations);
    }
}

impl Forwarder {
    /// Sends a message towards `chare`, which is not in the directory, or keeps it until the chare has arrived somewhere.
    /// The message's sender is told where the chare has gone.
    #[cold]
    pub(super) fn pass_on<M: ActiveMessage + AsMut<Payload>>(
        &self,
        chare: ChareId,
        mut message: M,
    ) -> Result<(), (M, Absence)> {
        if !self.creations.is_open_for(chare.collection) {
            self.creations.wait_until_open(chare.collection, Task::new(message.into_work()));
            return Ok(());
        }
        match self.locations.route(chare) {
            Ok(Route::Forward(host)) => {
                self.locations.tell_sender(chare, host);
                let payload = std::mem::replace(message.as_mut(), Payload::EMPTY);
                self.transfers.stage(payload, BYTES, move |payload| {
                    *message.as_mut() = payload;
                    Messenger::with(|messenger| messenger.send(host, message));
                });
            }
            Ok(Route::Expected) => self.locations.hold(chare, None, Task::new(message.into_work())),
            Ok(Route::Vacant) => return Err((message, Absence::Vacant)),
            Err(cause) => return Err((message, Absence::NoHome(cause))),
        }
        Ok(())
    }
}
