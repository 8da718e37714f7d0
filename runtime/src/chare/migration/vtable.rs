//! [`MigratableVTable`]: a [`Migratable`] type as a value.

use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::{PackContext, PackMode};

use super::migratable::{Migratable, Restart};
use crate::chare::address::index::ArrayIndex;
use crate::chare::object::cell::{Access, ChareCell, SharedBranch};
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::population::{Population, Transits};
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::{NEVER_GIVEN_BACK, Runner};
use crate::chare::object::traits::{Kind, show_index};
use crate::chare::sdag::codec::SdagCodec;
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::encoding::type_hash::TypeHash;
use crate::matching::PrivateTags;
use crate::scheduler::blame::blame_chare;
use crate::scheduler::{MethodInfo, PackedIndex, PeLocal, Scheduler, pe_local};

/// Says why the type of this name has no [`MigratableVTable`].
pub(crate) fn not_migratable(type_name: &str) -> &'static str {
    if type_name.contains('<') {
        "its type is generic, and does not implement `Migratable` for every argument that its `.ci` file allows"
    } else {
        "its type does not implement `Migratable`"
    }
}

/// One of the methods of [`Migratable`].
#[derive(Clone, Copy)]
pub(crate) enum Hook<'a> {
    Leaving,
    Arrived,
    Resume,
    Restarted(&'a Restart),
}

/// Gives another PE of the process its share of a nodegroup's branch.
pub(crate) type Sharer = Box<dyn FnOnce(ChareRecord) -> Rc<dyn AnyChare> + Send>;

type Loaded = Result<Rc<dyn AnyChare>, PackError>;

