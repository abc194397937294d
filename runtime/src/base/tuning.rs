//! The settings that the engine reads.

/// The engine's settings.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// In place of each transport's own.
    pub eager_limit: Option<usize>,
    /// The longest message that a receive allocates memory for, in bytes.
    pub max_allocation: usize,
    /// The most messages from one rank to another that may wait for a receive.
    pub max_unexpected: usize,
    /// The most bytes that may wait for one peer in sends that nobody waits for.
    pub max_buffered: usize,
    /// False when the host's ranks outnumber its cores.
    pub spin: bool,
    /// A quota gives this rank less than a CPU, so polling takes from the time for its work.
    pub is_rationed: bool,
    /// Keeps a timeline of at most this many events, for `Node::take_batch`.
    pub timeline: Option<usize>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            eager_limit: None,
            max_allocation: 16 << 30,
            max_unexpected: 1 << 22,
            max_buffered: 1 << 30,
            spin: true,
            is_rationed: false,
            timeline: None,
        }
    }
}
