use super::*;

#[test]
fn everything_unsupported_is_listed_at_once() {
    let named = |name: &str, node| NodeProto { name: name.into(), ..node };
    let body = graph(vec![], vec![], vec![node("Det", &["x"], "y")]);
    let nodes = vec![
        named("/first", node("NonZero", &["x"], "a")),
        node("NonZero", &["a"], "b"),
        with(node("Relu", &["b"], "c"), "slope", int(1)),
        with(node("Gelu", &["x"], "d"), "approximate", text("cubic")),
        NodeProto { domain: "com.example".into(), ..node("Relu", &["d"], "e") },
        with(node("Loop", &["e"], "f"), "body", AttributeProto { g: Some(body.into()), ..AttributeProto::default() }),
        node("Sum", &["c", "f"], "y"),
    ];
    let error = import(graph(vec![input("x", "2")], vec![], nodes)).unwrap_err().to_string();
    let listed: Vec<_> = error.lines().filter_map(|line| line.strip_prefix("  ")).collect();
    let expected = [
        r#"NonZero (2 nodes, such as "/first")"#,
        r#"Relu (node "Relu of c"): attribute slope"#,
        r#"Gelu (node "Gelu of d"): approximate "cubic"; supported values: none, tanh"#,
        r#"com.example.Relu (node "Relu of e")"#,
        r#"Loop (node "Loop of f")"#,
        r#"Det (node "Det of y")"#,
    ];
    assert_eq!(listed, expected);
}

#[test]
fn an_unsupported_node_that_no_output_needs_is_ignored() {
    let model = graph(vec![input("x", "1")], vec![], vec![node("NonZero", &["x"], "a"), node("Neg", &["x"], "y")]);
    assert_eq!(run(&import(model).unwrap(), &[1.0]).unwrap(), [-1.0]);
}

#[test]
fn a_further_output_is_refused_only_if_it_is_used() {
    let model = |outputs: [&str; 2]| {
        let kernel = AttributeProto { ints: vec![2], kind: AttributeKind::Ints as i32, ..AttributeProto::default() };
        let pool = with(node("MaxPool", &["x"], ""), "kernel_shape", kernel);
        import(graph(
            vec![input("x", "1 1 4")],
            vec![],
            vec![NodeProto { output: outputs.map(Into::into).into(), ..pool }],
        ))
    };
    assert!(model(["y", "indices"]).is_ok());
    assert_says(model(["values", "y"]), &["MaxPool", "output 1"]);
}

#[test]
fn a_shape_that_depends_on_data_is_refused() {
    let nodes =
        vec![with(node("Cast", &["x"], "shape"), "to", int(INT64.into())), node("Reshape", &["x", "shape"], "y")];
    assert_says(import(graph(vec![input("x", "2")], vec![], nodes)), &["Reshape", "known only when the model runs"]);
}

#[test]
fn a_wrong_node_is_named_with_its_fault() {
    let model = |node| import(graph(vec![input("x", "2 3")], vec![], vec![node]));
    assert_says(model(node("MatMul", &["x", "x"], "y")), &["MatMul of y", "3 and 2"]);
    assert_says(model(node("Add", &["x"], "y")), &["Add of y", "input 1"]);
    assert_says(model(with(node("Softmax", &["x"], "y"), "axis", int(2))), &["axis 2", "rank 2"]);
    assert_says(model(with(node("Softmax", &["x"], "y"), "axis", text("1"))), &["axis must be of type Int"]);
}

#[test]
fn the_documentation_names_every_operator() {
    let page = include_str!("../../../../../docs/operators.md");
    let supported = page.split("## Not supported").next().unwrap();
    let names = crate::ops::OPERATORS.iter().map(|operator| operator.name);
    assert_eq!(names.filter(|name| !supported.contains(&format!("`{name}`"))).collect::<Vec<_>>(), [""; 0]);
}
