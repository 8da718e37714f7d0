//! Which modules import which.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};

use crate::syntax::tree::Module;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ModuleId(usize);

/// All the modules in sight: those to be generated, and then those that were found for imports.
pub struct Modules<'a> {
    nodes: Vec<Node<'a>>,
    ids: HashMap<&'a str, ModuleId>,
    /// The latest searches through imports and through importers. The next one from the same module
    /// carries on.
    searches: RefCell<[Option<Search>; 2]>,
}

struct Node<'a> {
    tree: &'a Module,
    imports: HashSet<ModuleId>,
    importers: Vec<ModuleId>,
    /// Whether it imports, directly or not, a module that is out of sight.
    imports_unseen: bool,
}

/// Goes outwards from a module only as far as it must.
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

    /// Goes one module further, unless it knows already whether it reaches `goal`.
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

impl<'a> Modules<'a> {
    pub fn new(trees: impl Iterator<Item = &'a Module> + Clone) -> Self {
        let mut ids = HashMap::new();
        for (index, tree) in trees.clone().enumerate() {
            ids.entry(tree.name.text.as_str()).or_insert(ModuleId(index));
        }
        let nodes = trees.map(|tree| {
            let imports = tree.imports.iter().map(|name| ids.get(name.text.as_str()).copied());
            let imports_unseen = imports.clone().any(|import| import.is_none());
            Node {
                tree,
                imports: imports.flatten().collect(),
                importers: Vec::new(),
                imports_unseen,
            }
        });
        let mut nodes: Vec<_> = nodes.collect();

        let mut importers = vec![Vec::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            node.imports.iter().for_each(|import| importers[import.0].push(index));
        }
        let mut pending: Vec<_> = (0..nodes.len()).filter(|&it| nodes[it].imports_unseen).collect();
        while let Some(index) = pending.pop() {
            let is_news =
                |&&importer: &&usize| !std::mem::replace(&mut nodes[importer].imports_unseen, true);
            pending.extend(importers[index].iter().filter(is_news));
        }
        for (node, importers) in nodes.iter_mut().zip(importers) {
            node.importers = importers.into_iter().map(ModuleId).collect();
        }
        Self { nodes, ids, searches: RefCell::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ModuleId, &'a Module)> {
        self.nodes.iter().enumerate().map(|(index, node)| (ModuleId(index), node.tree))
    }

    pub fn name(&self, module: ModuleId) -> &'a str {
        &self.nodes[module.0].tree.name.text
    }

    pub fn contains(&self, name: &str) -> bool {
        self.ids.contains_key(name)
    }

    pub fn imports_directly(&self, from: ModuleId, to: ModuleId) -> bool {
        self.nodes[from.0].imports.contains(&to)
    }

    /// Searches from both ends, so that many questions with either end in common take linear time.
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

    /// Whether a name that is not found may be declared in a module that is out of sight.
    pub fn imports_unseen(&self, from: ModuleId) -> bool {
        self.nodes[from.0].imports_unseen
    }
}
