"""Recurrent networks and Transformers: five named ones, or others drawn at random."""

from importlib import import_module
from statistics import geometric_mean

from benchmarks.comparison import add_workloads, matrix_product_ceiling
from benchmarks.measure import in_new_process, processes, seconds, seconds_each
from benchmarks.peers import is_installed
from benchmarks.report import table
from benchmarks.sequence_models import NETS, compiled_model, drawn

PEERS = {"jax": "jax_sequences", "torch": "pytorch_sequences", "keras": None}


def add_arguments(parser):
    add_workloads(parser, NETS)
    parser.add_argument("--random", type=int, default=0, help="draw this many instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[*PEERS])


def forms_of(library, net):
    if library == "keras":
        return [{}, {"steps_per_execution": 32}]
    if library == "torch":
        return [{}, {"threads": 1}]
    if library != "jax":
        return [{}]
    return [{}, {"whole_epoch": False}, *[{"unroll": 4}] * (not net.heads)]


def time_steps(library, net):
    """Return the time of a step in the best form, and of that form's first epoch."""
    (x, y), found = net.data(), []
    for form in forms_of(library, net):
        if PEERS.get(library):
            fit = import_module(f"benchmarks.peers.{PEERS[library]}").trainer(net, x, y, **form)
        else:
            model = compiled_model(net, import_module(library), **form)

            def fit(epochs, model=model):
                model.fit(x, y, net.batch_size, epochs, verbose=0)

        first = seconds(fit, 1)
        found.append((seconds_each(fit, 0.2) / (len(x) // net.batch_size), first))
    return min(found)


def run(arguments):
    nets = {name: NETS[name] for name in arguments.workloads}
    if arguments.random:
        chosen = [drawn([arguments.seed, number]) for number in range(arguments.random)]
        nets = {"/".join(map(str, (*net[:5], *net[6:8]))): net for net in chosen}
    ceiling = in_new_process(matrix_product_ceiling)
    print(f"Matrix-product ceiling: {ceiling / 1e9:.0f} GFLOP/s")
    peers, times = list(filter(is_installed, arguments.peers)), {}
    for library in "layerkit", *peers:
        with processes(1) as pool:
            times[library] = list(pool.map(time_steps, [library] * len(nets), nets.values()))
    row = table("workload", "µs a step", "of ceiling", "first epoch, s", *(f"{p} ÷" for p in peers))
    least = []
    for (name, net), (step, first), *theirs in zip(nets.items(), *times.values(), strict=True):
        ratios = [each / step for each, _ in theirs]
        share = 6 * net.batch_size * net.multiplications() / step / ceiling
        row(name, step * 1e6, f"{share:.0%}", first, *ratios)
        least += sorted(ratios)[:1]
    if least:
        print(f"Against the faster peer: mean {geometric_mean(least):.2f}, least {min(least):.2f}")
