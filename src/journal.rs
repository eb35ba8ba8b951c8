//! The log: the latest lines in memory, and all of them in a file or on stderr if asked.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use crate::error::one_line;

const KEPT_LINES: usize = 1000;
const LONGEST_LINE: usize = 8192;

static LATEST: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

struct Journal {
    file: Option<File>,
    to_stderr: bool,
}

pub fn start(file: Option<File>, to_stderr: bool, verbose: bool) {
    if log::set_boxed_logger(Box::new(Journal { file, to_stderr })).is_ok() {
        log::set_max_level(if verbose { LevelFilter::Info } else { LevelFilter::Warn });
    }
    std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
}

pub fn latest() -> Vec<u8> {
    LATEST.lock().iter().flat_map(|line| line.bytes()).collect()
}

impl Log for Journal {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let message = format!("{} {:.LONGEST_LINE$}\n", record.level(), one_line(record.args()));
        let line = format!("{} {message}", humantime::format_rfc3339_seconds(SystemTime::now()));
        let mut latest = LATEST.lock();
        // The kernel retries a failed read, and programs retry too.
        if latest.back() == Some(&line) {
            return;
        }
        if record.level() <= log::Level::Warn {
            if latest.len() == KEPT_LINES {
                latest.pop_front();
            }
            latest.push_back(line.clone());
        }
        drop(latest);
        // A full disk must not fail the request that is being logged.
        let _ = self.file.as_ref().map(|mut file| file.write_all(line.as_bytes()));
        let _ = self.to_stderr.then(|| std::io::stderr().write_all(line.as_bytes()));
    }

    fn flush(&self) {}
}
