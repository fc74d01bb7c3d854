//! The four functions from before operators had one registry. Each calls the operator of its name.

use super::prelude::*;
use crate::base::params::Params;
use crate::base::shape::show;
use crate::ops::image::{LegacyDecode, decode_planes};
use crate::ops::registry;
use crate::profiler::Category;
use crate::runtime::imperative::{self, Env};

struct Function {
    name: &'static str,
    arrays: &'static [&'static str],
    scalars: &'static [&'static str],
}

static FUNCTIONS: [Function; 4] = [
    Function { name: "_set_value", arrays: &[], scalars: &["src"] },
    Function { name: "_onehot_encode", arrays: &["lhs", "rhs"], scalars: &[] },
    Function { name: "fill_element_0index", arrays: &["lhs", "mhs", "rhs"], scalars: &[] },
    Function {
        name: "_imdecode",
        arrays: &["mean"],
        scalars: &["index", "x0", "y0", "x1", "y1", "c", "size"],
    },
];

/// Arrays come before scalars, and the target may be an empty placeholder.
const MASK_WITH_ARRAYS: c_int = 0b101;

fn handle_of(function: &Function) -> FunctionHandle {
    std::ptr::from_ref(function).cast()
}

fn function(fun: FunctionHandle) -> Result<&'static Function> {
    let found = FUNCTIONS.iter().find(|function| handle_of(function) == fun);
    found.ok_or_else(|| error!("the argument fun is not a function"))
}

unsafe fn invoke(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
    extra: &[(&str, &str)],
) -> Result<()> {
    let function = function(fun)?;
    let inputs = objects::<NDArray>(use_vars, function.arrays.len(), "use_vars")?;
    let inputs = inputs.into_iter().map(NDArray::tracked).collect::<Result<Vec<_>>>()?;
    let scalars: Vec<_> =
        list!(scalar_args, function.scalars.len()).iter().map(f32::to_string).collect();
    let named = function.scalars.iter().copied().zip(scalars.iter().map(String::as_str));
    let pairs: Vec<_> = named.chain(extra.iter().copied()).collect();
    let target = objects::<NDArray>(mutate_vars, 1, "mutate_vars")?[0];
    let env = Env { recording: false, ..Env::current(Category::Imperative) };
    let def = registry::find(function.name)?;
    target.adopt(imperative::invoke(def, &pairs, &inputs, &[target.get()], env)?.remove(0));
    Ok(())
}

/// `_imdecode`, whose one named parameter is the bytes of a file and so cannot go through the
/// operator. The mean and the target may be placeholders.
unsafe fn decode_image(
    function: &Function,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
    values: &[*mut c_char],
) -> Result<()> {
    let scalars: Vec<_> =
        list!(scalar_args, function.scalars.len()).iter().map(f32::to_string).collect();
    let named = function.scalars.iter().copied().zip(scalars.iter().map(String::as_str));
    let p = LegacyDecode::parse(&named.collect::<Vec<_>>())?;
    let &[str_img] = values else { bail!("_imdecode takes one named parameter, the image") };
    let bytes = bytemuck::cast_slice(list!(str_img, p.size));
    let planes = match objects::<NDArray>(use_vars, 1, "use_vars")?[0].get() {
        Some(mean) => mean.read(|mean| decode_planes(&p, bytes, Some(mean)))?,
        None => decode_planes(&p, bytes, None)?,
    };
    let target = objects::<NDArray>(mutate_vars, 1, "mutate_vars")?[0];
    let slot = match target.get() {
        None => {
            target.adopt(Array::new(planes).into());
            return Ok(());
        }
        Some(batch) if batch.shape().len() == 4 => {
            batch.slice(p.index.into(), i64::from(p.index) + 1)?.only_row()?
        }
        Some(image) => image.clone(),
    };
    let fits = slot.dense_tensor()?.shape() == planes.shape();
    ensure!(fits, "the target must hold images of shape {}", show(planes.shape()));
    slot.write(|_| slot.tensor().assign(&planes))
}

/// Lists the functions. The handles are valid for the life of the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListFunctions(
    out_size: *mut u32,
    out_array: *mut *mut FunctionHandle,
) -> c_int {
    guard("MXListFunctions", || {
        outputs!(out_size, out_array);
        *out_size = FUNCTIONS.len() as u32;
        *out_array = keep_list("legacy functions", FUNCTIONS.iter().map(handle_of));
        Ok(())
    })
}

/// Finds a function by name, or gives null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetFunction(name: *const c_char, out: *mut FunctionHandle) -> c_int {
    guard("MXGetFunction", || {
        outputs!(out);
        let name = text!(name);
        let found = FUNCTIONS.iter().find(|function| function.name == name);
        *out = found.map_or(std::ptr::null(), handle_of);
        Ok(())
    })
}

/// Gives a function's name and arguments. `return_type` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncGetInfo(
    fun: FunctionHandle,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    guard("MXFuncGetInfo", || {
        let op = super::operators::op_handle(registry::find(function(fun)?.name)?);
        let unwanted = std::ptr::null_mut();
        super::operators::describe(
            op,
            name,
            description,
            num_args,
            arg_names,
            arg_type_infos,
            arg_descriptions,
            unwanted,
            return_type,
        )
    })
}

/// Gives the number of arrays that a function reads, of its scalars, and of arrays that it writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncDescribe(
    fun: FunctionHandle,
    num_use_vars: *mut u32,
    num_scalars: *mut u32,
    num_mutate_vars: *mut u32,
    type_mask: *mut c_int,
) -> c_int {
    guard("MXFuncDescribe", || {
        outputs!(num_use_vars, num_scalars, num_mutate_vars, type_mask);
        let Function { arrays, scalars, .. } = function(fun)?;
        (*num_use_vars, *num_scalars) = (arrays.len() as u32, scalars.len() as u32);
        (*num_mutate_vars, *type_mask) = (1, if arrays.is_empty() { 0 } else { MASK_WITH_ARRAYS });
        Ok(())
    })
}

/// Calls a function. The lists have the lengths that `MXFuncDescribe` gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvoke(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
) -> c_int {
    guard("MXFuncInvoke", || invoke(fun, use_vars, scalar_args, mutate_vars, &[]))
}

/// `MXFuncInvoke` with named parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvokeEx(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *mut c_char,
    param_vals: *mut *mut c_char,
) -> c_int {
    guard("MXFuncInvokeEx", || {
        let function = function(fun)?;
        if function.name == "_imdecode" {
            let values = list!(param_vals, num_params);
            return decode_image(function, use_vars, scalar_args, mutate_vars, values);
        }
        let extra =
            pairs(param_keys.cast_const().cast(), param_vals.cast_const().cast(), num_params)?;
        invoke(fun, use_vars, scalar_args, mutate_vars, &extra)
    })
}
