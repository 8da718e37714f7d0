//! What the compiler makes of a chare's SDAG.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::branch::Scopes;
use super::counter::Counter;
use super::steps::{Steps, Stop};
use super::wait::{Construct, Wait};
use crate::chare::object::cx::Cx;
use crate::chare::object::outcome::Result;
use crate::chare::object::traits::Chare;
use crate::chare::waiting::executor::AsyncCx;
use crate::integer::Integer;
use crate::scheduler::MethodInfo;

/// A place in [`Script::steps`].
type Label = u32;
/// The number of a reference number or a bound in the user's code.
type Expression = u32;

/// A chare that has SDAG entries or `when` triggers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no `when` triggers",
    note = "an entry is a trigger if a `when` in the `.ci` file names it, or it is marked `[trigger]`"
)]
pub trait HasSdag: Chare {
    /// The variables of one entry, message or loop. It is an enum, whose first variant is for the index of a `forall`. Then
    /// come those of the SDAG entries, of the triggers and of the loop variables, each in the order of their numbers.
    type Scope: Serialize + DeserializeOwned + Send + 'static;
    /// What [`AsyncCx::when`] returns.
    type Whens<'a>;
    /// What [`Cx::signal`] returns.
    type Signals<'a>;
    /// The control flow of the chare's SDAG code.
    const SCRIPT: &'static Script;

    /// Wraps `cx`.
    fn whens(cx: &AsyncCx<Self>) -> Self::Whens<'_>;
    /// Wraps `cx`.
    fn signals(cx: &Cx<Self>) -> Self::Signals<'_>;
    /// The scope of one turn of a `forall`.
    fn forall_scope(index: i64) -> Self::Scope;
    /// The value of one of the [`Script::counters`], if it is an integer. A field cannot be read without the chare.
    fn read_counter(
        _chare: Option<&Self>,
        _counter: usize,
        _scopes: &mut Scopes<'_, Self::Scope>,
    ) -> Option<i64> {
        None
    }
    /// Whether one of the [`Script::variables`] has a value, as it does not after its last use.
    fn holds_variable(_variable: u32, _scopes: &mut Scopes<'_, Self::Scope>) -> bool {
        false
    }
    /// Runs a branch from `step` on, for as long as it goes straight on.
    fn take_steps(
        &mut self,
        cx: &Cx<Self>,
        step: Label,
        scopes: &mut Scopes<'_, Self::Scope>,
        steps: &mut Steps<'_, Self::Scope>,
    ) -> Result<Stop>;
    /// Evaluates a reference number or a bound, for a step that the machine takes.
    fn evaluate(
        &mut self,
        _cx: &Cx<Self>,
        _expression: Expression,
        _scopes: &mut Scopes<'_, Self::Scope>,
    ) -> Result<i128> {
        unreachable!("the script has no such expression")
    }
}

/// The control flow of all of a chare's SDAG entries.
pub struct Script {
    /// The SDAG entries, each with its first step.
    pub entries: &'static [(&'static MethodInfo, Label)],
    /// The entries that a `when` can wait for.
    pub triggers: &'static [&'static MethodInfo],
    /// The steps, by whose numbers a branch is saved.
    pub steps: &'static [Step],
    /// The loops' counters. Those of an outer loop come first.
    pub counters: &'static [Counter],
    /// The statements that enclose the waits.
    pub constructs: &'static [Construct],
    /// The `when`s and `case`s, in the order of their steps.
    pub waits: &'static [Wait],
    /// The names of the variables that are used after a wait.
    pub variables: &'static [&'static str],
}

impl Script {
    /// The entry that a message or a signal of this number is for.
    pub(super) fn trigger(&self, number: u32) -> &'static MethodInfo {
        match self.started_by(number) {
            Some(entry) => self.entries[entry as usize].0,
            None => self.triggers[number as usize],
        }
    }

    /// The SDAG entry that a signal starts, if it is not for a trigger. Signals number the entries after the triggers.
    #[inline]
    pub(super) fn started_by(&self, signal: u32) -> Option<u32> {
        signal.checked_sub(self.triggers.len() as u32)
    }

    /// The first entry that has a `when` for a trigger.
    pub(super) fn taker(&self, trigger: u32) -> Option<&'static MethodInfo> {
        let wants = |arm: &Arm| arm.wanted.iter().any(|it| it.trigger == trigger);
        let step = self
            .steps
            .iter()
            .position(|it| matches!(it, Step::Case(arms) if arms.iter().any(wants)))?;
        self.entries.iter().rfind(|&&(_, first)| first as usize <= step).map(|&(entry, _)| entry)
    }
}

/// What one step of a [`Script`] does.
#[expect(missing_docs, reason = "the fields are explained with their variants")]
pub enum Step {
    /// Runs some code.
    Run,
    /// Jumps if a condition is false.
    Unless(Label),
    /// Jumps.
    Jump(Label),
    /// Waits until one arm has all its messages, and enters their scopes.
    Case(&'static [Arm]),
    /// Leaves this many scopes.
    Leave(u32),
    /// Runs the branches side by side, and then goes on from `join`.
    Overlap { branches: &'static [Label], join: Label },
    /// Starts a branch for each index, which runs the following steps, and goes on at `join` after all of them.
    Forall { low: Expression, high: Expression, stride: Expression, join: Label },
    /// Ends an entry or a branch.
    End,
}

/// A `when`, by itself or as one of the choices of a `case`.
pub struct Arm {
    /// The triggers that the arm waits for.
    pub wanted: &'static [Wanted],
    /// The first step of the arm's body.
    pub body: Label,
    /// File and line.
    pub declared: &'static str,
}

/// One trigger of a `when`.
pub struct Wanted {
    /// The trigger's place in [`Script::triggers`].
    pub trigger: u32,
    /// The reference number, if one is asked for.
    pub refnum: Option<Expression>,
}

/// The value of a reference number or a bound of any integer type.
#[inline]
pub fn number(value: impl Integer) -> i128 {
    value.widen()
}
