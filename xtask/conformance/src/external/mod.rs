//! Scenarios that need other people's software: client libraries, Kafka's tools and jars, and
//! strace.

pub(crate) mod assignors;
pub(crate) mod clients;
pub(crate) mod cluster_tools;
pub(crate) mod connect;
pub(crate) mod differences;
pub(crate) mod exactly_once;
pub(crate) mod files;
pub(crate) mod franz_go;
pub(crate) mod groups;
pub(crate) mod libraries;
pub(crate) mod mirror;
pub(crate) mod rust;
pub(crate) mod schemas;
pub(crate) mod tool_modes;
pub(crate) mod tools;
