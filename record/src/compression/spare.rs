//! Buffers and codec contexts that a thread keeps from one batch to the next.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

/// The most that a thread keeps in one buffer or context: enough for every codec's usual settings.
pub(super) const MAX_KEPT_BYTES: usize = 4 << 20;

pub(super) type ThreadCache<T> = Cell<Option<T>>;

/// A value on loan from a thread's cache, in whatever state its last user left it.
pub(super) struct Spare<T: 'static> {
    value: Option<T>,
    cache: &'static LocalKey<ThreadCache<T>>,
}

impl<T> Spare<T> {
    pub(super) fn take(cache: &'static LocalKey<ThreadCache<T>>, make: impl FnOnce() -> T) -> Self {
        let kept = cache.try_with(Cell::take).ok().flatten();
        Self { value: Some(kept.unwrap_or_else(make)), cache }
    }

    /// Frees the value. Only for the `drop` of its owner.
    pub(super) fn discard(&mut self) {
        self.value = None;
    }
}

impl<T> Deref for Spare<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("a spare is not used once discarded")
    }
}

impl<T> DerefMut for Spare<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("a spare is not used once discarded")
    }
}

impl<T> Drop for Spare<T> {
    fn drop(&mut self) {
        // A thread that is ending has no cache, and the value is freed instead.
        let _ = self.cache.try_with(|cache| cache.set(self.value.take()));
    }
}

thread_local! {
    static WINDOW: ThreadCache<Vec<u8>> = const { Cell::new(None) };
}

/// Where a decoder puts its pieces.
pub(super) struct Window(Spare<Vec<u8>>);

impl Window {
    pub(super) fn take() -> Self {
        Self(Spare::take(&WINDOW, Vec::new))
    }

    /// Room for `len` bytes, holding anything.
    pub(super) fn first(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len {
            // Fresh zeroed pages cost nothing until they are written, unlike those of `resize`.
            *self.0 = vec![0; len.next_power_of_two()];
        }
        &mut self.0[..len]
    }

    pub(super) fn filled(&self, len: usize) -> &[u8] {
        &self.0[..len]
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.0.len() > MAX_KEPT_BYTES {
            self.0.discard();
        }
    }
}
