//! Queues, events and transfers on one node.

use crate::node::{Node, wait_until};
use crate::scenario::Scenario;
use crate::tap::{Replies, Tap};
use crate::vendors::node_with_mock;
use crate::workshop::{Run, Workshop};

const COMMANDS: &str = "kernway_opencl_commands_total";

fn passes(scenario: &str) {
    let Some(workshop) = Workshop::with("commands") else { return };
    Scenario::on(&workshop, &format!("./commands {scenario}"), &Node::start()).succeeds();
}

#[test]
fn ten_thousand_launches_take_one_round_trip() {
    let Some(workshop) = Workshop::with("commands") else { return };
    let node = Node::setup().with_metrics().start();
    let tap = Tap::before(&node, 1);
    let mut run = Scenario::start(&workshop, "./commands many_launches", &[&tap.address], &node);
    run.reach("ready");
    tap.let_replies(Replies::Trickle);
    run.go_on();
    // The first contents, the launches and the read.
    wait_until("the node has all the commands", || node.metric(COMMANDS) == 10_002);
    tap.let_replies(Replies::Flow);
    run.succeeds();
}

#[test]
fn a_program_that_enqueues_without_end_is_held_back() {
    passes("endless");
}

#[test]
fn a_program_that_copies_new_buffers_without_end_is_held_back() {
    passes("endless_new_buffers");
}

#[test]
fn a_result_that_never_reached_the_programs_memory_gets_one_warning() {
    let Some(workshop) = Workshop::with("commands") else { return };
    let nodes = [Node::start()];
    for (scenario, warnings) in [("result_held", 1), ("results_released", 1), ("result_mapped", 0)] {
        let printed = workshop.exec_on(&nodes, &format!("-- ./commands {scenario}")).succeeds().err;
        assert_eq!(printed.matches("CL_MEM_USE_HOST_PTR").count(), warnings, "{scenario}: {printed}");
    }
}

#[test]
fn holding_back_does_not_deadlock_behind_a_user_event() {
    passes("endless_behind_a_user_event");
}

#[test]
fn work_starts_without_a_flush() {
    let Some(workshop) = Workshop::with("commands") else { return };
    let node = Node::setup().with_metrics().arguments("--force-flush").start();
    let mut run = Scenario::on(&workshop, "./commands no_flush", &node);
    run.reach("enqueued");
    wait_until("the last launch arrives", || node.metric(COMMANDS) == 5);
    run.go_on();
    run.succeeds();
}

#[test]
fn a_failed_user_event_fails_what_waits_for_it() {
    passes("failed_user_event");
}

#[test]
fn a_late_error_fails_its_event_and_the_next_blocking_call() {
    let Some(workshop) = Workshop::with("commands") else { return };
    Scenario::on(&workshop, "./commands late_error", &Node::setup().arguments("--max-memory 800M").start()).succeeds();
}

#[test]
fn a_kernel_has_printed_when_its_event_completes() {
    let Some(workshop) = Workshop::with("commands") else { return };
    let expected: String = (0..3).map(|turn| format!("kernel says {turn}\nhost says {turn}\n")).collect();
    assert_eq!(Scenario::on(&workshop, "./commands printing", &Node::start()).succeeds(), expected);
}

#[test]
fn a_write_sends_what_an_earlier_read_put_in_its_source() {
    passes("write_of_what_was_just_read");
}

#[test]
fn large_transfers_arrive_whole_with_and_without_mapping() {
    let Some(workshop) = Workshop::with("commands") else { return };
    for node in [Node::start(), node_with_mock(&workshop, "110").start()] {
        Scenario::on(&workshop, "./commands large_transfers", &node).succeeds();
    }
}

#[test]
fn destructors_run_last_first_once_no_command_needs_the_buffer() {
    passes("destructors");
}

#[test]
fn threads_share_queues_and_exit_with_work_queued() {
    passes("threads");
}
