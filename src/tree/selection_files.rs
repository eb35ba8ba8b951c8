//! Finds `NAME.txt` or `NAME.npy` in the `--selections` folder.

use std::sync::Arc;

use crate::allocator::zeroed;
use crate::cache::{Key, Lane, Weigh};
use crate::error::{Error, Result};
use crate::limits::SELECTION_FILE_BYTES;
use crate::runtime::Runtime;
use crate::select::index_file::IndexFile;
use crate::source::{Access, Deps};

impl Weigh for IndexFile {
    fn weight(&self) -> usize {
        self.memory()
    }
}

/// Both files join `deps`, since one that appears makes the name ambiguous.
pub fn load(runtime: &'static Runtime, name: &str, deps: &Deps) -> Result<Arc<IndexFile>> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(Error::bad_name(format_args!("'{name}' is not a name of letters, digits and _")));
    }
    let folder =
        runtime.settings.selections.as_ref().ok_or_else(|| Error::bad_name("selection files need --selections DIR"))?;
    let [text, npy] = ["txt", "npy"].map(|suffix| {
        let source = runtime.sources.following(&folder.join(format!("{name}.{suffix}")));
        deps.add(&source);
        source.stamp().is_ok().then_some(source)
    });
    let (source, parse): (_, fn(&str, &[u8]) -> _) = match (text, npy) {
        (Some(text), None) => (text, IndexFile::from_text),
        (None, Some(npy)) => (npy, IndexFile::from_npy),
        (Some(_), Some(_)) => {
            return Err(Error::bad_name(format_args!("both {name}.txt and {name}.npy exist; remove one")));
        }
        (None, None) => {
            return Err(Error::bad_name(format_args!("no {name}.txt or {name}.npy in {}", folder.display())));
        }
    };
    let (stamp, path) = (source.stamp()?, source.named.display().to_string());
    if !stamp.is(libc::S_IFREG) || stamp.size > SELECTION_FILE_BYTES {
        return Err(
            Error::bad_name(format_args!("not a regular file of at most {SELECTION_FILE_BYTES} bytes")).at(path)
        );
    }
    deps.restrict(Access::to_read(stamp));
    runtime.metadata.load(Key::new(source.version, ("selection file", &path)), Lane::Wanted, || {
        let mut bytes = zeroed(stamp.size)?;
        source.verified(|| source.read_at(0, &mut bytes)).map_err(|error| error.at(&path))?;
        parse(&path, &bytes)
    })
}
