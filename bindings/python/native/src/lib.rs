//! The hot calls of MXNet's Python frontend, without `ctypes`. `remx/native` puts them in place.
//!
//! Arrays stay the frontend's own objects. Arguments of an unusual kind go to the frontend's own
//! function, and failures to its `check_call`, so that every error is the one that it raises. Each
//! call that can wait releases the interpreter lock.

mod library;

use library::{Address, CopyElements, Library};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use std::ffi::{c_char, c_int, c_void};

type Object<'py> = Bound<'py, PyAny>;
type Handles = SmallVec<[Address; 8]>;

// Both are in the stable ABI of every Python 3, which the newer buffer functions joined in 3.11.
unsafe extern "C" {
    fn PyObject_AsReadBuffer(
        object: *mut ffi::PyObject,
        start: *mut *mut c_void,
        len: *mut isize,
    ) -> c_int;
    fn PyObject_AsWriteBuffer(
        object: *mut ffi::PyObject,
        start: *mut *mut c_void,
        len: *mut isize,
    ) -> c_int;
}

#[pyclass(frozen)]
struct Calls {
    library: Library,
    /// The module `mxnet._ctypes.ndarray`.
    stock: Py<PyAny>,
    array_base: Py<PyAny>,
    handle_type: Py<PyAny>,
    array_classes: Py<PyAny>,
}

/// What a call writes: the caller's arrays, or new ones that the library names.
struct Outputs {
    count: c_int,
    handles: *const Address,
    storage_types: *const c_int,
}

// SAFETY: it stays on its thread. Only `Python::detach` asks for this.
unsafe impl Send for Outputs {}

impl Outputs {
    fn new(given: Option<&Handles>) -> Self {
        let (count, handles) =
            given.map_or((0, std::ptr::null()), |all| (all.len() as c_int, all.as_ptr()));
        Self { count, handles, storage_types: std::ptr::null() }
    }
}

/// Strings that each end with a zero, one after another.
#[derive(Default)]
struct Texts {
    bytes: SmallVec<[u8; 256]>,
    starts: SmallVec<[usize; 16]>,
}

impl Texts {
    fn push(&mut self, text: &Bound<PyString>) -> Option<()> {
        self.starts.push(self.bytes.len());
        self.bytes.extend_from_slice(text.to_cow().ok()?.as_bytes());
        self.bytes.push(0);
        Some(())
    }

    fn pointers(&self) -> SmallVec<[*const c_char; 16]> {
        self.starts.iter().map(|&start| self.bytes[start..].as_ptr().cast()).collect()
    }
}

impl Calls {
    /// The number in the `handle` of an array or a graph, if that is as the frontend makes them.
    fn handle_of(&self, owner: &Object) -> Option<Address> {
        let handle = owner.getattr(intern!(owner.py(), "handle")).ok()?;
        if handle.is_none() {
            return Some(Address::NULL);
        }
        let (start, len) = buffer_of(&handle, PyObject_AsReadBuffer).ok()?;
        let is_usual = handle.get_type().is(&self.handle_type) && len == size_of::<Address>();
        // SAFETY: the buffer of a `c_void_p` is the pointer that it holds.
        is_usual.then(|| unsafe { start.0.cast::<Address>().read() })
    }

    fn handles_of(&self, arrays: &Object) -> Option<Handles> {
        if let Ok(list) = arrays.cast_exact::<PyList>() {
            return list.iter().map(|array| self.handle_of(&array)).collect();
        }
        arrays.cast_exact::<PyTuple>().ok()?.iter().map(|array| self.handle_of(&array)).collect()
    }

    /// `Some(None)` if no outputs are given.
    fn targets_of(&self, out: &Object) -> Option<Option<Handles>> {
        match out.is_none() {
            true => Some(None),
            false if out.is_instance(self.array_base.bind(out.py())).ok()? => {
                Some(Some(Handles::from_slice(&[self.handle_of(out)?])))
            }
            false => self.handles_of(out).filter(|all| !all.is_empty()).map(Some),
        }
    }

    fn check(&self, py: Python, status: c_int) -> PyResult<()> {
        if status != 0 {
            self.stock.call_method1(py, "check_call", (status,))?;
        }
        Ok(())
    }

