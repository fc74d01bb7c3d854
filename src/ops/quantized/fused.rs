//! The quantized form of the nodes that the original's MKLDNN passes make: a convolution or a dense
//! layer, with the BatchNorm, sum and activations that follow it.

use super::prelude::*;
use super::products;

params! {
    struct Flags {
        /// Give the result as float32, with no range.
        enable_float_output: bool = "0",
        /// The weights of a dense layer are float32, and get a scale for each output.
        channel_wise_quantize: Option<bool> = "None",
        /// The smallest result seen in calibration.
        min_calib_range: Option<f32> = "None",
        /// The largest result seen in calibration.
        max_calib_range: Option<f32> = "None",
    }
}

pub struct Fused {
    product: OpInstance,
    norm: Option<OpInstance>,
    /// Activations, and at most one sum, in their order.
    later: Vec<OpInstance>,
    inputs: Vec<&'static str>,
    /// Otherwise they are float32, and are quantized here.
    has_coded_weights: bool,
    calibration: Calibration,
    dtype: DType,
}

fn is_sum(op: &OpInstance) -> bool {
    op.name == "elemwise_add"
}

fn function_of(op: &OpInstance) -> Option<Unary> {
    match op.lower(&Site { inputs: &[Signature::new(&[1], DType::F32)], training: false }) {
        Some(Primitive::Map(formula)) => formula.as_unary(),
        _ => None,
    }
}

fn is_never_negative(function: Unary) -> bool {
    use Unary::*;
    matches!(function, Abs | Clip(0.0.., _) | Exp | Relu | Sigmoid | Softrelu | Sqrt | Square)
}

impl Fused {
    /// `operators` are those of the node's subgraph, in order, and `pairs` are its attributes.
    pub fn new(operators: impl IntoIterator<Item = OpInstance>, pairs: &Pairs) -> Result<Self> {
        let (flags, mut operators) = (Flags::read(pairs)?, operators.into_iter().peekable());
        let product = operators.next_if(|op| matches!(op.name, "Convolution" | "FullyConnected"));
        let product = product.ok_or_else(|| {
            error!("its subgraph does not start with Convolution or FullyConnected")
        })?;
        let is_dense = product.name == "FullyConnected";
        let (norm, later) = (
            operators.next_if(|op| op.name == "BatchNorm" && !is_dense),
            Vec::from_iter(operators),
        );
        let sums = later.iter().filter(|op| is_sum(op)).count();
        if let Some(op) = later.iter().find(|op| {
            if is_sum(op) {
                is_dense || sums > 1
            } else {
                op.input_count != 1 || function_of(op).is_none()
            }
        }) {
            bail!("{} cannot be part of a quantized layer", op.name);
        }
        let (has_bias, has_coded_weights) =
            (product.input_count == 3, is_dense && flags.channel_wise_quantize != Some(true));
        let groups: [(bool, &[&str]); 9] = [
            (true, &["data", "weight"]),
            (has_bias, &["bias"]),
            (norm.is_some(), &["gamma", "beta", "mean", "var"]),
            (sums == 1, &["sum"]),
            (!is_dense, &["data_min", "data_max"]),
            (sums == 1, &["sum_min", "sum_max"]),
            (is_dense, &["min_data", "max_data"]),
            (has_coded_weights, &["min_weight", "max_weight"]),
            (has_coded_weights && has_bias, &["min_bias", "max_bias"]),
        ];
        let inputs = groups
            .into_iter()
            .filter(|(is_there, _)| *is_there)
            .flat_map(|(_, names)| names)
            .copied()
            .collect();
        let is_unsigned = later
            .last()
            .filter(|op| !is_sum(op))
            .and_then(function_of)
            .is_some_and(is_never_negative);
        let calibration = Calibration::new(flags.min_calib_range, flags.max_calib_range)?;
        let dtype = calibration.result_type(
            flags.enable_float_output,
            if is_unsigned { DType::U8 } else { DType::I8 },
        );
        Ok(Self { product, norm, later, inputs, has_coded_weights, calibration, dtype })
    }

    fn slot(&self, name: &str) -> Option<Slot> {
        self.inputs.iter().position(|known| *known == name)
    }

    /// The input of this name with its range, if it is codes.
    fn coded(&self, name: &str) -> Option<Quantized> {
        let min =
            self.slot(&format!("{name}_min")).or_else(|| self.slot(&format!("min_{name}")))?;
        Some(Quantized::at(self.slot(name)?, min))
    }

