//! Shows a plan that moves offsets, for `topic trim` and `group reset`.

use ottla_client::admin::OffsetChange;
use serde_json::{Value, json};

use crate::output::{Table, or_dash};

/// `what` is the column header for the offset that moves.
pub(crate) fn table(what: &str, changes: &[OffsetChange]) -> Table {
    let mut table = Table::new(&["PARTITION", what, &format!("NEW-{what}")]);
    for change in changes {
        table.row(&[&change.topic_partition().partition(), &or_dash(change.from()), &change.to()]);
    }
    table
}

pub(crate) fn json(changes: &[OffsetChange]) -> Value {
    let one = |change: &OffsetChange| {
        let partition = change.topic_partition().partition();
        json!({"partition": partition, "from": change.from(), "to": change.to()})
    };
    changes.iter().map(one).collect()
}
