//! Declares a library's operators: their parameters, and the inference of shapes and types.

use super::arrays::NarrowShapes;
use super::library::{Dictionary, Library, Opaque, copy_list, copy_text, words};
use super::operator;
use crate::base::params::{Pairs, ParamRow, Params};
use crate::base::shape::UNKNOWN;
use crate::base::{DType, PartialShape, Result, Storage, bail, ensure, error, thread_state};
use crate::graph::inference::Fact;
use crate::graph::{Graph, InputKind, Symbol, subgraph_key};
use crate::ops::{MAX_ARITY, Op, OpDef};
use crate::runtime::imperative::Driver;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr::null;

/// The number of inputs that a graph pass has added, of which inference knows nothing.
const EXTRA_INPUTS: &str = "__ext_extra_inputs__";
const SUBGRAPH: &str = "subgraph_sym_json";

/// What an operator has for one kind of device.
#[derive(Clone, Copy, Default)]
pub struct Kernels {
    pub forward: Opaque,
    pub backward: Opaque,
    pub create_state: Opaque,
}

impl Kernels {
    pub fn can_run(&self) -> bool {
        self.forward != 0 || self.create_state != 0
    }
}

/// One operator's functions in its library.
#[derive(Clone, Copy)]
pub struct Functions {
    pub library: &'static Library,
    pub cpu: Kernels,
    pub gpu: Kernels,
    runs_a_subgraph: bool,
    parse: Opaque,
    infer_types: Opaque,
    infer_storage: Opaque,
    infer_shapes: Opaque,
    list_mutated: Opaque,
}

/// One node's or one call's use of such an operator.
pub struct Configured {
    pub functions: Functions,
    pub attributes: Dictionary,
    /// With the subgraph as JSON, if there is one.
    pub attributes_for_state: Dictionary,
    subgraph: Option<Graph>,
    /// Without the extra ones.
    inferred_inputs: usize,
    input_count: usize,
    output_count: usize,
    mutated: Vec<usize>,
}

impl Params for Configured {
    const TABLE: &'static [ParamRow] = &[];

    fn read(_: &Pairs) -> Result<Self> {
        bail!("only its library can read an operator's parameters")
    }
}

fn arity(count: impl TryInto<usize> + Copy + std::fmt::Display) -> Result<usize> {
    let valid = count.try_into().ok().filter(|&count| count <= MAX_ARITY);
    valid.ok_or_else(|| error!("{count} is no number of inputs or outputs"))
}

impl Functions {
    fn read(library: &'static Library, index: usize) -> Result<(String, Self)> {
        let (mut name, mut runs_a_subgraph, mut rules) = (null::<c_char>(), 0 as c_int, [0; 5]);
        // For forward, backward and state: the names of devices, a function for each, and their number.
        let mut lists = [(null::<*const c_char>(), null::<Opaque>(), 0 as c_int); 3];
        let mut words = Vec::from(words![index, &raw mut name, &raw mut runs_a_subgraph]);
        for (devices, functions, count) in &mut lists {
            words.extend(words![&raw mut *devices, &raw mut *functions, &raw mut *count]);
        }
        rules.iter_mut().for_each(|rule| words.extend(words![&raw mut *rule]));
        let (mut cpu, mut gpu) = ([0; 3], [0; 3]);
        // SAFETY: each word after the first points at room for what the entry point writes there.
        let name = unsafe {
            library.call("_opRegGet", &words)?;
            for (role, (devices, functions, count)) in lists.into_iter().enumerate() {
                for (device, function) in
                    copy_list(devices, count).into_iter().zip(copy_list(functions, count))
                {
                    match &*copy_text(device)? {
                        "cpu" => cpu[role] = function,
                        "gpu" => gpu[role] = function,
                        _ => {}
                    }
                }
            }
            copy_text(name)?
        };
        let [cpu, gpu] = [cpu, gpu].map(|[forward, backward, create_state]| Kernels {
            forward,
            backward,
            create_state,
        });
        let [parse, infer_types, infer_storage, infer_shapes, list_mutated] = rules;
        let runs_a_subgraph = runs_a_subgraph != 0;
        let can_run = cpu.can_run() || gpu.can_run();
        ensure!(can_run, "its operator {name} has neither Forward nor CreateOpState");
        for (rule, what) in
            [(parse, "ParseAttrs"), (infer_types, "InferType"), (infer_shapes, "InferShape")]
        {
            ensure!(runs_a_subgraph || rule != 0, "its operator {name} has no {what}");
        }
        Ok((
            name,
            Self {
                library,
                cpu,
                gpu,
                runs_a_subgraph,
                parse,
                infer_types,
                infer_storage,
                infer_shapes,
                list_mutated,
            },
        ))
    }

