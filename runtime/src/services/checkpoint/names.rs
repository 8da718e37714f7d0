//! What stands for a program's declarations in a checkpoint, so that another build can read it.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::buffer::short_name;
use crate::model::letter::registry::Registry;
use crate::model::letter::registry::entries::EntryId;
use crate::model::moving::portable::Portable;

/// Each list is in the order of the registry.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Names {
    module: String,
    chares: Vec<String>,
    /// For each of those, what must not change while one is saved.
    shapes: Vec<String>,
    entries: Vec<String>,
    readonlies: Vec<String>,
}

/// What saved [`Names`] are in this program, by their old places.
pub(super) struct Meanings {
    /// Places among the registry's portables, or why there is none.
    pub(super) chares: Vec<Result<usize>>,
    pub(super) entries: Vec<Result<EntryId>>,
    pub(super) readonlies: Vec<Option<usize>>,
}

fn shape(Portable { kind, rank, sdag, .. }: &Portable) -> String {
    format!("{} {rank} {}", kind.keyword(), sdag.map(|it| it.outline()).unwrap_or_default())
}

/// The place in `new` of each of `old`. Equal names pair off in order.
fn places(old: &[String], new: &[String]) -> Vec<Option<usize>> {
    let mut free = FxHashMap::<_, Vec<_>>::default();
    new.iter()
        .enumerate()
        .rev()
        .for_each(|(place, name)| free.entry(name).or_default().push(place));
    old.iter().map(|name| free.get_mut(name)?.pop()).collect()
}

impl Names {
    pub(super) fn of(registry: &Registry) -> Self {
        Self {
            module: registry.main_module.into(),
            chares: registry.portables.iter().map(|it| short_name(it.type_name)).collect(),
            shapes: registry.portables.iter().map(shape).collect(),
            entries: registry
                .entries
                .iter()
                .map(|it| format!("{}::{}", it.info.chare, it.info.name))
                .collect(),
            readonlies: registry.readonlies.iter().map(|it| it.name.into()).collect(),
        }
    }

    pub(super) fn meanings(&self, registry: &Registry) -> Result<Meanings> {
        let new = Self::of(registry);
        if self.module != new.module {
            return Err(format!(
                "it is from another program, `{}`, and this is `{}`",
                self.module, new.module
            ));
        }
        let chare = |((place, name), shape): ((Option<usize>, _), &String)| match place {
            Some(place) if new.shapes[place] == *shape => Ok(place),
            Some(_) => {
                Err(format!("the kind, index or SDAG of `{name}` has changed since it was saved"))
            }
            None => Err(format!(
                "it has a `{name}`, and the program has no `Migratable` chare of that name"
            )),
        };
        let ids =
            Vec::from_iter(registry.entries.iter().map(|entry| registry.entries.id_of(entry)));
        let entry = |(place, name): (Option<usize>, &String)| {
            place.map(|it| ids[it]).ok_or_else(|| name.clone())
        };
        let chares = places(&self.chares, &new.chares).into_iter().zip(&self.chares);
        Ok(Meanings {
            chares: chares.zip(&self.shapes).map(chare).collect(),
            entries: places(&self.entries, &new.entries)
                .into_iter()
                .zip(&self.entries)
                .map(entry)
                .collect(),
            readonlies: places(&self.readonlies, &new.readonlies),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_found_wherever_they_have_gone_and_overloads_in_order() {
        let names = |text: &str| Vec::from_iter(text.split(' ').map(String::from));
        let places = super::places(&names("a b gone b b"), &names("b new a b"));
        assert_eq!(places, [Some(2), Some(0), None, Some(3), None]);
    }
}
