//! The interpolation modes, and the weights that each gives to neighbouring pixels.

use crate::base::{Result, bail};
use std::f64::consts::PI;

pub const MAX_TAPS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interpolation {
    Nearest,
    Linear,
    Cubic,
    Area,
    Lanczos,
}

impl Interpolation {
    /// In the order of OpenCV's codes.
    pub const ALL: [Self; 5] =
        [Self::Nearest, Self::Linear, Self::Cubic, Self::Area, Self::Lanczos];

    pub fn from_code(code: i32) -> Result<Self> {
        match code {
            0..5 => Ok(Self::ALL[code as usize]),
            // OpenCV's bilinear mode that rounds alike on every machine, as ours always does.
            5 => Ok(Self::Linear),
            _ => bail!(
                "the interpolation method {code} is not 0 (nearest), 1 (bilinear), 2 (bicubic), \
                 3 (area) or 4 (Lanczos)"
            ),
        }
    }

    pub(super) fn taps(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear | Self::Area => 2,
            Self::Cubic => 4,
            Self::Lanczos => MAX_TAPS,
        }
    }

    /// How far the first tap lies before the pixel at or before the sampled point.
    pub(super) fn lead(self) -> i64 {
        (self.taps() as i64 - 1) / 2
    }

    /// The weights for a point that is `fraction` of the way from one pixel to the next.
    pub(super) fn weights(self, fraction: f32) -> [f32; MAX_TAPS] {
        let mut weights = [0.0; MAX_TAPS];
        match self {
            Self::Nearest => weights[0] = 1.0,
            Self::Linear | Self::Area => weights[..2].copy_from_slice(&[1.0 - fraction, fraction]),
            Self::Cubic => {
                // Keys' kernel.
                const A: f32 = -0.75;
                let near = |x: f32| ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0;
                let far = |x: f32| ((A * x - 5.0 * A) * x + 8.0 * A) * x - 4.0 * A;
                let [a, b, c] = [far(fraction + 1.0), near(fraction), near(1.0 - fraction)];
                weights[..4].copy_from_slice(&[a, b, c, 1.0 - a - b - c]);
            }
            Self::Lanczos => {
                let sinc = |x: f64| if x.abs() < 1e-7 { 1.0 } else { (PI * x).sin() / (PI * x) };
                let distance = |tap: usize| f64::from(fraction) + 3.0 - tap as f64;
                let raw: [f64; MAX_TAPS] =
                    std::array::from_fn(|tap| sinc(distance(tap)) * sinc(distance(tap) / 4.0));
                let total: f64 = raw.iter().sum();
                weights = raw.map(|weight| (weight / total) as f32);
            }
        }
        weights
    }
}
