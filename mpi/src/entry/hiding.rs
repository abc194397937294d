//! Hides the stubs from programs that ask whether a function exists.
//!
//! A stub must be exported, or a binary that merely mentions it would not load. But a program that
//! probes, with `dlsym` or a weak reference, has a fallback, and must find nothing. ELF can't export
//! a symbol to one kind of reference only, so the loader's tables are corrected once they are loaded.
//! If the kernel refuses that, the stubs stay visible.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr, slice};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, dl_phdr_info};

use super::symbols::STUBS;

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_VERSYM: u64 = 0x6fff_fff0;
const STB_WEAK: u8 = 2;
const SHN_UNDEF: u16 = 0;
/// The oldest version, hidden. glibc binds references to it, and keeps it from `dlsym`.
const HIDDEN_VERSION: u16 = 0x8002;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        hide_stubs();
    }
    on_load
};

/// Corrects the objects that are loaded now. It is quick if none is new.
pub fn hide_stubs() {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let mut loads = 0;
    for_each_object(&mut |object| {
        loads = object.loads;
        false
    });
    if SEEN.load(Ordering::Acquire) == loads {
        return;
    }
    for_each_object(&mut |own| {
        let is_own = own.holds(ptr::from_ref(&SEEN).addr() as u64);
        if is_own {
            own.hide_from_dlsym();
            for_each_object(&mut |object| {
                object.clear_weak_references(own);
                true
            });
        }
        !is_own
    });
    SEEN.store(loads, Ordering::Release);
}

/// The program or a library, which stays mapped while the loader's list is being walked.
struct Object<'a> {
    base: u64,
    segments: &'a [Elf64_Phdr],
    /// How many objects the process has ever loaded.
    loads: u64,
}

/// Goes on while `visit` returns true.
fn for_each_object(mut visit: &mut dyn FnMut(&Object<'_>) -> bool) {
    unsafe extern "C" fn call(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and passes on the pointer given below.
        let (info, segments, visit) = unsafe {
            let segments = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (&*info, segments, &mut *visit.cast::<&mut dyn FnMut(&Object<'_>) -> bool>())
        };
        (!visit(&Object { base: info.dlpi_addr, segments, loads: info.dlpi_adds })).into()
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

impl Object<'_> {
    fn hide_from_dlsym(&self) -> Option<()> {
        // The second word of the classic hash table counts the symbols.
        let count = self.read::<u32>(self.table(DT_HASH)?, 1)? as usize;
        let table = self.table(DT_VERSYM)?;
        let mut versions: Vec<u16> =
            (0..count).map(|index| self.read(table, index)).collect::<Option<_>>()?;
        if versions.contains(&HIDDEN_VERSION) {
            return Some(());
        }
        let symbols = self.table(DT_SYMTAB)?;
        for (index, version) in versions.iter_mut().enumerate() {
            if self.names_a_stub(&self.read(symbols, index)?) {
                *version = HIDDEN_VERSION;
            }
        }
        overwrite(table, bytemuck::cast_slice(&versions)).ok()
    }

    /// Calls through the procedure linkage table are listed elsewhere, and still reach the stub.
    fn clear_weak_references(&self, library: &Object<'_>) -> Option<()> {
        let (relocations, symbols) = (self.table(DT_RELA)?, self.table(DT_SYMTAB)?);
        for index in 0..self.entry(DT_RELASZ)? as usize / size_of::<Elf64_Rela>() {
            let Elf64_Rela { r_offset, r_info, .. } = self.read(relocations, index)?;
            let index @ 1.. = (r_info >> 32) as usize else { continue };
            let (symbol, slot) = (self.read::<Elf64_Sym>(symbols, index)?, self.at(r_offset));
            if (symbol.st_info >> 4, symbol.st_shndx) == (STB_WEAK, SHN_UNDEF)
                && library.holds(self.read(slot, 0)?)
                && self.names_a_stub(&symbol)
            {
                overwrite(slot, &0_u64.to_ne_bytes()).ok()?;
            }
        }
        Some(())
    }

    fn names_a_stub(&self, symbol: &Elf64_Sym) -> bool {
        let Some(names) = self.table(DT_STRTAB) else { return false };
        let name = ptr::with_exposed_provenance::<c_char>(names as usize + symbol.st_name as usize);
        // SAFETY: a symbol's name is a terminated string in its object's table.
        let name = unsafe { CStr::from_ptr(name) }.to_str();
        name.is_ok_and(|name| STUBS.binary_search(&name.trim_start_matches('P')).is_ok())
    }

    /// A value from the dynamic section.
    fn entry(&self, tag: u64) -> Option<u64> {
        let section = self.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        let entries = (0..).map_while(|at| self.read::<[u64; 2]>(self.at(section.p_vaddr), at));
        Some(entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?[1])
    }

    /// An address from the dynamic section. The loader adds the base only where it can write.
    fn table(&self, tag: u64) -> Option<u64> {
        self.entry(tag).map(|address| if address < self.base { self.at(address) } else { address })
    }

    fn at(&self, offset: u64) -> u64 {
        self.base.wrapping_add(offset)
    }

    fn holds(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| {
            let offset = address.wrapping_sub(self.base).wrapping_sub(segment.p_vaddr);
            segment.p_type == libc::PT_LOAD && offset < segment.p_memsz
        })
    }

    /// One entry of a table. `T` is made of integers.
    fn read<T>(&self, table: u64, index: usize) -> Option<T> {
        let address = table + (index * size_of::<T>()) as u64;
        let entry = ptr::with_exposed_provenance::<T>(address as usize);
        // SAFETY: the entry is in one of the loader's tables, in a mapped segment.
        self.holds(address).then(|| unsafe { entry.read_unaligned() })
    }
}

/// The tables are read-only by now. This way no other thread sees their protection change.
fn overwrite(address: u64, bytes: &[u8]) -> io::Result<()> {
    File::options().write(true).open("/proc/self/mem")?.write_all_at(bytes, address)
}
