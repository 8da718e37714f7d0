//! Emits the receiving side of each constructor and entry: the impl on its marker type that unpacks
//! a message and calls the user's method.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::{callbacks, entries, generics, marker, sdag, types};
use crate::model::{
    Chare, DeliveryMode, Entry, EntryKind, Method, Parameter, ReturnType, Shape, Transfer, Type,
};
use crate::names;

pub fn constructor(chare: &Chare, method: &Method) -> TokenStream {
    let (ty, head) = (generics::ty(chare), marker::implements(chare, method, quote!(Constructor)));
    let definition = marker::emit(chare, method, &types::params(method));
    let (cx, params) = (method.fresh_local("cx"), params_pattern(method));
    let views = binding(method, "views", Transfer::NoCopy);
    let path = entries::path(chare, method, &method.declared.name);
    let arguments = arguments(method, Pass::Regular);
    quote! {
        #definition
        #head {
            fn construct(
                #cx: &::charmeuse::Cx<#ty>,
                #params: Self::Params,
                #views: &Self::Views,
            ) -> __rt::Result<#ty> {
                ::charmeuse::Constructed::into_result(#path(#cx, #(#arguments),*))
            }
        }
    }
}

pub fn entry(chare: &Chare, entry: &Entry) -> TokenStream {
    let method = &entry.method;
    let head = marker::implements(chare, method, quote!(Entry));
    let params = types::params(method);
    let params = match &entry.reply {
        Some(returns) => quote!((#params, ::charmeuse::Callback<#returns>)),
        None => params,
    };
    let definition = marker::emit(chare, method, &params);
    let delivery_mode = delivery_mode(chare, &entry.delivery_modes);
    let call = call(chare, entry);
    let post = method.has_post_entry().then(|| post(chare, entry));
    let (pack, save_and_load) = (pack(entry), save_and_load(entry));
    let join = method.is_section_entry().then(|| join(method));
    let callback = callbacks::entry(chare, entry);
    quote! {
        #definition
        #head {
            #delivery_mode
            #call
            #post
            #pack
            #save_and_load
            #join
        }
        #callback
    }
}

fn delivery_mode(chare: &Chare, delivery_modes: &[DeliveryMode]) -> Option<TokenStream> {
    let on_demand = |method| {
        let constructor = chare.default_constructor().map(|it| marker::name(chare, it));
        quote!(#method::<#constructor>())
    };
    let calls = delivery_modes.iter().map(|delivery_mode| match *delivery_mode {
        DeliveryMode::Shared => quote!(shared()),
        DeliveryMode::Expedited => quote!(expedited()),
        DeliveryMode::Inline => quote!(inline()),
        DeliveryMode::Batched(size) => {
            let size = Literal::u32_unsuffixed(size);
            quote!(batched(#size))
        }
        DeliveryMode::CreateHere => on_demand(quote!(create_here)),
        DeliveryMode::CreateHome => on_demand(quote!(create_home)),
    });
    (!delivery_modes.is_empty())
        .then(|| quote!(const ATTRIBUTES: __rt::EntryAttributes = __rt::EntryAttributes::PLAIN #(.#calls)*;))
}

fn call(chare: &Chare, entry: &Entry) -> TokenStream {
    let (ty, method) = (generics::ty(chare), &entry.method);
    let (this, cx) = (method.fresh_local("chare"), method.fresh_local("cx"));
    let (path, receiver) = (entries::path(chare, method, &method.declared.name), receiver(entry));
    let arguments = arguments(method, Pass::Regular);
    let regular = quote!(#path(#receiver, #cx, #(#arguments),*));

    let (this, body) = match entry.kind {
        EntryKind::Method => (quote!(#this), finish(entry, regular)),
        EntryKind::Threaded => {
            let body = finish(entry, quote!(#path(#cx, #(#arguments),*).await));
            let spawn = quote!(__rt::spawn(#cx, async move |#cx| { #body }););
            (quote!(_), quote!(#spawn ::core::result::Result::Ok(())))
        }
        EntryKind::WhenIdle => {
            let body = finish(entry, regular);
            let register = quote!(__rt::when_idle::<Self>(#cx, |#this, #cx| #body););
            (quote!(_), quote!(#register ::core::result::Result::Ok(())))
        }
        EntryKind::Trigger(number) => {
            (quote!(#this), sdag::trigger(chare, method, number, &receiver))
        }
        EntryKind::Sdag(number) => (quote!(#this), sdag::start(chare, method, number, &receiver)),
    };

    let callback = method.fresh_local("callback");
    let params = with_callback(entry, quote!(#callback));
    let views = match entry.kind {
        EntryKind::Trigger(_) | EntryKind::Sdag(_) => {
            let views = method.sent_as(Transfer::NoCopy).map(|parameter| &parameter.name);
            quote!([#(#views),*])
        }
        _ => binding(method, "views", Transfer::NoCopy),
    };
    let mutable = method.has_post_entry().then(|| quote!(mut));
    let filled = binding(method, "filled", Transfer::Posted);
    let buffers = method.sent_as(Transfer::Posted).map(|parameter| &parameter.name);
    quote! {
        fn call(
            #this: __rt::This<'_, #ty>,
            #cx: &::charmeuse::Cx<#ty>,
            #params: Self::Params,
            #views: Self::Views,
            #mutable #filled: __rt::Filled,
        ) -> __rt::Result<()> {
            #(let #buffers = #filled.take();)*
            #body
        }
    }
}

/// Wraps a call to the user's method into a `Result`, and sends the reply of a `[sync]` entry.
fn finish(entry: &Entry, call: TokenStream) -> TokenStream {
    let result = types::into_result(entry.returns(), call);
    if entry.reply.is_none() {
        return result;
    }
    let callback = entry.method.fresh_local("callback");
    quote! {
        #callback.send(#result?);
        ::core::result::Result::Ok(())
    }
}

fn post(chare: &Chare, entry: &Entry) -> TokenStream {
    let (ty, method) = (generics::ty(chare), &entry.method);
    let (this, cx, post) =
        (method.fresh_local("chare"), method.fresh_local("cx"), method.fresh_local("post"));
    let params = with_callback(entry, quote!(_));
    let views = binding(method, "views", Transfer::NoCopy);
    let path = entries::path(chare, method, &names::post_entry(&method.declared.name));
    let (receiver, arguments) = (receiver(entry), arguments(method, Pass::Post));
    let call = quote!(#path(#receiver, #cx, #post, #(#arguments),*));
    let body = types::into_result(&ReturnType::Nothing, call);
    quote! {
        fn post(
            #this: __rt::This<'_, #ty>,
            #cx: &::charmeuse::Cx<#ty>,
            #post: &mut ::charmeuse::Post,
            #params: &Self::Params,
            #views: &Self::Views,
        ) -> __rt::Result<()> {
            #body
        }
    }
}

/// Emits `pack`, if some parameter is an array, or may be a `Vec`, a `String` or a `Box`.
fn pack(entry: &Entry) -> Option<TokenStream> {
    let method = &entry.method;
    let repacked = (method.parameters.iter()).filter(|it| {
        it.is_marshalled_array()
            || (matches!(it.shape, Shape::Value) && it.ty.may_be_one_allocation())
    });
    let names = Vec::from_iter(repacked.map(|it| &it.name));
    let [to, callback] = ["to", "callback"].map(|name| method.fresh_local(name));
    let params = with_callback(entry, quote!(#callback));
    (!names.is_empty()).then(|| {
        quote! {
            #[inline]
            fn pack(
                #params: Self::Params,
                #to: __rt::ToThread,
            ) -> impl ::core::ops::FnOnce() -> Self::Params + ::core::marker::Send + 'static {
                #[allow(unused_imports)]
                use __rt::RepackFallback as _;
                #(let #names = __rt::Repacker::of(&#names).pack(#names, #to);)*
                #[allow(clippy::redundant_closure, clippy::let_and_return, clippy::let_unit_value)]
                move || {
                    #(let #names = #names();)*
                    #params
                }
            }
        }
    })
}

/// Emits `save` and `load`, which migrate or checkpoint a message that has come to its chare and has yet to run.
/// Each parameter is stored under its `.ci` name. They are `#[inline]` so that a library compiles them only where they are used.
fn save_and_load(entry: &Entry) -> TokenStream {
    let method = &entry.method;
    let [packer, unpacker, callback] =
        ["packer", "unpacker", "callback"].map(|name| method.fresh_local(name));
    let parameters = method.sent_as(Transfer::Marshalled).map(|it| (&*it.ci_name, &it.name));
    let reply = entry.reply.is_some().then_some(("return", &callback));
    let (labels, names): (Vec<_>, Vec<_>) = parameters.chain(reply).unzip();
    let params = with_callback(entry, quote!(#callback));
    quote! {
        #[inline]
        fn save(
            #params: &Self::Params,
            #packer: &mut __rt::Packer<'_>,
        ) -> ::core::result::Result<(), __rt::PackError> {
            #packer.put_parameters(&[#((#labels, #names)),*])
        }
        #[inline]
        #[allow(clippy::let_unit_value)]
        fn load(
            #unpacker: &mut __rt::Unpacker<'_>,
        ) -> ::core::result::Result<Self::Params, __rt::PackError> {
            #(let mut #names = ::core::option::Option::None;)*
            #unpacker.take_parameters(&mut [#((#labels, &mut #names)),*])?;
            #(let #names = #names.unwrap();)*
            ::core::result::Result::Ok(#params)
        }
    }
}

/// Emits `join`, by which a multicast stores the section's handle in the first parameter.
fn join(method: &Method) -> TokenStream {
    let params =
        types::pack(method.sent_as(Transfer::Marshalled).map(|parameter| {
            if parameter.ty == Type::SectionInfo { quote!(info) } else { quote!(_) }
        }));
    quote! {
        fn set_handle(#params: &mut Self::Params, handle: ::charmeuse::SectionHandle) -> bool {
            *info = handle;
            true
        }
    }
}

fn receiver(entry: &Entry) -> TokenStream {
    let this = entry.method.fresh_local("chare");
    if entry.is_shared() { quote!(#this.shared()) } else { quote!(#this.exclusive()) }
}

fn params_pattern(method: &Method) -> TokenStream {
    types::pack(method.sent_as(Transfer::Marshalled).map(|parameter| &parameter.name))
}

/// Emits the pattern for an entry's `Params`, in which `callback` matches the reply callback of a
/// `[sync]` entry.
fn with_callback(entry: &Entry, callback: TokenStream) -> TokenStream {
    let params = params_pattern(&entry.method);
    if entry.reply.is_some() { quote!((#params, #callback)) } else { params }
}

/// Emits the pattern for the buffers of one `transfer` kind: `name`, or `_` if there are none.
fn binding(method: &Method, name: &str, transfer: Transfer) -> TokenStream {
    let name = method.fresh_local(name);
    if method.sent_as(transfer).next().is_some() { quote!(#name) } else { quote!(_) }
}

/// Which of an entry's two methods is called. The post entry borrows the message, and the regular
/// entry later consumes it.
#[derive(Clone, Copy)]
enum Pass {
    Post,
    Regular,
}

fn arguments(method: &Method, pass: Pass) -> Vec<TokenStream> {
    let views = method.fresh_local("views");
    let mut view_indices = (0..).map(Literal::usize_unsuffixed);
    let argument = |Parameter { name, shape, transfer, .. }: &Parameter| {
        Some(match (transfer, shape, pass) {
            (Transfer::Posted, _, Pass::Post) => return None,
            (Transfer::NoCopy, ..) => {
                let index = view_indices.next();
                quote!(#views[#index].view())
            }
            (Transfer::Marshalled, Shape::Array(_), Pass::Regular) => quote!(&#name),
            _ => quote!(#name),
        })
    };
    method.parameters.iter().filter_map(argument).collect()
}
