//! What a type must satisfy to be sent: through serde, or as the raw bytes of a buffer.

use crate::diagnostic::Diagnostic;
use crate::model::Type;
use crate::syntax::ast;

/// How values of a type are transferred. serde's limit on array lengths applies only to `Serde`.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Serde,
    Raw,
}

/// Checks that a buffer can hold elements of this type. Any user type passes, because only rustc
/// can check it.
pub fn require_plain_data(resolved: Type, parsed: &ast::Type) -> Result<Type, Diagnostic> {
    let mut element = &resolved;
    while let Type::Array(inner, _) = element {
        element = inner;
    }
    let is_users = matches!(
        element,
        Type::Generic(_) | Type::Declared(..) | Type::User(..) | Type::Verbatim(..)
    );
    if is_users || matches!(element, Type::Primitive(_)) && *element != Type::BOOL {
        return Ok(resolved);
    }
    let message = format!("`{parsed}` is not plain data, so a buffer cannot hold it");
    Err(Diagnostic::error(parsed.span, message)
        .help("use numbers or a `bytemuck::Pod` struct, or send it as an ordinary parameter"))
}
