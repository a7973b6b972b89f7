//! The simulated file system's tree, and the faults that are waiting to strike it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Component, Path};

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;

use super::inode::{Contents, Directory, Inode, InodeId, Relink};

const ROOT: InodeId = 0;
/// The size, and the free space, of a disk that was given no capacity.
pub(super) const UNLIMITED_BYTES: u64 = 1 << 40;

#[derive(Debug)]
pub(super) struct SimFileSystem {
    pub(super) inodes: BTreeMap<InodeId, Inode>,
    /// Counts kills and power cuts. A handle works only in the boot that made it.
    pub(super) boot: u64,
    pub(super) operations: u64,
    pub(super) syncs: u64,
    pub(super) written_bytes: u64,
    pub(super) power_ends_at: Option<u64>,
    pub(super) faults: BTreeMap<u64, io::Error>,
    pub(super) capacity: Option<u64>,
    pub(super) can_syncfs: bool,
    pub(super) ignores_case: bool,
    next_inode: InodeId,
    history: DefaultHasher,
    random: Random,
}

impl SimFileSystem {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            inodes: BTreeMap::from([(ROOT, Inode::Directory(Directory::default()))]),
            boot: 0,
            operations: 0,
            syncs: 0,
            written_bytes: 0,
            power_ends_at: None,
            faults: BTreeMap::new(),
            capacity: None,
            can_syncfs: true,
            ignores_case: false,
            next_inode: ROOT + 1,
            history: DefaultHasher::new(),
            random: Random::seed_from_u64(seed),
        }
    }

    /// Another disk with the same files, synced or not, and no planned fault.
    pub(super) fn fork(&self, seed: u64) -> Self {
        Self {
            inodes: self.inodes.clone(),
            capacity: self.capacity,
            can_syncfs: self.can_syncfs,
            ignores_case: self.ignores_case,
            next_inode: self.next_inode,
            ..Self::new(seed)
        }
    }

    /// Counts an operation. Fails if it cannot run at all, else gives the fault planned for it.
    pub(super) fn begin(&mut self, boot: u64, what: impl Hash) -> io::Result<Option<io::Error>> {
        if boot != self.boot {
            return Err(io::Error::other("the simulated process has ended"));
        }
        let number = self.operations;
        self.operations += 1;
        what.hash(&mut self.history);
        if self.power_ends_at.is_some_and(|end| number >= end) {
            return Err(io::Error::other("the simulated disk has no power"));
        }
        Ok(self.faults.remove(&number))
    }

    pub(super) fn end_process(&mut self) {
        self.boot += 1;
        self.power_ends_at = None;
        self.files().for_each(|file| file.locked = false);
    }

    pub(super) fn lose_power(&mut self) {
        self.end_process();
        let mut survivors = BTreeMap::new();
        let mut reached = vec![ROOT];
        while let Some(id) = reached.pop() {
            let Some(mut inode) = self.inodes.remove(&id) else { continue };
            match &mut inode {
                Inode::File(file) => {
                    file.lose_power(&mut self.random);
                    file.unlinked = false;
                }
                Inode::Directory(directory) => {
                    directory.lose_power(&mut self.random);
                    reached.extend(directory.entries.values());
                }
            }
            survivors.insert(id, inode);
        }
        self.inodes = survivors;
    }

    pub(super) fn digest(&self) -> u64 {
        let mut hasher = self.history.clone();
        for inode in self.inodes.values() {
            match inode {
                Inode::File(file) => file.bytes.hash(&mut hasher),
                Inode::Directory(directory) => directory.entries.hash(&mut hasher),
            }
        }
        hasher.finish()
    }

    pub(super) fn free_bytes(&mut self) -> u64 {
        self.capacity.map_or(UNLIMITED_BYTES, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    pub(super) fn used_bytes(&mut self) -> u64 {
        self.files().filter(|file| !file.unlinked).map(|file| file.allocated_bytes()).sum()
    }

    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut Contents> {
        self.inodes.values_mut().filter_map(|inode| match inode {
            Inode::File(file) => Some(file),
            Inode::Directory(_) => None,
        })
    }

    pub(super) fn file(&mut self, id: InodeId) -> io::Result<&mut Contents> {
        match self.inodes.get_mut(&id) {
            Some(Inode::File(file)) => Ok(file),
            _ => Err(ErrorKind::IsADirectory.into()),
        }
    }

    /// The file at `path`, if it has a byte at `position`.
    pub(super) fn file_with(&mut self, path: &Path, position: u64) -> io::Result<&mut Contents> {
        let id = self.resolve(path)?;
        let file = self.file(id)?;
        if position >= file.bytes.len() as u64 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(file)
    }

    pub(super) fn directory(&mut self, id: InodeId) -> io::Result<&mut Directory> {
        match self.inodes.get_mut(&id) {
            Some(Inode::Directory(directory)) => Ok(directory),
            _ => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// Relative paths start at the root.
    pub(super) fn resolve(&mut self, path: &Path) -> io::Result<InodeId> {
        path.components().try_fold(ROOT, |id, component| match component {
            Component::RootDir | Component::CurDir => Ok(id),
            name => {
                let name = self.spelling(id, &name.as_os_str().to_string_lossy())?;
                let entry = self.directory(id)?.entries.get(&name);
                entry.copied().ok_or_else(|| ErrorKind::NotFound.into())
            }
        })
    }

    pub(super) fn create(&mut self, path: &Path, inode: Inode) -> io::Result<InodeId> {
        let id = self.next_inode;
        let (parent, name) = self.parent(path)?;
        if parent.entries.contains_key(&name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        parent.relink(Relink { remove: None, insert: Some((name, id)) });
        self.inodes.insert(id, inode);
        self.next_inode += 1;
        Ok(id)
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "only renames within a directory are modelled");
        let id = self.resolve(from)?;
        if let Ok(replaced) = self.resolve(to) {
            self.release(replaced)?;
        }
        let (_, old) = self.parent(from)?;
        let (parent, new) = self.parent(to)?;
        parent.relink(Relink { remove: Some(old), insert: Some((new, id)) });
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let id = self.resolve(path)?;
        self.release(id)?;
        let (parent, name) = self.parent(path)?;
        parent.relink(Relink { remove: Some(name), insert: None });
        Ok(())
    }

    fn release(&mut self, id: InodeId) -> io::Result<()> {
        if let Ok(file) = self.file(id) {
            file.unlinked = true;
        } else if !self.directory(id)?.entries.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        Ok(())
    }

    pub(super) fn parent(&mut self, path: &Path) -> io::Result<(&mut Directory, String)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        if name.len() > 255 {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let id = self.resolve(parent)?;
        let name = self.spelling(id, &name.to_string_lossy())?;
        Ok((self.directory(id)?, name))
    }

    /// The name under which `directory` has that entry, or would get it.
    fn spelling(&mut self, directory: InodeId, name: &str) -> io::Result<String> {
        if !self.ignores_case {
            return Ok(name.to_owned());
        }
        let mut entries = self.directory(directory)?.entries.keys();
        Ok(entries.find(|it| it.eq_ignore_ascii_case(name)).map_or(name, |it| it).to_owned())
    }
}
