//! What generated code tells the registry. Two modules can instantiate one template, so to add a
//! constructor, an entry or a function again changes nothing.

use std::any::TypeId;

use super::{Invoker, Registry};
use crate::model::call::any_message::AnyEntry;
use crate::model::call::batch::Batch;
use crate::model::call::invoke::{self, Call};
use crate::model::call::method::{CallbackEntry, Constructor, Entry, Message, Param, Payloads};
use crate::model::chare::{MainChare, Result};
use crate::model::collective::broadcast::Spread;
use crate::model::create::collection::{Build, BuildBranch};
use crate::model::create::insert::Insert;
use crate::model::create::singleton::Sow;
use crate::model::init::{Init, Initialiser};
use crate::model::letter::options::Options;
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::type_hash::TypeHash;
use crate::model::place::address::Target;
use crate::model::readonly::Variable;
use crate::model::start::Main;

impl Registry {
    /// Whether the module at `path` is new, and so has to register its declarations.
    pub fn module(&mut self, path: &'static str) -> bool {
        self.modules.insert(path)
    }

    /// The same for the instance of a template that `Marker` stands for.
    pub fn is_new<Marker: 'static>(&mut self) -> bool {
        self.markers.insert(TypeId::of::<Marker>())
    }

    /// Adds a readonly.
    pub fn readonly<T: Param + Sync>(&mut self, readonly: &'static impl AsRef<Variable<T>>) {
        self.readonlies.push(readonly.as_ref().codec());
    }

    /// Adds an `initnode` function. Its type tells it from others, as all the instances of a
    /// template have one name.
    pub fn init_node<F>(&mut self, name: &'static str, run: F)
    where
        F: Fn(&Init) -> Result<()> + Send + Sync + 'static,
    {
        Initialiser::new(name, run).add_to(&mut self.node_inits);
    }

    /// The same for an `initproc` function.
    pub fn init_proc<F>(&mut self, name: &'static str, run: F)
    where
        F: Fn(&Init) -> Result<()> + Send + Sync + 'static,
    {
        Initialiser::new(name, run).add_to(&mut self.pe_inits);
    }

    /// Adds a main chare, which every job of this program constructs.
    pub fn main_chare<M: MainChare>(&mut self) {
        let main = Main::of::<M>();
        if self.main_chares.iter().all(|other| other.chare != main.chare) {
            self.main_chares.push(main);
        }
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
        self.chares.insert(TypeHash::of::<K::Chare>());
        self.letter::<Parcel<P, Message<K>>>();
    }

    /// Adds an entry.
    pub fn entry<E: Entry>(&mut self) {
        let call = self.letter::<Call<E>>();
        self.add_entry(call, AnyEntry::of::<E>());
        if const { E::MANNER.batch.is_some() } {
            self.letter::<Batch<E>>();
        }
    }

    /// Adds an entry that can be a callback.
    pub fn callback_entry<E: CallbackEntry>(&mut self) {
        self.entry::<E>();
        let invoker: Invoker<E::Value> = call_back::<E>;
        self.add_invoker(AnyEntry::of::<E>(), Box::new(invoker));
    }

    /// Has a call of the base's entry `B` run as `D` when it finds a chare of the derived type.
    pub fn inherit<B, D>(&mut self)
    where
        B: Entry,
        D: Entry<Params = B::Params, Views = B::Views, Posts = B::Posts>,
    {
        self.add_heir(AnyEntry::of::<B>(), AnyEntry::of::<D>());
    }
}

fn call_back<E: CallbackEntry>(target: Target, options: Options, value: E::Value) {
    let (views, posts) = (Payloads::empty(), Payloads::empty());
    invoke::send_to::<E>(target, options, Message { params: E::params(value), views, posts });
}
