//! The checks that need no `.ci` file. Type aliases get the benefit of the doubt.

use syn::{GenericParam, ReceiverKind, Signature};

use super::Errors;
use super::form::Form;
use super::parameter::{self, Access, Parameter};

/// Which context a method takes, and whether it has a `self`.
#[derive(Clone, Copy)]
enum Kind {
    Constructor,
    Regular,
    Threaded,
}

pub fn check(signature: &Signature, form: &Form, errors: &mut Errors) {
    let kind = kind(signature, form, errors);
    let generic = "an entry cannot be generic: the `.ci` file fixes its types";
    if signature.generics.params.iter().any(|it| !matches!(it, GenericParam::Lifetime(_))) {
        errors.add(&signature.generics, generic);
    }
    for parameter in parameter::all(signature).filter(Parameter::is_impl_trait) {
        errors.add(&parameter.0.ty, generic);
    }
    check_receiver(signature, kind, errors);
    check_cx(signature, kind, errors);
}

/// Whether the method is `new`, or an overload of it. An entry too can have a name like `new_step`.
pub fn is_constructor(signature: &Signature) -> bool {
    let could_be_entry = signature.receiver().is_some()
        || signature.asyncness.is_some()
        || parameter::all(signature).any(|it| it.is_async_cx() || it.is_post());
    signature.ident == "new" || (signature.ident.to_string().starts_with("new_") && !could_be_entry)
}

/// What the method is or, after an error, what it was probably meant to be.
fn kind(signature: &Signature, form: &Form, errors: &mut Errors) -> Kind {
    let (kind, what) = match form {
        _ if is_constructor(signature) => (Kind::Constructor, "a constructor"),
        Form::Post => (Kind::Regular, "a post entry"),
        _ if signature.asyncness.is_some() => return Kind::Threaded,
        _ if signature.receiver().is_none()
            && parameter::all(signature).any(|it| it.is_async_cx()) =>
        {
            errors.add(signature.fn_token, "an entry that takes `AsyncCx` is an `async fn`");
            return Kind::Threaded;
        }
        _ => return Kind::Regular,
    };
    if let Some(keyword) = signature.asyncness {
        errors.add(keyword, format!("{what} cannot be `async`: it runs to its end once it starts"));
    }
    kind
}

fn check_receiver(signature: &Signature, kind: Kind, errors: &mut Errors) {
    let message = "an entry takes `&mut self` first, or `&self` in a nodegroup";
    match (signature.receiver(), kind) {
        (None, Kind::Constructor | Kind::Threaded) => {}
        (Some(receiver), Kind::Constructor) => {
            errors.add(receiver, "`new` makes the chare, so it has no `self`")
        }
        (Some(receiver), Kind::Threaded) => {
            let message = "an async entry has no `self`, as other entries run while it waits; \
                take `cx: &AsyncCx<Self>` first, and reach the chare with `cx.with(|this| ...)`";
            errors.add(receiver, message);
        }
        (None, Kind::Regular) => {
            errors.add(&signature.ident, format!("{message}; the constructor is `new`"))
        }
        (Some(receiver), Kind::Regular) => {
            if matches!(receiver.kind, ReceiverKind::Value) {
                errors.add(receiver, message);
            }
        }
    }
}

fn check_cx(signature: &Signature, kind: Kind, errors: &mut Errors) {
    let (wanted, other) = match (kind, signature.receiver()) {
        // The error about `self` has said what to take.
        (Kind::Threaded, Some(_)) => return,
        (Kind::Threaded, None) => ("AsyncCx", "Cx"),
        (Kind::Constructor | Kind::Regular, _) => ("Cx", "AsyncCx"),
    };
    let place = if signature.receiver().is_some() { "right after `self`" } else { "first" };
    let mut parameters = parameter::all(signature);
    let first = parameters.next();
    if let Some(late) = parameters.find(Parameter::is_cx) {
        return errors.add(late.0, format!("`cx: &{wanted}<Self>` comes {place}"));
    }
    let missing = format!("expected `cx: &{wanted}<Self>` {place}");
    match first {
        Some(first) if matches!(first.named_type(), Some((Access::Shared, name)) if name != other) =>
            {}
        Some(first) if first.is_cx() => {
            errors.add(&first.0.ty, format!("expected `&{wanted}<Self>`"))
        }
        Some(first) => errors.add(first.0, missing),
        None => errors.add(&signature.ident, missing),
    }
}

pub fn check_post_entry(signature: &Signature, errors: &mut Errors) {
    let is_post = |it: &Parameter| matches!(it.named_type(), Some((Access::Mutable, _)));
    let message = "a post entry takes `post: &mut Post` right after `cx`";
    // A missing `cx` is already reported, and moves `post` forward.
    let has_cx = parameter::all(signature).next().is_some_and(|first| !is_post(&first));
    match parameter::all(signature).nth(usize::from(has_cx)) {
        Some(parameter) if is_post(&parameter) => {}
        Some(parameter) => errors.add(parameter.0, message),
        None => errors.add(&signature.ident, message),
    }
    for buffer in parameter::all(signature).filter(Parameter::is_buffer) {
        let message = "a post entry runs before the data arrives, so it takes no `Buffer`; \
            leave this parameter to the regular entry";
        errors.add(buffer.0, message);
    }
}
