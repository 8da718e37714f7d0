//! Splits text into tokens, for the preprocessor and the scanner.
//!
//! The code in a `.ci` file may be C++ or Rust, so this knows the literals of both. Every byte
//! belongs to some token, and a whole text takes linear time.

use memchr::{memchr, memmem};

use crate::diagnostic::Diagnostic;
use crate::source::Span;

/// Rust's other operators come out in pieces, which does no harm while those stay adjacent.
const OPERATORS: [&str; 25] = [
    "<<=", ">>=", "...", "##", "::", "..", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=",
    "&&", "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Space,
    Newline,
    Comment,
    /// A comment that documents what comes after it.
    Doc,
    Word,
    Number,
    /// A string or a character, with any prefix.
    Literal,
    Lifetime,
    Punctuation,
    /// A comment or a string that never ends.
    Unclosed,
}

impl Kind {
    pub fn is_blank(self) -> bool {
        matches!(self, Self::Space | Self::Newline | Self::Comment | Self::Doc)
    }
}

/// How far an ordinary string can go.
#[derive(Clone, Copy, PartialEq)]
pub enum Strings {
    /// As in Rust.
    ManyLines,
    /// As in C. A stray quote then affects its own line only.
    OneLine,
}

/// The kind and the length of the token that `text` begins with.
pub fn first(text: &str, strings: Strings) -> Option<(Kind, usize)> {
    let bytes = text.as_bytes();
    Some(match bytes {
        [] => return None,
        [b'\n', ..] => (Kind::Newline, 1),
        [byte, ..] if is_space(*byte) => (Kind::Space, run(bytes, is_space)),
        // A no-break space, which text from a web page has, and which cannot be seen.
        [0xC2, 0xA0, ..] => (Kind::Space, 2),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number(bytes)),
        [byte, ..] if is_word(*byte) => word(text, strings),
        [b'/', b'/' | b'*', ..] => comment(bytes),
        [b'"', ..] => string(bytes, 0, strings),
        [b'\'', ..] => apostrophe(text),
        [b'(' | b')' | b'[' | b']' | b'{' | b'}' | b',' | b';', ..] => (Kind::Punctuation, 1),
        [_, second, ..] if second.is_ascii_punctuation() => {
            let operator = OPERATORS.iter().find(|operator| text.starts_with(**operator));
            (Kind::Punctuation, operator.map_or(1, |operator| operator.len()))
        }
        _ => (Kind::Punctuation, 1),
    })
}

/// The error for a token of [`Kind::Unclosed`].
pub fn unclosed(text: &str, span: Span) -> Diagnostic {
    let (what, opener) = match text.find('"') {
        Some(quote) if !text.starts_with("/*") => ("string", quote + 1),
        _ => ("comment", 2),
    };
    Diagnostic::error(span.part(0..opener), format!("this {what} is never closed"))
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\x0B' | b'\x0C')
}

/// All that is not ASCII counts, so no token ends inside a character.
fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|&byte| !belongs(byte)).unwrap_or(bytes.len())
}

fn number(bytes: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match bytes[len..] {
            // A Rust range.
            [b'.', b'.', ..] => return len,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] if !bytes.starts_with(b"0x") => 3,
            // A C++ digit separator.
            [b'\'', next, ..] if next.is_ascii_hexdigit() => 2,
            [byte, ..] if is_word(byte) || byte == b'.' => 1,
            _ => return len,
        };
    }
}

fn comment(bytes: &[u8]) -> (Kind, usize) {
    let kind = match bytes {
        // `///<` and `/**<` describe what comes before them.
        [_, b'/', b'/', b'/' | b'<', ..] | [_, b'*', b'*', b'/' | b'*' | b'<', ..] => Kind::Comment,
        [_, b'/', b'/', ..] | [_, b'*', b'*', ..] => Kind::Doc,
        _ => Kind::Comment,
    };
    match bytes[1] {
        b'/' => (kind, memchr(b'\n', bytes).unwrap_or(bytes.len())),
        _ => closed_by(b"*/", bytes, 2, kind),
    }
}

