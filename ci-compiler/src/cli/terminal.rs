//! Standard output and standard error, which may be terminals or pipes that have closed.

use std::env;
use std::io::{self, IsTerminal, Write};

use annotate_snippets::{Group, Level, Renderer};

use crate::compilation::Compilation;
use crate::error::Cause;

/// A reader that has gone, such as `head`, has all that it wants.
pub fn print(text: &str) -> Result<(), Cause> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Cause::Stdout(error)),
        _ => Ok(()),
    }
}

pub fn eprint(text: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// The diagnostics, for [`eprint`].
pub fn report(compilation: &Compilation) -> String {
    if compilation.diagnostics.is_empty() {
        return String::new();
    }
    compilation.report(&renderer()) + "\n\n"
}

/// An error that is about no place in a file, for [`eprint`].
pub fn failure(cause: &Cause) -> String {
    let title = Level::ERROR.primary_title(cause.to_string());
    renderer().render(&[Group::with_title(title)]) + "\n"
}

fn renderer() -> Renderer {
    let is_declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if io::stderr().is_terminal() && !is_declined { Renderer::styled() } else { Renderer::plain() }
}
