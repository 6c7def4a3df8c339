"""Times calls that take up to seconds, and are too long to repeat often."""

import time

_MOST_CALLS = 3

_OUR_SECONDS, _PEERS_SECONDS = 3, 1
"""No further call starts after so long. A peer's first call has nothing to plan, so it is as fast as the later ones."""

_CORNER = 256


def our_times(scheduler, function):
    """The seconds of the first call and of the fastest, and the last result."""
    times, result = _times(function, scheduler.wait, _OUR_SECONDS)
    return times[0], min(times), result


def peers_seconds(function, matrix, finish):
    """Of the fastest call. A corner of the matrix first loads the peer's kernels."""
    function(matrix[:_CORNER, :_CORNER])
    finish()
    return min(_times(lambda: function(matrix), finish, _PEERS_SECONDS)[0])


def pytorchs_seconds(run, routine, values, **keywords):
    peer = run.timer.torch
    function = getattr(peer.module.linalg, routine)
    seconds = peers_seconds(lambda tensor: function(tensor, **keywords), peer.upload(values), peer.finish)
    peer.release()
    return seconds


def _times(function, finish, enough):
    times = []
    while len(times) < _MOST_CALLS and sum(times) < enough:
        result = None  # so that the last call's memory is free for this one
        start = time.perf_counter()
        result = function()
        finish()
        times.append(time.perf_counter() - start)
    return times, result
