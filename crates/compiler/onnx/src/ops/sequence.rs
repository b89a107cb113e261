//! Sequences and optionals. Those whose structure is known are lists of nodes, and only the others reach the script.

use kernway_base::{DType, Dim, Tensor};
use kernway_graph::{Graph, NodeId, Op, Result};
use kernway_module::flow::{Form, Function, Property};

use super::generate::require_extent;
use super::loops::tensors;
use super::{ANY, Operator, host};
use crate::bounds::require_at_most;
use crate::build::{self, dim_scalar, drop_axes, narrow};
use crate::error::invalid;
use crate::fold::known_dims;
use crate::host::Host;
use crate::host::value::{Extents, Kind, SEQUENCE, Value};
use crate::lower::{Site, Step, Walk};
use crate::node::missing;
use crate::repeat::{Loop, Outcome, join};
use crate::tensor;

pub static OPERATORS: &[Operator] = &[
    host("ConcatFromSequence", 1, "axis new_axis", concat),
    host("Identity", 1, "", |_, site| Ok(vec![site.value(0)?.clone()])),
    host("Optional", 1, "type", optional),
    host("OptionalGetElement", 1, "", optional_element),
    host("OptionalHasElement", 1, "", has_element),
    host("SequenceAt", 2, "", |walk, site| Ok(vec![pick(&mut walk.host, sequence(site, 0)?, site.tensor(1)?)?])),
    host("SequenceConstruct", ANY, "", construct),
    host("SequenceEmpty", 0, "dtype", empty),
    host("SequenceErase", 2, "", erase),
    host("SequenceInsert", 3, "", insert),
    host("SequenceLength", 1, "", length),
    host("SequenceMap", ANY, "body", map),
    host("SplitToSequence", 2, "axis keepdims", split),
];

/// A longer sequence is left to the script, where its length costs no code.
const MAX_LISTED: usize = 256;

fn sequence<'a>(site: &Site<'a>, index: usize) -> Result<&'a Value> {
    match site.value(index)? {
        value @ (Value::List(..) | Value::Held(_, Kind { form: SEQUENCE, .. })) => Ok(value),
        _ => Err(invalid(format!("input {index} (counting from 0) must be a sequence"))),
    }
}

fn empty(_: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    Ok(vec![Value::List(site.node.int("dtype")?.map_or(Ok(DType::F32), tensor::dtype)?, Vec::new())])
}

fn construct(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let (graph, tensors) = (&walk.host.graph, tensors(&site.values_from(0)?)?);
    let dtype = graph.dtype(site.tensor(0)?);
    if tensors.iter().any(|&tensor| graph.dtype(tensor) != dtype) {
        return Err(invalid("the tensors of a sequence must be of one type").into());
    }
    Ok(vec![Value::List(dtype, tensors)])
}

/// `at` as one integer, and as one of the first `length + spare` places of the sequence if both are known.
fn position(host: &mut Host, sequence: &Value, at: NodeId, spare: usize) -> Result<(NodeId, Option<usize>)> {
    if !host.graph.dtype(at).is_int() {
        return Err(invalid(format!("a position must be an integer, not {}", host.graph.dtype(at))));
    }
    let at = host.graph.reshape(at, Vec::new())?;
    let at = host.fold(at)?;
    let known = known_dims(&host.graph, at).and_then(|values| values[0].as_const());
    let (Value::List(_, tensors), Some(index)) = (sequence, known) else { return Ok((at, None)) };
    let length = tensors.len();
    let place = usize::try_from(if index < 0 { index + length as i64 } else { index }).ok();
    let outside = || invalid(format!("position {index} is outside a sequence of {length} tensors"));
    Ok((at, Some(place.filter(|&place| place < length + spare).ok_or_else(outside)?)))
}

fn pick(host: &mut Host, sequence: &Value, at: NodeId) -> Result<Value> {
    let (at, place) = position(host, sequence, at, 0)?;
    if let Some(place) = place {
        return Ok(Value::Tensor(sequence.nodes()[place]));
    }
    let mut kind = sequence.kind(&host.graph).with_form(Form::default());
    if kind.extents == Extents::NoTensor {
        // The run fails here, unless a loop's later rounds find tensors, and then this is lowered again.
        kind.extents = Extents::Ranked(Vec::new());
    }
    let inputs = host.store_all([sequence, &Value::Tensor(at)]);
    let [tensor] = host.call(Function::Pick, inputs);
    host.load(tensor, kind)
}

