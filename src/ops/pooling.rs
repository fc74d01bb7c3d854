//! Pooling layers.

use super::prelude::*;
use crate::tensor::pool::{Pool, Windows};

choices! {
    pub enum PoolType { Avg = "avg", Lp = "lp", Max = "max", Sum = "sum" }
}

choices! {
    pub enum Convention { Full = "full", Same = "same", Valid = "valid" }
}

choices! {
    pub enum DataLayout {
        Ncdhw = "NCDHW", Nchw = "NCHW", Ncw = "NCW", Ndhwc = "NDHWC", Nhwc = "NHWC", Nwc = "NWC",
    }
}

params! {
    pub struct PoolingParams {
        /// The size of a window on each spatial axis.
        kernel: Tuple = "[]",
        /// How a window becomes one number.
        pool_type: PoolType = "max",
        /// Use one window that covers everything, whatever kernel, stride and pad say.
        global_pool: bool = "0",
        /// Has no effect.
        cudnn_off: bool = "0",
        /// Whether the number of windows is rounded down (valid) or up (full), or is the extent
        /// divided by the stride (same, for one spatial axis).
        pooling_convention: Convention = "valid",
        /// The step between windows. It is 1 if left out.
        stride: Tuple = "[]",
        /// The padding on both sides of each spatial axis. It is 0 if left out.
        pad: Tuple = "[]",
        /// The power, for lp: 1, 2 or 3.
        p_value: Option<i32> = "None",
        /// Whether an average divides by the padding in its window too. It does if left out.
        count_include_pad: Option<bool> = "None",
        /// The order of the axes. The channels come second if it is left out.
        layout: Option<DataLayout> = "None",
    }
}

choices! {
    enum OldPoolType { Avg = "avg", Max = "max", Sum = "sum" }
}

choices! {
    enum OldConvention { Full = "full", Valid = "valid" }
}

params! {
    struct OldPoolingParams {
        /// The height and width of a window.
        kernel: Tuple = "[]",
        /// How a window becomes one number.
        pool_type: OldPoolType = "max",
        /// Use one window that covers everything, whatever kernel, stride and pad say.
        global_pool: bool = "0",
        /// Whether the number of windows is rounded down (valid) or up (full).
        pooling_convention: OldConvention = "valid",
        /// The step between windows. It is 1 if left out.
        stride: Tuple = "[]",
        /// The zeros on both sides of each spatial axis. There are none if it is left out.
        pad: Tuple = "[]",
    }
}

params! {
    struct AdaptiveParams {
        /// The height and width of the result, or one number for both. They are 1 if left out.
        output_size: Tuple = "[]",
    }
}

/// Keeps all arithmetic on window positions far from overflow.
const MAX_SETTING: i64 = i32::MAX as i64;

impl PoolingParams {
    fn has_channels_last(&self) -> bool {
        matches!(self.layout, Some(DataLayout::Nwc | DataLayout::Nhwc | DataLayout::Ndhwc))
    }

    /// The size, stride and padding on one spatial axis.
    fn settings(&self, axis: usize) -> [i64; 3] {
        let at = |tuple: &Tuple, default| tuple.get(axis).copied().unwrap_or(default);
        [at(&self.kernel, 1), at(&self.stride, 1), at(&self.pad, 0)]
    }

    fn check(&self) -> Result<()> {
        if self.pool_type == PoolType::Lp {
            ensure!(matches!(self.p_value, Some(1..=3)), "lp pooling needs a p_value of 1, 2 or 3");
        }
        if self.global_pool {
            return Ok(());
        }
        let axes = self.kernel.len();
        ensure!((1..=3).contains(&axes), "the kernel must have 1 to 3 dimensions, not {axes}");
        let settings =
            [("kernel", &self.kernel, 1), ("stride", &self.stride, 1), ("pad", &self.pad, 0)];
        for (name, tuple, least) in settings {
            ensure!(tuple.is_empty() || tuple.len() >= axes, "{name} must have {axes} dimensions");
            let in_range = tuple.iter().all(|value| (least..=MAX_SETTING).contains(value));
            ensure!(in_range, "{name} must be from {least} to {MAX_SETTING}, not {}", show(tuple));
        }
        if self.pooling_convention == Convention::Same {
            ensure!(axes == 1, "the convention 'same' is only for one spatial axis");
            ensure!(self.pad.iter().all(|&pad| pad == 0), "the convention 'same' takes no pad");
        }
        Ok(())
    }

