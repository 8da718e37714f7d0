//! What the compiler says of each `when` and `case`, so that another build of the program can find it.

/// A statement, or a part of one, that encloses a [`Wait`].
#[expect(missing_docs, reason = "the fields are explained with their variants")]
pub enum Construct {
    /// The body of a `when`: one arm of the `Case` at `step`.
    When { step: u32, arm: usize },
    /// What an `if` runs when its condition holds.
    If,
    /// What an `if` runs otherwise.
    Else,
    /// A `while`, or a `for` that declares no variable.
    Loop,
    /// A `for` that declares the chare's loop variable with this `number`.
    For { variable: &'static str, number: u32 },
    /// A `forall`. The branch that has begun it goes on from the step `join`.
    Forall { index: &'static str, join: u32 },
    /// An `overlap`. The branch that has begun it goes on from the step `join`.
    Overlap { join: u32 },
    /// One branch of an `overlap`.
    Branch,
}

/// A `when` or a `case`: a step at which a branch can be saved.
pub struct Wait {
    /// The wait's `Case` step.
    pub step: u32,
    /// The places of the enclosing constructs among the script's, from the outermost inwards.
    pub within: &'static [u32],
    /// A hash of the text of its reference numbers, and of the conditions and bounds of the enclosing constructs.
    pub heads: u32,
    /// A hash of the text of the code that it runs first.
    pub body: u32,
    /// The places among the script's variables of those that a branch may use after this wait.
    pub needs: &'static [u32],
}