fn insert(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let (host, sequence, tensor) = (&mut walk.host, sequence(site, 0)?, site.value(1)?);
    let added = Some(tensor.kind(&host.graph)).filter(|kind| kind.form.is_tensor());
    let added = added.ok_or_else(|| invalid("only a tensor can go into a sequence"))?.with_form(SEQUENCE);
    let at = site.optional(2)?.map(|at| position(host, sequence, at, 1)).transpose()?;
    let place = at.map_or(Some(sequence.nodes().len()), |(_, place)| place);
    let kind = sequence.kind(&host.graph).or(&added, "a sequence and the tensor put into it")?;
    if let (Value::List(_, tensors), Value::Tensor(tensor), Some(place)) = (sequence, tensor, place)
        && tensors.len() < MAX_LISTED
    {
        return Ok(vec![Value::List(kind.dtype, [&tensors[..place], &[*tensor], &tensors[place..]].concat())]);
    }
    let at = at.map(|(at, _)| Value::Tensor(at));
    let inputs = host.store_all([sequence, tensor].into_iter().chain(&at));
    let [result] = host.call(Function::Insert, inputs);
    Ok(vec![Value::Held(result, kind)])
}

fn erase(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let (host, sequence) = (&mut walk.host, sequence(site, 0)?);
    let at = site.optional(1)?.map_or_else(|| host.graph.constant(Tensor::scalar(-1i64)), Ok)?;
    let (at, place) = position(host, sequence, at, 0)?;
    if let (Value::List(dtype, tensors), Some(place)) = (sequence, place) {
        return Ok(vec![Value::List(*dtype, [&tensors[..place], &tensors[place + 1..]].concat())]);
    }
    let inputs = host.store_all([sequence, &Value::Tensor(at)]);
    let [result] = host.call(Function::Erase, inputs);
    Ok(vec![Value::Held(result, sequence.kind(&host.graph))])
}

fn length_of(host: &mut Host, sequence: &Value) -> Dim {
    match sequence {
        Value::Held(register, _) => host.measure(*register, Property::Length),
        list => list.nodes().len().into(),
    }
}

fn length(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let length = length_of(&mut walk.host, sequence(site, 0)?);
    Ok(vec![Value::Tensor(dim_scalar(&mut walk.host.graph, DType::I64, &length)?)])
}

fn concat(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let (axis, is_new_axis) = (site.node.required_int("axis")?, site.node.flag("new_axis", false)?);
    Ok(vec![join(&mut walk.host, sequence(site, 0)?, axis, is_new_axis, None)?])
}

fn split(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let (input, given) = (site.tensor(0)?, site.optional(1)?);
    let (shape, dtype) = (walk.host.graph.shape(input).to_vec(), walk.host.graph.dtype(input));
    let (axis, keeps_axis) = (site.node.axis(0, shape.len())?, given.is_some() || site.node.flag("keepdims", true)?);
    if given.is_some_and(|given| !walk.host.graph.dtype(given).is_int() || build::rank(&walk.host.graph, given) > 1) {
        return Err(invalid("split must be one integer or a list of them").into());
    }
    let Some(lengths) = known_lengths(walk, &shape[axis], given)? else {
        let mut extents: Vec<_> = shape.into_iter().map(Some).collect();
        extents.splice(
            axis..=axis,
            keeps_axis.then(|| given.map_or(Some(1.into()), |it| same_length(&walk.host.graph, it))),
        );
        let inputs = [input].into_iter().chain(given).map(|tensor| walk.host.hold(tensor)).collect();
        let [parts] = walk.host.call(Function::Split { axis: axis as u32, keeps_axis }, inputs);
        return Ok(vec![Value::Held(parts, Kind::tensor(dtype, extents).with_form(SEQUENCE))]);
    };
    let (graph, mut start, mut parts) = (&mut walk.host.graph, Dim::from(0), Vec::new());
    let total = lengths.iter().fold(Dim::from(0), |total, length| total + length);
    graph.require_equal(&total, &shape[axis], "the sum of the parts and the extent to split")?;
    for length in lengths {
        require_extent(graph, &length)?;
        let part = narrow(graph, input, axis, &start, &length)?;
        parts.push(if keeps_axis { part } else { drop_axes(graph, part, &[axis])? });
        start = start + length;
    }
    Ok(vec![Value::List(dtype, parts)])
}

/// The length of every part, if a list repeats one number, as PyTorch writes for `repeat_interleave`.
fn same_length(graph: &Graph, list: NodeId) -> Option<Dim> {
    let is_repeated = matches!(graph[list].op, Op::Expand(_));
    let lengths = is_repeated.then(|| known_dims(graph, graph[list].inputs[0]))??;
    lengths.into_iter().next().filter(|length| length.as_usize().is_some())
}

