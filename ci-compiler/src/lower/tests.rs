//! Tests of the steps that SDAG bodies are lowered to, and of when their variables move or are
//! dropped.

use std::path::Path;

use super::waits::{Wait, Waits, waits};
use super::{CodeFragment, Fragment, StateMachine, Step, machine};
use crate::diagnostic::Diagnostics;
use crate::model::sdag::{CodeSource, RustCode, SdagProgram};
use crate::source::SourceMap;
use crate::{check, syntax};

fn lowered<T>(body: &str, inspect: impl FnOnce(&StateMachine) -> T) -> T {
    compiled(body, |_, machine| inspect(machine))
}

fn described<T>(body: &str, inspect: impl FnOnce(&Waits) -> T) -> T {
    compiled(body, |sdag, machine| inspect(&waits(sdag, &machine.steps)))
}

/// Lowers the body of `run(int a, int b)`. Its chare has the triggers `t(int)`, `u(int)` and
/// `v(int, int [])`.
fn compiled<T>(body: &str, inspect: impl FnOnce(&SdagProgram, &StateMachine) -> T) -> T {
    let source = format!(
        "module m {{ chare A {{
            entry A(); entry [trigger] void t(int); entry [trigger] void u(int);
            entry [trigger] void v(int, int d[]);
            entry void run(int a, int b) {{ {body} }}
        }} }}"
    );
    let (mut sources, mut diagnostics) = (SourceMap::default(), Diagnostics::default());
    let file = sources.add(Path::new("m.ci"), source.as_bytes());
    let asts = syntax::parse(&file, &mut diagnostics);
    let modules =
        check::modules(&asts, &[], &sources, &check::Options::default(), &mut diagnostics);
    assert!(diagnostics.finish(&sources).is_empty());
    let chare = &modules[0].root.chares[0];
    let sdag = chare.sdag.as_ref().unwrap();
    inspect(sdag, &machine(chare, sdag))
}

fn pasted<'a>(run: &CodeFragment<'a>) -> &'a RustCode {
    let CodeSource::Rust(pasted) = &run.code.source else { panic!("the code is Rust") };
    pasted
}

fn runs<'a>(machine: &'a StateMachine) -> impl Iterator<Item = &'a CodeFragment<'a>> {
    machine.fragments.iter().filter_map(|fragment| match fragment {
        Fragment::Code(run) => Some(run),
        Fragment::Drop(_) => None,
    })
}

/// The steps, each with the text of its fragments. A drop shows the depth of each variable.
fn steps(body: &str) -> Vec<String> {
    lowered(body, |machine| {
        let text = |fragment: usize| match &machine.fragments[fragment] {
            Fragment::Code(run) => pasted(run).lines[0].text.clone(),
            Fragment::Drop(dead) => {
                format!("drop {:?}", dead.iter().map(|it| it.0.depth).collect::<Vec<_>>())
            }
        };
        let show = |step: &Step| match step {
            Step::Run(fragment) | Step::Serial(fragment, _) => text(*fragment),
            Step::Unless(fragment, label) => format!("unless {} to {label}", text(*fragment)),
            Step::Jump(label) => format!("to {label}"),
            Step::Case(arms) => {
                let arms = arms.iter().map(|arm| {
                    let awaited = arm.awaited.iter().map(|&(trigger, refnum)| match refnum {
                        Some(refnum) => format!("{}[{}] ", ["t", "u", "v"][trigger], text(refnum)),
                        None => format!("{} ", ["t", "u", "v"][trigger]),
                    });
                    format!("{}to {}", awaited.collect::<String>(), arm.body)
                });
                arms.collect::<Vec<_>>().join(" | ")
            }
            Step::Leave(scopes) => format!("leave {scopes}"),
            Step::Overlap { branches, join } => format!("overlap {branches:?} to {join}"),
            &Step::Forall { low, high, stride, join } => {
                format!("forall {} {} {} to {join}", text(low), text(high), text(stride))
            }
            Step::End => "end".to_owned(),
        };
        machine.steps.iter().map(show).collect()
    })
}

/// For each fragment that mentions variables: those, with `!` after each that it may move.
fn uses(body: &str) -> Vec<String> {
    lowered(body, |machine| {
        let fragments = runs(machine).filter(|it| !it.code.variable_uses.is_empty());
        let uses = fragments.map(|fragment| {
            let variables =
                fragment.code.variable_uses.iter().map(|it| &it.variable).map(|variable| {
                    let is_kept = fragment.kept.iter().any(|kept| kept.0.slot == variable.slot);
                    format!("{}{}", variable.name, if is_kept { "" } else { "!" })
                });
            variables.collect::<Vec<_>>().join(" ")
        });
        uses.collect()
    })
}

#[test]
fn an_if_jumps_over_what_it_skips() {
    assert_eq!(steps("if (p) serial {x}"), ["unless p to 2", "{x}", "end"]);
    let both = steps("if (p) serial {x} else serial {y}");
    assert_eq!(both, ["unless p to 3", "{x}", "to 4", "{y}", "end"]);
}

