//! The kinds of fault that are injected into a job.

/// The first three must cost nothing but time. The others must cost just the ranks that they hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Loss,
    ShortStop,
    ShortCut,
    Kill,
    /// The second kill comes while the survivors deal with the first.
    DoubleKill,
    LongStop,
    LongCut,
}

impl Fault {
    pub const HARMLESS: &[Self] = &[Self::Loss, Self::ShortStop, Self::ShortCut];
    /// Kills are quick, so there are more of them.
    pub const FATAL: &[Self] = &[
        Self::Kill,
        Self::Kill,
        Self::Kill,
        Self::DoubleKill,
        Self::DoubleKill,
        Self::LongStop,
        Self::LongCut,
    ];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Loss => "spells of loss",
            Self::ShortStop => "short stops",
            Self::ShortCut => "short cuts",
            Self::Kill => "kills",
            Self::DoubleKill => "double kills",
            Self::LongStop => "long stops",
            Self::LongCut => "long cuts",
        }
    }
}
