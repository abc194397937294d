//! `#[rankwire::test]`: wraps a function in a plain test that hands it to `testing::Ranks`.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::{Error, Expr, ItemFn, LitStr, Result};

#[derive(Default)]
struct Options {
    ranks: Option<Expr>,
    timeout: Option<LitStr>,
    transport: Option<Expr>,
}

fn parse_options(tokens: TokenStream) -> Result<Options> {
    let mut options = Options::default();
    let parser = syn::meta::parser(|meta| {
        let repeated = match meta.path.require_ident()?.to_string().as_str() {
            "ranks" => options.ranks.replace(meta.value()?.parse()?).is_some(),
            "timeout" => options.timeout.replace(meta.value()?.parse()?).is_some(),
            "transport" => options.transport.replace(meta.value()?.parse()?).is_some(),
            _ => return Err(meta.error("choose from `ranks`, `timeout` and `transport`")),
        };
        if repeated { Err(meta.error("this option is given twice")) } else { Ok(()) }
    });
    parser.parse2(tokens)?;
    Ok(options)
}

pub fn expand(options: TokenStream, function: ItemFn) -> Result<TokenStream> {
    let Options { ranks, timeout, transport } = parse_options(options)?;
    let ranks = ranks.ok_or_else(|| {
        Error::new(Span::call_site(), "say how many ranks: `#[rankwire::test(ranks = 4)]`")
    })?;
    let ItemFn { attrs, vis, sig, block } = function;
    if sig.inputs.len() != 1 {
        return Err(Error::new_spanned(sig, "the test takes one argument: `world: Communicator`"));
    }
    let deadline = timeout.map(deadline).transpose()?;
    let transport = transport.map(|name| quote!(.transport(#name)));
    let run = if sig.asyncness.is_some() { quote!(run_async) } else { quote!(run) };
    let name = &sig.ident;
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attrs)*
        #vis fn #name() {
            #sig #block
            ::rankwire::testing::Ranks::new(#ranks) #deadline #transport.#run(#name);
        }
    })
}

fn deadline(timeout: LitStr) -> Result<TokenStream> {
    let time = humantime::parse_duration(&timeout.value()).map_err(|_| {
        Error::new(timeout.span(), "give a time such as \"500ms\", \"30s\" or \"2min\"")
    })?;
    let (seconds, nanoseconds) = (time.as_secs(), time.subsec_nanos());
    Ok(quote!(.deadline(::core::time::Duration::new(#seconds, #nanoseconds))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misuse_is_explained() {
        for (options, arguments, hint) in [
            (quote!(), quote!(world: C), "how many ranks"),
            (quote!(ranks = 2, ranks = 3), quote!(world: C), "twice"),
            (quote!(rank = 2), quote!(world: C), "choose from"),
            (quote!(ranks = 2, timeout = "5"), quote!(world: C), "\"30s\""),
            (quote!(ranks = 2), quote!(), "one argument"),
        ] {
            let error = expand(options, syn::parse_quote!(fn f(#arguments) {})).unwrap_err();
            assert!(error.to_string().contains(hint), "{error}");
        }
    }
}
