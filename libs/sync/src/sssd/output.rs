//! A file that the import makes.

use std::path::PathBuf;

pub struct Output {
    pub path: PathBuf,
    pub text: String,
    pub is_secret: bool,
}
