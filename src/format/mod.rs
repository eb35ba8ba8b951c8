//! The formats in which a [`View`] can be read. Each has a true size and random access in bounded memory.

mod arrow;
pub mod content;
pub mod info;
mod npy;
mod number;
mod png;
mod scalar;
pub mod text;
mod tiff;
mod values;
mod view;

use std::sync::Arc;

use rustc_hash::FxHashSet;

pub use content::Content;
pub use values::{Cancel, check};
pub use view::View;

use crate::dtype::Class;
use crate::error::{Error, Result};
use crate::source::Deps;
use content::Generated;
use text::Style;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Format {
    Bin,
    Npy,
    Txt,
    Csv,
    #[value(name = "exact.csv")]
    ExactCsv,
    Info,
    Arrow,
    Tif,
    Png,
    /// The text of a single string, which has no suffix.
    #[value(skip)]
    String,
}

impl Format {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Bin => ".bin",
            Self::Npy => ".npy",
            Self::Txt => ".txt",
            Self::Csv => ".csv",
            Self::ExactCsv => ".exact.csv",
            Self::Info => ".info",
            Self::Arrow => ".arrow",
            Self::Tif => ".tif",
            Self::Png => ".png",
            Self::String => "",
        }
    }

    /// That of a name without a suffix.
    pub fn bare(view: &View) -> Self {
        match view.element() {
            element if element.any(&Class::is_string) && view.shape().is_empty() => Self::String,
            element if element.is_variable() => Self::Txt,
            _ => Self::Bin,
        }
    }

    /// Fails, saying what the format needs, unless it can show the view.
    pub fn check(self, view: &View) -> Result<()> {
        let (element, shape) = (view.element(), view.shape());
        let members = element.members().unwrap_or_default();
        let need = match self {
            Self::Bin if element.is_variable() => "a type of fixed size",
            Self::Npy if element.any(&|class| class.is_variable() && !class.is_string()) => {
                "a type without sequences or references"
            }
            Self::Npy | Self::Arrow
                if FxHashSet::from_iter(members.iter().map(|member| &member.name)).len() < members.len() =>
            {
                "each member once"
            }
            Self::Arrow if members.is_empty() && shape.len() > 1 => "a table or one axis",
            Self::Tif if tiff::sample_format(&element).is_none() || !(2..=3).contains(&shape.len()) => {
                "numbers on two or three axes"
            }
            Self::Png if png::colour_type(&element, &shape).is_none() => {
                "real numbers on two axes, or bytes with a third of 3 or 4"
            }
            Self::Tif | Self::Png if shape.contains(&0) => "at least one pixel",
            _ => return Ok(()),
        };
        Err(Error::bad_name(format_args!("{} needs {need}", self.suffix())))
    }

    /// The packed elements of a view as this format, which has passed [`Self::check`] and is not `Info`.
    /// `name` is for a column that has none of its own.
    pub fn render(self, view: &View, name: &[u8], deps: &Deps, cancel: Cancel) -> Result<Arc<dyn Content>> {
        let values = view.open(deps)?;
        let text = |values, style| text::render(values, style, name, &view.selection(), cancel);
        match self {
            Self::Bin => Ok(values),
            Self::Npy => npy::render(values, cancel),
            Self::Txt => text(values, Style::Txt),
            Self::Csv => text(values, Style::Csv),
            Self::ExactCsv => text(values, Style::ExactCsv),
            Self::Arrow => arrow::render(values, name, cancel),
            Self::Tif => tiff::render(values),
            Self::Png => png::render(values, cancel),
            Self::Info | Self::String => {
                let runtime = values.object.runtime();
                let read =
                    move || values.read(0..1).and_then(|one| scalar::bare(&values.element, &one.bytes, &one.heap));
                Ok(Generated::whole(runtime, read()?, read))
            }
        }
    }
}
