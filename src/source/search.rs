//! Finds the files that an HDF5 file names, and keeps them within the allowed folders.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::{Access, Deps, Source, Sources};
use crate::error::{At, Error, Result};

/// As many as Linux follows.
const SYMLINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Link,
    Virtual,
    Raw,
}

impl Sources {
    /// The regular file that `naming` means by `name`. Each place tried joins `deps`.
    pub fn find(&'static self, naming: &Source, name: &[u8], purpose: Purpose, deps: &Deps) -> Result<Arc<Source>> {
        let name = Path::new(OsStr::from_bytes(name));
        let mut refusal = None;
        for candidate in candidates(naming, name, purpose) {
            let source = self.following(&candidate);
            deps.add(&source);
            match self.vet(&source, purpose, deps) {
                Ok(()) => return Ok(source),
                Err(error) if error.errno() == libc::ENOENT => {}
                Err(error) => drop(refusal.get_or_insert(error)),
            }
        }
        Err(refusal.unwrap_or_else(|| Error::routine(libc::ENOENT))).at(name.display())
    }

    fn vet(&'static self, source: &Source, purpose: Purpose, deps: &Deps) -> Result<()> {
        let is_shown = |rest: &Path| !rest.iter().any(|name| name.as_bytes().starts_with(b"."));
        let holds = |folder: &&PathBuf| source.path.strip_prefix(folder).is_ok_and(is_shown);
        let folder = [&self.folder].into_iter().chain(&self.settings.allow_external).find(holds);
        if folder.is_none() && (purpose == Purpose::Raw || self.settings.allow_other) {
            let why = "is hidden or outside the source's folder; --allow-external DIR permits it";
            return Err(Error::new(libc::EACCES, why));
        }
        let stamp = source.stamp()?;
        if !stamp.is(libc::S_IFREG) {
            return Err(Error::damaged("is not a regular file"));
        }
        deps.restrict(Access::to_read(stamp));
        if let Some(folder) = folder.filter(|_| self.settings.allow_other) {
            for directory in source.path.ancestors().skip(1).take_while(|directory| directory != folder) {
                let directory = self.exactly(directory);
                deps.add(&directory);
                deps.restrict(Access::to_search(directory.stamp()?));
            }
        }
        Ok(())
    }

    /// `path` without symlinks, as far as it exists. Unlike `realpath` it stops short of our own mount.
    pub(super) fn resolve(&self, path: &Path) -> (PathBuf, Result<()>) {
        let (mut real, mut rest, mut followed) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return (real, Ok(())) };
            let mut after = components.as_path().to_owned();
            match component {
                Component::ParentDir => drop(real.pop()),
                Component::CurDir => {}
                _ => real.push(component),
            }
            if self.is_mount_point(&real) {
                return (real, Err(Error::damaged("lies on this mount")));
            }
            if let Ok(target) = std::fs::read_link(&real) {
                followed += 1;
                if followed > SYMLINKS {
                    return (real, Err(nix::Error::ELOOP.into()));
                }
                real.pop();
                after = target.join(after);
            }
            rest = after;
        }
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.settings.mount_point.as_deref() == Some(path)
    }
}

/// The places that libhdf5 tries, in its order, without the working directory.
fn candidates(naming: &Source, name: &Path, purpose: Purpose) -> Vec<PathBuf> {
    let variable = match purpose {
        Purpose::Link => "HDF5_EXT_PREFIX",
        Purpose::Virtual => "HDF5_VDS_PREFIX",
        Purpose::Raw => "HDF5_EXTFILE_PREFIX",
    };
    let homes = [&naming.named, &naming.path].map(|path| path.parent().unwrap_or(path).to_owned());
    let prefixes = std::env::var_os(variable).unwrap_or_default();
    let prefixes = std::env::split_paths(&prefixes)
        .filter(|prefix| !prefix.as_os_str().is_empty())
        .map(|prefix| homes[0].join(prefix.strip_prefix("${ORIGIN}").unwrap_or(&prefix)));
    let relative =
        if name.is_absolute() && purpose != Purpose::Raw { name.file_name().map_or(name, Path::new) } else { name };
    let mut places = Vec::from_iter(name.is_absolute().then(|| name.to_owned()));
    places.extend(prefixes.chain(homes.clone()).map(|folder| folder.join(relative)));
    places.dedup();
    places
}
