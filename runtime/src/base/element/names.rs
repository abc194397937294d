//! The names of composite types, for errors. Only a hash of each travels with a message.
//!
//! A name is known once this process has used the type, or once a peer has told it, which a peer
//! does before its first message of that type.

use std::cell::Cell;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use super::{Element, ElementType};
use crate::base::Map;

/// Bounds what peers can make this process hold.
const MOST_NAMES: usize = 4096;

static NAMES: LazyLock<RwLock<Map<ElementType, Arc<str>>>> = LazyLock::new(RwLock::default);

impl ElementType {
    /// `T::TYPE`, whose name is known from now on.
    #[inline(always)]
    pub(crate) fn of<T: Element>() -> Self {
        thread_local!(static LAST: Cell<ElementType> = const { Cell::new(ElementType::BYTES) });
        if T::TYPE.is_composite() && LAST.replace(T::TYPE) != T::TYPE {
            T::TYPE.learn_name(innermost(std::any::type_name::<T>()));
        }
        T::TYPE
    }

    pub(crate) fn learn_name(self, name: &str) {
        if self.is_composite() && self.name().is_none() {
            let mut names = NAMES.write().unwrap_or_else(PoisonError::into_inner);
            if names.len() < MOST_NAMES {
                names.insert(self, name.replace(char::is_control, "?").into());
            }
        }
    }

    pub(crate) fn name(self) -> Option<Arc<str>> {
        NAMES.read().unwrap_or_else(PoisonError::into_inner).get(&self).cloned()
    }
}

/// An array travels as its elements do.
fn innermost(name: &str) -> &str {
    let element = name.strip_prefix('[').and_then(|rest| rest.rsplit_once(';'));
    element.map_or(name, |(element, _)| innermost(element))
}