/// The lengths of the parts, if their number is known and small.
fn known_lengths(walk: &mut Walk, extent: &Dim, given: Option<NodeId>) -> Result<Option<Vec<Dim>>> {
    let graph = &walk.host.graph;
    if let Some(list) = given.filter(|&given| build::rank(graph, given) == 1) {
        let is_short = graph.shape(list)[0].as_usize().is_some_and(|count| count <= MAX_LISTED);
        return is_short.then(|| walk.read(list)).transpose();
    }
    let step = given.map_or(Some(1), |given| known_dims(graph, given)?[0].as_usize()).filter(|&step| step > 0);
    let both = step.zip(extent.as_usize()).filter(|(step, extent)| extent.div_ceil(*step) <= MAX_LISTED);
    Ok(both.map(|(step, extent)| (0..extent).step_by(step).map(|start| step.min(extent - start).into()).collect()))
}

fn map(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let (body, inputs) = (site.body("body")?, site.values_from(0)?);
    site.settle_captures(&mut walk.host);
    let rounds = length_of(&mut walk.host, sequence(site, 0)?);
    let sequences: Vec<_> = (0..inputs.len()).map(|index| sequence(site, index).is_ok()).collect();
    for (other, _) in inputs.iter().zip(&sequences).skip(1).filter(|(_, is_sequence)| **is_sequence) {
        let length = length_of(&mut walk.host, other);
        walk.host.graph.require_equal(&length, &rounds, "the lengths of the sequences")?;
    }
    let round = |walk: &mut Walk, index: Dim| {
        let at = dim_scalar(&mut walk.host.graph, DType::I64, &index)?;
        let take = |(input, &is_sequence): (&Value, &bool)| {
            if is_sequence { pick(&mut walk.host, input, at) } else { Ok(input.clone()) }
        };
        let arguments = inputs.iter().zip(&sequences).map(take).collect::<Result<_>>()?;
        Step::Ok(tensors(&walk.body(site, body, arguments)?)?)
    };
    // Tensors that are known may differ in rank, and then each needs code of its own.
    if let Some(count) = rounds.as_usize().filter(|&count| count <= MAX_LISTED) {
        let rows = (0..count).map(|index| walk.in_round(index.into(), round)).collect::<Step<Vec<_>>>()?;
        let list = |output: usize| {
            let dtype = rows.first().map(|row| walk.host.graph.dtype(row[output]));
            let declared = || Some(Kind::declared(body.output[output].ty.as_ref()?).ok()?.dtype);
            Value::List(dtype.or_else(declared).unwrap_or(DType::F32), rows.iter().map(|row| row[output]).collect())
        };
        return Ok((0..body.output.len()).map(list).collect());
    }
    let each = Loop { rounds: Some(rounds), gathered: body.output.len(), ..Loop::default() };
    let results = each.write(walk, &|walk, this| {
        Ok(Outcome { carried: Vec::new(), gathered: round(walk, this.index)?, goes_on: None })
    })?;
    Ok(results.gathered)
}

fn optional(_: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    if let Ok(value) = site.value(0) {
        return Ok(vec![value.clone()]);
    }
    let ty =
        site.node.proto.find_attribute("type").and_then(|found| found.tp.as_ref()).ok_or_else(|| missing("type"))?;
    let Kind { form, dtype, .. } = Kind::declared(ty)?;
    Ok(vec![Value::Nothing(Kind { form: Form { is_optional: true, ..form }, dtype, extents: Extents::NoTensor })])
}

fn presence(host: &mut Host, value: Option<&Value>) -> Dim {
    match value {
        None | Some(Value::Nothing(_)) => 0.into(),
        Some(Value::Held(register, kind)) if kind.form.is_optional => host.measure(*register, Property::Presence),
        Some(_) => 1.into(),
    }
}

fn has_element(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let presence = presence(&mut walk.host, site.value(0).ok());
    Ok(vec![Value::Tensor(dim_scalar(&mut walk.host.graph, DType::Bool, &presence)?)])
}

fn optional_element(walk: &mut Walk, site: &Site) -> Step<Vec<Value>> {
    let (host, value) = (&mut walk.host, site.value(0)?);
    let presence = match value {
        Value::Held(_, kind) if kind.extents == Extents::NoTensor && !kind.form.is_sequence => 0.into(),
        _ => presence(host, Some(value)),
    };
    require_at_most(&mut host.graph, &1.into(), &presence, "an optional that holds something")?;
    let Value::Held(register, kind) = value else { return Ok(vec![value.clone()]) };
    Ok(vec![host.load(*register, kind.with_form(Form { is_optional: false, ..kind.form }))?])
}
