//! Ottla's cluster metadata and the decisions that change it.
