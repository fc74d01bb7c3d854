//! Convolution and deconvolution.

use super::prelude::*;
use crate::tensor::{ConvSpec, PostOp, Weights, Window};

choices! {
    pub enum Tuning { Fastest = "fastest", LimitedWorkspace = "limited_workspace", Off = "off" }
}

choices! {
    pub enum DataLayout { Ncw = "NCW", Nchw = "NCHW", Ncdhw = "NCDHW", Nhwc = "NHWC", Ndhwc = "NDHWC" }
}

params! {
    pub struct ConvolutionParams {
        /// The extents of a filter: (w,), (h, w) or (d, h, w).
        kernel: Tuple,
        /// The step along each spatial axis. The default is 1.
        stride: Tuple = "[]",
        /// The spacing of a filter's taps. The default is 1.
        dilate: Tuple = "[]",
        /// The zeros on both sides of each spatial axis. The default is 0.
        pad: Tuple = "[]",
        /// The number of output channels.
        num_filter: u32,
        /// The number of independent groups of channels.
        num_group: u32 = "1",
        /// Has no effect.
        workspace: u64 = "1024",
        /// Take no bias.
        no_bias: bool = "0",
        /// Has no effect.
        cudnn_tune: Option<Tuning> = "None",
        /// Has no effect.
        cudnn_off: bool = "0",
        /// The order of the axes of data, weight and output. The default has the channels second.
        layout: Option<DataLayout> = "None",
    }
}

params! {
    struct DeconvolutionParams {
        /// The extents of a filter: (w,), (h, w) or (d, h, w).
        kernel: Tuple,
        /// The stride of the convolution that this is the transpose of. The default is 1.
        stride: Tuple = "[]",
        /// The spacing of a filter's taps. The default is 1.
        dilate: Tuple = "[]",
        /// What to cut from both sides of each spatial axis of the output. The default is 0.
        pad: Tuple = "[]",
        /// What to add at the end of each spatial axis of the output. The default is 0.
        adj: Tuple = "[]",
        /// The spatial extents of the output. If given, pad and adj follow from it.
        target_shape: Tuple = "[]",
        /// The number of output channels.
        num_filter: u32,
        /// The number of independent groups of channels.
        num_group: u32 = "1",
        /// Has no effect.
        workspace: u64 = "512",
        /// Take no bias.
        no_bias: bool = "1",
        /// Has no effect.
        cudnn_tune: Option<Tuning> = "None",
        /// Has no effect.
        cudnn_off: bool = "0",
        /// The order of the axes of data, weight and output. The default has the channels second.
        layout: Option<DataLayout> = "None",
    }
}

/// The parameters that both operators have, checked and with their defaults filled in.
struct Geometry {
    kernel: Shape,
    window: Window,
    filters: i64,
    channels_last: bool,
}

/// One value per spatial axis. The upper limit keeps all arithmetic on positions from overflowing.
pub fn per_axis(name: &str, values: &[i64], axes: usize, least: i64) -> Result<Shape> {
    if values.is_empty() {
        return Ok(Shape::from_elem(least as usize, axes));
    }
    ensure!(
        values.len() == axes,
        "{name} {} must have {axes} values, like the kernel",
        show(values)
    );
    let in_range = values.iter().all(|value| (least..1 << 24).contains(value));
    ensure!(in_range, "{name} {} must be at least {least} and below 2^24", show(values));
    Ok(values.iter().map(|&value| value as usize).collect())
}

fn is_channels_last(layout: Option<DataLayout>) -> bool {
    matches!(layout, Some(DataLayout::Nhwc | DataLayout::Ndhwc))
}

