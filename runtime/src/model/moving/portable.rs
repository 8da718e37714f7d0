//! [`Portable`]: a [`Migratable`] type as a value, and how the registry learns of one.

use std::marker::PhantomData;
use std::rc::Rc;

use super::tape::{Reader, Tape};
use super::{Migratable, Restart};
use crate::matching::PrivateTags;
use crate::model::chare::lodging::{Access, Lodging, SharedBranch};
use crate::model::chare::{Chare, Cx, Kind, Seat, Tenant};
use crate::model::letter::registry::Registry;
use crate::model::letter::type_hash::TypeHash;
use crate::model::pe::Pe;
use crate::model::place::index::{ArrayIndex, show_index};
use crate::model::sdag::SdagCodec;
use crate::model::sdag::script::Scripted;
use crate::scheduler::{Code, MethodInfo};

pub(crate) const NOT_MIGRATABLE: &str = "its type does not implement `Migratable`, or as a template not for all that its `.ci` file allows";

#[derive(Clone, Copy)]
pub(crate) enum Hook<'a> {
    Leaving,
    Arrived,
    Resume,
    Restarted(&'a Restart),
}

/// Gives another PE of the process its share of a nodegroup's branch.
pub(crate) type Sharer = Box<dyn FnOnce(Seat) -> Rc<dyn Tenant> + Send>;

type Loaded = Result<Rc<dyn Tenant>, String>;

