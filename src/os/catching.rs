//! Calls C++ code that may throw. Rust would abort on such an exception, so the call goes through
//! a frame of our own that catches everything. It asks no unwinder for help, because ours may be
//! another build than the one that throws.

use super::libraries::SharedLibrary;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;

/// Every call passes so many words, of which the function reads its own.
const WORDS: usize = 48;

/// The head of an exception under the Itanium C++ ABI. The thrown object follows it.
#[repr(C, align(16))]
struct Exception {
    language: u64,
    clean_up: unsafe extern "C" fn(c_int, *mut Exception),
    private: [usize; 2],
}

#[repr(C)]
struct TypeInfo {
    /// The entry before the first describes this structure's own class.
    methods: *const *const TypeInfo,
    name: *const c_char,
    /// Only in that of a class with one base.
    base: *const TypeInfo,
}

#[repr(C)]
struct Outcome {
    value: usize,
    exception: *mut Exception,
}

thread_local!(static CATCHING_FRAME: Cell<usize> = const { Cell::new(0) });

/// The unwinder asks this first whether the frame catches, and again once the frames above are gone.
unsafe extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    _language: u64,
    exception: *mut Exception,
) -> c_int {
    const SEARCHING: c_int = 1;
    const AT_HANDLER: c_int = 4;
    const HANDLER_FOUND: c_int = 6;
    const GO_ON: c_int = 8;
    if actions & AT_HANDLER != 0 {
        // SAFETY: the frame is this thread's innermost, and only the unwinder's own lie above it.
        unsafe { frame::leave(CATCHING_FRAME.get(), 0, exception) }
    }
    if actions & SEARCHING != 0 { HANDLER_FOUND } else { GO_ON }
}

#[cfg(target_arch = "x86_64")]
mod frame {
    use super::{Exception, Outcome, WORDS, personality};

    /// Saves the registers that a call must keep, writes where they are to `frame`, and calls.
    #[unsafe(naked)]
    pub unsafe extern "C" fn enter(
        function: usize,
        words: &[usize; WORDS],
        frame: *mut usize,
    ) -> Outcome {
        std::arch::naked_asm!(
            ".cfi_startproc; .cfi_personality 0x1b, {personality}",
            "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "mov rbp, rsp; .cfi_def_cfa_register rbp",
            "push rbx; push r12; push r13; push r14; push r15; push rax",
            "mov [rdx], rbp; mov r11, rdi; mov ecx, {count}",
            "2: push qword ptr [rsi + 8 * rcx - 8]; dec ecx; jnz 2b",
            "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9",
            "call r11",
            "mov rdi, rbp; mov rsi, rax; xor edx, edx; jmp {leave}",
            ".cfi_endproc",
            personality = sym personality,
            leave = sym leave,
            count = const WORDS,
        )
    }

    /// Returns from the `enter` of that frame.
    #[unsafe(naked)]
    pub unsafe extern "C" fn leave(frame: usize, value: usize, exception: *mut Exception) -> ! {
        std::arch::naked_asm!(
            "mov rax, rsi; lea rsp, [rdi - 40]",
            "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp; ret",
        )
    }
}

#[cfg(target_arch = "aarch64")]
mod frame {
    use super::{Exception, Outcome, WORDS, personality};

    /// Saves the registers that a call must keep, writes where they are to `frame`, and calls.
    #[unsafe(naked)]
    pub unsafe extern "C" fn enter(
        function: usize,
        words: &[usize; WORDS],
        frame: *mut usize,
    ) -> Outcome {
        std::arch::naked_asm!(
            ".cfi_startproc; .cfi_personality 0x1b, {personality}",
            "stp x29, x30, [sp, -160]!; .cfi_def_cfa_offset 160",
            ".cfi_offset x29, -160; .cfi_offset x30, -152",
            "mov x29, sp; .cfi_def_cfa_register x29",
            "stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]",
            "stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]",
            "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]",
            "stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]",
            "str x29, [x2]; mov x16, x0; add x9, x1, 8 * {count}",
            "2: ldp x10, x11, [x9, -16]!; stp x10, x11, [sp, -16]!; cmp x9, x1; b.ne 2b",
            "ldp x0, x1, [sp], 16; ldp x2, x3, [sp], 16; ldp x4, x5, [sp], 16; ldp x6, x7, [sp], 16",
            "blr x16",
            "mov x1, x0; mov x0, x29; mov x2, xzr; b {leave}",
            ".cfi_endproc",
            personality = sym personality,
            leave = sym leave,
            count = const WORDS,
        )
    }

