//! A mount from start to end.

mod point;
mod process;

use std::ffi::OsString;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc;

use fuser::{Config, MountOption, Session, SessionACL};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::{At, Error, Result, one_line};
use crate::format::Format;
use crate::fuse::{Filesystem, REQUEST_BYTES};
use crate::runtime::Runtime;
use crate::settings::Settings;
use crate::tree::{OWN_FOLDER, Tree};
use point::MountPoint;
use process::Janitor;

#[derive(Default)]
pub struct Mounting {
    pub foreground: bool,
    pub command: Vec<OsString>,
    pub show: Vec<Format>,
    pub owner: (Option<u32>, Option<u32>),
    pub allow_root: bool,
    pub options: Vec<MountOption>,
}

/// Returns the exit status.
pub fn mount(mut settings: Settings, directory: &Path, mounting: &Mounting) -> Result<u8> {
    let point = MountPoint::prepare(directory)?;
    settings.mount_point = Some(point.path.clone());
    let mut starter = None;
    if !mounting.foreground && mounting.command.is_empty() {
        starter = process::detach().inspect_err(|_| point.remove_if_created())?;
        if starter.is_none() {
            return Ok(0);
        }
    }
    let janitor = Janitor::start(&point, &mut starter)?;
    let outcome =
        serve(settings, &point, mounting, || starter.take().into_iter().for_each(|starter| starter.report(Ok(()))));
    point.remove_if_created();
    janitor.dismiss();
    starter.into_iter().for_each(|starter| starter.report(outcome.clone().map(drop)));
    outcome
}

fn serve(settings: Settings, point: &MountPoint, mounting: &Mounting, ready: impl FnOnce()) -> Result<u8> {
    let has_command = !mounting.command.is_empty();
    if has_command { process::command_signals() } else { process::ending_signals() }.thread_block()?;
    let runtime = Runtime::start(settings)?;
    let tree = Tree::new(runtime, mounting.show.clone());
    let filesystem = Filesystem::new(tree, tree.checked_root()?, mounting.owner);
    let config = configure(&runtime.settings, mounting, filesystem.threads());
    let session = Session::new(filesystem, &point.path, &config).map_err(explain).at(point.path.display())?;
    let device = point.device();
    // The kernel's 128 KiB makes eight times the requests. Only root may raise it.
    let _ = device.as_ref().map(|device| {
        std::fs::write(format!("/sys/class/bdi/{device}/read_ahead_kb"), (REQUEST_BYTES >> 10).to_string())
    });
    let notifier = session.notifier();
    // On a thread of its own, since the kernel can make a notice wait.
    let (polled, polls) = mpsc::sync_channel(1);
    std::thread::spawn(move || polls.iter().for_each(|()| filesystem.notify(&notifier)));
    runtime.watch(move || polled.try_send(()).unwrap_or_default());
    let (ended, ending) = mpsc::channel();
    let signalled = ended.clone();
    std::thread::spawn(move || ended.send(session.run().map(|()| false).map_err(Error::from)));
    log::info!("{}: mounted on {}", runtime.settings.source.display(), point.path.display());
    ready();

    let outcome = if has_command {
        process::run_command(&mounting.command).map(|status| (status, true))
    } else {
        std::thread::spawn(move || signalled.send(process::ending_signals().wait().map(|_| true).map_err(Error::from)));
        ending.recv().map_err(Error::damaged).flatten().map(|is_mounted| (0, is_mounted))
    };
    if !matches!(outcome, Ok((_, false))) && point.device() == device {
        point.unmount(true)?;
    }
    runtime.finish();
    let (status, failed) = (outcome?.0, runtime.counters.failed_reads.get());
    if has_command && failed > 0 {
        eprintln!("h5mount: {}", failure_report(&point.path, failed, &crate::journal::latest()));
        return Ok(status.max(1));
    }
    Ok(status)
}

fn configure(settings: &Settings, mounting: &Mounting, threads: usize) -> Config {
    // Plain characters only, so that no file name can pass for more options.
    let is_plain = |c: char| c.is_alphanumeric() || "/.-_+".contains(c);
    let name = settings.source.to_string_lossy().chars().take(512).map(|c| if is_plain(c) { c } else { '_' }).collect();
    let mut config = Config::default();
    config.mount_options = vec![MountOption::FSName(name), MountOption::Subtype(point::SUBTYPE.into())];
    config.mount_options.extend([MountOption::RO, MountOption::NoSuid, MountOption::NoDev]);
    config.mount_options.extend(
        mounting.options.iter().cloned().chain(settings.allow_other.then_some(MountOption::DefaultPermissions)),
    );
    config.acl = match (settings.allow_other, mounting.allow_root) {
        (true, _) => SessionACL::All,
        (_, true) => SessionACL::RootAndOwner,
        _ => SessionACL::Owner,
    };
    config.n_threads = Some(threads);
    config
}

fn explain(error: std::io::Error) -> Error {
    let device = std::fs::File::options().read(true).write(true).open("/dev/fuse");
    Error::damaged(match (device, error.to_string()) {
        (Err(error), _) => {
            format!("/dev/fuse: {}; load the fuse module or pass the device in, or use --cat", Error::from(error))
        }
        (_, text) if text.contains("no FUSE mount helper") => {
            "fusermount3 is missing; install the fuse3 package, or use --cat".into()
        }
        (_, text) => format!("cannot mount: {}", text.trim_end()),
    })
}

fn failure_report(point: &Path, count: u64, log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let latest = log.lines().last().and_then(|line| line.splitn(3, ' ').last()).unwrap_or_default();
    one_line(format_args!("{}: failed reads: {count}; the last error was: {latest}", point.display()))
}

/// Also waits for the daemon, so that its disk cache is written and a directory that it made is gone.
pub fn unmount(directory: &Path) -> Result<()> {
    let point = MountPoint::mounted_at(directory)?;
    let own_file = |name| std::fs::read(point.path.join(OWN_FOLDER).join(name));
    let stats = own_file("stats");
    let is_dead = stats.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENOTCONN));
    let stats: serde_json::Value = serde_json::from_slice(&stats.unwrap_or_default()).unwrap_or_default();
    let failed = stats["failed_reads"].as_u64().filter(|&count| count > 0);
    let warning = failed.map(|count| failure_report(directory, count, &own_file("log").unwrap_or_default()));
    let daemon = stats["pid"].as_u64().and_then(open_process);
    point.unmount(is_dead)?;
    warning.inspect(|warning| eprintln!("h5mount: warning: {warning}"));
    // Without a disk cache there is little to wait for, and a copy of the mount elsewhere would keep the daemon alive.
    let patience =
        if stats["disk_cache_pending"].as_u64() > Some(0) { PollTimeout::from(60_000u16) } else { 2000u16.into() };
    let _ = daemon.map(|daemon| poll(&mut [PollFd::new(daemon.as_fd(), PollFlags::POLLIN)], patience));
    Ok(())
}

fn open_process(pid: u64) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointer, and a result that is not negative is a new descriptor.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_pidfd_open, pid, 0);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as i32))
    }
}
