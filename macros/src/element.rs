//! `#[derive(Element)]`.
//!
//! A struct is its fields in order, with no padding. An enum is its variant's position, in as few
//! bytes as hold them all, then that variant's fields, then zeros up to the size of the largest.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, Result, Type, WherePredicate, parse_quote};

/// A struct, or one variant of an enum.
struct Shape<'a> {
    path: TokenStream,
    name: String,
    fields: &'a Fields,
}

/// What differs between a packed type and a plain one.
struct Parts {
    bounds: Vec<WherePredicate>,
    /// The `ElementType`s that go into this one's.
    types: Vec<TokenStream>,
    items: TokenStream,
}

pub fn expand(input: DeriveInput) -> Result<TokenStream> {
    let plain = is_plain(&input)?;
    let shapes: Vec<_> = match &input.data {
        Data::Struct(data) => {
            vec![Shape { path: quote!(Self), name: String::new(), fields: &data.fields }]
        }
        Data::Enum(data) if data.variants.is_empty() => {
            return Err(Error::new_spanned(
                &input.ident,
                "an enum with no variants has no value to send",
            ));
        }
        Data::Enum(data) => (data.variants.iter())
            .map(|syn::Variant { ident, fields, .. }| Shape {
                path: quote!(Self::#ident),
                name: ident.to_string(),
                fields,
            })
            .collect(),
        Data::Union(data) => {
            let advice =
                "a union can't be sent, since nothing says which field it holds; use an enum";
            return Err(Error::new_spanned(data.union_token, advice));
        }
    };
    let Parts { bounds, types, items } =
        if plain { plain_parts(&input) } else { packed_parts(&input, &shapes) };

    let name = &input.ident;
    let outlines: Vec<_> = shapes.iter().map(|shape| shape.outline(plain)).collect();
    let outline = format!("{name}{}", outlines.concat());
    let mut generics = input.generics.clone();
    if !generics.params.is_empty() {
        let own = parse_quote!(Self: ::core::marker::Send + ::core::marker::Sync + 'static);
        generics.make_where_clause().predicates.extend(bounds.into_iter().chain([own]));
    }
    let (parameters, arguments, clause) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::rankwire::Element for #name #arguments #clause {
            const TYPE: ::rankwire::ElementType = ::rankwire::ElementType::named(
                #outline,
                <Self as ::rankwire::Element>::SIZE,
                &[#(#types),*],
            );
            #items
        }
    })
}

fn is_plain(input: &DeriveInput) -> Result<bool> {
    let is_ours = |attribute: &&syn::Attribute| attribute.path().is_ident("element");
    let inner: Vec<_> = match &input.data {
        Data::Struct(data) => data.fields.iter().map(|field| &field.attrs).collect(),
        Data::Enum(data) => (data.variants.iter())
            .flat_map(|variant| {
                variant.fields.iter().map(|field| &field.attrs).chain([&variant.attrs])
            })
            .collect(),
        Data::Union(_) => Vec::new(),
    };
    if let Some(misplaced) = inner.into_iter().flatten().find(is_ours) {
        return Err(Error::new_spanned(misplaced, "`#[element]` goes on the type itself"));
    }
    let mut plain = false;
    for attribute in input.attrs.iter().filter(is_ours) {
        attribute.parse_nested_meta(|meta| {
            plain = meta.path.is_ident("pod");
            if plain { Ok(()) } else { Err(meta.error("the only option is `#[element(pod)]`")) }
        })?;
    }
    Ok(plain)
}

