//! Opening and closing, and the calls on a file as a whole.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rankwire::__files::{self, Aggregation, agree};
use rankwire::Communicator;
use rankwire::op::Max;
use rustix::fs::OFlags;

use super::handle::{self, with};
use super::hints;
use super::null::{NO_FILE, without_file};
use super::shared_pointer::SharedPointer;
use super::state::{File, State, concur};
use super::view::FileView;
use crate::group::Group;
use crate::prelude::*;

/// Other MPIs choose a driver by these, so programs and users put them before a name.
const PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "xfs:", "beegfs:"];

fn path(name: Ptr<c_char>) -> Result<PathBuf> {
    let name = name.bytes()?;
    let has = |prefix: &&str| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    Ok(OsStr::from_bytes(&name[PREFIXES.into_iter().find(has).map_or(0, str::len)..]).into())
}

fn flags(mode: c_int) -> Result<OFlags> {
    let has = |bits| mode & bits != 0;
    let mut flags = match mode & (MPI_MODE_RDONLY | MPI_MODE_WRONLY | MPI_MODE_RDWR) {
        MPI_MODE_RDONLY if has(MPI_MODE_CREATE | MPI_MODE_EXCL) => {
            fail!(
                MPI_ERR_AMODE,
                "MPI_MODE_RDONLY goes with neither MPI_MODE_CREATE nor MPI_MODE_EXCL"
            )
        }
        MPI_MODE_RDWR if has(MPI_MODE_SEQUENTIAL) => {
            fail!(MPI_ERR_AMODE, "MPI_MODE_RDWR does not go with MPI_MODE_SEQUENTIAL")
        }
        MPI_MODE_RDONLY => OFlags::RDONLY,
        MPI_MODE_WRONLY => OFlags::WRONLY,
        MPI_MODE_RDWR => OFlags::RDWR,
        _ => fail!(MPI_ERR_AMODE, "give one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"),
    };
    flags.set(OFlags::CREATE, has(MPI_MODE_CREATE));
    flags.set(OFlags::EXCL, has(MPI_MODE_CREATE) && has(MPI_MODE_EXCL));
    Ok(flags)
}

/// A collective, in which only rank 0 acts.
fn on_rank_0<T>(
    wire: &Communicator,
    name: &'static str,
    act: impl FnOnce() -> rankwire::Result<T>,
) -> Result<Option<T>> {
    Ok(agree(wire, name, (wire.rank() == 0).then(act).transpose())?)
}

fn open(comm: MPI_Comm, name: Ptr<c_char>, mode: c_int, info: MPI_Info) -> Result<MPI_File> {
    let wire = communicator::get(comm)?.wire.duplicate().wait()?;
    let check = || {
        let aggregation = hints::aggregation(info, Aggregation::default())?;
        Ok((path(name)?, flags(mode)?, hints::permissions(info)?, aggregation))
    };
    let (path, flags, permissions, aggregation) = concur(&wire, check(), "modes", mode.into())?;
    let open = |flags| __files::File::open(&path, flags, permissions);
    let created = match flags.contains(OFlags::CREATE) {
        true => on_rank_0(&wire, "open", || open(flags))?,
        false => None,
    };
    let opened = created.map(Ok).unwrap_or_else(|| match flags.contains(OFlags::CREATE) {
        true => __files::File::open_created(&path, flags - OFlags::CREATE - OFlags::EXCL),
        false => open(flags),
    });
    let is_appending = mode & MPI_MODE_APPEND != 0;
    let sized = opened.and_then(|disk| Ok((if is_appending { disk.size()? } else { 0 }, disk)));
    let (size, disk) = agree(&wire, "open", sized)?;
    let position = if is_appending { wire.allreduce_scalar(size, Max)? as i64 } else { 0 };

    let view = FileView::of_bytes()?.into();
    Ok(handle::insert(File {
        shared_pointer: SharedPointer::new(&wire, position)?,
        comm: Ref::Shared(Comm::new(wire, None, NO_FILE.child().into()).into()),
        disk: disk.into(),
        mode,
        state: Mutex::new(State { view, position, is_atomic: false, aggregation }),
        independent: Default::default(),
        collective: Default::default(),
        split: Mutex::default(),
    }))
}

