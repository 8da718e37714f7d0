//! The contributions to one reduction, combined as far as a PE can.
//!
//! No `.ci` file declares a reduction's types, so only a PE that has seen a contribution can decode
//! one from another process. Any other passes it on as it is.

use std::any::{Any, type_name};
use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use charmeuse_memory::{FastAny, downcast_mut, downcast_ref, short_name};
use charmeuse_net::PeId;
use crossbeam_utils::CachePadded;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::reducer::{Conflict, Reducer};
use crate::chare::address::target::{EntryId, Target};
use crate::chare::entry::any_value::AnyValue;
use crate::chare::waiting::callback::{AnyCallback, Callback};
use crate::encoding::codec;
use crate::encoding::type_hash::TypeHash;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::Merge;
use crate::scheduler::{PeLocal, Scheduler, Site, part};

/// The names of the types of a contribution's value and of its reducer.
type TypeNames = [Cow<'static, str>; 2];

fn type_names<T, R>() -> TypeNames {
    [type_name::<T>().into(), type_name::<R>().into()]
}

/// One contribution, or several that have been combined.
pub(super) struct Contribution<T, R: Reducer<T>> {
    pub(super) value: R::Partial,
    pub(super) reducer: R,
    pub(super) callback: Callback<R::Output>,
    /// A contributor, for reports.
    pub(super) site: Site,
}

/// A [`Contribution`] that has left its process.
#[derive(Clone, Serialize, Deserialize)]
struct EncodedContribution {
    /// The type of the contribution, and so of its value and reducer.
    types: TypeHash,
    names: TypeNames,
    callback: AnyCallback,
    /// A PE that can decode it.
    encoder: PeId,
    value: ByteBuf,
}

/// All that has been contributed to one reduction, as a checkpoint holds it. After a restart it is read by the next one to its reduction, which has the types.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedContribution {
    reducer: String,
    callback: AnyCallback,
    value: AnyValue,
    /// What the callback gets if all other members are destroyed without contributing, or why it cannot get anything.
    result: Result<AnyValue, String>,
}

/// A [`Contribution`] of any types.
trait AnyContribution: FastAny + Send {
    fn absorb(&mut self, other: Box<dyn AnyContribution>);
    fn absorb_encoded(&mut self, other: &EncodedContribution);
    fn encode(&self, results: &PartialResults) -> EncodedContribution;
    fn absorb_saved(&mut self, other: SavedContribution);
    fn save(&self) -> SavedContribution;
    fn finish(self: Box<Self>);
    fn site(&self) -> Site;
    fn type_names(&self) -> TypeNames;
    fn callback(&self) -> AnyCallback;
}

#[cold]
fn fail(site: Site, cause: &str) {
    Scheduler::with(|scheduler| scheduler.fail_at(site, format!("in a reduction, {cause}")));
}

/// Names the other party to a disagreement. A contribution from another process has no site of its own.
fn other_member(site: Site, other: Site) -> String {
    if site.index == other.index {
        "another member".into()
    } else {
        format!("{} in entry {}", other.chare(), other.method.name)
    }
}

#[cold]
fn fail_for_types(site: Site, [value, reducer]: TypeNames, other: Site, theirs: &TypeNames) {
    let (what, own, theirs) = if value == theirs[0] {
        ("reducer", reducer, &theirs[1])
    } else {
        ("type", value, &theirs[0])
    };
    let [own, theirs] = [&own, theirs].map(|name| short_name(name));
    fail(
        site,
        &format!(
            "it contributes with the {what} `{own}`, but {} with `{theirs}`",
            other_member(site, other)
        ),
    );
}

#[cold]
fn fail_for_callbacks(site: Site, own: AnyCallback, other: Site, theirs: AnyCallback) {
    let [own, theirs] = [own, theirs].map(|callback| callback.describe(true));
    let theirs = if own == theirs { "another one of that name" } else { &theirs };
    fail(
        site,
        &format!("its callback is {own}, but that of {} is {theirs}", other_member(site, other)),
    );
}

#[cold]
#[inline(never)]
fn refuse_type(site: Site, names: fn() -> TypeNames, combined: &dyn AnyContribution) {
    fail_for_types(site, names(), combined.site(), &combined.type_names());
}

impl<T: 'static, R: Reducer<T>> Contribution<T, R> {
    #[cold]
    #[inline(never)]
    fn refuse_callback(&self, site: Site, callback: AnyCallback) {
        fail_for_callbacks(site, callback, self.site, self.callback.untyped);
    }

    #[inline(always)]
    fn add(&mut self, other: Self) {
        if other.callback != self.callback {
            return self.refuse_callback(other.site, other.callback.untyped);
        }
        if let Err(Conflict(cause)) = self.reducer.merge(&mut self.value, other.value) {
            fail(other.site, &cause);
        }
    }

    #[inline(never)]
    fn boxed(self) -> Box<dyn AnyContribution> {
        Box::new(Padded::new(self))
    }

    fn decode(encoded: &EncodedContribution, reducer: R, site: Site) -> Option<Self> {
        match (encoded.types == TypeHash::of::<Self>()).then(|| codec::from_bytes(&encoded.value)) {
            Some(Ok(value)) => {
                return Some(Self { value, reducer, callback: encoded.callback.typed(), site });
            }
            Some(Err(error)) => fail(site, &format!("a value cannot be read: {error}")),
            None => fail_for_types(site, type_names::<T, R>(), site, &encoded.names),
        }
        None
    }
}

