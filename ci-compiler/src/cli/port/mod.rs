//! `charmeuse-ci port`, which writes a Cargo project around a Charm++ `.ci` file.
//!
//! The project passes `cargo check`: each method is a `todo!()`, and each C++ type or constant that
//! the file uses gets a placeholder. Its copy of the file differs only by the [`amendments`].

mod aliases;
mod amendments;
mod cpp;
mod definitions;
mod edit;
mod impls;
mod interfaces;
mod main_function;
mod missing;
mod module_tree;
mod references;
mod shorten;
mod skeleton;

use std::path::PathBuf;
use std::process::ExitCode;

use self::cpp::CppCode;
use self::interfaces::Interfaces;
use self::skeleton::Skeleton;
use super::project::{DependencyFlags, Project};
use super::{PreprocessorFlags, terminal};
use crate::check::FragmentLanguage;
use crate::compilation::{self, Compilation, Settings};
use crate::error::Cause;

const BYTEMUCK: &str = r#"bytemuck = { version = "1", features = ["derive"] }"#;

const NO_CPP: &str = "\
No C++ file that includes the module's `.decl.h` was found. Name its folder with `-I`, so that maps, \
section reductions, checkpoints and `AtSync` can be recognised.\n";

/// The arguments of `charmeuse-ci port`.
#[derive(clap::Args)]
pub struct Port {
    /// The .ci file. The C++ beside it is read too, and neither is changed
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
            passes_implicit_parameters: true,
            ..Settings::default()
        };
        compilation::on_large_stack(|| {
            let original = Compilation::run(&[file], &settings)?;
            terminal::eprint(&terminal::report(&original));
            if original.modules.is_none() {
                return Ok(ExitCode::FAILURE);
            }
            let code = CppCode::read(&original, &settings.preprocessor.include_dirs);
            let mut interfaces = Interfaces::gather(&original.files, settings)?;
            let warnings = interfaces.amend(&amendments::find(&original, &code));
            let skeleton = Skeleton::new(&interfaces.compile()?, &code);
            let extra_crates: &[_] = if skeleton.needs_bytemuck { &[BYTEMUCK] } else { &[] };
            let mut project = Project::new(&dir, dependency, extra_crates)?;
            let placeholders = skeleton.placeholders + interfaces.placeholders;
            project.add("build.rs", interfaces.build_script());
            project.add(skeleton.path, skeleton.code);
            interfaces.files.into_iter().for_each(|(path, contents)| project.add(path, contents));
            project.write()?;
            let Compilation { sources, .. } = &original;
            terminal::eprint(&terminal::diagnostics(&warnings.finish(sources), sources));
            if !code.has_files {
                terminal::eprint(NO_CPP);
            }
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
