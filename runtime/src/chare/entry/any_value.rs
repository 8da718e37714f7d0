//! [`AnyValue`]: the parameter of an entry that takes values of any type.

use std::any::{Any, type_name};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use charmeuse_memory::PackContext;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_bytes::{ByteBuf, Bytes};

use super::content::AnyParam;
use crate::chare::address::rebase::Rebase;
use crate::encoding::document::Document;
use crate::encoding::schema::Schema;
use crate::encoding::type_hash::TypeHash;
use crate::encoding::{Param, codec};

/// One value of any [`Param`] type: what an entry gets for a `CkReductionMsg *`, a `CkDataMsg *` or
/// a `CkMessage *`.
///
/// A callback to such an entry fits any reduction or source callback, and the entry names the type
/// with [`downcast`](Self::downcast).
///
/// Within a process the value moves without being serialised, so a
/// [`SendBuffer`](crate::SendBuffer) that comes back in one is the same memory. The serialised form
/// is only for other processes of the same executable, and for checkpoints.
///
/// # Example
///
/// ```
/// use charmeuse::AnyValue;
///
/// let total = AnyValue::new(7_i64);
/// let error = total.downcast::<f64>().unwrap_err();
/// assert_eq!(error.to_string(), "the value is of type `i64`, not `f64`");
/// assert_eq!(error.into_inner().downcast::<i64>().unwrap(), 7);
/// ```
#[doc(alias = "CkReductionMsg", alias = "CkDataMsg", alias = "CkMessage")]
#[derive(Clone)]
pub struct AnyValue {
    type_hash: TypeHash,
    type_name: Cow<'static, str>,
    content: ValueForm,
}

/// An [`AnyValue`]'s value, as it is or serialised.
enum ValueForm {
    /// The value has not left its process.
    Moved(Box<dyn AnyParam>),
    Described(Arc<Described>),
}

/// A value that has been serialised. Only whoever knows its type can read it, so it carries all that a
/// checkpoint needs to know of it.
struct Described {
    document: Document,
    /// What maps its addresses to this job's, once it has been through a restart.
    rebase: Option<Arc<Rebase>>,
    /// Why the value cannot be in a checkpoint.
    obstacle: Option<String>,
}

impl Clone for ValueForm {
    fn clone(&self) -> Self {
        match self {
            Self::Moved(value) => Self::Moved(value.duplicate()),
            Self::Described(described) => Self::Described(described.clone()),
        }
    }
}

/// An [`AnyValue`]'s serialised form. Checkpoints hold it, so it must stay as it is.
#[derive(Serialize, Deserialize)]
#[serde(rename = "AnyValue")]
struct Serialised<'a, B> {
    type_hash: TypeHash,
    type_name: Cow<'a, str>,
    /// A [`Header`].
    header: ByteBuf,
    bytes: B,
}

/// All of a [`Described`] but its bytes.
type Header = (Option<Schema>, Option<Rebase>, Option<String>);

/// Stands for the type of a value from a checkpoint, of which another build knows only the name.
struct Restored;

/// A type's name without what may differ between two builds of one program: the names of crates, and
/// the modules within Rust's own crates and this one.
fn stable_name(name: &str) -> String {
    let paths = name.split_inclusive(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | ':'));
    let stable = paths.filter_map(|path| match path.split_once("::") {
        Some((
            "core" | "alloc" | "std" | "charmeuse" | "charmeuse_memory" | "charmeuse_net",
            _,
        ))
        | None => path.rsplit("::").next(),
        Some((_, within_crate)) => Some(within_crate),
    });
    stable.collect()
}

impl AnyValue {
    /// Holds `value`.
    pub fn new<T: Param>(value: T) -> Self {
        let (type_hash, type_name) = (TypeHash::of::<T>(), type_name::<T>().into());
        Self { type_hash, type_name, content: ValueForm::Moved(Box::new(value)) }
    }

    /// Whether the value is a `T`.
    pub fn is<T: Param>(&self) -> bool {
        self.type_hash == TypeHash::of::<T>()
            || (self.type_hash == TypeHash::of::<Restored>()
                && stable_name(&self.type_name) == stable_name(type_name::<T>()))
    }

    /// The value.
    ///
    /// # Errors
    ///
    /// If it is not a `T`.
    ///
    /// # Panics
    ///
    /// If it comes from another process, and `T`'s `Deserialize` does not mirror its `Serialize`. Also if
    /// it comes from a checkpoint, and `T` has changed in a way that a chare's state may not.
    #[track_caller]
    pub fn downcast<T: Param>(self) -> Result<T, WrongType> {
        if !self.is::<T>() {
            return Err(WrongType { value: Mutex::new(self), wanted: type_name::<T>() });
        }
        let value = match self.content {
            ValueForm::Moved(value) => {
                (value as Box<dyn Any>).downcast().map(|it| *it).map_err(|_| "it is none".into())
            }
            ValueForm::Described(described) => match &described.rebase {
                Some(rebase) => rebase.apply(|| described.document.read()),
                None => described.document.read(),
            },
        };
        match value {
            Ok(value) => Ok(value),
            Err(cause) => panic!("an `AnyValue` cannot be read as {}: {cause}", type_name::<T>()),
        }
    }
}

