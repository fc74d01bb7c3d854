//! One call of a library's Forward or Backward, and the memory that it may ask for meanwhile.

use super::arrays::{Columns, address_of};
use super::declaration::Configured;
use super::library::{Opaque, words};
use super::random_states::RandomStates;
use crate::base::error::catch_panic;
use crate::base::sync::Mutex;
use crate::base::{Context, DType, Error, Result, Storage, ensure, error};
use crate::engine::{self, Access};
use crate::runtime::Array;
use crate::runtime::autograd::preserve_before_writing;
use crate::tensor::Tensor;
use crate::tensor::gpu::Device;
use crate::tensor::sparse::{Sparse, items_shape};
use std::ffi::c_int;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Forward(Opaque),
    Backward(Opaque),
    /// The methods of a state.
    ForwardOf(Opaque),
    BackwardOf(Opaque),
}

/// What the library's requests for memory reach. They may come from any of its threads.
struct Lender<'a> {
    place: Context,
    outputs: &'a [Array],
    lent: Mutex<Vec<Tensor>>,
    first_error: Mutex<Option<Error>>,
}

impl Lender<'_> {
    /// The protocol has no way to refuse, so a failure gives null pointers and fails the call later.
    fn attempt<T: Default>(&self, lend: impl FnOnce() -> Result<T>) -> T {
        catch_panic(lend).unwrap_or_else(|error| {
            self.first_error.lock().get_or_insert(error);
            T::default()
        })
    }

    fn workspace(&self, bytes: c_int, context: Context) -> Result<usize> {
        let memory = Tensor::empty(&[count_of(bytes)?], DType::U8, context)?;
        let address = address_of(&memory, true);
        self.lent.lock().push(memory);
        Ok(address)
    }

    /// Gives an output room for its items. Returns the addresses of the values, indices and offsets.
    fn sparse_output(&self, index: c_int, count: c_int, offset_count: c_int) -> Result<[usize; 3]> {
        let output = self.outputs.get(index as usize).filter(|output| output.is_sparse());
        let output = output.ok_or_else(|| error!("output {index} is not sparse"))?.stored();
        let (storage, shape, count) = (output.storage(), output.shape(), count_of(count)?);
        let zeros = |shape: &[usize], dtype| {
            let tensor = Tensor::empty(shape, dtype, Context::CPU)?;
            tensor.fill(0.0).map(|()| tensor)
        };
        let values = zeros(&items_shape(storage, shape, count), output.dtype())?;
        let mut indices = vec![zeros(&[count], DType::I64)?];
        let mut addresses = [address_of(&values, true), address_of(&indices[0], true), 0];
        if storage == Storage::Csr {
            indices.insert(0, zeros(&[count_of(offset_count)?], DType::I64)?);
            addresses[2] = address_of(&indices[0], true);
        }
        // The library may still hold the addresses of the value that this replaces.
        let old = output.sparse()?;
        self.lent.lock().extend(old.indices.into_iter().chain([old.values]));
        output.set(Sparse { storage, shape: shape.into(), values, indices }).map(|()| addresses)
    }
}

fn count_of(number: c_int) -> Result<usize> {
    number.try_into().map_err(|_| error!("the library asked for room for {number} items"))
}

extern "C" fn lend_on_cpu(lender: &Lender, bytes: c_int) -> usize {
    lender.attempt(|| lender.workspace(bytes, Context::CPU))
}

extern "C" fn lend_on_gpu(lender: &Lender, bytes: c_int) -> usize {
    lender.attempt(|| {
        ensure!(lender.place.is_gpu(), "a function for the CPU asked for memory on a GPU");
        lender.workspace(bytes, lender.place)
    })
}

unsafe extern "C" fn lend_sparse_output(
    lender: &Lender,
    index: c_int,
    count: c_int,
    offset_count: c_int,
    values: *mut usize,
    indices: *mut usize,
    offsets: *mut usize,
) {
    let addresses = lender.attempt(|| lender.sparse_output(index, count, offset_count));
    for (field, address) in [values, indices, offsets].into_iter().zip(addresses) {
        // SAFETY: the library passes three fields of one of its structures.
        unsafe { field.write(address) };
    }
}

/// Waits for the inputs, and runs the function. Every array is on `place`, and the outputs are new.
/// `written` are the positions of the inputs that it may change.
pub fn compute(
    p: &Configured,
    function: Function,
    place: Context,
    (inputs, outputs): (&[Array], &[Array]),
    written: &[usize],
) -> Result<()> {
    let states = || written.iter().map(|&i| &inputs[i]);
    states().try_for_each(preserve_before_writing)?;
    let random = RandomStates::of(place);
    let writes = outputs.iter().chain(states()).map(Array::var).chain([&random.var]);
    engine::run_here(Access::new(inputs.iter().map(Array::var), writes), || {
        let ins = Columns::of(inputs.iter().map(Array::stored), |i| written.contains(&i))?;
        let outs = Columns::of(outputs.iter().map(Array::stored), |_| true)?;
        let lender =
            Lender { place, outputs, lent: Mutex::default(), first_error: Mutex::default() };
        let [cpu_random, gpu_random] = random.addresses()?;
        let call = |stream: usize| {
            let (what, entry_point, first) = match function {
                Function::Forward(own) => {
                    ("Forward", "_opCallFCompute", Vec::from(words![own, &p.attributes]))
                }
                Function::Backward(own) => {
                    ("Backward", "_opCallFCompute", Vec::from(words![own, &p.attributes]))
                }
                Function::ForwardOf(state) => {
                    ("Forward", "_opCallFStatefulCompute", vec![1, state])
                }
                Function::BackwardOf(state) => {
                    ("Backward", "_opCallFStatefulCompute", vec![0, state])
                }
            };
            let lender = &raw const lender;
            let rest = words![
                ins.shapes.as_ptr(),
                ins.ranks.as_ptr(),
                ins.data.as_ptr(),
                &ins,
                inputs.len(),
                outs.shapes.as_ptr(),
                outs.ranks.as_ptr(),
                outs.data.as_ptr(),
                &outs,
                outputs.len(),
                lend_on_cpu as *const (),
                lender,
                lend_on_gpu as *const (),
                lender,
                stream,
                lend_sparse_output as *const (),
                lender,
                ins.storage.as_ptr(),
                outs.storage.as_ptr(),
                ins.indices.as_ptr(),
                outs.indices.as_ptr(),
                ins.offsets.as_ptr(),
                outs.offsets.as_ptr(),
                ins.index_counts.as_ptr(),
                outs.index_counts.as_ptr(),
                ins.offset_counts.as_ptr(),
                outs.offset_counts.as_ptr(),
                cpu_random,
                gpu_random,
            ];
            // SAFETY: those are its arguments. The arrays are alive, and their variables held.
            unsafe { p.functions.library.run(what, entry_point, &[&first[..], rest].concat()) }
        };
        let outcome =
            if place.is_gpu() { Device::get(place.id)?.lend_stream(call) } else { call(0) };
        lender.first_error.lock().take().map_or(outcome, Err)?;
        let mut sparse = outputs.iter().filter(|output| output.is_sparse());
        sparse.try_for_each(|output| output.stored().sparse()?.check_ranges())
    })
}
