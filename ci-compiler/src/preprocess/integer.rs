//! The arithmetic of conditions: C's, on 64 bits, wrapping on overflow.

/// A 64-bit value in a preprocessor condition, signed or unsigned.
#[derive(Clone, Copy)]
pub struct Integer {
    bits: u64,
    sign: Sign,
}

/// The signedness of an [`Integer`]. As in C, an operation is unsigned if either operand is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Signed,
    Unsigned,
}

impl From<bool> for Integer {
    fn from(is_true: bool) -> Self {
        Self { bits: is_true.into(), sign: Sign::Signed }
    }
}

impl Integer {
    /// Reads an integer or a character literal.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(inside) = text.strip_suffix('\'') {
            return Some(Self { bits: character(inside.split_once('\'')?.1)?, sign: Sign::Signed });
        }
        let text = text.replace('\'', "").to_ascii_lowercase();
        let number = text.trim_end_matches(['u', 'l', 'z']);
        let (digits, radix) = match number.split_at_checked(2) {
            Some(("0x", digits)) => (digits, 16),
            Some(("0b", digits)) => (digits, 2),
            _ if number.starts_with('0') => (number, 8),
            _ => (number, 10),
        };
        let bits = u64::from_str_radix(digits, radix).ok()?;
        let is_unsigned = text.contains('u') || i64::try_from(bits).is_err();
        Some(Self { bits, sign: if is_unsigned { Sign::Unsigned } else { Sign::Signed } })
    }

    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    /// Evaluates `self ? yes : no`.
    pub fn choose(self, yes: Self, no: Self) -> Self {
        Self { bits: if self.is_true() { yes.bits } else { no.bits }, sign: yes.sign.max(no.sign) }
    }

    pub fn unary(self, operator: &str) -> Self {
        match operator {
            "+" => self,
            "-" => Self { bits: self.bits.wrapping_neg(), ..self },
            "~" => Self { bits: !self.bits, ..self },
            "!" => Self::from(!self.is_true()),
            _ => unreachable!("`{operator}` is no unary operator"),
        }
    }

    /// Applies a binary operator. Returns `None` for a division by zero.
    pub fn binary(self, operator: &str, other: Self) -> Option<Self> {
        let sign = self.sign.max(other.sign);
        let (left, right) = (self.widened(sign), other.widened(sign));
        let wrapped = |value: i128| Self { bits: value as u64, sign };
        Some(match operator {
            "*" => wrapped(left.wrapping_mul(right)),
            "/" => wrapped(left.checked_div(right)?),
            "%" => wrapped(left.checked_rem(right)?),
            "+" => wrapped(left + right),
            "-" => wrapped(left - right),
            "&" => wrapped(left & right),
            "^" => wrapped(left ^ right),
            "|" => wrapped(left | right),
            "<<" => self.shifted_left(other.widened(other.sign)),
            ">>" => self.shifted_left(-other.widened(other.sign)),
            "<" => Self::from(left < right),
            "<=" => Self::from(left <= right),
            ">" => Self::from(left > right),
            ">=" => Self::from(left >= right),
            "==" => Self::from(left == right),
            "!=" => Self::from(left != right),
            "&&" => Self::from(self.is_true() && other.is_true()),
            "||" => Self::from(self.is_true() || other.is_true()),
            "," => other,
            _ => unreachable!("`{operator}` is no binary operator"),
        })
    }

    fn widened(self, sign: Sign) -> i128 {
        match sign {
            Sign::Signed => self.bits.cast_signed().into(),
            Sign::Unsigned => self.bits.into(),
        }
    }

    fn shifted_left(self, places: i128) -> Self {
        let (value, distance) = (self.widened(self.sign), places.unsigned_abs().min(64));
        let shifted = if places < 0 { value >> distance } else { value << distance };
        Self { bits: shifted as u64, ..self }
    }
}

/// Evaluates the text between the quotes of a character literal.
fn character(inside: &str) -> Option<u64> {
    let Some(escape) = inside.strip_prefix('\\') else {
        return inside.parse::<char>().ok().map(u64::from);
    };
    match escape.as_bytes() {
        [b'x', ..] => u64::from_str_radix(&escape[1..], 16).ok(),
        [b'0'..=b'7', ..] => u64::from_str_radix(escape, 8).ok(),
        &[quoted @ (b'\\' | b'\'' | b'"' | b'?')] => Some(quoted.into()),
        // The escapes `\a` to `\r` are the characters from 7 to 13, in this order.
        &[letter] => (7..).zip(b"abtnvfr").find(|(_, it)| **it == letter).map(|(code, _)| code),
        _ => None,
    }
}
