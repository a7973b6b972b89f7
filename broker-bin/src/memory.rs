//! The memory that Linux lets this process have, as in a container, and giving it back.

use std::fs;
use std::path::Path;

/// Version 1 spells "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 60;

/// C libraries such as zstd allocate with glibc. Left alone, that comes to keep freed blocks of up to
/// 32 MiB in the arena of each thread that has used one, where no budget sees them. Call it before
/// the node's threads start.
pub(crate) fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        // Above the window of a usual decoder, which would pay for fresh pages each time.
        for (setting, bytes) in [(M_MMAP_THRESHOLD, (2 << 20) + 4096), (M_TRIM_THRESHOLD, 8 << 20)]
        {
            // SAFETY: it takes no pointers, and holds the allocator's lock.
            #[allow(unsafe_code)]
            unsafe {
                mallopt(setting, bytes)
            };
        }
    }
}

/// The lowest limit of its cgroup and of those above that. `None` if there is none to be found.
pub(crate) fn cgroup_limit() -> Option<u64> {
    limit_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn limit_under(root: &Path, memberships: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // A container may be told its group's whole path, and yet have that group mounted as the
        // root.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let texts =
            groups.filter_map(|group| fs::read_to_string(mount.join(group).join(file)).ok());
        texts.filter_map(|text| text.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit).min().filter(|bytes| (1..UNLIMITED).contains(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "700\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/c/memory.limit_in_bytes", "500\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        }
        let limits = ["0::/a/b", "3:cpu:/a\n4:memory:/c/d", "4:memory:/\n0::/"]
            .map(|it| limit_under(root.path(), it));
        assert_eq!(limits, [Some(700), Some(500), None]);
    }
}