    /// For a handle of any kind: what `ctypes` would pass for it.
    fn any_handle_of(&self, array: &Object) -> PyResult<Address> {
        self.handle_of(array).map(Ok).unwrap_or_else(|| {
            let as_pointer = (array.getattr("handle")?, &self.handle_type);
            let pointer = array.py().import("ctypes")?.call_method1("cast", as_pointer)?;
            Ok(Address::of(pointer.getattr("value")?.extract::<Option<usize>>()?.unwrap_or(0)))
        })
    }

    /// # Safety
    /// A call must just have filled in `outputs`.
    unsafe fn wrap<'py>(
        &self,
        py: Python<'py>,
        outputs: &Outputs,
        is_numpy: bool,
        is_list: bool,
    ) -> PyResult<Object<'py>> {
        // Making an array can run a finalizer, whose own calls would reuse the library's lists.
        // SAFETY: by the contract above.
        let read = |i: usize| unsafe {
            (outputs.handles.add(i).read(), outputs.storage_types.add(i).read())
        };
        let made: SmallVec<[_; 4]> = (0..outputs.count as usize).map(read).collect();
        let name =
            if is_numpy { intern!(py, "_np_ndarray_cls") } else { intern!(py, "_ndarray_cls") };
        let class = self.array_classes.bind(py).getattr(name)?;
        let array = |&(handle, storage_type): &(Address, c_int)| {
            class.call1((
                self.handle_type.call1(py, (handle.0.expose_provenance(),))?,
                true,
                storage_type,
            ))
        };
        match &made[..] {
            [only] if !is_list => array(only),
            all => {
                Ok(PyList::new(py, all.iter().map(array).collect::<PyResult<Vec<_>>>()?)?
                    .into_any())
            }
        }
    }

    fn copy(
        &self,
        copy: CopyElements,
        array: &Object,
        (start, _): (Address, usize),
        count: usize,
    ) -> PyResult<()> {
        let handle = self.any_handle_of(array)?;
        // SAFETY: the caller holds the buffer, which has so many elements of the array's dtype.
        self.check(array.py(), array.py().detach(|| unsafe { copy(handle, start, count) }))
    }
}

type BufferGetter = unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut c_void, *mut isize) -> c_int;

fn buffer_of(object: &Object, getter: BufferGetter) -> PyResult<(Address, usize)> {
    let (mut start, mut len) = (Address::NULL, 0);
    // SAFETY: the object is alive, and the other two are places for the results.
    match unsafe { getter(object.as_ptr(), &mut start.0, &mut len) } {
        0 => Ok((start, len as usize)),
        _ => Err(PyErr::fetch(object.py())),
    }
}

#[pymethods]
impl Calls {
    #[new]
    fn new(stock: Object, address_of: Object) -> PyResult<Self> {
        let part = |name: &str| stock.getattr(name).map(Bound::unbind);
        Ok(Self {
            // SAFETY: `remx.native` asks `ctypes`, which never unloads a library.
            library: unsafe { Library::find(&address_of)? },
            array_base: part("NDArrayBase")?,
            handle_type: part("NDArrayHandle")?,
            array_classes: part("_global_var")?,
            stock: stock.unbind(),
        })
    }

