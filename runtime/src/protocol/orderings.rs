//! Runs a small case of a protocol under every order of its events.

/// Some PEs' state machines, with the code that drives them.
pub(super) trait Model: Clone {
    /// The delivery of a message, or a step of the program.
    type Event: Clone;

    /// Makes one event happen, and adds those that it causes to `pending`.
    fn apply(&mut self, event: Self::Event, pending: &mut Vec<Self::Event>);

    /// Checks the state in which nothing is left to happen.
    fn check(&self);
}

/// Applies the `pending` events, and all that follow from them, in every order. Returns how many
/// orders there were.
pub(super) fn explore<M: Model>(model: &M, pending: &[M::Event]) -> usize {
    if pending.is_empty() {
        model.check();
        return 1;
    }
    let beginning_with = |first| {
        let (mut model, mut pending) = (model.clone(), pending.to_vec());
        model.apply(pending.swap_remove(first), &mut pending);
        explore(&model, &pending)
    };
    (0..pending.len()).map(beginning_with).sum()
}
