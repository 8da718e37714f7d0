//! Builds the AST of an SDAG body, by nesting the grammar's flat run of clauses into statements.
//!
//! After an error the nesting would be a guess, so only the first error of a body is reported.

use std::iter::Peekable;

use pest::iterators::Pairs;

use super::AstBuilder;
use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::ast::{ForInit, Statement, Trigger, When};
use crate::syntax::grammar::{Pair, Rule, children, optional, required};

/// Bounds the depth of a body's tree, which later phases walk recursively.
const MAX_DEPTH: usize = 64;

/// Limits the triggers of one `when`, since each opens a scope that name lookup must search.
const MAX_TRIGGERS: usize = 64;

type Result<T> = std::result::Result<T, Diagnostic>;

/// The clauses that remain in a list. A clause without braces takes its body from them.
type Rest<'a> = Peekable<Pairs<'a, Rule>>;

impl AstBuilder<'_> {
    pub(super) fn sdag(&mut self, body: &Pair) -> Vec<Statement> {
        let statements = match optional(body, Rule::list) {
            Some(list) => self.list(&list, 0),
            None => self.lone_statement(body).map(|statement| vec![statement]),
        };
        self.diagnostics.report(statements).unwrap_or_default()
    }

    fn lone_statement(&mut self, body: &Pair) -> Result<Statement> {
        let mut rest = body.clone().into_inner().peekable();
        let first = rest.next().expect("a body has a clause");
        let statement = self.statement(&first, &mut rest, 0)?;
        match rest.next() {
            None => Ok(statement),
            Some(stray) if stray.as_rule() == Rule::stray => {
                Err(self.explanation(&stray, Rule::member))
            }
            Some(second) => {
                let message = "an entry with several statements needs braces around them";
                Err(Diagnostic::error(self.keyword(&second), message))
            }
        }
    }

    fn list(&mut self, list: &Pair, depth: usize) -> Result<Vec<Statement>> {
        let mut rest = list.clone().into_inner().peekable();
        let mut statements = Vec::new();
        while let Some(clause) = rest.next() {
            statements.push(self.statement(&clause, &mut rest, depth)?);
        }
        Ok(statements)
    }

    fn statement(&mut self, clause: &Pair, rest: &mut Rest, depth: usize) -> Result<Statement> {
        let head = self.head(clause)?;
        if depth == MAX_DEPTH {
            let message = format!("statements are nested more than {MAX_DEPTH} deep");
            return Err(Diagnostic::error(self.keyword(clause), message));
        }
        let depth = depth + 1;
        Ok(match head.as_rule() {
            Rule::serial => Statement::Serial {
                label: optional(&head, Rule::string).map(|label| self.span(&label)),
                block: self.span(&required(&head, Rule::block)),
            },
            Rule::bare_list => Statement::List(self.list(&required(&head, Rule::list), depth)?),
            Rule::when => Statement::Case(vec![self.when(clause, rest, depth)?]),
            Rule::case => Statement::Case(self.case(clause, depth)?),
            Rule::overlap => Statement::Overlap(self.list(&required(clause, Rule::list), depth)?),
            Rule::if_head => Statement::If {
                condition: self.code(&head),
                then: self.body(clause, rest, depth)?,
                otherwise: match rest.next_if(|it| optional(it, Rule::else_keyword).is_some()) {
                    Some(otherwise) => self.body(&otherwise, rest, depth)?,
                    None => Vec::new(),
                },
            },
            Rule::while_head | Rule::for_head => Statement::Loop {
                start: self.start(&head),
                condition: optional(&head, Rule::code).map(|code| self.span(&code)),
                step: optional(&head, Rule::for_step).map(|step| self.code(&step)),
                body: self.body(clause, rest, depth)?,
            },
            Rule::forall => {
                let bounds: Vec<_> =
                    children(&head, Rule::bound).map(|it| self.span(&it)).collect();
                Statement::Forall {
                    index: self.name(&required(&head, Rule::name)),
                    low: bounds[0],
                    high: bounds[1],
                    stride: self.code(&head),
                    body: self.body(clause, rest, depth)?,
                }
            }
            _ => return Err(Diagnostic::error(self.keyword(clause), "this `else` has no `if`")),
        })
    }

    /// Returns the node that a clause begins with, or the error if the text is not a clause.
    fn head<'p>(&self, clause: &Pair<'p>) -> Result<Pair<'p>> {
        if clause.as_rule() == Rule::stray {
            return Err(self.explanation(clause, Rule::clause));
        }
        Ok(clause.clone().into_inner().next().expect("a clause has a head"))
    }

    fn body(&mut self, clause: &Pair, rest: &mut Rest, depth: usize) -> Result<Vec<Statement>> {
        if let Some(list) = optional(clause, Rule::list) {
            return self.list(&list, depth);
        }
        let Some(next) = rest.next() else {
            let error = Diagnostic::error(self.keyword(clause), "this statement has no body");
            return Err(error.help("an empty body is written `{}`"));
        };
        Ok(vec![self.statement(&next, rest, depth)?])
    }

    fn case(&mut self, case: &Pair, depth: usize) -> Result<Vec<When>> {
        let mut rest = required(case, Rule::list).into_inner().peekable();
        let mut arms = Vec::new();
        while let Some(clause) = rest.next() {
            if self.head(&clause)?.as_rule() != Rule::when {
                let message = "a `case` holds only `when` statements";
                return Err(Diagnostic::error(self.keyword(&clause), message));
            }
            arms.push(self.when(&clause, &mut rest, depth)?);
        }
        if arms.is_empty() {
            let message = "a `case` without a `when` would wait for ever";
            return Err(Diagnostic::error(self.keyword(case), message));
        }
        Ok(arms)
    }

    fn when(&mut self, clause: &Pair, rest: &mut Rest, depth: usize) -> Result<When> {
        let when = required(clause, Rule::when);
        if let Some(extra) = children(&when, Rule::trigger).nth(MAX_TRIGGERS) {
            return Err(Diagnostic::error(
                self.span(&extra),
                format!("a `when` has at most {MAX_TRIGGERS} triggers"),
            ));
        }
        let triggers = children(&when, Rule::trigger).map(|pair| Trigger {
            entry: self.name(&required(&pair, Rule::name)),
            refnum: optional(&pair, Rule::code).map(|code| self.span(&code)),
            parameters: self.parameters(&pair),
        });
        Ok(When {
            triggers: triggers.collect(),
            keyword: self.keyword(clause),
            body: self.body(clause, rest, depth)?,
        })
    }

    fn start(&mut self, head: &Pair) -> Option<ForInit> {
        let Some(variable) = optional(head, Rule::for_variable) else {
            return optional(head, Rule::for_first).map(|first| ForInit::Code(self.code(&first)));
        };
        Some(ForInit::Variable {
            ty: Box::new(self.ty(&required(&variable, Rule::ty))),
            name: self.name(&required(&variable, Rule::name)),
            value: self.code(&variable),
        })
    }

    fn code(&self, parent: &Pair) -> Span {
        self.span(&required(parent, Rule::code))
    }

    /// Returns the span of the word, or the brace, that a clause begins with.
    fn keyword(&self, clause: &Pair) -> Span {
        let (start, text) = (clause.as_span().start(), clause.as_str());
        let len = text.len() - text.trim_start_matches(|c: char| c.is_ascii_alphabetic()).len();
        self.file.span(start..start + len.max(1))
    }
}