impl Geometry {
    fn new(
        [kernel, stride, dilate, pad]: [&Tuple; 4],
        filters: u32,
        groups: u32,
        layout: Option<DataLayout>,
    ) -> Result<Self> {
        let axes = kernel.len();
        ensure!((1..=3).contains(&axes), "the kernel must have 1 to 3 dimensions, not {axes}");
        let layout_axes = layout.map_or(axes, |layout| match layout {
            DataLayout::Ncw => 1,
            DataLayout::Nchw | DataLayout::Nhwc => 2,
            DataLayout::Ncdhw | DataLayout::Ndhwc => 3,
        });
        ensure!(layout_axes == axes, "the layout does not suit the kernel {}", show(kernel));
        ensure!(
            groups > 0 && filters > 0 && filters.is_multiple_of(groups),
            "num_filter {filters} must be a positive multiple of num_group {groups}"
        );
        let window = Window {
            stride: per_axis("stride", stride, axes, 1)?,
            dilation: per_axis("dilate", dilate, axes, 1)?,
            padding: per_axis("pad", pad, axes, 0)?,
            groups: groups as usize,
            weights: Weights::Changing,
        };
        Ok(Self {
            kernel: per_axis("kernel", kernel, axes, 1)?,
            window,
            filters: filters.into(),
            channels_last: is_channels_last(layout),
        })
    }

    /// The extent that a filter covers along one axis.
    fn reach(&self, axis: usize) -> i64 {
        ((self.kernel[axis] - 1) * self.window.dilation[axis] + 1) as i64
    }

    /// The extents of an operand, with the channels second.
    fn read(&self, shape: &PartialShape, what: &str) -> Result<Dims> {
        let mut dims = infer::with_rank(shape, self.kernel.len() + 2, what)?;
        if self.channels_last {
            dims[1..].rotate_right(1);
        }
        Ok(dims)
    }

    fn merge(
        &self,
        shape: &mut PartialShape,
        leading: [i64; 2],
        spatial: impl Iterator<Item = i64>,
        what: &str,
    ) -> Result<()> {
        let mut dims: Dims = leading.into_iter().chain(spatial).collect();
        if self.channels_last {
            dims[1..].rotate_left(1);
        }
        shape.merge(&dims).map_err(|error| error.within(what))
    }

    fn merge_weights(&self, inputs: &mut [PartialShape], leading: [i64; 2]) -> Result<()> {
        self.merge(
            &mut inputs[1],
            leading,
            self.kernel.iter().map(|&extent| extent as i64),
            "weight",
        )?;
        inputs.get_mut(2).map_or(Ok(()), |bias| {
            bias.merge(&[self.filters]).map_err(|error| error.within("bias"))
        })
    }

    fn per_group(&self, channels: i64) -> Result<i64> {
        let groups = self.window.groups as i64;
        ensure!(
            channels == UNKNOWN || channels % groups == 0,
            "{channels} input channels do not divide into {groups} groups"
        );
        Ok(if channels == UNKNOWN { UNKNOWN } else { channels / groups })
    }

    fn gradient(&self, b: &Backward, is_transposed: bool) -> Result<()> {
        let channel_axis = if self.channels_last { self.kernel.len() + 1 } else { 1 };
        let [head, data, weights] =
            [b.head(0), b.input(0), b.input(1)].map(|term| term.move_axis(channel_axis, 1));
        let gradients = operand_gradients(head, [data, weights], &self.window, is_transposed);
        (0..)
            .zip(gradients)
            .for_each(|(input, term)| b.set(input, term.move_axis(1, channel_axis)));
        if b.wants(2) {
            b.set(2, bias_gradient(head));
        }
        Ok(())
    }

    fn spec(self, is_transposed: bool, training: bool) -> ConvSpec {
        let window = Window { weights: Weights::when(training), ..self.window };
        ConvSpec { window, is_transposed, channels_last: self.channels_last }
    }

    fn run(self, call: &Call, is_transposed: bool) -> Result<()> {
        let (spec, bias) = (self.spec(is_transposed, call.training), call.inputs.get(2).cloned());
        let operands = [&call.inputs[0], &call.inputs[1]];
        call.outputs[0].conv(&spec, operands, bias.map(PostOp::Bias).as_slice())
    }
}

/// Those of the data and the weights, all with their channels second. A convolution and its
/// transpose are each other's gradient with respect to the data.
pub fn operand_gradients<'a>(
    head: Term<'a>,
    [data, weights]: [Term<'a>; 2],
    window: &Window,
    is_transposed: bool,
) -> [Term<'a>; 2] {
    let (all, role) = match is_transposed {
        true => ([head, weights, data], Role::Result),
        false => ([data, weights, head], Role::Image),
    };
    [role, Role::Weights].map(|role| from_the_others(role, all, window))
}

