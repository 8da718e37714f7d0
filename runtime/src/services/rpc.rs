//! [`rpc`]: running a closure on another PE.
//!
//! No table lists the closures of a program. So a request names two functions by their
//! [signed offsets](charmeuse_net::SignedFunction): the closure, and the instance of [`serve`] for its types.

use charmeuse_net::{CodeSigner, PeId, SignedFunction};
use serde_bytes::Bytes;

use crate::chare::entry::content::Content;
use crate::chare::lifecycle::array_options::named_pe;
use crate::chare::object::cx::Cx;
use crate::chare::waiting::callback::{AnyCallback, Callback};
use crate::chare::waiting::caller::{Caller, Callers};
use crate::chare::waiting::reply::Reply;
use crate::encoding::Param;
use crate::integer::Integer;
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, Handlers, Messenger};
use crate::protocol::creation::Frontier;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, part};

const RPC: &MethodInfo = &Caller::method("rpc", "a closure");
const FOREIGN: &str = "an `rpc` came from a process that runs another build of the program";

/// Runs `closure` with `arguments` on PE `pe`, between two entries, and returns the future of its
/// value. It is the counterpart of UPC++'s `rpc`.
///
/// The closure cannot capture anything, since it may run in another process, and all processes must
/// run the very same build. Its arguments and its value travel as an entry's do. It can do whatever
/// an entry can, and finds the branch of any group that the calling PE knows of.
/// [`GlobalPtr::rpc`](crate::rma::GlobalPtr::rpc) runs a closure on the PE that owns some data.
///
/// ```
/// # use charmeuse::{Job, rpc};
/// let product = Job::new().pes(4).call::<(), _>(async |_| {
///     rpc(3, 14, |cx, factor| cx.pe() * factor).await
/// });
/// assert_eq!(product, Ok(42));
/// ```
///
/// # Panics
///
/// If the job has no such PE, or if `closure` is a function of another shared library.
#[track_caller]
pub fn rpc<A: Param, R: Param>(
    pe: impl Integer,
    arguments: A,
    closure: fn(&Cx<Caller>, A) -> R,
) -> Reply<R> {
    let (to, signer) = (named_pe(pe), Rpcs::with(|rpcs| rpcs.signer));
    let Some((serve, closure)) = signer.sign(serve::<A, R>).zip(signer.sign(closure)) else {
        panic!("`rpc` cannot send a function of another shared library; call that from a closure")
    };
    let (callback, reply) = Callback::<R>::future_of(Some(RPC));
    let call = Call { closure, arguments: Content::new(arguments), callback: callback.untyped };
    Rpcs::with(|rpcs| rpcs.send(to, serve, call));
    reply
}

/// A closure with its arguments, and where its value goes.
struct Call {
    closure: SignedFunction,
    arguments: Content,
    callback: AnyCallback,
}

fn serve<A: Param, R: Param>(cx: &Cx<Caller>, call: Call) {
    let Some(closure) = Rpcs::with(|rpcs| rpcs.signer.verify(call.closure)) else {
        cx.abort(FOREIGN)
    };
    call.callback.typed::<R>().send(closure(cx, call.arguments.take::<A>("the arguments")));
}

part! {
    /// The part of a PE that sends closures, and runs those that come to it.
    pub(crate) struct Rpcs {
        uses(scheduler: Scheduler, callers: Callers) given(signer: CodeSigner);
    }
}

impl Rpcs {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<Request>();
    }

    fn send(&self, to: PeId, serve: SignedFunction, mut call: Call) {
        // The arguments are serialised now, so that a failure is the sender's.
        if !self.scheduler.moves_to(to) {
            call.arguments = Content::Encoded(call.arguments.encoding().into_owned());
        }
        self.callers.with_frontier(move |after| {
            Messenger::with(|it| it.send(to, Request { serve, call, after }))
        });
    }
}

/// The active message of an [`rpc`].
struct Request {
    serve: SignedFunction,
    call: Call,
    after: Frontier,
}

impl ActiveMessage for Request {
    type Handler = Rpcs;

    fn handle(self, rpcs: &Rpcs) {
        let Self { serve, call, after } = self;
        let Some(serve) = rpcs.signer.verify(serve) else { return rpcs.scheduler.fail(FOREIGN) };
        rpcs.callers
            .after(after, Callers::task(move |callers| callers.run(RPC, |cx| serve(cx, call))));
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        let Call { closure, arguments, callback } = &self.call;
        frame.value(&(
            self.serve,
            closure,
            callback,
            &self.after,
            Bytes::new(&arguments.encoding()),
        ));
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let (serve, closure, callback, after, bytes): (_, _, _, _, &[u8]) = frame.value()?;
        Ok(Self {
            serve,
            call: Call { closure, arguments: Content::Encoded(bytes.into()), callback },
            after,
        })
    }

    fn describe() -> String {
        "an `rpc`".into()
    }
}
