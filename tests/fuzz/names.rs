//! Stored names, a line each, and the same lines as derived names and as selections.
#![no_main]

use h5mount::error::Error;
use h5mount::names::{Names, legal, sort_naturally};
use h5mount::select::Selection;

libfuzzer_sys::fuzz_target!(|input: (bool, u64, &[u8])| {
    let (pad, len, text) = input;
    let mut lines: Vec<Box<[u8]>> = text.split(|&byte| byte == b'\n').take(32).map(Box::from).collect();
    let shape = [len >> 1, 1000, 3];
    let mut selection = Selection::whole(&shape);
    for line in &lines {
        h5mount::readings(line);
        // A list of long ranges is within the limit, but too slow to fuzz.
        let is_slow = line.contains(&b'+') && line.contains(&b':') && selection.shape().iter().any(|&len| len > 1000);
        if !is_slow && let Ok(refined) = selection.refine(line, &|_| Err(Error::bad_name("no files"))) {
            selection = refined;
        }
        for (axis, len) in selection.axes().iter().zip(shape).filter(|(axis, _)| !axis.is_empty()) {
            assert!(axis.index(0) < len && axis.index(axis.len() - 1) < len);
        }
    }
    sort_naturally(&mut lines, |line| line);
    let names = Names::new(lines, pad);
    for position in 0..names.len() {
        assert_eq!(legal(names.shown(position), 0), names.shown(position));
        assert_eq!(names.find(names.shown(position)), Some(position));
    }
});
