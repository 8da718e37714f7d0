//! The places where a `.ci` file names types and constants.

use crate::model::{Argument, Bound, Generic, Init, Namespace, Origin, Path, Type, Use, Value};

/// A type, or the arguments of an instance or a function, where some declaration names them.
pub struct Mention<'a> {
    pub ty: Option<&'a Type>,
    pub arguments: &'a [Argument],
    /// The constant that is the default of a parameter of that type.
    pub default: Option<&'a Path>,
    pub bound: Option<Bound>,
    /// The template parameters in scope.
    pub generics: [&'a [Generic]; 2],
    pub origin: &'a Origin,
}

impl<'a> Mention<'a> {
    fn of(Use { ty, bound, origin }: Use<'a>, generics: [&'a [Generic]; 2]) -> Self {
        Self { ty: Some(ty), bound, generics, ..Self::of_arguments(&[], origin) }
    }

    fn of_arguments(arguments: &'a [Argument], origin: &'a Origin) -> Self {
        Self { ty: None, arguments, default: None, bound: None, generics: [&[], &[]], origin }
    }

    pub fn of_init(Init { arguments, origin, .. }: &'a Init) -> Self {
        Self::of_arguments(arguments, origin)
    }

    /// Every type within it.
    pub fn types(&self) -> Vec<&'a Type> {
        let mut types = Vec::new();
        let outermost =
            self.ty.into_iter().chain(self.arguments.iter().filter_map(Argument::as_type));
        outermost.for_each(|ty| ty.visit(&mut |part| types.push(part)));
        types
    }

    /// The path of every type and constant within it that no `.ci` file declares.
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
            Type::Proxy(proxy) if !proxy.is_seen => Some(&proxy.path),
            _ => None,
        });
        types.chain(constants)
    }
}

/// Those of the namespaces inside it are left out.
pub fn within(namespace: &Namespace) -> Vec<Mention<'_>> {
    let mut mentions = Vec::new();
    let plain = |ty, origin| Use { ty, bound: Some(Bound::Param), origin };
    let readonlies = namespace.readonlies.iter().map(|it| plain(&it.ty, &it.declared.origin));
    mentions.extend(readonlies.map(|it| Mention::of(it, [&[], &[]])));
    mentions.extend(
        namespace.instances.iter().map(|it| Mention::of_arguments(&it.arguments, &it.origin)),
    );
    for message in &namespace.messages {
        let fields = message.fields.iter().map(|field| plain(&field.ty, &field.origin));
        mentions.extend(fields.map(|it| Mention::of(it, [&message.generics.parameters, &[]])));
    }
    for chare in &namespace.chares {
        let origin = &chare.declared.origin;
        mentions
            .extend(chare.bases.iter().map(|base| Mention::of_arguments(&base.arguments, origin)));
        mentions
            .extend(chare.inits.iter().map(|init| Mention::of_arguments(&init.arguments, origin)));
        for (method, it) in chare.uses() {
            let own = method.map_or(&[][..], |method| &method.generics.parameters);
            mentions.push(Mention::of(it, [&chare.generics.parameters, own]));
        }
        for method in chare.methods() {
            mentions.extend(method.parameters.iter().filter_map(|parameter| {
                let Some(Value::Constant(path, _)) = &parameter.default else { return None };
                let bare = Mention::of_arguments(&[], &method.declared.origin);
                Some(Mention { ty: Some(&parameter.ty), default: Some(path), ..bare })
            }));
        }
    }
    mentions
}
