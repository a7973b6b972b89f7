//! Consumers and readers.
