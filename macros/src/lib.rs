//! Rankwire's macros. Programs use them through the `rankwire` crate, which has their examples.

mod element;
mod test;

use proc_macro::TokenStream;

/// Lets a struct or an enum be sent, if its fields can be.
#[proc_macro_derive(Element, attributes(element))]
pub fn derive_element(item: TokenStream) -> TokenStream {
    syn::parse(item).and_then(element::expand).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Runs a test in several real processes.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = syn::parse(item).and_then(|function| test::expand(options.into(), function));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}
