//! Reading topics.
