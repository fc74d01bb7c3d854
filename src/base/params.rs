//! Parameter tables. One `params!` block gives a typed struct, its parser, and the rows that the
//! introspection calls report. Frontends generate their wrappers from those rows, so their order
//! and the spelling of their types are part of the ABI.

use super::{Result, bail, error};

/// Keys and values as a caller sent them. A later pair overrides an earlier one.
pub type Pairs<'a> = [(&'a str, &'a str)];

pub trait ParamType: Sized {
    /// Whether the original prints this type's default in quotes.
    const QUOTED: bool = false;
    /// The original's name for the type.
    fn type_name() -> String;
    fn parse(text: &str) -> Option<Self>;
}

pub struct ParamRow {
    pub name: &'static str,
    pub help: &'static str,
    /// Spelled as the original prints it. `None` makes the parameter required.
    pub default: Option<&'static str>,
    pub type_name: fn() -> String,
    pub quoted: bool,
}

impl ParamRow {
    /// For example `int, optional, default='1'`.
    pub fn type_info(&self) -> String {
        let name = (self.type_name)();
        let space = if name.starts_with('{') { "" } else { " " };
        let quote = if self.quoted { "'" } else { "" };
        match self.default {
            Some(default) => format!("{name},{space}optional, default={quote}{default}{quote}"),
            None => format!("{name}, required"),
        }
    }

    pub fn read<T: ParamType>(&self, pairs: &Pairs) -> Result<T> {
        let text = self.text_in(pairs)?;
        T::parse(text).ok_or_else(|| self.invalid(text))
    }

    fn text_in<'a>(&self, pairs: &Pairs<'a>) -> Result<&'a str> {
        let given = pairs.iter().rev().find(|(key, _)| *key == self.name).map(|(_, value)| *value);
        given.or(self.default).ok_or_else(|| {
            error!("Required parameter {} of type {} is missing", self.name, (self.type_name)())
        })
    }

    fn invalid(&self, text: &str) -> super::Error {
        error!(
            "Invalid value '{text}' for parameter {}: expected {}",
            self.name,
            (self.type_name)()
        )
    }
}

pub trait Params: Sized + Send + Sync + 'static {
    const TABLE: &'static [ParamRow];

    /// Reads the known keys and ignores the others.
    fn read(pairs: &Pairs) -> Result<Self>;

    fn parse(pairs: &Pairs) -> Result<Self> {
        refuse_unknown_keys(Self::TABLE, pairs)?;
        Self::read(pairs)
    }
}

/// No parameters. Like the original, it ignores whatever it is sent.
impl Params for () {
    const TABLE: &'static [ParamRow] = &[];

    fn read(_: &Pairs) -> Result<()> {
        Ok(())
    }
}

/// Keys such as `__lr_mult__` annotate a node and are not parameters.
pub fn is_annotation(key: &str) -> bool {
    key.len() > 4 && key.starts_with("__") && key.ends_with("__")
}

fn refuse_unknown_keys(table: &[ParamRow], pairs: &Pairs) -> Result<()> {
    for (key, _) in pairs {
        if !table.is_empty() && !is_annotation(key) && table.iter().all(|row| row.name != *key) {
            let known: Vec<_> = table.iter().map(|row| row.name).collect();
            bail!("Cannot find argument '{key}'. Possible arguments: {}", known.join(", "));
        }
    }
    Ok(())
}

/// A parameter that is named like a keyword is declared as `r#type`.
pub const fn without_raw_prefix(field: &'static str) -> &'static str {
    if let [b'r', b'#', ..] = field.as_bytes() { field.split_at(2).1 } else { field }
}

/// Declares a parameter set. A field's doc comment is its help, and `= "text"` its default.
macro_rules! params {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[doc = $help:literal])+ $field:ident: $type:ty $(= $default:literal)?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        #[allow(dead_code)] // Some parameters only tune other back ends, and are just accepted.
        $vis struct $name {
            $($(#[doc = $help])+ pub $field: $type,)*
        }

        impl $crate::base::params::Params for $name {
            const TABLE: &'static [$crate::base::params::ParamRow] = &[$(
                $crate::base::params::ParamRow {
                    name: $crate::base::params::without_raw_prefix(stringify!($field)),
                    help: concat!($($help),+),
                    default: $crate::base::params::params!(@default $($default)?),
                    type_name: <$type as $crate::base::params::ParamType>::type_name,
                    quoted: <$type as $crate::base::params::ParamType>::QUOTED,
                },
            )*];

            #[allow(unused_variables)] // The set may be empty.
            fn read(pairs: &$crate::base::params::Pairs) -> $crate::base::Result<Self> {
                let [$($field),*] = Self::TABLE else { unreachable!() };
                Ok(Self { $($field: $field.read(pairs)?,)* })
            }
        }
    };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}

/// Declares an enum parameter type. `Option` of it also accepts `None`.
macro_rules! choices {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($variant:ident = $text:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name {
            $($variant,)*
        }

        impl $crate::base::params::ParamType for $name {
            const QUOTED: bool = true;

            fn type_name() -> String {
                $crate::base::param_types::choice_list(vec![$($text),*])
            }

            fn parse(text: &str) -> Option<Self> {
                match text.trim() {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use {choices, params};
