//! Reading what a consumer of the classic protocol joins with.

use bytes::Bytes;
use ottla_protocol::Data;
use ottla_protocol::consumer_protocol::ConsumerProtocolSubscription as Subscription;

/// The version and the subscription in `metadata`, or `None` if it is not a consumer's.
pub(crate) fn decode(metadata: &Bytes) -> Option<(i16, Subscription)> {
    // kafka-go states version 1 and writes the fields of version 0.
    let as_first_version =
        || Subscription::decode([&[0, 0], metadata.get(2..)?].concat().into()).ok();
    Subscription::decode(metadata.clone()).ok().or_else(as_first_version)
}
