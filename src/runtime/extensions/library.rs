//! One loaded library, and calls of its entry points.

use crate::base::{MXNET_VERSION, Result, bail, ensure, error};
use crate::os::libraries::{Linking, SharedLibrary};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};

/// `MX_LIBRARY_VERSION` of MXNet 1.9.1.
const INTERFACE_VERSION: c_int = 11;

const ENTRY_POINTS: &str = "initialize _msgSize _msgGet _opRegSize _opRegGet _opCallFree \
    _opCallParseAttrs _opCallInferShape _opCallInferType _opCallInferSType _opCallMutateInputs \
    _opCallFCompute _opCallCreateOpState _opCallDestroyOpState _opCallFStatefulCompute _partRegSize \
    _partRegGetCount _partRegGet _partCallSupportedOps _partCallCreateSelector _partCallSelect \
    _partCallSelectInput _partCallSelectOutput _partCallFilter _partCallReset \
    _partCallReviewSubgraph _passRegSize _passRegGet _passCallGraphPass";

/// The address of one of the library's C++ functions or objects, which only the library can use.
/// Zero is none.
pub type Opaque = usize;

/// One argument of an entry point, or several that always come together.
pub trait Arguments {
    fn append_to(self, words: &mut Vec<usize>);
}

impl Arguments for usize {
    fn append_to(self, words: &mut Vec<usize>) {
        words.push(self);
    }
}

impl<T> Arguments for *const T {
    fn append_to(self, words: &mut Vec<usize>) {
        words.push(self.expose_provenance());
    }
}

impl<T> Arguments for *mut T {
    fn append_to(self, words: &mut Vec<usize>) {
        words.push(self.expose_provenance());
    }
}

/// The arguments of a call, in their order.
macro_rules! words {
    ($($argument:expr),* $(,)?) => {&{
        let mut words = Vec::<usize>::new();
        $($crate::runtime::extensions::library::Arguments::append_to($argument, &mut words);)*
        words
    }[..]};
}

pub(super) use words;

pub fn c_string(text: impl AsRef<str>) -> Result<CString> {
    CString::new(text.as_ref()).map_err(|_| error!("{:?} holds a zero byte", text.as_ref()))
}

/// As an argument, it is an array of C strings.
pub struct Texts {
    addresses: Vec<usize>,
    _owned: Vec<CString>,
}

impl Texts {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let owned = texts.into_iter().map(c_string).collect::<Result<Vec<_>>>()?;
        let addresses = owned.iter().map(|text| text.as_ptr().expose_provenance()).collect();
        Ok(Self { addresses, _owned: owned })
    }
}

impl Arguments for &Texts {
    fn append_to(self, words: &mut Vec<usize>) {
        self.addresses.as_ptr().append_to(words);
    }
}

/// As arguments, it is the keys, the values and their number.
pub struct Dictionary(Texts, Texts);

impl Dictionary {
    pub fn new(pairs: &[(&str, &str)]) -> Result<Self> {
        let (keys, values): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        Ok(Self(Texts::new(keys)?, Texts::new(values)?))
    }
}

impl Arguments for &Dictionary {
    fn append_to(self, words: &mut Vec<usize>) {
        words.extend(words![&self.0, &self.1, self.0.addresses.len()]);
    }
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn copy_text(text: *const c_char) -> Result<String> {
    ensure!(!text.is_null(), "the library gave no text where one is needed");
    // SAFETY: by the contract above.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

/// # Safety
/// `start` must be null or point at so many items.
pub unsafe fn copy_list<T: Copy>(start: *const T, count: c_int) -> Vec<T> {
    // SAFETY: by the contract above.
    (0..count)
        .filter(|_| !start.is_null())
        .map(|i| unsafe { start.offset(i as isize).read() })
        .collect()
}

pub struct Library {
    loaded: SharedLibrary,
    entry_points: HashMap<&'static str, usize>,
}

impl Library {
    /// Checks and initializes it. It stays loaded for good.
    pub fn open(path: &CStr) -> Result<&'static Self> {
        let loaded = SharedLibrary::open(path, Linking::Checked).map_err(|why| error!("{why}"))?;
        let mut library = Self { loaded, entry_points: HashMap::new() };
        library.find("_opVersion")?;
        // SAFETY: it takes nothing in any version.
        let version = unsafe { library.call("_opVersion", &[]) }?;
        ensure!(
            version == INTERFACE_VERSION,
            "Library version ({version}) does not match MXNet version ({INTERFACE_VERSION}): build \
             it with the lib_api.h of MXNet 1.9.1"
        );
        ENTRY_POINTS.split(' ').try_for_each(|name| library.find(name))?;
        // SAFETY: it takes MXNet's version.
        unsafe { library.run("initialize", "initialize", words![MXNET_VERSION as usize]) }?;
        Ok(Box::leak(Box::new(library)))
    }

    fn find(&mut self, name: &'static str) -> Result<()> {
        let found = self.loaded.symbol(&c_string(name)?);
        let address = found.ok_or_else(|| error!("it lacks the symbol {name}"))?;
        self.entry_points.insert(name, address.as_ptr().expose_provenance());
        Ok(())
    }

    /// # Safety
    /// The words must be valid arguments for that entry point, as `lib_api.h` declares it.
    pub unsafe fn call(&self, entry_point: &str, words: &[usize]) -> Result<c_int> {
        // SAFETY: by the contract above.
        let outcome = unsafe { self.loaded.call(self.entry_points[entry_point], words) };
        outcome.map(|value| value as c_int).map_err(|text| error!("the library threw: {text}"))
    }

    /// `call` for an entry point that reports whether the author's function `what` succeeded.
    ///
    /// # Safety
    /// As for `call`.
    pub unsafe fn run(&self, what: &str, entry_point: &str, words: &[usize]) -> Result<()> {
        // SAFETY: by the contract above. The library keeps every message, under a rising number.
        unsafe {
            let known = self.call("_msgSize", &[])?;
            let mut reasons = match self.call(entry_point, words) {
                Ok(0) => String::new(),
                Ok(_) => return Ok(()),
                Err(thrown) => format!(": {}", thrown.message()),
            };
            for number in known..self.call("_msgSize", &[])? {
                let mut text = std::ptr::null();
                self.call("_msgGet", words![number as usize, &raw mut text])?;
                reasons += &format!(": {}", copy_text(text)?.trim_end());
            }
            bail!("the library's {what} failed{reasons}")
        }
    }

    /// Copies and frees a list that the library has allocated.
    ///
    /// # Safety
    /// As for `copy_list`, and nothing may use the list afterwards.
    pub unsafe fn take_list<T: Copy>(&self, start: *const T, count: c_int) -> Result<Vec<T>> {
        // SAFETY: by the contract above.
        unsafe {
            let list = copy_list(start, count);
            self.call("_opCallFree", words![start]).map(|_| list)
        }
    }

    /// # Safety
    /// As for `take_list`, of a C string.
    pub unsafe fn take_text(&self, start: *const c_char) -> Result<String> {
        // SAFETY: by the contract above.
        unsafe {
            let text = copy_text(start)?;
            self.call("_opCallFree", words![start]).map(|_| text)
        }
    }
}
