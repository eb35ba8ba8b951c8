//! The worker process: every call of libhdf5 is made here, on one thread.

mod dataset;
mod driver;
mod file;
mod filters;
mod handle;
mod references;
mod space;
mod types;
mod values;

use std::io::BufReader;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use hdf5_metno_sys::h5::{H5dont_atexit, H5open};
use hdf5_metno_sys::h5d::H5Dget_storage_size;
use hdf5_metno_sys::h5e::{H5E_DEFAULT, H5Eset_auto2};
use hdf5_metno_sys::h5i::{H5I_type_t, H5Iget_type};
use lru::LruCache;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;

use super::protocol::{
    self, Address, Description, Details, Effort, Elements, FileId, Links, Query, Reply, Request, Target,
};
use crate::error::{At, Error, Result, contain_panic};
use crate::limits::SPIN_SECONDS;
use file::File;
use handle::{Id, call, query};
use references::OtherFiles;
use values::Reading;

const OPEN_FILES: NonZeroUsize = NonZeroUsize::new(4).unwrap();
/// After this long without a request, files are closed, so that a deleted one frees its space.
const IDLE_MILLISECONDS: u16 = 5000;
/// What a request may allocate beyond its chunks. A damaged length must not exhaust the machine.
const MEMORY: u64 = 2 << 30;

struct Files {
    access: Id,
    open: LruCache<u64, Rc<File>>,
}

impl Files {
    fn get(&mut self, file: &FileId) -> Result<Rc<File>> {
        let open = || File::open(file, &self.access).map(Rc::new).at(file.path.display());
        self.open.try_get_or_insert(file.version, open).cloned()
    }
}

struct Worker {
    files: Files,
    /// The dataset last read, which holds libhdf5's cache of its chunks.
    recent: Option<((u64, Address), Rc<Id>)>,
}

/// Answers requests on standard input, which is a socket, until the daemon has gone.
pub fn serve() -> Result<()> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    nix::sys::prctl::set_name(c"h5mount-hdf5")?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    std::thread::spawn(exit_on_hangup);
    call!(H5dont_atexit())?;
    call!(H5open())?;
    call!(H5Eset_auto2(H5E_DEFAULT, None, std::ptr::null_mut()))?;
    filters::register()?;
    let files = Files { access: file::access_properties()?, open: LruCache::new(OPEN_FILES) };
    let (mut worker, mut requests) = (Worker { files, recent: None }, BufReader::new(&socket));
    let mut memory_limit = 0;
    loop {
        if poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], IDLE_MILLISECONDS) == Ok(0) {
            worker.recent = None;
            worker.files.open.clear();
        }
        let (request, _) = protocol::receive::<Request>(&mut requests)?;
        start_spin_timer()?;
        let memory = MEMORY + 4 * if let Query::Read(slabs) = &request.query { slabs.chunk_bytes } else { 0 };
        if std::mem::replace(&mut memory_limit, memory) != memory {
            limit_memory(memory)?;
        }
        let (reply, elements) = worker.answer(&request)?;
        protocol::send(&socket, &reply, &elements)?;
    }
}

/// Ends even a worker that is spinning or asleep in libhdf5.
fn exit_on_hangup() {
    while poll(&mut [PollFd::new(std::io::stdin().as_fd(), PollFlags::empty())], PollTimeout::NONE).is_err() {}
    // SAFETY: it ends the process without running any handler.
    unsafe { libc::_exit(0) }
}

fn start_spin_timer() -> Result<()> {
    let zero = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: zero, it_value: libc::timeval { tv_sec: SPIN_SECONDS, ..zero } };
    // SAFETY: it reads one live struct. The timer counts processor time, and its signal ends the process.
    nix::Error::result(unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) })?;
    Ok(())
}

fn limit_memory(bytes: u64) -> Result<()> {
    let most = getrlimit(Resource::RLIMIT_DATA)?.1;
    Ok(setrlimit(Resource::RLIMIT_DATA, bytes.min(most), most)?)
}

impl Worker {
    fn answer(&mut self, request: &Request) -> Result<(Vec<u8>, Elements)> {
        let mut elements = Elements::default();
        let reply = match &request.query {
            Query::Describe => self.each(request, |_, object| dataset::describe(object)),
            Query::List(effort) => self.each(request, |reading, group| list(reading.file, group, *effort)),
            Query::Storage(as_type) => {
                self.each(request, |reading, object| dataset::storage(reading, object, as_type.as_deref()))
            }
            Query::Details => self.each(request, |_, object| details(object)),
            Query::Attribute(name) => self.each(request, |reading, object| {
                let attribute;
                (attribute, elements) = reading.attribute(object, name)?;
                Ok(attribute)
            }),
            Query::Locate(starts) => self.each(request, |_, object| {
                Ok(Vec::from_iter(starts.iter().map(|start| dataset::locate(object, start))))
            }),
            Query::Read(slabs) => {
                self.each(request, |reading, object| reading.slabs(object, slabs).map(|read| elements = read))
            }
        };
        Ok((reply?, elements))
    }

    /// Encodes the reply.
    fn each<T: Serialize>(
        &mut self,
        request: &Request,
        mut work: impl FnMut(&mut Reading, &Id) -> Result<T>,
    ) -> Result<Vec<u8>> {
        let file = match self.files.get(&request.file) {
            Ok(file) => file,
            Err(error) => {
                let results = request.objects.iter().map(|_| Err::<T, Error>(error.clone())).collect();
                return Ok(protocol::encode(&Reply::Results(results))?);
            }
        };
        let others = OtherFiles { open: &mut self.files, known: &request.references, needed: None };
        let mut reading = Reading { file: &file, others };
        let is_data = matches!(request.query, Query::Locate(_) | Query::Read(_));
        let answer = |&address: &Address| {
            let key = (request.file.version, address);
            let object = match &self.recent {
                Some((recent, object)) if *recent == key => object.clone(),
                _ => Rc::new(file.object(address)?),
            };
            if is_data {
                self.recent = Some((key, object.clone()));
            }
            contain_panic(|| work(&mut reading, &object))
        };
        let results = request.objects.iter().map(answer).collect();
        Ok(protocol::encode(&reading.others.needed.map_or(Reply::Results(results), Reply::NeedsFile))?)
    }
}

fn list(file: &File, group: &Id, effort: Effort) -> Result<Links> {
    let links = file.links(group, effort == Effort::Guess)?;
    let describe = |(_, target): &(_, Target)| -> Option<Result<Description>> {
        let &Target::Hard(address) = target else { return None };
        Some(file.object(address).and_then(|object| dataset::describe(&object)))
    };
    let descriptions = if effort != Effort::Names && links.len() <= protocol::SMALL_GROUP { &links[..] } else { &[] };
    let descriptions = descriptions.iter().map(describe).collect();
    Ok(Links { links, descriptions })
}

fn details(object: &Id) -> Result<Details> {
    let is_dataset = query!(H5Iget_type(object.0)) == H5I_type_t::H5I_DATASET;
    let stored_bytes = if is_dataset { query!(H5Dget_storage_size(object.0)) } else { 0 };
    Ok(Details { stored_bytes, attribute_names: values::attribute_names(object)? })
}
