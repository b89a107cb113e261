//! The model's inputs, with the shapes that the caller fixed.

use std::collections::{HashMap, HashSet};

use kernway_base::{DType, Dim};
use kernway_graph::Graph;

use crate::proto::{DimensionProto, GraphProto, ValueInfoProto};
use crate::{Error, tensor};

struct Input<'a> {
    name: &'a str,
    dtype: DType,
    /// `None` if not even the rank is declared.
    shape: Option<Vec<Extent<'a>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent<'a> {
    Fixed(usize),
    Named(&'a str),
    Unnamed,
}

/// The value of each named dimension that the caller fixed, and the input through which it was.
type FixedNames<'a> = HashMap<&'a str, (usize, &'a str)>;

pub fn declare(graph: &mut Graph, proto: &GraphProto, shapes: &[(String, Vec<usize>)]) -> Result<(), Error> {
    // Older exporters list every weight as an input too.
    let weights: HashSet<_> = proto.initializer.iter().map(|tensor| &tensor.name).collect();
    let inputs = proto.input.iter().filter(|input| !weights.contains(&input.name)).map(Input::read);
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let has_default = |name: &String| weights.contains(name) && proto.input.iter().any(|input| input.name == *name);
    if let Some((name, _)) = shapes.iter().find(|(name, _)| has_default(name)) {
        return Err(Error::InputShape(format!(
            "input {name:?} has an initializer, which is compiled in as a constant; \
             leave the input out, or remove the initializer from the model"
        )));
    }
    let fixed = fix_names(&inputs, shapes)?;
    for input in &inputs {
        let name = input.name;
        let shape = match (shapes.iter().find(|(given, _)| given == name), &input.shape) {
            (Some((_, given)), _) => given.iter().map(|&extent| extent.into()).collect(),
            (None, Some(declared)) => {
                let dim = |(axis, extent): (usize, &Extent)| match *extent {
                    Extent::Fixed(size) => Dim::from(size),
                    Extent::Named(free) => fixed.get(free).map_or_else(|| graph.symbol(free), |&(size, _)| size.into()),
                    Extent::Unnamed => graph.symbol(&format!("{name}[{axis}]")),
                };
                declared.iter().enumerate().map(dim).collect()
            }
            (None, None) => {
                let advice = format!("give it one, as in --shape {name}=1x3x224x224");
                return Err(Error::InputShape(format!("the model declares no shape for input {name:?}; {advice}")));
            }
        };
        graph.set_origin(name.into());
        graph.input(name, input.dtype, shape).map_err(|error| Error::InputShape(format!("input {name:?}: {error}")))?;
    }
    Ok(())
}

fn fix_names<'a>(inputs: &[Input<'a>], shapes: &[(String, Vec<usize>)]) -> Result<FixedNames<'a>, Error> {
    let mut fixed = FixedNames::new();
    for (name, given) in shapes {
        let Some(input) = inputs.iter().find(|input| input.name == name) else {
            let known: Vec<_> = inputs.iter().map(|input| format!("{:?} {}", input.name, input.shape_text())).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            return Err(Error::InputShape(format!("the model has no input {name:?}; its inputs are {known}")));
        };
        if let Some((_, other)) = shapes.iter().find(|(other, shape)| other == name && shape != given) {
            return Err(Error::InputShape(format!("input {name:?} is given two shapes, {given:?} and {other:?}")));
        }
        let Some(declared) = &input.shape else { continue };
        let misfit = |detail: String| {
            Error::InputShape(format!("input {name:?} must have shape {}, not {given:?}{detail}", input.shape_text()))
        };
        if declared.len() != given.len() {
            return Err(misfit(String::new()));
        }
        for (&extent, &size) in declared.iter().zip(given) {
            match extent {
                Extent::Fixed(expected) if expected != size => return Err(misfit(String::new())),
                Extent::Named(free) => {
                    let (expected, source) = *fixed.entry(free).or_insert((size, input.name));
                    if expected != size {
                        return Err(misfit(format!(": input {source:?} makes {free} {expected}")));
                    }
                }
                _ => {}
            }
        }
    }
    Ok(fixed)
}

impl<'a> Input<'a> {
    fn read(proto: &'a ValueInfoProto) -> Result<Input<'a>, Error> {
        let refuse = |what: String| Error::Invalid(format!("input {:?} {what}, which Kernway cannot take", proto.name));
        let ty = proto.ty.as_ref().and_then(|ty| ty.tensor_type.as_ref());
        let ty = ty.ok_or_else(|| refuse("is something other than a tensor".into()))?;
        Ok(Input {
            name: &proto.name,
            dtype: tensor::dtype(ty.elem_type.into()).map_err(|error| refuse(format!("has {error}")))?,
            shape: ty.shape.as_ref().map(|shape| shape.dim.iter().map(Extent::read).collect()),
        })
    }

    fn shape_text(&self) -> String {
        let Some(shape) = &self.shape else { return "of any shape".to_owned() };
        let text = |extent: &Extent| match extent {
            Extent::Fixed(size) => size.to_string(),
            Extent::Named(name) => (*name).to_owned(),
            Extent::Unnamed => "?".to_owned(),
        };
        format!("[{}]", shape.iter().map(text).collect::<Vec<_>>().join(", "))
    }
}

impl Extent<'_> {
    fn read(proto: &DimensionProto) -> Extent<'_> {
        match (proto.dim_value.map(usize::try_from), proto.dim_param.as_str()) {
            (Some(Ok(size)), _) => Extent::Fixed(size),
            // Exporters write these for "unknown", without meaning that all such extents are equal.
            (_, "" | "?" | "None" | "-1") => Extent::Unnamed,
            (_, name) => Extent::Named(name),
        }
    }
}