#[test]
fn an_else_belongs_to_the_nearest_if() {
    let nested = steps("if (p) if (q) {} else serial {y}");
    assert_eq!(nested, ["unless p to 4", "unless q to 3", "to 4", "{y}", "end"]);
}

#[test]
fn loops_jump_back_to_their_test() {
    assert_eq!(steps("while (p) serial {x}"), ["unless p to 3", "{x}", "to 0", "end"]);
    assert_eq!(steps("for (;;) serial {x}"), ["{x}", "to 0", "end"]);
    let counted = steps("for (a = 0; p; a++) {}");
    assert_eq!(counted, ["a = 0;", "unless p to 4", "a += 1;", "to 1", "end"]);
}

#[test]
fn a_declared_variable_is_left_after_its_loop() {
    let counted = steps("for (int i = 9; p; --i) {}");
    assert_eq!(counted, ["9", "unless p to 4", "i -= 1;", "to 1", "leave 1", "end"]);
}

#[test]
fn each_arm_leaves_its_own_scopes() {
    let case = steps("case { when t[a](int), u(int) serial {x} when u(int) {} }");
    assert_eq!(case, ["t[a] u to 1 | u to 4", "{x}", "leave 2", "to 5", "leave 1", "end"]);
}

#[test]
fn branches_and_iterations_end_before_their_join() {
    let overlap = steps("overlap { {x} {y} } {z}");
    assert_eq!(overlap, ["overlap [1, 3] to 5", "{x}", "end", "{y}", "end", "{z}", "end"]);
    assert_eq!(steps("overlap {}"), ["end"]);
    assert_eq!(
        steps("forall [i] (0 : 8, 2) serial {x}"),
        ["forall 0 8 2 to 3", "{x}", "end", "end"]
    );
}

#[test]
fn only_the_last_use_may_move() {
    assert_eq!(uses("{a; b} {a} {}"), ["a b!", "a!"]);
    assert_eq!(uses("{a} when t[a](int) {}"), ["a", "a"]);
}

#[test]
fn alternatives_do_not_need_each_other() {
    assert_eq!(uses("if (a < b) serial {a} else serial {a}"), ["a b!", "a!", "a!"]);
    assert_eq!(
        uses("case { when t(int) serial {a} when u(int) serial {a; b} } {b}"),
        ["a!", "a! b", "b!"]
    );
}

#[test]
fn a_loop_keeps_only_what_is_declared_outside_it() {
    assert_eq!(uses("while (b) when t(int x) serial {a; x}"), ["b", "a x!"]);
    assert_eq!(uses("when t(int x) while (p) serial {x}"), ["x"]);
    assert_eq!(uses("for (int i = a; i < b; i++) {}"), ["a!", "i b", "i"]);
}

#[test]
fn siblings_keep_what_they_share() {
    assert_eq!(uses("overlap { {a} {b} {a} }"), ["a", "b!", "a"]);
    assert_eq!(uses("forall [i] (0 : 1, 1) serial {a; i}"), ["a i"]);
}

#[test]
fn the_innermost_binding_wins() {
    assert_eq!(uses("{a} when t(int a) serial {a}"), ["a!", "a!"]);
    assert_eq!(uses("when t(int a) serial {a} {a}"), ["a!", "a!"]);
}

#[test]
fn a_later_scope_at_the_same_depth_keeps_nothing_alive() {
    assert_eq!(uses("when t(int x) serial {x} when t(int x) serial {x}"), ["x!", "x!"]);
}

#[test]
fn only_words_that_can_be_variables_count() {
    assert!(uses("{ self.a; x?.b(); m::a; 'b: loop {} f(\"a b\"); /* a */ }").is_empty());
    assert_eq!(uses("{ x..a } { println!(\"{a:b$}\") }"), ["a", "a! b!"]);
}

#[test]
fn a_format_string_captures_a_keyword() {
    assert_eq!(uses("when t(int type) serial { f(\"{type} {} {0} {é} {self}\") }"), ["r#type!"]);
}

#[test]
fn a_kept_variable_cites_its_next_mention() {
    let lines = lowered("{a; b}\n{\nb\n}\n{a; b}", |machine| {
        let first = runs(machine).next().unwrap();
        let start = pasted(first).lines[0].origin.line;
        first.kept.iter().map(|(_, needed)| needed.line - start).collect::<Vec<_>>()
    });
    assert_eq!(lines, [4, 2]);
}

#[test]
fn only_a_lone_literal_without_a_suffix_is_widened() {
    let is_bare = |number| {
        let body = format!("when t[{number}](int) {{}}");
        lowered(&body, |machine| pasted(runs(machine).next().unwrap()).is_bare_integer)
    };
    assert_eq!(["4000000000", "- 4_000_000_000", "0xffffffffffffffff"].map(is_bare), [true; 3]);
    assert_eq!(["1u8", "1 << 40", "-a", "1.0"].map(is_bare), [false; 4]);
}