/// A word, or the literal that it is the prefix of.
fn word(text: &str, strings: Strings) -> (Kind, usize) {
    let len = run(text.as_bytes(), is_word);
    let len = if text[..len].is_ascii() { len } else { text[..len].find('\u{A0}').unwrap_or(len) };
    let (bytes, word) = (text.as_bytes(), (Kind::Word, len));
    if !matches!(bytes.get(len), Some(b'"' | b'\'' | b'#')) {
        return word;
    }
    match (&text[..len], &bytes[len..]) {
        ("R" | "LR" | "uR" | "UR" | "u8R", [b'"', ..]) => {
            cpp_raw_string(bytes, len).unwrap_or(word)
        }
        ("r", [b'#', next, ..]) if is_word(*next) => (Kind::Word, 2 + run(&bytes[2..], is_word)),
        ("r" | "br" | "cr", _) => rust_raw_string(bytes, len, strings).unwrap_or(word),
        ("L" | "u" | "U" | "u8" | "b" | "c", [b'"', ..]) => string(bytes, len, strings),
        ("L" | "u" | "U" | "u8" | "b", [b'\'', ..]) => match apostrophe(&text[len..]) {
            (Kind::Literal, character) => (Kind::Literal, len + character),
            _ => word,
        },
        _ => word,
    }
}

fn cpp_raw_string(bytes: &[u8], prefix: usize) -> Option<(Kind, usize)> {
    const MAX_DELIMITER: usize = 16;
    let rest = &bytes[prefix + 1..];
    let len = run(&rest[..rest.len().min(MAX_DELIMITER)], |byte| {
        byte.is_ascii_graphic() && !b"()\\\"".contains(&byte)
    });
    let closer = [b")", &rest[..len], b"\""].concat();
    (rest.get(len) == Some(&b'('))
        .then(|| closed_by(&closer, bytes, prefix + len + 2, Kind::Literal))
}

fn rust_raw_string(bytes: &[u8], prefix: usize, strings: Strings) -> Option<(Kind, usize)> {
    let hashes = run(&bytes[prefix..], |byte| byte == b'#');
    let inside = bytes[prefix + hashes..].strip_prefix(b"\"")?;
    let start = bytes.len() - inside.len();
    // Without a hash, this may be prose in which a stray quote follows an `r`.
    if hashes == 0 && strings == Strings::OneLine {
        let len = run(inside, |byte| byte != b'"' && byte != b'\n');
        if inside.get(len) != Some(&b'"') {
            return Some((Kind::Unclosed, start + len));
        }
    }
    Some(closed_by(&[b"\"", &bytes[prefix..][..hashes]].concat(), bytes, start, Kind::Literal))
}

fn closed_by(closer: &[u8], bytes: &[u8], from: usize, kind: Kind) -> (Kind, usize) {
    match memmem::find(&bytes[from..], closer) {
        Some(at) => (kind, from + at + closer.len()),
        None => (Kind::Unclosed, bytes.len()),
    }
}

fn string(bytes: &[u8], opening_quote: usize, strings: Strings) -> (Kind, usize) {
    let mut at = opening_quote + 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => return (Kind::Literal, at + 1),
            b'\n' if strings == Strings::OneLine => return (Kind::Unclosed, at),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    (Kind::Unclosed, bytes.len())
}

/// A character, a string in single quotes, a lifetime, or just an apostrophe.
fn apostrophe(text: &str) -> (Kind, usize) {
    let bytes = text.as_bytes();
    let name = run(&bytes[1..], is_word);
    let inside = match &bytes[1..] {
        [b'\\', b'u', b'{', digits @ ..] => 4 + run(digits, is_word),
        [b'\\', _, digits @ ..] => 2 + run(digits, is_word),
        [b'\'' | b'\n', ..] => return (Kind::Punctuation, 1),
        _ => name.max(1),
    };
    match bytes.get(1 + inside) {
        Some(b'\'') => (Kind::Literal, inside + 2),
        _ if name > 0 => single_quoted(bytes).unwrap_or((Kind::Lifetime, 1 + name)),
        _ => (Kind::Punctuation, 1),
    }
}

/// A `.ci` string such as `'mesh.h'` or `'first step'`, as far as it cannot be two lifetimes.
fn single_quoted(bytes: &[u8]) -> Option<(Kind, usize)> {
    let inside = run(&bytes[1..], |byte| is_word(byte) || b" ./-".contains(&byte));
    let after = bytes[1 + inside..].strip_prefix(b"'")?;
    (run(after, is_word) == 0).then_some((Kind::Literal, inside + 2))
}
