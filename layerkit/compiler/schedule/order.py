"""Put kernels in an order that lets them overwrite inputs in place."""

import heapq
from collections import defaultdict

from layerkit.compiler.schedule.kernels import Access, Buffer, Kernel, Steps, copy_kernel
from layerkit.compiler.schedule.precedence import Precedence
from layerkit.program.cycles import loops_together
from layerkit.program.indexing import identity


def in_place_order(
    followers: dict[Kernel, set[Kernel]], destinations: dict[Buffer, Buffer]
) -> list[Kernel]:
    """Order the kernels so that each runs before its followers, and each result is delivered.

    A result is written straight into its destination if everything that reads the old contents
    can run first. That is why a layer's input gradient runs before its weights' update.
    """
    uses: dict[Buffer, list[tuple[Kernel, Access]]] = defaultdict(list)
    for kernel in followers:
        for access in kernel.reads + kernel.writes:
            uses[access.buffer].append((kernel, access))
    precedence, copies = _precedence(followers), []
    for result, destination in destinations.items():
        (writer,) = (kernel for kernel, access in uses[result] if access in kernel.writes)
        readers = {kernel for kernel, _ in uses[destination]} - {writer}
        is_read_later = any(precedence.leads_to(writer, reader) for reader in readers)
        if is_read_later or _reads_elsewhere(writer, destination):
            copies.append(copy_kernel(result, destination))
            continue
        for reader in readers:
            followers[reader].add(writer)
            precedence.link(reader, writer)
        for _, access in uses[result]:
            access.buffer = destination
    order = _sorted(followers)
    needs: dict[Kernel, list[Kernel]] = {kernel: [] for kernel in order}
    for kernel in order:
        for follower in followers[kernel]:
            needs[follower].append(kernel)
    return loops_together(order, needs.__getitem__, lambda kernel: kernel.steps) + copies


def _precedence(followers: dict[Kernel, set[Kernel]]) -> Precedence:
    """A loop comes round, so each of its kernels leads to all the others."""
    precedence, firsts = Precedence(), dict[Steps, Kernel]()
    for kernel in reversed(_sorted(followers)):
        precedence.add(kernel)
        for follower in followers[kernel]:
            precedence.link(kernel, follower)
        if kernel.steps:
            precedence.link(kernel, first := firsts.setdefault(kernel.steps, kernel))
            precedence.link(first, kernel)
    return precedence


def _reads_elsewhere(kernel: Kernel, buffer: Buffer) -> bool:
    """Whether the kernel reads the buffer at any point but the one that it is about to write."""
    return any(
        access.buffer is buffer
        and (access.where != identity(kernel.rank) or access in kernel.term_loads)
        for access in kernel.reads
    )


def _sorted(followers: dict[Kernel, set[Kernel]]) -> list[Kernel]:
    """A valid order that stays as near as it can to the order in which they were written."""
    kernels = list(followers)
    number, waits_for = {k: n for n, k in enumerate(kernels)}, dict.fromkeys(kernels, 0)
    for group in followers.values():
        for follower in group:
            waits_for[follower] += 1
    ready = [number[kernel] for kernel in kernels if not waits_for[kernel]]
    place: dict[Kernel, float] = {}
    while ready:
        kernel = kernels[heapq.heappop(ready)]
        place[kernel] = len(place)
        for follower in followers[kernel]:
            waits_for[follower] -= 1
            if not waits_for[follower]:
                heapq.heappush(ready, number[follower])
    # A kernel that only fills a buffer goes just before the first that needs it.
    for kernel in reversed(list(place)):
        if followers[kernel] and not kernel.reads:
            place[kernel] = min(map(place.__getitem__, followers[kernel])) - 1 / len(kernels)
    return sorted(kernels, key=place.__getitem__)
