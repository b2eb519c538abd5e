//! Finding the real functions of libc and libcuda, past our own.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{io, mem, ptr};

use parking_lot::Mutex;

use super::Object;
use super::exports::Exports;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// The oldest version of `dlsym`, which every later glibc keeps.
const DLSYM_VERSION: &CStr = if IS_X86 { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
/// Before glibc 2.36, `RTLD_NEXT` alone finds an older `posix_spawn`, which behaves differently.
const SPAWN_VERSION: &CStr = if IS_X86 { c"GLIBC_2.15" } else { c"GLIBC_2.17" };

/// Once libcuda's symbol table has been edited: each address in it, and the one that it had.
static REDIRECTED: Mutex<Option<Vec<(usize, usize)>>> = Mutex::new(None);

/// Runs a block when the library is loaded.
macro_rules! at_load {
    ($body:block) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".init_array")]
            static INITIALISER: extern "C" fn() = initialise;
            extern "C" fn initialise() $body
        };
    };
}
pub(crate) use at_load;

/// Gives the function of libc that this library's export of the same name hides. It is looked up at
/// load, since a signal handler or a child of `vfork` cannot safely call the loader.
macro_rules! next {
    ($name:ident: fn($($parameter:ty),*) -> $result:ty) => {{
        use $crate::cuda::Symbol;
        static NEXT: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
        $crate::cuda::at_load!({ NEXT.address_in_libc(); });
        type Real = unsafe extern "C" fn($($parameter),*) -> $result;
        // SAFETY: this library links against glibc, which has that function with that signature.
        #[allow(unused_unsafe)]
        unsafe { std::mem::transmute::<*mut std::ffi::c_void, Real>(NEXT.address_in_libc()) }
    }};
}
pub(crate) use next;

/// Neither locks nor allocates: allocators call `dlsym` while they start up.
pub fn real_dlsym() -> Dlsym {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: both strings end in NUL.
    let find = |scope| unsafe { libc::dlvsym(scope, c"dlsym".as_ptr(), DLSYM_VERSION.as_ptr()) };
    // SAFETY: this library links against glibc, which has that function with that signature.
    unsafe { mem::transmute::<*mut c_void, Dlsym>(cached(&REAL, || past_ours(find))) }
}

pub fn real_dlopen() -> unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void {
    next!(dlopen: fn(*const c_char, c_int) -> *mut c_void)
}

/// If libc is not behind this library it is ahead, as when only another library links this one.
fn past_ours(find: impl Fn(*mut c_void) -> *mut c_void) -> *mut c_void {
    let next = find(libc::RTLD_NEXT);
    if next.is_null() { find(libc::RTLD_DEFAULT) } else { next }
}

/// A function that libcuda exports, or for [`next`] one of libc.
pub struct Symbol {
    pub name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn new(name_with_nul: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name_with_nul.as_bytes()) else { panic!() };
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Null if there is no driver, or it lacks the function.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        cached(&self.address, || {
            let Some(driver) = driver() else { return ptr::null_mut() };
            // SAFETY: the handle is never closed, and the name ends in NUL.
            let found = unsafe { real_dlsym()(driver, self.name.as_ptr()) };
            let redirected = REDIRECTED.lock();
            let entry = redirected.iter().flatten().find(|&&(hook, _)| hook == found as usize);
            entry.map_or(found, |&(_, real)| real as *mut c_void)
        })
    }

    pub fn address_in_libc(&self) -> *mut c_void {
        // SAFETY: the strings end in NUL.
        let find = |scope| unsafe {
            match self.name.to_bytes().starts_with(b"posix_spawn") {
                true => libc::dlvsym(scope, self.name.as_ptr(), SPAWN_VERSION.as_ptr()),
                false => real_dlsym()(scope, self.name.as_ptr()),
            }
        };
        cached(&self.address, || past_ours(find))
    }
}

