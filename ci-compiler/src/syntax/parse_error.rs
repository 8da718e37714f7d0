//! Turns a parse failure into an "expected ..., found ..." diagnostic, in the terms of the `.ci`
//! language.

use std::ops::Range;

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use super::grammar::{Grammar, Rule};
use crate::diagnostic::Diagnostic;
use crate::source::SourceFile;

const TRANSFERS: [&str; 3] = ["nocopy", "nocopypost", "nocopydevice"];

/// How many bytes past the skipped text are parsed again. pest reads all its input to build an
/// error, so parsing the rest of the file for each error would take quadratic time.
const LOOK_AHEAD: usize = 256;

/// Explains why the range of `code` that error recovery `skipped` is not the `expected` kind of
/// declaration.
pub fn explain(file: &SourceFile, code: &str, skipped: Range<usize>, expected: Rule) -> Diagnostic {
    let start = skipped.start;
    let end = (skipped.end + LOOK_AHEAD..code.len()).find(|&end| code.is_char_boundary(end));
    let first = token(&code[start..]);
    let first_span = file.span(start..start + first.len());
    let error = |span, message| match help(expected, first) {
        Some(help) => Diagnostic::error(span, message).help(help),
        None => Diagnostic::error(span, message),
    };
    let text = &code[start..end.unwrap_or(code.len())];
    let Err(failure) = Grammar::parse(expected, text) else {
        return error(first_span, format!("unexpected {}", shown(first)));
    };
    let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = failure.location;
    let rules = match failure.variant {
        ErrorVariant::ParsingError { positives, .. } => positives,
        ErrorVariant::CustomError { message } => return Diagnostic::error(first_span, message),
    };
    let at = start + offset;
    let found = token(&code[at..]);
    // After `extern` or a `template` line, the declaration has yet to begin.
    let keywords = keywords(expected);
    let is_unbegun = offset == 0
        || rules.iter().any(|rule| matches!(rule, Rule::chare_keyword | Rule::entry_keyword));
    if is_unbegun && !keywords.is_empty() {
        let wanted = match expected {
            Rule::declaration if first == "template" => "a chare or a message".to_owned(),
            Rule::declaration => "a declaration".to_owned(),
            Rule::member if first == "template" => "`entry`".to_owned(),
            _ => one_of(keywords.iter().map(|keyword| format!("`{keyword}`")).collect()),
        };
        let message = format!("expected {wanted}, found {}", shown(found));
        // A call such as `foo();` is code in the wrong place, however like `for` it looks.
        let rest = text.get(offset + found.len()..).unwrap_or_default();
        let fits = |keyword: &&&str| {
            **keyword != found
                && (expected != Rule::clause
                    || Grammar::parse(expected, &format!("{keyword}{rest}")).is_ok())
        };
        return error(file.span(at..at + found.len()), message)
            .suggest(found, keywords.iter().filter(fits));
    }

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
    if let Some(swapped) = parameter_in_rusts_order(text, offset) {
        return error.help(format!("a parameter's type comes before its name: write `{swapped}`"));
    }
    // A misspelt `nocopy` reads as the parameter's type, and the real type as its name.
    let first_word =
        code[start..at].rsplit_once(['(', ',']).map(|(_, rest)| token(rest.trim_start()));
    match first_word.filter(|word| !TRANSFERS.contains(word)) {
        Some(word) => error.suggest(word, TRANSFERS),
        None => error,
    }
}

/// If the parse of `text` has failed at the colon of a parameter such as `path: PathBuf`, returns `PathBuf path`.
fn parameter_in_rusts_order(text: &str, offset: usize) -> Option<String> {
    let (_, name) = text.get(..offset)?.rsplit_once(['(', ','])?;
    let (name, rest) = (name.trim(), text[offset..].strip_prefix(':')?.trim_start());
    let mut depth = 0;
    let end = rest.find(|c: char| {
        depth += i32::from("(<[".contains(c)) - i32::from(")>]".contains(c));
        depth < 0 || (depth == 0 && (c == ',' || c.is_whitespace()))
    })?;
    let ty = Vec::from_iter(rest[..end].split_whitespace()).join(" ");
    // In `std:string text`, more follows the supposed type.
    let is_whole = rest[end..].trim_start().starts_with([',', ')']);
    let is_parameter = is_whole
        && !name.is_empty()
        && token(name) == name
        && !ty.is_empty()
        && !ty.starts_with(':');
    is_parameter.then(|| format!("{ty} {name}"))
}

/// Returns advice for a common mistake, given the `first` token of the text that failed to parse.
fn help(expected: Rule, first: &str) -> Option<&'static str> {
    match (expected, first) {
        (Rule::clause, "serial" | "atomic" | "when" | "overlap" | "case") => None,
        (Rule::clause, "forall") => Some("the form is `forall [i] (low : high, stride)`"),
        (Rule::clause, ";") => Some("an empty body is written `{}`"),
        (Rule::clause, _) => Some("if this is code, put it inside `serial { ... }`"),
        (Rule::declaration, "entry") => Some("an entry belongs inside a chare"),
        (Rule::member, "void") => Some("an entry's declaration begins with `entry`"),
        (Rule::module, "chare" | "mainchare" | "array" | "group" | "nodegroup" | "message") => {
            Some("put the declarations inside `module name { ... }`")
        }
        _ => None,
    }
}

fn keywords(expected: Rule) -> &'static [&'static str] {
    match expected {
        Rule::module => &["module", "mainmodule"],
        Rule::member => &["entry", "template", "readonly", "initnode", "initproc"],
        Rule::field => &[],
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
            "message",
            "template",
            "namespace",
            "using",
            "extern",
            "module",
            "include",
            "PUPable",
        ],
    }
}

/// Describes an expected rule to the user. Returns `None` for one that would not help, such as the
/// start of an unsupported construct.
fn describe(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::name
        | Rule::path
        | Rule::module_name
        | Rule::attribute
        | Rule::setting
        | Rule::trigger => "a name",
        Rule::ty | Rule::field => "a type",
        Rule::generic => "a template parameter",
        Rule::argument => "a template argument",
        Rule::open_angle => "`<`",
        Rule::parameter => "a parameter",
        Rule::number | Rule::amount => "a number",
        Rule::code | Rule::bound | Rule::expression => "an expression",
        Rule::terminator | Rule::semicolon => "`;`",
        Rule::colon => "`:`",
        Rule::open_bracket => "`[`",
        Rule::comma => "`,`",
        Rule::open_brace | Rule::block | Rule::body | Rule::members | Rule::fields => "`{`",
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
