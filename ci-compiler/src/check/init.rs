//! Finds the functions that `initnode` and `initproc` name.

use syn::parse_quote;

use super::Checker;
use crate::model::Init;
use crate::names;
use crate::syntax::tree::{self, Chare, Module};

impl Checker<'_> {
    pub(super) fn inits(&self, module: &Module) -> Vec<Init> {
        let in_chares =
            module.chares.iter().flat_map(|it| it.inits.iter().map(move |init| (init, Some(it))));
        let mut all: Vec<_> =
            module.inits.iter().map(|init| (init, None)).chain(in_chares).collect();
        all.sort_by_key(|(init, _)| init.path[0].span);
        all.into_iter().map(|(init, owner)| self.init(init, owner, module)).collect()
    }

    fn init(&self, init: &tree::Init, owner: Option<&Chare>, module: &Module) -> Init {
        let mut written: Vec<_> = init.path.iter().map(|name| name.text.as_str()).collect();
        if let (Some(owner), [_]) = (owner, &written[..]) {
            written.insert(0, &owner.name.text);
        }
        let function = names::function(written[written.len() - 1]);
        let path = match written[..] {
            [_] => parse_quote!(super::#function),
            [owner, _] if module.chares.iter().any(|chare| chare.name.text == owner) => {
                let owner = names::chare(owner);
                parse_quote!(super::#owner::#function)
            }
            _ => {
                let mut path = names::path(&written);
                path.segments[written.len() - 1].ident = function;
                path
            }
        };
        let origin = self.origin(init.path[0].span);
        Init { per: init.per, ci_name: written.join("::"), path, origin }
    }
}
