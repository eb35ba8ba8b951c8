//! The options that shape reading, after the command line has been checked.

use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// A file or a folder, as an absolute path.
    pub source: PathBuf,
    /// Without symlinks. No path below it is ever opened.
    pub mount_point: Option<PathBuf>,
    pub cache_size: usize,
    pub cache_dir: Option<PathBuf>,
    pub cache_dir_size: u64,
    pub threads: usize,
    pub pad_numbers: bool,
    pub selections: Option<PathBuf>,
    /// Without symlinks.
    pub allow_external: Vec<PathBuf>,
    pub fill_missing: bool,
    pub ignore_writer: bool,
    pub allow_other: bool,
}