    fn out_extent(&self, axis: usize, extent: i64) -> Result<i64> {
        if self.global_pool {
            return Ok(1);
        }
        if extent == UNKNOWN {
            return Ok(UNKNOWN);
        }
        let [size, stride, pad] = self.settings(axis);
        let padded = extent.saturating_add(2 * pad);
        ensure!(size <= padded, "kernel size ({size}) exceeds input ({extent} padded to {padded})");
        let rounded_up = |length: i64| (length as u64).div_ceil(stride as u64) as i64;
        Ok(match self.pooling_convention {
            Convention::Valid => 1 + (padded - size) / stride,
            Convention::Full => 1 + rounded_up(padded - size),
            Convention::Same => rounded_up(extent),
        })
    }

    fn windows(&self, spatial_axes: usize) -> Vec<Windows> {
        let counts_padding = self.count_include_pad.unwrap_or(true);
        let windows = |axis| {
            let [size, stride, pad] = self.settings(axis).map(|value| value as usize);
            // The one adaptive window is the whole axis.
            if self.global_pool {
                Windows::Adaptive
            } else {
                Windows::Sliding { size, stride, pad, counts_padding }
            }
        };
        (0..spatial_axes).map(windows).collect()
    }
}

fn pooling_shapes(
    p: &PoolingParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    p.check()?;
    let Some(mut dims) = inputs[0].dims() else { return Ok(()) };
    let rank = dims.len();
    ensure!(
        (3..=5).contains(&rank),
        "data must have 3 to 5 dimensions, but has shape {}",
        inputs[0]
    );
    if !p.global_pool {
        infer::with_rank(&inputs[0], p.kernel.len() + 2, "data")?;
        let layout_rank = p.layout.map_or(rank, |layout| match layout {
            DataLayout::Ncw | DataLayout::Nwc => 3,
            DataLayout::Nchw | DataLayout::Nhwc => 4,
            DataLayout::Ncdhw | DataLayout::Ndhwc => 5,
        });
        ensure!(
            layout_rank == rank,
            "the layout has {layout_rank} dimensions, but data has {rank}"
        );
    }
    let spatial = if p.has_channels_last() { 1..rank - 1 } else { 2..rank };
    for (axis, extent) in dims[spatial].iter_mut().enumerate() {
        *extent = p.out_extent(axis, *extent)?;
    }
    outputs[0].merge(&dims)
}

fn pooling(p: &PoolingParams, call: &Call) -> Result<()> {
    let [out, x] = [&call.outputs[0], &call.inputs[0]].map(|all| {
        if p.has_channels_last() { all.move_axis(all.rank() - 1, 1) } else { all.clone() }
    });
    let windows = p.windows(x.rank() - 2);
    match (p.pool_type, p.p_value) {
        (PoolType::Max, _) => out.pool(Pool::Max, &windows, &x),
        (PoolType::Avg, _) => out.pool(Pool::Mean, &windows, &x),
        (PoolType::Lp, Some(power @ (2 | 3))) => {
            let dtype = x.dtype().compute_type();
            let (powers, sums) = (x.scratch(x.shape(), dtype)?, x.scratch(out.shape(), dtype)?);
            powers.map(Unary::Square, &x)?;
            if power == 3 {
                powers.zip(Binary::Mul, &powers, &x)?;
            }
            sums.pool(Pool::Sum, &windows, &powers)?;
            out.map(if power == 2 { Unary::Sqrt } else { Unary::Cbrt }, &sums)
        }
        (PoolType::Sum | PoolType::Lp, _) => out.pool(Pool::Sum, &windows, &x),
    }
}