fn driver() -> Option<*mut c_void> {
    static DRIVER: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: loading the driver runs only its own initialisers.
    let open = || unsafe { real_dlopen()(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
    Some(cached(&DRIVER, open)).filter(|it| !it.is_null())
}

fn cached(slot: &AtomicPtr<c_void>, find: impl FnOnce() -> *mut c_void) -> *mut c_void {
    if slot.load(Relaxed).is_null() {
        slot.store(find(), Relaxed);
    }
    slot.load(Relaxed)
}

/// Loads the driver that `dlopen(file, flags)` would load for the code at `caller`, unless one has
/// been redirected already. Returns whether it did.
pub fn open_driver(file: &CStr, flags: c_int, caller: usize) -> bool {
    if REDIRECTED.lock().is_some() {
        return false;
    }
    // SAFETY: the program is about to load the same file.
    let open = |path: &CStr, flags| !unsafe { real_dlopen()(path.as_ptr(), flags) }.is_null();
    if file.to_bytes().contains(&b'/') || flags & libc::RTLD_NOLOAD != 0 {
        return open(file, flags);
    }
    // The caller may have a run path. The folders after that are those which the name alone finds.
    let (mut folders, mut ours) =
        (search_path(caller), search_path(search_path as *const () as usize));
    while folders.last().is_some() && folders.last() == ours.pop().as_ref() {
        folders.pop();
    }
    let paths =
        folders.iter().flat_map(|it| CString::new([it.to_bytes(), file.to_bytes()].join(&b'/')));
    open(file, flags | libc::RTLD_NOLOAD) || paths.chain([file.into()]).any(|it| open(&it, flags))
}

/// The folders in which the loader searches for the code at `address`, in order.
fn search_path(address: usize) -> Vec<CString> {
    /// `Dl_serinfo` and `Dl_serpath`, which have one layout. The folders follow their header.
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Entry {
        size_or_name: usize,
        count_or_flags: u32,
    }
    let Some(object) = Object::holding(address).and_then(|it| it.open()) else { return Vec::new() };
    let mut header = Entry { size_or_name: 0, count_or_flags: 0 };
    // SAFETY: the first call tells how much room the second needs for the entries and their names.
    unsafe {
        libc::dlinfo(object.handle(), libc::RTLD_DI_SERINFOSIZE, (&raw mut header).cast());
        let mut entries = vec![header; header.size_or_name / size_of::<Entry>() + 1];
        libc::dlinfo(object.handle(), libc::RTLD_DI_SERINFO, entries.as_mut_ptr().cast());
        let folders = entries[1..].iter().take(header.count_or_flags as usize);
        folders.map(|it| CStr::from_ptr(it.size_or_name as *const c_char).into()).collect()
    }
}

/// Has each later lookup in the driver of one of these symbols give the address beside it. The
/// driver's code is left as it is, and [`Symbol::address`] still gives that.
pub fn redirect(hooks: impl Iterator<Item = (&'static Symbol, *mut c_void)>) -> io::Result<()> {
    if REDIRECTED.lock().is_some() {
        return Ok(());
    }
    // The loader is not called under the lock, since a library's initialiser may come here.
    let Some(driver) = driver() else { return Ok(()) };
    // SAFETY: the handle is never closed.
    let exports = unsafe { Exports::of(driver) };
    let hooks = hooks.map(|(symbol, hook)| (symbol.name, symbol.address() as usize, hook as usize));
    let hooks = Vec::from_iter(hooks.filter(|&(_, real, _)| exports.holds(real)));
    let mut redirected = REDIRECTED.lock();
    if redirected.is_some() {
        return Ok(());
    }
    *redirected = Some(hooks.iter().map(|&(_, real, hook)| (hook, real)).collect());
    // SAFETY: each name has been found in the driver itself, and its hook has its signature.
    unsafe { exports.replace(hooks.iter().map(|&(name, _, hook)| (name, hook)).collect()) }
}

/// The name under which a library exports the function at `address`.
pub fn exported_name(address: *mut c_void) -> Option<&'static CStr> {
    // SAFETY: all zeros is a valid `Dl_info`. The driver, which has the name, is never unloaded.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr(address, &mut info) != 0 && info.dli_saddr == address;
        is_found.then(|| CStr::from_ptr(info.dli_sname))
    }
}
