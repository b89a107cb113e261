//! One context over several nodes.

use crate::scenario::Scenario;
use crate::tap::{Replies, Tap};
use crate::vendors::node_with_mock;
use crate::workshop::{Run, Workshop, nodes};

/// Of the buffer that `shared_input` moves.
const MOVED_BYTES: usize = 8 << 20;

fn passes(scenario: &str) {
    let Some(workshop) = Workshop::with("many_nodes") else { return };
    let nodes = nodes(2);
    let addresses = [&*nodes[0].address, &nodes[1].address];
    Scenario::start(&workshop, &format!("./many_nodes {scenario}"), &addresses, &nodes[0]).succeeds();
}

/// One of the nodes has two vendors' old drivers, and one cannot be reached by the others.
#[test]
fn random_command_graphs_over_three_nodes_match_one_native_device() {
    const SEEDS: &str = "12";
    let Some(workshop) = Workshop::with("random_graphs") else { return };
    let expected = workshop.command("./random_graphs").args(["serial", SEEDS]).succeeds().out;
    assert!(expected.lines().count() > 100);

    let nodes = nodes(2);
    let (old, hidden) = (node_with_mock(&workshop, "110").with_key_of(&nodes[0]).start(), Tap::before(&nodes[1], 1));
    let addresses = [&*nodes[0].address, &old.address, &hidden.address];
    let found = Scenario::start(&workshop, &format!("./random_graphs graph {SEEDS}"), &addresses, &old).succeeds();
    assert_eq!(found.lines().zip(expected.lines()).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}

/// What the client sent and received, when each node takes so many connections.
fn client_bytes_for_a_shared_input(workshop: &Workshop, connections: usize) -> usize {
    let nodes = nodes(2);
    let taps = [0, 1].map(|index| Tap::before(&nodes[index], connections));
    Scenario::start(workshop, "./many_nodes shared_input", &[&taps[0].address, &taps[1].address], &nodes[0]).succeeds();
    taps.iter().map(Tap::client_bytes).sum()
}

#[test]
fn a_move_between_nodes_bypasses_the_client() {
    let Some(workshop) = Workshop::with("many_nodes") else { return };
    assert!(client_bytes_for_a_shared_input(&workshop, 2) < MOVED_BYTES / 50);
}

#[test]
fn a_shared_input_moves_once_through_the_client_where_nodes_cannot_meet() {
    let Some(workshop) = Workshop::with("many_nodes") else { return };
    assert_eq!(client_bytes_for_a_shared_input(&workshop, 1) / MOVED_BYTES, 2);
}

#[test]
fn two_nodes_work_on_disjoint_sub_buffers_at_once() {
    passes("halves");
}

#[test]
fn an_image_over_a_buffer_shares_its_bytes_across_nodes() {
    passes("image_over_buffer");
}

#[test]
fn an_image_array_maps_into_the_programs_memory_from_another_node() {
    passes("image_in_host_memory");
}

#[test]
fn profiling_times_of_two_nodes_are_on_the_clients_clock() {
    passes("one_clock");
}

#[test]
fn when_a_node_dies_its_work_and_data_fail_and_the_other_goes_on() {
    let Some(workshop) = Workshop::with("many_nodes") else { return };
    let mut nodes = nodes(2);
    let mut run = Scenario::start(&workshop, "./many_nodes loss", &[&nodes[0].address, &nodes[1].address], &nodes[0]);
    run.reach("running");
    nodes[1].kill();
    run.go_on();
    run.succeeds();
}

#[test]
fn a_node_that_falls_silent_counts_as_dead() {
    let Some(workshop) = Workshop::with("many_nodes") else { return };
    let nodes = nodes(2);
    let tap = Tap::before(&nodes[1], 2);
    let mut run = Scenario::start(&workshop, "./many_nodes loss", &[&nodes[0].address, &tap.address], &nodes[0]);
    run.reach("running");
    tap.let_replies(Replies::Stop);
    run.go_on();
    run.succeeds();
}

#[test]
fn a_silent_node_takes_with_it_only_what_no_other_can_supply() {
    let Some(workshop) = Workshop::with("many_nodes") else { return };
    let nodes = nodes(3);
    // Only the client can reach it, so that all it sends can be stopped.
    let tap = Tap::before(&nodes[1], 1);
    let addresses = [&*nodes[0].address, &tap.address, &nodes[2].address];
    let mut run = Scenario::start(&workshop, "./many_nodes silent_source", &addresses, &nodes[0]);
    run.reach("ready");
    tap.let_replies(Replies::Stop);
    run.go_on();
    run.succeeds();
}
