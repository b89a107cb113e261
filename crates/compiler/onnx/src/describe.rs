//! What a model says of itself, which needs no operator to be understood.

use std::collections::HashSet;
use std::path::Path;

use kernway_base::DType;
use kernway_module::flow::Form;
use prost::Message;
use prost::bytes::Bytes;

use crate::proto::{StringEntry, ValueInfoProto};
use crate::{Error, limits, mapping, tensor};

#[derive(Clone, Debug)]
pub struct Description {
    pub producer: String,
    pub domain: String,
    pub version: i64,
    pub text: String,
    pub graph_name: String,
    pub graph_text: String,
    pub properties: Vec<(String, String)>,
    /// Without those that have an initializer.
    pub inputs: Vec<Declaration>,
    pub outputs: Vec<Declaration>,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub form: Form,
    /// `None` if it is not declared, or is not one of Kernway's.
    pub dtype: Option<DType>,
    /// Each axis's size and name, of which it may have neither. `None` if not even the rank is declared.
    pub shape: Option<Vec<(Option<i64>, String)>>,
}

// Texts are bytes here: a bad one in a comment is no reason to refuse a model.
#[derive(Message)]
struct ModelHead {
    #[prost(bytes = "bytes", tag = "2")]
    producer_name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    domain: Bytes,
    #[prost(int64, tag = "5")]
    model_version: i64,
    #[prost(bytes = "bytes", tag = "6")]
    doc_string: Bytes,
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphHead>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    metadata_props: Vec<Bytes>,
}

#[derive(Message)]
struct GraphHead {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(message, repeated, tag = "5")]
    initializer: Vec<TensorHead>,
    #[prost(bytes = "bytes", tag = "10")]
    doc_string: Bytes,
    #[prost(message, repeated, tag = "11")]
    input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    output: Vec<ValueInfoProto>,
}

#[derive(Message)]
struct TensorHead {
    #[prost(string, tag = "8")]
    name: String,
}

pub fn describe(path: &Path) -> Result<Description, Error> {
    describe_bytes(&mapping::map(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })?)
}

pub fn describe_bytes(bytes: &[u8]) -> Result<Description, Error> {
    limits::check(bytes)?;
    let model = ModelHead::decode(bytes).map_err(|error| Error::NotOnnx(error.to_string()))?;
    let graph = model.graph.ok_or_else(|| Error::NotOnnx("it holds no graph".into()))?;
    let weights: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    let properties = model.metadata_props.into_iter().filter_map(|entry| StringEntry::decode(entry).ok());
    Ok(Description {
        producer: text(&model.producer_name),
        domain: text(&model.domain),
        version: model.model_version,
        text: text(&model.doc_string),
        graph_name: text(&graph.name),
        graph_text: text(&graph.doc_string),
        properties: properties.map(|entry| (entry.key, entry.value)).collect(),
        inputs: graph.input.iter().filter(|input| !weights.contains(&input.name)).map(declaration).collect(),
        outputs: graph.output.iter().map(declaration).collect(),
    })
}

fn declaration(proto: &ValueInfoProto) -> Declaration {
    let (form, tensor) = proto.ty.as_ref().and_then(|ty| ty.unwrapped()).unzip();
    let shape = tensor.and_then(|tensor| tensor.shape.as_ref());
    Declaration {
        name: proto.name.clone(),
        form: form.unwrap_or(Form { is_sequence: false, is_optional: false }),
        dtype: tensor.and_then(|tensor| tensor::dtype(tensor.elem_type.into()).ok()),
        shape: shape.map(|shape| shape.dim.iter().map(|dim| (dim.dim_value, dim.dim_param.clone())).collect()),
    }
}