/// Contributions are freed by another PE than made them, which then makes its own among that one's memory.
type Padded<T, R> = CachePadded<Contribution<T, R>>;

impl<T: 'static, R: Reducer<T>> AnyContribution for Padded<T, R> {
    fn absorb(&mut self, other: Box<dyn AnyContribution>) {
        if downcast_ref::<Self>(&*other).is_none() {
            return fail_for_types(other.site(), other.type_names(), self.site, &self.type_names());
        }
        let other = (other as Box<dyn Any>).downcast::<Self>().expect("its type has been checked");
        self.add(other.into_inner());
    }

    fn absorb_encoded(&mut self, other: &EncodedContribution) {
        match Contribution::decode(other, self.reducer, self.site) {
            // The decoded contribution has borrowed this one's site, so the report must give this one's callback as its own.
            Some(other) if other.callback != self.callback => fail_for_callbacks(
                self.site,
                self.callback.untyped,
                self.site,
                other.callback.untyped,
            ),
            Some(other) => self.add(other),
            None => {}
        }
    }

    fn encode(&self, results: &PartialResults) -> EncodedContribution {
        let (types, reducer, site) =
            (TypeHash::of::<Contribution<T, R>>(), self.reducer, self.site);
        results.decoders.borrow_mut().entry(types).or_insert_with(|| {
            Rc::new(move |encoded| {
                Some(Contribution::<T, R>::decode(encoded, reducer, site)?.boxed())
            })
        });
        let (callback, value) = (self.callback.untyped, codec::encode(&self.value).into());
        EncodedContribution {
            types,
            names: self.type_names(),
            callback,
            encoder: results.scheduler.me(),
            value,
        }
    }

    fn absorb_saved(
        &mut self,
        SavedContribution { reducer, callback, value, .. }: SavedContribution,
    ) {
        let (site, own) = (self.site, short_name(type_name::<R>()));
        match value.downcast() {
            Ok(_) if reducer != own => fail(
                site,
                &format!("it contributes with `{own}`, but the checkpoint has `{reducer}`"),
            ),
            Ok(value) => {
                let reducer = self.reducer;
                self.add(Contribution { value, reducer, callback: callback.typed(), site })
            }
            Err(error) => fail(site, &format!("it does not fit what the checkpoint has: {error}")),
        }
    }

    fn save(&self) -> SavedContribution {
        let (reducer, value) = (short_name(type_name::<R>()), AnyValue::new(self.value.clone()));
        let result = self
            .reducer
            .finish(self.value.clone())
            .map(AnyValue::new)
            .map_err(|Conflict(cause)| cause);
        SavedContribution { reducer, callback: self.callback.untyped, value, result }
    }

    fn finish(self: Box<Self>) {
        let Contribution { value, reducer, callback, site } = self.into_inner();
        match reducer.finish(value) {
            Ok(result) => callback.send(result),
            Err(Conflict(cause)) => fail(site, &cause),
        }
    }

    fn site(&self) -> Site {
        self.site
    }

    fn type_names(&self) -> TypeNames {
        type_names::<T, R>()
    }

    fn callback(&self) -> AnyCallback {
        self.callback.untyped
    }
}

/// Any number of contributions to one reduction, of any types. Those that disagree end the job.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PartialResult {
    #[serde(skip)]
    combined: Option<Box<dyn AnyContribution>>,
    encoded: Vec<EncodedContribution>,
    restored: Option<Box<SavedContribution>>,
    /// In a section's reduction, how many members have contributed.
    pub(super) members: usize,
}

impl PartialResult {
    /// The entry that the result is for, if its callback calls one.
    pub(crate) fn recipient(&self) -> Option<(Target, EntryId)> {
        let combined = self.combined.as_ref().map(|it| it.callback());
        let others = self
            .encoded
            .iter()
            .map(|it| it.callback)
            .chain(self.restored.iter().map(|it| it.callback));
        combined.into_iter().chain(others).next()?.recipient()
    }

    /// The partial result that a checkpoint had.
    pub(super) fn restored(saved: SavedContribution, members: usize) -> Self {
        Self { restored: Some(Box::new(saved)), members, ..Self::default() }
    }

    /// Adds a contribution from `site`. It is made last, as it needs dropping and slows what holds it.
    #[inline(always)]
    pub(super) fn add<T: 'static, R: Reducer<T>>(
        &mut self,
        site: Site,
        new: impl FnOnce() -> Contribution<T, R>,
    ) {
        let Some(combined) = &mut self.combined else { return self.combined = Some(new().boxed()) };
        match downcast_mut::<Padded<T, R>>(&mut **combined) {
            Some(combined) => combined.add(new()),
            None => refuse_type(site, type_names::<T, R>, &**combined),
        }
    }
}