/// The three arrays of a convolution, in the order in which they are listed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Image,
    Weights,
    Result,
}

/// An array like the one in `role`, from the other two. The sum of a result times a head is linear in
/// each of the three, and this is its gradient for one. So its own gradients are of the same kind.
fn from_the_others<'a>(role: Role, all: [Term<'a>; 3], window: &Window) -> Term<'a> {
    let (name, operands, order) = match role {
        Role::Image => {
            ("_backward_Convolution_data", [Role::Result, Role::Weights], OutputOrder::ChannelsLast)
        }
        Role::Weights => {
            ("_backward_Convolution_weight", [Role::Image, Role::Result], OutputOrder::Plain)
        }
        Role::Result => {
            ("_backward_Convolution_data", [Role::Image, Role::Weights], OutputOrder::ChannelsLast)
        }
    };
    let (own, window) = (window.clone(), window.clone());
    let kernel = Kernel::new(name, move |Call { inputs, outputs, .. }| match role {
        Role::Image => outputs[0].deconvolve(&inputs[0], &inputs[1], &own, &[]),
        Role::Weights => outputs[0].convolution_weight_gradient(&inputs[0], &inputs[1], &own),
        Role::Result => outputs[0].convolve(&inputs[0], &inputs[1], &own, &[]),
    });
    let kernel = kernel.output_order(order).gradient(move |b| {
        let mut all = [b.head(0); 3];
        (0..2).for_each(|input| all[operands[input] as usize] = b.input(input));
        (0..2).for_each(|input| b.set(input, from_the_others(operands[input], all, &window)));
        Ok(())
    });
    let like = all[role as usize];
    like.backward().run(kernel, &operands.map(|role| all[role as usize]), like.signature())
}

/// From a head that has its channels second.
pub fn bias_gradient(head: Term) -> Term {
    let mut along_channels = Shape::from_elem(1, head.shape().len() - 1);
    along_channels[0] = head.shape()[1];
    head.sum_to(&along_channels).reshape(&along_channels[..1])
}

impl ConvolutionParams {
    fn geometry(&self) -> Result<Geometry> {
        Geometry::new(
            [&self.kernel, &self.stride, &self.dilate, &self.pad],
            self.num_filter,
            self.num_group,
            self.layout,
        )
    }
}

fn convolution_shapes(
    p: &ConvolutionParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let geometry = p.geometry()?;
    if inputs[0].rank().is_none() {
        return Ok(());
    }
    let (mut data, mut out) =
        (geometry.read(&inputs[0], "data")?, geometry.read(&outputs[0], "the output")?);
    for axis in 0..geometry.kernel.len() {
        let (stride, padding, reach) = (
            geometry.window.stride[axis] as i64,
            2 * geometry.window.padding[axis] as i64,
            geometry.reach(axis),
        );
        match (data[2 + axis], out[2 + axis]) {
            (UNKNOWN, extent @ 1..) if stride == 1 => {
                data[2 + axis] = extent.saturating_add(reach - 1 - padding).max(0)
            }
            (UNKNOWN, _) => {}
            (extent, _) => {
                let padded = extent.saturating_add(padding);
                ensure!(
                    reach <= padded,
                    "the kernel covers {reach} elements, but the padded input has {padded}"
                );
                out[2 + axis] = (padded - reach) / stride + 1;
            }
        }
    }
    let batch = if data[0] == UNKNOWN { out[0] } else { data[0] };
    geometry.merge_weights(inputs, [geometry.filters, geometry.per_group(data[1])?])?;
    geometry.merge(&mut inputs[0], [batch, data[1]], data[2..].iter().copied(), "data")?;
    geometry.merge(
        &mut outputs[0],
        [batch, geometry.filters],
        out[2..].iter().copied(),
        "the output",
    )
}

impl DeconvolutionParams {
    fn geometry_for(&self, data: &[usize]) -> Result<Geometry> {
        Ok(self.geometry(&PartialShape::of(data))?.0)
    }

