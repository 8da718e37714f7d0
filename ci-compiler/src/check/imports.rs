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
    /// The latest search, which the next one from the same module carries on.
    search: RefCell<Option<Search>>,
}

struct Node<'a> {
    tree: &'a Module,
    imports: HashSet<ModuleId>,
    /// Whether it imports, directly or not, a module that is out of sight.
    imports_unseen: bool,
}

/// Goes outwards from a module only as far as it must.
struct Search {
    from: ModuleId,
    reached: HashSet<ModuleId>,
    pending: VecDeque<ModuleId>,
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
            Node { tree, imports: imports.flatten().collect(), imports_unseen }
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
        Self { nodes, ids, search: RefCell::default() }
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

    pub fn imports(&self, from: ModuleId, to: ModuleId) -> bool {
        let mut latest = self.search.borrow_mut();
        latest.take_if(|search| search.from != from);
        let Search { reached, pending, .. } = latest.get_or_insert_with(|| Search {
            from,
            reached: HashSet::new(),
            pending: [from].into(),
        });
        while !reached.contains(&to)
            && let Some(ModuleId(index)) = pending.pop_front()
        {
            pending.extend(self.nodes[index].imports.iter().filter(|&&it| reached.insert(it)));
        }
        reached.contains(&to)
    }

    /// Whether a name that is not found may be declared in a module that is out of sight.
    pub fn imports_unseen(&self, from: ModuleId) -> bool {
        self.nodes[from.0].imports_unseen
    }
}
