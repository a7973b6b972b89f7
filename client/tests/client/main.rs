//! The client against Ottla, or against the broker that `OTTLA_TEST_BOOTSTRAP` names.

mod admin;
mod connect;
mod consumer;
mod damage;
mod groups;
mod harness;
mod producer;
mod producer_faults;
mod reader;
mod security;
mod sick_nodes;
mod transactions;
