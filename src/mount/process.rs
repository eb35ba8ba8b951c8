//! The processes around a mount: the detached daemon, the janitor that outlives it, and the user's command.

use std::ffi::OsString;
use std::fs::File;
use std::io::{PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use super::point::MountPoint;
use crate::error::{At, Error, Result};

/// Forks, with a pipe whose ends the caller shares out. Returns whether this is the child.
fn fork_with_pipe() -> Result<(bool, std::io::PipeReader, PipeWriter)> {
    let (reader, writer) = std::io::pipe()?;
    // SAFETY: no thread has been started yet.
    let is_child = matches!(unsafe { fork() }?, ForkResult::Child);
    Ok((is_child, reader, writer))
}

/// Lets go of the terminal, of the caller's pipes and of the working directory.
fn leave_caller() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    Ok(std::env::set_current_dir("/")?)
}

/// The daemon's way to tell the process that started it how mounting went.
pub struct Starter(PipeWriter);

/// Returns in the daemon with a [`Starter`], and in the original process, once the mount is usable, without one.
pub fn detach() -> Result<Option<Starter>> {
    let (is_child, mut reader, writer) = fork_with_pipe()?;
    if is_child {
        setsid()?;
        return Ok(Some(Starter(writer)));
    }
    drop(writer);
    let mut report = Vec::new();
    reader.read_to_end(&mut report)?;
    postcard::from_bytes::<Result<()>>(&report)
        .unwrap_or_else(|_| Err(Error::damaged("the daemon ended while starting")))?;
    Ok(None)
}

impl Starter {
    pub fn report(mut self, outcome: Result<()>) {
        let _ = leave_caller();
        // If the starter has been killed, the mount is still of use.
        let _ = self.0.write_all(&postcard::to_stdvec(&outcome).unwrap_or_default());
    }
}

/// A process that clears the mount if the daemon dies. `auto_unmount` would need a newer fusermount3 than many have.
pub struct Janitor(PipeWriter);

impl Janitor {
    /// `starter` is closed in the janitor, so that the original process does not wait for that too.
    pub fn start(point: &MountPoint, starter: &mut Option<Starter>) -> Result<Self> {
        let (is_child, mut reader, writer) = fork_with_pipe()?;
        if !is_child {
            return Ok(Self(writer));
        }
        drop((writer, starter.take()));
        let _ = (setsid(), leave_caller(), nix::sys::prctl::set_name(c"h5mount-janitor"));
        if reader.read_exact(&mut [0]).is_err() {
            // A mount that answers is somebody's new one.
            if matches!(nix::sys::statfs::statfs(&point.path), Err(Errno::ENOTCONN | Errno::ECONNABORTED)) {
                let _ = point.unmount(true);
            }
            point.remove_if_created();
        }
        std::process::exit(0)
    }

    pub fn dismiss(mut self) {
        let _ = self.0.write_all(&[0]);
    }
}

/// The signals that end a mount, or that go on to its command.
pub fn ending_signals() -> SigSet {
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT].into_iter().collect()
}

pub fn command_signals() -> SigSet {
    ending_signals() | Signal::SIGUSR1 | Signal::SIGUSR2 | Signal::SIGCHLD
}

/// Runs a command and returns its status as a shell would. [`command_signals`] must be blocked in every thread.
pub fn run_command(words: &[OsString]) -> Result<u8> {
    let mut command = Command::new(&words[0]);
    // SAFETY: setting the signal mask is safe between `fork` and `exec`.
    unsafe { command.args(&words[1..]).pre_exec(|| Ok(command_signals().thread_unblock()?)) };
    let mut child = command.spawn().at(words[0].display())?;
    let signals =
        nix::sys::signalfd::SignalFd::with_flags(&command_signals(), nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8);
        }
        // The terminal has sent its own signals to the command too.
        if let Ok(Some(signal)) = signals.read_signal()
            && signal.ssi_signo != Signal::SIGCHLD as u32
            && signal.ssi_code != libc::SI_KERNEL
        {
            kill(Pid::from_raw(child.id() as i32), Signal::try_from(signal.ssi_signo as i32)?)?;
        }
    }
}
