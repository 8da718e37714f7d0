//! The receiver's side: for each method, a marker type that calls it with a message's contents.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::{callbacks, entries, generics, marker, sdag, types};
use crate::model::{Chare, Entry, Manner, Method, Parameter, Returns, Role, Shape, Transfer, Type};
use crate::names;

pub fn constructor(chare: &Chare, method: &Method) -> TokenStream {
    let (ty, head) = (generics::ty(chare), marker::implements(chare, method, quote!(Constructor)));
    let definition = marker::emit(chare, method, &types::params(method));
    let (cx, params) = (method.local("cx"), params_pattern(method));
    let views = binding(method, "views", Transfer::Viewed);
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
    let manner = manner(chare, &entry.manners);
    let call = call(chare, entry);
    let post = method.has_post_entry().then(|| post(chare, entry));
    let saving = method.has_post_entry().then(|| saving(entry));
    let join = method.is_section_entry().then(|| join(method));
    let callback = callbacks::entry(chare, entry);
    quote! {
        #definition
        #head {
            #manner
            #call
            #post
            #saving
            #join
        }
        #callback
    }
}

fn manner(chare: &Chare, manners: &[Manner]) -> Option<TokenStream> {
    let on_demand = |method| {
        let constructor = chare.bare_constructor().map(|it| marker::name(chare, it));
        quote!(#method::<#constructor>())
    };
    let calls = manners.iter().map(|manner| match *manner {
        Manner::Shared => quote!(shared()),
        Manner::Expedited => quote!(expedited()),
        Manner::Inline => quote!(inline()),
        Manner::Batched(size) => {
            let size = Literal::u32_unsuffixed(size);
            quote!(batched(#size))
        }
        Manner::CreateHere => on_demand(quote!(create_here)),
        Manner::CreateHome => on_demand(quote!(create_home)),
    });
    (!manners.is_empty())
        .then(|| quote!(const MANNER: __rt::Manner = __rt::Manner::PLAIN #(.#calls)*;))
}

fn call(chare: &Chare, entry: &Entry) -> TokenStream {
    let (ty, method) = (generics::ty(chare), &entry.method);
    let (this, cx) = (method.local("chare"), method.local("cx"));
    let (path, receiver) = (entries::path(chare, method, &method.declared.name), receiver(entry));
    let arguments = arguments(method, Pass::Regular);
    let regular = quote!(#path(#receiver, #cx, #(#arguments),*));

    let (this, body) = match entry.role {
        Role::Method => (quote!(#this), finish(entry, regular)),
        Role::Threaded => {
            let body = finish(entry, quote!(#path(#cx, #(#arguments),*).await));
            let spawn = quote!(__rt::spawn(#cx, async move |#cx| { #body }););
            (quote!(_), quote!(#spawn ::core::result::Result::Ok(())))
        }
        Role::WhenIdle => {
            let body = finish(entry, regular);
            let register = quote!(__rt::when_idle::<Self>(#cx, |#this, #cx| #body););
            (quote!(_), quote!(#register ::core::result::Result::Ok(())))
        }
        Role::Trigger(number) => (quote!(#this), sdag::trigger(chare, method, number, &receiver)),
        Role::Sdag(number) => (quote!(#this), sdag::start(chare, method, number, &receiver)),
    };

    let callback = method.local("callback");
    let params = with_callback(entry, quote!(#callback));
    let views = match entry.role {
        Role::Trigger(_) | Role::Sdag(_) => {
            let views = method.sent_as(Transfer::Viewed).map(|parameter| &parameter.name);
            quote!([#(#views),*])
        }
        _ => binding(method, "views", Transfer::Viewed),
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

/// Makes a `Result` of a call to the user's method, and sends the reply if there is one.
fn finish(entry: &Entry, call: TokenStream) -> TokenStream {
    let result = types::into_result(entry.returns(), call);
    if entry.reply.is_none() {
        return result;
    }
    let callback = entry.method.local("callback");
    quote! {
        #callback.send(#result?);
        ::core::result::Result::Ok(())
    }
}

fn post(chare: &Chare, entry: &Entry) -> TokenStream {
    let (ty, method) = (generics::ty(chare), &entry.method);
    let (this, cx, post) = (method.local("chare"), method.local("cx"), method.local("post"));
    let params = with_callback(entry, quote!(_));
    let views = binding(method, "views", Transfer::Viewed);
    let path = entries::path(chare, method, &names::post_entry(&method.declared.name));
    let (receiver, arguments) = (receiver(entry), arguments(method, Pass::Post));
    let call = quote!(#path(#receiver, #cx, #post, #(#arguments),*));
    let body = types::into_result(&Returns::Nothing, call);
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

/// How a message that waits for its buffers moves or is saved: with each parameter under its name.
fn saving(entry: &Entry) -> TokenStream {
    let method = &entry.method;
    let [tape, reader, callback] = ["tape", "reader", "callback"].map(|name| method.local(name));
    let parameters = method.sent_as(Transfer::Marshalled).map(|it| (&*it.ci_name, &it.name));
    let reply = entry.reply.is_some().then_some(("return", &callback));
    let (labels, names): (Vec<_>, Vec<_>) = parameters.chain(reply).unzip();
    let params = with_callback(entry, quote!(#callback));
    quote! {
        fn save(
            #params: &Self::Params,
            #tape: &mut __rt::Tape<'_>,
        ) -> ::core::result::Result<(), ::std::string::String> {
            #tape.put_parameters(&[#((#labels, #names)),*])
        }
        fn load(
            #reader: &mut __rt::Reader<'_>,
        ) -> ::core::result::Result<Self::Params, ::std::string::String> {
            #(let mut #names = ::core::option::Option::None;)*
            #reader.take_parameters(&mut [#((#labels, &mut #names)),*])?;
            #(let #names = #names.unwrap();)*
            ::core::result::Result::Ok(#params)
        }
    }
}

fn join(method: &Method) -> TokenStream {
    let params =
        types::pack(method.sent_as(Transfer::Marshalled).map(|parameter| {
            if parameter.ty == Type::SectionInfo { quote!(info) } else { quote!(_) }
        }));
    quote! {
        fn join(#params: &mut Self::Params, handle: ::charmeuse::SectionHandle) -> bool {
            *info = handle;
            true
        }
    }
}

fn receiver(entry: &Entry) -> TokenStream {
    let this = entry.method.local("chare");
    if entry.is_shared() { quote!(#this.shared()) } else { quote!(#this.exclusive()) }
}

fn params_pattern(method: &Method) -> TokenStream {
    types::pack(method.sent_as(Transfer::Marshalled).map(|parameter| &parameter.name))
}

/// The pattern for an entry's `Params`, in which `callback` matches the way back to a caller.
fn with_callback(entry: &Entry, callback: TokenStream) -> TokenStream {
    let params = params_pattern(&entry.method);
    if entry.reply.is_some() { quote!((#params, #callback)) } else { params }
}

/// Binds the buffers that travel in one way, or ignores them if there are none.
fn binding(method: &Method, name: &str, transfer: Transfer) -> TokenStream {
    let name = method.local(name);
    if method.sent_as(transfer).next().is_some() { quote!(#name) } else { quote!(_) }
}

/// The post entry borrows the message, which the regular entry later consumes.
#[derive(Clone, Copy)]
enum Pass {
    Post,
    Regular,
}

fn arguments(method: &Method, pass: Pass) -> Vec<TokenStream> {
    let views = method.local("views");
    let mut view_indices = (0..).map(Literal::usize_unsuffixed);
    let argument = |Parameter { name, shape, transfer, .. }: &Parameter| {
        Some(match (transfer, shape, pass) {
            (Transfer::Posted, _, Pass::Post) => return None,
            (Transfer::Viewed, ..) => {
                let index = view_indices.next();
                quote!(#views[#index].view())
            }
            (Transfer::Marshalled, Shape::Array(_), Pass::Regular) => quote!(&#name),
            _ => quote!(#name),
        })
    };
    method.parameters.iter().filter_map(argument).collect()
}
