//! The lints that generated code cannot avoid.

use proc_macro2::TokenStream;
use quote::quote;

/// Allows the lints that concern what a declaration dictates: its names, its signatures, and which of them the program uses.
pub fn allowed_in_generated_code() -> TokenStream {
    quote! {
        #[allow(
            ambiguous_glob_reexports,
            dead_code,
            hidden_glob_reexports,
            non_camel_case_types,
            non_snake_case,
            non_upper_case_globals,
            private_bounds,
            private_interfaces,
            unreachable_pub,
            unused_imports,
            clippy::borrowed_box,
            clippy::disallowed_names,
            clippy::doc_lazy_continuation,
            clippy::doc_overindented_list_items,
            clippy::duplicate_underscore_argument,
            clippy::extra_unused_type_parameters,
            clippy::just_underscores_and_digits,
            clippy::len_without_is_empty,
            clippy::module_inception,
            clippy::multiple_bound_locations,
            clippy::new_ret_no_self,
            clippy::ptr_arg,
            clippy::should_implement_trait,
            clippy::tabs_in_doc_comments,
            clippy::too_many_arguments,
            clippy::type_complexity,
            clippy::unit_arg,
            clippy::unnecessary_cast,
            clippy::wrong_self_convention,
            rustdoc::all
        )]
    }
}
