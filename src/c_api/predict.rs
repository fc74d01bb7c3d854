//! The calls of `c_predict_api.h`.

use super::arguments::{bytes, slice, slice_mut};
use super::inference::caller_shapes;
use super::ndarray::{copy_in, copy_out};
use super::prelude::*;
use super::results::TextList;
use crate::runtime::array_files;
use crate::runtime::predictor::{InputShapes, Model, Predictor, narrow_shape};
use std::sync::Arc;

unsafe fn input_shapes<'a>(
    count: u32,
    input_keys: *mut *const c_char,
    index: *const u32,
    extents: *const u32,
) -> Result<InputShapes<'a>> {
    Ok((texts!(input_keys, count), caller_shapes(count, index, extents)?))
}

/// Fills `out` with predictors of one model.
unsafe fn create(
    symbol_json_str: *const c_char,
    (param_bytes, param_size): (*const c_void, c_int),
    (dev_type, dev_id): (c_int, c_int),
    inputs: &InputShapes,
    outputs: &[&str],
    dtypes: &[(&str, DType)],
    out: &mut [PredictorHandle],
) -> Result<()> {
    let (json, params) = (
        bytes(symbol_json_str, "symbol_json_str")?,
        slice(param_bytes.cast(), param_size, "param_bytes")?,
    );
    let model = Arc::new(Model::load(
        json,
        params,
        Context::from_codes(dev_type, dev_id)?,
        outputs,
        dtypes,
    )?);
    let predictors =
        out.iter().map(|_| Predictor::new(model.clone(), inputs)).collect::<Result<Vec<_>>>()?;
    out.iter_mut().zip(predictors).for_each(|(handle, predictor)| *handle = new_handle(predictor));
    Ok(())
}

/// Makes a predictor from the contents of a checkpoint's two files and the shapes of its inputs.
/// Input `i` has the extents from `input_shape_indptr[i]` to `input_shape_indptr[i + 1]`.
/// Fails if a weight is neither in the file nor among the inputs. Labels may be absent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreate(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    out: *mut PredictorHandle,
) -> c_int {
    guard("MXPredCreate", || {
        let inputs =
            input_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?;
        create(
            symbol_json_str,
            (param_bytes, param_size),
            (dev_type, dev_id),
            &inputs,
            &[],
            &[],
            slice_mut(out, 1, "out")?,
        )
    })
}

/// `MXPredCreate` with the dtypes of inputs that are not float32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreateEx(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    out: *mut PredictorHandle,
) -> c_int {
    guard("MXPredCreateEx", || {
        let inputs =
            input_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?;
        let named = texts!(provided_arg_dtype_names, num_provided_arg_dtypes)
            .into_iter()
            .zip(list!(provided_arg_dtypes, num_provided_arg_dtypes));
        let dtypes = named
            .map(|(name, &code)| Ok((name, DType::from_code(code)?)))
            .collect::<Result<Vec<_>>>()?;
        create(
            symbol_json_str,
            (param_bytes, param_size),
            (dev_type, dev_id),
            &inputs,
            &[],
            &dtypes,
            slice_mut(out, 1, "out")?,
        )
    })
}

/// `MXPredCreate` with the named nodes as the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreatePartialOut(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    num_output_nodes: u32,
    output_keys: *mut *const c_char,
    out: *mut PredictorHandle,
) -> c_int {
    guard("MXPredCreatePartialOut", || {
        let inputs =
            input_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?;
        let outputs = texts!(output_keys, num_output_nodes);
        create(
            symbol_json_str,
            (param_bytes, param_size),
            (dev_type, dev_id),
            &inputs,
            &outputs,
            &[],
            slice_mut(out, 1, "out")?,
        )
    })
}

/// Makes `num_threads` predictors that share the weights. Each has its own inputs and outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreateMultiThread(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    num_threads: c_int,
    out: *mut PredictorHandle,
) -> c_int {
    guard("MXPredCreateMultiThread", || {
        ensure!(num_threads > 0, "num_threads must be positive, not {num_threads}");
        let inputs =
            input_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?;
        let out = slice_mut(out, num_threads as usize, "out")?;
        create(
            symbol_json_str,
            (param_bytes, param_size),
            (dev_type, dev_id),
            &inputs,
            &[],
            &[],
            out,
        )
    })
}

/// Makes a predictor for other input shapes. It shares the weights, and the old one stays usable.
/// An input whose shape stays starts with the value that it had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredReshape(
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    handle: PredictorHandle,
    out: *mut PredictorHandle,
) -> c_int {
    guard("MXPredReshape", || {
        outputs!(out);
        let inputs =
            input_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?;
        *out = new_handle(object::<Predictor>(handle, "handle")?.reshaped(&inputs)?);
        Ok(())
    })
}

/// Gives an output's shape, which is valid for as long as the predictor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputShape(
    handle: PredictorHandle,
    index: u32,
    shape_data: *mut *mut u32,
    shape_ndim: *mut u32,
) -> c_int {
    guard("MXPredGetOutputShape", || {
        outputs!(shape_data, shape_ndim);
        let predictor = object::<Predictor>(handle, "handle")?;
        *shape_ndim = predictor.output(index)?.shape().len() as u32;
        *shape_data = predictor.output_shapes[index as usize].as_ptr().cast_mut();
        Ok(())
    })
}

