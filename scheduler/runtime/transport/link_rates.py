"""The rates that belong to several devices together: that of all their links at once, and that between them."""

import timeit
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import permutations

import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.planning.cost.hardware import exchange_chunk_bytes
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.devices.speed.rates import Rates, RatesFile
from blasgraph.scheduler.runtime.pauses import run_through
from blasgraph.scheduler.runtime.transport.carrier_choice import Carriers
from blasgraph.scheduler.runtime.transport.carriers import Carrier, Chunk, Relay
from blasgraph.scheduler.units import MiB

LINKS_FILE = RatesFile("links-2.json", optional=("host_link_gb_s", "peer_gb_s"))

_RUNS, _COPIES_IN_A_RUN = 3, 4
_CPU_CHUNK_BYTES = 8 * MiB

Copy = Callable[[], list[cl.Event]]


def link_rates(devices: Sequence[Device], afresh: bool) -> Rates:
    """Measured once for each set of devices, and kept in the user's cache. A rate that does not apply is left out."""
    with closing(Carriers()) as carriers:
        key, known = _describe(devices, carriers), LINKS_FILE.load()
        if afresh or key not in known:
            twins = _twins(devices)
            known[key] = _host_link_rate(twins) | _peer_rate(twins, carriers)
            LINKS_FILE.store(known)
        return known[key]


def _describe(devices: Sequence[Device], carriers: Carriers) -> str:
    """All that the rates depend on: the models, which of them share hardware or a context, and the carriers."""
    handles, contexts = [device.handle for device in devices], [device.context_id for device in devices]
    members = [f"{d.model_name} / {handles.index(d.handle)} / {contexts.index(d.context_id)}" for d in devices]
    return "; ".join([*members, carriers.description])


def _twins(devices: Sequence[Device]) -> list[Device]:
    """The same devices, opened anew: the scheduler's own may be running a job, or closed."""
    sharers: defaultdict[int, dict[cl.Device, None]] = defaultdict(dict)
    for device in devices:
        sharers[device.context_id][device.handle] = None
    contexts = {key: cl.Context(list(handles)) for key, handles in sharers.items()}
    return [Device(device.index, device.handle, contexts[device.context_id], 0, in_place=False) for device in devices]


def _host_link_rate(devices: Sequence[Device]) -> Rates:
    """Time an upload and a download on every GPU at once. A relay serves, since its copies are plain pinned ones."""
    gpus, relay = [device for device in devices if not device.is_cpu], Relay()
    if len(gpus) < 2:
        return {}
    downloads = [_copies(relay, Chunk(gpu, 0, 1, relay.chunk_bytes), gpu)[0] for gpu in gpus]
    uploads = [_copies(relay, Chunk(gpu, 1, 1, relay.chunk_bytes), gpu)[1] for gpu in gpus]
    return {"host_link_gb_s": 2 * len(gpus) * relay.chunk_bytes / _seconds_at_once(downloads + uploads) / 1e9}


def _peer_rate(devices: Sequence[Device], carriers: Carriers) -> Rates:
    """Time direct copies, with each device collecting from the one before it, all at once."""
    nbytes = _CPU_CHUNK_BYTES if any(device.is_cpu for device in devices) else exchange_chunk_bytes(direct=True)
    carrier = carriers.open(list(permutations(devices, 2)), nbytes)
    if not carrier.is_direct:
        return {}
    collections = [_copies(carrier, Chunk(devices[i - 1], 0, 1, nbytes), devices[i])[1] for i in range(len(devices))]
    return {"peer_gb_s": nbytes / _seconds_at_once(collections) / 1e9}


def _copies(carrier: Carrier, chunk: Chunk, receiver: Device) -> tuple[Copy, Copy]:
    """A function that posts the chunk and one that collects it. The first is run once now, to fill the slot."""
    source, target = chunk.new_rows_on(chunk.sender), chunk.new_rows_on(receiver)
    post = partial(carrier.post, chunk, chunk.sender.queues["download"], source)
    cl.wait_for_events(post())
    whole = Rect.whole(1, chunk.width)

    def collect() -> list[cl.Event]:
        run_through(carrier.fetch(chunk, whole, receiver))
        return carrier.collect(chunk, whole, receiver, receiver.queues["upload"], target)

    return post, collect


def _seconds_at_once(copies: Sequence[Copy]) -> float:
    """The time of all the copies side by side. The best run counts, since other programs can only slow it."""

    def repeat(copy: Copy) -> None:
        cl.wait_for_events([event for _ in range(_COPIES_IN_A_RUN) for event in copy()])

    with ThreadPoolExecutor(len(copies)) as threads:
        return min(timeit.repeat(lambda: list(threads.map(repeat, copies)), number=1, repeat=_RUNS)) / _COPIES_IN_A_RUN
