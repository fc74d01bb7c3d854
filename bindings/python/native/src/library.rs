//! The C functions that are called, out of the library that the frontend has loaded.

use pyo3::prelude::*;
use std::ffi::{c_char, c_int, c_void};

/// A handle, or the address of an array's elements.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(pub *mut c_void);

// SAFETY: the library takes its handles on any thread. These never leave the calling one anyway.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn of(number: usize) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(number))
    }
}

pub type Texts = *const *const c_char;
pub type CopyElements = unsafe extern "C" fn(Address, Address, usize) -> c_int;

macro_rules! library {
    ($($field:ident = $name:literal: $type:ty;)*) => {
        pub struct Library {
            $(pub $field: $type,)*
        }

        impl Library {
            /// # Safety
            /// `address_of(name)` must give the address of that function in a library that stays loaded.
            pub unsafe fn find(address_of: &Bound<PyAny>) -> PyResult<Self> {
                Ok(Self {$(
                    // SAFETY: by the contract above, and the type is that of `c_api.h`.
                    $field: unsafe {
                        std::mem::transmute::<*mut c_void, $type>(Address::of(address_of.call1(($name,))?.extract()?).0)
                    },
                )*})
            }
        }
    };
}

library! {
    invoke = "MXImperativeInvokeEx":
        unsafe extern "C" fn(Address, c_int, *const Address, *mut c_int, *mut *const Address, c_int, Texts, Texts, *mut *const c_int) -> c_int;
    invoke_graph = "MXInvokeCachedOpEx":
        unsafe extern "C" fn(Address, c_int, *const Address, *mut c_int, *mut *const Address, *mut *const c_int) -> c_int;
    free = "MXNDArrayFree": unsafe extern "C" fn(Address) -> c_int;
    shape = "MXNDArrayGetShapeEx64": unsafe extern "C" fn(Address, *mut c_int, *mut *const i64) -> c_int;
    dtype = "MXNDArrayGetDType": unsafe extern "C" fn(Address, *mut c_int) -> c_int;
    context = "MXNDArrayGetContext": unsafe extern "C" fn(Address, *mut c_int, *mut c_int) -> c_int;
    copy_in = "MXNDArraySyncCopyFromCPU": CopyElements;
    copy_out = "MXNDArraySyncCopyToCPU": CopyElements;
}
