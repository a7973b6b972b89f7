//! What loading makes of the records that a later release may write.

use ottla_coordinator::LoadError;
use ottla_coordinator::group::Group;
use ottla_coordinator::runtime::Loader;
use ottla_coordinator::transaction::Transaction;
use ottla_record::{Batch, BatchBuilder, Compression};

/// Type 1: group `g`, topic `t`, partition 0.
const OFFSET_KEY: &[u8] = &[0, 1, 0, 1, b'g', 0, 1, b't', 0, 0, 0, 0];
/// Type 0: the transactional id `x`.
const TRANSACTION_KEY: &[u8] = &[0, 0, 0, 1, b'x'];
/// One tagged field, with the tag 99 and one byte.
const UNKNOWN_FIELD: &[u8] = &[1, 99, 1, 7];

fn batch_of(key: &[u8], value: &[u8]) -> Vec<u8> {
    let mut batch = BatchBuilder::new(Compression::None);
    batch.push(0, Some(key), Some(value), &[]);
    batch.finish().unwrap().to_bytes().to_vec()
}

fn load_group(key: &[u8], value: &[u8]) -> Result<(), LoadError> {
    let bytes = batch_of(key, value);
    Loader::<Group>::default().replay(&Batch::parse(&bytes).unwrap())
}

fn load_transaction(key: &[u8], value: &[u8]) -> Result<(), LoadError> {
    let bytes = batch_of(key, value);
    Loader::<Transaction>::default().replay(&Batch::parse(&bytes).unwrap())
}

/// Laid out as in version 4: offset and epoch, empty metadata, and a time.
fn offset_value(version: u8) -> Vec<u8> {
    let parts: [&[u8]; 5] = [&[0, version], &[0; 12], &[1], &[0; 8], UNKNOWN_FIELD];
    parts.concat()
}

/// Laid out as in version 1: producer and timeout, the status, no partitions, and two times.
fn transaction_value(version: u8, status: u8) -> Vec<u8> {
    let parts: [&[u8]; 5] = [&[0, version], &[0; 14], &[status, 1], &[0; 16], UNKNOWN_FIELD];
    parts.concat()
}

#[test]
fn an_unknown_type_or_tagged_field_is_skipped() {
    load_group(&[0, 99], &[0xff]).unwrap();
    load_transaction(&[0, 99], &[0xff]).unwrap();
    load_group(OFFSET_KEY, &offset_value(4)).unwrap();
    load_transaction(TRANSACTION_KEY, &transaction_value(1, 0)).unwrap();
}

#[test]
fn an_unknown_version_or_status_stops_the_load() {
    let newer = load_group(OFFSET_KEY, &offset_value(5));
    assert!(matches!(newer, Err(LoadError::Record(_))), "{newer:?}");
    let newer = load_transaction(TRANSACTION_KEY, &transaction_value(2, 0));
    assert!(matches!(newer, Err(LoadError::Record(_))), "{newer:?}");
    let unknown = load_transaction(TRANSACTION_KEY, &transaction_value(1, 9));
    assert!(matches!(unknown, Err(LoadError::Status(9))), "{unknown:?}");
}
