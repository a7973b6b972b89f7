//! A node's own file system, on an image that can lose what was never written to it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ottla_harness::{find_tool, output, wait_for};

/// The image is sparse, so only what is used takes room.
const IMAGE_BYTES: u64 = 4 << 30;
/// Set in the process that has its own mount namespace.
const IS_ISOLATED: &str = "OTTLA_CHAOS_HAS_MOUNT_NAMESPACE";
const NEEDS_ROOT: &str = "a power cut mounts images on loop devices, which takes root on Linux";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum FileSystem {
    Ext4,
    Xfs,
}

#[derive(Debug)]
pub(super) struct Disk {
    image: PathBuf,
    mount_point: PathBuf,
}

/// Runs this program anew in a mount namespace of its own, unless it has one. However the run ends,
/// even by `kill -9`, the kernel then unmounts its images and frees their loop devices.
pub(super) fn isolate_mounts() -> Result<()> {
    if env::var_os(IS_ISOLATED).is_some() {
        return Ok(());
    }
    let program = find_tool("unshare", "util-linux").context(NEEDS_ROOT)?;
    let unshare = || {
        let mut command = Command::new(&program);
        command.args(["--mount", "--propagation", "private", "--"]);
        command
    };
    output(unshare().arg("true"), b"").context(NEEDS_ROOT)?;
    let mut again = unshare();
    again.arg(env::current_exe()?).args(env::args_os().skip(1)).env(IS_ISOLATED, "1");
    Err(again.exec()).context("cannot run unshare")
}

impl Disk {
    /// Makes an image beside `mount_point`, and mounts it with the default options.
    pub(super) fn create(file_system: FileSystem, mount_point: &Path) -> Result<Self> {
        fs::create_dir_all(mount_point)?;
        let image = mount_point.with_extension("img");
        fs::File::create(&image)?.set_len(IMAGE_BYTES)?;
        let (tool, package, options): (_, _, &[_]) = match file_system {
            // Or the kernel would finish the formatting in the background, and never be at rest.
            FileSystem::Ext4 => ("mkfs.ext4", "e2fsprogs", &["-E", "lazy_itable_init=0"]),
            FileSystem::Xfs => ("mkfs.xfs", "xfsprogs", &[]),
        };
        output(Command::new(find_tool(tool, package)?).arg("-q").args(options).arg(&image), b"")?;
        let disk = Self { image, mount_point: mount_point.to_owned() };
        disk.mount().context(NEEDS_ROOT)?;
        Ok(disk)
    }

    /// Copies the image as it is at one instant, and flushes nothing. The node must be frozen.
    ///
    /// The kernel may still write back on its own, and a copy that such a write runs through is a
    /// state that no disk was ever in. So the copy counts only if the device took no write
    /// meanwhile.
    pub(super) fn snapshot(&self) -> Result<()> {
        let counters = self.counters()?;
        wait_for(
            "a copy of the image during which nothing is written",
            Duration::from_secs(60),
            || {
                let Some(before) = finished_writes(&counters)? else { return Ok(None) };
                let mut copy = Command::new("cp");
                output(copy.arg("--sparse=always").arg(&self.image).arg(self.copy()), b"")?;
                Ok((finished_writes(&counters)? == Some(before)).then_some(()))
            },
        )
    }

    /// Puts the [snapshot](Self::snapshot) in the image's place. The node must have ended.
    pub(super) fn restore(&self) -> Result<()> {
        output(Command::new("umount").arg(&self.mount_point), b"")?;
        fs::rename(self.copy(), &self.image)?;
        self.mount()
    }

    /// The loop device frees itself with the mount.
    fn mount(&self) -> Result<()> {
        let mut mount = Command::new(find_tool("mount", "mount")?);
        output(mount.args(["-o", "loop"]).arg(&self.image).arg(&self.mount_point), b"").map(drop)
    }

    /// The file in which the kernel counts the loop device's requests.
    fn counters(&self) -> Result<PathBuf> {
        let mut find = Command::new(find_tool("findmnt", "util-linux")?);
        find.args(["--noheadings", "--output", "MAJ:MIN", "--mountpoint"]).arg(&self.mount_point);
        Ok(Path::new("/sys/dev/block").join(output(&mut find, b"")?.0.trim()).join("stat"))
    }

    fn copy(&self) -> PathBuf {
        self.image.with_extension("copy")
    }
}

/// The writes and discards that the device has finished. `None` while any request is under way.
fn finished_writes(counters: &Path) -> Result<Option<u64>> {
    let text = fs::read_to_string(counters)
        .with_context(|| format!("cannot read {}", counters.display()))?;
    let fields = text.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    let field = |index: usize| fields.get(index).copied().context("the kernel counts too little");
    let (writes, in_flight, discards) = (field(4)?, field(8)?, field(11)?);
    ensure!(writes > 0, "the kernel does not count writes in {}", counters.display());
    Ok((in_flight == 0).then_some(writes + discards))
}
