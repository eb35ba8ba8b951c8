//! The command line. The help, the man page and the completions are all made from this.

use std::ffi::OsString;

use std::path::{Path, PathBuf};

use clap::{ArgGroup, CommandFactory, Parser, ValueHint};
use fuser::MountOption;

use crate::error::{At, Error, Result};
use crate::format::Format;
use crate::mount::Mounting;
use crate::settings::Settings;

const USAGE: &str = "h5mount [OPTIONS] SOURCE DIR [-- COMMAND...]
       h5mount -u DIR
       h5mount [OPTIONS] --cat SOURCE PATH...
       h5mount [OPTIONS] --ls SOURCE [PATH]";

const NAMES: &str = "Groups are directories. Datasets and compound members are files of packed little-endian values.
These names open too, although they are not listed:
  x.npy x.txt x.csv x.exact.csv x.bin x.arrow x.tif x.png   other formats
  x.info .info .tree                    shape, type and attributes; every object below a directory
  x@5,:,1  x@::10  x@1+100+121          selections, from zero as in NumPy, before any suffix
  x@at-NAME  x@at1-NAME  x@mask-NAME    selections from NAME.txt or NAME.npy in --selections
  t/a,b.csv                             a table of members, or of a group's 1-D datasets
  .h5mount/log  .h5mount/stats          why something failed; counters";

/// Shows HDF5 files as a read-only filesystem
#[derive(Parser)]
#[command(name = "h5mount", version, override_usage = USAGE, after_help = NAMES, args_override_self = true)]
#[command(group = ArgGroup::new("form").args(["unmount", "cat", "ls", "man", "completions"]).conflicts_with("command"))]
pub struct Arguments {
    /// An HDF5 file, or a folder of them
    #[arg(value_hint = ValueHint::AnyPath)]
    pub source: Option<PathBuf>,
    /// The directory to mount on, empty or new; or paths in the view, for --cat and --ls
    #[arg(value_name = "DIR|PATH", value_hint = ValueHint::DirPath)]
    pub paths: Vec<PathBuf>,
    /// Run this, then unmount and exit with its status, which is not 0 if a read failed
    #[arg(last = true)]
    command: Vec<OsString>,
    /// Stay in the foreground, and log to stderr
    #[arg(short, long)]
    pub foreground: bool,
    /// Unmount, and warn if any read failed
    #[arg(short, long, value_name = "DIR", conflicts_with = "source", value_hint = ValueHint::DirPath)]
    pub unmount: Option<PathBuf>,
    /// Write files of the view to stdout, without FUSE
    #[arg(long)]
    pub cat: bool,
    /// List a directory of the view, without FUSE
    #[arg(long)]
    pub ls: bool,
    /// Memory for decoded data, such as 512K, 64M or 2G [default: a quarter of the memory, at most 4G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,
    /// Keep decoded data across mounts, in DIR/h5mount-UID
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    cache_dir: Option<PathBuf>,
    /// The most that --cache-dir holds
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "10G")]
    cache_dir_size: u64,
    /// Threads that decode [default: the number of processors]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// List these formats too, such as npy,csv
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    show: Vec<Format>,
    /// List numbers in names zero-padded, so that they sort
    #[arg(long)]
    pad_numbers: bool,
    /// The folder of the files that at-NAME, at1-NAME and mask-NAME read
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    selections: Option<PathBuf>,
    /// Also read external storage from below this folder; may be repeated
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    allow_external: Vec<PathBuf>,
    /// Read fill values where a virtual source or external storage is missing
    #[arg(long)]
    fill_missing: bool,
    /// Read a file that a writer holds, although it may be half written
    #[arg(long)]
    ignore_writer: bool,
    /// Append the log to this file
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// Also log the mount and each file opened, to --log-file or stderr
    #[arg(short, long)]
    pub verbose: bool,
    /// allow_other, allow_root, uid=N, gid=N, or any long option without its dashes; separated by commas
    #[arg(short, value_name = "OPTIONS", value_delimiter = ',')]
    options: Vec<String>,
    /// Print the man page
    #[arg(long)]
    pub man: bool,
    /// Print completions for a shell
    #[arg(long, value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
}

