//! The macro behind each generated proxy.

use std::fmt;
use std::marker::PhantomData;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};

/// Reads the address in the proxy type `name`. A proxy is a newtype struct to serde, so that a restart
/// notices when a field has become another chare's proxy.
#[inline]
pub fn deserialize_address<'de, To: Deserialize<'de>, D: Deserializer<'de>>(
    name: &'static str,
    deserializer: D,
) -> Result<To, D::Error> {
    struct Address<To>(PhantomData<To>);

    impl<'de, To: Deserialize<'de>> Visitor<'de> for Address<To> {
        type Value = To;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a proxy")
        }

        #[inline]
        fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<To, D::Error> {
            To::deserialize(inner)
        }
    }

    deserializer.deserialize_newtype_struct(name, Address(PhantomData))
}

/// Declares a proxy type: an address that knows, by its type, the chare's entries.
///
/// After the name come a template's parameters as they are declared, then as they are used, then
/// those that are types. The impls are written out because a derive would bound the parameters.
#[doc(hidden)]
#[macro_export]
macro_rules! __proxy {
    ($(#[$attribute:meta])* $visibility:vis $name:ident for $chare:ty = $default:ty) => {
        $crate::__proxy! { $(#[$attribute])* $visibility $name [] [] [] for $chare = $default where }
    };
    (
        $(#[$attribute:meta])*
        $visibility:vis $name:ident [$($declared:tt)*] [$($used:tt)*] [$($types:tt)*]
        for $chare:ty = $default:ty where $($bounds:tt)*
    ) => {
        $(#[$attribute])*
        $visibility struct $name<$($declared)* __To = $default>(
            __To,
            ::core::marker::PhantomData<fn() -> ($($types)*)>,
        );

        impl<$($declared)* __To: $crate::Destination> ::core::convert::From<__To>
            for $name<$($used)* __To>
        {
            #[inline]
            fn from(address: __To) -> Self {
                Self(address, ::core::marker::PhantomData)
            }
        }

        impl<$($declared)* __To: $crate::Destination> $crate::Proxy<$chare>
            for $name<$($used)* __To>
        where
            $($bounds)*
        {
            type To = __To;
            type Via<__Other> = $name<$($used)* __Other>;

            #[inline]
            fn address(&self) -> &__To {
                &self.0
            }

            #[inline]
            fn via<__Other>(to: __Other) -> Self::Via<__Other> {
                $name(to, ::core::marker::PhantomData)
            }
        }

        impl<$($declared)* __To: ::core::clone::Clone> ::core::clone::Clone
            for $name<$($used)* __To>
        {
            #[inline]
            fn clone(&self) -> Self {
                Self(::core::clone::Clone::clone(&self.0), self.1)
            }
        }

        impl<$($declared)* __To: ::core::marker::Copy> ::core::marker::Copy
            for $name<$($used)* __To>
        {
        }

        impl<$($declared)* __To: ::core::fmt::Debug> ::core::fmt::Debug for $name<$($used)* __To> {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_tuple(::core::stringify!($name)).field(&self.0).finish()
            }
        }

        impl<$($declared)* __To: ::core::cmp::PartialEq> ::core::cmp::PartialEq
            for $name<$($used)* __To>
        {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        impl<$($declared)* __To: ::core::cmp::Eq> ::core::cmp::Eq for $name<$($used)* __To> {}

        impl<$($declared)* __To: ::core::hash::Hash> ::core::hash::Hash for $name<$($used)* __To> {
            #[inline]
            fn hash<__H: ::core::hash::Hasher>(&self, state: &mut __H) {
                ::core::hash::Hash::hash(&self.0, state);
            }
        }

        impl<$($declared)* __To: $crate::__private::serde::Serialize>
            $crate::__private::serde::Serialize for $name<$($used)* __To>
        {
            #[inline]
            fn serialize<__S: $crate::__private::serde::Serializer>(
                &self,
                serializer: __S,
            ) -> ::core::result::Result<__S::Ok, __S::Error> {
                serializer.serialize_newtype_struct(::core::stringify!($name), &self.0)
            }
        }

        impl<'de, $($declared)* __To: $crate::__private::serde::Deserialize<'de>>
            $crate::__private::serde::Deserialize<'de> for $name<$($used)* __To>
        {
            #[inline]
            fn deserialize<__D: $crate::__private::serde::Deserializer<'de>>(
                deserializer: __D,
            ) -> ::core::result::Result<Self, __D::Error> {
                let name = ::core::stringify!($name);
                let address = $crate::__private::deserialize_address(name, deserializer)?;
                ::core::result::Result::Ok(Self(address, ::core::marker::PhantomData))
            }
        }
    };
}
