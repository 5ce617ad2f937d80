//! The order in which files are replaced, and what is derived from them.
