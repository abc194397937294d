//! The encoding of serde values.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ErrorKind;
use crate::error::Fault;

pub(crate) fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>, Fault> {
    postcard::to_stdvec(value)
        .map_err(|cause| Fault::invalid(format_args!("the value can't be encoded: {cause}")))
}

pub(crate) fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, Fault> {
    let cause = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok((_, rest)) => format!("{} bytes are left over", rest.len()),
        Err(cause) => cause.to_string(),
    };
    let name = std::any::type_name::<V>();
    Err(Fault::new(ErrorKind::Corrupt, format_args!("the message is not a {name}: {cause}")))
}