/// The gradient of the data, of signature `x`, with the channels of all terms on `channel_axis`.
/// `operands` are the head and, for a maximum, the data and the result.
fn spread<'a>(
    b: &'a Backward,
    pool: Pool,
    windows: Vec<Windows>,
    channel_axis: usize,
    x: Signature,
    operands: &[Term<'a>],
) -> Term<'a> {
    let (head, first) = (operands[0], if channel_axis == 1 { 2 } else { 1 });
    let extents = &x.shape[first..][..windows.len()];
    let is_whole = |(windows, &extent): (&Windows, &usize)| match *windows {
        Windows::Adaptive => true,
        Windows::Sliding { size, pad, .. } => (size, pad) == (extent, 0),
    };
    let has_one_window = head.shape()[first..][..windows.len()].iter().all(|&count| count == 1);
    // As a view, it joins the formula that reads it.
    if pool == Pool::Mean && has_one_window && windows.iter().zip(extents).all(is_whole) {
        let size: f64 = extents.iter().map(|&extent| extent as f64).product();
        return (head.widened() / size).cast(x.dtype).broadcast_to(&x.shape);
    }
    let own = windows.clone();
    let spread_out = move |out: &Tensor, inputs: &[Tensor]| {
        let [out, head] = [out, &inputs[0]].map(|all| all.move_axis(channel_axis, 1));
        let forward =
            (pool == Pool::Max).then(|| [1, 2].map(|i| inputs[i].move_axis(channel_axis, 1)));
        out.pool_gradient(pool, &own, &head, forward.as_ref().map(|both| both.each_ref()))
    };
    let collect = move |out: &Tensor, inputs: &[Tensor]| {
        let (out, all) =
            (out.move_axis(channel_axis, 1), |i: usize| inputs[i].move_axis(channel_axis, 1));
        match pool {
            Pool::Max => at_maxima(&out, &windows, &all(0), [&all(1), &all(2)]),
            _ => out.pool(pool, &windows, &all(0)),
        }
    };
    let transpose = spread_out.clone();
    let kernel =
        Kernel::new("_backward_Pooling", move |call| spread_out(&call.outputs[0], call.inputs));
    let kernel = kernel.gradient(move |b| {
        let forward: Vec<_> = (1..b.input_count()).map(|input| b.input(input)).collect();
        b.set(
            0,
            b.head(0).linear(
                "_backward_Pooling",
                &forward,
                &b.input(0).shape(),
                collect.clone(),
                transpose.clone(),
            ),
        );
        Ok(())
    });
    b.run(kernel.output_order(OutputOrder::LikeInputs), operands, x)
}

/// From each window, the element of `values` at the place of the maximum of `forward`'s input. It takes
/// the windows in sets that do not overlap, and has the gradient's own kernel mark those places.
fn at_maxima(
    out: &Tensor,
    windows: &[Windows],
    values: &Tensor,
    forward: [&Tensor; 2],
) -> Result<()> {
    let spacing = |(windows, &count): (&Windows, &usize)| match *windows {
        Windows::Sliding { size, stride, .. } => size.div_ceil(stride).min(count),
        Windows::Adaptive => count,
    };
    let spacings: Shape = windows.iter().zip(&out.shape()[2..]).map(spacing).collect();
    let (sums, marks) =
        (out.scratch(out.shape(), out.dtype())?, out.scratch(values.shape(), out.dtype())?);
    for set in 0..spacings.iter().product() {
        let members = |all: &Tensor| {
            let (mut layout, mut rest) = (all.layout().clone(), set);
            for (axis, &spacing) in (2..).zip(&spacings) {
                let first = rest % spacing;
                layout = layout.slice(
                    axis,
                    first,
                    (layout.shape[axis] - first).div_ceil(spacing),
                    spacing as isize,
                );
                rest /= spacing;
            }
            all.with_layout(layout)
        };
        sums.fill(0.0).and_then(|()| members(&sums).fill(1.0))?;
        marks.pool_gradient(Pool::Max, windows, &sums, Some(forward))?;
        marks.zip(Binary::WherePositive, values, &marks)?;
        sums.pool(Pool::Sum, windows, &marks)?;
        members(out).assign(&members(&sums))?;
    }
    Ok(())
}

