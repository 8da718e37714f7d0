//! The SDAG state of a chare that moves or is saved.

use std::fmt::Write;

use super::driver::{Sdag, SdagDriver, hear_signals};
use super::script::{HasSdag, Script, Step};
use crate::chare::object::cx::{AnyChare, Cx};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::scheduler::blame::blame_chare;
use crate::scheduler::{PeLocal, Scheduler};

/// The functions that pack and unpack the SDAG state of one type of chare.
#[derive(Clone, Copy)]
pub(crate) struct SdagCodec {
    script: &'static Script,
    pub(crate) save: fn(&dyn AnyChare, &mut Packer<'_>) -> Result<(), PackError>,
    pub(crate) load: fn(&dyn AnyChare, &mut Unpacker<'_>) -> Result<(), PackError>,
    pub(crate) clear: fn(&dyn AnyChare),
    /// Has an unpacked chare hear what it had signalled to itself.
    pub(crate) wake: fn(&dyn AnyChare),
}

impl SdagCodec {
    pub(crate) fn of<C: HasSdag>() -> Self {
        Self {
            script: C::SCRIPT,
            save: |chare, packer| {
                let Sdag { machine, signals, .. } = Sdag::of(Cx::<C>::known(chare));
                let save = || packer.put(&(&*machine.borrow(), &*signals.borrow()));
                blame_chare(chare.record().site(), "serialised with its SDAG", save)
            },
            load: |chare, unpacker| {
                let (machine, signals) =
                    blame_chare(chare.record().site(), "deserialised with its SDAG", || {
                        unpacker.take()
                    })?;
                let sdag = Sdag::of(Cx::<C>::known(chare));
                SdagDriver::with(|driver| sdag.change(driver, |empty| *empty = machine));
                sdag.signals.replace(signals);
                Ok(())
            },
            clear: |chare| {
                let sdag = Sdag::of(Cx::<C>::known(chare));
                let state = (
                    SdagDriver::with(|driver| sdag.change(driver, std::mem::take)),
                    sdag.signals.take(),
                );
                blame_chare(chare.record().site(), "dropped with its SDAG", || drop(state));
            },
            wake: |chare| {
                let key = chare.record().id;
                if let Some(&(signal, _)) = Sdag::of(Cx::<C>::known(chare)).signals.borrow().front()
                {
                    let hear = SdagDriver::task(move |driver| {
                        hear_signals::<C>(driver, key, signal.trigger)
                    });
                    Scheduler::with(|scheduler| scheduler.enqueue(hear));
                }
            },
        }
    }

    /// The names of its SDAG entries, each with its first step.
    pub(crate) fn entries(&self) -> String {
        self.script.entries.iter().map(|(entry, step)| format!("{}:{step} ", entry.name)).collect()
    }

    /// Equal for scripts in which a saved state means the same.
    pub(crate) fn outline(&self) -> String {
        let mut text = String::new();
        for step in self.script.steps {
            _ = match step {
                Step::Run(_) | Step::Serial(..) => write!(text, "run "),
                Step::Unless(_, label) => write!(text, "unless:{label} "),
                Step::Jump(label) => write!(text, "jump:{label} "),
                Step::Case(arms) => arms.iter().try_for_each(|arm| {
                    let triggers = Vec::from_iter(arm.wanted.iter().map(|it| it.trigger));
                    write!(text, "when{triggers:?}:{} ", arm.body)
                }),
                Step::Leave(count) => write!(text, "leave:{count} "),
                Step::Overlap { join, .. } => write!(text, "overlap:{join} "),
                Step::Forall { join, .. } => write!(text, "forall:{join} "),
                Step::End => write!(text, "end "),
            };
        }
        self.script.triggers.iter().fold(text, |text, trigger| text + trigger.name + " ")
    }
}
