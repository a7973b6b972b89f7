#![doc = include_str!("../README.md")]

pub mod admin;
mod background;
mod client;
mod cluster;
mod connection;
mod consumer;
mod endpoint;
mod error;
mod fetch;
mod options;
mod position;
mod producer;
mod reader;
mod retry;
mod security;
mod settings;
mod topic_partition;

pub use client::Client;
pub use consumer::{
    Ack, Assigned, Assignor, AtMostOnce, Consumer, ConsumerBuilder, Event, Handler, Message, Order,
    Pipe, Revoking,
};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use fetch::FetchedRecord;
pub use options::ClientBuilder;
pub use position::{Start, Stop};
pub use producer::{
    Acks, Compression, Delivery, Outcome, Partitioner, Payload, Producer, ProducerBuilder, Record,
    RecordMetadata, Refused, Transaction, TransactionalProducer,
};
pub use reader::{Reader, ReaderBuilder};
pub use security::{Sasl, Tls};
pub use topic_partition::TopicPartition;