impl fmt::Debug for AnyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AnyValue({})", self.type_name)
    }
}

impl Serialize for AnyValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let described;
        let Described { document: Document { schema, bytes }, rebase, obstacle } =
            match &self.content {
                ValueForm::Moved(value) => {
                    let (document, obstacle) = PackContext::detached(|| value.describe());
                    let document = document.map_err(ser::Error::custom)?;
                    described = Described { document, rebase: None, obstacle };
                    &described
                }
                ValueForm::Described(described) => described,
            };
        obstacle.as_deref().map_or(Ok(()), PackContext::refuse_checkpoint)?;
        // Every address has a `JobId`. A value with none needs no rebase, which is long.
        let has_addresses = |it: &Schema| it.mentions("JobId") || it.mentions("AnyValue");
        let rebase = rebase.as_deref().filter(|_| schema.as_ref().is_none_or(has_addresses));
        let (header, bytes) =
            (codec::encode(&(schema, rebase, obstacle)).into(), Bytes::new(bytes));
        let (type_hash, type_name) = (self.type_hash, Cow::Borrowed(&*self.type_name));
        Serialised { type_hash, type_name, header, bytes }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for AnyValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let current = Rebase::current();
        let (type_hash, type_name, (schema, earlier, obstacle), bytes) =
            if current.as_ref().is_some_and(|it| it.is_version_1) {
                let (type_hash, type_name, bytes) = Deserialize::deserialize(deserializer)?;
                (type_hash, type_name, Header::default(), bytes)
            } else {
                let Serialised { type_hash, type_name, header, bytes } =
                    Deserialize::deserialize(deserializer)?;
                let header = codec::from_bytes::<Header>(&header).map_err(de::Error::custom)?;
                (type_hash, type_name, header, bytes)
            };
        let type_hash = if current.is_some() { TypeHash::of::<Restored>() } else { type_hash };
        let rebase = match (current, earlier) {
            (Some(current), Some(earlier)) => Some(current.after(&earlier).into()),
            (current, earlier) => current.or(earlier.map(Arc::new)),
        };
        let described = Described { document: Document { schema, bytes }, rebase, obstacle };
        let content = ValueForm::Described(described.into());
        Ok(Self { type_hash, type_name, content })
    }
}

/// The error of [`AnyValue::downcast`]. It names both types.
#[derive(thiserror::Error)]
#[error("the value is of type `{}`, not `{wanted}`", value.lock().type_name)]
pub struct WrongType {
    /// The lock makes the error `Sync`, as `anyhow` and its like require.
    value: Mutex<AnyValue>,
    wanted: &'static str,
}

impl WrongType {
    /// Gives the value back.
    pub fn into_inner(self) -> AnyValue {
        self.value.into_inner()
    }
}

impl fmt::Debug for WrongType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { value, wanted } = self;
        f.debug_struct("WrongType").field("value", &*value.lock()).field("wanted", wanted).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error;

    use super::*;
    use crate::SendBuffer;

    fn from_afar(value: &AnyValue) -> AnyValue {
        postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap()
    }

    #[test]
    fn a_saved_type_is_known_by_its_path_in_its_crate() {
        let name = "alloc::vec::Vec<(u8, app::ocean::Cell, charmeuse::model::One)>";
        assert_eq!(stable_name(name), "Vec<(u8, ocean::Cell, One)>");
    }

    #[test]
    fn a_buffer_keeps_its_memory() {
        let buffer = SendBuffer::from(vec![1_u8, 2]);
        let address = buffer.address();
        assert_eq!(AnyValue::new(buffer).downcast::<SendBuffer<u8>>().unwrap().address(), address);
    }

    #[test]
    fn results_and_errors_are_the_same_after_any_number_of_hops() {
        let near = AnyValue::new((1_u32, 2_u32));
        for value in [from_afar(&near), from_afar(&from_afar(&near).clone()), near.clone()] {
            assert!(value.is::<(u32, u32)>());
            assert_eq!(format!("{value:?}"), "AnyValue((u32, u32))");
            // This type has the same encoding.
            let error = value.downcast::<[u32; 2]>().unwrap_err();
            let shareable: &(dyn Error + Send + Sync) = &error;
            assert_eq!(shareable.to_string(), "the value is of type `(u32, u32)`, not `[u32; 2]`");
            assert_eq!(error.into_inner().downcast::<(u32, u32)>().unwrap(), (1, 2));
        }
    }

    #[test]
    #[should_panic(expected = "an `AnyValue` cannot be read as")]
    fn a_value_that_is_read_only_in_part_is_refused() {
        #[derive(Clone, Serialize, Deserialize)]
        struct Lopsided(u8, #[serde(skip_deserializing)] u8);

        _ = from_afar(&AnyValue::new(Lopsided(1, 2))).downcast::<Lopsided>();
    }
}
