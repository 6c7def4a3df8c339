"""Plans and simulated times of programs whose matrices stay on several modelled devices."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blasgraph as bg
from blasgraph import lazy, placeholder
from blasgraph.frontend.session.scheduler import engine_of
from blasgraph.scheduler.plan_and_trace import planned_job_of
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from tests.planning.test_scheduling import shares, square_op
from tests.support import rig

EIGHT = bg.Machine.bundled("h200x8")


def squarings(n, count):
    x = placeholder((n, n), resident=True)
    for _ in range(count):
        x = lazy.gemm(x, x)
    return x


def bytes_of(kind, plan):
    return sum(command["nbytes"] for command in plan.commands.nodes.values() if command["kind"] == kind)


@cache
def chain_seconds(n, devices, peer_gb_s=None):
    machine = replace(EIGHT, devices=EIGHT.devices[:devices], peer_gb_s=peer_gb_s)
    return bg.plan(squarings(n, 10), machine, arithmetic="native").simulate().makespan


@pytest.mark.parametrize(
    ("n", "peer_gb_s", "speedup"), [(16384, None, 5.5), (20000, None, 6.5), (32768, None, 7.3), (16384, 350, 6)]
)
def test_eight_gpus_speed_up_a_chain(n, peer_gb_s, speedup):
    assert chain_seconds(n, 1) >= speedup * chain_seconds(n, 8, peer_gb_s)


@pytest.mark.parametrize("devices", [4, 8])
@pytest.mark.parametrize("shape", [(21000, 21000), (30000, 30000), (700_000, 600), (900_000, 1000)])
def test_more_devices_speed_up_a_resident_gram_matrix(shape, devices):
    op = lazy.syrk(placeholder(shape, resident=True).T, uplo="full")
    alone, shared = (bg.plan(op, replace(EIGHT, devices=EIGHT.devices[:count])).simulate() for count in (1, devices))
    assert shared.makespan < 0.75 * alone.makespan


@pytest.mark.parametrize("vectors", [1, 40, 300])
def test_a_tall_resident_matrix_meets_a_few_vectors_where_it_lies(vectors):
    plan = bg.plan(lazy.gemm(placeholder((300_000, 2000), resident=True), placeholder((2000, vectors))), EIGHT)
    assert bytes_of("send", plan) < 0.02 * 8 * 300_000 * 2000


def test_the_transpose_of_a_matrix_in_bands_meets_a_vector_where_it_lies():
    a, vector = placeholder((18000, 18000), resident=True), placeholder(18000)
    plan = bg.plan(lazy.gemm(a.T, vector), rig.machine(132, 132))
    assert bytes_of("send", plan) == 8 * 18000


def test_a_matrix_is_factored_where_it_lies_if_gathering_it_would_take_longer():
    plan = bg.plan(lazy.cholesky(placeholder((13000, 13000), resident=True), uplo="lower"), EIGHT)
    assert len({device for _, device in plan.graph.nodes(data="device")}) > 1


def test_each_tile_of_a_chain_is_sent_once_and_none_goes_to_its_storage():
    plan = bg.plan(squarings(16384, 3), EIGHT, arithmetic="native")
    assert bytes_of("send", plan) == plan.simulate().bytes_downloaded == 3 * 8 * 16384**2
    assert plan.bounds.host_copy == bytes_of("upload", plan) == bytes_of("download", plan) == 0


def test_two_devices_hide_an_exchange_behind_the_terms_at_hand():
    trace = bg.plan(squarings(12000, 1), rig.machine(132, 132)).simulate()
    assert trace.bytes_uploaded
    for device in range(2):
        assert sum(s.end - s.start for s in trace.spans if s.is_step and s.device == device) > 0.9 * trace.makespan


@pytest.mark.parametrize("policy", ["compute-units", "throughput", "earliest-finish"])
def test_a_share_goes_to_the_device_that_holds_its_data(policy):
    x, small = placeholder((4096, 1024), resident=True), placeholder((1024, 1024))
    plan = bg.plan(lazy.gemm(x[2048:], small), rig.machine(*[132] * 4), tile=1024, policy=policy)
    assert [step["device"] for step in plan.graph.nodes.values()] == [2, 3]
    assert not bytes_of("send", plan)


def test_a_sum_that_changes_devices_does_not_pass_through_the_callers_array():
    op = lazy.gemm(placeholder((4, 16)), placeholder((16, 8)))
    plan = bg.plan(op, rig.machine(1, 1), tile=4, policy=lambda graph, machine: {node: node % 2 for node in graph})
    assert (bytes_of("send", plan), bytes_of("download", plan)) == (3 * 8 * 4 * 8, 8 * 4 * 8)


@settings(max_examples=25)
@given(
    n=st.integers(2000, 20000),
    tiles=st.integers(2, 5),
    devices=st.integers(2, 5),
    peer=st.sampled_from([None, 5, 350]),
    host_link=st.sampled_from([None, 20]),
    tight=st.booleans(),
)
def test_no_simulated_exchange_beats_the_machines_rates(n, tiles, devices, peer, host_link, tight):
    machine, tile = replace(rig.machine(*[132] * devices), peer_gb_s=peer, host_link_gb_s=host_link), -(-n // tiles)
    limit = 9 * 8 * tile**2 if tight else None
    plan = bg.plan(squarings(n, 2), machine, tile=tile, memory_limit=limit)
    trace = plan.simulate()
    assert trace.bytes_exchanged + trace.bytes_relayed == bytes_of("receive", plan)
    assert peer or not trace.bytes_exchanged
    assert not peer or trace.makespan >= plan.bounds.peer >= trace.bytes_exchanged / devices / peer / 1.001e9
    assert not host_link or trace.makespan >= (trace.bytes_uploaded + trace.bytes_downloaded) / host_link / 1e9
    assert trace.makespan >= plan.bounds.link
    assert not tight or max(trace.peak_memory) <= limit
    spans = {span.node: span for span in trace.spans}
    assert all(spans[earlier].end <= spans[later].start for earlier, later in plan.graph.edges)


def test_lower_priorities_go_first_among_ready_steps():
    def backwards(graph, machine):
        return {node: (0, -node) if node else 0 for node in graph}

    plan = bg.plan(lazy.gemm(placeholder((8, 8)), placeholder((8, 4))), rig.machine(1), policy=backwards, tile=4)
    assert [node for node in plan.commands if node in plan.graph] == [2, 3, 0, 1]


@pytest.mark.parametrize("answer", [(0, "high"), (0, float("nan")), (0, 1, 2), (5, 0)], ids=str)
def test_a_wrong_priority_is_refused(answer):
    with pytest.raises(ValueError, match="policy gave node 0"):
        bg.plan(squarings(8, 1), rig.machine(1), policy=lambda graph, machine: dict.fromkeys(graph, answer))


@pytest.mark.parametrize("key", [np.s_[2:], np.s_[:, 1:-1], np.s_[..., 3:3], np.s_[-4:99, :2]], ids=str)
def test_a_placeholder_slices_like_an_array(key):
    assert placeholder((5, 7), resident=True).T[key].shape == np.empty((5, 7)).T[key].shape


def test_slices_of_one_placeholder_are_one_matrix():
    x = placeholder((8, 8))
    ops = [lazy.gemm(x[:4], x[:4].T, out=x[4:, :4]), lazy.gemm(x[4:, :4], x[:4, :4]), lazy.gemm(x[4:, 4:], x[:4, 4:])]
    assert list(bg.plan(ops, rig.machine(1)).graph.edges) == [(0, 1)]
    with pytest.raises(ValueError, match="step of 1"):
        x[::2]


def test_a_scheduler_plans_a_resident_placeholder_and_refuses_to_run_it():
    with rig.scheduler(2, tile=4) as scheduler:
        assert bytes_of("receive", scheduler.plan(squarings(8, 1))) == 8 * 8 * 8
        with pytest.raises(TypeError, match="placeholder"):
            scheduler.run(squarings(8, 1))


def test_a_pinned_placeholder_must_fit_in_the_hosts_memory():
    def op(pinned):
        return lazy.gemm(placeholder((20000, 20000), pinned=pinned)[:8], placeholder((20000, 8)))

    machine = replace(rig.machine(132), host_memory_gib=2)
    bg.plan(op(pinned=False), machine)
    with pytest.raises(ValueError, match=r"A cannot be pinned: it takes 2\.98 GiB, .* 2 GiB"):
        bg.plan(op(pinned=True), machine)
    with pytest.raises(ValueError, match="not both"):
        placeholder(4, pinned=True, resident=True)


@pytest.mark.parametrize("routine", ["gemm", "syrk", "trsm"])
def test_eight_parts_of_a_cpu_get_even_shares(routine):
    gpus = rig.machine(*[2] * 8, tflops_per_unit=0.03, link_gb_s=10)
    machine = replace(gpus, devices=tuple(replace(device, shares_host_memory=True) for device in gpus.devices))
    plan = bg.plan(square_op(routine, 5000, pinned=False), machine)
    assert max(shares(plan)) < 1.04 / 8


def test_throughput_counts_what_residues_gain_on_only_some_devices():
    op, mixed = square_op("gemm", 32768), bg.Machine.bundled("mixed")
    native, auto = (shares(bg.plan(op, mixed, tile=4096, arithmetic=name))[0] for name in ("native", "auto"))
    assert auto > native + 0.1


def prepared_on_two(op, machine=None):
    planned = planned_job_of(bg.plan(op, machine or rig.machine(132, 132), tile=8192))
    with rig.scheduler(2) as scheduler:
        return PreparedCommands(planned.schedule, planned.command_list, engine_of(scheduler).resources.devices)


def test_one_thread_serves_gpus_unless_it_would_have_to_copy_large_arrays():
    resident, host = (placeholder((16384, 16384), resident=stays) for stays in (True, False))
    assert prepared_on_two(lazy.gemm(resident, resident)).is_polled
    assert prepared_on_two(lazy.solve(resident, placeholder((16384, 1)))).is_polled
    assert not prepared_on_two(lazy.gemm(resident, host)).is_polled


def test_no_thread_keeps_a_core_from_the_parts_of_a_cpu():
    gpus = rig.machine(132, 132)
    parts = replace(gpus, devices=tuple(replace(device, shares_host_memory=True) for device in gpus.devices))
    assert not prepared_on_two(squarings(16384, 1), parts).is_polled


def test_a_tile_that_is_ready_does_not_wait_behind_one_that_is_still_computed():
    a, b = placeholder((30000, 30000), resident=True), placeholder((30000, 1000), resident=True)
    plan = bg.plan(lazy.trsm(a, b, uplo="lower"), EIGHT)
    trace, commands = plan.simulate(), plan.commands.nodes
    of_b = [span for span in trace.spans if span.purpose == "send" and commands[span.node]["region"].matrix == "B"]
    assert max(span.end for span in of_b) < trace.makespan / 2


@pytest.mark.parametrize(
    ("op", "ways"),
    [
        (lazy.gemm(placeholder((30000, 30000), resident=True), placeholder((30000, 2), resident=True)), {"upload"}),
        (squarings(50000, 3), {"upload"}),
        (squarings(14000, 1), {"receive"}),
        (
            lazy.solve(placeholder((24000, 24000), resident=True), placeholder((24000, 8), resident=True)),
            {"upload", "receive"},
        ),
    ],
    ids=["small", "hidden", "exposed", "panels and pivots"],
)
def test_peer_copies_carry_only_what_gains_by_them(op, ways):
    spans = bg.plan(op, replace(EIGHT, peer_gb_s=350), arithmetic="native").simulate().spans
    assert {span.kind for span in spans if span.purpose == "receive"} == ways
