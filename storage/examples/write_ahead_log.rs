//! A key-value map that survives a crash, by logging each change before it applies it.
//!
//! `cargo run -p ottla-storage --example write_ahead_log`

use std::collections::BTreeMap;
use std::error::Error;
use std::{env, fs, process, thread};

use ottla_storage::{Entry, Log, Reader};

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::temp_dir().join(format!("write-ahead-log-{}", process::id()));
    let mut log = Log::options().segment_bytes(64 << 20).open(&path)?;

    // A crash keeps both entries or neither, and after the sync it keeps both.
    log.append([Entry::new("90").key("ann"), Entry::new("10").key("bob")])?;
    log.sync()?;

    // A change that turns out to be wrong is taken back.
    let mistake = log.append([Entry::new("-1").key("bob")])?;
    log.truncate_from(mistake.start)?;

    // Another thread reads while this one appends.
    let reader = log.reader();
    let replay = thread::spawn(move || replay_all(&reader));
    log.append([Entry::new("5").key("cy")])?;
    assert!(replay.join().expect("the reader does not panic")?.len() >= 2);

    // Once the whole map has been written again, its history can go.
    let map = replay_all(&log.reader())?;
    let snapshot = log.append(map.iter().map(|(k, v)| Entry::new(&v[..]).key(&k[..])))?;
    log.delete_before(snapshot.start)?;
    drop(log);

    let log = Log::options().open(&path)?;
    println!("torn tail removed: {} bytes", log.recovery().truncated_bytes());
    assert_eq!(replay_all(&log.reader())?, map);
    println!("{} keys, at offsets {}..{}", map.len(), log.start_offset(), log.end_offset());
    Ok(fs::remove_dir_all(path)?)
}

fn replay_all(reader: &Reader) -> ottla_storage::Result<Map> {
    let mut map = Map::new();
    for entry in reader.iter_from(reader.start_offset())? {
        let entry = entry?;
        map.insert(entry.key().unwrap_or_default().to_vec(), entry.value().to_vec());
    }
    Ok(map)
}