fn pooling_gradient<'a>(p: &PoolingParams, b: &'a Backward) -> Result<()> {
    let (head, x, y) = (b.head(0), b.input(0), b.output(0));
    let shape = x.shape();
    let channel_axis = if p.has_channels_last() { shape.len() - 1 } else { 1 };
    let spread = |pool, operands: &[Term<'a>]| {
        spread(b, pool, p.windows(shape.len() - 2), channel_axis, x.signature(), operands)
    };
    let gradient = match (p.pool_type, p.p_value) {
        (PoolType::Max, _) => spread(Pool::Max, &[head, x, y]),
        (PoolType::Avg, _) => spread(Pool::Mean, &[head]),
        (PoolType::Lp, Some(power @ (2 | 3))) => {
            let [head, x, y] = [head, x, y].map(|term| term.cast(term.dtype().compute_type()));
            let [x, y] = [x, y].map(|term| if power == 3 { term.map(Unary::Square) } else { term });
            let head = (head / y).where_positive(y);
            let windows = p.windows(shape.len() - 2);
            x * self::spread(b, Pool::Sum, windows, channel_axis, x.signature(), &[head])
        }
        (PoolType::Sum | PoolType::Lp, _) => spread(Pool::Sum, &[head]),
    };
    b.set(0, gradient);
    Ok(())
}

impl OldPoolingParams {
    /// The same windows, as a sum.
    fn modern(&self) -> PoolingParams {
        PoolingParams {
            kernel: self.kernel.clone(),
            pool_type: PoolType::Sum,
            global_pool: self.global_pool,
            cudnn_off: false,
            pooling_convention: match self.pooling_convention {
                OldConvention::Full => Convention::Full,
                OldConvention::Valid => Convention::Valid,
            },
            stride: self.stride.clone(),
            pad: self.pad.clone(),
            p_value: None,
            count_include_pad: None,
            layout: None,
        }
    }
}

/// The padding is real zeros, which a maximum sees, and an average always divides by the kernel.
fn old_pooling(p: &OldPoolingParams, call: &Call) -> Result<()> {
    let (out, x) = (&call.outputs[0], &call.inputs[0]);
    let mut windows = p.modern().windows(x.rank() - 2);
    match p.pool_type {
        OldPoolType::Sum => out.pool(Pool::Sum, &windows, x),
        OldPoolType::Avg if p.global_pool => out.pool(Pool::Mean, &windows, x),
        OldPoolType::Avg => {
            let sums = x.scratch(out.shape(), x.dtype().compute_type())?;
            sums.pool(Pool::Sum, &windows, x)?;
            let size: f64 = p.kernel.iter().map(|&size| size as f64).product();
            out.zip(Binary::Div, &sums, &sums.constant(size)?)
        }
        OldPoolType::Max => {
            let mut padded = x.clone();
            for (axis, windows) in (2..).zip(&mut windows) {
                if let Windows::Sliding { pad: pad @ 1.., .. } = windows {
                    padded = with_zeros_around(&padded, axis, std::mem::take(pad))?;
                }
            }
            out.pool(Pool::Max, &windows, &padded)
        }
    }
}

