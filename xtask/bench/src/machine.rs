//! Describes the machine, for the record beside the figures.

use std::{env, fs, thread};

/// Cores, processor, memory, kernel and congestion control, as far as the system tells them.
pub(crate) fn describe() -> String {
    let cores = thread::available_parallelism().ok().map(|cores| format!("{cores} cores"));
    let memory = field("/proc/meminfo", "MemTotal")
        .and_then(|total| total.strip_suffix(" kB")?.parse::<f64>().ok())
        .map(|kib| format!("{:.0} GiB", kib / f64::from(1 << 20)));
    let system = match line("/proc/sys/kernel/osrelease") {
        Some(release) => format!("Linux {release}"),
        None => env::consts::OS.to_owned(),
    };
    let congestion = line("/proc/sys/net/ipv4/tcp_congestion_control")
        .map(|name| format!("congestion control {name} (the load generator's sockets use reno)"));
    let parts = [cores, field("/proc/cpuinfo", "model name"), memory, Some(system), congestion];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn line(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().to_owned())
}
