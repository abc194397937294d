//! An alias: a shared object with no symbols, which has one of an MPI's names and needs our library.
//!
//! The loader takes an object that is loaded already for any later mention of its name, so a
//! preloaded alias wins over an rpath. What it needs is loaded after all that the program itself
//! links, so a PMPI tool among those stays in front of the library.

use std::io;

const HEADER: u16 = 64;
const SEGMENT_HEADER: u16 = 56;
const SEGMENTS: u16 = 3;
const DYNAMIC_ENTRIES: u64 = 9;
const SYMBOL: u64 = 24;
/// The largest size of a page.
const ALIGNMENT: u64 = 64 << 10;

const ET_DYN: u16 = 3;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_STACK: u32 = 0x6474_e551;
const READ_WRITE: u32 = 6;
const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_SYMENT: u64 = 11;
const DT_SONAME: u64 = 14;
const DT_RPATH: u64 = 15;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

/// The library's ELF header, which says what machine the alias is for.
pub type Header = [u8; HEADER as usize];

/// The ELF file of an alias called `name`, for a `library` in the folder above it. In order: the
/// header, the segments' headers, the dynamic entries, the null symbol, an empty hash table, and the strings.
pub fn build(name: &str, library: &str, header: &Header) -> io::Result<Vec<u8>> {
    if !header.starts_with(b"\x7fELF\x02") {
        return Err(io::Error::other(format!("{library} is not a 64-bit ELF file")));
    }
    // One bucket, no symbol after the first, and one word of filter. Word and bucket are empty.
    let table = [1_u32, 1, 1, 0, 0, 0, 0].map(u32::to_ne_bytes).concat();
    let strings = format!("\0{name}\0{library}\0$ORIGIN/..\0");
    let dynamic_at = u64::from(HEADER + SEGMENTS * SEGMENT_HEADER);
    let symbols_at = dynamic_at + 16 * DYNAMIC_ENTRIES;
    let table_at = symbols_at + SYMBOL;
    let strings_at = table_at + table.len() as u64;

    let mut file = header[..16].to_vec();
    file.extend(ET_DYN.to_ne_bytes());
    // The machine and the version.
    file.extend(&header[18..24]);
    // No entry point, the place of the segments' headers, and no sections.
    file.extend([0, HEADER.into(), 0].map(u64::to_ne_bytes).concat());
    // The machine's flags.
    file.extend(&header[48..52]);
    file.extend([HEADER, SEGMENT_HEADER, SEGMENTS, 0, 0, 0].map(u16::to_ne_bytes).concat());

    // Without the last, the loader would make the program's stack executable.
    let segments: [_; SEGMENTS as usize] = [
        (PT_LOAD, 0, strings_at + strings.len() as u64, ALIGNMENT),
        (PT_DYNAMIC, dynamic_at, symbols_at - dynamic_at, 8),
        (PT_GNU_STACK, 0, 0, 16),
    ];
    for (kind, at, size, alignment) in segments {
        file.extend([kind, READ_WRITE].map(u32::to_ne_bytes).concat());
        file.extend([at, at, at, size, size, alignment].map(u64::to_ne_bytes).concat());
    }

    let entries: [_; DYNAMIC_ENTRIES as usize] = [
        [DT_SONAME, 1],
        [DT_NEEDED, (name.len() + 2) as u64],
        [DT_RPATH, (name.len() + library.len() + 3) as u64],
        [DT_SYMTAB, symbols_at],
        [DT_SYMENT, SYMBOL],
        [DT_GNU_HASH, table_at],
        [DT_STRTAB, strings_at],
        [DT_STRSZ, strings.len() as u64],
        [DT_NULL, 0],
    ];
    file.extend(entries.into_iter().flatten().flat_map(u64::to_ne_bytes));
    file.extend([&[0; SYMBOL as usize][..], &table, strings.as_bytes()].concat());
    Ok(file)
}
