//! The modules of the runtime's three crates import each other in one direction only, at every depth.
//!
//! The nodes of each check are the children of one module, and that module's own items. A path in one node
//! to an item of another is an edge. A re-export is no edge, and a path through one counts as a path to the
//! item itself. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Punct, Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// The top crate's layers, from the bottom up.
const LAYERS: [&str; 11] = [
    "integer",
    "trim",
    "encoding",
    "world",
    "protocol",
    "scheduler",
    "message",
    "matching",
    "chare",
    "services",
    "job",
];

/// A path from the root of a crate.
type ItemPath = Vec<String>;

/// What one module imports and re-exports.
#[derive(Default)]
struct Module {
    children: BTreeSet<String>,
    /// The names that its `use` items bind, with the paths as they are written.
    bindings: BTreeMap<String, ItemPath>,
    /// The paths in its code, and in its private `use` items.
    paths: Vec<ItemPath>,
}

#[derive(Default)]
struct Crate(BTreeMap<ItemPath, Module>);

fn flatten(tree: &UseTree, prefix: &[String], found: &mut Vec<(String, ItemPath)>) {
    let with = |name: &syn::Ident| {
        if name == "self" { prefix.to_vec() } else { [prefix, &[name.to_string()]].concat() }
    };
    match tree {
        UseTree::Path(path) => {
            flatten(&path.tree, &[prefix, &[path.ident.to_string()]].concat(), found)
        }
        UseTree::Name(name) => found.push((with(&name.ident).pop().unwrap(), with(&name.ident))),
        UseTree::Rename(rename) => found.push((rename.rename.to_string(), with(&rename.ident))),
        UseTree::Glob(_) => found.push(("*".into(), prefix.to_vec())),
        UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, prefix, found)),
    }
}

/// Finds each `a::b::c` in `tokens`. A macro's `$crate::…` is a path of its caller, and so is left out.
fn paths_in(tokens: TokenStream, found: &mut Vec<ItemPath>) {
    let (mut path, mut colons, mut is_macros) = (ItemPath::new(), 0, false);
    let end = TokenTree::Punct(Punct::new(';', Spacing::Alone));
    for token in tokens.into_iter().chain([end]) {
        match &token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => colons += 1,
            TokenTree::Ident(name) if path.is_empty() || colons == 2 => {
                path.push(name.to_string());
                colons = 0;
            }
            _ => {
                let whole = std::mem::take(&mut path);
                found.extend((whole.len() > 1 && !is_macros).then_some(whole));
                (colons, is_macros) = (0, token.to_string() == "$");
                match token {
                    TokenTree::Group(group) => paths_in(group.stream(), found),
                    TokenTree::Ident(name) => path.push(name.to_string()),
                    _ => {}
                }
            }
        }
    }
}

fn is_test(item: &Item) -> bool {
    let text = item.to_token_stream().to_string();
    let attributes = text.split(" mod ").next().unwrap_or_default();
    matches!(item, Item::Mod(_))
        && (attributes.contains("cfg (test)") || attributes.contains("cfg (all (test"))
}

impl Crate {
    fn read(source: &Path) -> Self {
        let mut this = Self::default();
        this.read_file(source, &source.join("lib.rs"), Vec::new());
        this
    }

    fn read_file(&mut self, source: &Path, file: &Path, name: ItemPath) {
        let items = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items;
        let mut module = Module::default();
        for item in items.iter().filter(|item| !is_test(item)) {
            match item {
                Item::Mod(child) if child.content.is_none() => {
                    module.children.insert(child.ident.to_string());
                    let name = [&name[..], &[child.ident.to_string()]].concat();
                    let folder = source.join(name.join("/"));
                    let file = [folder.with_extension("rs"), folder.join("mod.rs")]
                        .into_iter()
                        .find(|it| it.exists());
                    self.read_file(source, &file.unwrap(), name);
                }
                Item::Use(import) => {
                    let mut found = Vec::new();
                    flatten(&import.tree, &[], &mut found);
                    if matches!(import.vis, Visibility::Inherited) {
                        module.paths.extend(found.iter().map(|(_, path)| path.clone()));
                    }
                    module.bindings.extend(found);
                }
                // A crate's root has modules of nothing but re-exports, such as its prelude.
                Item::Mod(_) if name.is_empty() => {}
                _ => paths_in(item.to_token_stream(), &mut module.paths),
            }
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `path` names in module `from`. `None` if that is in another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ItemPath> {
        let mut at = from.to_vec();
        for (place, segment) in path.iter().enumerate() {
            let module = &self.0[&at];
            match &**segment {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if module.children.contains(segment) => at.push(segment.clone()),
                _ => {
                    return match module
                        .bindings
                        .get(segment)
                        .filter(|bound| bound[..] != [segment.clone()])
                    {
                        Some(bound) => self.resolve(&at, &[bound, &path[place + 1..]].concat()),
                        None => (place > 0).then_some(at),
                    };
                }
            }
        }
        Some(at)
    }

    /// For each module, the edges among its children and its own items, which are named `self`.
    fn edges(&self) -> BTreeMap<ItemPath, BTreeSet<(String, String)>> {
        let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().filter_map(|path| self.resolve(from, path)) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let [user, used] =
                    [from, &to].map(|it| it.get(shared).map_or("self", |name| name).to_string());
                if user != used {
                    edges.entry(from[..shared].to_vec()).or_default().insert((user, used));
                }
            }
        }
        edges
    }
}

/// The edges that are left once all have been removed that cannot be on a cycle.
fn cycles(mut edges: BTreeSet<(String, String)>) -> BTreeSet<(String, String)> {
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
        });
        if edges == before {
            return edges;
        }
    }
}

fn source_of(folder: &str) -> Crate {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    let mut found = Vec::new();
    for folder in ["src", "net/src", "memory/src"] {
        let all = source_of(folder)
            .edges()
            .into_iter()
            .map(|(module, edges)| (module.join("::"), cycles(edges)));
        found.extend(
            all.filter(|(_, cycle)| !cycle.is_empty())
                .map(|(module, cycle)| format!("{folder} {module}: {cycle:?}")),
        );
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn the_top_crates_layers_import_downwards() {
    let (edges, level) =
        (source_of("src").edges(), |name| LAYERS.iter().position(|layer| layer == name));
    assert!(edges[&Vec::new()].contains(&("job".into(), "chare".into())));
    for (user, used) in edges[&Vec::new()].iter().filter(|(_, used)| used != "provider") {
        assert!(level(used).is_some() && level(user) > level(used), "`{user}` imports `{used}`");
    }
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("outer")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod outer;"),
        ("outer/mod.rs", "mod a; mod b; mod c; pub use b::B;"),
        ("outer/a.rs", "pub struct A(super::B);"),
        ("outer/b.rs", "use crate::outer::a::A; pub struct B(Box<A>);"),
        ("outer/c.rs", "use super::a;"),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    let edges = Crate::read(folder.path()).edges().remove(&vec!["outer".to_string()]).unwrap();
    assert_eq!(Vec::from_iter(cycles(edges)), [("a".into(), "b".into()), ("b".into(), "a".into())]);
}
