//! A whole node, driven through its sockets: on this machine, and in simulation.

mod cleaning;
mod client;
mod full_disk;
mod live;
mod sim;
