//! One Ottla node, as a library.
