//! Naming a stretch of the program in its trace.

use super::Communicator;

/// A region of a trace, which ends when this is dropped.
#[must_use = "the region ends when this is dropped"]
#[derive(Debug)]
pub struct TraceRegion(Option<(Communicator, u64)>);

impl Communicator {
    /// Opens a named region in this rank's trace, if the job is traced. The report splits the time in each
    /// by operation. Regions may nest, and time belongs to the one that was opened last.
    ///
    /// A name keeps its first 40 bytes. Beyond 256 names, new ones are counted together.
    pub fn region(&self, name: &str) -> TraceRegion {
        let number =
            self.shared().look(|engine, _| engine.protocol.port.observer.open_region(name));
        TraceRegion(number.map(|number| (self.clone(), number)))
    }
}

impl Drop for TraceRegion {
    fn drop(&mut self) {
        if let Some((communicator, number)) = &self.0 {
            communicator
                .shared()
                .look(|engine, _| engine.protocol.port.observer.close_region(*number));
        }
    }
}