    /// Also gives the output's spatial extents for those of the data.
    fn geometry(&self, data: &PartialShape) -> Result<(Geometry, Dims)> {
        let mut geometry = Geometry::new(
            [&self.kernel, &self.stride, &self.dilate, &self.pad],
            self.num_filter,
            self.num_group,
            self.layout,
        )?;
        let (axes, mut extents) =
            (self.kernel.len(), Dims::from(&geometry.read(data, "data")?[2..]));
        // Old files spell "no target" as zeros.
        let target = if self.target_shape.iter().all(|&extent| extent == 0) {
            &[][..]
        } else {
            &self.target_shape
        };
        let (extra, target) =
            (per_axis("adj", &self.adj, axes, 0)?, per_axis("target_shape", target, axes, 0)?);
        for (axis, extent) in
            extents.iter_mut().enumerate().filter(|(_, extent)| **extent != UNKNOWN)
        {
            let stride = geometry.window.stride[axis];
            let full =
                (*extent - 1).saturating_mul(stride as i64).saturating_add(geometry.reach(axis));
            if target.iter().any(|&extent| extent > 0) {
                *extent = target[axis] as i64;
                ensure!(*extent <= full, "target_shape {} is too large", show(&target));
                geometry.window.padding[axis] = ((full - *extent) as usize).div_ceil(2);
            } else {
                ensure!(
                    extra[axis] < stride,
                    "adj {} must be smaller than the stride",
                    show(&extra)
                );
                *extent = (full - 2 * geometry.window.padding[axis] as i64)
                    .saturating_add(extra[axis] as i64);
            }
            ensure!(*extent > 0, "the padding leaves no output");
        }
        Ok((geometry, extents))
    }
}

fn deconvolution_shapes(
    p: &DeconvolutionParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (geometry, extents) = p.geometry(&inputs[0])?;
    if inputs[0].rank().is_none() {
        return Ok(());
    }
    let data = geometry.read(&inputs[0], "data")?;
    geometry.per_group(data[1])?;
    geometry.merge_weights(inputs, [data[1], geometry.per_group(geometry.filters)?])?;
    geometry.merge(&mut outputs[0], [data[0], geometry.filters], extents.into_iter(), "the output")
}

/// Each output takes one filter's worth of multiplications, about eight to the simple operation.
fn cost(inputs: &[Tensor], outputs: &[Tensor]) -> usize {
    outputs[0].len().saturating_mul(inputs[1].len() / inputs[1].shape()[0].max(1)) / 8
}

fn convolution(op: Op<ConvolutionParams>) -> OpDef {
    op.inputs(&["data", "weight", "bias"])
        .input_count(|p| 3 - usize::from(p.no_bias))
        .shapes(convolution_shapes)
        .types(infer::same_float_type)
        .output_order(OutputOrder::ChannelsLast)
        .lower(|p, site| Some(Primitive::Conv(p.geometry().ok()?.spec(false, site.training))))
        .cost(cost)
        .gradient(|p, b| p.geometry()?.gradient(b, false))
        .compute(|p, call| p.geometry()?.run(call, false))
}

pub fn ops() -> Vec<OpDef> {
    let old_layouts = "{None, 'NCDHW', 'NCHW', 'NDHWC', 'NHWC'},optional, default='None'";
    vec![
        convolution(
            Op::new("Convolution", "Slides filters over data of 1 to 3 spatial dimensions.")
                .aliases(&["_npx_convolution"]),
        ),
        convolution(
            Op::new("Convolution_v1", "The old name of Convolution.")
                .advertise("layout", Some(old_layouts)),
        ),
        Op::<DeconvolutionParams>::new("Deconvolution", "The transpose of a convolution.")
            .aliases(&["_npx_deconvolution"])
            .inputs(&["data", "weight", "bias"])
            .input_count(|p| 3 - usize::from(p.no_bias))
            .shapes(deconvolution_shapes)
            .types(infer::same_float_type)
            .output_order(OutputOrder::ChannelsLast)
            .lower(|p, site| {
                Some(Primitive::Conv(p.geometry_for(site.shape()).ok()?.spec(true, site.training)))
            })
            .cost(cost)
            .gradient(|p, b| p.geometry_for(&b.input(0).shape())?.gradient(b, true))
            .compute(|p, call| p.geometry_for(call.inputs[0].shape())?.run(call, true)),
    ]
}
