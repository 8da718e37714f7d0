//! `charmeuse-ci generate`, which prints the Rust for one `.ci` file.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{PreprocessorFlags, terminal};
use crate::check::FragmentLanguage;
use crate::compilation::{self, Compilation, Settings};
use crate::emit;
use crate::error::Cause;

/// The arguments of `charmeuse-ci generate`.
#[derive(clap::Args)]
pub struct Generate {
    /// The .ci file
    file: PathBuf,
    #[command(flatten)]
    preprocessor: PreprocessorFlags,
    /// Take the code inside SDAG for C++, and make a trait method of each piece
    #[arg(long)]
    cpp_fragments: bool,
    /// Pass section handles and the outcomes of checkpoints to the method for a block of C++
    #[arg(long, requires = "cpp_fragments")]
    pass_implicit_parameters: bool,
    /// Translate the type CI as the type RUST
    #[arg(long = "map-type", value_name = "CI=RUST", value_parser = mapping)]
    mappings: Vec<(String, String)>,
}

impl Generate {
    pub fn run(self) -> Result<ExitCode, Cause> {
        let settings = Settings {
            preprocessor: self.preprocessor.into(),
            mappings: self.mappings,
            passes_implicit_parameters: self.pass_implicit_parameters,
            fragments: if self.cpp_fragments {
                FragmentLanguage::Cpp
            } else {
                FragmentLanguage::Rust
            },
            ..Settings::default()
        };
        compilation::on_large_stack(|| {
            let compilation = Compilation::run(&[self.file], &settings)?;
            terminal::eprint(&terminal::report(&compilation));
            let Some(modules) = compilation.modules else { return Ok(ExitCode::FAILURE) };
            terminal::print(&modules.iter().map(emit::module).collect::<Vec<_>>().join("\n"))?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

fn mapping(flag: &str) -> Result<(String, String), &'static str> {
    let (ci_name, rust_type) = flag.split_once('=').ok_or("write it like `Real=f64`")?;
    Ok((ci_name.to_owned(), rust_type.to_owned()))
}
