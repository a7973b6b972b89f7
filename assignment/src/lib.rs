//! Kafka's partition assignors, which share the partitions of topics among a group's members.
//!
//! Describe a [`Group`], pick a [`Strategy`], and read each member's share from the [`Assignment`].
//! There is no I/O, clock or randomness: the same group gives the same result, in whatever order it
//! was described. Topics are named by any ordered key, such as a `&str` or a 16-byte id.
//!
//! ```
//! use ottla_assignment::{Group, Member, Strategy};
//!
//! let all = (0..4).map(|partition| ("orders", partition));
//! let mut group = Group::new();
//! group.topic("orders", 4);
//! group.member(Member::new("old").subscribe(["orders"]).owning(all, 1));
//! group.member(Member::new("new").subscribe(["orders"]));
//!
//! let assignment = Strategy::Sticky.assign(&group);
//! assert_eq!(assignment.of("old"), [("orders", 0), ("orders", 1)]);
//! assert_eq!(assignment.of("new"), [("orders", 2), ("orders", 3)]);
//!
//! // The cooperative strategy first lets the old member give them up.
//! assert_eq!(Strategy::CooperativeSticky.assign(&group).of("new"), []);
//! ```

mod assignment;
mod assignor;
mod group;
mod layout;
mod sticky;

pub use assignment::Assignment;
pub use assignor::Strategy;
pub use group::{Group, Member};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
