use super::super::outline::NamedEntry;
use super::*;

/// The outline of one entry, whose triggers are the letters.
///
/// `a` is a `when` with an empty body, and `a:7` one whose body has the hash 7. `ab` waits for both, with reference numbers.
/// `for{`, `if{`, `overlap{` and `{`, for a
/// branch, open a construct that `}` closes. `if3{` has a condition with the hash 3.
fn outline(text: &str) -> Outline {
    let named = |name: char| NamedEntry { id: name.into(), name: name.into() };
    let mut outline = Outline {
        triggers: ('a'..='e').map(named).collect(),
        entries: vec![named('r')],
        ..Outline::default()
    };
    let mut open = Vec::<(u32, u32)>::new();
    for (step, word) in (0..).zip(text.split(' ')) {
        let number = word.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap_or(0);
        let construct = match &*word.replace(|it: char| it.is_ascii_digit(), "") {
            "for{" => ConstructName::For("i".into()),
            "if{" => ConstructName::If,
            "overlap{" => ConstructName::Overlap,
            "{" => ConstructName::Branch,
            "}" => {
                open.pop();
                continue;
            }
            when => {
                let letters = Vec::from_iter(when.bytes().filter(u8::is_ascii_lowercase));
                let has_refnum = letters.len() > 1;
                let awaited =
                    letters.iter().map(|it| Awaited { trigger: (it - b'a').into(), has_refnum });
                outline.waits.push(NamedWait {
                    entry: 0,
                    step,
                    within: open.iter().map(|&(construct, _)| construct).collect(),
                    arms: vec![awaited.collect()],
                    heads: open.iter().map(|(_, head)| head).sum(),
                    body: if number == 0 { NO_CODE } else { number },
                });
                continue;
            }
        };
        open.push((outline.constructs.len() as u32, number));
        outline.constructs.push((construct, None));
    }
    outline
}

/// For each old wait, the place of the new one, or why there is none.
fn paired(old: &str, new: &str) -> String {
    let (old, new) = (outline(old), outline(new));
    let pairs = pair(&old, &new, &Places::new(&old, &new, Some)).into_iter();
    Vec::from_iter(pairs.map(|it| it.map_or_else(|it| format!("{it:?}"), |it| it.to_string())))
        .join(" ")
}

#[test]
fn a_wait_is_found_whatever_happens_elsewhere() {
    assert_eq!(paired("a:1 for{ b:2 c } d", "e for{ a } a:3 for9{ if{ e } b:4 c }"), "2 4 5 Gone");
}

#[test]
fn a_wait_in_other_constructs_is_not_the_same() {
    assert_eq!(paired("a for{ b }", "if{ a } b"), r#"Moved("if > when a") Moved("when b")"#);
}

#[test]
fn twins_are_paired_in_order_while_their_code_and_conditions_are_edited() {
    assert_eq!(paired("a a b a", "a a b a"), "0 1 2 3");
    assert_eq!(paired("a:1 b a:2", "c a:3 b d a:2"), "1 2 4");
    assert_eq!(paired("for1{ a } for2{ a }", "for3{ a } for2{ a }"), "0 1");
}

#[test]
fn twins_are_told_apart_by_their_conditions() {
    assert_eq!(paired("if1{ a } if2{ a }", "if1{ a } if3{ a } if2{ a }"), "0 2");
    let branches = |one, other| format!("overlap{{ {{ if{one}{{ a }} }} {{ if{other}{{ a }} }} }}");
    assert_eq!(paired(&branches(1, 2), &branches(2, 1)), "1 0");
    assert_eq!(paired("if1{ a } if2{ a }", "if2{ a }"), "Gone 0");
}

#[test]
fn a_twin_that_is_given_anothers_bound_is_not_taken_for_that() {
    assert_eq!(paired("for2{ a } for3{ a }", "for3{ a } for4{ a }"), "Ambiguous Ambiguous");
}

#[test]
fn a_wait_must_not_change_places_with_another() {
    assert_eq!(paired("a b c", "b a c"), r#"Crossed("when b") Crossed("when a") 2"#);
    let moved_out = paired("overlap{ { a } { b } }", "overlap{ { b } } a");
    assert_eq!(moved_out, r#"Moved("when a") Crossed("overlap > when a")"#);
}

#[test]
fn a_wait_that_names_a_trigger_twice_must_keep_its_reference_numbers() {
    assert_eq!(paired("for1{ aa ab } aa", "for2{ aa ab } aa"), "Renumbered 1 2");
}

#[test]
fn twins_that_are_added_removed_or_moved_are_ambiguous() {
    assert_eq!(paired("a:1 b", "a:1 b a:2"), "Ambiguous 1");
    assert_eq!(paired("a:1 a:2", "a:2"), "Ambiguous Ambiguous");
    assert_eq!(paired("a b a", "b a a"), r#"Ambiguous Crossed("when a") Ambiguous"#);
    assert_eq!(paired("a:1 a:2", "a:2 a:1"), "Ambiguous Ambiguous");
}

#[test]
fn a_wait_whose_code_is_now_anothers_is_ambiguous() {
    assert_eq!(paired("a:1", "a:2 if{ a:1 }"), "Ambiguous");
    assert_eq!(paired("a:1 a:2", "a:3 a:1"), "Ambiguous Ambiguous");
    assert_eq!(paired("a b", "a:1 b if{ a }"), "0 1");
    assert_eq!(paired("a:1 if{ a:1 }", "a:2 if{ a:1 }"), "0 1");
}

#[test]
fn a_loop_must_not_be_split_or_joined_but_an_if_may() {
    let regrouped = r#"Regrouped("for i") Regrouped("for i")"#;
    assert_eq!(paired("for{ a b }", "for{ a } for{ b }"), regrouped);
    assert_eq!(paired("for{ a } for{ b }", "for{ a b }"), regrouped);
    assert_eq!(paired("if{ a b }", "if{ a } if{ b }"), "0 1");
}

#[test]
fn an_overlap_may_lose_or_reorder_its_branches_and_gain_none() {
    let old = "overlap{ { a } { b } }";
    assert_eq!(paired(old, "overlap{ { b c } { a } }"), "2 0");
    assert_eq!(paired(old, "overlap{ { b } }"), "Gone 0");
    assert_eq!(paired(old, "overlap{ { a b } }"), r#"Regrouped("overlap") Regrouped("overlap")"#);
    assert_eq!(paired(old, "overlap{ { a } { c } }"), r#"NewBranch("overlap > when c") Gone"#);
}
