//! What generated code tells the registry. Two modules can instantiate one template, so to add a
//! constructor or an entry again changes nothing.

use std::any::TypeId;

use super::entries::Invoker;
use super::{DeclaredChare, Registry};
use crate::model::call::any_message::{AnyEntry, Inheritable};
use crate::model::call::batch::Batch;
use crate::model::call::invoke::{self, Call};
use crate::model::call::method::{CallbackEntry, Constructor, Entry, Message, Param, Payloads};
use crate::model::chare::{Chare, MainChare, Result};
use crate::model::collective::broadcast::Spread;
use crate::model::create::collection::{Build, BuildBranch};
use crate::model::create::insert::Insert;
use crate::model::create::singleton::Sow;
use crate::model::init::{Init, Initialiser};
use crate::model::letter::options::Options;
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::type_hash::TypeHash;
use crate::model::place::address::Target;
use crate::model::place::index::ArrayIndex;
use crate::model::readonly::Variable;
use crate::model::start::Main;

impl Registry {
    /// Whether the module at `path` is new, and so has to register its declarations.
    pub fn module(&mut self, path: &'static str) -> bool {
        if self.modules.is_empty() {
            self.main_module = path.rsplit(':').next().unwrap_or(path);
        }
        self.modules.insert(path)
    }

    /// The same for the instance of a template that `Marker` stands for.
    pub fn is_new<Marker: 'static>(&mut self) -> bool {
        self.markers.insert(TypeId::of::<Marker>())
    }

    /// Adds a type of chare, whose declaration has been generated in the Rust module `module`.
    pub fn chare<C: Chare>(&mut self, module: &'static str) {
        let (chare, type_name) = (TypeHash::of::<C>(), std::any::type_name::<C>());
        if self.chares.iter().all(|it| it.chare != chare) {
            let (name, kind, rank) = (C::NAME, C::KIND, C::Index::RANK);
            self.chares.push(DeclaredChare { chare, module, name, type_name, kind, rank });
        }
    }

    /// Adds a readonly.
    pub fn readonly<T: Param + Sync>(&mut self, readonly: &'static impl AsRef<Variable<T>>) {
        self.readonlies.push(readonly.as_ref().codec());
    }

    /// Adds an `initnode` function.
    pub fn init_node(&mut self, name: &'static str, run: fn(&Init) -> Result<()>) {
        self.node_inits.push(Initialiser { name, run });
    }

    /// Adds an `initproc` function.
    pub fn init_proc(&mut self, name: &'static str, run: fn(&Init) -> Result<()>) {
        self.pe_inits.push(Initialiser { name, run });
    }

    /// Adds a main chare, which every job of this program constructs.
    pub fn main_chare<M: MainChare>(&mut self) {
        self.main_chares.push(Main::of::<M>());
    }

    /// Adds a constructor of a singleton.
    pub fn chare_constructor<K: Constructor>(&mut self) {
        self.constructor::<K, Sow>();
    }

    /// Adds a constructor of an array.
    pub fn array_constructor<K: Constructor>(&mut self) {
        self.group_constructor::<K>();
        self.constructor::<K, Insert>();
    }

    /// Adds a constructor of a group.
    pub fn group_constructor<K: Constructor>(&mut self) {
        self.constructor::<K, Spread<Build>>();
    }

    /// Adds a constructor of a nodegroup.
    pub fn node_constructor<K: Constructor<Chare: Send + Sync>>(&mut self) {
        self.constructor::<K, Spread<BuildBranch>>();
    }

    fn constructor<K: Constructor, P: Purpose<Message<K>>>(&mut self) {
        self.creatable.extend([TypeHash::of::<K::Chare>(), TypeHash::of::<K>()]);
        self.letter::<Parcel<P, Message<K>>>();
    }

    /// Adds an entry.
    pub fn entry<E: Entry>(&mut self) {
        self.add_entry(AnyEntry::of::<E>());
        // As in `send_to_one`, this keeps rustc away from what is not used.
        let add_letters: fn(&mut Self) =
            const { if invoke::keeps_type::<E>() { Self::typed_letters::<E> } else { |_| {} } };
        add_letters(self);
    }

    fn add_entry(&mut self, entry: &'static AnyEntry) {
        self.creatable.insert((entry.chare)());
        self.entries.add(entry);
    }

    fn typed_letters<E: Entry>(&mut self) {
        self.letter::<Call<E>>();
        if const { E::MANNER.batch.is_some() } {
            self.letter::<Batch<E>>();
        }
    }

    /// Adds an entry that can be a callback.
    pub fn callback_entry<E: CallbackEntry>(&mut self) {
        self.entry::<E>();
        let invoker: Invoker<E::Value> = call_back::<E>;
        self.entries.add_invoker(AnyEntry::of::<E>(), Box::new(invoker));
    }

    /// Has a call of entry `name` through the base's proxy `P` run as `D`, when it finds a chare of
    /// the derived type.
    pub fn inherit<P: 'static, D: Entry>(&mut self, name: &'static str) {
        self.entries.add_heir(Inheritable::new::<P, D>(name), AnyEntry::of::<D>());
    }
}

fn call_back<E: CallbackEntry>(target: Target, options: Options, value: E::Value) {
    let (views, posts) = (Payloads::empty(), Payloads::empty());
    invoke::send_to::<E>(target, options, Message { params: E::params(value), views, posts });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::letter::wire::Receipt;

    #[test]
    fn a_letter_keeps_its_number() {
        let mut registry = Registry::new(|_| {});
        let before = (registry.ids[&std::any::TypeId::of::<Receipt>()], registry.handlers.len());
        registry.letter::<Receipt>();
        assert_eq!(
            (registry.ids[&std::any::TypeId::of::<Receipt>()], registry.handlers.len()),
            before
        );
    }

    #[test]
    fn each_instance_of_a_template_is_new_once() {
        let mut registry = Registry::new(|_| {});
        let were_new = [registry.is_new::<u8>(), registry.is_new::<i8>(), registry.is_new::<u8>()];
        assert_eq!(were_new, [true, true, false]);
    }
}
