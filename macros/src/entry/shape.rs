//! The checks that need no `.ci` file. Type aliases get the benefit of the doubt.

use syn::{GenericParam, ReceiverKind, Signature};

use super::Errors;
use super::parameter::{self, Access, Parameter};

pub fn check(signature: &Signature, errors: &mut Errors) {
    if let Some(keyword) = signature.asyncness {
        errors.add(keyword, "an entry cannot be `async`: it runs to its end once it starts");
    }
    let generic = "an entry cannot be generic: the `.ci` file fixes its types";
    if signature.generics.params.iter().any(|it| !matches!(it, GenericParam::Lifetime(_))) {
        errors.add(&signature.generics, generic);
    }
    for parameter in parameter::all(signature).filter(Parameter::is_impl_trait) {
        errors.add(&parameter.0.ty, generic);
    }
    check_receiver(signature, errors);
    check_cx(signature, errors);
}

fn check_receiver(signature: &Signature, errors: &mut Errors) {
    let message = "an entry takes `&mut self` first, or `&self` in a nodegroup";
    match (signature.receiver(), signature.ident == "new") {
        (None, true) => {}
        (Some(receiver), true) => {
            errors.add(receiver, "`new` makes the chare, so it has no `self`")
        }
        (None, false) => {
            errors.add(&signature.ident, format!("{message}; the constructor is `new`"))
        }
        (Some(receiver), false) => {
            if matches!(receiver.kind, ReceiverKind::Value) {
                errors.add(receiver, message);
            }
        }
    }
}

fn check_cx(signature: &Signature, errors: &mut Errors) {
    let place = if signature.receiver().is_some() { "right after `self`" } else { "first" };
    let mut parameters = parameter::all(signature);
    let first = parameters.next();
    if let Some(late) = parameters.find(Parameter::is_cx) {
        return errors.add(late.0, format!("`cx: &Cx<Self>` comes {place}"));
    }
    let missing = format!("expected `cx: &Cx<Self>` {place}");
    match first {
        Some(first) if matches!(first.named_type(), Some((Access::Shared, _))) => {}
        Some(first) if first.is_cx() => errors.add(&first.0.ty, "expected `&Cx<Self>`"),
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
