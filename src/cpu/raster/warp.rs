//! Affine transforms.

use super::colour::to_byte;
use super::{Interpolation, Raster};
use crate::base::Result;
use crate::base::room::CollectLarge;
use crate::formats::image_file::Image;

/// Coordinates are added up in these parts of a pixel, and then rounded to `STEPS`.
const FINE: i64 = 1024;
const STEPS: i64 = 32;

/// Moves the pixel at `(x, y)` to `matrix * (x, y, 1)` in an image of `size`, on a ground of `fill`.
/// The image has at most four channels.
pub fn warp(
    image: Raster<u8>,
    matrix: [[f32; 3]; 2],
    [height, width]: [usize; 2],
    how: Interpolation,
    fill: &[u8],
) -> Result<Image> {
    let [[a, b, c], [d, e, f]] = matrix.map(|row| row.map(f64::from));
    let scale = Some(1.0 / (a * e - b * d)).filter(|scale| scale.is_finite()).unwrap_or(0.0);
    let inverse =
        [[e, -b, b * f - e * c], [-d, a, d * c - a * f]].map(|row| row.map(|x| x * scale));
    let fine = |value: f64| i64::from((value * FINE as f64).round_ties_even() as i32);
    let half = if how == Interpolation::Nearest { FINE / 2 } else { FINE / STEPS / 2 };
    let weights: Vec<_> = (0..STEPS).map(|step| how.weights(step as f32 / STEPS as f32)).collect();

    let (channels, taps) = (image.channels, how.taps());
    let mut result = Image::black(height, width, channels)?;
    let along_row = (0..width).map(|x| inverse.map(|row| fine(row[0] * x as f64))).collect_large();
    for (y, out) in result.bytes.chunks_exact_mut(width * channels).enumerate() {
        let row_start = inverse.map(|row| fine(row[1] * y as f64 + row[2]) + half);
        for (out, along) in out.chunks_exact_mut(channels).zip(&along_row) {
            let [(left, across), (top, down)] = [0, 1].map(|axis| {
                let point = row_start[axis] + along[axis];
                let step = (point.rem_euclid(FINE) / (FINE / STEPS)) as usize;
                (point.div_euclid(FINE) - how.lead(), &weights[step][..taps])
            });
            let mut sums = [0.0; 4];
            for (y, y_weight) in (top..).zip(down) {
                let row = (0..image.height as i64).contains(&y).then(|| image.row(y as usize));
                for (x, x_weight) in (left..).zip(across) {
                    let row = row.filter(|_| (0..image.width as i64).contains(&x));
                    let pixel = row.map_or(fill, |row| &row[x as usize * channels..][..channels]);
                    for (sum, &value) in sums.iter_mut().zip(pixel) {
                        *sum += f32::from(value) * y_weight * x_weight;
                    }
                }
            }
            // OpenCV's fixed point rounds halves up.
            out.iter_mut().zip(sums).for_each(|(value, sum)| *value = to_byte(sum + 1e-4));
        }
    }
    Ok(result)
}
