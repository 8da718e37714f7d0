//! [`Auto`]: balancing only when that pays.
//!
//! Timing every entry costs a program of short entries several per cent. So at first nothing is timed, and each step
//! only compares the PEs' idle times, which the scheduler has for free.

use super::balancer::Procedure;
use super::{Balancer, Loads, Refine};

/// A gain below this part of the busiest PE's time is taken for noise.
const LEAST_GAIN: f64 = 0.03;
/// After a measurement that has led to nothing, the steps until the next double, up to this many.
const LONGEST_PAUSE: u32 = 256;

/// `+balancer auto`: [refines](Refine) the load, but only when the predicted gain exceeds the
/// measured cost.
///
/// At first no entry is timed, and a step only compares how long the PEs have been idle. If evening
/// that out would save the busiest PE more than 3% of its time, entries are timed until the next
/// step, which makes a plan. So the first step that can move anything is the second.
///
/// A plan is carried out once the time lost without it has reached its cost. That cost is estimated
/// from the last step that moved anything, so the first plan is always carried out. If no plan
/// helps, timing is tried again after 2 steps, then after 4, and so on up to 256. Only a step that
/// moves something prints a line.
#[doc(alias = "MetaBalancer")]
#[derive(Clone, Copy, Debug)]
pub struct Auto;

impl Balancer for Auto {
    fn name(&self) -> &str {
        "auto"
    }

    fn place(&self, loads: &Loads) -> Vec<usize> {
        Refine.place(loads)
    }

    fn procedure(&self) -> Procedure {
        Procedure::WhenWorthwhile
    }
}

/// Decides when entries are timed, and when a plan is carried out. Times are in seconds.
#[derive(Default)]
pub(super) struct CostModel {
    /// How many more steps are to pass before entries are timed, and how many that was last time.
    pause_left: u32,
    pause: u32,
    /// What the plans that have been turned down would have gained by now.
    forgone: f64,
    /// What each move has cost in the last step that had any.
    cost_per_move: f64,
}

/// What a [`CostModel`] makes of a plan.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Move,
    /// Entries are timed for another step, by which the gain may have grown past the cost.
    Wait,
    Drop,
}

impl CostModel {
    /// Given how long each PE has been `busy` with no entry timed, tells whether to time them now.
    pub(super) fn calls_for_timing(&mut self, busy: &[f64]) -> bool {
        self.pause_left = self.pause_left.saturating_sub(1);
        self.pause_left == 0 && 1.0 - 1.0 / super::loads::imbalance(busy) > LEAST_GAIN
    }

    /// Assesses a plan of so many `moves`, which would have saved this `fraction` of the busiest PE's `time`.
    ///
    /// Nobody knows how long the run goes on. So this follows the ski-rental rule: the moves are made once the time lost
    /// without them equals their cost. That costs at most twice what the best choice would.
    pub(super) fn assess(&mut self, moves: usize, fraction: f64, time: f64) -> Verdict {
        if fraction <= LEAST_GAIN {
            self.pause = (2 * self.pause).clamp(2, LONGEST_PAUSE);
            (self.pause_left, self.forgone) = (self.pause, 0.0);
            return Verdict::Drop;
        }
        self.forgone += fraction * time;
        if self.forgone < moves as f64 * self.cost_per_move {
            return Verdict::Wait;
        }
        (self.pause, self.forgone) = (0, 0.0);
        Verdict::Move
    }

    pub(super) fn note_cost(&mut self, moves: usize, time: f64) {
        if moves > 0 {
            self.cost_per_move = time / moves as f64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_waits_until_its_gain_has_reached_its_cost() {
        let mut model = CostModel::default();
        assert!(!model.calls_for_timing(&[1.0, 1.05]) && model.calls_for_timing(&[1.0, 1.1]));
        model.note_cost(10, 1.0);
        let verdicts = [(); 4].map(|()| model.assess(7, 0.25, 1.0));
        assert_eq!(verdicts, [Verdict::Wait, Verdict::Wait, Verdict::Move, Verdict::Wait]);
    }

    #[test]
    fn an_imbalance_that_cannot_be_mended_is_seldom_measured() {
        let mut model = CostModel::default();
        let measure = |_: &u32| {
            model.calls_for_timing(&[1.0, 9.0]) && model.assess(0, 0.0, 9.0) == Verdict::Drop
        };
        assert_eq!(
            Vec::from_iter((0..1000).filter(measure)),
            [0, 2, 6, 14, 30, 62, 126, 254, 510, 766]
        );
    }
}
