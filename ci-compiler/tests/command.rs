//! `charmeuse-ci check` and `charmeuse-ci generate`

#![cfg(feature = "cli")]

mod common;

use std::io;
use std::process::Command;

use common::Project;
use common::command::charmeuse_ci;
use serde_json::{Value, json};

#[test]
fn check_takes_each_file_on_its_own_and_reports_in_order() {
    let project = Project::new();
    project.save("good.ci", "#define GOOD\nmodule m;");
    project.save("same.ci", "#ifdef GOOD\n#error leaked\n#endif\nmodule m;");
    let run = charmeuse_ci(&project.0, &["check", "good.ci", "same.ci"]).exits(0);
    assert_eq!((&*run.stdout, &*run.stderr), ("", ""));

    let names: Vec<_> = (0..20).map(|number| format!("bad{number}.ci")).collect();
    let mut args = vec!["check", "absent.ci"];
    for name in &names {
        project.save(name, "#error bad");
        args.extend([name, "good.ci"]);
    }
    let run = charmeuse_ci(&project.0, &args).exits(1);
    let places =
        run.stderr.lines().filter_map(|line| line.strip_prefix(" --> ")?.strip_suffix(":1:1"));
    assert_eq!(places.collect::<Vec<_>>(), names);
    assert!(run.stderr.starts_with("error: cannot read `absent.ci`"), "{}", run.stderr);
    assert!(run.stdout.is_empty() && !run.stderr.contains('\x1B'));
}

#[test]
fn a_warning_is_no_failure() {
    let project = Project::new();
    project.save("m.ci", "#include <absent.h>\nmodule m;");
    let run = charmeuse_ci(&project.0, &["check", "m.ci"]).exits(0);
    assert!(run.stderr.starts_with("warning: cannot find `absent.h`"), "{}", run.stderr);
}

#[test]
fn preprocessor_flags_are_attached_or_separate() {
    let project = Project::new();
    project.save("a/a.ci", "#if !(A == 1 && B == 2 && F(3) == 3 E)\n#error\n#endif");
    project.save("b/b.ci", "module m;");
    project.save("m.ci", "#include <a.ci>\n#include \"b.ci\"");
    for command in ["check", "generate"] {
        let args = [command, "-Ia", "-DA", "m.ci", "-I", "b", "-D", "B=2", "-DF(x)=x", "-DE="];
        charmeuse_ci(&project.0, &args).exits(0);
        charmeuse_ci(&project.0, &[command, "m.ci"]).exits(1);
    }
}

#[test]
fn json_has_one_object_per_line() {
    let project = Project::new();
    project.save("m.ci", "#define N 1\n/* é */ #define N 2\n#defin X\n");
    let args = ["check", "--message-format=json", "m.ci", "absent.ci"];
    let run = charmeuse_ci(&project.0, &args).exits(1);
    assert_eq!(run.stderr, "");
    let objects: Vec<Value> =
        run.stdout.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let [redefined, misspelt, absent] = &objects[..] else { panic!("{}", run.stdout) };

    let span = |line, column: usize, label: Option<&str>| {
        json!({
            "file_name": "m.ci", "is_primary": label.is_none(), "label": label,
            "line_start": line, "line_end": line, "column_start": column, "column_end": column + 1,
        })
    };
    assert_eq!(redefined["level"], "warning");
    assert_eq!(redefined["message"], "macro `N` is redefined");
    let earlier = span(1, 9, Some("it was defined differently here"));
    assert_eq!(redefined["spans"], json!([span(2, 17, None), earlier]));
    assert_eq!(misspelt["children"][0]["level"], "help");
    assert_eq!(misspelt["children"][0]["message"], "did you mean `#define`?");
    assert!(misspelt["rendered"].as_str().unwrap().contains("3 | #defin X"));
    assert_eq!((&absent["level"], &absent["spans"]), (&json!("error"), &json!([])));
}

#[test]
fn generate_prints_every_module_and_only_code() {
    let project = Project::new();
    project.save("m.ci", "#warning w\nmodule a { readonly Real x; } module b;");
    let run = charmeuse_ci(&project.0, &["generate", "--map-type", "Real=f32", "m.ci"]).exits(0);
    for part in ["module `a`", "Readonly<f32>", "module `b`"] {
        assert!(run.stdout.contains(part), "no {part} in {}", run.stdout);
    }
    assert!(run.stderr.contains("#warning w") && !run.stdout.contains("#warning"));

    project.save("m.ci", "module a; x");
    assert_eq!(charmeuse_ci(&project.0, &["generate", "m.ci"]).exits(1).stdout, "");
    charmeuse_ci(&project.0, &["generate", "--map-type", "Real", "m.ci"]).exits(2);
}

#[test]
fn a_closed_pipe_does_not_change_the_status() {
    let project = Project::new();
    let path = project.save("m.ci", "#warning w\nmodule m;");
    for args in [&["generate"][..], &["check"], &["check", "--message-format=json"]] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_charmeuse-ci"));
        command.args(args).arg(&path).stdout(writer.try_clone().unwrap()).stderr(writer);
        assert!(command.status().unwrap().success(), "{args:?}");
    }
}

#[test]
fn a_file_that_is_unfit_for_an_import_gets_one_warning_there() {
    let project = Project::new();
    project.save("m.ci", "module m {\n  extern module other;\n}");
    for (other, reason) in [("x; y; z;", "it has errors"), ("module o;", "does not declare")] {
        project.save("other.ci", other);
        let report = charmeuse_ci(&project.0, &["check", "m.ci"]).stderr;
        assert_eq!(report.matches("`other.ci` is not used for this import").count(), 1, "{report}");
        assert!(report.contains(reason) && report.contains("m.ci:2:17"), "{report}");
        assert!(!report.contains("other.ci:"), "{report}");
    }
}
