//! The C interface of a Custom operator: a registered creator makes a property, which names and
//! infers the arrays and makes operators, which compute.

use super::{Callbacks, RawList, handle_for, with_modes};
use crate::base::shape::UNKNOWN;
use crate::base::sync::Mutex;
use crate::base::{
    Context, DType, PartialShape, Result, Storage, ensure, error, fork_gate, settings, thread_state,
};
use crate::ops::infer;
use crate::runtime::Array;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub type Creator = unsafe extern "C" fn(
    *const c_char,
    c_int,
    *mut *const c_char,
    *mut *const c_char,
    *mut RawList,
) -> c_int;
type List = unsafe extern "C" fn(*mut *const *const c_char, *mut c_void) -> c_int;
type InferShape = unsafe extern "C" fn(c_int, *mut c_int, *mut *const c_int, *mut c_void) -> c_int;
type InferType = unsafe extern "C" fn(c_int, *mut c_int, *mut c_void) -> c_int;
type InferTagged = unsafe extern "C" fn(c_int, *mut c_int, *mut c_int, *mut c_void) -> c_int;
type Create = unsafe extern "C" fn(
    *const c_char,
    c_int,
    *mut *const c_uint,
    *const c_int,
    *const c_int,
    *mut RawList,
    *mut c_void,
) -> c_int;
type Compute = unsafe extern "C" fn(
    c_int,
    *mut *mut c_void,
    *mut c_int,
    *const c_int,
    c_int,
    *mut c_void,
) -> c_int;

// Positions in the lists of a property and of an operator.
const DELETE: usize = 0;
const LIST_ARGUMENTS: usize = 1;
const LIST_OUTPUTS: usize = 2;
const LIST_STATES: usize = 3;
const INFER_SHAPE: usize = 4;
const CREATE_OPERATOR: usize = 6;
const INFER_TYPE: usize = 7;
const INFER_STORAGE: usize = 8;
const INFER_GRADIENT_STORAGE: usize = 9;
const FORWARD: usize = 1;
const BACKWARD: usize = 2;

/// Each with its name in C. That is never freed: Scala's callbacks keep it as their context.
static CREATORS: Mutex<BTreeMap<String, (Creator, &CStr)>> = Mutex::new(BTreeMap::new());

/// # Safety
/// `creator` must keep to the protocol of `CustomOpPropCreator` for the life of the process.
pub unsafe fn register(op_type: &str, creator: Creator) {
    let mut creators = CREATORS.lock();
    let new_name = || &*Box::leak(c_string(op_type).into_boxed_c_str());
    let name = creators.get(op_type).map_or_else(new_name, |&(_, name)| name);
    if creators.insert(op_type.into(), (creator, name)).is_some() {
        settings::warn(&format!(
            "the new registration of the Custom operator {op_type} replaces the old"
        ));
    }
}

pub struct Property {
    pub op_type: String,
    pub arguments: Vec<String>,
    pub outputs: Vec<String>,
    pub states: Vec<String>,
    parameters: Vec<(String, String)>,
    callbacks: Callbacks,
    /// A thread is between the shape callback and reading its answer, which the next would free.
    inferring: AtomicBool,
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn narrow(extent: i64) -> Result<c_int> {
    c_int::try_from(extent)
        .map_err(|_| error!("the extent {extent} is too large for a Custom operator"))
}

impl Property {
    pub fn create(op_type: String, parameters: Vec<(String, String)>) -> Result<Self> {
        let creator = CREATORS.lock().get(&op_type).copied();
        let (creator, name) =
            creator.ok_or_else(|| error!("Cannot find custom operator {op_type}"))?;
        let (keys, values): (Vec<_>, Vec<_>) =
            parameters.iter().map(|(key, value)| (c_string(key), c_string(value))).unzip();
        let [mut keys, mut values] = [&keys, &values]
            .map(|texts| texts.iter().map(|text| text.as_ptr()).collect::<Vec<_>>());
        let mut list = RawList::EMPTY;
        // SAFETY: the creator keeps to its protocol, and is given lists of the length that it is told.
        let callbacks = unsafe {
            let status = fork_gate::step_outside(|| {
                creator(
                    name.as_ptr(),
                    keys.len() as c_int,
                    keys.as_mut_ptr(),
                    values.as_mut_ptr(),
                    &mut list,
                )
            });
            ensure!(status != 0, "creating the Custom operator {op_type} failed");
            Callbacks::copy(&list, DELETE).map_err(|error| {
                error.within(format_args!("creating the Custom operator {op_type} failed"))
            })?
        };
        let names = |index, what| -> Result<Vec<String>> {
            let mut names = std::ptr::null();
            // SAFETY: these entries are of that type, and give a list of strings that ends in null.
            unsafe {
                callbacks.call(index, what, |list: List, context| list(&mut names, context))?;
                let entries = (0..).map_while(|i| {
                    (!names.is_null()).then(|| *names.add(i)).filter(|name| !name.is_null())
                });
                Ok(entries.map(|name| CStr::from_ptr(name).to_string_lossy().into()).collect())
            }
        };
        let (arguments, outputs) =
            (names(LIST_ARGUMENTS, "list_arguments")?, names(LIST_OUTPUTS, "list_outputs")?);
        let states = names(LIST_STATES, "list_auxiliary_states")?;
        Ok(Self {
            op_type,
            arguments,
            outputs,
            states,
            parameters,
            callbacks,
            inferring: AtomicBool::new(false),
        })
    }

