//! A whole node, driven through its sockets: on this machine, and in simulation.

mod client;
mod live;
mod sim;
