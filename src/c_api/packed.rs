//! The packed functions of `runtime/c_runtime_api.h`: a second way to call two NumPy operators,
//! with arguments as tagged values instead of text.

use super::arguments::string;
use super::prelude::*;
use super::results::TextList;
use crate::ops::registry;
use crate::profiler::Category;
use crate::runtime::autograd::Tracked;
use crate::runtime::imperative::{self, Env};
use once_cell::sync::Lazy;

const INT: c_int = 0;
const NULL: c_int = 4;
const OBJECT: c_int = 8;
const TEXT: c_int = 11;
const NDARRAY: c_int = 14;

/// These only ever become parameters, so a tuple holds the text of its items.
#[derive(Clone)]
pub enum PackedObject {
    Integer(i64),
    Tuple(Vec<String>),
}

enum Value<'a> {
    Null,
    Int(i64),
    Text(&'a str),
    Object(PackedObject),
    Array(Tracked),
    /// No function takes a value of any other type.
    Other,
}

type Body = fn(&[Value]) -> Result<Value<'static>>;

#[derive(Clone, Copy)]
pub struct PackedFunction {
    name: &'static str,
    body: Body,
}

const FUNCTIONS: [PackedFunction; 5] = [
    PackedFunction { name: "_ADT", body: tuple },
    PackedFunction { name: "_Integer", body: integer },
    PackedFunction { name: "_nop", body: |_| Ok(Value::Null) },
    PackedFunction { name: "_npi.tensordot", body: tensordot },
    PackedFunction { name: "_npi.zeros", body: zeros },
];

static NAMES: Lazy<TextList> = Lazy::new(|| TextList::new(FUNCTIONS.map(|function| function.name)));

impl<'a> Value<'a> {
    unsafe fn read(value: &MXNetValue, code: c_int) -> Result<Self> {
        Ok(match code {
            INT => Self::Int(value.v_int64),
            NULL => Self::Null,
            OBJECT => Self::Object(object::<PackedObject>(value.v_handle, "arg_values")?.clone()),
            TEXT => Self::Text(string(value.v_str, "arg_values")?),
            NDARRAY => Self::Array(object::<NDArray>(value.v_handle, "arg_values")?.tracked()?),
            _ => Self::Other,
        })
    }

    fn into_result(self) -> (MXNetValue, c_int) {
        let (v_handle, code) = match self {
            Self::Object(object) => (new_handle(object), OBJECT),
            Self::Array(array) => (new_handle(NDArray::from(array)), NDARRAY),
            _ => (std::ptr::null_mut(), NULL),
        };
        (MXNetValue { v_handle }, code)
    }

    /// An integer or a tuple, spelled as a parameter.
    fn spelled(&self) -> Result<String> {
        match self {
            Self::Null => Ok("None".into()),
            Self::Int(value) | Self::Object(PackedObject::Integer(value)) => Ok(value.to_string()),
            Self::Object(PackedObject::Tuple(items)) => Ok(format!("({})", items.join(", "))),
            _ => bail!("expected an integer or a tuple"),
        }
    }

    fn text_or(&self, default: &'a str) -> Result<&'a str> {
        match self {
            Self::Null => Ok(default),
            Self::Text(text) => Ok(text),
            _ => bail!("expected a string or null"),
        }
    }
}

fn integer(arguments: &[Value]) -> Result<Value<'static>> {
    let [Value::Int(value)] = arguments else { bail!("expected one integer") };
    Ok(Value::Object(PackedObject::Integer(*value)))
}

fn tuple(arguments: &[Value]) -> Result<Value<'static>> {
    let items = arguments.iter().map(Value::spelled).collect::<Result<_>>()?;
    Ok(Value::Object(PackedObject::Tuple(items)))
}

fn invoke(name: &str, pairs: &[(&str, &str)], inputs: &[Tracked]) -> Result<Value<'static>> {
    let env = Env::current(Category::Imperative);
    Ok(Value::Array(imperative::invoke(registry::find(name)?, pairs, inputs, &[], env)?.remove(0)))
}

fn zeros(arguments: &[Value]) -> Result<Value<'static>> {
    let [shape, dtype, context] = arguments else {
        bail!("expected a shape, a dtype and a context")
    };
    let (shape, dtype, context) =
        (shape.spelled()?, dtype.text_or("float32")?, context.text_or("")?);
    invoke("_npi_zeros", &[("shape", &shape), ("dtype", dtype), ("ctx", context)], &[])
}

fn tensordot(arguments: &[Value]) -> Result<Value<'static>> {
    let [Value::Array(a), Value::Array(b), axes] = arguments else {
        bail!("expected two arrays and the axes")
    };
    let inputs = [a.clone(), b.clone()];
    match axes {
        Value::Object(PackedObject::Tuple(items)) => {
            let [of_a, of_b] = &items[..] else { bail!("axes must be a number or a pair") };
            invoke("_npi_tensordot", &[("a_axes_summed", of_a), ("b_axes_summed", of_b)], &inputs)
        }
        count => invoke("_npi_tensordot_int_axes", &[("axes", &count.spelled()?)], &inputs),
    }
}

/// Lists the packed functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncListGlobalNames(
    out_size: *mut c_int,
    out_array: *mut *mut *const c_char,
) -> c_int {
    guard("MXNetFuncListGlobalNames", || {
        outputs!(out_size, out_array);
        (*out_size, *out_array) = (NAMES.len() as c_int, NAMES.as_ptr());
        Ok(())
    })
}

/// Gives a new handle for `MXNetFuncFree`, or null if no function has this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncGetGlobal(
    name: *const c_char,
    out: *mut MXNetFunctionHandle,
) -> c_int {
    guard("MXNetFuncGetGlobal", || {
        outputs!(out);
        let name = text!(name);
        let found = FUNCTIONS.into_iter().find(|function| function.name == name);
        *out = found.map_or(std::ptr::null_mut(), new_handle);
        Ok(())
    })
}

/// Calls a packed function. An array or an object that it returns is the caller's to free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncCall(
    func: MXNetFunctionHandle,
    arg_values: *mut MXNetValue,
    type_codes: *mut c_int,
    num_args: c_int,
    ret_val: *mut MXNetValue,
    ret_type_code: *mut c_int,
) -> c_int {
    guard("MXNetFuncCall", || {
        outputs!(ret_val, ret_type_code);
        let function = object::<PackedFunction>(func, "func")?;
        let tagged = list!(arg_values, num_args).iter().zip(list!(type_codes, num_args));
        let arguments: Result<Vec<_>> =
            tagged.map(|(value, &code)| Value::read(value, code)).collect();
        let result = arguments.and_then(|arguments| (function.body)(&arguments));
        (*ret_val, *ret_type_code) =
            result.map_err(|error| error.within(function.name))?.into_result();
        Ok(())
    })
}

/// Frees a handle from `MXNetFuncGetGlobal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncFree(func: MXNetFunctionHandle) -> c_int {
    freeing_guard("MXNetFuncFree", || free::<PackedFunction>(func))
}

/// Frees an object that a packed function has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetObjectFree(obj: MXNetObjectHandle) -> c_int {
    freeing_guard("MXNetObjectFree", || free::<PackedObject>(obj))
}
