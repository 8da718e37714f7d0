//! Prints to standard output and standard error, either of which may be a terminal or a closed
//! pipe.

use std::env;
use std::io::{self, IsTerminal, Write};

use annotate_snippets::{Group, Level, Renderer};

use crate::compilation::Compilation;
use crate::diagnostic::{self, Diagnostic};
use crate::error::Cause;
use crate::source::SourceMap;

/// Writes to standard output. A closed pipe is not an error, since a reader such as `head` may stop
/// early.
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

/// Renders a compilation's diagnostics for [`eprint()`].
pub fn report(compilation: &Compilation) -> String {
    diagnostics(&compilation.diagnostics, &compilation.sources)
}

/// Renders diagnostics for [`eprint()`].
pub fn diagnostics(all: &[Diagnostic], sources: &SourceMap) -> String {
    if all.is_empty() {
        return String::new();
    }
    diagnostic::report(all, sources, &renderer()) + "\n\n"
}

/// Renders an error that has no source location for [`eprint()`].
pub fn failure(cause: &Cause) -> String {
    let title = Level::ERROR.primary_title(cause.to_string());
    renderer().render(&[Group::with_title(title)]) + "\n"
}

fn renderer() -> Renderer {
    let is_declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if io::stderr().is_terminal() && !is_declined { Renderer::styled() } else { Renderer::plain() }
}
