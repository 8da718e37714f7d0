//! The lexer, which splits text into tokens for the preprocessor and the scanner.
//!
//! The code in a `.ci` file may be C++ or Rust, so this knows the literals of both. Every byte
//! belongs to some token, and a whole text takes linear time.

use memchr::{memchr, memmem};

use crate::diagnostic::Diagnostic;
use crate::source::Span;

/// C's operators of several characters. Rust's others are lexed in pieces, which is harmless while
/// the pieces stay adjacent.
const OPERATORS: [&str; 25] = [
    "<<=", ">>=", "...", "##", "::", "..", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=",
    "&&", "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=",
];

/// The category of a token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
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

impl TokenKind {
    pub fn is_blank(self) -> bool {
        matches!(self, Self::Space | Self::Newline | Self::Comment | Self::Doc)
    }
}

/// Whether an ordinary string literal may span lines.
#[derive(Clone, Copy, PartialEq)]
pub enum StringMode {
    /// Strings may span lines, as in Rust.
    MultiLine,
    /// Strings end with their line, as in C, so a stray quote affects that line only.
    SingleLine,
}

/// Returns the kind and the length of the token that `text` begins with.
pub fn first_token(text: &str, strings: StringMode) -> Option<(TokenKind, usize)> {
    let bytes = text.as_bytes();
    Some(match bytes {
        [] => return None,
        [b'\n', ..] => (TokenKind::Newline, 1),
        [byte, ..] if is_space(*byte) => (TokenKind::Space, count_while(bytes, is_space)),
        // This is a no-break space, which is invisible and comes with text copied from web pages.
        [0xC2, 0xA0, ..] => (TokenKind::Space, 2),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (TokenKind::Number, number(bytes)),
        [byte, ..] if is_word(*byte) => word(text, strings),
        [b'/', b'/' | b'*', ..] => comment(bytes),
        [b'"', ..] => string(bytes, 0, strings),
        [b'\'', ..] => apostrophe(text),
        [b'(' | b')' | b'[' | b']' | b'{' | b'}' | b',' | b';', ..] => (TokenKind::Punctuation, 1),
        [_, second, ..] if second.is_ascii_punctuation() => {
            let operator = OPERATORS.iter().find(|operator| text.starts_with(**operator));
            (TokenKind::Punctuation, operator.map_or(1, |operator| operator.len()))
        }
        _ => (TokenKind::Punctuation, 1),
    })
}

/// Makes the error for a token of [`TokenKind::Unclosed`].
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

/// Whether `byte` can be part of a word. Every non-ASCII byte can, so no token ends inside a
/// character.
fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn count_while(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|&byte| !belongs(byte)).unwrap_or(bytes.len())
}

fn number(bytes: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match bytes[len..] {
            // A Rust range operator ends the number.
            [b'.', b'.', ..] => return len,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] if !bytes.starts_with(b"0x") => 3,
            // C++ allows `'` as a digit separator.
            [b'\'', next, ..] if next.is_ascii_hexdigit() => 2,
            [byte, ..] if is_word(byte) || byte == b'.' => 1,
            _ => return len,
        };
    }
}

fn comment(bytes: &[u8]) -> (TokenKind, usize) {
    let kind = match bytes {
        // `///<` and `/**<` describe what comes before them.
        [_, b'/', b'/', b'/' | b'<', ..] | [_, b'*', b'*', b'/' | b'*' | b'<', ..] => {
            TokenKind::Comment
        }
        [_, b'/', b'/', ..] | [_, b'*', b'*', ..] => TokenKind::Doc,
        _ => TokenKind::Comment,
    };
    match bytes[1] {
        b'/' => (kind, memchr(b'\n', bytes).unwrap_or(bytes.len())),
        _ => closed_by(b"*/", bytes, 2, kind),
    }
}