/// The handle is gone even if this fails.
fn close(place: Ptr<MPI_File>) -> Result {
    let handle = without_file(|| place.get())?;
    let comm = with(handle, |file| {
        file.independent.drain();
        file.collective.drain();
        Ok(file.comm.clone())
    })?;
    let finish = || {
        place.set(MPI_FILE_NULL)?;
        let in_use = || Error::new(MPI_ERR_FILE_IN_USE, "another thread is using the file");
        let File { disk, mode, shared_pointer, .. } =
            handle::remove(handle).and_then(Arc::into_inner).ok_or_else(in_use)?;
        let disk = Arc::into_inner(disk).ok_or_else(in_use)?;
        let path = disk.path().to_owned();
        let closed = agree(&comm.wire, "close", disk.close());
        shared_pointer.close()?;
        if mode & MPI_MODE_DELETE_ON_CLOSE != 0 {
            on_rank_0(&comm.wire, "delete", || __files::File::delete(&path))?;
        }
        Ok(closed?)
    };
    finish().map_err(|error: Error| error.on(&comm))
}

/// Rank 0 acts once all are here, so that it overtakes no rank's earlier access.
fn resize(
    file: &File,
    size: MPI_Offset,
    act: fn(&__files::File, u64) -> rankwire::Result<()>,
) -> Result {
    let check = || {
        file.check_writable()?;
        file.check_seekable()?;
        u64::try_from(size).map_err(|_| Error::new(MPI_ERR_ARG, "the size is negative"))
    };
    let size = concur(file.wire(), check(), "sizes", size)?;
    on_rank_0(file.wire(), "resize", || act(&file.disk, size)).map(drop)
}

export!(
    // The communicator is a plain integer here, since its handler gets none of this call's errors.
    fn MPI_File_open(
        comm: c_int,
        name: Ptr<c_char>,
        mode: c_int,
        info: MPI_Info,
        file: Ptr<MPI_File>,
    ) -> Result {
        without_file(|| {
            file.set(MPI_FILE_NULL)?;
            file.set(open(MPI_Comm(comm), name, mode, info)?)
        })
    }

    fn MPI_File_close(file: Ptr<MPI_File>) -> Result {
        close(file)
    }

    fn MPI_File_delete(name: Ptr<c_char>, _info: MPI_Info) -> Result {
        without_file(|| Ok(__files::File::delete(&path(name)?)?))
    }

    fn MPI_File_sync(file: MPI_File) -> Result {
        with(file, |file| {
            let wire = file.wire();
            file.independent.drain();
            Ok(agree(wire, "sync", file.disk.sync())?)
        })
    }

    fn MPI_File_set_size(file: MPI_File, size: MPI_Offset) -> Result {
        with(file, |file| resize(file, size, __files::File::set_size))
    }

    fn MPI_File_preallocate(file: MPI_File, size: MPI_Offset) -> Result {
        with(file, |file| resize(file, size, __files::File::allocate))
    }

    fn MPI_File_get_size(file: MPI_File, size: Ptr<MPI_Offset>) -> Result {
        with(file, |file| size.set(int(file.disk.size()?)?))
    }

    fn MPI_File_get_group(file: MPI_File, group: Ptr<MPI_Group>) -> Result {
        with(file, |file| Group::of(&file.comm.wire).publish(group))
    }

    fn MPI_File_get_amode(file: MPI_File, mode: Ptr<c_int>) -> Result {
        with(file, |file| mode.set(file.mode))
    }

    fn MPI_File_set_atomicity(file: MPI_File, flag: c_int) -> Result {
        with(file, |file| {
            concur(file.wire(), Ok(()), "flags", (flag != 0).into())?;
            file.state().is_atomic = flag != 0;
            Ok(())
        })
    }

    fn MPI_File_get_atomicity(file: MPI_File, flag: Ptr<c_int>) -> Result {
        with(file, |file| flag.set(file.state().is_atomic.into()))
    }
);
