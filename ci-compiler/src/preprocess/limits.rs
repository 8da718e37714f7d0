//! Limits on the time, memory and stack that preprocessing any input can take.

use super::token::Token;
use crate::diagnostic::Diagnostic;

/// The deepest nesting of conditionals, of macro expansions, and of the operators in a condition.
pub const MAX_NESTING: usize = 256;

pub const MAX_INCLUDE_DEPTH: usize = 200;

// A file counts towards these two limits each time that it is included.
pub const MAX_INCLUDES: usize = 10_000;
pub const MAX_INCLUDED_MIB: usize = 64;

const MAX_EXPANSION_MIB: usize = 1;
const MAX_TOTAL_EXPANSION_MIB: usize = 32;

/// Counters of the text that macro expansion handles, at every step and not only in the result.
#[derive(Default)]
pub struct ExpansionBudget {
    this_use: usize,
    total: usize,
    depth: usize,
}

impl ExpansionBudget {
    /// Resets the limit for one use, which is a macro name in a file's text, or the operand of a
    /// directive.
    pub fn begin_use(&mut self) {
        self.this_use = 0;
    }

    /// Counts `tokens`, which are arguments or results of the macro `name`, against the limits.
    pub fn spend(&mut self, tokens: &[Token], name: &Token) -> Result<(), Diagnostic> {
        let cost = 1 + tokens.iter().map(|token| token.text.len()).sum::<usize>();
        self.this_use += cost;
        self.total += cost;
        if self.this_use > MAX_EXPANSION_MIB << 20 {
            return Err(name.error(format!("this expands to more than {MAX_EXPANSION_MIB} MiB")));
        }
        if self.total > MAX_TOTAL_EXPANSION_MIB << 20 {
            let limit = MAX_TOTAL_EXPANSION_MIB;
            return Err(name.error(format!("macros have expanded to more than {limit} MiB in all")));
        }
        Ok(())
    }

    /// Enters one more level of expansion, for the macro `name`.
    pub fn descend(&mut self, name: &Token) -> Result<(), Diagnostic> {
        if self.depth == MAX_NESTING {
            return Err(name.error(format!("macros are nested more than {MAX_NESTING} deep")));
        }
        self.depth += 1;
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }
}
