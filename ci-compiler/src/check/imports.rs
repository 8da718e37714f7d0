//! The graph of `extern module` imports.
//!
//! An import is *unresolved* if no file that the compiler has read declares its module. That is not
//! an error: the module may belong to another crate, so names that may come from it are left to
//! rustc.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};

use crate::syntax::ast::Module;

/// The index of a module in the [`ModuleGraph`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ModuleId(usize);

/// The import graph of all parsed modules: first those to generate, then those read only for an
/// import.
pub struct ModuleGraph<'a> {
    nodes: Vec<Node<'a>>,
    ids: HashMap<&'a str, ModuleId>,
    /// The latest search along imports, and the latest along importers. A query with the same start
    /// resumes the search.
    searches: RefCell<[Option<Search>; 2]>,
}

/// One module of the graph, with its edges in both directions.
struct Node<'a> {
    ast: &'a Module,
    imports: HashSet<ModuleId>,
    importers: Vec<ModuleId>,
    /// Whether the module has an unresolved import, directly or through other modules.
    has_unresolved_import: bool,
}

/// A resumable breadth-first search from one module.
struct Search {
    from: ModuleId,
    reached: HashSet<ModuleId>,
    pending: VecDeque<ModuleId>,
}

impl Search {
    fn resume(latest: &mut Option<Self>, from: ModuleId) -> &mut Self {
        latest.take_if(|search| search.from != from);
        latest.get_or_insert_with(|| Self { from, reached: HashSet::new(), pending: [from].into() })
    }

    /// Expands one more module, or returns whether `goal` is reachable once that is known.
    fn step<'a, I: Iterator<Item = &'a ModuleId>>(
        &mut self,
        goal: ModuleId,
        neighbours: impl Fn(usize) -> I,
    ) -> Option<bool> {
        if self.reached.contains(&goal) {
            return Some(true);
        }
        let Some(ModuleId(index)) = self.pending.pop_front() else { return Some(false) };
        self.pending.extend(neighbours(index).filter(|&&it| self.reached.insert(it)));
        None
    }
}

impl<'a> ModuleGraph<'a> {
    pub fn new(asts: impl Iterator<Item = &'a Module> + Clone) -> Self {
        let mut ids = HashMap::new();
        for (index, ast) in asts.clone().enumerate() {
            ids.entry(ast.name.text.as_str()).or_insert(ModuleId(index));
        }
        let nodes = asts.map(|ast| {
            let imports = ast.imports.iter().map(|name| ids.get(name.text.as_str()).copied());
            let has_unresolved_import = imports.clone().any(|import| import.is_none());
            Node {
                ast,
                imports: imports.flatten().collect(),
                importers: Vec::new(),
                has_unresolved_import,
            }
        });
        let mut nodes: Vec<_> = nodes.collect();

        let mut importers = vec![Vec::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            node.imports.iter().for_each(|import| importers[import.0].push(index));
        }
        let mut pending: Vec<_> =
            (0..nodes.len()).filter(|&it| nodes[it].has_unresolved_import).collect();
        while let Some(index) = pending.pop() {
            let is_newly_marked = |&&importer: &&usize| {
                !std::mem::replace(&mut nodes[importer].has_unresolved_import, true)
            };
            pending.extend(importers[index].iter().filter(is_newly_marked));
        }
        for (node, importers) in nodes.iter_mut().zip(importers) {
            node.importers = importers.into_iter().map(ModuleId).collect();
        }
        Self { nodes, ids, searches: RefCell::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ModuleId, &'a Module)> {
        self.nodes.iter().enumerate().map(|(index, node)| (ModuleId(index), node.ast))
    }

    pub fn name(&self, module: ModuleId) -> &'a str {
        &self.nodes[module.0].ast.name.text
    }

    pub fn contains(&self, name: &str) -> bool {
        self.ids.contains_key(name)
    }

    pub fn imports_directly(&self, from: ModuleId, to: ModuleId) -> bool {
        self.nodes[from.0].imports.contains(&to)
    }

    /// Whether `from` imports `to`, directly or not. The search runs from both ends, so that many
    /// queries with either end in common take linear time in all.
    pub fn imports(&self, from: ModuleId, to: ModuleId) -> bool {
        let [down, up] = &mut *self.searches.borrow_mut();
        let (down, up) = (Search::resume(down, from), Search::resume(up, to));
        loop {
            let answer = (down.step(to, |index| self.nodes[index].imports.iter()))
                .or_else(|| up.step(from, |index| self.nodes[index].importers.iter()));
            if let Some(answer) = answer {
                return answer;
            }
        }
    }

    /// Whether `from` has an unresolved import, directly or not, which may declare any unknown
    /// name.
    pub fn has_unresolved_import(&self, from: ModuleId) -> bool {
        self.nodes[from.0].has_unresolved_import
    }
}
