//! The build script's view: files, options and output.

mod common;

use std::fs::{self, File};
use std::time::SystemTime;

use charmeuse_ci::Builder;
use common::Project;

#[test]
fn extern_modules_are_found_in_other_files() {
    let project = Project::new();
    let other = project.0.path().join("other file.ci");
    fs::write(&other, "module a { extern module b; } module b { chare W { entry W(); } }").unwrap();
    let builder = project.builder("module m { extern module a; readonly CProxy_W w; }");
    let code = project.generate(builder.files([other])).unwrap();
    assert!(code.contains("Readonly<super::b::WProxy>"), "{code}");
    assert!(code.contains("super::a::__register(registry);"), "{code}");
}

#[test]
fn a_clash_between_files_shows_both() {
    let project = Project::new();
    let other = project.0.path().join("other.ci");
    fs::write(&other, "module m;").unwrap();
    let report = project.builder("\nmodule m;").file(other).compile().unwrap_err().to_string();
    assert!(report.contains("other.ci:1:8") && report.contains("m.ci:2:8"), "{report}");
}

#[test]
fn mapped_types_replace_names_templates_and_instances() {
    let project = Project::new();
    let source = "module m {
        readonly Real a; readonly std::complex<float> b; readonly std::complex<double> c;
    }";
    let builder = project
        .builder(source)
        .map_type("Real", "f64")
        .map_type("std::complex", "num::Complex")
        .map_type("std::complex< double >", "[f64; 2]");
    let code = project.generate(builder).unwrap();
    for ty in ["::Readonly<f64>", "SharedReadonly<num::Complex<f32>>", "SharedReadonly<[f64; 2]>"] {
        assert!(code.contains(ty), "no {ty} in {code}");
    }
}

#[test]
fn output_is_rewritten_only_when_it_changes() {
    let project = Project::new();
    let output = project.0.path().join("charmeuse/m.rs");
    let modified = || fs::metadata(&output).unwrap().modified().unwrap();
    project.builder("module m;").compile().unwrap();
    File::options()
        .write(true)
        .open(&output)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();

    project.builder("module m; // unchanged").compile().unwrap();
    assert_eq!(modified(), SystemTime::UNIX_EPOCH);
    project.builder("module m { readonly int n; }").compile().unwrap();
    assert_ne!(modified(), SystemTime::UNIX_EPOCH);
}

#[test]
fn a_mistake_writes_nothing() {
    let project = Project::new();
    project.builder("module m; module n { chare A { entry f(); }; }").compile().unwrap_err();
    assert!(!project.0.path().join("charmeuse").exists());
}

#[test]
fn mistakes_in_the_build_script_are_named() {
    let project = Project::new();
    let report = |builder: Builder| builder.out_dir(&project.0).compile().unwrap_err().to_string();
    assert!(report(Builder::new()).contains("no `.ci` file"));
    assert!(report(Builder::new().file("absent.ci")).contains("cannot read `absent.ci`"));
    assert!(report(project.builder("").map_type("A", "1 +")).contains("not a Rust type"));
}

#[test]
fn bounds_reach_a_templates_impls_and_are_checked() {
    let project = Project::new();
    let builder = || project.builder("module m { namespace a { template <class T> chare B {} } }");
    let code = project.generate(builder().bound("a::B", "T: Ord, Vec<T>: Default")).unwrap();
    assert!(code.contains("T: Ord,") && code.contains("Vec<T>: Default,"), "{code}");

    let report = |builder: Builder| builder.compile().unwrap_err().to_string();
    assert!(report(builder().bound("B", "T: Ord")).contains("not a template"));
    assert!(report(builder().bound("a::B", "Ord")).contains("`where` clause"));
}

#[test]
fn an_inherited_entry_sees_the_namespaces_that_its_base_uses() {
    let project = Project::new();
    let file = project.save(
        "both.ci",
        "module base { using namespace tree; group Walker { entry void visit(Node node); }; };
         module derived { extern module base; group Counter : Walker { entry Counter(); }; };",
    );
    Builder::new().file(file).out_dir(&project.0).compile().unwrap();
    let derived = fs::read_to_string(project.0.path().join("charmeuse/derived.rs")).unwrap();
    assert!(derived.contains("use super::tree::*;"), "{derived}");
}