#[test]
fn bare_braces_that_begin_with_sdag_are_a_list() {
    let overlap = steps("overlap { { when t(int) {} {x} } {y} }");
    assert_eq!(
        overlap,
        ["overlap [1, 5] to 7", "t to 2", "leave 1", "{x}", "end", "{y}", "end", "end"]
    );
    for list in [
        "serial \"s\" {x}",
        "atomic {x}",
        "overlap {}",
        "case { when t[0](int) {} }",
        "forall [i] (0 : 1, 1) {}",
    ] {
        assert_eq!(steps(&format!("{{{{ {list} }}}}")), steps(list));
    }
    for code in ["{ when(a); }", "{ serial = 1; }", "{ forall[a](m::b); }", "{ if (p) {} }"] {
        assert_eq!(steps(code), [code, "end"]);
    }
}

/// The steps of `body`, inside a `when` that binds the array `d`. They are numbered from 1.
fn steps_with_array(body: &str) -> String {
    let steps = steps(&format!("when v(int, int d[]) {{ {body} }}"));
    steps[1..steps.len() - 2].join(", ")
}

#[test]
fn what_nothing_mentions_is_dropped_on_entering_its_scope() {
    assert_eq!(steps_with_array("{x} {y}"), "drop [1], {x}, {y}");
    let unnamed = steps("when t(int), v(int, int []) serial {x}");
    assert_eq!(unnamed, ["t v to 1", "drop [2]", "{x}", "leave 2", "end"]);
}

#[test]
fn nothing_is_dropped_that_goes_anyway() {
    assert_eq!(steps_with_array(""), "");
    assert_eq!(steps_with_array("{d} {y}"), "{d}, {y}");
    assert_eq!(steps_with_array("while (d) {}"), "unless d to 3, to 1");
}

#[test]
fn a_branch_drops_what_only_its_alternative_needs() {
    let both = steps_with_array("if (p) serial {x} else serial {d} {y}");
    assert_eq!(both, "unless p to 5, drop [1], {x}, to 6, {d}, {y}");
    assert_eq!(steps_with_array("if (p) serial {d} {y}"), "unless p to 3, {d}, drop [1], {y}");
    let case = steps_with_array("case { when t(int) {} when u(int) serial {d} } {y}");
    assert_eq!(case, "t to 2 | u to 4, leave 1, to 6, {d}, leave 1, drop [1], {y}");
}

#[test]
fn what_a_loop_or_a_number_needed_is_dropped_after_it() {
    assert_eq!(steps_with_array("while (d) {} {y}"), "unless d to 3, to 1, drop [1], {y}");
    assert_eq!(steps_with_array("when t[d](int) serial {y}"), "t[d] to 2, drop [1], {y}, leave 1");
}

#[test]
fn only_what_siblings_share_waits_for_the_join() {
    let shared = steps_with_array("overlap { {d} {d} } {y}");
    assert_eq!(shared, "overlap [2, 4] to 6, {d}, end, {d}, end, drop [1], {y}");
    let turns = steps_with_array("forall [i] (0 : 1, 1) serial {d} {y}");
    assert_eq!(turns, "forall 0 1 1 to 4, {d}, end, drop [1], {y}");
    let own = steps_with_array("overlap { while (d) {} {x} } {y}");
    assert_eq!(own, "overlap [2, 6] to 8, unless d to 4, to 2, drop [1], end, {x}, end, {y}");
}

/// For each wait, the variables that have to be saved for a branch to go on from it.
fn needs(body: &str) -> Vec<String> {
    described(body, |Waits { waits, variables, .. }| {
        let names = |wait: &Wait| {
            Vec::from_iter(wait.needs.iter().map(|&it| variables[it].name.to_string()))
        };
        waits.iter().map(|wait| names(wait).join(" ")).collect()
    })
}

#[test]
fn a_wait_needs_what_its_branch_and_its_ancestors_use_later() {
    assert_eq!(
        needs("serial {a} when t[a](int x) { when u(int y) serial {x; y} } serial {b}"),
        ["b", "b x"]
    );
    assert_eq!(needs("for (int i = b; i < 2; i++) { serial {a} when t(int) {} }"), ["a i"]);
    assert_eq!(needs("overlap { when t(int) serial {a} when u(int) {} } serial {b}"), ["a b", "b"]);
    assert_eq!(needs("forall [i] (0 : a, 1) { serial {b} when t(int) serial {i} }"), ["i"]);
    assert_eq!(needs("if (p) when t(int) {} else serial {a}"), [""]);
}

#[test]
fn a_waits_hashes_are_of_its_heads_and_its_code_without_white_space() {
    let hashes = |body| described(body, |all| (all.waits[0].heads.0, all.waits[0].body.0));
    let (heads, body) = hashes("while (a < b) when t[a](int) serial {x}");
    assert_eq!(hashes("serial {y} while (a<b) when t[a](int) {} serial {y}").0, heads);
    assert_ne!(hashes("while (a < b) when t[b](int) serial {x}").0, heads);
    assert_eq!(hashes("when t(int) {} serial { x }").1, body);
    assert_ne!(hashes("when t(int) serial {y} serial {x}").1, body);
    // Checkpoints hold these values.
    assert_eq!((heads, body), (0xdb5f_c23b, 0x2227_5b2e));
}
