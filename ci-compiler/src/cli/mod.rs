//! The `charmeuse-ci` command. Each subcommand has a file.

mod check;
mod generate;
mod new;
mod port;
mod project;
mod terminal;

use std::convert::Infallible;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::preprocess::{self, Define};

/// Compiles Charm++ interface (.ci) files into Rust for Charmeuse
#[derive(Parser)]
#[command(name = "charmeuse-ci", version)]
enum Command {
    /// Report the mistakes in .ci files, without looking inside code blocks
    Check(check::Check),
    /// Print the Rust that a .ci file turns into
    Generate(generate::Generate),
    /// Write a small working project
    New(new::New),
    /// Write a project around a Charm++ .ci file, with a `todo!()` for each method
    Port(port::Port),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let result = match Command::parse() {
        Command::Check(check) => check.run(),
        Command::Generate(generate) => generate.run(),
        Command::New(new) => new.run(),
        Command::Port(port) => port.run(),
    };
    result.unwrap_or_else(|cause| {
        terminal::eprint(&terminal::failure(&cause));
        ExitCode::FAILURE
    })
}

/// The `-I` and `-D` flags, which several subcommands share.
#[derive(clap::Args)]
struct PreprocessorFlags {
    /// Search DIR for #include files and for the files of extern modules
    #[arg(short = 'I', value_name = "DIR")]
    include_dirs: Vec<PathBuf>,
    /// Define a macro; VALUE is 1 if it is left out
    #[arg(short = 'D', value_name = "NAME[=VALUE]", value_parser = define)]
    defines: Vec<Define>,
}

impl From<PreprocessorFlags> for preprocess::Options {
    fn from(PreprocessorFlags { include_dirs, defines }: PreprocessorFlags) -> Self {
        Self { include_dirs, defines }
    }
}

fn define(flag: &str) -> Result<Define, Infallible> {
    let (name, value) = flag.split_once('=').unwrap_or((flag, "1"));
    Ok(Define { name: name.to_owned(), value: value.to_owned() })
}
