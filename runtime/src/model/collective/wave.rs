//! A question that PE 0 asks of every PE, down the tree, with the answers merged on the way up.

use std::any::Any;
use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::tree::{self, Reach};
use crate::model::call::method::Param;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;

pub(crate) trait Question: Param {
    type Answer: Param;
    /// As [`Letter::IS_WORK`].
    const IS_WORK: bool;

    /// Runs on each PE, which must [`answer`] once, now or later.
    fn ask(self, pe: &Pe, wave: WaveId);
    fn merge(all: &mut Self::Answer, more: Self::Answer);
    /// Runs on PE 0.
    fn conclude(self, pe: &Pe, all: Self::Answer);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct WaveId(u64);

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) enum Wave<Q: Question> {
    Down(WaveId, Q),
    Up(WaveId, Q::Answer),
}

struct Progress<Q: Question> {
    question: Q,
    missing: usize,
    answers: Option<Q::Answer>,
}

/// The waves that have passed this PE on their way down, and not yet on their way up.
#[derive(Default)]
pub(crate) struct Waves {
    under_way: RefCell<FxHashMap<WaveId, Box<dyn Any>>>,
    started: Cell<u64>,
}

/// Only PE 0 starts waves.
pub(crate) fn start<Q: Question>(pe: &Pe, question: Q) {
    let wave = WaveId(pe.waves.started.replace(pe.waves.started.get() + 1));
    Wave::Down(wave, question).open(pe);
}

pub(crate) fn answer<Q: Question>(pe: &Pe, wave: WaveId, answer: Q::Answer) {
    let mut waves = pe.waves.under_way.borrow_mut();
    let progress = waves.remove(&wave).and_then(|progress| progress.downcast::<Progress<Q>>().ok());
    let Some(mut progress) = progress else {
        return pe.scheduler.fail("an answer came to no question that was asked");
    };
    let mut all = answer;
    progress.answers.take().into_iter().for_each(|earlier| Q::merge(&mut all, earlier));
    progress.missing -= 1;
    if progress.missing > 0 {
        progress.answers = Some(all);
        waves.insert(wave, progress);
        return;
    }
    drop(waves);
    match tree::parent(pe.topology(), pe.scheduler.id()) {
        Some(parent) => Wave::<Q>::Up(wave, all).send_first(pe, parent),
        None => progress.question.conclude(pe, all),
    }
}

impl<Q: Question> Letter for Wave<Q> {
    const IS_WORK: bool = Q::IS_WORK;

    fn open(self, pe: &Pe) {
        let (wave, question) = match self {
            Self::Down(wave, question) => (wave, question),
            Self::Up(wave, answers) => return answer::<Q>(pe, wave, answers),
        };
        let mut progress = Progress { question: question.clone(), missing: 1, answers: None };
        for child in tree::children(pe.topology(), pe.scheduler.id(), Reach::Pes) {
            Self::Down(wave, question.clone()).send_first(pe, child);
            progress.missing += 1;
        }
        pe.waves.under_way.borrow_mut().insert(wave, Box::new(progress));
        question.ask(pe, wave);
    }

    encoded_by_serde!();
}
