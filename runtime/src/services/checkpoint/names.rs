//! What stands for a program's declarations in a checkpoint, so that another build can read it.
//!
//! A declaration is found by its path in the `.ci` files, as in `module::namespace::Chare::entry`.
//! Version 1 of the format has only bare names, which several declarations may share.

use charmeuse_memory::short_name;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::error::NameError;
use crate::chare::entry::any_message::AnyEntry;
use crate::chare::program::registry::{DeclaredChare, Registry};
use crate::chare::readonly::ReadonlyCodec;
use crate::chare::sdag::outline::Outline;
use crate::chare::sdag::translation::Translation;
use crate::encoding::type_hash::TypeHash;
use crate::scheduler::MethodInfo;

/// What a saved name stands for in this program.
pub(super) type Resolved<T> = Result<T, NameError>;

/// A declaration's path, and then the pieces that tell it from others with that path, in the order that they
/// are tried.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DeclarationName(pub(super) Vec<String>);

/// A type of chare as a checkpoint names it, with what must not have changed for it to be read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ChareName {
    pub(super) name: DeclarationName,
    /// The chare's kind, and the rank of its index.
    pub(super) kind: String,
    pub(super) sdag: SavedSdag,
}

/// What a checkpoint says of the SDAG of a type of chare.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum SavedSdag {
    Outline(Outline),
    /// Versions 1 to 4 of the format list the steps, which must not change while such a chare is saved.
    Steps(String),
}

/// The names of a program's declarations. Each list is in the order of the registry.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Names {
    pub(super) module: String,
    pub(super) chares: Vec<ChareName>,
    pub(super) entries: Vec<DeclarationName>,
    pub(super) readonlies: Vec<DeclarationName>,
}

/// What a saved type of chare is in this program.
pub(super) struct ResolvedChare {
    /// The type's place among the registry's chares.
    pub(super) declared: usize,
    /// The type's place among the registry's migratable ones, or why no chare of it can be read.
    pub(super) vtable: Resolved<usize>,
    /// This is present if the checkpoint has outlines.
    pub(super) sdag: Option<Translation>,
}

/// What saved [`Names`] are in this program, by their old places. An error counts only if the
/// checkpoint refers to that name.
pub(super) struct ResolvedNames {
    pub(super) chares: Vec<Resolved<ResolvedChare>>,
    pub(super) entries: Vec<Resolved<u32>>,
    /// `None` for a readonly that the program no longer has.
    pub(super) readonlies: Vec<Resolved<Option<usize>>>,
}

/// Where each of the `old` declarations is among the `new`, or `None` if it is gone. A name is found by as few of
/// its pieces as single it out in both. `what` says what they declare.
fn find<'a>(
    what: &'static str,
    [old, new]: [impl Iterator<Item = &'a DeclarationName> + Clone; 2],
) -> impl Iterator<Item = Resolved<Option<usize>>> {
    let [olds, news] = [old.clone(), new].map(|names| {
        let mut groups = FxHashMap::<&[String], Vec<usize>>::default();
        for (place, DeclarationName(pieces)) in names.enumerate() {
            (1..=pieces.len())
                .for_each(|len| groups.entry(&pieces[..len]).or_default().push(place));
        }
        groups
    });
    old.map(move |name @ DeclarationName(pieces)| {
        let settle = |pieces| match (&olds[pieces][..], news.get(pieces).map(Vec::as_slice)) {
            ([_], Some(&[place])) => Some(Some(place)),
            (_, None) => Some(None),
            _ => None,
        };
        let found = (1..=pieces.len()).find_map(|len| settle(&pieces[..len]));
        found.ok_or_else(|| NameError::Ambiguous {
            what,
            path: name.path(),
            is_bare: pieces.len() == 1,
        })
    })
}

/// The path of a declaration that has been generated in the Rust module `module`, from its `.ci` module on.
fn path(registry: &Registry, module: &str, name: &str) -> String {
    let is_within = |root: &&&str| {
        module.strip_prefix(**root).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
    };
    let root = registry.modules.iter().filter(is_within).max_by_key(|root| root.len());
    let start = root.unwrap_or(&module).rfind(':').map_or(0, |colon| colon + 1);
    format!("{}::{name}", &module[start..])
}

/// The arguments of a template's instance, in their brackets, from the name of a Rust type.
fn arguments(type_name: &str) -> String {
    type_name.find('<').map(|start| short_name(&type_name[start..])).unwrap_or_default()
}

pub(super) fn chare_path(registry: &Registry, chare: &DeclaredChare) -> String {
    path(registry, chare.module, chare.name) + &arguments(chare.type_name)
}

/// How an error names a readonly.
pub(super) fn readonly(registry: &Registry, codec: &ReadonlyCodec) -> String {
    format!("the readonly `{}`", path(registry, codec.module, codec.name))
}

pub(super) fn kind_of(chare: &DeclaredChare) -> String {
    format!("{} {}", chare.kind.keyword(), chare.rank)
}

/// The outline of a type's SDAG. It is empty if the type has none, or cannot be saved.
fn outline(registry: &Registry, chare: TypeHash) -> Outline {
    let id_of = |info: &MethodInfo| {
        let is_it = |it: &AnyEntry| (it.chare)() == chare && it.info.name == info.name;
        registry.entries.iter().position(is_it).expect("a chare is registered with its entries")
            as u32
    };
    let sdag = registry.vtable(chare).and_then(|it| it.sdag);
    sdag.map(|it| Outline::of(it.script, id_of)).unwrap_or_default()
}

