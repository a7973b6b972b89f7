//! The log, judged through its public API on the simulated disk and on the real one.

mod bulk_checkpoints;
mod checked_reads;
mod cleaning;
mod copies;
mod damage;
mod data_dir;
mod faults;
mod fixtures;
mod idempotence;
mod jobs;
mod journal;
mod journal_faults;
mod kept_damage;
mod model;
mod reader;
mod reads;
mod real_disk;
mod ring;
mod rounds;
mod scrub;
mod sim_disk;
mod tail;
mod workload;
mod write_back;
