//! Discarding the records that no replica has whole, at an operator's word.
//!
//! Only the leader does. It writes the segment anew without them, and the other replicas, which
//! lack them too, then heal from it or fetch past the place.

use std::ops::Range;
use std::sync::Arc;

use ottla_ids::Offset;
use ottla_storage::ErrorKind;

use super::gather::{Gathered, covers};
use super::{Case, CaseId, HealError, Healer, describe, steps};
use crate::milestone;
use crate::partitions::{DiscardError, DiscardRequest, Discarded, IoClass, Partition};

impl Healer<'_> {
    pub(super) async fn discard(
        &mut self,
        request: DiscardRequest,
    ) -> Result<Discarded, DiscardError> {
        let (id, mut discarded) = (request.partition, Discarded::default());
        let partition = self.upkeep.data_dir.partition(id).ok_or(DiscardError::Busy)?;
        let own = self.cases.range((id, Offset::ZERO)..).map(|(&case, _)| case);
        for case_id in Vec::from_iter(own.take_while(|case| case.0 == id)) {
            let mut case = self.cases.remove(&case_id).expect("it was just seen");
            let outcome =
                self.discard_in(&partition, &request, case_id, &mut case, &mut discarded).await;
            self.publish(case_id, &case);
            self.cases.insert(case_id, case);
            outcome?;
        }
        Ok(discarded)
    }

    async fn discard_in(
        &mut self,
        partition: &Partition,
        request: &DiscardRequest,
        id: CaseId,
        case: &mut Case,
        discarded: &mut Discarded,
    ) -> Result<(), DiscardError> {
        let DiscardRequest { agreed, ignores_unavailable, .. } = request;
        // Nothing goes on the word of an old scan.
        case.needs_scan |= agreed.is_some() && case.damaged.is_some();
        let scanned = self.scan_if_needed(partition, id, case).await;
        scanned.map_err(|error| self.explain(partition, case, error))?;
        let Some((damaged, _)) = case.damaged.clone() else { return Ok(()) };
        let gathered = self.gather(partition, &damaged, true).await;
        let Gathered { patch, unavailable, is_in_doubt, .. } =
            gathered.map_err(|error| self.explain(partition, case, error))?;
        if is_in_doubt {
            return Err(DiscardError::Busy);
        }
        let missing = patch.missing();
        if missing.is_empty() {
            return Ok(());
        }
        if let Some(agreed) = agreed {
            let nearest =
                |a: &Range<Offset>| agreed.get(agreed.partition_point(|b| b.end <= a.start));
            let overlaps = |a: &Range<Offset>| nearest(a).is_some_and(|b| b.start < a.end);
            if !missing.iter().any(overlaps) {
                return Ok(());
            } else if !missing.iter().all(|it| covers(agreed, it)) {
                return Err(DiscardError::Outdated);
            } else if let Some(&node) = unavailable.first().filter(|_| !ignores_unavailable) {
                return Err(DiscardError::Unavailable(node));
            }
            let rewritten = steps::rewrite(partition, &damaged, &patch).await;
            rewritten.map_err(|error| self.explain(partition, case, error))?;
            let (path, offsets) = (partition.path(), describe(missing));
            tracing::warn!(?path, offsets, "discarded damaged records, as an operator asked");
            tracing::debug!(milestone = milestone::RECORDS_DISCARDED);
            case.close();
        } else {
            let patch = Arc::clone(&patch);
            let look = move || patch.may_abort_transactions();
            let may_abort = partition.data_dir().run(IoClass::Background, look).await;
            discarded.may_abort_transactions |=
                may_abort.map_err(|error| self.explain(partition, case, error.into()))?;
        }
        discarded.offsets.extend_from_slice(missing);
        discarded.unavailable.extend(unavailable);
        Ok(())
    }

    fn explain(&self, partition: &Partition, case: &mut Case, error: HealError) -> DiscardError {
        self.note_failure(partition, case, Some(&error));
        match error {
            HealError::Busy => DiscardError::Busy,
            HealError::Storage(error) if error.kind() == ErrorKind::InvalidInput => {
                DiscardError::Refused(error.to_string())
            }
            error => DiscardError::Failed(error.to_string()),
        }
    }
}
