//! The SDAG state of a chare that moves or is saved.

use std::collections::VecDeque;
use std::fmt::Write;

use super::driver::{Sdag, SdagDriver, hear_signals};
use super::machine::Machine;
use super::machine::stored::Stored;
use super::script::{HasSdag, Script, Step};
use super::translation::{References, Translation};
use super::trigger::Key;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::scheduler::blame::blame_chare;
use crate::scheduler::{PeLocal, Scheduler};

/// The functions that pack and unpack the SDAG state of one type of chare.
#[derive(Clone, Copy)]
pub(crate) struct SdagCodec {
    pub(crate) script: &'static Script,
    pub(crate) save: fn(&dyn AnyChare, &mut Packer<'_>) -> Result<(), PackError>,
    load: fn(&dyn AnyChare, Option<&Translation>, &mut Unpacker<'_>) -> Result<(), PackError>,
    pub(crate) clear: fn(&dyn AnyChare),
    /// Has an unpacked chare hear what it had signalled to itself.
    pub(crate) wake: fn(&dyn AnyChare),
}

impl SdagCodec {
    pub(crate) fn of<C: HasSdag>() -> Self {
        Self {
            script: C::SCRIPT,
            save: save::<C>,
            load: load::<C>,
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

    /// Reads the SDAG state of a chare, whose type may no longer have a `codec`. A state has a `translation` if it is from a
    /// checkpoint that has outlines. Any other was saved with this program's script.
    pub(crate) fn load(
        codec: Option<Self>,
        chare: &dyn AnyChare,
        translation: Option<&Translation>,
        unpacker: &mut Unpacker<'_>,
    ) -> Result<(), PackError> {
        if let Some(translation) = translation {
            translation.check(&unpacker.take_fixed()?)?;
        }
        match codec {
            Some(codec) => (codec.load)(chare, translation, unpacker),
            // The state has passed the check, so it is empty.
            None if translation.is_some() => {
                unpacker.take::<(Stored<()>, VecDeque<(Key, ())>)>().map(drop)
            }
            None => Err("the chare no longer has any".into()),
        }
    }

    /// The names of its SDAG entries, each with its first step, as versions 2 to 4 of the checkpoint format list them.
    pub(crate) fn entries(&self) -> String {
        self.script.entries.iter().map(|(entry, step)| format!("{}:{step} ", entry.name)).collect()
    }

    /// The steps as versions 1 to 4 of the checkpoint format list them. Where these are equal, a saved state means the same.
    pub(crate) fn steps(&self) -> String {
        let mut text = String::new();
        for step in self.script.steps {
            _ = match step {
                Step::Run => write!(text, "run "),
                Step::Unless(label) => write!(text, "unless:{label} "),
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

fn save<C: HasSdag>(chare: &dyn AnyChare, packer: &mut Packer<'_>) -> Result<(), PackError> {
    let Sdag { machine, signals, .. } = Sdag::of(Cx::<C>::known(chare));
    let (machine, signals) = (&*machine.borrow(), &*signals.borrow());
    if packer.is_described() {
        let mut keys = machine.unclaimed_keys().chain(signals.iter().map(|&(key, _)| key));
        packer.put_fixed(&References::new(&mut machine.waiting_steps(), &mut keys))?;
    }
    blame_chare(chare.record().site(), "serialised with its SDAG", || {
        packer.put(&(machine, signals))
    })
}

fn load<C: HasSdag>(
    chare: &dyn AnyChare,
    translation: Option<&Translation>,
    unpacker: &mut Unpacker<'_>,
) -> Result<(), PackError> {
    let take = || {
        let variants = translation.map(|it| it.scope_variants.clone());
        let (stored, mut signals): (_, VecDeque<_>) =
            unpacker.with_scope_variants(variants, |it| it.take())?;
        let Some(translation) = translation else {
            return Ok((Machine::restore(stored).ok_or("a branch is missing")?, signals));
        };
        for (key, _) in &mut signals {
            translation.renumber(key)?;
        }
        Ok::<_, PackError>((Machine::translated(stored, translation, C::holds_variable)?, signals))
    };
    let (machine, signals) =
        blame_chare(chare.record().site(), "deserialised with its SDAG", take)?;
    let sdag = Sdag::of(Cx::<C>::known(chare));
    SdagDriver::with(|driver| sdag.change(driver, |empty| *empty = machine));
    sdag.signals.replace(signals);
    Ok(())
}