fn old_pooling_gradient(p: &OldPoolingParams, b: &Backward) -> Result<()> {
    let (head, mut x) = (b.head(0), b.input(0));
    let shape = x.shape();
    let mut windows = p.modern().windows(shape.len() - 2);
    if p.pool_type != OldPoolType::Max {
        let size: f64 = match p.pool_type {
            OldPoolType::Sum => 1.0,
            _ if p.global_pool => shape[2..].iter().map(|&extent| extent as f64).product(),
            _ => p.kernel.iter().map(|&size| size as f64).product(),
        };
        b.set(0, spread(b, Pool::Sum, windows, 1, x.signature(), &[head / size]));
        return Ok(());
    }
    let mut pads = Vec::new();
    for (axis, windows) in (2..).zip(&mut windows) {
        if let Windows::Sliding { pad: pad @ 1.., .. } = windows {
            x = x.unslice(axis, *pad, shape[axis] + 2 * *pad, 1);
            pads.push((axis, std::mem::take(pad)));
        }
    }
    let padded = spread(b, Pool::Max, windows, 1, x.signature(), &[head, x, b.output(0)]);
    b.set(
        0,
        pads.into_iter().fold(padded, |all, (axis, pad)| all.slice(axis, pad, shape[axis], 1)),
    );
    Ok(())
}

fn with_zeros_around(x: &Tensor, axis: usize, pad: usize) -> Result<Tensor> {
    let mut shape = Shape::from(x.shape());
    shape[axis] += 2 * pad;
    let padded = x.scratch(&shape, x.dtype())?;
    padded.fill(0.0)?;
    padded.narrow(axis, pad, x.shape()[axis]).assign(x)?;
    Ok(padded)
}

fn adaptive_shapes(
    p: &AdaptiveParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [height, width] = match *p.output_size {
        [] => [1, 1],
        [both] => [both, both],
        [height, width] => [height, width],
        _ => bail!("output_size must have at most 2 dimensions, not {}", show(&p.output_size)),
    };
    let in_range = [height, width].iter().all(|extent| (1..=MAX_SETTING).contains(extent));
    ensure!(in_range, "output_size must be from 1 to {MAX_SETTING}, not {}", show(&p.output_size));
    if inputs[0].rank().is_none() {
        return Ok(());
    }
    let dims = infer::with_rank(&inputs[0], 4, "data")?;
    outputs[0].merge(&[dims[0], dims[1], height, width])
}

/// Overlapping windows read an element several times.
fn pooling_cost(inputs: &[Tensor], _: &[Tensor]) -> usize {
    inputs[0].len().saturating_mul(2)
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<PoolingParams>::new("Pooling", "Reduces windows that slide over the spatial axes.")
            .aliases(&["_npx_pooling"])
            .inputs(&["data"])
            .output_order(OutputOrder::LikeInputs)
            .lower(|_, _| Some(Primitive::Pool))
            .shapes(pooling_shapes)
            .types(infer::same_float_type)
            .cost(pooling_cost)
            .gradient(pooling_gradient)
            .compute(pooling),
        Op::<OldPoolingParams>::new("Pooling_v1", "An older Pooling, whose padding is zeros.")
            .inputs(&["data"])
            .output_order(OutputOrder::LikeInputs)
            .lower(|_, _| Some(Primitive::Pool))
            .shapes(|p, inputs, outputs| {
                ensure!(inputs[0].rank() != Some(3), "data must have 4 or 5 dimensions");
                pooling_shapes(&p.modern(), inputs, outputs)
            })
            .types(infer::same_float_type)
            .cost(pooling_cost)
            .gradient(old_pooling_gradient)
            .compute(old_pooling),
        Op::<AdaptiveParams>::new(
            "_contrib_AdaptiveAvgPooling2D",
            "Averages windows that are chosen to give a result of the wanted size.",
        )
        .output_order(OutputOrder::LikeInputs)
        .lower(|_, _| Some(Primitive::Pool))
        .shapes(adaptive_shapes)
        .types(infer::same_float_type)
        .gradient(|_, b| {
            let (windows, x) = (vec![Windows::Adaptive; 2], b.input(0).signature());
            b.set(0, spread(b, Pool::Mean, windows, 1, x, &[b.head(0)]));
            Ok(())
        })
        .compute(|_, call| {
            call.outputs[0].pool(Pool::Mean, &[Windows::Adaptive; 2], &call.inputs[0])
        }),
    ]
}