/// The functions that pack, unpack and call the hooks of one [`Migratable`] type.
pub(crate) struct MigratableVTable {
    pub(crate) chare: TypeHash,
    pub(crate) kind: Kind,
    pub(crate) uses_at_sync: bool,
    /// What its hooks are reported as.
    pub(crate) info: &'static MethodInfo,
    pub(crate) save_index: fn(PackedIndex, &mut Packer<'_>) -> Result<(), PackError>,
    pub(crate) check_index: fn(PackedIndex, &mut Unpacker<'_>) -> Result<(), PackError>,
    pub(super) save: fn(&dyn AnyChare, &mut Packer<'_>) -> Result<(), PackError>,
    pub(super) load: fn(ChareRecord, &mut Unpacker<'_>) -> Loaded,
    /// What the chare says of its coordinates, and those of an index.
    pub(crate) coordinates: fn(&dyn AnyChare) -> Option<[f64; 3]>,
    pub(crate) point: fn(PackedIndex) -> Option<[f64; 3]>,
    /// How many bytes the chare serialises to, or as many as it gets to before that fails.
    pub(crate) size: fn(&dyn AnyChare) -> usize,
    /// Has the first chare absorb the second.
    pub(crate) absorb: fn(&dyn AnyChare, &dyn AnyChare),
    pub(crate) run_hook: fn(&dyn AnyChare, Hook<'_>),
    pub(crate) sdag: Option<SdagCodec>,
    /// For a nodegroup, shares a branch that has been loaded.
    pub(crate) share: Option<fn(&dyn AnyChare) -> Sharer>,
}

const fn info<C: Migratable>() -> &'static MethodInfo {
    &const {
        let (name, declared) = ("hook", "impl Migratable");
        MethodInfo {
            chare: C::NAME,
            name,
            declared,
            index: show_index::<C>,
            views: &[],
            posts: &[],
            is_traced: true,
        }
    }
}

fn save<C: Migratable>(chare: &dyn AnyChare, packer: &mut Packer<'_>) -> Result<(), PackError> {
    inspect(chare, "serialised", |value: &C| chare.record().as_in_serde(|| packer.put(value)))
        .ok_or("it was borrowed by `cx.local`, and never given back")?
}

fn coordinates<C: Migratable>(chare: &dyn AnyChare) -> Option<[f64; 3]> {
    inspect(chare, "asked for its coordinates", |chare: &C| {
        let point = Migratable::coordinates(chare)?;
        assert!(point.iter().all(|it| it.is_finite()), "{point:?} is not finite");
        Some(point)
    })?
}

fn size<C: Migratable>(chare: &dyn AnyChare) -> usize {
    let mut bytes = 0;
    let mut count = |more: &[u8]| bytes += more.len();
    let mut packer = Packer::spilling(&mut count);
    // In this mode, buffers are written out and stay where they are.
    _ = PackContext::new(PackMode::Checkpoint).pack(|| save::<C>(chare, &mut packer));
    let unspilled = packer.bytes.len();
    bytes + unspilled
}

/// Lends `work` a chare outside its methods, unless it is in use.
fn inspect<C: Migratable, T>(
    chare: &dyn AnyChare,
    doing: &str,
    work: impl FnOnce(&C) -> T,
) -> Option<T> {
    let (site, cell) = (chare.record().site(), &Cx::<C>::known(chare).cell);
    let chare = cell.borrow()?;
    let value = blame_chare(site, doing, || work(chare.get()));
    cell.put_back(chare);
    Some(value)
}

fn load<C: Migratable>(record: ChareRecord, unpacker: &mut Unpacker<'_>) -> Loaded {
    let value =
        blame_chare(record.site(), "deserialised", || record.as_in_serde(|| unpacker.take::<C>()))?;
    let cell = match (&record.tags, value) {
        (PrivateTags::Branch(_), branch) => ChareCell::Branch(Box::new(SharedBranch::new(branch))),
        (_, chare) => ChareCell::Own(Some(Box::new(chare)).into()),
    };
    Ok(Rc::new(Cx { record, cell }))
}

fn enter<C: Migratable>(chare: &dyn AnyChare, hook: impl FnOnce(&mut C, &Cx<C>)) {
    let cx = Cx::<C>::known(chare);
    let Some(mut chare) = cx.cell.take(Access::Exclusive) else {
        return Scheduler::with(|it| it.fail_at(cx.record.site(), NEVER_GIVEN_BACK));
    };
    let run = || {
        hook(chare.this().exclusive(), cx);
        Ok(())
    };
    Runner::with(|runner| runner.run(&cx.record, info::<C>(), run));
    cx.release(chare);
}

fn run_hook<C: Migratable>(chare: &dyn AnyChare, hook: Hook<'_>) {
    enter::<C>(chare, |chare, cx| match hook {
        Hook::Leaving => chare.leaving(cx),
        Hook::Arrived => chare.arrived(cx),
        Hook::Resume => chare.resume_from_sync(cx),
        Hook::Restarted(restart) => chare.restarted(cx, restart),
    });
}

fn absorb<C: Migratable>(chare: &dyn AnyChare, other: &dyn AnyChare) {
    let other = Cx::<C>::known(other).cell.empty();
    enter::<C>(chare, |chare, _| other.into_iter().for_each(|other| chare.absorb(other)));
}

/// Shares a nodegroup's branch that has been loaded.
pub(crate) fn share<C: Migratable + Send + Sync>(chare: &dyn AnyChare) -> Sharer {
    let ChareCell::Branch(branch) = &Cx::<C>::known(chare).cell else { unreachable!("see `load`") };
    let branch = branch.clone();
    Box::new(|record| Rc::new(Cx { record, cell: ChareCell::Branch(branch) }))
}

impl MigratableVTable {
    /// The codec of a chare's SDAG state, if it has any. Using the codec on another chare would allocate that state.
    pub(crate) fn sdag_in(&self, record: &ChareRecord) -> Option<SdagCodec> {
        self.sdag.filter(|_| record.sdag().is_some())
    }

    pub(crate) fn of<C: Migratable>() -> Self {
        Self {
            chare: TypeHash::of::<C>(),
            kind: C::KIND,
            uses_at_sync: C::USES_AT_SYNC && C::KIND == Kind::Array,
            info: info::<C>(),
            save_index: C::Index::save,
            check_index: C::Index::check_saved,
            save: save::<C>,
            load: load::<C>,
            coordinates: coordinates::<C>,
            point: C::Index::point,
            size: size::<C>,
            absorb: absorb::<C>,
            run_hook: run_hook::<C>,
            sdag: None,
            share: None,
        }
    }
}

/// One end of an element's way to a PE, by a migration or by its insertion.
#[derive(Clone, Copy)]
pub(crate) enum Transit {
    Begun,
    Ended,
}

/// The part of a PE that has the table of each [`Migratable`] type in the program.
pub(crate) struct MigratableTypes(pub(crate) Arc<Vec<MigratableVTable>>);

pe_local!(MigratableTypes);

impl MigratableTypes {
    pub(crate) fn get(&self, chare: TypeHash) -> Option<&MigratableVTable> {
        self.0.iter().find(|vtable| vtable.chare == chare)
    }

    /// The table of a chare that is known to be [`Migratable`].
    pub(crate) fn of(&self, chare: &dyn AnyChare) -> &MigratableVTable {
        self.get(chare.type_hash()).expect("only such a type gets this far")
    }

    /// Counts a transit for the balancer, if elements of this type use `at_sync`.
    pub(crate) fn count_transit(&self, population: &Population, chare: TypeHash, transit: Transit) {
        if self.get(chare).is_some_and(|it| it.uses_at_sync) {
            population.transits.update(|Transits { begun, ended }| match transit {
                Transit::Begun => Transits { begun: begun + 1, ended },
                Transit::Ended => Transits { begun, ended: ended + 1 },
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::any::type_name;

    use super::not_migratable;

    #[test]
    fn only_a_generic_type_is_told_of_its_arguments() {
        assert_eq!(
            not_migratable(type_name::<String>()),
            "its type does not implement `Migratable`"
        );
        assert!(not_migratable(type_name::<Vec<u8>>()).contains("for every argument"));
    }
}