impl Merge for PartialResult {
    fn merge(&mut self, other: Self) {
        self.encoded.extend(other.encoded);
        self.restored = self.restored.take().or(other.restored);
        self.members += other.members;
        match (&mut self.combined, other.combined) {
            (Some(combined), Some(more)) => combined.absorb(more),
            (none @ None, more) => *none = more,
            (Some(_), None) => {}
        }
    }
}

/// A copy of a [`PartialResult`], on its way into a checkpoint.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PartialCopy {
    encoded: Vec<EncodedContribution>,
    restored: Option<Box<SavedContribution>>,
    pub(super) members: usize,
}

impl PartialCopy {
    /// A PE that knows the reduction's types, if that takes one.
    pub(super) fn decoder(&self) -> Option<PeId> {
        self.encoded.last().map(|it| it.encoder)
    }
}

impl Merge for PartialCopy {
    fn merge(&mut self, other: Self) {
        self.encoded.extend(other.encoded);
        self.restored = self.restored.take().or(other.restored);
        self.members += other.members;
    }
}

type ContributionDecoder = Rc<dyn Fn(&EncodedContribution) -> Option<Box<dyn AnyContribution>>>;

part! {
    /// The part of a PE that encodes partial results for other processes, and finishes whole ones.
    pub(crate) struct PartialResults {
        uses(scheduler: Scheduler, messenger: Messenger);
        /// How to decode each type of contribution that this PE has encoded.
        decoders: RefCell<FxHashMap<TypeHash, ContributionDecoder>>,
    }
}

impl PartialResults {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<WholeResult>();
    }

    /// Combines all the contributions that this PE can decode.
    fn decode(&self, PartialResult { combined, encoded, restored, .. }: &mut PartialResult) {
        if let (None, Some(last)) = (&combined, encoded.last())
            && let Some(decode) = { self.decoders.borrow().get(&last.types).cloned() }
        {
            *combined = encoded.pop().and_then(|last| decode(&last));
        }
        if let Some(combined) = combined {
            encoded.drain(..).for_each(|other| combined.absorb_encoded(&other));
            restored.take().into_iter().for_each(|saved| combined.absorb_saved(*saved));
        }
    }

    /// A copy of a partial result that can go to any PE, unless it has no contribution.
    pub(super) fn copy(&self, partial: &PartialResult) -> Option<PartialCopy> {
        let combined = partial.combined.iter().map(|it| it.encode(self));
        let encoded = Vec::from_iter(partial.encoded.iter().cloned().chain(combined));
        let (restored, members) = (partial.restored.clone(), partial.members);
        (!encoded.is_empty() || restored.is_some()).then_some(PartialCopy {
            encoded,
            restored,
            members,
        })
    }

    /// Combines all of one reduction for a checkpoint, on the copy's [decoder](PartialCopy::decoder). `None` if that has
    /// failed the job.
    pub(super) fn save(
        &self,
        PartialCopy { encoded, restored, members }: PartialCopy,
    ) -> Option<SavedContribution> {
        let mut all = PartialResult { combined: None, encoded, restored, members };
        self.decode(&mut all);
        all.combined.map(|it| it.save()).or(all.restored.map(|it| *it))
    }

    /// Makes `partial` ready to be sent to `to`.
    pub(super) fn prepare(&self, partial: &mut PartialResult, to: PeId) {
        self.decode(partial);
        if !self.scheduler.moves_to(to) {
            partial.encoded.extend(partial.combined.take().map(|combined| combined.encode(self)));
        }
    }

    /// Sends the result of a whole reduction to its callback.
    pub(super) fn finish(&self, mut whole: PartialResult) {
        self.decode(&mut whole);
        // After a failure the result lacks what could not be added.
        if self.scheduler.has_ended() {
            return;
        }
        match (whole.combined.take(), whole.encoded.last().map(|last| last.encoder)) {
            (Some(combined), _) => match self.scheduler.recorder() {
                None => combined.finish(),
                Some(recorder) => {
                    let name = format!("reduction to {}", combined.callback().describe(false));
                    recorder.begin(None);
                    combined.finish();
                    recorder.end_reduction(name);
                }
            },
            (None, Some(encoder)) if encoder == self.scheduler.me() => {
                self.scheduler.fail("a reduction came whose type no contribution here has had");
            }
            (None, Some(encoder)) => self.messenger.send(encoder, WholeResult(whole)),
            (None, None) => match whole.restored.map(|it| (it.callback, it.result)) {
                Some((callback, Ok(result))) => callback.send_any(result),
                Some((_, Err(cause))) => self.scheduler.fail(format!("in a reduction, {cause}")),
                None => {}
            },
        }
    }
}

/// A whole reduction, for a PE that knows its type.
#[derive(Serialize, Deserialize)]
struct WholeResult(PartialResult);

impl ActiveMessage for WholeResult {
    type Handler = PartialResults;
    const IS_SYSTEM: bool = true;

    fn handle(self, results: &PartialResults) {
        results.finish(self.0);
    }

    encoded_by_serde!();
}