pub(crate) struct Portable {
    pub(crate) chare: TypeHash,
    pub(crate) kind: Kind,
    pub(crate) uses_at_sync: bool,
    /// What its hooks are reported as.
    pub(crate) info: &'static MethodInfo,
    pub(crate) save_index: fn(Code, &mut Tape<'_>) -> Result<(), String>,
    pub(crate) check_index: fn(Code, &mut Reader<'_>) -> Result<(), String>,
    pub(super) save: fn(&Pe, &dyn Tenant, &mut Tape<'_>) -> Result<(), String>,
    pub(super) load: fn(Seat, &mut Reader<'_>) -> Loaded,
    /// Has the first tenant's chare absorb the second's.
    pub(crate) absorb: fn(&Pe, &dyn Tenant, &dyn Tenant),
    pub(crate) run: fn(&Pe, &dyn Tenant, Hook<'_>),
    pub(crate) sdag: Option<SdagCodec>,
    /// For a nodegroup, shares a branch that has been loaded.
    pub(crate) share: Option<fn(&dyn Tenant) -> Sharer>,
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
        }
    }
}

fn save<C: Migratable>(pe: &Pe, tenant: &dyn Tenant, tape: &mut Tape<'_>) -> Result<(), String> {
    let lodging = &Cx::<C>::known(tenant).lodging;
    let chare = lodging.borrow(pe).ok_or("it was borrowed by `cx.local`, and never given back")?;
    let saved = tape.put(chare.get());
    lodging.put_back(pe, chare);
    saved
}

fn load<C: Migratable>(seat: Seat, reader: &mut Reader<'_>) -> Loaded {
    let lodging = match (&seat.tags, reader.take::<C>()?) {
        (PrivateTags::Branch(_), branch) => Lodging::Branch(Box::new(SharedBranch::new(branch))),
        (_, chare) => Lodging::Own(Some(Box::new(chare)).into()),
    };
    Ok(Rc::new(Cx { seat, lodging }))
}

fn enter<C: Migratable>(pe: &Pe, tenant: &dyn Tenant, hook: impl FnOnce(&mut C, &Cx<C>)) {
    let cx = Cx::<C>::known(tenant);
    let Some(mut chare) = cx.lodging.take(pe, Access::Exclusive) else {
        return cx.seat.fail(pe, "the chare was borrowed by `cx.local`, and never given back");
    };
    cx.seat.run(pe, info::<C>(), || {
        hook(chare.this().exclusive(), cx);
        Ok(())
    });
    cx.release(pe, chare);
}

fn run<C: Migratable>(pe: &Pe, tenant: &dyn Tenant, hook: Hook<'_>) {
    enter::<C>(pe, tenant, |chare, cx| match hook {
        Hook::Leaving => chare.leaving(cx),
        Hook::Arrived => chare.arrived(cx),
        Hook::Resume => chare.resume_from_sync(cx),
        Hook::Restarted(restart) => chare.restarted(cx, restart),
    });
}

fn absorb<C: Migratable>(pe: &Pe, tenant: &dyn Tenant, other: &dyn Tenant) {
    let other = Cx::<C>::known(other).lodging.empty();
    enter::<C>(pe, tenant, |chare, _| other.into_iter().for_each(|other| chare.absorb(other)));
}

fn share<C: Migratable + Send + Sync>(tenant: &dyn Tenant) -> Sharer {
    let Lodging::Branch(branch) = &Cx::<C>::known(tenant).lodging else {
        unreachable!("see `load`")
    };
    let branch = branch.clone();
    Box::new(|seat| Rc::new(Cx { seat, lodging: Lodging::Branch(branch) }))
}

/// Registers what `C` can do. Where the bounds of one of these methods fail, a call finds that of
/// [`Unable`] instead, so a chare that needs no serde has none.
pub struct Probe<C>(pub PhantomData<C>);

#[expect(missing_docs, reason = "see the type")]
impl<C: Migratable> Probe<C> {
    pub fn add(&self, registry: &mut Registry) {
        registry.add_portable(Portable {
            chare: TypeHash::of::<C>(),
            kind: C::KIND,
            uses_at_sync: C::USES_AT_SYNC && C::KIND == Kind::Array,
            info: info::<C>(),
            save_index: C::Index::save,
            check_index: C::Index::check_saved,
            save: save::<C>,
            load: load::<C>,
            absorb: absorb::<C>,
            run: run::<C>,
            sdag: None,
            share: None,
        });
    }
}

#[expect(missing_docs, reason = "see the type")]
impl<C: Migratable + Scripted> Probe<C> {
    pub fn add_script(&self, registry: &mut Registry) {
        registry.portable_mut(TypeHash::of::<C>()).sdag = Some(SdagCodec::of::<C>());
    }
}

#[expect(missing_docs, reason = "see the type")]
impl<C: Migratable + Send + Sync> Probe<C> {
    pub fn add_sharing(&self, registry: &mut Registry) {
        registry.portable_mut(TypeHash::of::<C>()).share = Some(share::<C>);
    }
}

#[expect(missing_docs, reason = "see the type")]
impl<C: Chare<Index: Ord>> Probe<C> {
    pub fn add_order(&self, registry: &mut Registry) {
        let compare = |a, b| C::Index::unpack(a).cmp(&C::Index::unpack(b));
        registry.comparers.insert(TypeHash::of::<C::Index>(), compare);
    }
}

/// What a [`Probe`] does for a type that lacks the traits: nothing.
#[expect(missing_docs, reason = "see `Probe`")]
pub trait Unable {
    fn add(&self, _: &mut Registry) {}
    fn add_script(&self, _: &mut Registry) {}
    fn add_sharing(&self, _: &mut Registry) {}
    fn add_order(&self, _: &mut Registry) {}
}

impl<C> Unable for Probe<C> {}

/// Registers a chare, and that it is [`Migratable`] if it is.
#[doc(hidden)]
#[macro_export]
macro_rules! __probe {
    ($registry:ident, $chare:ty) => {{
        #[allow(unused_imports)]
        use $crate::__private::Unable as _;
        let probe = $crate::__private::Probe::<$chare>(::core::marker::PhantomData);
        $registry.chare::<$chare>(::core::module_path!());
        probe.add($registry);
        probe.add_script($registry);
        probe.add_sharing($registry);
        probe.add_order($registry);
    }};
}