/// Gives the code of an output's dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputType(
    handle: PredictorHandle,
    out_index: u32,
    out_dtype: *mut c_int,
) -> c_int {
    guard("MXPredGetOutputType", || {
        outputs!(out_dtype);
        *out_dtype = object::<Predictor>(handle, "handle")?.output(out_index)?.dtype().code();
        Ok(())
    })
}

/// Copies in all `size` elements of an input. They are of the input's dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetInput(
    handle: PredictorHandle,
    key: *const c_char,
    data: *const f32,
    size: u32,
) -> c_int {
    guard("MXPredSetInput", || {
        let (predictor, key) = (object::<Predictor>(handle, "handle")?, text!(key));
        predictor.set_input(key, |input| copy_in(input, data.cast(), size as usize))
    })
}

/// Queues a forward pass.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredForward(handle: PredictorHandle) -> c_int {
    guard("MXPredForward", || object::<Predictor>(handle, "handle")?.executor.forward(false))
}

/// Runs a pass one operator at a time: call it with `step` from 0 up, until `step_left` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredPartialForward(
    handle: PredictorHandle,
    step: c_int,
    step_left: *mut c_int,
) -> c_int {
    guard("MXPredPartialForward", || {
        outputs!(step_left);
        ensure!(step >= 0, "step must not be negative, but is {step}");
        *step_left = object::<Predictor>(handle, "handle")?
            .executor
            .forward_through(step as usize)? as c_int;
        Ok(())
    })
}

/// Waits for the pass, and copies out all `size` elements of an output. Fails if it depends on an
/// input that is not in the file, was not named at creation and has not been set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutput(
    handle: PredictorHandle,
    index: u32,
    data: *mut f32,
    size: u32,
) -> c_int {
    guard("MXPredGetOutput", || {
        copy_out(object::<Predictor>(handle, "handle")?.answer(index)?, data.cast(), size as usize)
    })
}

/// Has `callback` shown each node's outputs, and its inputs too with `monitor_all`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetMonitorCallback(
    handle: PredictorHandle,
    callback: PredMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: CBool,
) -> c_int {
    guard("MXPredSetMonitorCallback", || {
        let monitor = super::executor::monitor(callback, callback_handle, monitor_all != 0);
        object::<Predictor>(handle, "handle")?.executor.set_monitor(monitor);
        Ok(())
    })
}

/// Frees the predictor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredFree(handle: PredictorHandle) -> c_int {
    freeing_guard("MXPredFree", || free::<Predictor>(handle))
}

/// The arrays of a `.params` file as floats, with their shapes and names.
pub struct FloatArrays {
    arrays: Vec<(Array, Vec<u32>)>,
    names: TextList,
}

/// Loads the contents of a `.params` file, such as a mean image. Other dtypes become float32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListCreate(
    nd_file_bytes: *const c_char,
    nd_file_size: c_int,
    out: *mut NDListHandle,
    out_length: *mut u32,
) -> c_int {
    guard("MXNDListCreate", || {
        outputs!(out, out_length);
        let mut loaded = array_files::load_from_bytes(slice(
            nd_file_bytes.cast(),
            nd_file_size,
            "nd_file_bytes",
        )?)?;
        loaded.names.resize(loaded.arrays.len(), Vec::new());
        let as_floats = |array: Option<Array>| {
            let array = array.ok_or_else(|| error!("the file holds an absent array"))?;
            Ok((Array::new(array.stored().dense()?.to_plain(DType::F32)?), narrow_shape(&array)?))
        };
        let arrays: Vec<_> = loaded.arrays.into_iter().map(as_floats).collect::<Result<_>>()?;
        *out_length = arrays.len() as u32;
        *out = new_handle(FloatArrays { arrays, names: TextList::new(loaded.names) });
        Ok(())
    })
}

/// Gives one array. The pointers are valid for as long as the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListGet(
    handle: NDListHandle,
    index: u32,
    out_key: *mut *const c_char,
    out_data: *mut *const f32,
    out_shape: *mut *const u32,
    out_ndim: *mut u32,
) -> c_int {
    guard("MXNDListGet", || {
        outputs!(out_key, out_data, out_shape, out_ndim);
        let FloatArrays { arrays, names } = object(handle, "handle")?;
        let (array, shape) = arrays
            .get(index as usize)
            .ok_or_else(|| error!("index {index} is out of range: there are {}", arrays.len()))?;
        (*out_key, *out_data) = (names.get(index as usize), array.tensor().expose().cast());
        (*out_shape, *out_ndim) = (shape.as_ptr(), shape.len() as u32);
        Ok(())
    })
}

/// Frees the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListFree(handle: NDListHandle) -> c_int {
    freeing_guard("MXNDListFree", || free::<FloatArrays>(handle))
}
