"""One thread takes several works in turn."""

from itertools import count

from blasgraph.scheduler.runtime.pauses import no_wait, run_in_turn


def test_a_paused_work_holds_up_no_other():
    done = []

    def waiting():
        yield lambda: len(done) == 3
        done.append("last")

    def working():
        for number in range(3):
            done.append(number)
            yield no_wait

    run_in_turn([waiting(), working()], lambda: False)
    assert done == [0, 1, 2, "last"]


def test_a_stop_ends_a_pause_that_would_last_for_ever():
    rounds, work = count(), iter([lambda: False, no_wait])
    run_in_turn([work], lambda: next(rounds) == 5)
    assert list(work) == [no_wait]
