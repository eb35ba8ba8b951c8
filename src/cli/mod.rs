//! Runs the form that the command line asks for.

mod arguments;
mod direct;
mod memory;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use clap::CommandFactory;

use crate::error::{At, Error, Result, one_line};
use crate::runtime::Runtime;
use crate::tree::Tree;
use crate::{h5, journal, mount};
use arguments::Arguments;

const FAILURE: u8 = 1;
const USAGE_ERROR: u8 = 2;

/// Returns the exit status.
pub fn main(words: Vec<OsString>) -> u8 {
    let outcome = if words.get(1).is_some_and(|word| word == h5::WORKER_FLAG) {
        h5::worker::serve().map(|()| 0)
    } else {
        match Arguments::from_command_line(words) {
            Ok(arguments) => run(&arguments),
            Err(help) if !help.use_stderr() => help.print().map(|()| 0).map_err(Error::from),
            Err(error) => {
                let text = error.to_string();
                let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
                Err(usage(&Vec::from_iter(lines.map(str::trim)).join(" ")))
            }
        }
    };
    outcome.unwrap_or_else(|error| match error.errno() {
        libc::EPIPE => 0,
        errno => {
            let _ = writeln!(std::io::stderr(), "h5mount: {}", one_line(error));
            if errno == libc::EINVAL { USAGE_ERROR } else { FAILURE }
        }
    })
}

fn usage(why: &str) -> Error {
    Error::new(libc::EINVAL, format_args!("{why}; see h5mount --help"))
}

fn run(arguments: &Arguments) -> Result<u8> {
    if let Some(directory) = &arguments.unmount {
        return mount::unmount(directory).map(|()| 0);
    }
    if arguments.man || arguments.completions.is_some() {
        let mut text = Vec::new();
        match arguments.completions {
            Some(shell) => clap_complete::generate(shell, &mut Arguments::command(), "h5mount", &mut text),
            None => clap_mangen::Man::new(Arguments::command()).render(&mut text)?,
        }
        return Ok(std::io::stdout().write_all(&text).map(|()| 0)?);
    }
    let paths = &arguments.paths;
    let source = match (&arguments.source, paths.len()) {
        (Some(source), 1..) if arguments.cat => source,
        (Some(source), 0 | 1) if arguments.ls => source,
        (Some(source), 1) => source,
        _ if arguments.cat => return Err(usage("--cat takes a SOURCE and at least one PATH")),
        _ if arguments.ls => return Err(usage("--ls takes a SOURCE and at most one PATH")),
        _ => return Err(usage("give a SOURCE, and a DIR to mount it on")),
    };
    let (settings, mounting) = arguments.settings(source)?;
    let open_log = |path: &Path| {
        let is_source = path.canonicalize().is_ok_and(|log| source.canonicalize().is_ok_and(|source| source == log));
        let open = || std::fs::File::options().create(true).append(true).mode(0o600).open(path).map_err(Error::from);
        if is_source { Err(usage("is the source")) } else { open() }.at(format_args!("--log-file {}", path.display()))
    };
    let log_file = arguments.log_file.as_deref().map(open_log).transpose()?;
    let to_stderr = arguments.foreground || arguments.verbose && log_file.is_none();
    journal::start(log_file, to_stderr, arguments.verbose);
    if !arguments.cat && !arguments.ls {
        return mount::mount(settings, &paths[0], &mounting);
    }

    let runtime = Runtime::start(settings)?;
    runtime.watch(|| {});
    let tree = Tree::new(runtime, mounting.show);
    let outcome = tree.checked_root().and_then(|_| match arguments.cat {
        true => direct::cat(tree, paths),
        false => direct::list(tree, paths.first().map_or(Path::new("/"), |path| path)),
    });
    runtime.finish();
    outcome.map(|()| 0)
}