    fn configure(self, pairs: &Pairs) -> Result<Configured> {
        let mut given = BTreeMap::from_iter(pairs.iter().copied());
        let json = given.remove(&*subgraph_key(0));
        let extra = given.get(EXTRA_INPUTS).map_or(Ok(0), |text| {
            text.parse::<usize>()
                .map_err(|_| error!("invalid {EXTRA_INPUTS} '{text}'"))
                .and_then(arity)
        })?;
        let mut pairs = Vec::from_iter(given);
        let attributes = Dictionary::new(&pairs)?;
        pairs.extend(json.map(|json| (SUBGRAPH, json)));
        let attributes_for_state = Dictionary::new(&pairs)?;
        let subgraph = match json {
            _ if !self.runs_a_subgraph => None,
            Some(json) => Some(Graph::new(&Symbol::from_json(json.as_bytes())?)),
            None => bail!("it has no subgraph: only a partitioner can make it"),
        };
        let (inferred_inputs, output_count, mutated) = match &subgraph {
            Some(Graph { inputs, outputs, .. }) => {
                let states = (0..inputs.len()).filter(|&i| inputs[i].kind == InputKind::Auxiliary);
                (inputs.len(), outputs.len(), states.collect())
            }
            None => self.ask_for_counts(&attributes_for_state)?,
        };
        let input_count = inferred_inputs + extra;
        ensure!(mutated.iter().all(|&i| i < input_count), "it mutates an input that it lacks");
        Ok(Configured {
            functions: self,
            attributes,
            attributes_for_state,
            subgraph,
            inferred_inputs,
            input_count,
            output_count,
            mutated,
        })
    }

    /// The numbers of inputs and outputs, and the inputs that it writes.
    fn ask_for_counts(&self, attributes: &Dictionary) -> Result<(usize, usize, Vec<usize>)> {
        let [mut inputs, mut outputs, mut count]: [c_int; 3] = [-1, -1, 0];
        let (library, mut mutated) = (self.library, null::<c_int>());
        // SAFETY: those are the arguments of the two entry points, and the second allocates the list.
        let mutated = unsafe {
            let words = words![self.parse, attributes, &raw mut inputs, &raw mut outputs];
            library.run("ParseAttrs", "_opCallParseAttrs", words)?;
            if self.list_mutated != 0 {
                let words = words![self.list_mutated, attributes, &raw mut mutated, &raw mut count];
                library.run("MutateInputs", "_opCallMutateInputs", words)?;
            }
            library.take_list(mutated, count)?
        };
        Ok((arity(inputs)?, arity(outputs)?, mutated.into_iter().map(|i| i as usize).collect()))
    }
}

impl Configured {
    /// Has the subgraph infer, or else `ask`, which gives what it knows of the inputs and outputs.
    fn infer<T: Fact>(
        &self,
        inputs: &mut [T],
        outputs: &mut [T],
        ask: impl FnOnce(&[T]) -> Result<Vec<T>>,
    ) -> Result<()> {
        let inputs = &mut inputs[..self.inferred_inputs];
        if let Some(subgraph) = &self.subgraph {
            return subgraph.refine(inputs, outputs);
        }
        // Libraries take the first input for known, and index its shape unchecked.
        if inputs.first().is_some_and(|first| *first == T::default()) {
            return Ok(());
        }
        match ask(inputs) {
            Ok(facts) => inputs
                .iter_mut()
                .chain(outputs)
                .zip(&facts)
                .try_for_each(|(own, new)| own.learn(new)),
            Err(error) if inputs.iter().all(T::is_complete) => Err(error),
            // It is asked again when more is known.
            Err(_) => Ok(()),
        }
    }

