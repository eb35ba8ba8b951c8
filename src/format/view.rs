//! What every format is made from: some members of a dataset, or several datasets as a table, and a selection.

use std::sync::Arc;

use super::values::Values;
use crate::array::{Array, Reader};
use crate::cache::{Key, Lane, Weigh};
use crate::dtype::{Dtype, Member, Pick};
use crate::error::{Error, Result, checked_size, lossy};
use crate::h5::protocol::Dataset;
use crate::object::Object;
use crate::select::{IndexFiles, Selection};
use crate::source::Deps;

#[derive(Clone)]
pub struct View {
    pub object: Object,
    dataset: Arc<Dataset>,
    /// Present if it is read from other files, on which its shape, mode and times depend.
    array: Option<Arc<Array>>,
    /// Absent for a whole dataset, which keeps those small.
    part: Option<Arc<Part>>,
}

#[derive(Clone)]
struct Part {
    pick: Pick,
    selection: Selection,
    /// The datasets of a table, by name.
    table: Vec<(Vec<u8>, View)>,
}

impl Weigh for Error {
    fn weight(&self) -> usize {
        self.to_string().len()
    }
}

impl View {
    /// The other files that it is read from join `deps`.
    pub fn new<'a>(object: Object, dataset: Arc<Dataset>, deps: impl FnOnce() -> &'a Deps) -> Result<Self> {
        let mut view = Self { object, dataset, array: None, part: None };
        if view.dataset.uses_other_files {
            view.array = Some(view.array(deps())?);
        }
        Ok(view)
    }

    /// 1-D datasets of equal length, side by side.
    pub fn table(columns: Vec<(Vec<u8>, Self)>) -> Result<Self> {
        let first = columns.first().map(|(_, first)| first.clone()).ok_or_else(|| Error::routine(libc::ENOENT))?;
        if let Some((name, odd)) =
            columns.iter().find(|(_, view)| view.shape().len() != 1 || view.shape() != first.shape())
        {
            let why = format!("a table needs 1-D datasets of one length, but this has the shape {:?}", odd.shape());
            return Err(Error::bad_name(why).at(lossy(name)));
        }
        Ok(first.with(|part| part.table = columns))
    }

    pub fn array(&self, deps: &Deps) -> Result<Arc<Array>> {
        let array = match &self.array {
            Some(array) => array.clone(),
            None => Array::open(&self.object, &self.dataset, deps)?,
        };
        if self.dataset.uses_other_files || self.dataset.dtype.is_variable() {
            deps.include(&array.deps);
        }
        Ok(array)
    }

    fn with(&self, change: impl FnOnce(&mut Part)) -> Self {
        let whole = || Part { pick: Pick::default(), selection: self.selection(), table: Vec::new() };
        let mut part = self.part.as_deref().cloned().unwrap_or_else(whole);
        change(&mut part);
        Self { part: Some(Arc::new(part)), ..self.clone() }
    }

    fn pick(&self) -> &Pick {
        static ALL: Pick = Pick { path: Vec::new(), columns: None };
        self.part.as_ref().map_or(&ALL, |part| &part.pick)
    }

    fn columns(&self) -> &[(Vec<u8>, Self)] {
        self.part.as_ref().map_or(&[], |part| &part.table)
    }

    pub fn selection(&self) -> Selection {
        if let Some(part) = &self.part {
            return part.selection.clone();
        }
        let shape = self.array.as_ref().map(|array| &array.shape).or(self.dataset.shape.as_ref());
        let mut selection = Selection::whole(shape.filter(|_| !self.is_null()).map_or(&[0], |shape| shape));
        selection.extend(self.dataset.dtype.unwrap_array().0);
        selection
    }

    pub fn shape(&self) -> Vec<u64> {
        self.selection().shape()
    }

    /// A null dataspace counts as one axis of no length.
    pub fn is_null(&self) -> bool {
        self.dataset.shape.is_none()
    }

    pub fn is_whole(&self) -> bool {
        self.part.is_none()
    }

    pub fn is_member(&self) -> bool {
        !self.pick().path.is_empty()
    }

    pub fn is_table_of_datasets(&self) -> bool {
        !self.columns().is_empty()
    }

    /// The stored members, if this is a compound.
    pub fn members(&self) -> Option<&[Member]> {
        self.pick().follow(&self.dataset.dtype).1.members()
    }

    pub fn member(&self, number: usize) -> Self {
        self.with(|part| {
            part.pick.path.push(number);
            part.selection.extend(self.members().unwrap_or_default()[number].dtype.unwrap_array().0);
        })
    }

    pub fn some_members(&self, numbers: Vec<usize>) -> Self {
        self.with(|part| part.pick.columns = Some(numbers))
    }

    pub fn select(&self, text: &[u8], files: IndexFiles) -> Result<Self> {
        let selection = self.selection().refine(text, files)?;
        Ok(self.with(|part| part.selection = selection))
    }

    /// Packed.
    pub fn element(&self) -> Dtype {
        match self.columns() {
            [] => self.pick().element(&self.dataset.dtype),
            columns => Dtype::record(columns.iter().map(|(name, view)| (name.clone(), view.element()))),
        }
    }

    pub fn packed_size(&self) -> Result<u64> {
        checked_size(self.shape().into_iter().chain([self.element().size as u64]))
    }

    pub fn open(&self, deps: &Deps) -> Result<Arc<Values>> {
        let (selection, size) = (self.selection(), self.packed_size()?);
        let reader = |view: &Self| Reader::new(&view.array(deps)?, view.pick(), &selection);
        let readers = match self.columns() {
            _ if size == 0 => Vec::new(),
            [] => vec![reader(self)?],
            columns => columns.iter().map(|(_, view)| reader(view)).collect::<Result<_>>()?,
        };
        Ok(Arc::new(Values::new(&self.object, readers, self.element(), selection.shape())))
    }

    fn failure_key(&self) -> Key {
        self.object.key("failure").derive((self.pick(), self.selection()))
    }

    /// Keeps the reason why the bare file could not be sized, for an `.info` that reads no elements.
    pub fn note_failure(&self, error: &Error) {
        self.object.runtime().metadata.insert(self.failure_key(), Lane::Wanted, &Arc::new(error.clone()));
    }

    pub fn forget_failure(&self) {
        self.object.runtime().metadata.remove(self.failure_key());
    }

    /// Whether [`Self::failure`] can change while the file does not.
    pub fn is_sized_by_reading(&self) -> bool {
        super::Format::bare(self) != super::Format::Bin
    }

    pub fn failure(&self) -> Option<Error> {
        let noted = || self.object.runtime().metadata.get::<Error>(self.failure_key(), Lane::Wanted);
        self.packed_size().err().or_else(|| noted().as_deref().cloned())
    }

    /// What it holds beyond its own size.
    pub fn memory(&self) -> usize {
        self.part.as_ref().map_or(0, |part| part.selection.list_bytes() + 256 * part.table.len())
    }
}
