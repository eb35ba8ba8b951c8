//! `.tree`: a line for each object below a directory.

use std::sync::Arc;

use super::{Kind, Node};
use crate::error::{Error, Result};
use crate::format::info::Subject;
use crate::format::text::Style;
use crate::format::{Cancel, check};
use crate::h5::protocol::Details;
use crate::limits::TREE_BYTES;
use crate::source::{Access, Deps};

/// Objects whose details are fetched in one request.
const BATCH: usize = 256;

struct Outline<'a> {
    text: Vec<u8>,
    deps: &'a Deps,
    cancel: Cancel<'a>,
    /// Nodes that wait for their line, with their paths.
    waiting: Vec<(Vec<u8>, Arc<Node>)>,
}

/// Whatever it describes joins `deps`.
pub fn render(directory: &Arc<Node>, deps: &Deps, cancel: Cancel) -> Result<Vec<u8>> {
    let text = b"path\tkind\tshape\tdtype\tstored_bytes\tattributes\n".to_vec();
    let mut outline = Outline { text, deps, cancel, waiting: Vec::new() };
    // Without recursion, since a tree can be deeper than the stack allows.
    let mut open = vec![(directory.clone(), directory.entries()?, 0, Vec::new())];
    while let Some((directory, entries, position, prefix)) = open.last_mut() {
        *position += 1;
        if *position == entries.positions() {
            open.pop();
        } else if let Some(node) =
            directory.stored_at(entries, *position)?.filter(|node| !matches!(node.kind, Kind::Plain))
        {
            let path = [prefix, &node.name[..]].concat();
            // Members are listed only from inside their compound.
            if node.is_directory() && node.view().is_some() == directory.view().is_some() {
                match node.entries() {
                    Ok(entries) => open.push((node.clone(), entries, 0, [&path, &b"/"[..]].concat())),
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => {
                        outline.add(path, node.child(b"", |_| Ok(Kind::Unreadable(error)))?)?;
                        continue;
                    }
                }
            }
            outline.add(path, node)?;
        }
    }
    outline.flush().map(|()| outline.text)
}

impl Outline<'_> {
    fn add(&mut self, path: Vec<u8>, node: Arc<Node>) -> Result<()> {
        self.deps.include(node.deps());
        if let Ok(stamp) = node.source.stamp() {
            self.deps.restrict(Access::to_read(stamp));
            if stamp.is(libc::S_IFDIR) {
                self.deps.restrict(Access::to_search(stamp));
            }
        }
        self.waiting.push((path, node));
        if self.waiting.len() == BATCH { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        check(self.cancel)?;
        let waiting = std::mem::take(&mut self.waiting);
        let subjects: Vec<Option<Subject>> = waiting.iter().map(|(_, node)| node.subject()).collect();
        let objects: Vec<_> = subjects.iter().flatten().filter_map(Subject::object).collect();
        let mut details = Vec::new();
        for same_file in objects.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file)) {
            details.extend(same_file[0].file.details(&Vec::from_iter(same_file.iter().map(|object| object.address)))?);
        }
        let mut details = details.into_iter();
        for ((path, _), subject) in waiting.iter().zip(&subjects) {
            let details = subject.as_ref().and_then(Subject::object).and_then(|_| details.next()?.ok());
            self.write_line(path, subject.as_ref(), details);
        }
        if self.text.len() > TREE_BYTES {
            return Err(Error::too_large(format_args!(
                "over the limit of {TREE_BYTES} bytes; read the .tree of a subdirectory"
            )));
        }
        Ok(())
    }

    fn write_line(&mut self, path: &[u8], subject: Option<&Subject>, details: Option<Details>) {
        let is_dataset = matches!(subject, Some(Subject::Data(view)) if view.is_whole());
        let shape = subject.and_then(Subject::shape).map(|shape| shape.to_string());
        let stored_bytes = details.as_ref().filter(|_| is_dataset).map(|details| details.stored_bytes.to_string());
        let [shape, dtype, stored_bytes] =
            [shape, subject.and_then(Subject::dtype), stored_bytes].map(Option::unwrap_or_default);
        let attributes = details.map(|details| details.attribute_names.join(&b',')).unwrap_or_default();
        let kind = subject.map_or("link", Subject::kind);
        for field in [path, kind.as_bytes(), shape.as_bytes(), dtype.as_bytes(), stored_bytes.as_bytes(), &attributes] {
            Style::Txt.write_field(field, &mut self.text);
            self.text.push(b'\t');
        }
        self.text.pop();
        self.text.push(b'\n');
    }
}