    fn ask_for_shapes(&self, inputs: &[PartialShape]) -> Result<Vec<PartialShape>> {
        let (numpy_mode, library) = (thread_state::is_numpy_shape(), self.functions.library);
        let unknown = if numpy_mode { u32::MAX } else { 0 };
        let spell = |dim: i64| if dim == UNKNOWN { unknown as usize } else { dim as usize };
        let given = NarrowShapes::new(
            inputs.iter().map(|shape| shape.dims().unwrap_or_default().into_iter().map(spell)),
        )?;
        let (mut starts, mut ranks) = ([null::<*const u32>(); 2], [null::<c_int>(); 2]);
        let words = words![
            self.functions.infer_shapes,
            &self.attributes,
            &given,
            &raw mut starts[0],
            &raw mut ranks[0],
            &raw mut starts[1],
            &raw mut ranks[1],
            self.output_count,
        ];
        let mut answers = Vec::new();
        // SAFETY: those are its arguments. It allocates both lists of each side, and every shape.
        unsafe {
            library.run("InferShape", "_opCallInferShape", words)?;
            for (side, count) in [inputs.len(), self.output_count].into_iter().enumerate() {
                let ranks = library.take_list(ranks[side], count as c_int)?;
                for (start, rank) in
                    library.take_list(starts[side], count as c_int)?.into_iter().zip(ranks)
                {
                    answers.push(library.take_list(start, rank)?);
                }
            }
        }
        let all_known = inputs.iter().all(PartialShape::is_known);
        let shape = |extents: Vec<u32>| {
            let dims: Vec<_> =
                extents.iter().map(|&x| if x == u32::MAX { UNKNOWN } else { x.into() }).collect();
            // A shape that the library left alone is empty, as a scalar's is.
            let is_literal =
                if dims.is_empty() { numpy_mode && all_known } else { numpy_mode || all_known };
            PartialShape::from_caller(&dims, is_literal)
        };
        answers.into_iter().map(shape).collect()
    }

    /// For the rules of dtypes and storage types. Gives the codes of the inputs, then the outputs.
    fn ask_for_codes(
        &self,
        [what, entry_point]: [&str; 2],
        rule: Opaque,
        mut inputs: Vec<c_int>,
        output_count: usize,
    ) -> Result<Vec<c_int>> {
        let mut outputs = vec![-1; output_count];
        let words = words![
            rule,
            &self.attributes,
            inputs.as_mut_ptr(),
            inputs.len(),
            outputs.as_mut_ptr(),
            output_count
        ];
        // SAFETY: those are the arguments of both entry points.
        unsafe { self.functions.library.run(what, entry_point, words) }?;
        Ok([inputs, outputs].concat())
    }

    fn ask_for_dtypes(&self, inputs: &[Option<DType>]) -> Result<Vec<Option<DType>>> {
        let codes = inputs.iter().map(|dtype| dtype.map_or(-1, DType::code)).collect();
        let names = ["InferType", "_opCallInferType"];
        let codes =
            self.ask_for_codes(names, self.functions.infer_types, codes, self.output_count)?;
        codes.into_iter().map(DType::from_optional_code).collect()
    }

    /// Otherwise it is given dense copies.
    pub fn takes_sparse(&self) -> bool {
        self.functions.infer_storage != 0 && self.subgraph.is_none()
    }

    /// The storage types of so many results of a forward or backward run.
    pub fn result_storage(&self, operands: &[Storage], count: usize) -> Result<Vec<Storage>> {
        if !self.takes_sparse() {
            return Ok(vec![Storage::Dense; count]);
        }
        let codes = operands.iter().map(|storage| storage.code()).collect();
        let names = ["InferSType", "_opCallInferSType"];
        let codes = self.ask_for_codes(names, self.functions.infer_storage, codes, count)?;
        codes[operands.len()..].iter().map(|&code| Storage::from_code(code)).collect()
    }
}

/// As the original names the arrays of an operator that does not name them itself.
fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|i| if count == 1 { stem.into() } else { format!("{stem}{i}") }).collect()
}

pub fn read_all(library: &'static Library) -> Result<Vec<OpDef>> {
    let declare = |index| {
        let (name, functions) = Functions::read(library, index as usize)?;
        Ok(Op::<Configured>::new(name.leak(), "An operator of an extension library.")
            .parsed_by(move |pairs| functions.configure(pairs))
            .inputs(&["data[]"])
            .listed_inputs(|p| numbered("data", p.input_count))
            .listed_outputs(|p| numbered("output", p.output_count))
            .mutates_if(|p, input| p.mutated.contains(&input))
            .shapes(|p, inputs, outputs| p.infer(inputs, outputs, |known| p.ask_for_shapes(known)))
            .types(|p, inputs, outputs| p.infer(inputs, outputs, |known| p.ask_for_dtypes(known)))
            .storage(|p, inputs| {
                p.result_storage(&inputs[..p.inferred_inputs.min(inputs.len())], p.output_count)
            })
            .driven_by(operator::forward as Driver))
    };
    // SAFETY: it takes nothing.
    (0..unsafe { library.call("_opRegSize", &[]) }?).map(declare).collect()
}
