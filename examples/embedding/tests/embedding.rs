//! Each program checks its own result. Those in C and Fortran are built and run with MPICH and with Open MPI.

use std::process::Command;

use charmeuse_tests::{Layout, PROCESSES, Run, THREADS, command, launched, run};

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../runtime/c/include");
/// The suffix of each MPI's compilers, and its launcher.
const MPIS: [(&str, &str); 2] = [("mpich", "hydra"), ("openmpi", "mpirun")];

/// Builds a program with the library, which Cargo has put beside this test, and runs it on three ranks.
fn under_mpi(compiler: &str, (mpi, launcher): (&str, &str), arguments: &[&str]) -> Run {
    let (folder, test) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let (program, libraries) = (folder.path().join("program"), test.parent().unwrap());
    let mut build = Command::new(format!("{compiler}.{mpi}"));
    build.current_dir(&folder).args(arguments).args(["-Wall", "-I", INCLUDE, "-o"]).arg(&program);
    build.arg("-L").arg(libraries).arg("-ldivisors");
    run(build).succeeded();
    let mut job = launched(program.to_str().unwrap(), &format!("{launcher} -n 3 {{}}"));
    job.env("LD_LIBRARY_PATH", libraries);
    run(job)
}

#[test]
fn a_c_program_hands_over_a_phase() {
    for mpi in MPIS {
        let run = under_mpi(
            "mpicc",
            mpi,
            &["-std=c99", "-pedantic", &format!("{HERE}/mpi/unbalanced.c")],
        );
        assert_eq!(run.succeeded(), "0 of 1800 counts are wrong\n");
    }
}

#[test]
fn a_fortran_program_hands_over_a_phase() {
    for mpi in MPIS {
        let run = under_mpi(
            "mpif90",
            mpi,
            &[&format!("{INCLUDE}/charmeuse.f90"), &format!("{HERE}/mpi/unbalanced.f90")],
        );
        assert_eq!(run.succeeded(), "0 of 600 counts are wrong\n");
    }
}

#[test]
fn a_fortran_array_is_lent_in_place_or_refused() {
    let sources = [&*format!("{INCLUDE}/charmeuse.f90"), &format!("{HERE}/tests/lending.F90")];
    assert_eq!(under_mpi("mpif90", MPIS[0], &sources).succeeded(), "");
    for lent in ["grid(2,:)", "values(1:10:2)", "particles%y", "2*values", "untargeted"] {
        let (folder, mut check) = (tempfile::tempdir().unwrap(), Command::new("mpif90.mpich"));
        check.current_dir(&folder).args(["-fsyntax-only", &format!("-DLENT={lent}")]).args(sources);
        assert!(run(check).stderr.contains("no specific function for the generic"), "{lent}");
    }
}

#[test]
fn each_mistake_in_c_is_a_status() {
    for mpi in MPIS {
        let run = under_mpi("mpicc", mpi, &[&format!("{HERE}/tests/mistakes.c")]);
        assert_eq!((run.status, &*run.stdout), (Some(0), ""), "{run:#?}");
    }
}

#[test]
fn clap_has_the_command_line_to_itself() {
    let with = |flags| {
        let mut program = command(env!("CARGO_BIN_EXE_beside-clap"), "360 7", Layout("", None));
        program.args(["--runtime", flags]);
        run(program)
    };
    assert_eq!(with("+p4 +n2").succeeded(), "[24, 2]\n");
    assert!(with("+pp").stderr.contains("in --runtime\n\nCaused by:\n    unknown flag `+pp`"));
}

#[test]
fn tokio_and_rayon_run_beside_a_runtime() {
    for layout in [THREADS, PROCESSES] {
        assert_eq!(
            run(command(env!("CARGO_BIN_EXE_beside-tokio"), "", layout)).succeeded(),
            "207 divisors\n"
        );
        assert!(
            run(command(env!("CARGO_BIN_EXE_beside-rayon"), "", layout))
                .succeeded()
                .ends_with(" divisors\n")
        );
    }
}
