//! Tests of the public API.

mod codecs;
mod forge;
mod memory;
mod mutations;
mod oracle;
mod reading;
mod validation;
