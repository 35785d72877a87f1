"""Put kernels in an order that lets them overwrite inputs in place."""

from collections.abc import Callable
from typing import TypeVar

from layerkit.compiler.schedule.kernels import Buffer, Kernel, copy_kernel
from layerkit.program.cycles import loops_together
from layerkit.program.indexing import identity

Item = TypeVar("Item")


def downstream(first: Item, followers: Callable[[Item], set[Item]]) -> set[Item]:
    """`first` and everything that follows from it."""
    seen, pending = {first}, [first]
    while pending:
        new = followers(pending.pop()) - seen
        seen |= new
        pending.extend(new)
    return seen


def in_place_order(
    followers: dict[Kernel, set[Kernel]], destinations: dict[Buffer, Buffer]
) -> list[Kernel]:
    """Order the kernels so that each runs before its followers, and each result is delivered.

    A result is written straight into its destination if everything that reads the old contents
    can run first. That is why a layer's input gradient runs before its weights' update.
    """
    kernels = list(followers)
    copies = []
    loops = {kernel.steps for kernel in kernels} - {None}
    mates = {steps: {kernel for kernel in kernels if kernel.steps is steps} for steps in loops}
    for result, destination in destinations.items():
        (writer,) = (k for k in kernels if any(access.buffer is result for access in k.writes))
        readers = {k for k in kernels if any(access.buffer is destination for access in k.reads)}
        later = downstream(writer, lambda k: followers[k] | mates.get(k.steps, set())) - {writer}
        if readers & later or _reads_elsewhere(writer, destination):
            copies.append(copy_kernel(result, destination))
            continue
        for reader in readers - {writer}:
            followers[reader].add(writer)
        for kernel in (writer, *later):
            for access in kernel.reads + kernel.writes:
                if access.buffer is result:
                    access.buffer = destination
    order = _sorted(followers)
    needs: dict[Kernel, list[Kernel]] = {kernel: [] for kernel in order}
    for kernel in order:
        for follower in followers[kernel]:
            needs[follower].append(kernel)
    return loops_together(order, needs.__getitem__, lambda kernel: kernel.steps) + copies


def _reads_elsewhere(kernel: Kernel, buffer: Buffer) -> bool:
    """Whether the kernel reads the buffer at any point but the one that it is about to write."""
    return any(
        access.buffer is buffer
        and (access.where != identity(kernel.rank) or access in kernel.term_loads)
        for access in kernel.reads
    )


def _sorted(followers: dict[Kernel, set[Kernel]]) -> list[Kernel]:
    """A valid order that stays as near as it can to the order in which they were written."""
    waits_for = dict.fromkeys(followers, 0)
    for group in followers.values():
        for follower in group:
            waits_for[follower] += 1
    order: list[Kernel] = []
    while waits_for:
        kernel = next(kernel for kernel, count in waits_for.items() if not count)
        del waits_for[kernel]
        order.append(kernel)
        for follower in followers[kernel]:
            waits_for[follower] -= 1
    # A kernel that only fills a buffer goes just before the first that needs it.
    for kernel in [kernel for kernel in order if followers[kernel] and not kernel.reads][::-1]:
        order.remove(kernel)
        order.insert(min(map(order.index, followers[kernel])), kernel)
    return order
