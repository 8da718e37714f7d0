//! Finds the chare that a `CProxy_` type names.

use crate::diagnostic::Diagnostic;
use crate::model::{Destination, Proxy};
use crate::names;
use crate::source::Span;
use crate::syntax::tree::Module;

/// The chares that one module can refer to.
pub struct Proxies<'a> {
    /// The module itself, then those that it imports, directly or not.
    visible: Vec<&'a Module>,
    all: &'a [Module],
}

impl<'a> Proxies<'a> {
    pub fn new(module: &'a Module, all: &'a [Module]) -> Self {
        let mut visible = vec![module];
        let mut next = 0;
        while let Some(&importer) = visible.get(next) {
            for import in &importer.imports {
                let is_imported = |module: &&Module| module.name.text == import.text;
                if !visible.iter().any(is_imported) {
                    visible.extend(all.iter().find(is_imported));
                }
            }
            next += 1;
        }
        Self { visible, all }
    }

    /// `None` if `type_name` is not that of a proxy.
    pub fn resolve(&self, type_name: &str, span: Span) -> Option<Result<Proxy, Diagnostic>> {
        let (prefix, chare) = type_name.split_once('_')?;
        let destination = match prefix {
            "CProxy" => Destination::Whole,
            "CProxyElement" => Destination::Element,
            "CProxySection" => Destination::Section,
            _ => return None,
        };
        Some(self.proxy(chare, destination, span))
    }

    fn proxy(
        &self,
        chare: &str,
        destination: Destination,
        span: Span,
    ) -> Result<Proxy, Diagnostic> {
        let module = self.module_of(chare, span)?;
        let mut chares = module.unwrap_or(self.visible[0]).chares.iter();
        if destination == Destination::Section
            && chares.any(|it| it.name.text == chare && !it.kind.is_collection())
        {
            let message = format!("`{chare}` is a single chare, so it has no sections");
            return Err(Diagnostic::error(span, message));
        }
        let module = module.map(|module| names::escaped(&module.name.text));
        Ok(Proxy { module, chare: names::chare(chare), destination })
    }

    /// The imported module that declares `chare`, or `None` if this one does.
    fn module_of(&self, chare: &str, span: Span) -> Result<Option<&'a Module>, Diagnostic> {
        let declares = |module: &&Module| module.chares.iter().any(|it| it.name.text == chare);
        if declares(&self.visible[0]) {
            return Ok(None);
        }
        let mut found = self.visible.iter().copied().filter(declares);
        match (found.next(), found.next()) {
            (Some(module), None) => Ok(Some(module)),
            (Some(first), Some(second)) => {
                let (first, second) = (&first.name.text, &second.name.text);
                let message = format!("modules `{first}` and `{second}` both declare `{chare}`");
                Err(Diagnostic::error(span, message).help("rename one of the two chares"))
            }
            (None, _) => {
                let error = Diagnostic::error(span, format!("cannot find chare `{chare}`"));
                let known = self.visible.iter().flat_map(|module| &module.chares);
                Err(match self.all.iter().find(declares) {
                    Some(module) => {
                        error.help(format!("add `extern module {};`", module.name.text))
                    }
                    None => error.suggest(chare, known.map(|known| &known.name.text)),
                })
            }
        }
    }
}
