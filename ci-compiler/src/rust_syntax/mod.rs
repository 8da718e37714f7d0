//! The front end of `#[chare]`: it turns the signatures of an `impl` block into the AST of a `.ci` file, which is then
//! checked and emitted as any other.
//!
//! A user's type goes through those phases as a placeholder, and gets its own tokens back at the end. So rustc resolves
//! it where it was written, and reports its mistakes there.

mod arguments;
mod entries;
mod tokens;

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::{Error, Result};

pub use self::arguments::{ChareArguments, Uses};
pub use self::entries::EntryDeclaration;
pub use self::tokens::ungrouped;
use self::tokens::{UserTokens, is_proxy_or_callback, last_segment};
use crate::diagnostic::Diagnostics;
use crate::emit::{self, Expansion};
use crate::model::{self, PathRoot, Syntax};
use crate::syntax::ast::{self, Declaration, Index};
use crate::{check, names};

/// What `#[chare]` has found on an `impl` block and in it.
pub struct ChareDeclaration {
    /// The attribute's arguments.
    pub arguments: ChareArguments,
    /// The type that the block is for.
    pub name: Ident,
    /// The constructors and entries, without post entries.
    pub entries: Vec<EntryDeclaration>,
}

/// The items that a chare needs beside its `impl` block.
pub struct ChareItems {
    /// The proxy's type and the readonlies.
    pub named: TokenStream,
    /// The rest, which goes into a scope of its own.
    pub anonymous: TokenStream,
}

impl ChareDeclaration {
    /// Checks the declaration, and emits its items.
    ///
    /// # Errors
    ///
    /// All of its mistakes, each at the user's own tokens.
    pub fn expand(mut self) -> Result<ChareItems> {
        let name = self.name.to_string();
        if !name.is_ascii() || names::chare(self.name.unraw().to_string().as_str()) != self.name {
            return Err(Error::new(
                self.name.span(),
                "a chare's name is in UpperCamelCase, and in ASCII",
            ));
        }
        // The first constructor is the one whose proxy methods have no suffix.
        self.entries.sort_by_key(|entry| entry.signature.ident != "new");
        if self.entries.first().is_none_or(|entry| entry.signature.ident != "new") {
            let message = "a chare needs a constructor: `#[entry] fn new(cx: &Cx<Self>) -> Self`";
            return Err(Error::new(self.name.span(), message));
        }

        let mut tokens = UserTokens::new(self.name.clone());
        let module = self.module(&mut tokens)?;
        let mut diagnostics = Diagnostics::default();
        let mut checked =
            check::modules(&[module], &[], tokens.sources(), &Default::default(), &mut diagnostics);
        // A macro cannot warn, and every warning is of something that would not do what it says.
        combine(diagnostics.into_iter().map(|it| Err::<(), _>(tokens.error(&it))))?;
        let mut namespace = checked.remove(0).root;
        self.restore_names(&mut namespace)?;

        let Expansion { named, anonymous } = emit::expansion(&namespace);
        let (checks, uses) = (tokens.bound_checks(&namespace), &self.arguments.uses);
        let anonymous = tokens.restore(anonymous);
        Ok(ChareItems { named: tokens.restore(named), anonymous: quote!(#checks #anonymous #uses) })
    }

    fn module(&self, tokens: &mut UserTokens) -> Result<ast::Module> {
        let ChareArguments { kind, index, is_map, readonlies, .. } = &self.arguments;
        let entries =
            combine(self.entries.iter().map(|entry| entry.to_ast(&self.name, *kind, tokens)))?;
        let index = match index.as_ref().map(|ty| (ty, last_segment(ty))) {
            None => Index::Rank(1),
            Some((_, Some((name, None)))) if name == "usize" => Index::Rank(1),
            Some((ty, Some((name, None))))
                if model::Primitive::named(&name.to_string()).is_some() =>
            {
                return Err(Error::new_spanned(
                    ty,
                    "an array's index is `usize`, `[usize; N]` or a `UserIndex`",
                ));
            }
            Some((ty, _)) => Index::Type(tokens.ty(ty)),
        };
        let chare = ast::Chare {
            docs: Vec::new(),
            generics: Vec::new(),
            kind: *kind,
            index,
            is_python: false,
            name: tokens.name(&self.name),
            bases: Vec::from_iter(is_map.then(|| tokens.built_in("CkArrayMap", self.name.span()))),
            inits: Vec::new(),
            entries,
        };
        let readonlies = readonlies.iter().map(|(name, ty)| {
            let (ty, path) = (tokens.ty(ty), tokens.built_in(&name.to_string(), name.span()).path);
            Declaration::Readonly(ast::Readonly {
                docs: Vec::new(),
                ty,
                path,
                dimensions: Vec::new(),
            })
        });
        let declarations = readonlies
            .chain([Declaration::Chare(chare)])
            .map(|it| (Default::default(), it))
            .collect();
        let name = ast::Name { text: "module".into(), ..tokens.name(&self.name) };
        Ok(ast::Module { name, imports: Vec::new(), declarations })
    }

    /// Has the model use the user's own names, which the checker may have chosen otherwise, and what those tell of types.
    fn restore_names(&self, namespace: &mut model::Namespace) -> Result<()> {
        for (readonly, (name, ty)) in
            namespace.readonlies.iter_mut().zip(&self.arguments.readonlies)
        {
            readonly.declared.name = name.clone();
            readonly.is_copied |= is_proxy_or_callback(ty);
        }
        let chare = &mut namespace.chares[0];
        (chare.syntax, chare.path.root) =
            (Syntax::Rust { is_public: self.arguments.is_public }, PathRoot::Here);
        let (constructors, entries): (Vec<_>, Vec<_>) =
            self.entries.iter().partition(|it| it.is_constructor);
        for (constructor, declared) in chare.constructors.iter_mut().zip(constructors).skip(1) {
            let name = &declared.signature.ident;
            if name == "new_empty" && self.arguments.kind == ast::ChareKind::Array {
                return Err(Error::new(
                    name.span(),
                    "`create_empty` makes an array with no elements, so choose another name",
                ));
            }
            constructor.suffix = name.to_string().split_off("new".len());
            (constructor.method.declared.name, constructor.method.declared.ci_name) =
                (name.clone(), name.to_string());
        }
        let is_kept = |name: &Ident| chare.methods().any(|method| method.declared.name == *name);
        let message = "an entry's name is in snake_case, and is not that of a proxy's own method, such as `create` or `at`";
        match entries.iter().map(|it| &it.signature.ident).find(|name| !is_kept(name)) {
            Some(name) => Err(Error::new(name.span(), message)),
            None => Ok(()),
        }
    }
}

/// Collects the values, or else all the errors.
fn combine<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut errors) = (Vec::new(), None::<Error>);
    for result in results {
        match (result, &mut errors) {
            (Ok(value), _) => values.push(value),
            (Err(error), Some(errors)) => errors.combine(error),
            (Err(error), None) => errors = Some(error),
        }
    }
    errors.map_or(Ok(values), Err)
}
