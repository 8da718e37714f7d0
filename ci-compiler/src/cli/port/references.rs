//! Finds the places where the declarations of a `.ci` file refer to types and constants.

use crate::model::{
    Argument, Bound, DefaultValue, Generic, Init, Namespace, Path, SourceLine, Type, TypeUse,
};

/// A declaration's reference to a type, or to the template arguments of an instance or a function.
pub struct Reference<'a> {
    pub ty: Option<&'a Type>,
    pub arguments: &'a [Argument],
    /// The constant that a parameter of type `ty` has as its default argument.
    pub default: Option<&'a Path>,
    pub bound: Option<Bound>,
    /// The template parameters in scope.
    pub generics: [&'a [Generic]; 2],
    pub origin: &'a SourceLine,
}

impl<'a> Reference<'a> {
    fn of(TypeUse { ty, bound, origin }: TypeUse<'a>, generics: [&'a [Generic]; 2]) -> Self {
        Self { ty: Some(ty), bound, generics, ..Self::of_arguments(&[], origin) }
    }

    fn of_arguments(arguments: &'a [Argument], origin: &'a SourceLine) -> Self {
        Self { ty: None, arguments, default: None, bound: None, generics: [&[], &[]], origin }
    }

    pub fn of_init(Init { arguments, origin, .. }: &'a Init) -> Self {
        Self::of_arguments(arguments, origin)
    }

    /// Lists every type in the reference, nested ones included.
    pub fn types(&self) -> Vec<&'a Type> {
        let mut types = Vec::new();
        let outermost =
            self.ty.into_iter().chain(self.arguments.iter().filter_map(Argument::as_type));
        outermost.for_each(|ty| ty.visit(&mut |part| types.push(part)));
        types
    }

    /// Lists the paths of the types and constants in the reference that no `.ci` file declares.
    pub fn undeclared(&self) -> impl Iterator<Item = &'a Path> {
        let types = self.types();
        let arguments = types.iter().flat_map(|ty| ty.arguments()).chain(self.arguments);
        let constants = arguments.filter_map(|argument| match argument {
            Argument::Constant(path, _) => Some(path),
            _ => None,
        });
        let constants: Vec<_> = constants.chain(self.default).collect();
        let types = types.into_iter().filter_map(|ty| match ty {
            Type::User(path, _) => Some(path),
            Type::Proxy(proxy) if !proxy.is_resolved => Some(&proxy.path),
            _ => None,
        });
        types.chain(constants)
    }
}

/// Lists the references in a namespace, without those of its nested namespaces.
pub fn within(namespace: &Namespace) -> Vec<Reference<'_>> {
    let mut references = Vec::new();
    let plain = |ty, origin| TypeUse { ty, bound: Some(Bound::Param), origin };
    let readonlies = namespace.readonlies.iter().map(|it| plain(&it.ty, &it.declared.origin));
    references.extend(readonlies.map(|it| Reference::of(it, [&[], &[]])));
    references.extend(
        namespace.instances.iter().map(|it| Reference::of_arguments(&it.arguments, &it.origin)),
    );
    for message in &namespace.messages {
        let fields = message.fields.iter().map(|field| plain(&field.ty, &field.origin));
        references.extend(fields.map(|it| Reference::of(it, [&message.generics.parameters, &[]])));
    }
    for chare in &namespace.chares {
        let origin = &chare.declared.origin;
        references.extend(
            chare.bases.iter().map(|base| Reference::of_arguments(&base.arguments, origin)),
        );
        references.extend(
            chare.inits.iter().map(|init| Reference::of_arguments(&init.arguments, origin)),
        );
        for (method, it) in chare.uses() {
            let own = method.map_or(&[][..], |method| &method.generics.parameters);
            references.push(Reference::of(it, [&chare.generics.parameters, own]));
        }
        for method in chare.methods() {
            references.extend(method.parameters.iter().filter_map(|parameter| {
                let Some(DefaultValue::Constant(path, _)) = &parameter.default else { return None };
                let bare = Reference::of_arguments(&[], &method.declared.origin);
                Some(Reference { ty: Some(&parameter.ty), default: Some(path), ..bare })
            }));
        }
    }
    references
}
