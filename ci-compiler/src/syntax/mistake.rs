//! Says, in the user's words, why a declaration did not parse.

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use super::grammar::{Grammar, Rule};
use crate::diagnostic::Diagnostic;
use crate::source::SourceFile;

const TRANSFERS: [&str; 2] = ["nocopy", "nocopypost"];

/// Explains why the scanned `code` at `start` is not the `expected` kind of declaration.
pub fn explain(file: &SourceFile, code: &str, start: usize, expected: Rule) -> Diagnostic {
    let first = token(&code[start..]);
    let second = token(code[start + first.len()..].trim_start());
    let first_span = file.span(start..start + first.len());
    if let Some(constructs) = unsupported(expected, first, second) {
        return Diagnostic::unsupported(first_span, constructs);
    }

    let error = |span, message| match help(expected, first) {
        Some(help) => Diagnostic::error(span, message).help(help),
        None => Diagnostic::error(span, message),
    };
    let failure = Grammar::parse(expected, &code[start..]).expect_err("it failed to parse before");
    let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = failure.location;
    let rules = match failure.variant {
        ErrorVariant::ParsingError { positives, .. } => positives,
        ErrorVariant::CustomError { message } => return Diagnostic::error(first_span, message),
    };
    if offset == 0 {
        let keywords = keywords(expected);
        let wanted = one_of(keywords.iter().map(|keyword| format!("`{keyword}`")).collect());
        return error(first_span, format!("expected {wanted}, found {}", shown(first)))
            .suggest(first, keywords);
    }

    let at = start + offset;
    let found = token(&code[at..]);
    let mut wanted: Vec<_> = rules.iter().filter_map(|&rule| describe(rule)).collect();
    wanted.sort_unstable();
    wanted.dedup();
    let message = if wanted.is_empty() {
        format!("unexpected {}", shown(found))
    } else {
        let wanted = one_of(wanted.into_iter().map(str::to_owned).collect());
        format!("expected {wanted}, found {}", shown(found))
    };

    // What is missing at the end of a line is shown there, not at the start of the next.
    let previous_end = code[..at].trim_end().len();
    let ends_line = found.is_empty() || file.line(previous_end) < file.line(at);
    let range = if ends_line && rules.contains(&Rule::terminator) {
        previous_end..previous_end
    } else {
        at..at + found.len()
    };
    let error = error(file.span(range), message);
    // A misspelt `nocopy` reads as the parameter's type, and the real type as its name.
    let first_word =
        code[start..at].rsplit_once(['(', ',']).map(|(_, rest)| token(rest.trim_start()));
    match first_word.filter(|word| !TRANSFERS.contains(word)) {
        Some(word) => error.suggest(word, TRANSFERS),
        None => error,
    }
}

/// Names the Charm++ declaration that begins with these two tokens.
fn unsupported(expected: Rule, first: &str, second: &str) -> Option<&'static str> {
    Some(match (expected, first, second) {
        (Rule::module | Rule::clause, ..) | (Rule::declaration, "extern", "module") => return None,
        (_, "template", _) => "templates",
        (_, "PUPable" | "pupable", _) => "`PUPable` declarations",
        (_, "include", _) => "`include` declarations",
        (_, "class", _) => "`class` declarations",
        (_, "readonly", "message") => "readonly messages",
        (Rule::member, "readonly", _) => "readonlies inside a chare",
        (Rule::member, ..) => return None,
        (_, "message", _) => "messages",
        (_, "namespace", _) => "namespaces",
        (_, "using", _) => "`using` declarations",
        (_, "extern", "entry") => "entry template instantiations (`extern entry`)",
        (_, "extern", _) => "`extern` declarations other than `extern module`",
        (_, "module" | "mainmodule", _) => "nested modules",
        (_, "accelblock", _) => "`accelblock` declarations",
        (_, "{", _) => "braced groups of declarations",
        _ => return None,
    })
}

/// Advice on the SDAG statement that begins with `first`.
fn help(expected: Rule, first: &str) -> Option<&'static str> {
    match (expected, first) {
        (Rule::clause, "serial" | "atomic" | "when" | "overlap" | "case") => None,
        (Rule::clause, "forall") => Some("the form is `forall [i] (low : high, stride)`"),
        (Rule::clause, ";") => Some("an empty body is written `{}`"),
        (Rule::clause, _) => Some("if this is Rust code, put it inside `serial { ... }`"),
        _ => None,
    }
}

fn keywords(expected: Rule) -> &'static [&'static str] {
    match expected {
        Rule::module => &["module", "mainmodule"],
        Rule::member => &["entry", "initnode", "initproc"],
        Rule::clause => &["serial", "when", "if", "for", "while", "forall", "overlap", "case"],
        _ => &[
            "mainchare",
            "chare",
            "array",
            "group",
            "nodegroup",
            "readonly",
            "initnode",
            "initproc",
            "extern module",
        ],
    }
}

/// `None` for what is possible but would not help, such as the start of an unsupported construct.
fn describe(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::name | Rule::module_name | Rule::attribute | Rule::setting | Rule::trigger => {
            "a name"
        }
        Rule::ty => "a type",
        Rule::parameter => "a parameter",
        Rule::number | Rule::amount => "a number",
        Rule::code | Rule::bound => "an expression",
        Rule::terminator | Rule::semicolon => "`;`",
        Rule::colon => "`:`",
        Rule::open_bracket => "`[`",
        Rule::comma => "`,`",
        Rule::open_brace | Rule::block => "`{`",
        Rule::open_paren => "`(`",
        Rule::close_paren => "`)`",
        Rule::close_bracket => "`]`",
        Rule::close_angle => "`>`",
        _ => return None,
    })
}

/// The word or the single character that `code` begins with.
fn token(code: &str) -> &str {
    let rest = code.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let first_char = code.chars().next().map_or(0, char::len_utf8);
    &code[..first_char.max(code.len() - rest.len())]
}

fn shown(token: &str) -> String {
    match token {
        "" => "the end of the file".to_owned(),
        "\"" => "a string".to_owned(),
        "'" | "\\" => format!("`{token}`"),
        _ => format!("`{}`", token.escape_debug()),
    }
}

fn one_of(choices: Vec<String>) -> String {
    match choices.as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => choices.concat(),
    }
}
