//! What an operator does to a simulated disk from outside: backups, snapshots and restores.
//!
//! None of it counts as an operation, meets a planned fault or warms the page cache.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::SimDisk;
use super::file_system::SimFileSystem;
use super::inode::{Contents, Directory, Inode, InodeId};
use crate::lock;

/// A file or a directory, as programs see it.
enum Tree {
    File(Vec<u8>),
    Directory(BTreeMap<String, Tree>),
}

impl SimDisk {
    /// Another disk with all that programs see on this one, synced: `cp -a` of a stopped node.
    pub fn backup(&self, seed: u64) -> Self {
        let mut file_system = lock(&self.0).fork(seed);
        for inode in file_system.inodes.values_mut() {
            match inode {
                Inode::File(file) => file.sync(),
                Inode::Directory(directory) => directory.sync(),
            }
        }
        file_system.lose_power();
        Self(Arc::new(Mutex::new(file_system)))
    }

    /// Another disk with what a power cut would leave of this one, which is not disturbed: a
    /// snapshot of a running node's volume. The seed decides which unsynced changes it has.
    pub fn snapshot(&self, seed: u64) -> Self {
        let mut file_system = lock(&self.0).fork(seed);
        file_system.lose_power();
        Self(Arc::new(Mutex::new(file_system)))
    }

    /// Replaces the file or directory at `path` with that of `source`, durably.
    ///
    /// # Errors
    /// If `source` lacks `path`, this disk lacks its parent, or it is the root.
    pub fn restore(&self, source: &Self, path: impl AsRef<Path>) -> io::Result<()> {
        self.copy_from(source, &path, &path)
    }

    /// Like [`restore`](Self::restore), under another name. `source` may be this disk.
    ///
    /// # Errors
    /// If `source` lacks `from`, this disk lacks the parent of `to`, or `to` is the root.
    pub fn copy_from(
        &self,
        source: &Self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> io::Result<()> {
        let tree = {
            let mut source = lock(&source.0);
            let id = source.resolve(from.as_ref())?;
            source.tree(id)
        };
        let mut file_system = lock(&self.0);
        if file_system.resolve(to.as_ref()).is_ok() {
            file_system.remove_tree(to.as_ref())?;
        }
        file_system.create_tree(to.as_ref(), tree)
    }

    /// Removes a file, or a directory with all in it, durably.
    ///
    /// # Errors
    /// If there is nothing at `path`, or it is the root.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        lock(&self.0).remove_tree(path.as_ref())
    }

    /// The names in a directory, sorted.
    ///
    /// # Errors
    /// If there is no such directory.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        lock(&self.0).names(path.as_ref())
    }

    /// The bytes of a file, as a program would read them now.
    ///
    /// # Errors
    /// If there is no such file.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let mut file_system = lock(&self.0);
        let id = file_system.resolve(path.as_ref())?;
        Ok(file_system.file(id)?.bytes.clone())
    }
}

impl SimFileSystem {
    fn tree(&self, id: InodeId) -> Tree {
        match &self.inodes[&id] {
            Inode::File(file) => Tree::File(file.bytes.clone()),
            Inode::Directory(directory) => {
                let entries = directory.entries.iter();
                Tree::Directory(entries.map(|(name, &id)| (name.clone(), self.tree(id))).collect())
            }
        }
    }

    fn names(&mut self, path: &Path) -> io::Result<Vec<String>> {
        let id = self.resolve(path)?;
        Ok(self.directory(id)?.entries.keys().cloned().collect())
    }

    fn create_tree(&mut self, path: &Path, tree: Tree) -> io::Result<()> {
        match tree {
            Tree::File(bytes) => {
                self.create(path, Inode::File(Contents::at_rest(bytes)))?;
            }
            Tree::Directory(entries) => {
                self.create(path, Inode::Directory(Directory::default()))?;
                for (name, tree) in entries {
                    self.create_tree(&path.join(name), tree)?;
                }
            }
        }
        self.parent(path)?.0.sync();
        Ok(())
    }

    fn remove_tree(&mut self, path: &Path) -> io::Result<()> {
        self.parent(path)?;
        let id = self.resolve(path)?;
        if self.directory(id).is_ok() {
            self.names(path)?.iter().try_for_each(|name| self.remove_tree(&path.join(name)))?;
        }
        self.remove(path)?;
        self.parent(path)?.0.sync();
        Ok(())
    }
}