/// Lexes a word, or a literal that has the word as its prefix.
fn word(text: &str, strings: StringMode) -> (TokenKind, usize) {
    let len = count_while(text.as_bytes(), is_word);
    let len = if text[..len].is_ascii() { len } else { text[..len].find('\u{A0}').unwrap_or(len) };
    let (bytes, word) = (text.as_bytes(), (TokenKind::Word, len));
    if !matches!(bytes.get(len), Some(b'"' | b'\'' | b'#')) {
        return word;
    }
    match (&text[..len], &bytes[len..]) {
        ("R" | "LR" | "uR" | "UR" | "u8R", [b'"', ..]) => {
            cpp_raw_string(bytes, len).unwrap_or(word)
        }
        ("r", [b'#', next, ..]) if is_word(*next) => {
            (TokenKind::Word, 2 + count_while(&bytes[2..], is_word))
        }
        ("r" | "br" | "cr", _) => rust_raw_string(bytes, len, strings).unwrap_or(word),
        ("L" | "u" | "U" | "u8" | "b" | "c", [b'"', ..]) => string(bytes, len, strings),
        ("L" | "u" | "U" | "u8" | "b", [b'\'', ..]) => match apostrophe(&text[len..]) {
            (TokenKind::Literal, character) => (TokenKind::Literal, len + character),
            _ => word,
        },
        _ => word,
    }
}

fn cpp_raw_string(bytes: &[u8], prefix: usize) -> Option<(TokenKind, usize)> {
    const MAX_DELIMITER: usize = 16;
    let rest = &bytes[prefix + 1..];
    let len = count_while(&rest[..rest.len().min(MAX_DELIMITER)], |byte| {
        byte.is_ascii_graphic() && !b"()\\\"".contains(&byte)
    });
    let closer = [b")", &rest[..len], b"\""].concat();
    (rest.get(len) == Some(&b'('))
        .then(|| closed_by(&closer, bytes, prefix + len + 2, TokenKind::Literal))
}

fn rust_raw_string(bytes: &[u8], prefix: usize, strings: StringMode) -> Option<(TokenKind, usize)> {
    let hashes = count_while(&bytes[prefix..], |byte| byte == b'#');
    let inside = bytes[prefix + hashes..].strip_prefix(b"\"")?;
    let start = bytes.len() - inside.len();
    // Without a hash, this may be prose in which a stray quote follows an `r`.
    if hashes == 0 && strings == StringMode::SingleLine {
        let len = count_while(inside, |byte| byte != b'"' && byte != b'\n');
        if inside.get(len) != Some(&b'"') {
            return Some((TokenKind::Unclosed, start + len));
        }
    }
    Some(closed_by(&[b"\"", &bytes[prefix..][..hashes]].concat(), bytes, start, TokenKind::Literal))
}

fn closed_by(closer: &[u8], bytes: &[u8], from: usize, kind: TokenKind) -> (TokenKind, usize) {
    match memmem::find(&bytes[from..], closer) {
        Some(at) => (kind, from + at + closer.len()),
        None => (TokenKind::Unclosed, bytes.len()),
    }
}

fn string(bytes: &[u8], opening_quote: usize, strings: StringMode) -> (TokenKind, usize) {
    let mut at = opening_quote + 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => return (TokenKind::Literal, at + 1),
            b'\n' if strings == StringMode::SingleLine => return (TokenKind::Unclosed, at),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    (TokenKind::Unclosed, bytes.len())
}

/// Lexes what starts with `'`: a character, a single-quoted string, a lifetime or a lone
/// apostrophe.
fn apostrophe(text: &str) -> (TokenKind, usize) {
    let bytes = text.as_bytes();
    let name = count_while(&bytes[1..], is_word);
    let inside = match &bytes[1..] {
        [b'\\', b'u', b'{', digits @ ..] => 4 + count_while(digits, is_word),
        [b'\\', _, digits @ ..] => 2 + count_while(digits, is_word),
        [b'\'' | b'\n', ..] => return (TokenKind::Punctuation, 1),
        _ => name.max(1),
    };
    match bytes.get(1 + inside) {
        Some(b'\'') => (TokenKind::Literal, inside + 2),
        _ if name > 0 => single_quoted(bytes).unwrap_or((TokenKind::Lifetime, 1 + name)),
        _ => (TokenKind::Punctuation, 1),
    }
}

/// Lexes a `.ci` string such as `'mesh.h'` or `'first step'`, unless the text could be two
/// lifetimes.
fn single_quoted(bytes: &[u8]) -> Option<(TokenKind, usize)> {
    let inside = count_while(&bytes[1..], |byte| is_word(byte) || b" ./-".contains(&byte));
    let after = bytes[1 + inside..].strip_prefix(b"'")?;
    (count_while(after, is_word) == 0).then_some((TokenKind::Literal, inside + 2))
}
