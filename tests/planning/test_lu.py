"""LU's plans, as those of `lazy.solve` show them. No device is involved."""

import blasgraph as bg

ONE, EIGHT = bg.Machine.bundled("h100"), bg.Machine.bundled("h100x8")


def system(n, **where):
    return bg.lazy.solve(bg.placeholder((n, n), **where), bg.placeholder((n, 16), **where))


def starts(plan, kind):
    """When each step of a kind starts, by its node."""
    return {int(span.node): span.start for span in plan.simulate().spans if span.kind == kind}


def test_eight_gpus_are_three_times_as_fast_as_one():
    one, eight = (bg.plan(system(65536, resident=True), machine).simulate() for machine in (ONE, EIGHT))
    assert one.makespan > 3 * eight.makespan


def test_a_panel_is_factored_while_the_one_before_still_updates():
    plan = bg.plan(system(32768, resident=True), bg.Machine.bundled("h100x8-nvlink"), tile=2048)
    panels, updates = starts(plan, "getrf"), starts(plan, "gemm")
    _, second, third, *_ = sorted(panels)
    owner = plan.graph.nodes[third]["device"]
    own = [node for node in updates if second < node < third and plan.graph.nodes[node]["device"] == owner]
    assert updates[own[0]] < panels[third] < updates[own[-1]]


def test_a_matrix_twice_the_memory_is_uploaded_only_a_few_times():
    n = 32768
    trace = bg.plan(system(n), ONE, memory_limit=4 * n * n).simulate()
    assert trace.bytes_uploaded < 2.1 * 8 * n * n
