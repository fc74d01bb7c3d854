//! The `box_*` operators as a few primitives each, for a device whose memory their loops cannot reach.

use super::box_ops::{DecodeParams, NmsParams};
use super::geometry::Format;
use super::suppression::limit_of;
use crate::ops::index::{Selection, TakeMode};
use crate::ops::prelude::*;
use crate::tensor::Symbol;
use std::array::from_fn;

const ROWS: Selection = Selection::Slices(0, TakeMode::Clip);

/// So many neighbouring columns of the last axis.
fn columns<const N: usize>(records: &Tensor, start: usize) -> [Tensor; N] {
    from_fn(|column| records.select(records.rank() - 1, start + column))
}

/// As `Format::convert`.
fn convert(from: Format, to: Format, numbers: [Symbol; 4]) -> [Symbol; 4] {
    let [a, b, c, d] = numbers;
    match to {
        _ if from == to => numbers,
        Format::Center => [(a + c) * 0.5, (b + d) * 0.5, c - a, d - b],
        Format::Corner => [a - c * 0.5, b - d * 0.5, a + c * 0.5, b + d * 0.5],
    }
}

fn halves(all: [Symbol; 8]) -> [[Symbol; 4]; 2] {
    [0, 4].map(|start| from_fn(|i| all[start + i]))
}

fn both(first: &[Tensor; 4], second: &[Tensor; 4]) -> [Tensor; 8] {
    from_fn(|i| [first, second][i / 4][i % 4].clone())
}

fn area([left, top, right, bottom]: [Symbol; 4]) -> Symbol {
    (right - left).map(Unary::Relu) * (bottom - top).map(Unary::Relu)
}

pub fn iou(format: Format, call: &Call) -> Result<()> {
    let [lhs, rhs] = [0, 1].map(|side| call.inputs[side].len() / 4);
    let (left, right) = (call.inputs[0].reshape(&[lhs, 1, 4])?, call.inputs[1].reshape(&[rhs, 4])?);
    let (out, inputs) =
        (call.outputs[0].reshape(&[lhs, rhs])?, both(&columns(&left, 0), &columns(&right, 0)));
    Tensor::compose([&out], inputs.each_ref(), out.dtype().compute_type(), |all| {
        let [a, b] = halves(all).map(|numbers| convert(format, Format::Corner, numbers));
        let shared = area(from_fn(|i| {
            a[i].zip(if i < 2 { Binary::Maximum } else { Binary::Minimum }, b[i])
        }));
        [shared.choose(shared / (area(a) + area(b) - shared), 0.0)]
    })
}

pub fn decode(p: &DecodeParams, call: &Call) -> Result<()> {
    let (out, inputs) = (
        columns::<4>(&call.outputs[0], 0),
        both(&columns(&call.inputs[0], 0), &columns(&call.inputs[1], 0)),
    );
    let (factors, limit) =
        ([p.std0, p.std1, p.std2, p.std3], if p.clip > 0.0 { p.clip } else { f32::INFINITY });
    Tensor::compose(out.each_ref(), inputs.each_ref(), out[0].dtype().compute_type(), |all| {
        let [offsets, anchor] = halves(all);
        let [x, y, width, height] = convert(p.format, Format::Center, anchor);
        let [dx, dy, dw, dh] = from_fn(|i| offsets[i] * f64::from(factors[i]));
        let [wider, higher] =
            [dw, dh].map(|log| log.zip(Binary::Minimum, f64::from(limit)).map(Unary::Exp));
        convert(
            Format::Center,
            Format::Corner,
            [x + dx * width, y + dy * height, wider * width, higher * height],
        )
    })
}

/// The first output. Returns false, for the loop to name it, if a match is no reference box.
pub fn encode(call: &Call) -> Result<bool> {
    let [samples, matches, anchors, references, means, deviations] = call.inputs else {
        unreachable!()
    };
    let (out, &[batch, count, _]) = (&call.outputs[0], references.shape()) else { unreachable!() };
    let (dtype, rows) = (out.dtype().compute_type(), out.scratch(samples.shape(), DType::I64)?);
    let inputs = [samples, matches, &out.counting(batch)?.insert_axis(1)];
    Tensor::compose([&rows], inputs, DType::F64, |[sample, matched, image]| {
        let row = matched
            .is_between(-1.0, count as f64)
            .choose(image * count as f64 + matched.map(Unary::Trunc), -1.0);
        [sample.zip(Binary::Greater, 0.5).choose(row, 0.0)]
    })?;
    if count == 0 || !rows.all(|row| row.zip(Binary::GreaterEqual, 0.0))? {
        return Ok(false);
    }
    let (targets, offsets) =
        (out.scratch(out.shape(), out.dtype())?, out.scratch(out.shape(), dtype)?);
    ROWS.gather(&targets, &references.reshape(&[batch * count, 4])?, &rows)?;
    let inputs = both(&columns(anchors, 0), &columns(&targets, 0));
    Tensor::compose(columns::<4>(&offsets, 0).each_ref(), inputs.each_ref(), dtype, |all| {
        let [from, to] =
            halves(all).map(|corners| convert(Format::Corner, Format::Center, corners));
        from_fn(|i| {
            if i < 2 { (to[i] - from[i]) / from[i + 2] } else { (to[i] / from[i]).map(Unary::Log) }
        })
    })?;
    Tensor::compose(
        [out],
        [&offsets, means, deviations, &samples.insert_axis(2)],
        dtype,
        |[offset, mean, deviation, sample]| {
            [sample.zip(Binary::Greater, 0.5).choose((offset - mean) / deviation, 0.0)]
        },
    )?;
    Ok(true)
}

