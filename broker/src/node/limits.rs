//! Shares the process's descriptors out between connections and files.

use crate::Config;

/// Assumed where the system will not say.
const USUAL_LIMIT: u64 = 1024;

pub(super) struct Descriptors {
    pub(super) connections: usize,
    pub(super) files_per_data_dir: usize,
}

impl Descriptors {
    /// Half for connections and a third for open logs, which also get what `max.connections` leaves
    /// of that half. The rest is for runtimes, and for files that replies still hold after the
    /// cache has let go of them.
    pub(super) fn share(config: &Config) -> Self {
        let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(USUAL_LIMIT);
        let limit = limit.min(1 << 20) as usize;
        let connections =
            config.connections.max.unwrap_or(config.connections.affordable.min(limit / 2));
        let files = limit / 3 + (limit / 2).saturating_sub(connections);
        Self { connections, files_per_data_dir: files / config.log_dirs.len() }
    }
}
