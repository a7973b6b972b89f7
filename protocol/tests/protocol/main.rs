//! The codec, judged by another implementation, by frames written out by hand, and by bad input.

mod allocator;
mod data;
mod frames;
mod gaps;
mod generate;
mod limits;
mod oracle;
mod tables;