/// What `Tensor::suppress` takes, from `[images, rows, columns]`.
fn ranked(p: &NmsParams, records: &Tensor) -> Result<[Tensor; 3]> {
    let (dtype, &[images, rows, width]) = (records.dtype().compute_type(), records.shape()) else {
        unreachable!()
    };
    let (count, lowest) = (limit_of(p.topk).min(rows), f64::NEG_INFINITY);
    let score_and_class =
        |all: &Tensor| [p.score_index, p.id_index.max(0)].map(|at| all.select(2, at as usize));
    let keys = records.scratch(&[images, rows], dtype)?;
    Tensor::compose([&keys], score_and_class(records).each_ref(), dtype, |[score, class]| {
        let key = score.zip(Binary::Greater, f64::from(p.valid_thresh)).choose(score, lowest);
        [if p.id_index < 0 {
            key
        } else {
            class.zip(Binary::Equal, f64::from(p.background_id)).choose(lowest, key)
        }]
    })?;
    let numbers = records.scratch(&[images, count], DType::I64)?;
    let inputs = [&keys.order(count, false)?, &records.counting(images)?.insert_axis(1)];
    Tensor::compose([&numbers], inputs, DType::I64, |[row, image]| [image * rows as f64 + row])?;
    let (best, best_keys) = (
        records.scratch(&[images, count, width], records.dtype())?,
        keys.scratch(&[images, count], dtype)?,
    );
    ROWS.gather(&best, &records.reshape(&[images * rows, width])?, &numbers)?;
    ROWS.gather(&best_keys, &keys.reshape(&[images * rows])?, &numbers)?;

    let (boxes, counts) = (
        records.scratch(&[images, count, 5], dtype)?,
        records.scratch(&[images, count], DType::Bool)?,
    );
    let ([a, b, c, d], [_, class]) =
        (columns(&best, p.coord_start as usize), score_and_class(&best));
    let [left, top, right, bottom, kind] = &columns(&boxes, 0);
    let inputs = [&a, &b, &c, &d, &class, &best_keys];
    Tensor::compose(
        [left, top, right, bottom, kind, &counts],
        inputs,
        dtype,
        |[a, b, c, d, class, key]| {
            let [left, top, right, bottom] = convert(p.in_format, Format::Corner, [a, b, c, d]);
            let kind = if p.id_index < 0 || p.force_suppress {
                class.number(0.0)
            } else {
                class.map(Unary::Trunc)
            };
            [left, top, right, bottom, kind, key.zip(Binary::Greater, lowest)]
        },
    )?;
    Ok([boxes, numbers, counts])
}

pub fn nms(p: &NmsParams, call: &Call) -> Result<()> {
    let (data, out) = (&call.inputs[0], &call.outputs[0]);
    let (rows, width) = (data.shape()[data.rank() - 2], data.shape()[data.rank() - 1]);
    let (all, dtype) = (data.len() / width, data.dtype().compute_type());
    let sources = data.counting(all)?.reshape(&[all / rows, rows])?;
    if p.topk != 0 {
        let rank = || ranked(p, &data.reshape(&[all / rows, rows, width])?);
        sources
            .suppress(p.overlap_thresh, rank)
            .ok_or_else(|| error!(Internal: "the device cannot suppress boxes"))??;
    }
    let (sources, kept) = (sources.reshape(&[all, 1])?, data.scratch(&[all, width], data.dtype())?);
    ROWS.gather(&kept, &data.reshape(&[all, width])?, &sources)?;
    if p.in_format != p.out_format {
        let numbers = columns::<4>(&kept, p.coord_start as usize);
        Tensor::compose(numbers.each_ref(), numbers.each_ref(), dtype, |all| {
            convert(p.in_format, p.out_format, all)
        })?;
    }
    Tensor::compose(
        [&out.reshape(&[all, width])?],
        [&kept, &sources],
        dtype,
        |[value, source]| [source.zip(Binary::Lesser, 0.0).choose(-1.0, value)],
    )?;
    call.outputs.get(1).map_or(Ok(()), |out| out.reshape(&[all, 1])?.assign(&sources))
}
