//! [`Assembly`]: gives each new part of a PE the parts and values that its constructor asks for.

use std::any::{Any, type_name};
use std::rc::Rc;

use crate::scheduler::{AnyPart, PeLocal};

/// The parts of one PE that have been made so far, and the values that later ones may be given.
///
/// Each is found by its type, and a part as an `Rc` of that. A part can use only those that were made before it,
/// and is dropped before them.
#[derive(Clone, Default)]
pub(super) struct Assembly {
    values: Vec<Rc<dyn Any>>,
    parts: Vec<Rc<dyn AnyPart>>,
}

impl Assembly {
    pub(super) fn give<T: Clone + 'static>(&mut self, value: T) {
        assert!(!self.values.iter().any(|it| it.is::<T>()), "{} is given twice", type_name::<T>());
        self.values.push(Rc::new(value));
    }

    pub(super) fn add<P: PeLocal>(&mut self, part: P) {
        let part = Rc::new(part);
        self.parts.push(part.clone());
        self.give(part);
    }

    /// Adds the part that `new` makes of what is here.
    pub(super) fn make<Parameters>(&mut self, new: impl PartConstructor<Parameters>) {
        self.add(new.call(self));
    }

    pub(super) fn get<T: Clone + 'static>(&self) -> T {
        let value = self.values.iter().find_map(|value| value.downcast_ref()).cloned();
        value.unwrap_or_else(|| panic!("{} is used before it is made", type_name::<T>()))
    }

    pub(super) fn part<P: PeLocal>(&self) -> Rc<P> {
        self.get()
    }

    /// Makes these the parts of this thread's PE during `work`.
    pub(super) fn enter(&self, work: &mut dyn FnMut()) {
        self.parts[0].enter(&self.parts[1..], work);
    }
}

impl Drop for Assembly {
    fn drop(&mut self) {
        self.parts.clear();
        self.values.drain(..).rev().for_each(drop);
    }
}

/// A function that makes a part, and whose parameters an [`Assembly`] can supply.
pub(super) trait PartConstructor<Parameters> {
    type Part: PeLocal;

    fn call(self, assembly: &Assembly) -> Self::Part;
}

/// Implements [`PartConstructor`] for functions of each number of parameters, up to as many as are named.
macro_rules! constructors {
    ($($parameter:ident)*) => {
        impl<P: PeLocal, New: FnOnce($($parameter),*) -> P, $($parameter: Clone + 'static),*>
            PartConstructor<($($parameter,)*)> for New
        {
            type Part = P;

            fn call(self, _assembly: &Assembly) -> P {
                self($(_assembly.get::<$parameter>()),*)
            }
        }
        constructors!(@fewer $($parameter)*);
    };
    (@fewer $($first:ident $($others:ident)*)?) => { $(constructors!($($others)*);)? };
}
constructors!(A B C D E F G H I J K L M N O Q);
