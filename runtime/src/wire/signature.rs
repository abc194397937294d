//! What all ranks of a collective must agree on.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{FromRepr, IntoStaticStr, VariantArray};
use xxhash_rust::const_xxh32::xxh32;

use crate::base::ElementType;

macro_rules! kinds {
    ($($kind:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[derive(FromRepr, VariantArray)]
        #[repr(u8)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    Barrier "barrier",
    Broadcast "broadcast",
    Reduce "reduce",
    Allreduce "allreduce",
    ReduceScatter "reduce_scatter",
    ReduceScatterv "reduce_scatterv",
    Scan "scan",
    ExclusiveScan "exclusive_scan",
    Gather "gather",
    Gatherv "gatherv",
    Scatter "scatter",
    Scatterv "scatterv",
    Allgather "allgather",
    Allgatherv "allgatherv",
    Alltoall "alltoall",
    Alltoallv "alltoallv",
    Exchange "exchange",
    GathervAlloc "gatherv_alloc",
    ScattervAlloc "scatterv_alloc",
    AllgathervAlloc "allgatherv_alloc",
    AlltoallvAlloc "alltoallv_alloc",
    ExchangeAlloc "exchange_alloc",
    BroadcastValue "broadcast_value",
    GatherValue "gather_value",
    AllgatherValue "allgather_value",
    Duplicate "duplicate",
    Split "split",
    SplitByHost "split_by_host",
    Grid "grid",
    SubGrid "sub_grid",
}

impl Kind {
    /// Whether the caller chose the element type.
    fn has_elements(self) -> bool {
        use Kind::*;
        !matches!(self, Barrier | Duplicate | Split | SplitByHost | Grid | SubGrid)
    }
}

/// What the ranks compare of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, FromRepr)]
#[repr(u8)]
pub(crate) enum Operator {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    BitAnd,
    BitOr,
    BitXor,
    MinLoc,
    MaxLoc,
    MinSkipNan,
    MaxSkipNan,
    MinLocSkipNan,
    MaxLocSkipNan,
    Custom,
    CommutativeCustom,
    Mean,
}

impl Operator {
    pub fn commutes(self) -> bool {
        self != Self::Custom
    }

    pub fn has_identity(self) -> bool {
        !matches!(self, Self::Custom | Self::CommutativeCustom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Algorithm {
    Direct,
    Flat,
    Binomial,
    Dissemination,
    Doubling,
    Halving,
    Bruck,
    Chain,
    Ring,
    Pairwise,
    Hosts,
    Cells,
}

const RETRIES: &str =
    "number of calls. A dropped collective runs on, so keep its request and wait again";

/// Travels with every message of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Signature {
    pub kind: Kind,
    pub root: Option<u32>,
    pub element: ElementType,
    pub operator: Option<Operator>,
    /// The length of one block, where all are as long.
    pub bytes: Option<u64>,
    /// A [`digest`] of the counts or of the grid, where all ranks give them.
    pub digest: u32,
    pub forced: Option<Algorithm>,
    /// The caller has just given up waiting for a collective like this one.
    pub is_retry: bool,
}

impl Signature {
    #[cfg(test)]
    pub fn new(kind: Kind, element: ElementType, bytes: u64) -> Self {
        let bytes = Some(bytes);
        Self {
            kind,
            root: None,
            element,
            operator: None,
            bytes,
            digest: 0,
            forced: None,
            is_retry: false,
        }
    }

    /// What the two disagree on, if anything.
    #[inline]
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        if self == other {
            return None;
        }
        let only_moved = self.operator.is_none() && self.element.matches(other.element);
        let digested = if self.kind.has_elements() { "counts" } else { "axes" };
        let differences = [
            (self.kind != other.kind, "collective"),
            (self.root != other.root, "root"),
            (self.element != other.element && !only_moved, "element type"),
            (self.operator != other.operator, "operation"),
            (self.bytes != other.bytes, "length"),
            (self.digest != other.digest, digested),
            (self.forced != other.forced, "algorithm"),
            (self.is_retry != other.is_retry, RETRIES),
        ];
        differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        if self.is_retry {
            f.write_str(" again after a timeout")?;
        }
        if !self.kind.has_elements() {
            return Ok(());
        }
        if let Some(operator) = self.operator {
            write!(f, " ({operator:?})")?;
        }
        match self.bytes {
            Some(bytes) => write!(f, " on {}", self.element.amount(bytes))?,
            None => write!(f, " on {}", self.element)?,
        }
        self.root.map_or(Ok(()), |root| write!(f, " with root {root}"))
    }
}

/// A hash that is the same in every process.
pub(crate) fn digest(values: impl IntoIterator<Item = usize>) -> u32 {
    values.into_iter().fold(0, |hash, value| xxh32(&(value as u64).to_le_bytes(), hash))
}
