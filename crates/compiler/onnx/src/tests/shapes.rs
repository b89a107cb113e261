use kernway_base::display_shape;

use super::*;

/// The shapes of the inputs of `a[batch, ?] + b[batch, 1]`.
fn input_shapes(given: &[(&str, &[usize])]) -> Result<Vec<String>, Error> {
    let model = graph(vec![input("a", "batch ?"), input("b", "batch 1")], vec![], vec![node("Add", &["a", "b"], "y")]);
    let given: Vec<_> = given.iter().map(|&(name, shape)| (name.to_owned(), shape.to_vec())).collect();
    let graph = import_bytes(&encode(model), &given)?;
    Ok(graph.inputs().iter().map(|port| display_shape(graph.shape(port.node), &graph.symbols)).collect())
}

#[test]
fn a_named_dimension_fixed_in_one_input_is_fixed_in_all() {
    assert_eq!(input_shapes(&[]).unwrap(), ["[batch, a[1]]", "[batch, 1]"]);
    assert_eq!(input_shapes(&[("b", &[4, 1])]).unwrap(), ["[4, a[1]]", "[4, 1]"]);
}

#[test]
fn a_shape_that_does_not_suit_names_the_input_and_what_it_takes() {
    assert_says(input_shapes(&[("c", &[1])]), &["no input \"c\"", "\"a\" [batch, ?], \"b\" [batch, 1]"]);
    assert_says(input_shapes(&[("a", &[4])]), &["\"a\" must have shape [batch, ?], not [4]"]);
    assert_says(input_shapes(&[("b", &[4, 2])]), &["\"b\" must have shape [batch, 1], not [4, 2]"]);
    assert_says(input_shapes(&[("a", &[3, 2]), ("b", &[4, 1])]), &["\"b\" must have", "\"a\" makes batch 3"]);
    assert_says(input_shapes(&[("a", &[3, 2]), ("a", &[3, 5])]), &["two shapes"]);
    assert_says(input_shapes(&[("a", &[usize::MAX, 2])]), &["\"a\"", "too large for memory"]);
}

#[test]
fn an_input_of_unknown_rank_needs_a_shape() {
    let mut x = input("x", "");
    x.ty.as_mut().unwrap().tensor_type.as_mut().unwrap().shape = None;
    let model = encode(graph(vec![x], vec![], vec![node("Relu", &["x"], "y")]));
    assert_says(import_bytes(&model, &[]), &["--shape x="]);
    assert_eq!(run(&import_bytes(&model, &[("x".into(), vec![2])]).unwrap(), &[-1.0, 1.0]).unwrap(), [0.0, 1.0]);
}

#[test]
fn a_length_past_the_end_of_a_table_fails_the_run() {
    let nodes = vec![node("Shape", &["x"], "length"), node("Slice", &["table", "zero", "length"], "y")];
    let constants = vec![floats("table", &[1.0, 2.0]), integers("zero", &[0])];
    let model = import(graph(vec![input("x", "n")], constants, nodes)).unwrap();
    assert_eq!(run(&model, &[0.0; 2]).unwrap(), [1.0, 2.0]);
    assert_says(run(&model, &[0.0; 3]), &["Slice of y", "n <= 2"]);
}

#[test]
fn squeezing_a_free_extent_that_is_not_one_fails_the_run() {
    let nodes = vec![node("Squeeze", &["x", "axes"], "y")];
    let model = import(graph(vec![input("x", "n")], vec![integers("axes", &[0])], nodes)).unwrap();
    assert_eq!(run(&model, &[5.0]).unwrap(), [5.0]);
    assert_says(run(&model, &[5.0, 6.0]), &["Squeeze of y"]);
}

#[test]
fn a_constant_index_out_of_range_fails_as_early_as_it_can() {
    for indices in [&[2][..], &[-3], &[0, 2]] {
        let model = |shape| {
            import(graph(vec![input("x", shape)], vec![integers("i", indices)], vec![node("Gather", &["x", "i"], "y")]))
        };
        assert_says(model("2"), &["Gather of y", "range"]);
        let free = model("n").unwrap();
        assert!(run(&free, &[0.0; 3]).is_ok());
        assert_says(run(&free, &[0.0; 2]), &["range"]);
    }
}

#[test]
fn a_result_too_large_for_memory_is_refused() {
    let model =
        graph(vec![], vec![integers("shape", &[1 << 30, 1 << 30])], vec![node("ConstantOfShape", &["shape"], "y")]);
    assert_says(import(model), &["ConstantOfShape of y", "too large for memory"]);
}

#[test]
fn a_shape_that_cannot_be_followed_asks_for_fixed_shapes() {
    let model =
        graph(vec![input("x", "n")], vec![floats("scales", &[1.7])], vec![node("Resize", &["x", "", "scales"], "y")]);
    assert_says(import(model), &["Resize", "--shape"]);
}
