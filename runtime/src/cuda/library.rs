//! Finding the real functions of libc and libcuda, past our own.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The oldest version of `dlsym`, which every later glibc keeps.
const DLSYM_VERSION: &CStr =
    if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

/// Neither locks nor allocates: allocators call `dlsym` while they start up.
pub fn real_dlsym() -> Dlsym {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: both strings end in NUL.
    let find =
        || unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), DLSYM_VERSION.as_ptr()) };
    // SAFETY: this library links against glibc, which has that function with that signature.
    unsafe { std::mem::transmute::<*mut c_void, Dlsym>(cached(&REAL, find)) }
}

/// A function that libcuda exports.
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
    pub fn address(&self) -> *mut c_void {
        static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        cached(&self.address, || {
            // SAFETY: the program is calling into the driver, so loading it does nothing new.
            let open = || unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
            match cached(&LIBRARY, open) {
                library if library.is_null() => library,
                // SAFETY: the handle is never closed, and the name ends in NUL.
                library => unsafe { real_dlsym()(library, self.name.as_ptr()) },
            }
        })
    }
}

fn cached(slot: &AtomicPtr<c_void>, find: impl FnOnce() -> *mut c_void) -> *mut c_void {
    if slot.load(Relaxed).is_null() {
        slot.store(find(), Relaxed);
    }
    slot.load(Relaxed)
}
