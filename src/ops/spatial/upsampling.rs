//! Enlarging by a whole factor.

use super::{extents, shape_of};
use crate::ops::convolution::operand_gradients;
use crate::ops::prelude::*;
use crate::tensor::{Weights, Window};

choices! {
    enum Sampling { Bilinear = "bilinear", Nearest = "nearest" }
}

choices! {
    enum Joining { Concat = "concat", Sum = "sum" }
}

params! {
    struct UpSamplingParams {
        /// The factor by which the height and width of the first input grow.
        scale: i32,
        /// The number of channels, for bilinear. It is read from the data in any case.
        num_filter: i32 = "0",
        /// Repeat each pixel, or spread it by a weight that starts as a bilinear kernel.
        sample_type: Sampling,
        /// How several inputs are joined once they have one size, for nearest.
        multi_input_mode: Joining = "concat",
        /// The number of inputs, for nearest.
        num_args: i32,
        /// Has no effect.
        workspace: u64 = "512",
    }
}

const MAX_INPUTS: i32 = 1 << 16;

fn input_names(p: &UpSamplingParams) -> Vec<String> {
    match p.sample_type {
        Sampling::Bilinear => vec!["data".into(), "weight".into()],
        // The shape rule refuses a count that had to be clamped.
        Sampling::Nearest => {
            (0..p.num_args.clamp(1, MAX_INPUTS)).map(|i| format!("arg{i}")).collect()
        }
    }
}

fn shapes(
    p: &UpSamplingParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.scale >= 1, "scale must be at least 1, but is {}", p.scale);
    ensure!((1..=MAX_INPUTS).contains(&p.num_args), "num_args must be from 1 to {MAX_INPUTS}");
    let scale = i64::from(p.scale);
    let [batch, channels, height, width] = extents(&inputs[0], "data")?;
    let size = [height, width].map(|extent| product(&[extent, scale]));
    let out = &mut outputs[0];
    out.merge(&[batch, UNKNOWN, size[0], size[1]])?;
    let mut total = channels;
    if p.sample_type == Sampling::Bilinear {
        let kernel = 2 * scale - scale % 2;
        inputs[1].merge(&[channels, 1, kernel, kernel])?;
    } else {
        for input in &inputs[1..] {
            let [batch, channels, height, width] = extents(input, "each input")?;
            let divides = |part: i64, whole: i64| {
                part == whole || part.min(whole) == UNKNOWN || part != 0 && whole % part == 0
            };
            ensure!(
                divides(height, size[0]) && divides(width, size[1]),
                "an input of shape {input} cannot be enlarged to {} by whole factors",
                show(&size)
            );
            let shared = if p.multi_input_mode == Joining::Sum { channels } else { UNKNOWN };
            out.merge(&[batch, shared, UNKNOWN, UNKNOWN])?;
            total = match p.multi_input_mode {
                Joining::Sum => total,
                Joining::Concat if total.min(channels) == UNKNOWN => UNKNOWN,
                Joining::Concat => total.saturating_add(channels),
            };
        }
    }
    out.merge(&[UNKNOWN, total, UNKNOWN, UNKNOWN])
}

fn nearest(p: &UpSamplingParams, call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    let [_, _, out_height, out_width] = shape_of(out);
    let mut first_channel = 0;
    for (index, input) in call.inputs.iter().enumerate() {
        let [batch, channels, height, width] = shape_of(input);
        // Splitting axes never copies, so this is a view of the output.
        let blocks = [batch, channels, height, out_height / height, width, out_width / width];
        let blocks = out.narrow(1, first_channel, channels).reshape(&blocks)?;
        let pixels = input.insert_axis(3).insert_axis(5);
        match p.multi_input_mode {
            Joining::Sum if index > 0 => blocks.zip(Binary::Add, &blocks, &pixels)?,
            Joining::Sum => blocks.assign(&pixels)?,
            Joining::Concat => {
                blocks.assign(&pixels)?;
                first_channel += channels;
            }
        }
    }
    Ok(())
}

fn nearest_gradient(p: &UpSamplingParams, b: &Backward) {
    let (head, mut first_channel) = (b.head(0), 0);
    let [out_height, out_width] = [2, 3].map(|axis| head.shape()[axis]);
    for input in (0..b.input_count()).filter(|_| out_height * out_width > 0) {
        let shape = b.input(input).shape();
        let [batch, channels, height, width] = std::array::from_fn(|axis| shape[axis]);
        let blocks = [batch, channels, height, out_height / height, width, out_width / width];
        let blocks = head.slice(1, first_channel, channels, 1).reshape(&blocks);
        b.set(input, blocks.sum_to(&[batch, channels, height, 1, width, 1]).reshape(&shape));
        if p.multi_input_mode == Joining::Concat {
            first_channel += channels;
        }
    }
}

/// That of a transposed convolution of each channel with its own kernel.
fn bilinear_window(p: &UpSamplingParams, channels: usize, weights: Weights) -> Window {
    let scale = p.scale as usize;
    let [stride, dilation, padding] = [scale, 1, scale / 2].map(|n| Shape::from_elem(n, 2));
    Window { stride, dilation, padding, groups: channels, weights }
}

fn bilinear(p: &UpSamplingParams, call: &Call) -> Result<()> {
    let data = &call.inputs[0];
    let window = bilinear_window(p, data.shape()[1], Weights::when(call.training));
    call.outputs[0].deconvolve(data, &call.inputs[1], &window, &[])
}

fn gradient(p: &UpSamplingParams, b: &Backward) -> Result<()> {
    if p.sample_type == Sampling::Nearest {
        nearest_gradient(p, b);
    } else {
        let window = bilinear_window(p, b.input(0).shape()[1], Weights::Changing);
        let gradients = operand_gradients(b.head(0), [b.input(0), b.input(1)], &window, true);
        (0..).zip(gradients).for_each(|(input, gradient)| b.set(input, gradient));
    }
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<UpSamplingParams>::new("UpSampling", "Enlarges images by a whole factor.")
            .inputs(&["data[]"])
            .listed_inputs(input_names)
            .counts_its_inputs()
            .input_init(|p, input| {
                let is_weight = p.sample_type == Sampling::Bilinear && input == 1;
                is_weight.then_some(r#"["bilinear", {}]"#)
            })
            .output_order(OutputOrder::LikeInputs)
            .shapes(shapes)
            .types(|p, inputs, outputs| match p.sample_type {
                Sampling::Nearest => infer::same_type(p, inputs, outputs),
                Sampling::Bilinear => infer::same_float_type(p, inputs, outputs),
            })
            .gradient(gradient)
            .compute(|p, call| match p.sample_type {
                Sampling::Nearest => nearest(p, call),
                Sampling::Bilinear => bilinear(p, call),
            }),
    ]
}
