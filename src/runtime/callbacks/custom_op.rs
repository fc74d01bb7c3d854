//! The operator `Custom`, whose inference, forward pass and backward pass are callbacks.

use super::property::{Operator, Property, Tag};
use crate::base::params::{Pairs, ParamRow, ParamType, Params};
use crate::base::{Result, ensure};
use crate::ops::{Op, OpDef, OpInstance};
use crate::profiler::within_custom_operator;
use crate::runtime::Array;
use crate::runtime::autograd::{Pull, Pullback, Saved, Tracked, record};
use crate::runtime::imperative::{self, Application, Driver};
use std::sync::Arc;

impl Params for Property {
    const TABLE: &'static [ParamRow] = &[ParamRow {
        name: "op_type",
        help: "The name that the operator was registered under.",
        default: None,
        type_name: String::type_name,
        quoted: true,
    }];

    fn read(pairs: &Pairs) -> Result<Self> {
        let others = pairs
            .iter()
            .filter(|(key, _)| *key != "op_type")
            .map(|&(key, value)| (key.into(), value.into()));
        Self::create(Self::TABLE[0].read(pairs)?, others.collect())
    }

    /// Every other key is the operator's own business.
    fn parse(pairs: &Pairs) -> Result<Self> {
        Self::read(pairs)
    }
}

struct CustomPullback {
    operator: Arc<Operator>,
    op: OpInstance,
    arguments: Vec<Saved>,
    states: Vec<Array>,
    outputs: Vec<Saved>,
}

fn forward(call: &Application) -> Result<Vec<Tracked>> {
    let property = call.op.params::<Property>().expect("these are the parameters of Custom");
    // The callback writes new arrays, so that it never sees an output that is also an input.
    let outputs = Application { targets: &[], ..*call }.outputs()?;
    outputs.iter().try_for_each(|output| output.stored().clear())?;
    let mut arguments: Vec<_> = call.inputs.iter().map(|input| input.array.clone()).collect();
    // Only an executor's passes are sure to have one shape, and to come one at a time.
    let state = call.state.filter(|_| call.env.in_executor);
    let kept = state.and_then(|state| state.lock().clone()?.downcast().ok());
    let operator = kept
        .map_or_else(|| property.create_operator(call.context(), &arguments).map(Arc::new), Ok)?;
    if let Some(state) = state {
        *state.lock() = Some(operator.clone());
    }
    let states = arguments.split_off(property.arguments.len());
    let arrays = [(Tag::Input, &arguments[..]), (Tag::Output, &outputs), (Tag::State, &states)];
    within_custom_operator(property.op_type.clone(), call.env.profiled, || {
        operator.forward(&arrays, outputs.len(), call.env.training)
    })
    .map_err(|error| error.within(&property.op_type))?;
    if !call.env.recording {
        return Ok(outputs.into_iter().map(Tracked::from).collect());
    }
    Ok(record(call.inputs, outputs, (call.source)(), |_, outputs| {
        let arguments = &call.inputs[..arguments.len()];
        Box::new(CustomPullback {
            operator,
            op: call.op.clone(),
            arguments: arguments.iter().map(|x| Saved::input(x, false, call.env)).collect(),
            states,
            outputs: outputs.iter().map(|x| Saved::output(x, call.env)).collect(),
        })
    }))
}

impl Pullback for CustomPullback {
    /// A callback may make a gradient of its own, or have any other effect.
    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        true
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let property = self.op.params::<Property>().expect("these are the parameters of Custom");
        let name = &property.op_type;
        ensure!(!request.env.recording, "the Custom operator {name} has no higher-order gradient");
        let [arguments, outputs] = [&self.arguments, &self.outputs]
            .map(|list| Vec::from_iter(list.iter().map(Saved::value)));
        // Each head is stored like its output.
        let head = |(i, output): (usize, &Array)| {
            imperative::stored_as(output.storage(), request.head_or_zeros(i)?.array)
        };
        let heads = outputs.iter().enumerate().map(head).collect::<Result<Vec<_>>>()?;
        let storage = property.gradient_storage(&arguments, &outputs, &self.states)?;
        let zeros =
            |(x, storage): (&Array, _)| Array::zeros_of(storage, &x.signature(), x.context());
        let gradients = arguments.iter().zip(storage).map(zeros).collect::<Result<Vec<_>>>()?;
        let arrays = [
            (Tag::OutputGradient, &heads[..]),
            (Tag::Input, &arguments),
            (Tag::Output, &outputs),
            (Tag::InputGradient, &gradients),
            (Tag::State, &self.states),
        ];
        within_custom_operator(format!("_backward_{name}"), request.env.profiled, || {
            self.operator.backward(
                &arrays,
                &request.wanted[..gradients.len()],
                request.env.training,
            )
        })
        .map_err(|error| error.within(format_args!("Error in operator Custom: {name}")))?;
        Ok(request.keep_wanted(gradients))
    }
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<Property>::new("Custom", "An operator that the program has registered.")
            .aliases(&["_npi_Custom"])
            .inputs(&["data[]"])
            .advertise("op_type", Some("string"))
            .listed_inputs(|p| [&p.arguments[..], &p.states].concat())
            .listed_outputs(|p| p.outputs.clone())
            .mutates_if(|p, input| input >= p.arguments.len())
            .shapes(|p, inputs, outputs| p.infer_shapes(inputs, outputs))
            .types(|p, inputs, outputs| p.infer_types(inputs, outputs))
            .storage(|p, inputs| p.output_storage(inputs))
            .driven_by(forward as Driver),
    ]
}
