//! Other people's software. Each is fetched into `target/external` when it is first needed.

mod go;
mod java;
mod node;
mod python;
mod rocketmq;

pub use go::{franz_go_tests, go_driver};
pub use java::Kafka;
pub use node::node;
pub use python::python;
pub use rocketmq::RocketMq;