    fn output_names(&self) -> Vec<String> {
        let names = if self.slot("data_min").is_some() {
            &["output", "output_min", "output_max"]
        } else {
            codes::OUTPUTS
        };
        names
            .iter()
            .take(if self.dtype == DType::F32 { 1 } else { 3 })
            .map(|&name| name.into())
            .collect()
    }

    fn shapes(&self, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
        let (own, rest) = inputs.split_at_mut(self.product.input_count);
        codes::shapes_like(&self.product, 1, own, outputs)?;
        let (vectors, rest) = rest.split_at_mut(if self.norm.is_some() { 4 } else { 0 });
        let channels = own[1].dims().map_or(UNKNOWN, |dims| dims[0]);
        vectors.iter_mut().try_for_each(|vector| vector.merge(&[channels]))?;
        let (sum, ranges) = rest.split_at_mut(usize::from(self.slot("sum").is_some()));
        infer::unify(sum, &mut outputs[..1]).and_then(|()| codes::are_numbers(ranges))
    }

    fn types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
        for (&name, dtype) in self.inputs.iter().zip(inputs) {
            match name {
                "data" | "sum" => codes::are_bytes(&[*dtype]),
                "weight" | "bias" if self.has_coded_weights => infer::set_type(dtype, DType::I8),
                _ => infer::set_type(dtype, DType::F32),
            }
            .map_err(|error| error.within(name))?;
        }
        codes::give(Some(self.dtype), outputs)
    }

    /// The codes of the weights, and the scale and the shift of each channel's sums.
    fn operands(&self, r: &mut Recipe) -> Result<[Slot; 3]> {
        let step_of =
            |r: &mut Recipe, x: Quantized| r.step_in(x.range, codes::whole_levels(DType::I8));
        let (weights, steps) = match self.coded("weight") {
            Some(weights) => (weights.codes, step_of(r, weights)),
            None => r.encode_channels(1),
        };
        let bias = match (self.coded("bias"), self.slot("bias")) {
            (Some(bias), _) => {
                let step = step_of(r, bias);
                r.zip(Binary::Mul, bias.codes, step)
            }
            (None, Some(bias)) => bias,
            (None, None) => r.fill(&r.shape(1)[..1], 0.0),
        };
        let [mut scale, mut shift] = [steps, bias].map(|vector| r.per_channel(vector));
        if let Some((norm, gamma)) = self.norm.as_ref().zip(self.slot("gamma")) {
            let ([factor, addend], axis) = r.fold_norm(norm, gamma)?;
            ensure!(axis == 1, "its BatchNorm must work on axis 1");
            [scale, shift] = [scale, shift].map(|vector| r.zip(Binary::Mul, vector, factor));
            shift = r.zip(Binary::Add, shift, addend);
        }
        let data_step = r.step_of(self.coded("data").expect("the data is always codes"));
        Ok([weights, r.zip(Binary::Mul, scale, data_step), shift])
    }

    fn recipe(&self, r: &mut Recipe) -> Result<Vec<Slot>> {
        let [weights, scale, shift] = self.operands(r)?;
        let mut result = r.product(&self.product, &[0, weights, scale, shift], DType::F32)?;
        for op in &self.later {
            result = match self.coded("sum").filter(|_| is_sum(op)) {
                Some(addend) => {
                    let step = r.step_of(addend);
                    r.float(Formula::scaled_sum(), &[result, addend.codes, step])
                }
                None => r.map(function_of(op).expect("it was checked"), result),
            };
        }
        Ok(r.deliver(result, self.calibration))
    }
}

/// `P` reads the subgraph, which this layer cannot.
pub fn declare<P: Params + AsRef<Fused>>(name: &'static str) -> OpDef {
    Op::<P>::new(name, "Runs a quantized layer with what follows it.")
        .inputs(&[])
        .listed_inputs(|p| p.as_ref().inputs.iter().map(|&name| name.into()).collect())
        .listed_outputs(|p| p.as_ref().output_names())
        .mutates_if(|p, input| matches!(p.as_ref().inputs[input], "mean" | "var"))
        .only_reads_its_states()
        .shapes(|p, inputs, outputs| p.as_ref().shapes(inputs, outputs))
        .types(|p, inputs, outputs| p.as_ref().types(inputs, outputs))
        .cost(products::cost)
        .made_of(|p, r| p.as_ref().recipe(r))
}
