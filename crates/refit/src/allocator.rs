//! Memory: a plan wants it fast, and the operator wants little of it.

use mimalloc::sys::{mi_option_allow_thp, mi_option_purge_delay};

/// A large plan spends a quarter of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives freed memory back at once, and takes no huge pages.
pub fn save_memory() {
    mimalloc::option_set(mi_option_purge_delay, 0);
    mimalloc::option_set_enabled(mi_option_allow_thp, false);
    // Where the kernel refuses, the operator only takes more memory.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}
