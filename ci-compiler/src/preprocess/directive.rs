//! Executes preprocessor directives, the lines that begin with `#`.

use super::Preprocessor;
use super::cursor::Cursor;
use super::definition;
use super::token::{self, Lexeme, Token};
use crate::diagnostic::Diagnostic;
use crate::lexer::{StringMode, TokenKind};
use crate::source::Span;

const NAMES: [&str; 13] = [
    "define", "undef", "include", "if", "ifdef", "ifndef", "elif", "else", "endif", "error",
    "warning", "pragma", "line",
];

/// Where in a file the preprocessor is reading, which decides whether `#include` is allowed.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadContext {
    Text,
    /// Inside the argument list of a macro invocation.
    Arguments,
}

/// One directive line, split into its name and its operands.
pub struct Directive<'t> {
    /// The span from the `#` to the end of the name.
    pub span: Span,
    pub name: &'t Token,
    pub operands: &'t [Token],
}

impl Preprocessor<'_> {
    /// Returns the next lexeme outside directives and skipped branches, and executes the directives
    /// on the way.
    pub(super) fn next_in_file<'f>(
        &mut self,
        cursor: &mut Cursor<'f>,
        context: ReadContext,
    ) -> Result<Option<Lexeme<'f>>, Diagnostic> {
        loop {
            if cursor.is_at_directive() {
                // A `#` alone does nothing.
                if let [hash, name, operands @ ..] = &*cursor.line()? {
                    let span = hash.span().to(name.span());
                    self.directive(&Directive { span, name, operands }, cursor, context)?;
                }
            } else if !cursor.conditionals.is_skipping() {
                return cursor.next(StringMode::MultiLine);
            } else if cursor.next(StringMode::SingleLine)?.is_none() {
                return Ok(None);
            }
        }
    }

    fn directive(
        &mut self,
        directive: &Directive,
        cursor: &mut Cursor,
        context: ReadContext,
    ) -> Result<(), Diagnostic> {
        let conditionals = &mut cursor.conditionals;
        match &*directive.name.text {
            "if" | "ifdef" | "ifndef" => conditionals.begin_if(directive.span)?,
            "elif" | "elifdef" | "elifndef" => conditionals.begin_elif(directive.span)?,
            "else" => conditionals.begin_else(directive.span)?,
            "endif" => return conditionals.end_if(directive.span),
            _ if conditionals.is_skipping() => return Ok(()),
            "include" if context == ReadContext::Arguments => {
                let message = "`#include` cannot be inside the arguments of a macro";
                return Err(Diagnostic::error(directive.span, message));
            }
            "include" => return self.include(directive, cursor.file),
            _ => {
                self.simple_directive(directive);
                return Ok(());
            }
        }
        if conditionals.is_seeking() && self.evaluate_condition(directive, cursor.file)? {
            conditionals.take_branch();
        }
        Ok(())
    }

    fn simple_directive(&mut self, &Directive { span, name, operands }: &Directive) {
        let message = || format!("#{} {}", name.text, token::spell(operands)).trim_end().to_owned();
        match &*name.text {
            "define" => {
                self.output.drop_docs();
                self.define(name, operands);
            }
            "undef" => {
                if let Some(name) = self.diagnostics.report(definition::name(name, operands)) {
                    self.macros.undefine(&name.text);
                }
            }
            "error" => self.diagnostics.push(Diagnostic::error(span, message())),
            "warning" => self.diagnostics.push(Diagnostic::warning(span, message())),
            "pragma" if operands.first().is_some_and(|it| it.is("once")) => {
                self.includes.mark_once()
            }
            "pragma" | "line" => {}
            // `# 12 "file"` is how cpp writes `#line`.
            _ if name.kind == TokenKind::Number => {}
            unknown => {
                let error = Diagnostic::error(span, format!("`#{unknown}` is not a directive"));
                let names = NAMES.map(|name| format!("#{name}"));
                self.diagnostics.push(error.suggest(&format!("#{unknown}"), names));
            }
        }
    }
}