    /// The callbacks want arguments, outputs and then states.
    fn in_callback_order<'a, T>(
        &self,
        inputs: &'a mut [T],
        outputs: &'a mut [T],
    ) -> Vec<&'a mut T> {
        let (arguments, states) = inputs.split_at_mut(self.arguments.len());
        arguments.iter_mut().chain(outputs).chain(states).collect()
    }

    pub fn infer_shapes(
        &self,
        inputs: &mut [PartialShape],
        outputs: &mut [PartialShape],
    ) -> Result<()> {
        let nothing_known = !inputs.is_empty() && inputs.iter().all(|input| input.rank().is_none());
        if nothing_known {
            return Ok(());
        }
        if self.inferring.swap(true, SeqCst) {
            return Self::create(self.op_type.clone(), self.parameters.clone())?
                .infer_shapes(inputs, outputs);
        }
        let outcome = self.ask_for_shapes(self.in_callback_order(inputs, outputs));
        self.inferring.store(false, SeqCst);
        outcome.map_err(|error| error.within(&self.op_type))
    }

    fn ask_for_shapes(&self, shapes: Vec<&mut PartialShape>) -> Result<()> {
        let numpy_mode = thread_state::is_numpy_shape();
        let unknown = if numpy_mode { UNKNOWN } else { 0 };
        let spell = |shape: &&mut PartialShape| {
            shape
                .dims()
                .unwrap_or_default()
                .into_iter()
                .map(|dim| narrow(if dim == UNKNOWN { unknown } else { dim }))
                .collect()
        };
        let rows = shapes.iter().map(spell).collect::<Result<Vec<Vec<_>>>>()?;
        let mut ranks: Vec<_> = shapes
            .iter()
            .map(|shape| shape.rank().map_or(unknown as c_int, |rank| rank as c_int))
            .collect();
        let mut starts: Vec<_> = rows.iter().map(|row| row.as_ptr()).collect();
        // SAFETY: that is the entry's type, and it leaves each start pointing at its rank's extents.
        unsafe {
            self.callbacks.call(INFER_SHAPE, "infer_shape", |infer: InferShape, context| {
                infer(ranks.len() as c_int, ranks.as_mut_ptr(), starts.as_mut_ptr(), context)
            })?;
            for ((shape, rank), start) in
                shapes.into_iter().zip(ranks).zip(starts).filter(|((_, rank), _)| *rank >= 0)
            {
                let dims: Vec<i64> =
                    (0..rank as usize).map(|i| start.add(i).read().into()).collect();
                shape.merge_from(&PartialShape::from_caller(&dims, numpy_mode)?)?;
            }
        }
        Ok(())
    }

    pub fn infer_types(
        &self,
        inputs: &mut [Option<DType>],
        outputs: &mut [Option<DType>],
    ) -> Result<()> {
        if !self.callbacks.has(INFER_TYPE)
            || !inputs.is_empty() && inputs.iter().all(Option::is_none)
        {
            return infer::unify_types(inputs, outputs);
        }
        let slots = self.in_callback_order(inputs, outputs);
        let mut codes: Vec<_> = slots.iter().map(|slot| slot.map_or(-1, DType::code)).collect();
        // SAFETY: that is the entry's type, and the list has the length that it is told.
        unsafe {
            self.callbacks.call(INFER_TYPE, "infer_type", |infer: InferType, context| {
                infer(codes.len() as c_int, codes.as_mut_ptr(), context)
            })
        }?;
        slots.into_iter().zip(codes).try_for_each(|(slot, code)| {
            DType::from_optional_code(code)?.map_or(Ok(()), |dtype| infer::set_type(slot, dtype))
        })
    }

    pub fn output_storage(&self, inputs: &[Storage]) -> Result<Vec<Storage>> {
        let outputs = self.arguments.len()..self.arguments.len() + self.outputs.len();
        let mut codes: Vec<_> = inputs.iter().map(|input| input.code()).collect();
        codes.splice(outputs.start..outputs.start, outputs.clone().map(|_| -1));
        if self.callbacks.has(INFER_STORAGE) {
            // SAFETY: that is the entry's type, and the list has the length that it is told.
            unsafe {
                self.callbacks.call(
                    INFER_STORAGE,
                    "infer_storage_type",
                    |infer: InferType, context| {
                        infer(codes.len() as c_int, codes.as_mut_ptr(), context)
                    },
                )
            }?;
        }
        codes[outputs].iter().map(|&code| Storage::from_code(code)).collect()
    }

    /// For each argument. The callback is only asked if something is sparse.
    pub fn gradient_storage(
        &self,
        arguments: &[Array],
        outputs: &[Array],
        states: &[Array],
    ) -> Result<Vec<Storage>> {
        let groups = [
            (Tag::OutputGradient, outputs),
            (Tag::Input, arguments),
            (Tag::Output, outputs),
            (Tag::InputGradient, arguments),
            (Tag::State, states),
        ];
        let tagged = groups.iter().flat_map(|&(tag, arrays)| {
            let code = move |x: &Array| {
                if matches!(tag, Tag::InputGradient) { -1 } else { x.storage().code() }
            };
            arrays.iter().map(move |array| (tag as c_int, code(array)))
        });
        let (mut tags, mut codes): (Vec<_>, Vec<_>) = tagged.unzip();
        if self.callbacks.has(INFER_GRADIENT_STORAGE) && codes.iter().any(|&code| code > 0) {
            let what = "infer_storage_type_backward";
            // SAFETY: that is the entry's type, and the lists have the length that it is told.
            unsafe {
                self.callbacks.call(INFER_GRADIENT_STORAGE, what, |infer: InferTagged, context| {
                    infer(codes.len() as c_int, codes.as_mut_ptr(), tags.as_mut_ptr(), context)
                })
            }?;
        }
        let gradients = codes.into_iter().skip(2 * outputs.len() + arguments.len());
        gradients.take(arguments.len()).map(Storage::from_code).collect()
    }

    pub fn create_operator(&self, context: Context, inputs: &[Array]) -> Result<Operator> {
        let extents = |input: &Array| {
            input.shape().iter().map(|&extent| Ok(narrow(extent as i64)? as c_uint)).collect()
        };
        let rows = inputs.iter().map(extents).collect::<Result<Vec<Vec<_>>>>()?;
        let (mut starts, ranks): (Vec<_>, Vec<_>) =
            rows.iter().map(|row| (row.as_ptr(), row.len() as c_int)).unzip();
        let dtypes: Vec<_> = inputs.iter().map(|input| input.dtype().code()).collect();
        let (device, mut list) = (c_string(&context.to_string()), RawList::EMPTY);
        // SAFETY: that is the entry's type, the lists have the length that it is told, and it fills `list`.
        unsafe {
            self.callbacks.call(
                CREATE_OPERATOR,
                "create_operator",
                |create: Create, context| {
                    create(
                        device.as_ptr(),
                        inputs.len() as c_int,
                        starts.as_mut_ptr(),
                        ranks.as_ptr(),
                        dtypes.as_ptr(),
                        &mut list,
                        context,
                    )
                },
            )?;
            Callbacks::copy(&list, DELETE).map(Operator)
        }
    }
}