    /// The frontend's `_imperative_invoke`.
    #[allow(clippy::too_many_arguments)] // They are the frontend's.
    fn invoke<'py>(
        &self,
        handle: &Object<'py>,
        ndargs: &Object<'py>,
        keys: &Object<'py>,
        vals: &Object<'py>,
        out: &Object<'py>,
        is_np_op: &Object<'py>,
        output_is_list: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let (py, mut texts) = (handle.py(), Texts::default());
        let mut usual = || {
            let (keys, vals) =
                (keys.cast_exact::<PyList>().ok()?, vals.cast_exact::<PyList>().ok()?);
            keys.iter().try_for_each(|key| texts.push(key.cast().ok()?))?;
            vals.iter().try_for_each(|value| texts.push(&value.str().ok()?))?;
            let operator = Address::of(handle.extract().ok()?);
            (keys.len() == vals.len()).then_some((
                operator,
                self.handles_of(ndargs)?,
                self.targets_of(out)?,
            ))
        };
        let Some((operator, inputs, targets)) = usual() else {
            let arguments = (handle, ndargs, keys, vals, out, is_np_op, output_is_list);
            return self.stock.bind(py).call_method1("_imperative_invoke", arguments);
        };
        let mut outputs = Outputs::new(targets.as_ref());
        let results = &mut outputs;
        let status = py.detach(|| {
            let (pointers, Outputs { count, handles, storage_types }) = (texts.pointers(), results);
            let (keys, values) = pointers.split_at(pointers.len() / 2);
            let [input_count, key_count] = [inputs.len(), keys.len()].map(|len| len as c_int);
            // SAFETY: each list has the length that goes with it.
            unsafe {
                (self.library.invoke)(
                    operator,
                    input_count,
                    inputs.as_ptr(),
                    count,
                    handles,
                    key_count,
                    keys.as_ptr(),
                    values.as_ptr(),
                    storage_types,
                )
            }
        });
        self.check(py, status)?;
        match targets {
            Some(_) => Ok(out.clone()),
            // SAFETY: the call has succeeded.
            None => unsafe {
                self.wrap(py, &outputs, is_np_op.is_truthy()?, output_is_list.is_truthy()?)
            },
        }
    }

    /// Calls a CachedOp that is to make its own outputs. Gives `None` for unusual arguments.
    fn invoke_graph<'py>(
        &self,
        graph: &Object<'py>,
        arrays: &Object<'py>,
        is_numpy: bool,
    ) -> PyResult<Option<Object<'py>>> {
        let (Some(handle), Some(inputs)) = (self.handle_of(graph), self.handles_of(arrays)) else {
            return Ok(None);
        };
        let (py, mut outputs) = (graph.py(), Outputs::new(None));
        let results = &mut outputs;
        let status = py.detach(|| {
            let Outputs { count, handles, storage_types } = { results };
            // SAFETY: the list has the length that goes with it.
            unsafe {
                (self.library.invoke_graph)(
                    handle,
                    inputs.len() as c_int,
                    inputs.as_ptr(),
                    count,
                    handles,
                    storage_types,
                )
            }
        });
        self.check(py, status)?;
        // SAFETY: the call has succeeded.
        unsafe { self.wrap(py, &outputs, is_numpy, false).map(Some) }
    }

    fn free(&self, array: &Object) -> PyResult<()> {
        let handle = self.any_handle_of(array)?;
        // SAFETY: the library checks the handle. A deleter of foreign memory may need the lock.
        self.check(array.py(), array.py().detach(|| unsafe { (self.library.free)(handle) }))
    }

    fn shape<'py>(&self, array: &Object<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let (handle, mut rank, mut extents) = (self.any_handle_of(array)?, 0, std::ptr::null());
        // SAFETY: the last two are places for the results.
        self.check(array.py(), unsafe { (self.library.shape)(handle, &mut rank, &mut extents) })?;
        // SAFETY: the library has given so many extents.
        let extents: SmallVec<[i64; 8]> =
            (0..rank).map(|axis| unsafe { extents.add(axis as usize).read() }).collect();
        (rank >= 0).then(|| PyTuple::new(array.py(), extents)).transpose()
    }

    fn dtype_code(&self, array: &Object) -> PyResult<c_int> {
        let (handle, mut code) = (self.any_handle_of(array)?, 0);
        // SAFETY: the last is a place for the result.
        self.check(array.py(), unsafe { (self.library.dtype)(handle, &mut code) }).map(|()| code)
    }

    /// The code of its kind, and its number.
    fn device(&self, array: &Object) -> PyResult<(c_int, c_int)> {
        let (handle, mut kind, mut number) = (self.any_handle_of(array)?, 0, 0);
        // SAFETY: the last two are places for the results.
        self.check(array.py(), unsafe { (self.library.context)(handle, &mut kind, &mut number) })?;
        Ok((kind, number))
    }

    /// `values` is a contiguous NumPy array of the array's dtype, with `count` elements.
    fn copy_in(&self, array: &Object, values: &Object, count: usize) -> PyResult<()> {
        self.copy(self.library.copy_in, array, buffer_of(values, PyObject_AsReadBuffer)?, count)
    }

    /// As for `copy_in`.
    fn copy_out(&self, array: &Object, values: &Object, count: usize) -> PyResult<()> {
        self.copy(self.library.copy_out, array, buffer_of(values, PyObject_AsWriteBuffer)?, count)
    }
}

#[pymodule]
fn remx_frontend(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Calls>()
}
