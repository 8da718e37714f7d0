//! The symbol table: the chares, messages and namespaces of all parsed modules, with C++'s rules
//! for name lookup.

use std::collections::{HashMap, HashSet};
use std::ops::Index;

use proc_macro2::Ident;

use super::duplicates;
use super::imports::{ModuleGraph, ModuleId};
use super::name_allocator::{self, NameAllocator};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::names;
use crate::syntax::ast::{Chare, Declaration, Generic, Message, Name, Path};

/// Limits the `using namespace` directives of one namespace, since every lookup tries each of them.
const MAX_USING_NAMESPACES: usize = 64;

/// The module and the namespace that contain a declaration.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeclContext<'a> {
    pub module: ModuleId,
    pub namespace: &'a [String],
}

impl DeclContext<'_> {
    /// Iterates over this context and then each enclosing one.
    fn outwards(self) -> impl Iterator<Item = Self> {
        let lens = (0..=self.namespace.len()).rev();
        lens.map(move |len| Self { namespace: &self.namespace[..len], ..self })
    }
}

/// The index of a [`Symbol`] in the [`SymbolTable`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SymbolId(usize);

/// A declared chare or message.
pub struct Symbol<'a> {
    pub context: DeclContext<'a>,
    pub ci_name: &'a Name,
    /// The name of the user's Rust struct.
    pub name: Ident,
    pub generics: &'a [Generic],
    /// The chare's declaration, or `None` for a message.
    pub chare: Option<&'a Chare>,
}

/// The result of looking up a name that some module declares.
pub enum Lookup {
    Found(SymbolId),
    /// The symbol is in a module that the current one does not import.
    Unimported(SymbolId),
    /// Two imported modules declare the name.
    Ambiguous(SymbolId, SymbolId),
}

/// The `using` declarations and `using namespace` directives of one namespace.
#[derive(Default)]
struct Usings<'a> {
    /// The paths of the `using` declarations, by their last segment.
    names: HashMap<&'a str, &'a Path>,
    namespaces: Vec<&'a Path>,
}

impl<'a> Usings<'a> {
    fn add_namespace(&mut self, path: &'a Path) -> Result<(), Diagnostic> {
        if self.namespaces.iter().any(|known| known.segments == path.segments) {
            return Ok(());
        }
        if self.namespaces.len() == MAX_USING_NAMESPACES {
            return Err(Diagnostic::error(
                path.span,
                format!("more than {MAX_USING_NAMESPACES} namespaces are used here"),
            ));
        }
        self.namespaces.push(path);
        Ok(())
    }
}

/// The chares, messages and namespaces of all parsed modules, indexed for lookup.
pub struct SymbolTable<'a> {
    pub modules: ModuleGraph<'a>,
    symbols: Vec<Symbol<'a>>,
    /// Each symbol by its module, namespace and name.
    own: HashMap<(DeclContext<'a>, &'a str), SymbolId>,
    /// The symbols of all modules by namespace and name.
    by_path: HashMap<(&'a [String], &'a str), Vec<SymbolId>>,
    /// The unqualified name of every symbol, which lets most failing lookups end at once.
    names: HashSet<&'a str>,
    namespaces: HashSet<&'a [String]>,
    usings: HashMap<DeclContext<'a>, Usings<'a>>,
    /// The chares that are declared without a body.
    forwards: HashSet<&'a str>,
    /// The Rust names of the symbols outside all namespaces.
    outermost: HashSet<Ident>,
}

impl<'a> SymbolTable<'a> {
    pub fn new(modules: ModuleGraph<'a>, diagnostics: &mut Diagnostics) -> Self {
        let declarations = modules.iter().flat_map(|(module, ast)| {
            ast.declarations
                .iter()
                .map(move |(namespace, it)| (DeclContext { module, namespace }, it))
        });
        let declarations: Vec<_> = declarations.collect();
        let mut table = Self {
            modules,
            symbols: Vec::new(),
            own: HashMap::new(),
            by_path: HashMap::new(),
            names: HashSet::new(),
            namespaces: HashSet::new(),
            usings: HashMap::new(),
            forwards: HashSet::new(),
            outermost: HashSet::new(),
        };
        let mut allocators = HashMap::<_, NameAllocator>::new();
        let mut chares = Vec::new();
        for (context, declaration) in declarations {
            table.namespaces.extend(context.outwards().map(|context| context.namespace));
            match declaration {
                Declaration::Chare(chare) => {
                    chares.push((context, chare, names::chare(&chare.name.text)))
                }
                Declaration::Message(Message { name: ci_name, generics, .. }) => {
                    let name = names::escaped(&ci_name.text);
                    allocators.entry(context).or_default().allocate_type(&name);
                    table.add(Symbol { context, ci_name, name, generics, chare: None });
                }
                Declaration::Forward(name) => _ = table.forwards.insert(name),
                Declaration::Using(path) => {
                    table.usings.entry(context).or_default().names.insert(path.split().1, path);
                }
                Declaration::UsingNamespace(path) => {
                    diagnostics
                        .report(table.usings.entry(context).or_default().add_namespace(path));
                }
                _ => {}
            }
        }

        // Chares whose names are already in Rust's style go first, so that they keep them.
        chares.sort_by_key(|(_, chare, wanted)| *wanted != chare.name.text);
        for (context, chare, wanted) in chares {
            let (ci_name, generics) = (&chare.name, &chare.generics);
            let name = allocators.entry(context).or_default().allocate_type(&wanted);
            let renamed = name_allocator::rename_warning(ci_name, &wanted, &name);
            let earlier =
                table.add(Symbol { context, ci_name, name, generics, chare: Some(chare) });
            let duplicate = earlier
                .map(|it| duplicates::duplicate_error("the name", ci_name, table[it].ci_name.span));
            diagnostics.extend(duplicate.or(renamed));
        }
        table
    }