/// The fields need not be elements, so that they may be other crates' `Pod` types.
fn plain_parts(input: &DeriveInput) -> Parts {
    let bytemuck = quote!(::rankwire::__bytemuck);
    let parameters: Vec<_> =
        input.generics.type_params().map(|parameter| &parameter.ident).collect();
    let bounds = parameters.iter().map(|name| parse_quote!(#name: ::rankwire::Element));
    let bytes = local("bytes");
    Parts {
        bounds: bounds.chain([parse_quote!(Self: #bytemuck::Pod)]).collect(),
        types: parameters.iter().map(|name| quote!(<#name as ::rankwire::Element>::TYPE)).collect(),
        items: quote! {
            const SIZE: usize = ::core::mem::size_of::<Self>();
            const PLAIN: ::core::option::Option<::rankwire::Plain<Self>> = ::rankwire::Plain::<Self>::PROOF;

            #[inline]
            fn pack(&self, #bytes: &mut [u8]) {
                #bytes.copy_from_slice(#bytemuck::bytes_of(self));
            }

            #[inline]
            fn unpack(#bytes: &[u8]) -> ::core::option::Option<Self> {
                #bytemuck::try_pod_read_unaligned(#bytes).ok()
            }
        },
    }
}

fn packed_parts(input: &DeriveInput, shapes: &[Shape<'_>]) -> Parts {
    let (bytes, largest) = (local("bytes"), local("largest"));
    let tag_size = match (&input.data, shapes.len()) {
        (Data::Struct(_), _) => 0_usize,
        (_, ..=0x100) => 1,
        (_, ..=0x1_0000) => 2,
        _ => 4,
    };
    // The fields of a `repr(packed)` struct can be copied, but not borrowed.
    let unaligned = input.attrs.iter().any(|attribute| {
        let words =
            attribute.meta.require_list().map(|list| list.tokens.clone()).unwrap_or_default();
        attribute.path().is_ident("repr")
            && words.into_iter().any(|word| word.to_string() == "packed")
    });
    let (bind, borrow) = if unaligned { (quote!(), quote!(&)) } else { (quote!(ref), quote!()) };

    let (mut sizes, mut packs, mut unpacks) = (Vec::new(), Vec::new(), Vec::new());
    for (position, shape) in (0_u32..).zip(shapes) {
        let tag: Vec<_> = position.to_le_bytes()[..tag_size]
            .iter()
            .map(|&byte| Literal::u8_suffixed(byte))
            .collect();
        let path = &shape.path;
        let members: Vec<_> = shape.fields.members().collect();
        let values: Vec<_> =
            (0..members.len()).map(|index| local(&format!("field_{index}"))).collect();
        let elements: Vec<_> = shape.types().map(as_element).collect();
        sizes.push(quote!(0 #(+ #elements::SIZE)*));
        packs.push(quote! {
            #path { #(#members: #bind #values),* } => {
                let #bytes = #bytes.split_at_mut(#tag_size);
                #bytes.0.copy_from_slice(&[#(#tag),*]);
                #(
                    let #bytes = #bytes.1.split_at_mut(#elements::SIZE);
                    #elements::pack(#borrow #values, #bytes.0);
                )*
            }
        });
        unpacks.push(quote! {
            [#(#tag),*] => {
                #(
                    let #bytes = #bytes.1.split_at_checked(#elements::SIZE)?;
                    let #values = #elements::unpack(#bytes.0)?;
                )*
                ::core::option::Option::Some(#path { #(#members: #values),* })
            }
        });
    }

    let types = || shapes.iter().flat_map(Shape::types);
    Parts {
        bounds: types().map(|field| parse_quote!(#field: ::rankwire::Element)).collect(),
        types: types().map(as_element).map(|element| quote!(#element::TYPE)).collect(),
        items: quote! {
            const SIZE: usize = {
                let mut #largest = 0;
                #(if #largest < #sizes { #largest = #sizes; })*
                #tag_size + #largest
            };

            #[inline]
            fn pack(&self, #bytes: &mut [u8]) {
                match *self { #(#packs)* }
            }

            #[inline]
            fn unpack(#bytes: &[u8]) -> ::core::option::Option<Self> {
                let #bytes = #bytes.split_at_checked(#tag_size)?;
                match #bytes.0 {
                    #(#unpacks)*
                    _ => ::core::option::Option::None,
                }
            }
        },
    }
}

/// A variable that no name in the user's code can clash with.
fn local(name: &str) -> Ident {
    format_ident!("__{name}", span = Span::mixed_site())
}

/// Spanned so that a field that can't be sent is the one that the compiler points at.
fn as_element(field: &Type) -> TokenStream {
    quote_spanned!(field.span()=> <#field as ::rankwire::Element>)
}

impl Shape<'_> {
    fn types(&self) -> impl Iterator<Item = &Type> {
        self.fields.iter().map(|field| &field.ty)
    }

    /// The names that go into the type's identity, so that reordered fields are another type.
    fn outline(&self, with_types: bool) -> String {
        let field = |(member, field): (syn::Member, &Type)| {
            let field = with_types.then_some(field).to_token_stream();
            format!("{}:{field},", member.to_token_stream()).replace(char::is_whitespace, "")
        };
        let fields: String = self.fields.members().zip(self.types()).map(field).collect();
        format!(" {}({fields})", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_sent_is_explained() {
        for (input, hint) in [
            (parse_quote!(union U { a: u8, b: i8 }), "use an enum"),
            (
                parse_quote!(
                    enum Never {}
                ),
                "no variants",
            ),
            (
                parse_quote!(
                    #[element(plain)]
                    struct S(u8);
                ),
                "the only option",
            ),
            (
                parse_quote!(
                    struct S(#[element(pod)] u8);
                ),
                "on the type itself",
            ),
        ] {
            let error = expand(input).unwrap_err();
            assert!(error.to_string().contains(hint), "{error}");
        }
    }
}
