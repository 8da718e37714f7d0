//! `charmeuse-ci new`, which writes a small working project from the files in `template/`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::project::{DependencyFlags, Project};
use super::terminal;
use crate::error::Cause;

/// The arguments of `charmeuse-ci new`.
#[derive(clap::Args)]
pub struct New {
    /// The project's directory, which also gives it its name
    dir: PathBuf,
    #[command(flatten)]
    dependency: DependencyFlags,
}

impl New {
    pub fn run(self) -> Result<ExitCode, Cause> {
        let mut project = Project::new(&self.dir, self.dependency, &[])?;
        let interface = format!("src/{}.ci", project.name);
        project.add(
            "build.rs",
            format!("fn main() {{\n    charmeuse_ci::compile({interface:?});\n}}\n"),
        );
        project.add(interface, include_str!("template/app.ci"));
        project.add("src/main.rs", include_str!("template/main.rs.in"));
        project.write()?;
        terminal::eprint(&format!("Created `{}`. Run `cargo run` there.\n", self.dir.display()));
        Ok(ExitCode::SUCCESS)
    }
}
