//! Assembles the Rust source of a ported crate: a struct and its impls for each chare, and the
//! placeholders.

use quote::quote;

use super::cpp::CppCode;
use super::definitions::Definitions;
use super::impls::{self, Program};
use super::main_function;
use super::missing::MissingItems;
use super::shorten::PathShortener;
use crate::model::{ChareKind, Module, Namespace};
use crate::names;

const HEAD: &str = "\
// These lints go quiet as the methods are filled in, and the names made Rust's.
#![allow(dead_code, nonstandard_style, unused_imports, unused_variables)]
";

/// The `main.rs` or `lib.rs` of a ported crate.
pub struct Skeleton {
    pub path: &'static str,
    pub code: String,
    pub placeholders: usize,
    pub needs_bytemuck: bool,
}

impl Skeleton {
    /// Builds the source file. The modules of the file being ported must come first in `modules`.
    pub fn new(modules: &[Module], code: &CppCode) -> Self {
        let missing = MissingItems::of(modules);
        let mut definitions = Definitions::new(&missing);
        let (mut main, mut inits, mut chares) = (None, Vec::new(), Vec::new());
        modules
            .iter()
            .for_each(|it| it.root.visit(&mut |namespace| chares.extend(&namespace.chares)));
        let program = Program { chares, code };
        for module in modules {
            let is_ported = module.origin.path == modules[0].origin.path;
            inits.extend(&module.inits);
            module.root.visit(&mut |namespace| {
                write(module, namespace, &program, &mut definitions);
                inits.extend(namespace.chares.iter().flat_map(|chare| &chare.inits));
                // `run` takes the last main chare, since the runtime constructs that one last.
                let last = namespace.chares.iter().rfind(|it| it.kind == ChareKind::Main);
                main = last.filter(|_| is_ported).or(main);
            });
        }
        definitions.placeholders();
        inits.into_iter().for_each(|init| definitions.init(init));
        main.inspect(|main| main_function::write(main, modules, &mut definitions));

        let Definitions { module_tree, names, placeholders, needs_bytemuck, .. } = definitions;
        let mut shortener = PathShortener::new(names);
        let items = module_tree.print(&[], &mut shortener);
        let include = |module: &Module| format!("charmeuse::include_ci!(pub {:?});\n", module.name);
        let mut parts = vec![
            HEAD.to_owned(),
            "use charmeuse::prelude::*;\n".to_owned() + &shortener.imports(),
            modules.iter().map(include).collect(),
            items,
        ];
        parts.retain(|part| !part.is_empty());
        let path = if main.is_some() { "src/main.rs" } else { "src/lib.rs" };
        Self { path, code: parts.join("\n"), placeholders, needs_bytemuck }
    }
}

fn write(module: &Module, namespace: &Namespace, program: &Program, definitions: &mut Definitions) {
    for glob in &namespace.glob_imports {
        definitions.names.extend(glob.segments.iter().cloned());
        definitions.module_tree.module(&glob.segments);
    }
    // A message may be declared once without its fields, and again with them.
    let mut messages: Vec<_> = namespace.messages.iter().collect();
    messages.sort_by_key(|message| message.fields.is_empty());
    messages.into_iter().for_each(|message| definitions.message(message));

    let module = names::escaped(&module.name);
    for chare in &namespace.chares {
        definitions.chare(chare);
        let path = &chare.path.segments[..chare.path.segments.len() - 1];
        let module_tree = definitions.module_tree.module(path);
        let generated = impls::write(chare, program, module_tree);
        module_tree.imports.extend(quote!(use crate::#module #(::#path)*::{#(#generated),*};));
        let generics = chare.methods().flat_map(|method| &method.generics.parameters);
        definitions.names.extend(generics.map(|it| it.name.clone()).chain(generated));
    }
}
