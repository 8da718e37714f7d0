//! Downcasts that are fast enough for the path of a message.
//!
//! `Any` returns a type's id through memory in two words, which the comparison loads as one. That
//! stalls for longer than the rest of the check takes, so here the value is asked to compare instead.

use std::any::{Any, TypeId};
use std::rc::Rc;

/// A supertrait that lets a trait object be downcast. Every `'static` type has it.
#[doc(hidden)]
pub trait FastAny: Any + sealed::HasType {}

impl<T: Any> FastAny for T {}

mod sealed {
    use std::any::{Any, TypeId};

    /// No other crate can implement this, even for an unsized type, so its answer is always true to type.
    pub trait HasType {
        fn has_type(&self, id: &TypeId) -> bool;
    }

    impl<T: Any> HasType for T {
        fn has_type(&self, id: &TypeId) -> bool {
            *id == TypeId::of::<T>()
        }
    }
}

#[inline(always)]
fn is<T: Any>(value: &(impl FastAny + ?Sized)) -> bool {
    sealed::HasType::has_type(value, &TypeId::of::<T>())
}

/// The value as a `T`, if that is its type.
#[inline(always)]
pub fn downcast_ref<T: Any>(value: &(impl FastAny + ?Sized)) -> Option<&T> {
    // SAFETY: the sealed `has_type` says that the value is a `T`.
    is::<T>(value).then(|| unsafe { &*std::ptr::from_ref(value).cast() })
}

/// The value as a mutable `T`, if that is its type.
#[inline(always)]
pub fn downcast_mut<T: Any>(value: &mut (impl FastAny + ?Sized)) -> Option<&mut T> {
    // SAFETY: the sealed `has_type` says that the value is a `T`.
    is::<T>(value).then(|| unsafe { &mut *std::ptr::from_mut(value).cast() })
}

/// The pointer as one to a `T`, if that is its value's type.
#[inline(always)]
pub fn downcast_rc<T: Any>(value: Rc<impl FastAny + ?Sized>) -> Option<Rc<T>> {
    // SAFETY: the sealed `has_type` says that the value is a `T`, so the allocation was made for one.
    is::<T>(&*value).then(|| unsafe { Rc::from_raw(Rc::into_raw(value).cast()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_itself_is_found_and_not_what_it_points_to() {
        let mut boxed: Box<dyn FastAny> = Box::new(7_u32);
        *downcast_mut::<u32>(&mut *boxed).unwrap() += 1;
        assert_eq!(downcast_ref::<u32>(&*boxed), Some(&8));
        assert!(downcast_ref::<i32>(&*boxed).is_none() && downcast_ref::<u32>(&boxed).is_none());

        let shared: Rc<dyn FastAny> = Rc::new(String::from("a"));
        assert!(downcast_rc::<u32>(shared.clone()).is_none());
        assert_eq!(Rc::into_inner(downcast_rc::<String>(shared).unwrap()).unwrap(), "a");
    }
}