/// What an array is to a callback. The discriminants are the codes of the C ABI.
#[derive(Clone, Copy)]
pub enum Tag {
    Input = 0,
    Output = 1,
    InputGradient = 2,
    OutputGradient = 3,
    State = 4,
}

pub struct Operator(Callbacks);

impl Operator {
    pub fn forward(
        &self,
        arrays: &[(Tag, &[Array])],
        output_count: usize,
        training: bool,
    ) -> Result<()> {
        self.compute(FORWARD, "forward", arrays, &vec![true; output_count], training)
    }

    pub fn backward(
        &self,
        arrays: &[(Tag, &[Array])],
        wanted: &[bool],
        training: bool,
    ) -> Result<()> {
        self.compute(BACKWARD, "backward", arrays, wanted, training)
    }

    fn compute(
        &self,
        index: usize,
        what: &str,
        arrays: &[(Tag, &[Array])],
        wanted: &[bool],
        training: bool,
    ) -> Result<()> {
        let tagged = arrays.iter().flat_map(|(tag, arrays)| {
            arrays.iter().map(|array| (*tag as c_int, handle_for(array)))
        });
        let (mut tags, mut handles): (Vec<_>, Vec<_>) = tagged.unzip();
        // 1 asks for a write, and 0 for nothing.
        let requests: Vec<c_int> = wanted.iter().map(|&wanted| wanted.into()).collect();
        // SAFETY: that is the type of both entries, and the lists have the lengths that they expect.
        with_modes(training, false, || unsafe {
            self.0.call(index, what, |compute: Compute, context| {
                compute(
                    tags.len() as c_int,
                    handles.as_mut_ptr(),
                    tags.as_mut_ptr(),
                    requests.as_ptr(),
                    training.into(),
                    context,
                )
            })
        })
    }
}
