//! The SDAG state of a chare that moves or is saved.

use std::fmt::Write;

use super::script::{Script, Scripted, Step};
use super::{Sdag, hear_signals};
use crate::model::chare::{Cx, Tenant};
use crate::model::moving::tape::{Reader, Tape};
use crate::model::pe::Pe;

#[derive(Clone, Copy)]
pub(crate) struct SdagCodec {
    script: &'static Script,
    pub(crate) save: fn(&dyn Tenant, &mut Tape<'_>) -> Result<(), String>,
    pub(crate) load: fn(&Pe, &dyn Tenant, &mut Reader<'_>) -> Result<(), String>,
    pub(crate) clear: fn(&Pe, &dyn Tenant),
    /// Has it hear what it had signalled to itself.
    pub(crate) wake: fn(&Pe, &dyn Tenant),
}

impl SdagCodec {
    pub(crate) fn of<C: Scripted>() -> Self {
        Self {
            script: C::SCRIPT,
            save: |tenant, tape| {
                let Sdag { machine, signals, .. } = Sdag::of(Cx::<C>::known(tenant));
                tape.put(&(&*machine.borrow(), &*signals.borrow()))
            },
            load: |pe, tenant, reader| {
                let ((machine, signals), sdag) = (reader.take()?, Sdag::of(Cx::<C>::known(tenant)));
                sdag.change(pe, |empty| *empty = machine);
                sdag.signals.replace(signals);
                Ok(())
            },
            clear: |pe, tenant| {
                let sdag = Sdag::of(Cx::<C>::known(tenant));
                drop((sdag.change(pe, std::mem::take), sdag.signals.take()));
            },
            wake: |pe, tenant| {
                let key = tenant.seat().key;
                if let Some(&(signal, _)) =
                    Sdag::of(Cx::<C>::known(tenant)).signals.borrow().front()
                {
                    pe.scheduler
                        .enqueue(Pe::task(move |pe| hear_signals::<C>(pe, key, signal.trigger)));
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
                Step::Run(_) => write!(text, "run "),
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
