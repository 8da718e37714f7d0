use std::path::Path;

use super::{Machine, Step, machine};
use crate::check::{self, TypeMap};
use crate::diagnostic::Diagnostics;
use crate::source::SourceMap;
use crate::syntax;

/// Lowers the body of `run(int a, int b)`. Its chare has the triggers `t(int)` and `u(int)`.
fn lowered<T>(body: &str, inspect: impl FnOnce(&Machine) -> T) -> T {
    let source = format!(
        "module m {{ chare A {{
            entry A(); entry [trigger] void t(int); entry [trigger] void u(int);
            entry void run(int a, int b) {{ {body} }}
        }} }}"
    );
    let (mut sources, mut diagnostics) = (SourceMap::default(), Diagnostics::default());
    sources.add(Path::new("m.ci"), source.as_bytes());
    let trees = syntax::parse(sources.files().next().unwrap(), &mut diagnostics);
    let modules = check::modules(&trees, &sources, &TypeMap::default(), &mut diagnostics);
    assert_eq!(diagnostics.render(&sources), "");
    inspect(&machine(modules[0].chares[0].script.as_ref().unwrap()))
}

/// The steps, each with the text of its fragments.
fn steps(body: &str) -> Vec<String> {
    lowered(body, |machine| {
        let text = |fragment: usize| &machine.fragments[fragment].code.lines[0].text;
        let show = |step: &Step| match step {
            Step::Run(fragment) => text(*fragment).clone(),
            Step::Unless(fragment, label) => format!("unless {} to {label}", text(*fragment)),
            Step::Jump(label) => format!("to {label}"),
            Step::Case(arms) => {
                let arms = arms.iter().map(|arm| {
                    let wanted = arm.wanted.iter().map(|&(trigger, refnum)| match refnum {
                        Some(refnum) => format!("{}[{}] ", ["t", "u"][trigger], text(refnum)),
                        None => format!("{} ", ["t", "u"][trigger]),
                    });
                    format!("{}to {}", wanted.collect::<String>(), arm.body)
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
        let fragments = machine.fragments.iter().filter(|it| !it.code.variables.is_empty());
        let uses = fragments.map(|fragment| {
            let variables = fragment.code.variables.iter().map(|variable| {
                let is_kept = fragment.kept.iter().any(|kept| kept.slot == variable.slot);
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
    assert_eq!(uses("forall [i] (0 : 1, 1) serial {a; i}"), ["a i!"]);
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
