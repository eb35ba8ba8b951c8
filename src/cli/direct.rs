//! `--cat` and `--ls`: the view without FUSE.

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::error::{At, Error, Result};
use crate::select::cut;
use crate::tree::{Tree, retry_if_stale};

const BLOCK_BYTES: u64 = 1 << 20;
const QUIET: Duration = Duration::from_secs(1);

/// Unbuffered, where `Stdout` would search each block for line ends.
fn stdout() -> Result<File> {
    Ok(std::io::stdout().as_fd().try_clone_to_owned()?.into())
}

pub fn cat(tree: &'static Tree, paths: &[PathBuf]) -> Result<()> {
    let (mut out, mut buffer) = (stdout()?, Vec::new());
    // It fails unless this is a pipe.
    let _ = nix::fcntl::fcntl(&out, nix::fcntl::F_SETPIPE_SZ(BLOCK_BYTES as i32));
    let shows_progress = std::io::stderr().is_terminal() && !out.is_terminal();
    for path in paths {
        let (start, mut bar) = (Instant::now(), None);
        let open = || {
            let node = tree.walk(path.as_os_str().as_bytes())?;
            if node.is_directory() {
                return Err(Error::new(
                    libc::EISDIR,
                    "is a directory; --ls lists it, and a table takes a suffix such as .csv",
                ));
            }
            node.measure(&AtomicBool::new(false)).and_then(|_| node.open())
        };
        let content = retry_if_stale(open).at(path.display())?;
        for (_, block) in cut(0..content.size(), BLOCK_BYTES) {
            buffer.resize((block.end - block.start) as usize, 0);
            content.read_at(block.start, &mut buffer).at(path.display())?;
            out.write_all(&buffer).at("stdout")?;
            if shows_progress && start.elapsed() > QUIET {
                bar.get_or_insert_with(|| progress_bar(content.size(), start)).set_position(block.end);
            }
        }
    }
    Ok(())
}

/// It clears itself when dropped.
fn progress_bar(size: u64, start: Instant) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}").unwrap_or(ProgressStyle::default_bar());
    ProgressBar::new(size).with_style(style).with_elapsed(start.elapsed())
}

pub fn list(tree: &'static Tree, path: &Path) -> Result<()> {
    let names = retry_if_stale(|| {
        let directory = tree.walk(path.as_os_str().as_bytes())?;
        let (entries, mut names) = (directory.entries()?, Vec::new());
        for position in 0..entries.positions() {
            names.extend(directory.listed_at(&entries, position)?.iter().map(|node| node.name.clone()));
        }
        Ok(names)
    });
    let mut out = BufWriter::new(stdout()?);
    let is_terminal = out.get_ref().is_terminal();
    for name in names.at(path.display())? {
        // As `ls` does, since a name could drive the terminal.
        let shown =
            if is_terminal { crate::error::one_line(crate::error::lossy(&name)).into_bytes() } else { name.into() };
        out.write_all(&shown).and_then(|()| out.write_all(b"\n")).at("stdout")?;
    }
    out.flush().at("stdout")
}
