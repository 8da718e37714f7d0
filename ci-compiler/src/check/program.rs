//! An index of the chares, messages and namespaces in sight, searched as C++ would.

use std::collections::{HashMap, HashSet};
use std::ops::Index;

use proc_macro2::Ident;

use super::claims::{self, Claims};
use super::imports::{ModuleId, Modules};
use super::unique;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::names;
use crate::syntax::tree::{Chare, Declaration, Generic, Message, Name, Path};

/// Every search goes through all that `using namespace` names.
const MAX_USED: usize = 64;

/// Where a declaration stands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    pub module: ModuleId,
    pub namespace: &'a [String],
}

impl Place<'_> {
    /// This place, and then each one around it.
    fn outwards(self) -> impl Iterator<Item = Self> {
        let lens = (0..=self.namespace.len()).rev();
        lens.map(move |len| Self { namespace: &self.namespace[..len], ..self })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ItemId(usize);

/// A chare or a message.
pub struct Item<'a> {
    pub place: Place<'a>,
    pub written: &'a Name,
    /// Of the user's struct.
    pub name: Ident,
    pub generics: &'a [Generic],
    pub chare: Option<&'a Chare>,
}

/// What a search comes to.
pub enum Found {
    Item(ItemId),
    /// It is in a module that the searcher's does not import.
    Unimported(ItemId),
    Ambiguous(ItemId, ItemId),
}

#[derive(Default)]
struct Usings<'a> {
    /// By their last segments.
    names: HashMap<&'a str, &'a Path>,
    namespaces: Vec<&'a Path>,
}

impl<'a> Usings<'a> {
    fn add_namespace(&mut self, path: &'a Path) -> Result<(), Diagnostic> {
        if self.namespaces.iter().any(|known| known.segments == path.segments) {
            return Ok(());
        }
        if self.namespaces.len() == MAX_USED {
            return Err(Diagnostic::error(
                path.span,
                format!("more than {MAX_USED} namespaces are used here"),
            ));
        }
        self.namespaces.push(path);
        Ok(())
    }
}

pub struct Program<'a> {
    pub modules: Modules<'a>,
    items: Vec<Item<'a>>,
    own: HashMap<(Place<'a>, &'a str), ItemId>,
    by_path: HashMap<(&'a [String], &'a str), Vec<ItemId>>,
    /// The last segment of every item's name, which settles most searches at once.
    names: HashSet<&'a str>,
    namespaces: HashSet<&'a [String]>,
    usings: HashMap<Place<'a>, Usings<'a>>,
    forwards: HashSet<&'a str>,
    /// The Rust names of the items outside all namespaces.
    outermost: HashSet<Ident>,
}

impl<'a> Program<'a> {
    pub fn new(modules: Modules<'a>, diagnostics: &mut Diagnostics) -> Self {
        let declarations = modules.iter().flat_map(|(module, tree)| {
            tree.declarations.iter().map(move |(namespace, it)| (Place { module, namespace }, it))
        });
        let declarations: Vec<_> = declarations.collect();
        let mut program = Self {
            modules,
            items: Vec::new(),
            own: HashMap::new(),
            by_path: HashMap::new(),
            names: HashSet::new(),
            namespaces: HashSet::new(),
            usings: HashMap::new(),
            forwards: HashSet::new(),
            outermost: HashSet::new(),
        };
        let mut claims = HashMap::<_, Claims>::new();
        let mut chares = Vec::new();
        for (place, declaration) in declarations {
            program.namespaces.extend(place.outwards().map(|place| place.namespace));
            match declaration {
                Declaration::Chare(chare) => {
                    chares.push((place, chare, names::chare(&chare.name.text)))
                }
                Declaration::Message(Message { name: written, generics, .. }) => {
                    let name = names::escaped(&written.text);
                    claims.entry(place).or_default().claim_type(&name);
                    program.add(Item { place, written, name, generics, chare: None });
                }
                Declaration::Forward(name) => _ = program.forwards.insert(name),
                Declaration::Using(path) => {
                    program.usings.entry(place).or_default().names.insert(path.split().1, path);
                }
                Declaration::UsingNamespace(path) => {
                    diagnostics
                        .report(program.usings.entry(place).or_default().add_namespace(path));
                }
                _ => {}
            }
        }

        // A name that is spelt as Rust spells it keeps that spelling.
        chares.sort_by_key(|(_, chare, wanted)| *wanted != chare.name.text);
        for (place, chare, wanted) in chares {
            let (written, generics) = (&chare.name, &chare.generics);
            let name = claims.entry(place).or_default().claim_type(&wanted);
            let renamed = claims::renamed(written, &wanted, &name);
            let earlier = program.add(Item { place, written, name, generics, chare: Some(chare) });
            let twice =
                earlier.map(|it| unique::twice("the name", written, program[it].written.span));
            diagnostics.extend(twice.or(renamed));
        }
        program
    }