impl DeclarationName {
    fn path(&self) -> String {
        self.0.first().cloned().unwrap_or_default()
    }
}

impl Names {
    /// The names of all that `registry` declares.
    pub(super) fn of(registry: &Registry) -> Self {
        let declared =
            FxHashMap::<TypeHash, _>::from_iter(registry.chares.iter().map(|it| (it.chare, it)));
        let chare = |chare: &DeclaredChare| ChareName {
            name: DeclarationName(vec![chare_path(registry, chare), chare.type_name.into()]),
            kind: kind_of(chare),
            sdag: SavedSdag::Outline(outline(registry, chare.chare)),
        };
        let entry = |entry: &AnyEntry| {
            let (info, marker) = (entry.info, (entry.marker_name)());
            let owner = declared.get(&(entry.chare)());
            let owner = owner.map_or(info.chare.into(), |it| path(registry, it.module, it.name));
            let elements =
                String::from_iter(info.buffers().map(|it| format!(" [{}]", it.element.name())));
            let signature = short_name(&format!("{}{elements}", (entry.params_name)()));
            // An overload's suffix is left out. Only the first overload lacks one, and which is first may
            // change.
            let name = info.name.split_once('(').map_or(info.name, |(name, _)| name);
            let path = format!("{owner}::{name}{}", arguments(marker));
            DeclarationName(vec![path, signature, marker.into()])
        };
        let readonly = |it: &ReadonlyCodec| {
            DeclarationName(vec![path(registry, it.module, it.name), it.module.into()])
        };
        Self {
            module: registry.main_module.into(),
            chares: registry.chares.iter().map(chare).collect(),
            entries: registry.entries.iter().map(entry).collect(),
            readonlies: registry.readonlies.iter().map(readonly).collect(),
        }
    }

    /// Finds these saved names in `new`, which has this program's names in the same version of the format.
    pub(super) fn resolve(&self, new: &Self, registry: &Registry) -> Resolved<ResolvedNames> {
        if self.module != new.module {
            let (saved, this) = (self.module.clone(), new.module.clone());
            return Err(NameError::OtherProgram { saved, this });
        }
        let entry = |(found, old): (Resolved<Option<usize>>, &DeclarationName)| {
            found?.map(|place| place as u32).ok_or_else(|| NameError::NoEntry(old.path()))
        };
        let entries = find("entry", [self, new].map(|it| it.entries.iter()));
        let entries = Vec::from_iter(entries.zip(&self.entries).map(entry));
        let chare = |(found, old): (Resolved<Option<usize>>, &ChareName)| {
            let missing = || NameError::NoChare(old.name.path());
            let declared = found?.ok_or_else(missing)?;
            if new.chares[declared].kind != old.kind {
                let (saved, this) = (old.kind.clone(), new.chares[declared].kind.clone());
                return Err(NameError::KindChanged { chare: old.name.path(), saved, this });
            }
            let chare = registry.chares[declared].chare;
            let mut vtable =
                registry.migratable.iter().position(|it| it.chare == chare).ok_or_else(missing);
            let sdag = match (&old.sdag, &new.chares[declared].sdag) {
                (SavedSdag::Outline(saved), SavedSdag::Outline(this)) => {
                    let script = registry.vtable(chare).and_then(|it| Some(it.sdag?.script));
                    let new_id = |id| entries.get(id as usize)?.as_ref().ok().copied();
                    Some(Translation::new([saved, this], script, new_id))
                }
                (SavedSdag::Steps(saved), SavedSdag::Steps(this)) if saved == this => None,
                _ => {
                    vtable = vtable.and(Err(NameError::SdagChanged(old.name.path())));
                    None
                }
            };
            Ok(ResolvedChare { declared, vtable, sdag })
        };
        let chares = find("chare", [self, new].map(|it| it.chares.iter().map(|chare| &chare.name)));
        Ok(ResolvedNames {
            chares: chares.zip(&self.chares).map(chare).collect(),
            entries,
            readonlies: find("readonly", [self, new].map(|it| it.readonlies.iter())).collect(),
        })
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn found(old: &str, new: &str) -> String {
        let name = |text: &str| DeclarationName(text.split('/').map(String::from).collect());
        let [old, new] = [old, new].map(|text| Vec::from_iter(text.split(' ').map(name)));
        let show = |found: Resolved<Option<usize>>| match found {
            Ok(place) => place.map_or("gone".into(), |it| it.to_string()),
            Err(_) => "ambiguous".into(),
        };
        Vec::from_iter(find("entry", [old.iter(), new.iter()]).map(show)).join(" ")
    }

    #[test]
    fn a_name_is_found_by_as_little_as_singles_it_out() {
        let places = found("a/1 b/1 gone/1 b/2 b/3 c/1", "b/2 c/2 a/9 b/1 c/1");
        assert_eq!(places, "2 3 gone 0 gone 4");
    }

    #[test]
    fn equal_names_are_never_paired_by_their_order() {
        assert_eq!(found("a a b c", "a b b c"), "ambiguous ambiguous ambiguous 3");
    }
}
