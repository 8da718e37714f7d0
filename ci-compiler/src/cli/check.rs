//! `charmeuse-ci check`, which reports the errors in `.ci` files without generating code.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, slice, thread};

use super::{PreprocessorFlags, terminal};
use crate::check::FragmentLanguage;
use crate::compilation::{self, Compilation, Settings};
use crate::diagnostic::json::Message;
use crate::error::Cause;

/// The arguments of `charmeuse-ci check`.
#[derive(clap::Args)]
pub struct Check {
    /// The .ci files, each of which is checked on its own
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    preprocessor: PreprocessorFlags,
    /// How to print errors and warnings
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    message_format: Format,
}

/// The output format of diagnostics.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// Like rustc's, on standard error
    #[default]
    Human,
    /// One object per line, on standard output
    Json,
}

/// The outcome of checking one file, with its rendered diagnostics.
struct CheckResult {
    is_accepted: bool,
    report: String,
}

impl Check {
    pub fn run(self) -> Result<ExitCode, Cause> {
        let Self { files, preprocessor, message_format } = self;
        let settings = Settings {
            preprocessor: preprocessor.into(),
            fragments: FragmentLanguage::Cpp,
            ..Settings::default()
        };
        let results = map_on_all_cores(&files, |file| {
            let result = Compilation::run(slice::from_ref(file), &settings);
            let is_accepted = result.as_ref().is_ok_and(|it| it.modules.is_some());
            CheckResult { is_accepted, report: message_format.report(&result) }
        })?;

        let report: String = results.iter().map(|checked| checked.report.as_str()).collect();
        match message_format {
            Format::Human => terminal::eprint(&report),
            Format::Json => terminal::print(&report)?,
        }
        let is_accepted = results.iter().all(|checked| checked.is_accepted);
        Ok(if is_accepted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Format {
    fn report(self, result: &Result<Compilation, Cause>) -> String {
        match (self, result) {
            (Self::Human, Ok(compilation)) => terminal::report(compilation),
            (Self::Human, Err(cause)) => terminal::failure(cause),
            (Self::Json, Ok(Compilation { diagnostics, sources, .. })) => {
                diagnostics.iter().map(|it| Message::new(it, sources).to_line()).collect()
            }
            (Self::Json, Err(cause)) => Message::failure(&cause.to_string()).to_line(),
        }
    }
}

/// Runs `work` on large stacks, and returns the results in the order of the `items`.
fn map_on_all_cores<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, Cause> {
    let next = AtomicUsize::new(0);
    let take_one = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        items.get(index).map(|item| (index, work(item)))
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| {
        let workers = (0..cores.min(items.len()))
            .map(|_| compilation::spawn(scope, || iter::from_fn(&take_one).collect::<Vec<_>>()))
            .collect::<Result<Vec<_>, _>>()?;
        let mut results: Vec<_> = workers.into_iter().flat_map(compilation::join).collect();
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    })
}
