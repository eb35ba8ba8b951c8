//! The objects of an HDF5 file, and the questions that a worker answers about them.

mod group;

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

pub use group::Listing;

use crate::cache::Key;
use crate::error::{Error, Result};
use crate::h5::protocol::{
    Address, Attribute, Description, Details, Elements, FileId, Query, ROOT, ReferencedFile, References, Reply, Request,
};
use crate::runtime::Runtime;
use crate::source::{Deps, Purpose, Source};

/// More files than this in the references of one read are taken for damage.
const REFERENCED_FILES: usize = 1024;

pub struct File {
    pub runtime: &'static Runtime,
    pub source: Arc<Source>,
    /// The file that the user mounted, if links led here from it.
    home: Option<Arc<Source>>,
}

#[derive(Clone)]
pub struct Object {
    pub file: Arc<File>,
    pub address: Address,
}

impl File {
    fn home(&self) -> &Arc<Source> {
        self.home.as_ref().unwrap_or(&self.source)
    }

    /// The root of another file that this one names.
    pub fn other(&self, name: &[u8], purpose: Purpose, deps: &Deps) -> Result<Object> {
        let source = self.runtime.sources.find(&self.source, name, purpose, deps)?;
        Ok(Object {
            file: Arc::new(Self { runtime: self.runtime, source, home: Some(self.home().clone()) }),
            address: ROOT,
        })
    }

    fn id(&self) -> Result<FileId> {
        let source = &self.source;
        source.check_hdf5()?;
        let (path, identity) = (source.path.clone().into(), source.stamp()?.identity());
        Ok(FileId { version: source.version, path, identity, is_swmr: source.is_swmr() })
    }

    /// What goes before a path in this file to tell it from the mounted one.
    pub fn prefix(&self) -> Vec<u8> {
        let (path, home) = (&self.source.path, &self.home().path);
        let shown = home.parent().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
        if path == home { Vec::new() } else { [shown.as_os_str().as_bytes(), b":"].concat() }
    }

    /// One result for each object. Files that references name join `deps`.
    fn ask<T: DeserializeOwned>(
        &self,
        objects: &[Address],
        query: Query,
        deps: &Deps,
    ) -> Result<(Vec<Result<T>>, Elements)> {
        let references = References { prefix: self.prefix(), files: Vec::new() };
        let mut request = Request { file: self.id()?, objects: objects.to_vec(), query, references };
        while request.references.files.len() < REFERENCED_FILES {
            match self.source.verified(|| self.runtime.workers.ask(&request))? {
                (Reply::Results(results), elements) if results.len() == objects.len() => {
                    return Ok((results, elements));
                }
                (Reply::Results(_), _) => return Err(Error::damaged("libhdf5 gave a wrong answer")),
                (Reply::NeedsFile(name), _) => {
                    let found = self.other(&name, Purpose::Link, deps).ok();
                    let prefix = found.as_ref().map_or_else(|| [&name[..], b":"].concat(), |root| root.file.prefix());
                    let id = found.and_then(|root| root.file.id().ok());
                    request.references.files.push(ReferencedFile { name, id, prefix });
                }
            }
        }
        Err(Error::damaged("references name too many files"))
    }

    /// If the batch ends a worker, each object is tried alone.
    fn ask_each<T: DeserializeOwned>(&self, objects: &[Address], query: &Query) -> Result<Vec<Result<T>>> {
        self.id()?;
        match self.ask(objects, query.clone(), &Deps::default()) {
            Ok((results, _)) => Ok(results),
            Err(error) if error.is_transient() => Err(error),
            Err(error) if objects.len() == 1 => Ok(vec![Err(error)]),
            Err(_) => objects.iter().map(|&object| Ok(self.ask_each(&[object], query)?.swap_remove(0))).collect(),
        }
    }

    pub fn details(&self, objects: &[Address]) -> Result<Vec<Result<Details>>> {
        self.ask_each(objects, &Query::Details)
    }
}

impl Object {
    pub fn root(runtime: &'static Runtime, source: Arc<Source>) -> Self {
        Self { file: Arc::new(File { runtime, source, home: None }), address: ROOT }
    }

    /// Another object of the same file.
    pub fn at(&self, address: Address) -> Self {
        Self { file: self.file.clone(), address }
    }

    pub fn runtime(&self) -> &'static Runtime {
        self.file.runtime
    }

    pub fn is(&self, other: &Self) -> bool {
        self.address == other.address && self.file.source.version == other.file.source.version
    }

    pub fn key(&self, what: &str) -> Key {
        Key::new(self.file.source.version, (self.address, what))
    }

    pub fn ask<T: DeserializeOwned>(&self, query: Query, deps: &Deps) -> Result<(T, Elements)> {
        let (mut results, elements) = self.file.ask(&[self.address], query, deps)?;
        Ok((results.swap_remove(0)?, elements))
    }

    pub fn describe(&self) -> Result<Description> {
        Ok(self.ask(Query::Describe, &Deps::default())?.0)
    }

    pub fn details(&self) -> Result<Details> {
        self.file.details(&[self.address])?.swap_remove(0)
    }

    pub fn attribute(&self, name: &[u8], deps: &Deps) -> Result<(Attribute, Elements)> {
        self.ask(Query::Attribute(name.to_vec()), deps)
    }
}
