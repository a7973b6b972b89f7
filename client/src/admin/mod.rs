//! Topics, settings and groups.