    /// Returns the item that has the name already, if one has.
    fn add(&mut self, item: Item<'a>) -> Option<ItemId> {
        let (id, name) = (ItemId(self.items.len()), item.written.text.as_str());
        if let Some(earlier) = self.own.get(&(item.place, name)) {
            return Some(*earlier);
        }
        self.own.insert((item.place, name), id);
        self.by_path.entry((item.place.namespace, name)).or_default().push(id);
        self.names.insert(name);
        self.outermost.extend(item.place.namespace.is_empty().then(|| item.name.clone()));
        self.items.push(item);
        None
    }

    /// The item that a declaration made, unless it was the second of its name.
    pub fn declared(&self, place: Place, name: &Name) -> Option<ItemId> {
        let id = *self.own.get(&(place, name.text.as_str()))?;
        std::ptr::eq(self[id].written, name).then_some(id)
    }

    /// A module stands beside the user's structs and modules, and in Rust cannot share a name with one.
    pub fn module_name(&self, name: &str) -> String {
        let is_taken = self.outermost.contains(&names::escaped(name))
            || self.namespaces.contains(&[name.to_owned()][..]);
        if is_taken { names::displaced_module(name) } else { name.to_owned() }
    }

    pub fn chare_names(&self) -> impl Iterator<Item = &'a str> {
        self.items.iter().filter_map(|item| Some(item.chare?.name.text.as_str()))
    }

    /// Whether `chare X;` or `extern` has promised that the chare exists.
    pub fn is_forward(&self, name: &str) -> bool {
        self.forwards.contains(name)
    }

    /// What `path` stands for, where a `using` declaration has brought in its first segment.
    pub fn expand(&self, from: Place, path: &Path) -> Option<Path> {
        let first = path.segments[0].as_str();
        let mut places = from.outwards().filter(|_| !path.is_global);
        let used = places.find_map(|place| self.usings.get(&place)?.names.get(first))?;
        let segments = used.segments.iter().chain(&path.segments[1..]).cloned().collect();
        Some(Path { span: path.span, is_global: used.is_global, segments })
    }

    /// Each `using namespace` that holds at `from`, with where it stands.
    pub fn used(&self, from: Place<'a>) -> Vec<(Place<'a>, &'a Path)> {
        let usings = from.outwards().filter_map(|place| Some((place, self.usings.get(&place)?)));
        usings
            .flat_map(|(place, it)| it.namespaces.iter().map(move |&path| (place, path)))
            .collect()
    }

    /// The namespaces that a path written at `from` can begin in, in order of preference.
    fn starts(&self, from: Place, is_global: bool) -> Vec<Vec<String>> {
        if is_global {
            return vec![Vec::new()];
        }
        let mut starts = Vec::new();
        for place in from.outwards() {
            starts.push(place.namespace.to_vec());
            let used = self.usings.get(&place).into_iter().flat_map(|it| &it.namespaces);
            starts.extend(used.filter_map(|used| {
                let mut around =
                    place.outwards().filter(|it| !used.is_global || it.namespace.is_empty());
                around.find_map(|it| self.namespace([it.namespace, &used.segments].concat()))
            }));
        }
        starts
    }

    fn namespace(&self, path: Vec<String>) -> Option<Vec<String>> {
        self.namespaces.contains(&path[..]).then_some(path)
    }

    /// The namespace around the one that `path` begins with, if a `.ci` file declares that.
    pub fn anchor(&self, from: Place, path: &Path) -> Option<Vec<String>> {
        let first = path.split().0.get(..1)?;
        let mut starts = self.starts(from, path.is_global).into_iter();
        starts.find(|start| self.namespace([start, first].concat()).is_some())
    }

    /// Searches for `name`, qualified as `path` is.
    pub fn find(&self, from: Place, path: &Path, name: &str) -> Option<Found> {
        if !self.names.contains(name) {
            return None;
        }
        self.starts(from, path.is_global).into_iter().find_map(|start| {
            let namespace = &[&start, path.split().0].concat();
            if let Some(own) = self.own.get(&(Place { namespace, ..from }, name)) {
                return Some(Found::Item(*own));
            }
            let all = self.by_path.get(&(&namespace[..], name))?;
            let among = |is_imported: fn(&Modules<'a>, ModuleId, ModuleId) -> bool| {
                let mut imported = all
                    .iter()
                    .filter(|&&it| is_imported(&self.modules, from.module, self[it].place.module));
                let first = *imported.next()?;
                Some(imported.next().map_or(Found::Item(first), |&it| Found::Ambiguous(first, it)))
            };
            let imported = among(Modules::imports_directly).or_else(|| among(Modules::imports));
            Some(imported.unwrap_or(Found::Unimported(all[0])))
        })
    }
}

impl<'a> Index<ItemId> for Program<'a> {
    type Output = Item<'a>;

    fn index(&self, id: ItemId) -> &Item<'a> {
        &self.items[id.0]
    }
}
