//! What becomes of a replica whose log is in none of the node's directories. Pure.

/// What the node knows of such a replica.
#[derive(Clone, Copy, Debug)]
pub(super) struct MissingLog {
    /// Whether a whole log of the partition has been set aside on this node.
    pub(super) has_stray: bool,
    /// Whether the data directory in which the controller placed it is among `log.dirs`.
    pub(super) has_data_dir: bool,
    /// Whether an earlier run of the node should have created it.
    pub(super) should_exist: bool,
    /// Whether the partition has other replicas.
    pub(super) is_replicated: bool,
    /// Whether the node is in the ISR or the ELR, and so may be elected for what it once held.
    pub(super) is_electable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The stray log goes back into service.
    PutBack,
    /// The replica is new, and gets an empty log.
    Create,
    /// It gets an empty log, with a warning. No other replica can be truncated to match it.
    StartEmpty,
    /// It is offline until the controller has taken it out of the ISR and the ELR, and only then
    /// gets an empty log. Otherwise it could be elected, and whole replicas truncated to match it.
    CopyAnew,
    /// Its disk may only be unmounted, and an empty log elsewhere would hide the records on it.
    StayOffline,
}

impl MissingLog {
    pub(super) fn fate(self) -> Fate {
        match self {
            Self { has_stray: true, .. } => Fate::PutBack,
            Self { has_data_dir: false, .. } => Fate::StayOffline,
            Self { should_exist: false, .. } => Fate::Create,
            Self { is_replicated: true, is_electable: true, .. } => Fate::CopyAnew,
            Self { .. } => Fate::StartEmpty,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_log_starts_empty_only_where_that_can_hide_or_truncate_nothing() {
        let lost = MissingLog {
            has_stray: false,
            has_data_dir: true,
            should_exist: true,
            is_replicated: true,
            is_electable: true,
        };
        let new = MissingLog { should_exist: false, ..lost };
        for (log, fate) in [
            (lost, Fate::CopyAnew),
            (MissingLog { is_electable: false, ..lost }, Fate::StartEmpty),
            (MissingLog { is_replicated: false, ..lost }, Fate::StartEmpty),
            (MissingLog { has_data_dir: false, ..lost }, Fate::StayOffline),
            (MissingLog { has_data_dir: false, is_replicated: false, ..lost }, Fate::StayOffline),
            (MissingLog { has_stray: true, ..lost }, Fate::PutBack),
            (MissingLog { has_stray: true, has_data_dir: false, ..lost }, Fate::PutBack),
            (new, Fate::Create),
            (MissingLog { is_electable: false, ..new }, Fate::Create),
            (MissingLog { has_data_dir: false, ..new }, Fate::StayOffline),
            (MissingLog { has_stray: true, ..new }, Fate::PutBack),
        ] {
            assert_eq!(log.fate(), fate, "{log:?}");
        }
    }
}
