//! Calls to SDAG entries and triggers that are `[local]`, which reach a chare of this PE without a message.

use super::driver::{Sdag, SdagDriver, signal};
use super::script::HasSdag;
use super::trigger::Key;
use crate::chare::call::local::{LocalError, Near, call_local};
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::Unshared;
use crate::message::Refnum;
use crate::scheduler::PeLocal;

/// Fires the trigger, or starts the SDAG entry, that has this `number` as a signal.
///
/// An idle chare runs within the call. One that is in use, as when it calls itself, gets a signal, which it hears once
/// its running block or method has ended.
#[track_caller]
pub fn call_local_sdag<C: HasSdag + Unshared>(
    address: &impl Near<C>,
    number: u32,
    refnum: Option<Refnum>,
    variables: C::Scope,
) -> Result<(), LocalError> {
    let mut variables = Some(variables);
    let mut take = || variables.take().expect("a call that is refused takes nothing");
    let called = call_local(address, C::SCRIPT.trigger(number), |chare, cx| {
        let key = Key { trigger: number, refnum };
        SdagDriver::with(|driver| {
            // Signals that the chare has yet to hear come first.
            Sdag::of(cx).signals.borrow_mut().push_back((key, take()));
            Sdag::advance(chare, cx, driver, |_| None)
        })
    });
    let Err(LocalError::Reentered(_)) = called else { return called };
    let chare = Directory::with(|directory| directory.get(address.near().chare));
    let cx = chare.and_then(Cx::<C>::of).expect("a chare that is in use is here");
    signal(&cx, number, refnum, take());
    Ok(())
}
