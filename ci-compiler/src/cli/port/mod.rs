//! `charmeuse-ci port`, which writes a Cargo project around an unchanged Charm++ `.ci` file.
//!
//! The project passes `cargo check`: each method is a `todo!()`, and each C++ type or constant that
//! the file uses gets a placeholder.

mod aliases;
mod definitions;
mod impls;
mod interfaces;
mod missing;
mod module_tree;
mod references;
mod shorten;
mod skeleton;

use std::path::PathBuf;
use std::process::ExitCode;

use self::interfaces::Interfaces;
use self::skeleton::Skeleton;
use super::project::{DependencyFlags, Project};
use super::{PreprocessorFlags, terminal};
use crate::check::FragmentLanguage;
use crate::compilation::{self, Compilation, Settings};
use crate::error::Cause;

const BYTEMUCK: &str = r#"bytemuck = { version = "1", features = ["derive"] }"#;

/// The arguments of `charmeuse-ci port`.
#[derive(clap::Args)]
pub struct Port {
    /// The .ci file, which is copied unchanged
    file: PathBuf,
    /// The project's directory, which also gives it its name
    dir: PathBuf,
    #[command(flatten)]
    preprocessor: PreprocessorFlags,
    #[command(flatten)]
    dependency: DependencyFlags,
}

impl Port {
    pub fn run(self) -> Result<ExitCode, Cause> {
        let Self { file, dir, preprocessor, dependency } = self;
        let settings = Settings {
            preprocessor: preprocessor.into(),
            fragments: FragmentLanguage::Cpp,
            ..Settings::default()
        };
        compilation::on_large_stack(|| {
            let original = Compilation::run(&[file], &settings)?;
            terminal::eprint(&terminal::report(&original));
            if original.modules.is_none() {
                return Ok(ExitCode::FAILURE);
            }
            let (interfaces, modules) = Interfaces::gather(&original.files, settings)?;
            let skeleton = Skeleton::new(&modules);
            let extra_crates: &[_] = if skeleton.needs_bytemuck { &[BYTEMUCK] } else { &[] };
            let mut project = Project::new(&dir, dependency, extra_crates)?;
            let placeholders = skeleton.placeholders + interfaces.placeholders;
            project.add("build.rs", interfaces.build_script());
            project.add(skeleton.path, skeleton.code);
            interfaces.files.into_iter().for_each(|(path, contents)| project.add(path, contents));
            project.write()?;
            terminal::eprint(&format!(
                "Created `{}`. Fill in each `todo!()` in `{}`, and replace what is marked \
                 PLACEHOLDER ({placeholders} in all).\n",
                dir.display(),
                skeleton.path
            ));
            Ok(ExitCode::SUCCESS)
        })
    }
}
