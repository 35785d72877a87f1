"""Draws the time of a step for each workload and library."""


def draw(results, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    names = [workload.name for workload in results]
    for peer, marker in zip(next(iter(results.values())), "osD^vX", strict=False):
        times = [by_peer[peer].step_seconds * 1e6 for by_peer in results.values()]
        axes.plot(times, names, marker, label=peer, markersize=10 if peer == "layerkit" else 6)
    axes.set(xscale="log", xlabel="microseconds a training step (left is faster)")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})
