//! The commands. Each reads an image, and says what to record and what to answer.

mod cluster;
mod create_topics;
mod delete_topics;
mod placement;

pub use create_topics::{Created, Layout, NewTopic};
pub use delete_topics::TopicRef;

use crate::Record;

/// The outcome of a command.
#[derive(Debug)]
#[must_use = "nothing has changed until the records are replayed"]
pub struct Decision<T> {
    /// To be committed all together, and replayed into the image that they were decided against.
    /// There may be none.
    pub records: Vec<Record>,
    /// True only once the records are committed.
    pub reply: T,
}
