//! How each type of parameter is spelled in text.
//!
//! | Rust | The original's name |
//! |---|---|
//! | `i32`, `i64`, `u32`, `u64` | `int`, `long`, `int (non-negative)`, `long (non-negative)` |
//! | `f32`, `f64`, `bool`, `String` | `float`, `double`, `boolean`, `string` |
//! | `Tuple`, `Option<Tuple>` | `Shape(tuple)`, `Shape or None` |
//! | `Vec<T>` | `tuple of <T>` |
//! | `Vec<Option<i64>>` | `Shape(tuple)` whose elements may be `None` |
//! | `DTypeIn<SET>`, `choices!` | a list in braces |

use super::DType;
use super::params::ParamType;
use super::shape::Dims;
use std::ops::Deref;
use std::str::FromStr;

/// Strips the wrapper with which NumPy 2 prints its scalars: `np.int64(2)`.
fn bare(text: &str) -> &str {
    let text = text.trim();
    let inner = || Some(text.strip_prefix("np.")?.strip_suffix(')')?.split_once('(')?.1);
    inner().unwrap_or(text)
}

/// Python 2 wrote a suffix on long integers.
fn parse_integer<T: FromStr>(text: &str) -> Option<T> {
    let text = bare(text);
    text.strip_suffix('L').unwrap_or(text).parse().ok()
}

macro_rules! integer {
    ($type:ty, $name:literal, $quoted:literal) => {
        impl ParamType for $type {
            const QUOTED: bool = $quoted;

            fn type_name() -> String {
                $name.into()
            }

            fn parse(text: &str) -> Option<Self> {
                parse_integer(text)
            }
        }
    };
}

integer!(i32, "int", true);
integer!(i64, "long", false);
integer!(u32, "int (non-negative)", false);

impl ParamType for u64 {
    fn type_name() -> String {
        "long (non-negative)".into()
    }

    /// These are all limits, such as `workspace`. As in C, -1 is the largest.
    fn parse(text: &str) -> Option<Self> {
        parse_integer(text).or_else(|| parse_integer(text).map(i64::cast_unsigned))
    }
}

impl ParamType for f64 {
    fn type_name() -> String {
        "double".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let text = bare(text);
        text.parse().ok().or_else(|| text.strip_suffix(['f', 'F'])?.parse().ok())
    }
}

impl ParamType for f32 {
    fn type_name() -> String {
        "float".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let wide = f64::parse(text)?;
        (wide.is_finite() == (wide as f32).is_finite()).then_some(wide as f32)
    }
}

impl ParamType for bool {
    fn type_name() -> String {
        "boolean".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let is = |digit, word: &str| text == digit || text.eq_ignore_ascii_case(word);
        if is("1", "true") { Some(true) } else { is("0", "false").then_some(false) }
    }
}

impl ParamType for String {
    const QUOTED: bool = true;

    fn type_name() -> String {
        "string".into()
    }

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }
}

impl<T: ParamType> ParamType for Option<T> {
    const QUOTED: bool = T::QUOTED;

    fn type_name() -> String {
        let inner = T::type_name();
        match inner.strip_prefix('{') {
            Some(choices) => format!("{{None, {choices}"),
            None => format!("{} or None", inner.trim_end_matches("(tuple)")),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        if text.trim() == "None" { Some(None) } else { T::parse(text).map(Some) }
    }
}

/// Parses `(a, b)`, `[a, b]` or a lone `a`.
fn parse_list<T: ParamType, List: FromIterator<T>>(text: &str) -> Option<List> {
    let text = text.trim();
    let inside = text.strip_prefix(['(', '[']).and_then(|text| text.strip_suffix([')', ']']));
    match inside {
        Some(inside) => inside.trim().split_terminator(',').map(T::parse).collect(),
        None => [T::parse(text)].into_iter().collect(),
    }
}

impl<T: ParamType> ParamType for Vec<T> {
    fn type_name() -> String {
        match T::type_name() {
            name if name.ends_with(" or None") => Tuple::type_name(),
            name => format!("tuple of <{name}>"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        parse_list(text).or_else(|| (text.trim() == "None").then(Vec::new))
    }
}

/// A list of integers. `None` reads as an empty list, and `is_none` tells the two apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuple(Option<Dims>);

impl Tuple {
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }
}

impl Deref for Tuple {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl ParamType for Tuple {
    fn type_name() -> String {
        "Shape(tuple)".into()
    }

    fn parse(text: &str) -> Option<Self> {
        if text.trim() == "None" {
            return Some(Self(None));
        }
        parse_list::<i64, _>(text).map(|dims| Self(Some(dims)))
    }
}

pub fn choice_list(mut names: Vec<&str>) -> String {
    names.sort_unstable();
    format!("{{'{}'}}", names.join("', '"))
}

/// The bit set that `DTypeIn` takes.
pub const fn dtype_set(dtypes: &[DType]) -> u16 {
    match dtypes {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u16 | dtype_set(rest),
    }
}

pub const ALL_DTYPES: u16 = dtype_set(&DType::ALL);
pub const NUMERIC_DTYPES: u16 = ALL_DTYPES & !dtype_set(&[DType::Bool]);
pub const FLOAT_DTYPES: u16 = dtype_set(&[DType::F16, DType::F32, DType::F64]);

/// A dtype out of the set that an operator accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DTypeIn<const SET: u16>(pub DType);

fn members(set: u16) -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(move |&dtype| set & dtype_set(&[dtype]) != 0)
}

impl<const SET: u16> ParamType for DTypeIn<SET> {
    const QUOTED: bool = true;

    fn type_name() -> String {
        choice_list(members(SET).map(DType::name).collect())
    }

    fn parse(text: &str) -> Option<Self> {
        members(SET).find(|dtype| dtype.name() == text.trim()).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tuples_in_every_spelling_that_frontends_send() {
        for text in ["(0,1)", "[0, 1]", " ( 0L , 1L, ) ", "(np.int64(0), np.int64(1))"] {
            assert_eq!(*Tuple::parse(text).unwrap(), [0, 1], "{text}");
        }
        assert_eq!(*Tuple::parse("7").unwrap(), [7]);
        assert!(Tuple::parse("( )").is_some_and(|tuple| tuple.is_empty() && !tuple.is_none()));
        assert!(Tuple::parse("None").unwrap().is_none());
        for text in ["0,1", "[0 1]", "(1.0,)", "True", "", "(,)", "(1"] {
            assert!(Tuple::parse(text).is_none(), "{text}");
        }
        assert_eq!(Vec::<Option<i64>>::parse("(None, 2)").unwrap(), [None, Some(2)]);
    }

    #[test]
    fn numbers_and_booleans() {
        assert_eq!(f32::parse("1f"), Some(1.0));
        assert_eq!(f32::parse("-inf"), Some(f32::NEG_INFINITY));
        assert_eq!(f32::parse("1e50"), None);
        assert_eq!([i32::parse(" +1"), i32::parse("1.0")], [Some(1), None]);
        assert_eq!([bool::parse("TRUE"), bool::parse("2")], [Some(true), None]);
    }
}