fn parse_size(text: &str) -> std::result::Result<u64, &'static str> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.filter(|&size| size < 1 << 60).ok_or("give a size such as 512K, 64M or 2G")
}

fn folder(path: &Path, option: &str) -> Result<PathBuf> {
    let real = path.canonicalize().map_err(Error::from);
    real.and_then(|real| if real.is_dir() { Ok(real) } else { Err(nix::Error::ENOTDIR.into()) })
        .at(format_args!("{option} {}", path.display()))
}

impl Arguments {
    /// Parses twice, since `-o` may hold long options.
    pub fn from_command_line(mut words: Vec<OsString>) -> std::result::Result<Self, clap::Error> {
        let (first, command) = (Self::try_parse_from(&words)?, Self::command());
        let (mut long_options, mut rest) = (Vec::new(), Vec::new());
        for option in first.options {
            let (name, value) = option.split_at(option.find('=').unwrap_or(option.len()));
            let name = name.replace('_', "-");
            if command.get_arguments().any(|argument| argument.get_long() == Some(&name)) {
                long_options.push(format!("--{name}{value}"));
            } else if let Some(show) = long_options.last_mut().filter(|last| last.starts_with("--show="))
                && <Format as clap::ValueEnum>::from_str(&option, false).is_ok()
            {
                *show += &format!(",{option}");
            } else {
                rest.push(option);
            }
        }
        words.splice(1..1, long_options.into_iter().map(OsString::from));
        Ok(Self { options: rest, ..Self::try_parse_from(words)? })
    }

    pub fn settings(&self, source: &Path) -> Result<(Settings, Mounting)> {
        let processors = || std::thread::available_parallelism().map_or(1, usize::from);
        let mut settings = Settings {
            source: std::path::absolute(source).at(source.display())?,
            mount_point: None,
            cache_size: self.cache_size.unwrap_or_else(|| (super::memory::available() / 4).min(4 << 30)) as usize,
            cache_dir: self.cache_dir.as_ref().map(std::path::absolute).transpose().at("--cache-dir")?,
            cache_dir_size: self.cache_dir_size,
            threads: self.threads.map_or_else(processors, usize::from),
            pad_numbers: self.pad_numbers,
            selections: self.selections.as_ref().map(|path| folder(path, "--selections")).transpose()?,
            allow_external: self
                .allow_external
                .iter()
                .map(|path| folder(path, "--allow-external"))
                .collect::<Result<_>>()?,
            fill_missing: self.fill_missing,
            ignore_writer: self.ignore_writer,
            allow_other: false,
        };
        let mut mounting = Mounting {
            foreground: self.foreground,
            command: self.command.clone(),
            show: self.show.clone(),
            ..Default::default()
        };
        mounting.show.sort();
        mounting.show.dedup();
        for option in &self.options {
            let refusal = |why| Error::new(libc::EINVAL, format_args!("-o {option}: {why}; see h5mount --help"));
            let id = |text: &str| text.parse().map(Some).map_err(|_| refusal("not a number"));
            match option.split_once('=').unwrap_or((option, "")) {
                ("allow_other", "") => settings.allow_other = true,
                ("allow_root", "") => mounting.allow_root = true,
                ("uid", value) => mounting.owner.0 = id(value)?,
                ("gid", value) => mounting.owner.1 = id(value)?,
                ("default_permissions", "") => mounting.options.push(MountOption::DefaultPermissions),
                ("noexec", "") => mounting.options.push(MountOption::NoExec),
                // `mount` passes these on. The mount is always read-only, nosuid and nodev, and clears itself.
                (
                    "" | "ro" | "rw" | "dev" | "nodev" | "suid" | "nosuid" | "exec" | "atime" | "noatime" | "relatime",
                    _,
                ) => {}
                ("defaults" | "auto" | "noauto" | "user" | "users" | "nofail" | "_netdev" | "auto_unmount", _) => {}
                (name, _) if name.starts_with("x-") => {}
                _ => return Err(refusal("unknown option")),
            }
        }
        Ok((settings, mounting))
    }
}
