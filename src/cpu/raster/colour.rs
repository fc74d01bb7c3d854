//! Colour spaces. Red, green and blue run from 0 to 255.

/// The nearest byte, with ties going to the even one.
#[inline]
pub fn to_byte(value: f32) -> u8 {
    // Adding 2^23 leaves the rounded value in the low bits, without a call to the maths library.
    (value.clamp(0.0, 255.0) + 8_388_608.0).to_bits() as u8
}

/// Hue in degrees, then lightness and saturation from 0 to 1.
pub fn to_hls(rgb: [f32; 3]) -> [f32; 3] {
    let [red, green, blue] = rgb.map(|value| value / 255.0);
    let (high, low) = (red.max(green).max(blue), red.min(green).min(blue));
    let (chroma, lightness) = (high - low, (high + low) / 2.0);
    if chroma <= f32::EPSILON {
        return [0.0, lightness, 0.0];
    }
    let (base, lean) = match high {
        _ if high == red => (if green < blue { 360.0 } else { 0.0 }, green - blue),
        _ if high == green => (120.0, blue - red),
        _ => (240.0, red - green),
    };
    let widest = if lightness < 0.5 { high + low } else { 2.0 - high - low };
    [base + lean * (60.0 / chroma), lightness, chroma / widest]
}

/// The hue may be any angle.
pub fn from_hls([hue, lightness, saturation]: [f32; 3]) -> [f32; 3] {
    let reach = saturation * lightness.min(1.0 - lightness);
    [0.0, 240.0, 120.0].map(|offset: f32| {
        let hour = (hue + offset).rem_euclid(360.0) / 30.0;
        255.0 * (lightness - reach * (hour - 3.0).min(9.0 - hour).clamp(-1.0, 1.0))
    })
}

/// What to add to each channel for these amounts of the principal components of ImageNet's colours,
/// as in AlexNet's lighting noise.
pub fn lighting(amounts: [f32; 3]) -> [f32; 3] {
    const EIGENVALUES: [f32; 3] = [55.46, 4.794, 1.148];
    const EIGENVECTORS: [[f32; 3]; 3] =
        [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]];
    EIGENVECTORS.map(|row| (0..3).map(|i| EIGENVALUES[i] * row[i] * amounts[i]).sum())
}
