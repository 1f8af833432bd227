//! The tables by which the loader links a loaded program or library (System V ABI, chapter 5).

use std::ffi::{CStr, CString};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym};

use crate::library::{Library, each_library};

const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const STB_WEAK: u8 = 2;

/// A program or library that is linked, and stays loaded while this exists.
pub struct Object {
    pub library: Library,
    pub path: CString,
    pub base: usize,
    segments: Vec<Elf64_Phdr>,
}

/// A name that an object defines or uses.
pub struct Symbol<'a> {
    pub name: &'a CStr,
    pub address: usize,
    /// The word of the symbol table that holds the address, counted from the object's base.
    pub value: *mut usize,
}

/// A word in which the loader stores the address of a symbol.
pub struct Reference {
    pub place: *mut usize,
    pub address: usize,
    /// Whether null is allowed.
    pub is_weak: bool,
}

impl Object {
    /// Every object that is loaded now.
    pub fn all() -> Vec<Self> {
        let listed = each_library(|path, info| {
            // SAFETY: the loader gives this many headers.
            let segments = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            (CString::from(path), info.dlpi_addr as usize, segments.to_vec())
        });
        // Opening an object waits for a thread that is still linking it. By then its path may have
        // been unloaded and loaded again elsewhere, so the base is compared.
        let open = |(path, base, segments): (CString, _, _)| {
            let library = Library::loaded(&path, 0)?;
            let mut map = std::ptr::null::<usize>();
            // SAFETY: a live handle, whose link map begins with its base.
            let is_same = unsafe {
                libc::dlinfo(library.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0
                    && *map == base
            };
            is_same.then_some(Self { library, path, base, segments })
        };
        listed.into_iter().filter_map(open).collect()
    }

    /// The value of an entry of the dynamic section.
    fn entry(&self, tag: usize) -> Option<usize> {
        let segment = self.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        let first = (self.base + segment.p_vaddr as usize) as *const [usize; 2];
        // SAFETY: the section is loaded, and ends with the tag zero.
        let entries = (0..).map(|index| unsafe { *first.add(index) });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|it| it[1])
    }

    /// The table to which an entry of the dynamic section points. Where that section is writable,
    /// the loader has already added the base to the entry.
    fn table<T>(&self, tag: usize) -> Option<*mut T> {
        self.entry(tag).map(|at| (if at < self.base { at + self.base } else { at }) as *mut T)
    }

    /// The object's symbols, if it has a `DT_HASH` table: `DT_GNU_HASH` does not say how many.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let tables = self.table::<Elf64_Sym>(DT_SYMTAB).zip(self.table::<u8>(DT_STRTAB));
        // SAFETY: the second word of the hash table is the number of symbols, and each symbol has
        // a name among the strings.
        tables.zip(self.table::<u32>(DT_HASH)).into_iter().flat_map(
            move |((first, names), hash)| unsafe {
                (0..*hash.add(1) as usize).map(move |index| first.add(index)).map(move |symbol| {
                    Symbol {
                        name: CStr::from_ptr(names.add((*symbol).st_name as usize).cast()),
                        address: self.base + (*symbol).st_value as usize,
                        value: (&raw mut (*symbol).st_value).cast(),
                    }
                })
            },
        )
    }

    fn relocations(&self, table: usize, size: usize) -> &[Elf64_Rela] {
        let Some((first, bytes)) = self.table(table).zip(self.entry(size)) else { return &[] };
        // SAFETY: the table is loaded, and has that size.
        unsafe { slice::from_raw_parts(first, bytes / size_of::<Elf64_Rela>()) }
    }

    /// Each word that the loader fills with the address of a symbol, and what it holds now.
    pub fn references(&self) -> impl Iterator<Item = Reference> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB);
        let tables =
            [self.relocations(DT_RELA, DT_RELASZ), self.relocations(DT_JMPREL, DT_PLTRELSZ)];
        tables.into_iter().flatten().filter_map(move |relocation| {
            let place = (self.base + relocation.r_offset as usize) as *mut usize;
            let index =
                Some(relocation.r_info >> 32).filter(|&it| it != 0 && place.is_aligned())?;
            // SAFETY: a relocation names a symbol of the table and a loaded place.
            unsafe {
                let address = AtomicUsize::from_ptr(place).load(Ordering::Relaxed);
                let is_weak = (*symbols?.add(index as usize)).st_info >> 4 == STB_WEAK;
                Some(Reference { place, address, is_weak })
            }
        })
    }

    /// The protection that the loader has given the page at `page`.
    fn protection(&self, page: usize, page_size: usize) -> libc::c_int {
        let span = |segment: &Elf64_Phdr| {
            let start = self.base + segment.p_vaddr as usize;
            (start - start % page_size, start + segment.p_memsz as usize)
        };
        let mut protection = libc::PROT_READ;
        for (segment, (start, end)) in self.segments.iter().map(|it| (it, span(it))) {
            if segment.p_type == libc::PT_GNU_RELRO
                && (start..end - end % page_size).contains(&page)
            {
                return libc::PROT_READ;
            } else if segment.p_type == libc::PT_LOAD && (start..end).contains(&page) {
                let kinds = [(libc::PF_W, libc::PROT_WRITE), (libc::PF_X, libc::PROT_EXEC)];
                let allowed = kinds.into_iter().filter(|(flag, _)| segment.p_flags & flag != 0);
                protection = allowed.fold(libc::PROT_READ, |all, (_, kind)| all | kind);
            }
        }
        protection
    }

    /// Stores values in the words of this object's symbols or references. A page that cannot be
    /// made writable stays as it is.
    pub fn store(&self, mut changes: Vec<(*mut usize, usize)>) {
        // SAFETY: always allowed.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |place: *mut usize| place as usize - place as usize % page_size;
        changes.sort();
        for changes in changes.chunk_by(|a, b| page_of(a.0) == page_of(b.0)) {
            let page = page_of(changes[0].0);
            let usual = self.protection(page, page_size);
            // SAFETY: the page is this object's and loses no access, and each place is a word.
            unsafe {
                if libc::mprotect(page as _, page_size, usual | libc::PROT_WRITE) == 0 {
                    for &(place, value) in changes {
                        AtomicUsize::from_ptr(place).store(value, Ordering::Release);
                    }
                    libc::mprotect(page as _, page_size, usual);
                }
            }
        }
    }
}
