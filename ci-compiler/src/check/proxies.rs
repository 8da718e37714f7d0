//! Finds the chare that a `CProxy_` type names.

use crate::diagnostic::Diagnostic;
use crate::model::Proxy;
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
        let is_element = match prefix {
            "CProxy" => false,
            "CProxyElement" => true,
            "CProxySection" => return Some(Err(Diagnostic::unsupported(span, "section proxies"))),
            _ => return None,
        };
        let module = self.module_of(chare, span);
        Some(module.map(|module| Proxy {
            module: module.map(|module| names::escaped(&module.name.text)),
            chare: names::chare(chare),
            is_element,
        }))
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
