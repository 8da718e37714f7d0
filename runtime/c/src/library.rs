//! What the exported functions need of a library and of its job.

use charmeuse_net::launch::Bootstrap;

use crate::arrays::{ArrayError, LentArray, Loans};

/// Any error, which the caller gets as text.
pub type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// A library that has yet to be started.
pub trait Library {
    /// Starts a job of the processes of `group`, with the runtime's `flags`.
    ///
    /// # Errors
    ///
    /// If the job cannot start.
    fn start(
        self: Box<Self>,
        group: &mut dyn Bootstrap,
        flags: &str,
    ) -> Result<Box<dyn Session>, AnyError>;
}

/// A library's running job.
pub trait Session: Send {
    /// Calls a function, and waits until the `loans` of its arrays have ended. A mistake in the arrays fails the job,
    /// since the other processes would otherwise wait for this one.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    fn call(
        &mut self,
        function: &str,
        arrays: Result<Vec<LentArray>, ArrayError>,
        loans: Loans,
    ) -> Result<(), AnyError>;

    /// Ends the job.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    fn stop(self: Box<Self>) -> Result<(), AnyError>;
}
