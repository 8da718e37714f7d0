//! The `charmeuse-ci` command.

fn main() -> std::process::ExitCode {
    charmeuse_ci::run_command()
}
