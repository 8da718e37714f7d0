//! Which modules import which.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use crate::syntax::tree::Module;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ModuleId(usize);

/// All the modules in sight: those to be generated, and then those that were found for imports.
pub struct Modules<'a> {
    nodes: Vec<Node<'a>>,
    ids: HashMap<&'a str, ModuleId>,
}

struct Node<'a> {
    tree: &'a Module,
    imports: HashSet<ModuleId>,
    /// Computed on demand, as all of them together would take quadratic time.
    reach: OnceCell<Reach>,
}

/// What a module imports, directly or not.
#[derive(Default)]
struct Reach {
    modules: HashSet<ModuleId>,
    has_unseen: bool,
}

impl<'a> Modules<'a> {
    pub fn new(trees: impl Iterator<Item = &'a Module> + Clone) -> Self {
        let mut ids = HashMap::new();
        for (index, tree) in trees.clone().enumerate() {
            ids.entry(tree.name.text.as_str()).or_insert(ModuleId(index));
        }
        let nodes = trees.map(|tree| {
            let imports = tree.imports.iter().filter_map(|name| ids.get(name.text.as_str()));
            Node { tree, imports: imports.copied().collect(), reach: OnceCell::new() }
        });
        Self { nodes: nodes.collect(), ids }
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
        self.reach(from).modules.contains(&to)
    }

    /// Whether a name that is not found may be declared in a module that is out of sight.
    pub fn imports_unseen(&self, from: ModuleId) -> bool {
        self.reach(from).has_unseen
    }

    fn reach(&self, from: ModuleId) -> &Reach {
        self.nodes[from.0].reach.get_or_init(|| {
            let (mut reach, mut pending) = (Reach::default(), vec![from]);
            while let Some(ModuleId(index)) = pending.pop() {
                let Node { tree, imports, .. } = &self.nodes[index];
                reach.has_unseen |= tree.imports.iter().any(|name| !self.contains(&name.text));
                pending.extend(imports.iter().filter(|&&import| reach.modules.insert(import)));
            }
            reach
        })
    }
}
