//! Carries out the lines that begin with `#`.

use super::Preprocessor;
use super::cursor::{Cursor, Lexeme};
use super::definition;
use super::token::{self, Token};
use crate::diagnostic::Diagnostic;
use crate::lexer::{Kind, Strings};
use crate::source::Span;

const NAMES: [&str; 13] = [
    "define", "undef", "include", "if", "ifdef", "ifndef", "elif", "else", "endif", "error",
    "warning", "pragma", "line",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Within {
    Text,
    /// Those of a macro.
    Arguments,
}

pub struct Directive<'t> {
    /// From the `#` to the end of the name.
    pub span: Span,
    pub name: &'t Token,
    pub operands: &'t [Token],
}

impl Preprocessor<'_> {
    /// The next lexeme that is not in a directive or in a branch that is skipped.
    pub(super) fn next_in_file<'f>(
        &mut self,
        cursor: &mut Cursor<'f>,
        within: Within,
    ) -> Result<Option<Lexeme<'f>>, Diagnostic> {
        loop {
            if cursor.is_at_directive() {
                // A `#` alone does nothing.
                if let [hash, name, operands @ ..] = &*cursor.line()? {
                    let span = hash.span().to(name.span());
                    self.directive(&Directive { span, name, operands }, cursor, within)?;
                }
            } else if !cursor.conditionals.is_skipping() {
                return cursor.next(Strings::ManyLines);
            } else if cursor.next(Strings::OneLine)?.is_none() {
                return Ok(None);
            }
        }
    }

    fn directive(
        &mut self,
        directive: &Directive,
        cursor: &mut Cursor,
        within: Within,
    ) -> Result<(), Diagnostic> {
        let conditionals = &mut cursor.conditionals;
        match &*directive.name.text {
            "if" | "ifdef" | "ifndef" => conditionals.begin_if(directive.span)?,
            "elif" | "elifdef" | "elifndef" => conditionals.begin_elif(directive.span)?,
            "else" => conditionals.begin_else(directive.span)?,
            "endif" => return conditionals.end_if(directive.span),
            _ if conditionals.is_skipping() => return Ok(()),
            "include" if within == Within::Arguments => {
                let message = "`#include` cannot be inside the arguments of a macro";
                return Err(Diagnostic::error(directive.span, message));
            }
            "include" => return self.include(directive, cursor.file),
            _ => {
                self.simple_directive(directive);
                return Ok(());
            }
        }
        if conditionals.is_seeking() && self.holds(directive, cursor.file)? {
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
            "pragma" if operands.first().is_some_and(|it| it.is("once")) => self.includes.seal(),
            "pragma" | "line" => {}
            // `# 12 "file"` is how cpp writes `#line`.
            _ if name.kind == Kind::Number => {}
            unknown => {
                let error = Diagnostic::error(span, format!("`#{unknown}` is not a directive"));
                let names = NAMES.map(|name| format!("#{name}"));
                self.diagnostics.push(error.suggest(&format!("#{unknown}"), names));
            }
        }
    }
}
