//! Checks the signature of an `#[entry]` method, as far as that needs no `.ci` file. A type that
//! could be an alias for the right one is accepted.

use syn::{GenericParam, ReceiverKind, Signature};

use super::Errors;
use super::form::{EntryForm, is_constructor};
use super::parameter::{self, Access, Parameter};

/// The kind of an annotated method, which decides its context type and whether it takes `self`.
#[derive(Clone, Copy)]
enum MethodKind {
    Constructor,
    Regular,
    Threaded,
}

pub fn check(signature: &Signature, form: &EntryForm, errors: &mut Errors) {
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

/// Returns the method's kind or, after an error, the kind that was probably meant.
fn kind(signature: &Signature, form: &EntryForm, errors: &mut Errors) -> MethodKind {
    let (kind, what) = match form {
        _ if is_constructor(signature) => (MethodKind::Constructor, "a constructor"),
        EntryForm::Post => (MethodKind::Regular, "a post entry"),
        _ if signature.asyncness.is_some() => return MethodKind::Threaded,
        _ if signature.receiver().is_none()
            && parameter::all(signature).any(|it| it.is_async_cx()) =>
        {
            errors.add(signature.fn_token, "an entry that takes `AsyncCx` is an `async fn`");
            return MethodKind::Threaded;
        }
        _ => return MethodKind::Regular,
    };
    if let Some(keyword) = signature.asyncness {
        errors.add(keyword, format!("{what} cannot be `async`: it runs to its end once it starts"));
    }
    kind
}

fn check_receiver(signature: &Signature, kind: MethodKind, errors: &mut Errors) {
    let message = "an entry takes `&mut self` first, or `&self` in a nodegroup";
    match (signature.receiver(), kind) {
        (None, MethodKind::Constructor | MethodKind::Threaded) => {}
        (Some(receiver), MethodKind::Constructor) => {
            errors.add(receiver, "`new` makes the chare, so it has no `self`")
        }
        (Some(receiver), MethodKind::Threaded) => {
            let message = "an async entry has no `self`, as other entries run while it waits; \
                take `cx: &AsyncCx<Self>` first, and reach the chare with `cx.with(|this| ...)`";
            errors.add(receiver, message);
        }
        (None, MethodKind::Regular) => {
            errors.add(&signature.ident, format!("{message}; the constructor is `new`"))
        }
        (Some(receiver), MethodKind::Regular) => {
            if matches!(receiver.kind, ReceiverKind::Value) {
                errors.add(receiver, message);
            }
        }
    }
}

fn check_cx(signature: &Signature, kind: MethodKind, errors: &mut Errors) {
    let (wanted, other) = match (kind, signature.receiver()) {
        // The error about `self` has said what to take.
        (MethodKind::Threaded, Some(_)) => return,
        (MethodKind::Threaded, None) => ("AsyncCx", "Cx"),
        (MethodKind::Constructor | MethodKind::Regular, _) => ("Cx", "AsyncCx"),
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