    /// Returns from the `enter` of that frame.
    #[unsafe(naked)]
    pub unsafe extern "C" fn leave(frame: usize, value: usize, exception: *mut Exception) -> ! {
        std::arch::naked_asm!(
            "mov sp, x0; mov x0, x1; mov x1, x2",
            "ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]",
            "ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]",
            "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]",
            "ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]",
            "ldp x29, x30, [sp], 160; ret",
        )
    }
}

/// What a `std::exception` says.
///
/// # Safety
/// `object` must point at one.
pub unsafe fn message_of(object: *const c_void) -> String {
    type What = unsafe extern "C" fn(*const c_void) -> *const c_char;
    // SAFETY: `what` follows the two destructors in the table of methods.
    unsafe { CStr::from_ptr((*object.cast::<&[What; 3]>())[2](object)).to_string_lossy().into() }
}

unsafe fn describe(exception: *const Exception) -> String {
    const CPP: [&[u8; 8]; 2] = [b"GNUCC++\0", b"CLNGC++\0"];
    const TYPE_OFFSET: usize = 80;
    // SAFETY: both C++ runtimes keep the thrown type at that distance before the head.
    unsafe {
        if !CPP.contains(&&(*exception).language.to_be_bytes()) {
            return "an exception".into();
        }
        let name = |info: *const TypeInfo| CStr::from_ptr((*info).name).to_string_lossy();
        let thrown = exception.byte_sub(TYPE_OFFSET).cast::<*const TypeInfo>().read();
        let mut root = thrown;
        while name((*root).methods.sub(1).read()).contains("__si_class_type_info") {
            root = (*root).base;
        }
        match &*name(root) {
            "St9exception" => message_of(exception.add(1).cast()),
            _ => format!("an exception of type {}", name(thrown)),
        }
    }
}

impl SharedLibrary {
    /// Gives the function's result, or the text of what it threw.
    ///
    /// # Safety
    /// `function` must be a C function that can take these arguments, each an integer or a pointer.
    pub unsafe fn call(&self, function: usize, arguments: &[usize]) -> Result<usize, String> {
        let mut words = [0; WORDS];
        words[..arguments.len()].copy_from_slice(arguments);
        let (outer, own) = CATCHING_FRAME.with(|frame| (frame.get(), frame.as_ptr()));
        // SAFETY: by the contract above. A function ignores the arguments after its own.
        let Outcome { value, exception } = unsafe { frame::enter(function, &words, own) };
        CATCHING_FRAME.set(outer);
        if exception.is_null() {
            return Ok(value);
        }
        // SAFETY: the exception is alive until it is ended, which happens once.
        unsafe {
            let text = describe(exception);
            self.end(exception);
            Err(text)
        }
    }

    /// As a `catch` block would, so that the runtime no longer counts it as uncaught.
    unsafe fn end(&self, exception: *mut Exception) {
        type Step = unsafe extern "C" fn(*mut Exception);
        const CAUGHT_BY_ANOTHER_LANGUAGE: c_int = 1;
        let steps = [c"__cxa_begin_catch", c"__cxa_end_catch"].map(|name| self.symbol(name));
        // SAFETY: the first takes the exception, and the second nothing.
        unsafe {
            match steps {
                [Some(begin), Some(end)] => [begin, end]
                    .into_iter()
                    .for_each(|step| transmute::<*mut c_void, Step>(step.as_ptr())(exception)),
                // The library hides its runtime, so nobody else sees the count.
                _ => ((*exception).clean_up)(CAUGHT_BY_ANOTHER_LANGUAGE, exception),
            }
        }
    }
}