    /// Adds a symbol. If its context already has one of that name, returns that one instead.
    fn add(&mut self, symbol: Symbol<'a>) -> Option<SymbolId> {
        let (id, name) = (SymbolId(self.symbols.len()), symbol.ci_name.text.as_str());
        if let Some(earlier) = self.own.get(&(symbol.context, name)) {
            return Some(*earlier);
        }
        self.own.insert((symbol.context, name), id);
        self.by_path.entry((symbol.context.namespace, name)).or_default().push(id);
        self.names.insert(name);
        self.outermost.extend(symbol.context.namespace.is_empty().then(|| symbol.name.clone()));
        self.symbols.push(symbol);
        None
    }

    /// Returns the symbol that the declaration of `name` created, or `None` if it was a duplicate.
    pub fn declared(&self, context: DeclContext, name: &Name) -> Option<SymbolId> {
        let id = *self.own.get(&(context, name.text.as_str()))?;
        std::ptr::eq(self[id].ci_name, name).then_some(id)
    }

    /// Returns a module's Rust name. The generated module is a sibling of the user's structs and
    /// modules, so it is renamed if one of those has its name.
    pub fn module_name(&self, name: &str) -> String {
        let is_taken = self.outermost.contains(&names::escaped(name))
            || self.namespaces.contains(&[name.to_owned()][..]);
        if is_taken { names::renamed_module(name) } else { name.to_owned() }
    }

    pub fn chare_names(&self) -> impl Iterator<Item = &'a str> {
        self.symbols.iter().filter_map(|symbol| Some(symbol.chare?.name.text.as_str()))
    }

    /// Whether the chare has a forward declaration: `chare X;` or `extern chare X;`.
    pub fn is_forward(&self, name: &str) -> bool {
        self.forwards.contains(name)
    }

    /// Rewrites `path` in full, if a `using` declaration introduced its first segment.
    pub fn expand(&self, from: DeclContext, path: &Path) -> Option<Path> {
        let first = path.segments[0].as_str();
        let mut contexts = from.outwards().filter(|_| !path.is_global);
        let used = contexts.find_map(|context| self.usings.get(&context)?.names.get(first))?;
        let segments = used.segments.iter().chain(&path.segments[1..]).cloned().collect();
        Some(Path { span: path.span, is_global: used.is_global, segments })
    }

    /// Lists the `using namespace` directives in effect at `from`, each with its context.
    pub fn used(&self, from: DeclContext<'a>) -> Vec<(DeclContext<'a>, &'a Path)> {
        let usings =
            from.outwards().filter_map(|context| Some((context, self.usings.get(&context)?)));
        usings
            .flat_map(|(context, it)| it.namespaces.iter().map(move |&path| (context, path)))
            .collect()
    }

    /// Lists the namespaces that a path written at `from` may be relative to, in lookup order.
    fn search_roots(&self, from: DeclContext, is_global: bool) -> Vec<Vec<String>> {
        if is_global {
            return vec![Vec::new()];
        }
        let mut search_roots = Vec::new();
        for context in from.outwards() {
            search_roots.push(context.namespace.to_vec());
            let used = self.usings.get(&context).into_iter().flat_map(|it| &it.namespaces);
            search_roots.extend(used.filter_map(|used| {
                let mut around =
                    context.outwards().filter(|it| !used.is_global || it.namespace.is_empty());
                around.find_map(|it| self.namespace([it.namespace, &used.segments].concat()))
            }));
        }
        search_roots
    }

    fn namespace(&self, path: Vec<String>) -> Option<Vec<String>> {
        self.namespaces.contains(&path[..]).then_some(path)
    }

    /// Finds the namespace that `path` is relative to, if its first segment is a namespace that a
    /// `.ci` file declares.
    pub fn base_namespace(&self, from: DeclContext, path: &Path) -> Option<Vec<String>> {
        let first = path.split().0.get(..1)?;
        let mut search_roots = self.search_roots(from, path.is_global).into_iter();
        search_roots.find(|start| self.namespace([start, first].concat()).is_some())
    }

    /// Looks up `name`, qualified by the namespaces of `path`.
    pub fn find(&self, from: DeclContext, path: &Path, name: &str) -> Option<Lookup> {
        if !self.names.contains(name) {
            return None;
        }
        self.search_roots(from, path.is_global).into_iter().find_map(|start| {
            let namespace = &[&start, path.split().0].concat();
            if let Some(own) = self.own.get(&(DeclContext { namespace, ..from }, name)) {
                return Some(Lookup::Found(*own));
            }
            let all = self.by_path.get(&(&namespace[..], name))?;
            let among = |is_imported: fn(&ModuleGraph<'a>, ModuleId, ModuleId) -> bool| {
                let mut imported = all.iter().filter(|&&it| {
                    is_imported(&self.modules, from.module, self[it].context.module)
                });
                let first = *imported.next()?;
                Some(
                    imported
                        .next()
                        .map_or(Lookup::Found(first), |&it| Lookup::Ambiguous(first, it)),
                )
            };
            let imported =
                among(ModuleGraph::imports_directly).or_else(|| among(ModuleGraph::imports));
            Some(imported.unwrap_or(Lookup::Unimported(all[0])))
        })
    }
}

impl<'a> Index<SymbolId> for SymbolTable<'a> {
    type Output = Symbol<'a>;

    fn index(&self, id: SymbolId) -> &Symbol<'a> {
        &self.symbols[id.0]
    }
}
