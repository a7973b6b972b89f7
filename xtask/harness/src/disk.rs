//! A node's own file system, on an image that can fill up, freeze, or lose what was never written
//! to it.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::{find_tool, output, wait_for};

/// The image is sparse, so only what is used takes room.
const IMAGE_BYTES: u64 = 4 << 30;
/// Set in the process that has its own mount namespace.
const IS_ISOLATED: &str = "OTTLA_XTASK_HAS_MOUNT_NAMESPACE";
const NEEDS_ROOT: &str = "cannot mount an image on a loop device, which takes root on Linux";
/// Freezes `$1` with the tool `$0`, and thaws it when stdin ends, as it does if the parent is killed.
const FREEZE_SCRIPT: &str = r#"trap '' HUP INT PIPE TERM
"$0" --freeze "$1" || exit
echo frozen
read -r _
"$0" --unfreeze "$1""#;

/// What a [`Disk`] is formatted as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum FileSystem {
    /// Needs e2fsprogs
    Ext4,
    /// Needs xfsprogs
    Xfs,
}

/// A mounted image. It is unmounted on drop.
#[derive(Debug)]
pub struct Disk {
    image: PathBuf,
    mount_point: PathBuf,
}

/// A [`Disk`] is frozen until this is dropped, or this process ends in any way. A process that waits
/// for the disk cannot be killed meanwhile.
#[derive(Debug)]
#[must_use = "dropping it thaws the disk"]
pub struct Frozen(Child);

/// Runs this program anew in a mount namespace of its own, unless it has one. However the run ends,
/// even by `kill -9`, the kernel then unmounts its images and frees their loop devices.
pub fn isolate_mounts() -> Result<()> {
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
    pub fn create(file_system: FileSystem, mount_point: &Path) -> Result<Self> {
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

    /// Takes every free block of an ext4 image, as another program might, until [`Self::free_up`].
    pub fn fill(&self) -> Result<()> {
        self.check_mounted()?;
        let mut allocate = Command::new(find_tool("fallocate", "util-linux")?);
        allocate.arg("--length").arg(IMAGE_BYTES.to_string()).arg(self.ballast());
        // It keeps what it has got when the space runs out.
        ensure!(output(&mut allocate, b"").is_err(), "the image has more room than its size");
        let mut ballast = fs::File::options().append(true).open(self.ballast())?;
        match io::copy(&mut io::repeat(0).take(IMAGE_BYTES), &mut ballast) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            outcome => bail!("cannot fill {}: {outcome:?}", self.mount_point.display()),
        }
    }

    /// Gives back what [`Self::fill`] took.
    pub fn free_up(&self) -> Result<()> {
        Ok(fs::remove_file(self.ballast())?)
    }

    /// Blocks every write to the file system, with `fsfreeze`.
    pub fn freeze(&self) -> Result<Frozen> {
        self.check_mounted()?;
        let mut shell = Command::new("sh");
        shell.args(["-c", FREEZE_SCRIPT]).arg(find_tool("fsfreeze", "util-linux")?);
        shell.arg(&self.mount_point).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Not a `Process`, and in a group of its own: it has to outlive this one to thaw the disk.
        let (mut frozen, mut said) = (Frozen(shell.process_group(0).spawn()?), String::new());
        BufReader::new(frozen.0.stdout.take().context("it has no pipe")?).read_line(&mut said)?;
        ensure!(said == "frozen\n", "cannot freeze {}", self.mount_point.display());
        Ok(frozen)
    }

    /// Copies the image as it is at one instant, and flushes nothing. The node must be frozen.
    ///
    /// The kernel may still write back on its own, and a copy that such a write runs through is a
    /// state that no disk was ever in. So the copy counts only if the device took no write
    /// meanwhile.
    pub fn snapshot(&self) -> Result<()> {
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
    pub fn restore(&self) -> Result<()> {
        output(Command::new("umount").arg(&self.mount_point), b"")?;
        fs::rename(self.copy(), &self.image)?;
        self.mount()
    }

    /// The loop device frees itself with the mount.
    fn mount(&self) -> Result<()> {
        let mut mount = Command::new(find_tool("mount", "mount")?);
        output(mount.args(["-o", "loop"]).arg(&self.image).arg(&self.mount_point), b"").map(drop)
    }

    /// Without the mount, a fault would strike the machine's own file system.
    fn check_mounted(&self) -> Result<()> {
        let device = |path: &Path| fs::metadata(path).map(|it| it.dev());
        let is_mounted = device(&self.mount_point)? != device(&self.image)?;
        ensure!(is_mounted, "no image is mounted on {}", self.mount_point.display());
        Ok(())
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

    fn ballast(&self) -> PathBuf {
        self.mount_point.join("ballast")
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let mut unmount = Command::new("umount");
        if self.check_mounted().is_ok()
            && let Err(error) = output(unmount.arg("--lazy").arg(&self.mount_point), b"")
        {
            eprintln!("warning: cannot unmount {}: {error:#}", self.mount_point.display());
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        match self.0.wait() {
            Ok(status) if status.success() => {}
            outcome => eprintln!("warning: fsfreeze failed: {outcome:?}"),
        }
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
